"""Chooses each weight's eight-bit step, so that nncase's rounding to the nearest step has nothing left to spoil.

Neighbouring inputs move together, so the error of rounding one weight can be made up by those not yet rounded (the
method of Frantar et al., "GPTQ", 2022), and what is left of it on average goes into the bias.
"""

import math
from dataclasses import replace

import numpy as np

from kpukit.compiler.chain import Stage

_SAMPLES = 8192  # windows of the input, to learn how its values move together
_DAMPING = 0.01
_BLOCK = 64
_LEAST_STEP = 0.01 / 127.5  # nncase's


def sample_windows(stage: Stage, maps: list[np.ndarray]) -> np.ndarray:
    """Some of the windows that `stage` sees in these maps: group, input, sample."""
    random, count = np.random.default_rng(0), math.ceil(_SAMPLES / len(maps))
    samples = []
    for picture in maps:
        windows = stage.windows(picture)
        rows, columns = random.integers(windows.shape[-2:], size=(count, 2)).T
        samples.append(windows[..., rows, columns].reshape(stage.groups, -1, count))
    return np.concatenate(samples, axis=2)


def round_weights(stage: Stage, windows: np.ndarray) -> Stage:
    """The stage with weights that lie on nncase's steps, which run from -128 to 127 for each output channel."""
    weights = stage.weights.reshape(stage.groups, -1, windows.shape[1])
    step = np.maximum(np.maximum(weights / 127, weights / -128).max(axis=2, keepdims=True), _LEAST_STEP)
    fraction, exponent = np.frexp(step)
    step = np.ldexp(np.round(fraction * 2**16), exponent - 16)  # few digits, to keep nncase's float32 sums exact
    mean = windows.mean(axis=2, keepdims=True)
    levels = _compensated(weights / step, windows - mean)
    bias = stage.bias + ((weights - levels * step) @ mean).ravel()
    # nncase takes a channel's largest weight to be 127.5 steps, and stores it as 127, or as -128 if negative.
    asked = np.where(levels == 127, 127.5, np.maximum(levels, -127.5))
    return replace(stage, weights=(asked * step).reshape(stage.weights.shape), bias=bias)


def _compensated(exact: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """Whole numbers near `exact` (group, output, input) whose products with the samples are nearest."""
    inputs = exact.shape[2]
    covariance = (centred @ centred.swapaxes(1, 2)).astype(float)
    covariance += np.eye(inputs) * (_DAMPING * np.trace(covariance, axis1=1, axis2=2) / inputs + 1e-6)[:, None, None]
    # With covariance = U Uᵀ and U upper triangular, each input takes up the errors of those before it.
    upper = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = upper / np.diagonal(upper, axis1=1, axis2=2)[:, None, :]
    levels = np.rint(exact)
    pinned = (levels == 127) | (levels == -128)  # the largest weight sets the step, and must stay
    for start in range(0, inputs, _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted = exact[..., block] + (exact - levels)[..., :start] @ feedback[:, :start, block]
        for offset, index in enumerate(range(inputs)[block]):
            nearest = np.clip(np.rint(wanted[..., offset]), -128, 127)
            levels[..., index] = np.where(pinned[..., index], levels[..., index], nearest)
            wanted += (exact[..., index] - levels[..., index])[..., None] * feedback[:, None, index, block]
    return levels
