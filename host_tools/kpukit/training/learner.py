"""A network with its objective and optimiser: one training step, and answers about pictures."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.compiler.backend import infer, keras, tf
from kpukit.training.examples import Example
from kpukit.training.network import forward
from kpukit.training.objectives import ClassifierObjective, DetectorObjective
from kpukit.training.optimiser import Optimiser, Rule
from kpukit.training.plan import Plan
from kpukit.training.symmetry import ClassPredictions

DECAY, DECAY_STEPS = 0.15, 6000  # a longer run spreads the same decay over its steps, or it would forget too fast
PRETRAINED_RATE, HEAD_RATE = 0.13, 0.5
_CHUNK = 16

Batch = tuple[NDArray[Any], ...]


class Learner:
    def __init__(self, network: Any, plan: Plan) -> None:
        self.network = network
        self._objective = DetectorObjective(plan) if plan.card.task == "detector" else ClassifierObjective(plan)
        self.loss_names = self._objective.loss_names
        self._optimiser = Optimiser(_rules(network, plan))
        self._weights = [weight.value for weight in network.weights]
        self.averages = [tf.Variable(weight) for weight in self._weights]
        self._step = tf.function(self._update, autograph=False)
        self._run = tf.function(lambda pictures: forward(network, pictures, False), autograph=False)
        self._losses = tf.function(self._objective.losses, autograph=False)
        self._traced: dict[Any, Any] = {}

    @property
    def state(self) -> list[Any]:
        """Every variable that a resumed run needs, beside the averages."""
        return [*self.network.weights, *self._optimiser.state]

    def batch(self, examples: Sequence[Example]) -> Batch:
        return (np.stack([e.picture for e in examples]), *self._objective.targets(examples))

    def learn(self, batch: Batch, rate: float, blend: float) -> NDArray[np.float32]:
        """Take one step, move the weights' averages `blend` of the way to them, and return the losses before it."""
        return self._call(self._step, np.array([rate, blend], np.float32), *batch)

    def settle(self) -> None:
        """Take the averages as the weights."""
        for weight, average in zip(self._weights, self.averages, strict=True):
            weight.assign(average)

    def outputs(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        run = partial(self._call, self._run)
        chunks = (examples[start : start + _CHUNK] for start in range(0, len(examples), _CHUNK))
        return np.concatenate([infer(run, np.stack([e.picture for e in chunk])) for chunk in chunks])

    def losses(self, outputs: NDArray[np.float32], examples: Sequence[Example]) -> NDArray[np.float32]:
        return self._call(self._losses, outputs, *self._objective.targets(examples))

    def opinions(self, examples: Sequence[Example]) -> ClassPredictions:
        return self._objective.opinions(self.outputs(examples), examples)

    def _call(self, function: Any, *arrays: NDArray[Any]) -> NDArray[np.float32]:
        """Trace once for any number of rows, since the number of boxes differs in every batch."""
        if function not in self._traced:
            shapes = (tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in arrays)
            self._traced[function] = function.get_concrete_function(*shapes)
        return self._traced[function](*map(tf.constant, arrays)).numpy()

    def _update(self, rates: Any, pictures: Any, *targets: Any) -> Any:
        with tf.GradientTape() as tape:
            losses = self._objective.losses(forward(self.network, pictures, True), *targets)
        self._optimiser.apply(tape.gradient(losses, self._optimiser.variables), rates[0])
        for weight, average in zip(self._weights, self.averages, strict=True):
            average.assign_add(rates[1] * (weight - average))
        return losses


def _rules(network: Any, plan: Plan) -> list[Rule]:
    pretrained = [layer.name for layer in plan.layers if layer.pretrained]
    frozen = pretrained[: max(7, round(0.4 * len(pretrained)))]  # the costliest to train, and the most general
    decay = DECAY * min(DECAY_STEPS * plan.batch / (plan.epochs * plan.epoch_pictures), 1)
    rules = []
    for layer in network.layers:
        name = layer.name.removesuffix("_bn")
        layer.trainable = name not in frozen
        rate = PRETRAINED_RATE if name in pretrained else HEAD_RATE if name == "head" else 1.0
        muon = type(layer) is keras.layers.Conv2D and name != "head" and name not in pretrained
        for weight in layer.trainable_weights:
            rules.append(Rule(weight.value, muon, rate, decay if weight.ndim == 4 and name not in pretrained else 0.0))
    return rules
