"""What each task's network is asked to get right: its targets, its loss and its opinion of a labelled object."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.compiler.backend import tf
from kpukit.training.examples import Example
from kpukit.training.plan import Plan
from kpukit.training.symmetry import ClassPredictions
from kpukit.training.targets import assign

BOX_GAIN, OBJECT_GAIN = 3.5, 1.5  # against the class loss
EDGE_GAIN = 0.4  # against IoU


class DetectorObjective:
    loss_names = ("box", "object", "class")

    def __init__(self, plan: Plan) -> None:
        self._anchors = np.array(plan.card.anchors, np.float32)
        self._grid = plan.grid
        self._classes = len(plan.card.labels)

    def targets(self, examples: Sequence[Example]) -> tuple[NDArray[Any], ...]:
        return tuple(assign(examples, self._anchors, self._grid))

    def losses(self, output: Any, slots: Any, boxes: Any, classes: Any, weights: Any, counted: Any) -> Any:
        output = self._by_anchor(output)
        answers = tf.gather_nd(output, slots)
        centres = tf.cast(tf.stack([slots[:, 2], slots[:, 1]], 1), tf.float32) + tf.sigmoid(answers[:, :2])
        sizes = tf.exp(tf.clip_by_value(answers[:, 2:4], -5, 5)) * tf.gather(self._anchors, slots[:, 3])
        iou, misplacement = _fit(centres, sizes, boxes[:, :2], boxes[:, 2:])
        box = tf.reduce_sum(weights * (1 - iou + misplacement))

        # Objectness learns the box's IoU, so that the best-placed box wins NMS. Easy slots count for little.
        logits = output[..., 4]
        wanted = tf.scatter_nd(slots, tf.stop_gradient(iou), tf.shape(logits))
        importance = tf.tensor_scatter_nd_update(counted[..., None] * tf.ones_like(logits), slots, tf.ones_like(iou))
        miss = tf.square(tf.sigmoid(logits) - wanted)
        objectness = tf.reduce_sum(importance * miss * tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits))

        naming = tf.reduce_sum(weights * _cross_entropy(answers[:, 5:], classes, 0.02))
        total = tf.maximum(tf.reduce_sum(weights), 4.0)
        return tf.stack([BOX_GAIN * box, OBJECT_GAIN * objectness, naming]) / total

    def opinions(self, output: NDArray[np.float32], examples: Sequence[Example]) -> ClassPredictions:
        targets = assign(examples, self._anchors, self._grid)
        answers = tf.gather_nd(self._by_anchor(output), targets.slots)
        return ClassPredictions(
            targets.classes, tf.nn.softmax(answers[:, 5:]).numpy(), tf.sigmoid(answers[:, 4]).numpy()
        )

    def _by_anchor(self, output: Any) -> Any:
        return tf.reshape(output, (-1, self._grid[1], self._grid[0], len(self._anchors), 5 + self._classes))


class ClassifierObjective:
    loss_names = ("class",)

    def __init__(self, plan: Plan) -> None:
        self._data_classes = len(plan.data_labels)

    def targets(self, examples: Sequence[Example]) -> tuple[NDArray[Any], ...]:
        return (np.concatenate([e.classes for e in examples]).astype(np.int32),)

    def losses(self, output: Any, classes: Any) -> Any:
        return tf.reduce_mean(_cross_entropy(tf.reduce_mean(output, (1, 2)), classes, 0.1))[None]

    def opinions(self, output: NDArray[np.float32], examples: Sequence[Example]) -> ClassPredictions:
        (classes,) = self.targets(examples)
        probabilities = tf.nn.softmax(output.mean((1, 2))).numpy()[:, : self._data_classes]
        return ClassPredictions(classes, probabilities, np.ones(len(classes), np.float32))


def _fit(centres: Any, sizes: Any, true_centres: Any, true_sizes: Any) -> tuple[Any, Any]:
    """IoU, and a cost that has a gradient where IoU has little: DIoU's gap between centres, and the edges' errors."""
    reach = (sizes + true_sizes) / 2
    edges = tf.maximum(tf.abs(centres - true_centres), tf.abs(sizes - true_sizes) / 2)  # the mean of each axis's two
    shared, hull = tf.nn.relu(reach - edges), reach + edges
    area = shared[:, 0] * shared[:, 1]
    union = sizes[:, 0] * sizes[:, 1] + true_sizes[:, 0] * true_sizes[:, 1] - area
    gap = tf.reduce_sum(tf.square(centres - true_centres), 1) / tf.reduce_sum(tf.square(hull), 1)
    return area / union, gap + EDGE_GAIN * 2 * tf.reduce_sum(edges, 1) / tf.sqrt(tf.reduce_sum(true_sizes, 1))


def _cross_entropy(logits: Any, classes: Any, smoothing: float) -> Any:
    """Zero where the class is -1. Smoothing keeps logits small, which suits 8 bits."""
    count = logits.shape[-1]
    wanted = tf.one_hot(classes, count, 1 - smoothing + smoothing / count, smoothing / count)
    return -tf.reduce_sum(wanted * tf.nn.log_softmax(logits), 1) * tf.cast(classes >= 0, tf.float32)
