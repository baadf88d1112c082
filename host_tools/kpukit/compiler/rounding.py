"""Chooses each weight's eight-bit level, so that nncase's rounding to the nearest level has nothing left to spoil.

Neighbouring inputs move together, so the error of rounding one weight can be made up by those not yet rounded (the
method of Frantar et al., "GPTQ", 2022), and what is left of it on average goes into the bias.
"""

import math
from dataclasses import replace

import numpy as np

from kpukit.compiler.chain import Stage

_LOWEST_LEVEL = -128
_HIGHEST_LEVEL = 127
_FULL_SCALE = 127.5  # nncase takes a channel's largest weight to be so many steps, and stores it as the end level
_LEAST_STEP = 0.01 / _FULL_SCALE  # nncase's
_STEP_BITS = 16  # few digits, to keep nncase's float32 sums exact

_SAMPLES = 8192  # windows of the input, to learn how its values move together
_DEPTHWISE_SAMPLES = 1024  # each of its filters has only nine inputs
_DAMPING = 0.01
_BLOCK = 64  # inputs that take up all earlier errors in one matrix product


def sample_windows(windows: np.ndarray, pictures: int, random: np.random.Generator) -> np.ndarray:
    """One picture's share of the samples, by group, input and sample.

    Args:
        windows: What `Stage.windows` gave for it.
        pictures: How many share the samples between them.
        random: Chooses the places.
    """
    groups, inputs, height, width = windows.shape
    total = _SAMPLES if groups == 1 else _DEPTHWISE_SAMPLES
    rows, columns = random.integers((height, width), size=(math.ceil(total / pictures), 2)).T
    return windows.reshape(groups, inputs, -1).take(rows * width + columns, axis=2)


def round_weights(stage: Stage, windows: np.ndarray) -> Stage:
    """The stage with weights that lie on nncase's levels. `windows` are the samples of all the pictures."""
    weights = stage.weights.reshape(stage.groups, -1, windows.shape[1])
    step = _steps(weights)
    mean = windows.mean(axis=2, keepdims=True)
    levels = _compensated(weights / step, windows - mean)
    mean_error = (weights - levels * step) @ mean
    for_nncase = np.where(levels == _HIGHEST_LEVEL, _FULL_SCALE, np.maximum(levels, -_FULL_SCALE))
    rounded = (for_nncase * step).reshape(stage.weights.shape)
    return replace(stage, weights=rounded, bias=stage.bias + mean_error.ravel())


def _steps(weights: np.ndarray) -> np.ndarray:
    """For each output channel, the step between levels that puts its largest weight on an end level."""
    needed = np.maximum(weights / _HIGHEST_LEVEL, weights / _LOWEST_LEVEL)
    step = np.maximum(needed.max(axis=2, keepdims=True), _LEAST_STEP)
    fraction, exponent = np.frexp(step)
    digits = np.round(fraction * 2**_STEP_BITS)
    return np.ldexp(digits, exponent - _STEP_BITS)


def _feedback(centred: np.ndarray) -> np.ndarray:
    """How much of each input's rounding error (row) each later input (column) takes up, by group."""
    inputs = centred.shape[1]
    covariance = (centred @ centred.swapaxes(1, 2)).astype(float)
    damping = _DAMPING * np.trace(covariance, axis1=1, axis2=2) / inputs + 1e-6
    covariance += np.eye(inputs) * damping[:, None, None]
    # Factoring it backwards gives covariance = U Uᵀ with U upper triangular.
    backwards = np.flip(covariance, axis=(1, 2))
    upper = np.flip(np.linalg.cholesky(backwards), axis=(1, 2))
    diagonal = np.diagonal(upper, axis1=1, axis2=2)
    return upper / diagonal[:, None, :]


def _compensated(exact: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """Whole numbers near `exact` (group, output, input) whose products with the samples are nearest."""
    inputs = exact.shape[2]
    feedback = _feedback(centred)
    levels = np.rint(exact)
    pinned = (levels == _HIGHEST_LEVEL) | (levels == _LOWEST_LEVEL)  # the largest weight sets the step, and must stay
    for start in range(0, inputs, _BLOCK):
        end = min(start + _BLOCK, inputs)
        earlier_errors = (exact - levels)[..., :start]
        targets = exact[..., start:end] + earlier_errors @ feedback[:, :start, start:end]
        for index in range(start, end):
            target = targets[..., index - start]
            nearest = np.clip(np.rint(target), _LOWEST_LEVEL, _HIGHEST_LEVEL)
            level = np.where(pinned[..., index], levels[..., index], nearest)
            levels[..., index] = level
            error = exact[..., index] - level
            targets += error[..., None] * feedback[:, None, index, start:end]
    return levels
