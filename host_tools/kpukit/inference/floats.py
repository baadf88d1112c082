"""Float32 arithmetic that rounds as the board's firmware does, where NumPy's would differ in the last bits.

The K210 has a fused multiply-add, which rounds once, and GCC uses it for every `a * b + c`. NumPy has none.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Float32s = NDArray[np.float32]

_LOW_BITS = (1 << 28) - 1  # they are zero in every float64 that lies half way between two float32s

# The constants of `expf` in newlib, the firmware's C library. Its method is that of Sun's fdlibm.
_LOG2_E = np.float32(1.4426950216)
_LN2_HIGH = np.float32(6.9313812256e-01)  # ends in zero bits, so that its multiples are exact
_LN2_LOW = np.float32(9.0580006145e-06)
_HALF_LN2 = np.float32(0.34657359)
_POLYNOMIAL = np.array(
    [4.1381369442e-08, -1.6533901999e-06, 6.6137559770e-05, -2.7777778450e-03, 1.6666667163e-01], "f4"
)
_OVERFLOWS_ABOVE = np.float32(8.8721679688e01)
_EXP_LIMIT = 110  # beyond this, either way, the result is 0 or infinity


@np.errstate(all="ignore")
def multiply_add(a: np.ndarray, b: ArrayLike, c: ArrayLike) -> Float32s:
    """Give `a * b + c` with one rounding, as C's `fmaf` does.

    The product is exact in float64, but the sum may not be. If rounding leaves it just half way between two float32s,
    a second rounding may go the wrong way, so the few sums that may lie there are worked out again.

    Args:
        a: An array of values that float32 holds exactly.
        b: Such values too, in a shape that broadcasts with it.
        c: The same.

    Returns:
        The float32 nearest to each exact result.
    """
    product = np.multiply(a, b, dtype=np.float64)
    total = product + np.asarray(c, np.float64)
    in_doubt = total.view(np.int64) & _LOW_BITS == 0
    if in_doubt.any():
        products, addends = np.broadcast_arrays(product, np.asarray(c, np.float64))
        total[in_doubt] = _sum_off_the_tie(products[in_doubt], addends[in_doubt])
    return total.astype(np.float32)


def fused_sum(products: NDArray[np.float64]) -> Float32s:
    """Add up products as `sum += a * b` does in the firmware: in order, with the sum rounded to float32 at each step.

    For speed a step is rounded twice, so about one in 500 million may differ from `multiply_add` in its last bit.

    Args:
        products: Exact products of float32s, with a row for each step and a column for each sum.

    Returns:
        The sum of each column.
    """
    total = np.zeros(products.shape[1], np.float32)
    for row in products:
        total = (row + total).astype(np.float32)
    return total


@np.errstate(all="ignore")
def exp(values: Float32s) -> Float32s:
    """Give e to the power of each value, with the bits that the firmware's `expf` gives.

    Args:
        values: The exponents, in an array of any shape.

    Returns:
        The powers, in the same shape.
    """
    values = values.clip(-_EXP_LIMIT, _EXP_LIMIT)

    # exp(value) is 2**doublings * exp(rest), where rest is high - low and is small.
    nearest = np.trunc(multiply_add(values, _LOG2_E, np.copysign(0.5, values)))
    doublings = np.where(np.abs(values) > _HALF_LN2, nearest, 0)
    high = values - doublings * _LN2_HIGH
    low = doublings * _LN2_LOW
    rest = high - low

    square = rest * rest
    series: Float32s = np.full(values.shape, _POLYNOMIAL[0], np.float32)
    for coefficient in _POLYNOMIAL[1:]:
        series = multiply_add(series, square, coefficient)
    correction = multiply_add(-series, square, rest)
    power = 1 - ((low - rest * correction / (2 - correction)) - high)
    scaled = np.ldexp(power, doublings.astype(np.int32))
    return np.where(values > _OVERFLOWS_ABOVE, np.inf, scaled)


def _sum_off_the_tie(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each sum, moved to the next float64 towards the exact one if it is not exact. The error is Knuth's two-sum."""
    total = first + second
    second_in_total = total - first
    error = (first - (total - second_in_total)) + (second - second_in_total)
    is_inexact = np.abs(error) > 0  # and so false for NaN
    return np.where(is_inexact, np.nextafter(total, error * np.inf), total)
