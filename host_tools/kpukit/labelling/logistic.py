"""Logistic regression by Newton's method, which corrects logits that are there already."""

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats
from kpukit.inference.decode import sigmoid

_MOST_STEPS = 25
_SMALLEST_STEP = 1e-3  # as a share of Newton's, below which no lower loss is looked for
_CONVERGED = 1e-3  # a step that gains less than this share of the loss is the last
_BIAS_PENALTY = 0.01


def fit_logistic(
    features: Floats, truth: NDArray[np.bool_], weights: Floats, offsets: Floats, penalty: float
) -> Floats:
    """Find the coefficients for which `offsets + features @ coefficients[:-1] + coefficients[-1]` are the best logits.

    Args:
        features: A row for each example.
        truth: Whether each is of the class.
        weights: How much each counts.
        offsets: The logit that each has before any learning.
        penalty: On the squares of the coefficients. With more, the logits stay nearer to `offsets`.

    Returns:
        A coefficient for each feature, and then the bias.
    """
    inputs = np.column_stack([features, np.ones(len(features))]).astype(np.float32)
    penalties = np.append(np.full(features.shape[1], penalty), _BIAS_PENALTY)

    def logits_of(coefficients: Floats) -> Floats:
        return offsets + inputs @ coefficients.astype(np.float32)

    def loss_of(coefficients: Floats) -> float:
        logits = logits_of(coefficients)
        cross_entropy = np.logaddexp(0, logits) - truth * logits
        return float(weights @ cross_entropy + penalties @ coefficients**2 / 2)

    coefficients = np.zeros(inputs.shape[1])
    loss = loss_of(coefficients)
    for _ in range(_MOST_STEPS):
        probabilities = sigmoid(logits_of(coefficients))
        gradient = (weights * (probabilities - truth)).astype(np.float32) @ inputs + penalties * coefficients
        curvatures = weights * probabilities * (1 - probabilities)
        scaled = inputs * np.sqrt(curvatures + 1e-9).astype(np.float32)[:, None]  # a float32 that is tiny is slow
        step = np.linalg.solve(scaled.T @ scaled + np.diag(penalties), gradient)

        share = 1.0
        while (new_loss := loss_of(coefficients - share * step)) > loss and share > _SMALLEST_STEP:
            share /= 2
        coefficients = coefficients - share * step
        if abs(loss - new_loss) < _CONVERGED * loss:
            break
        loss = new_loss
    return coefficients
