"""The look-alike filter, which keeps a detector of raccoons from boxing every furry animal.

A hundred pictures teach a detector only to tell its objects from their backgrounds. But MobileNet's last blocks learnt
to tell a thousand kinds of thing apart, so their features point one way for a raccoon and another for a dog. The filter
runs those blocks beside the detector, just as ImageNet left them. It lowers the objectness of each cell whose features
have too small a cosine with the mean of every class.

The KPU cannot divide or take a root. So the features' length is estimated from the sum of their magnitudes, and
`cosine < limit` is tested as `mean . features - limit * length < 0`, which is a 1x1 layer after a ReLU.
Nor can it compare channels, so the least of the classes' doubts is found in rounds of `min(a, b) = a - relu(a - b)`.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats
from kpukit.training.augment import Augmenter
from kpukit.training.examples import Example
from kpukit.training.layers import FILTER, FILTER_SOURCE, PlannedLayers, up_to
from kpukit.training.network import build, run_layers
from kpukit.training.plan import OBJECTNESS, Plan
from kpukit.training.pretrained import load_layers, load_mobilenet
from kpukit.training.symmetry import SafeFlips
from kpukit.training.targets import assign

_PICTURES = 400  # augmented, from which the classes' means are taken
_DRIFT_PICTURES = 128  # of those
_BATCH = 16
_DOUBTED_SHARE = 0.1  # of a class's objects in those pictures, which are far harder than real ones
_HIGHEST_LIMIT = 0.5  # of the cosine. Pictures that are much alike would set one that no other room could reach
_PENALTY = 16  # off the objectness's logit, for each unit by which the cosine falls short


def fit_filter(exported: Any, plan: Plan, augmenter: Augmenter, imagenet_weights: Path) -> None:
    """Give the filter's layers their weights.

    Args:
        exported: What `for_export` made of the trained network.
        plan: Its plan, which has a filter.
        augmenter: The source of its training pictures.
        imagenet_weights: The file of MobileNet's weights.
    """
    load_layers(exported, plan.filter_layers, imagenet_weights)
    for layer in plan.filter_layers:
        if not layer.pretrained:  # a copy or a blur takes a mean. The others doubt nothing, until they are set below
            weight = 1 / layer.kernel**2 if layer.depthwise else 0
            _set(exported, layer.name, np.full(exported.get_layer(layer.name).kernel.shape, weight))

    rng = np.random.default_rng(plan.seed)
    examples = [augmenter.draw(rng, SafeFlips(), 1.0) for _ in range(_PICTURES)]
    pictures = np.stack([example.picture for example in examples])
    sources = _source_maps(exported, plan, pictures)
    untrained = build(plan)
    load_mobilenet(untrained, plan, imagenet_weights)
    _undo_drift(exported, plan, sources[:_DRIFT_PICTURES], _source_maps(untrained, plan, pictures[:_DRIFT_PICTURES]))
    features, classes = _object_features(exported, plan, sources, examples)
    if len(features):
        _set_doubts(exported, plan, features, classes)


def _source_maps(network: Any, plan: Plan, pictures: NDArray[np.uint8]) -> Floats:
    """What the layers before the filter make of pictures."""
    return _in_batches(network, up_to(FILTER_SOURCE, plan.layers), pictures, scale=1 / 255)


def _in_batches(network: Any, layers: PlannedLayers, maps: NDArray[Any], scale: float = 1) -> Floats:
    batches = np.split(maps, len(maps) // _BATCH)
    return np.concatenate([run_layers(network, layers, batch * np.float32(scale)) for batch in batches])


def _undo_drift(exported: Any, plan: Plan, trained: Floats, untrained: Floats) -> None:
    """Training has changed the maps that the filter takes. Fold the nearest linear way back into its first layer."""
    channels = trained.shape[-1]
    given = trained.reshape(-1, channels)
    given = np.column_stack([given, np.ones(len(given))])
    way_back, *_ = np.linalg.lstsq(given, untrained.reshape(-1, channels))

    name = plan.filter_layers[0].name
    kernel = exported.get_layer(name).kernel
    folded = way_back @ kernel.numpy()[0, 0]
    kernel.assign(folded[None, None, :-1])
    exported.get_layer(f"{name}_bn").moving_mean.assign_sub(folded[-1])


def _object_features(
    exported: Any, plan: Plan, sources: Floats, examples: Sequence[Example]
) -> tuple[Floats, NDArray[np.int32]]:
    """The filter's features at each cell that answers for an object, and that object's class."""
    maps = _in_batches(exported, up_to(f"{FILTER}signs", plan.filter_layers)[:-1], sources)
    targets = assign(examples, np.array(plan.card.anchors), plan.grid)
    pictures, rows, columns, _ = targets.slots.T
    return maps[pictures, rows, columns], targets.classes


def _set_doubts(exported: Any, plan: Plan, features: Floats, classes: NDArray[np.int32]) -> None:
    """Set the filter's last layers, so that they doubt what is unlike these objects."""
    means, limits = _class_directions(features, classes, len(plan.card.labels))
    identity = np.eye(features.shape[1])
    signs = np.hstack([identity, -identity])  # after the ReLU, the positive parts and then the negative ones
    shortfalls = limits * _length_per_magnitude(features) - signs.T @ means
    _set(exported, f"{FILTER}signs", signs)
    _set(exported, f"{FILTER}doubts", shortfalls / np.median(_lengths(features)))

    *rounds, head = plan.filter_layers[len(up_to(f"{FILTER}doubts", plan.filter_layers)) :]
    doubts = np.eye(len(limits))  # a column for each doubt that is left, as a sum of the last layer's channels
    for layer in rounds:
        firsts, seconds = doubts[:, ::2], doubts[:, 1::2]
        kept, paired = firsts.shape[1], seconds.shape[1]
        _set(exported, layer.name, np.hstack([firsts, firsts[:, :paired] - seconds]))
        doubts = np.vstack([np.eye(kept), -np.eye(paired, kept)])
    is_objectness = [value == OBJECTNESS for _, value in plan.channels]
    _set(exported, head.name, -_PENALTY * doubts * is_objectness)


def _class_directions(features: Floats, classes: NDArray[np.int32], class_count: int) -> tuple[Floats, Floats]:
    """A column of length 1 for each class's mean, and the cosine with it under which a cell is doubted."""
    directions = features / _lengths(features)[:, None]
    means, limits = [], []
    for label in range(class_count):
        own = directions[classes == label] if label in classes else directions
        mean = own.mean(axis=0)
        mean /= np.linalg.norm(mean)
        means.append(mean)
        limits.append(min(np.quantile(own @ mean, _DOUBTED_SHARE), _HIGHEST_LIMIT))
    return np.transpose(means), np.array(limits)


def _lengths(features: Floats) -> Floats:
    return abs(features).sum(axis=1) * _length_per_magnitude(features)


def _length_per_magnitude(features: Floats) -> float:
    """The ratio of a row's length to the sum of its magnitudes, if its values are normally distributed."""
    return math.sqrt(math.pi / 2 / features.shape[1])


def _set(exported: Any, name: str, kernel: Floats) -> None:
    """Make a planned layer this convolution, with a batch norm that changes nothing."""
    convolution = exported.get_layer(name)
    convolution.kernel.assign(kernel.reshape(convolution.kernel.shape))
    norm = exported.get_layer(f"{name}_bn")
    norm.moving_variance.assign(np.full(norm.beta.shape, 1 - norm.epsilon))
