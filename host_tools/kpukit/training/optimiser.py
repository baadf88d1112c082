"""Muon for the dense convolutions and Adam for the rest, which reaches a given score in far fewer steps than Adam."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kpukit.compiler.backend import tf

MOMENTUM = 0.93
SQUARES = 0.99
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


@dataclass(frozen=True)
class Rule:
    """How one variable is updated."""

    variable: Any
    muon: bool
    rate: float  # a multiple of the learning rate
    decay: float


class Optimiser:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self.variables = [rule.variable for rule in rules]
        self._steps = tf.Variable(0.0)
        self._means = [tf.Variable(tf.zeros_like(v)) for v in self.variables]
        self._squares = [tf.Variable(0.0 if r.muon else tf.zeros_like(r.variable)) for r in rules]

    @property
    def state(self) -> list[Any]:
        return [self._steps, *self._means, *self._squares]

    def apply(self, gradients: Sequence[Any], rate: Any) -> None:
        steps = self._steps.assign_add(1.0)
        for rule, gradient, mean, square in zip(self._rules, gradients, self._means, self._squares, strict=True):
            moving = mean.assign(MOMENTUM * mean + (1 - MOMENTUM) * gradient)
            if rule.muon:
                update = _orthogonalised(MOMENTUM * moving + (1 - MOMENTUM) * gradient)
            else:
                spread = square.assign(SQUARES * square + (1 - SQUARES) * tf.square(gradient))
                update = moving / (1 - MOMENTUM**steps) / (tf.sqrt(spread / (1 - SQUARES**steps)) + 1e-8)
            rule.variable.assign_sub(rate * rule.rate * (update + rule.decay * rule.variable))


def _orthogonalised(gradient: Any) -> Any:
    """The gradient with its singular values brought near 1, scaled to the size of an Adam step.

    The iteration runs on the small outputs x outputs Gram matrix, at a fraction of the cost of the usual form.
    """
    matrix = tf.reshape(gradient, (-1, gradient.shape[-1]))
    matrix /= tf.norm(matrix) + 1e-12
    gram = tf.matmul(matrix, matrix, transpose_a=True)
    total = identity = tf.eye(gram.shape[0])
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        step = a * identity + b * gram + c * (gram @ gram)
        total, gram = total @ step, step @ gram @ step
    return tf.reshape(matrix @ total, gradient.shape) * (0.2 * max(matrix.shape) ** 0.5)
