"""What each task's network is asked to get right: its targets, its losses, and its predictions for labelled objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.compiler.backend import tf
from kpukit.core.card import BOX_VALUES
from kpukit.training.examples import NO_CLASS, Example
from kpukit.training.plan import OBJECTNESS, Plan
from kpukit.training.symmetry import ClassPredictions
from kpukit.training.targets import assign

_BOX_GAIN = 3.5  # against the class loss
_OBJECT_GAIN = 1.5
_EDGE_GAIN = 0.4  # against IoU
_MOST_LOG_SIZE = 5
_LEAST_TOTAL_WEIGHT = 4.0  # so that a batch with few boxes takes no huge step
_DETECTOR_SMOOTHING = 0.02
_CLASSIFIER_SMOOTHING = 0.1


class DetectorObjective:
    """YOLO2's head, trained with an IoU loss and with objectness that learns each box's IoU."""

    loss_names = ("box", "object", "class")

    def __init__(self, plan: Plan) -> None:
        self._anchors = np.array(plan.card.anchors, np.float32)
        self._grid = plan.grid
        self._class_count = len(plan.card.labels)

    def targets(self, examples: Sequence[Example]) -> tuple[NDArray[Any], ...]:
        """The arrays that `losses` takes after the output."""
        return tuple(assign(examples, self._anchors, self._grid))

    def losses(self, output: Any, slots: Any, cxcywh: Any, classes: Any, weights: Any, background_weights: Any) -> Any:
        """A tensor with one value for each of `loss_names`, from the head's output and the fields of `Targets`."""
        output = self._by_anchor(output)
        logits = tf.gather_nd(output, slots)
        cells = tf.stack([slots[:, 2], slots[:, 1]], 1)  # column, row
        centres = tf.cast(cells, tf.float32) + tf.sigmoid(logits[:, :2])
        log_sizes = tf.clip_by_value(logits[:, 2:4], -_MOST_LOG_SIZE, _MOST_LOG_SIZE)
        sizes = tf.exp(log_sizes) * tf.gather(self._anchors, slots[:, 3])
        iou, misplacement = box_fit(centres, sizes, cxcywh[:, :2], cxcywh[:, 2:])
        box_loss = tf.reduce_sum(weights * (1 - iou + misplacement))

        object_loss = _object_loss(output[..., OBJECTNESS], slots, iou, background_weights)

        cross_entropy = _cross_entropy(logits[:, BOX_VALUES:], classes, _DETECTOR_SMOOTHING)
        class_loss = tf.reduce_sum(weights * cross_entropy)
        total_weight = tf.maximum(tf.reduce_sum(weights), _LEAST_TOTAL_WEIGHT)
        return tf.stack([_BOX_GAIN * box_loss, _OBJECT_GAIN * object_loss, class_loss]) / total_weight

    def class_predictions(self, output: NDArray[np.float32], examples: Sequence[Example]) -> ClassPredictions:
        """What the slots that answer for each labelled box predict."""
        targets = assign(examples, self._anchors, self._grid)
        logits = tf.gather_nd(self._by_anchor(output), targets.slots)
        probabilities = tf.nn.softmax(logits[:, BOX_VALUES:])
        objectness = tf.sigmoid(logits[:, OBJECTNESS])
        return ClassPredictions(targets.classes, probabilities.numpy(), objectness.numpy())

    def _by_anchor(self, output: Any) -> Any:
        columns, rows = self._grid
        return tf.reshape(output, (-1, rows, columns, len(self._anchors), BOX_VALUES + self._class_count))


class ClassifierObjective:
    """Cross-entropy on the mean of the head's map."""

    loss_names = ("class",)

    def __init__(self, plan: Plan) -> None:
        self._data_class_count = len(plan.data_labels)

    def targets(self, examples: Sequence[Example]) -> tuple[NDArray[Any], ...]:
        """The arrays that `losses` takes after the output."""
        classes = np.concatenate([example.classes for example in examples])
        return (classes.astype(np.int32),)

    def losses(self, output: Any, classes: Any) -> Any:
        """A tensor of one value."""
        logits = tf.reduce_mean(output, (1, 2))
        cross_entropy = _cross_entropy(logits, classes, _CLASSIFIER_SMOOTHING)
        return tf.reduce_mean(cross_entropy)[None]

    def class_predictions(self, output: NDArray[np.float32], examples: Sequence[Example]) -> ClassPredictions:
        """Each picture's probabilities, for the data's own classes."""
        (classes,) = self.targets(examples)
        probabilities = tf.nn.softmax(output.mean(axis=(1, 2))).numpy()
        objectness = np.ones(len(classes), np.float32)
        return ClassPredictions(classes, probabilities[:, : self._data_class_count], objectness)


def box_fit(centres: Any, sizes: Any, true_centres: Any, true_sizes: Any) -> tuple[Any, Any]:
    """Compare predicted boxes with their targets, row by row.

    Returns:
        The IoU, and a cost that has a gradient where IoU has little: DIoU's gap between the centres, and the errors
        of the edges.
    """
    mean_sizes = (sizes + true_sizes) / 2
    centre_errors = tf.abs(centres - true_centres)
    size_errors = tf.abs(sizes - true_sizes)
    edge_errors = tf.maximum(centre_errors, size_errors / 2)  # the mean error of each axis's two edges
    overlap = tf.nn.relu(mean_sizes - edge_errors)
    hull = mean_sizes + edge_errors

    intersection = _areas(overlap)
    union = _areas(sizes) + _areas(true_sizes) - intersection
    gap = _squared_lengths(centres - true_centres) / _squared_lengths(hull)
    iou = intersection / union
    edge_cost = _EDGE_GAIN * 2 * tf.reduce_sum(edge_errors, 1)
    box_scale = tf.sqrt(tf.reduce_sum(true_sizes, 1))
    return iou, gap + edge_cost / box_scale


def _areas(sizes: Any) -> Any:
    return sizes[:, 0] * sizes[:, 1]


def _squared_lengths(vectors: Any) -> Any:
    return tf.reduce_sum(tf.square(vectors), 1)


def _object_loss(logits: Any, slots: Any, iou: Any, background_weights: Any) -> Any:
    """Objectness learns the box's IoU, so that the best-placed box wins NMS. Easy slots count for little."""
    wanted = tf.scatter_nd(slots, tf.stop_gradient(iou), tf.shape(logits))
    weights = background_weights[..., None] * tf.ones_like(logits)
    weights = tf.tensor_scatter_nd_update(weights, slots, tf.ones_like(iou))
    focal_weights = weights * tf.square(tf.sigmoid(logits) - wanted)
    return tf.reduce_sum(focal_weights * tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits))


def _cross_entropy(logits: Any, classes: Any, smoothing: float) -> Any:
    """Zero where there is no class to teach. Label smoothing keeps logits small, which suits 8 bits."""
    count = logits.shape[-1]
    off_value = smoothing / count
    on_value = 1 - smoothing + off_value
    wanted = tf.one_hot(classes, count, on_value, off_value)
    cross_entropy = -tf.reduce_sum(wanted * tf.nn.log_softmax(logits), 1)
    taught = tf.cast(classes > NO_CLASS, tf.float32)
    return cross_entropy * taught
