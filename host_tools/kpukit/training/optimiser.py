"""Muon for the plain convolutions and Adam for the rest, which reaches a given score in far fewer steps than Adam."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kpukit.compiler.backend import tf

_BETA_1 = 0.93  # the memory of the gradient's moving average, which is also Muon's momentum
_BETA_2 = 0.99  # and that of its square
_EPSILON = 1e-8
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_ADAM_STEP_RMS = 0.2


@dataclass(frozen=True)
class UpdateRule:
    """How one variable is updated."""

    variable: Any
    muon: bool  # or else Adam
    rate: float  # a multiple of the learning rate
    weight_decay: float


class Optimiser:
    """Updates variables from their gradients, each by its own rule."""

    def __init__(self, rules: Sequence[UpdateRule]) -> None:
        self._rules = rules
        self.variables = [rule.variable for rule in rules]
        self._steps = tf.Variable(0.0)
        self._means = [tf.Variable(tf.zeros_like(variable)) for variable in self.variables]
        self._squares = [tf.Variable(0.0 if rule.muon else tf.zeros_like(rule.variable)) for rule in rules]

    @property
    def state(self) -> list[Any]:
        """The optimiser's own variables, in the order in which a checkpoint has them."""
        return [self._steps, *self._means, *self._squares]

    def apply(self, gradients: Sequence[Any], learning_rate: Any) -> None:
        """Take one step, with a gradient for each of `variables`."""
        steps = self._steps.assign_add(1.0)
        for rule, gradient, mean, square in zip(self._rules, gradients, self._means, self._squares, strict=True):
            new_mean = mean.assign(_moving_average(mean, gradient, _BETA_1))
            if rule.muon:
                nesterov = _moving_average(new_mean, gradient, _BETA_1)
                update = _orthogonalised(nesterov)
            else:
                new_square = square.assign(_moving_average(square, tf.square(gradient), _BETA_2))
                unbiased_mean = new_mean / (1 - _BETA_1**steps)
                unbiased_square = new_square / (1 - _BETA_2**steps)
                update = unbiased_mean / (tf.sqrt(unbiased_square) + _EPSILON)
            decay = rule.weight_decay * rule.variable
            rule.variable.assign_sub(learning_rate * rule.rate * (update + decay))


def _moving_average(average: Any, value: Any, beta: float) -> Any:
    return beta * average + (1 - beta) * value


def _orthogonalised(gradient: Any) -> Any:
    """The gradient with its singular values brought near 1, scaled to the size of an Adam step.

    The iteration runs on the small outputs x outputs Gram matrix, at a fraction of the cost of the usual form.
    """
    matrix = tf.reshape(gradient, (-1, gradient.shape[-1]))
    matrix /= tf.norm(matrix) + 1e-12
    gram = tf.matmul(matrix, matrix, transpose_a=True)
    identity = tf.eye(gram.shape[0])
    product = identity
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_STEPS):
        step = a * identity + b * gram + c * (gram @ gram)
        product = product @ step
        gram = step @ gram @ step
    scale = _ADAM_STEP_RMS * max(matrix.shape) ** 0.5
    return tf.reshape(matrix @ product, gradient.shape) * scale
