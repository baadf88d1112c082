"""A network with its objective and optimiser: one training step, and its outputs for pictures."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.compiler.backend import infer, keras, tf
from kpukit.training.examples import Example
from kpukit.training.network import frozen_features, head_output
from kpukit.training.objectives import ClassifierObjective, DetectorObjective
from kpukit.training.optimiser import Optimiser, UpdateRule
from kpukit.training.plan import Plan
from kpukit.training.symmetry import ClassPredictions

Batch = tuple[NDArray[Any], ...]  # what the frozen layers make of the pictures, and then the objective's targets

_WEIGHT_DECAY = 0.15
_DECAY_STEPS = 6000  # a longer run spreads the same decay over its steps, or it would forget too fast
_PRETRAINED_RATE = 0.02  # of the learning rate. Faster, Adam spoils ImageNet's features
_PRETRAINED_MUON_RATE = 0.04  # Muon learns fine detail that they lack
_DETAIL_CELL = 24  # pixels: a grid of larger cells is for large objects, which need no such detail
_HEAD_RATE = 0.5
_WIDE_HEAD_RATE = 0.1  # straight after MobileNet, where a step moves the weights of a thousand features at once
_INFERENCE_BATCH = 16


class Learner:
    """Trains a network a step at a time, and keeps a moving average of its weights.

    Attributes:
        network: The Keras model.
        loss_names: What each of the losses is called.
        averages: The moving average of each weight.
    """

    def __init__(self, network: Any, plan: Plan) -> None:
        self.network = network
        self._plan = plan
        self._objective = DetectorObjective(plan) if plan.card.task == "detector" else ClassifierObjective(plan)
        self.loss_names = self._objective.loss_names
        self._optimiser = Optimiser(_update_rules(network, plan))
        self._weights = [weight.value for weight in network.weights]
        self.averages = [tf.Variable(weight) for weight in self._weights]
        fixed = {id(weight.value) for weight in _fixed_weights(network, plan)}
        self._changing = [pair for pair in zip(self._weights, self.averages, strict=True) if id(pair[0]) not in fixed]
        self._step = tf.function(self._update, autograph=False)
        self._head_output = tf.function(partial(head_output, network, plan, training=False), autograph=False)
        width, height = plan.working_size
        frozen = tf.function(partial(frozen_features, network, plan), autograph=False)
        self._frozen_features = frozen.get_concrete_function(tf.TensorSpec((None, height, width, 3), tf.uint8))
        self._losses = tf.function(self._objective.losses, autograph=False)
        self._traced: dict[Any, Any] = {}

    @property
    def state(self) -> list[Any]:
        """Every variable that a resumed run needs, beside the averages."""
        return [*self.network.weights, *self._optimiser.state]

    def batch(self, examples: Sequence[Example]) -> Batch:
        """The arrays that `learn` takes. Any thread may make them, so the frozen layers run beside the step."""
        return (self._features(_stacked(examples)), *self._objective.targets(examples))

    def learn(self, batch: Batch, learning_rate: float, blend: float) -> NDArray[np.float32]:
        """Take one step, move the weights' averages `blend` of the way to them, and return the losses before it."""
        rates = np.array([learning_rate, blend], np.float32)
        return self._call(self._step, rates, *batch)

    def adopt_averages(self) -> None:
        """Take the averages as the weights."""
        for weight, average in zip(self._weights, self.averages, strict=True):
            weight.assign(average)

    def outputs(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        """The head's logits, by picture, row, column and channel."""

        def run(pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
            return self._call(self._head_output, self._features(pictures))

        outputs = []
        for start in range(0, len(examples), _INFERENCE_BATCH):
            pictures = _stacked(examples[start : start + _INFERENCE_BATCH])
            outputs.append(infer(run, pictures))
        return np.concatenate(outputs)

    def losses(self, outputs: NDArray[np.float32], examples: Sequence[Example]) -> NDArray[np.float32]:
        """A value for each of `loss_names`, given what `outputs` gave for these examples."""
        return self._call(self._losses, outputs, *self._objective.targets(examples))

    def class_predictions(self, examples: Sequence[Example]) -> ClassPredictions:
        """Which class the network takes each labelled object for."""
        return self._objective.class_predictions(self.outputs(examples), examples)

    def _features(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._frozen_features(tf.constant(pictures)).numpy()

    def _call(self, function: Any, *arrays: NDArray[Any]) -> NDArray[np.float32]:
        """Trace once for any number of rows, since the number of boxes differs in every batch."""
        if function not in self._traced:
            specs = [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in arrays]
            self._traced[function] = function.get_concrete_function(*specs)
        tensors = map(tf.constant, arrays)
        return self._traced[function](*tensors).numpy()

    def _update(self, rates: Any, features: Any, *targets: Any) -> Any:
        learning_rate, blend = rates[0], rates[1]
        with tf.GradientTape() as tape:
            output = head_output(self.network, self._plan, features, training=True)
            losses = self._objective.losses(output, *targets)
        gradients = tape.gradient(losses, self._optimiser.variables)
        self._optimiser.apply(gradients, learning_rate)
        for weight, average in self._changing:
            average.assign_add(blend * (weight - average))
        return losses


def _stacked(examples: Sequence[Example]) -> NDArray[np.uint8]:
    return np.stack([example.picture for example in examples])


def _fixed_weights(network: Any, plan: Plan) -> list[Any]:
    """Those that no step changes: all of a frozen layer's, and ImageNet's batch statistics."""
    pretrained = {layer.name for layer in plan.layers if layer.pretrained}
    layers = [layer for layer in network.layers if layer.name.removesuffix("_bn") in pretrained]
    return [weight for layer in layers for weight in layer.non_trainable_weights]


def _update_rules(network: Any, plan: Plan) -> list[UpdateRule]:
    """Freeze the layers that the plan says to, and say how each weight of the others is updated."""
    pretrained = [layer.name for layer in plan.layers if layer.pretrained]
    frozen = [layer.name for layer in plan.layers if layer.frozen]
    decay_share = min(_DECAY_STEPS * plan.batch / plan.total_pictures, 1)
    kernel_decay = _WEIGHT_DECAY * decay_share
    needs_detail = plan.card.task == "detector" and plan.cell_width < _DETAIL_CELL
    muon_tunes_pretrained = needs_detail and not plan.has_mobilenet_v1  # whose checkpoints hold Adam's state
    head_rate = _WIDE_HEAD_RATE if plan.layers[-1].pretrained else _HEAD_RATE

    rules = []
    for layer in network.layers:
        name = layer.name.removesuffix("_bn")
        layer.trainable = name not in frozen
        is_dense = type(layer) is keras.layers.Conv2D
        if name in pretrained and is_dense and muon_tunes_pretrained:
            muon, rate, decay = True, _PRETRAINED_MUON_RATE, 0.0
        elif name in pretrained:
            muon, rate, decay = False, _PRETRAINED_RATE, 0.0
        elif name == "head":
            muon, rate, decay = False, head_rate, kernel_decay
        else:
            muon, rate, decay = is_dense, 1.0, kernel_decay
        for weight in layer.trainable_weights:
            is_kernel = weight.ndim == 4
            rules.append(UpdateRule(weight.value, muon, rate, decay if is_kernel else 0.0))
    return rules
