"""One recipe for all data: chooses the capture, the network, the anchors and the amount of work from the labels."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kpukit.core.card import Card, centre_crop
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE
from kpukit.data.check import TINY
from kpukit.data.dataset import Dataset
from kpukit.device.builds import builds_with_room
from kpukit.device.settings import NOTHING
from kpukit.kmodel import limits
from kpukit.kmodel.card import STOCK_ANCHORS, STOCK_MAX_ENTRIES
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training import layers
from kpukit.training.anchors import fit_anchors
from kpukit.training.layers import THUMBNAIL, WIDTH, NetworkSize
from kpukit.training.plan import Plan

IOU = 0.5  # of NMS
FINE_ANCHORS = 2  # where run_yolo2 cannot decode the grid anyway: more gain nothing, and cost the board time

# An object's size is the square root of its box's area, in pixels.
SMALL = 22  # a class that has a quarter of its objects under this needs cells of 8 pixels, not 16
HUGE = 120  # but a network with such cells does not see far enough for objects over this
LARGE = 72  # where three quarters of every class are over this, cells of 32 pixels place them better

FEW_BOXES = 300  # under this many, a detector of middling objects starts from ImageNet
PHOTO = 200  # pixels: a classifier's pictures of this size have detail for all that the camera gives

# Work is counted in a forward pass's multiply-adds, a depthwise one as three, plus what else a picture costs.
WORK = 9e12  # about nine minutes on two cores
PICTURE_WORK, PIXEL_WORK = 8e6, 400
MOST_PASSES = {"detector": (250, 150), "classifier": (100, 40)}  # over small data: from scratch, and from ImageNet
FEWEST_PASSES = 5
FEWEST_PICTURES = {"detector": 8000, "classifier": 3000}
EPOCHS = 20
# Of the pictures, from scratch and from ImageNet, whose features answer to far more of the world than the data shows.
NEGATIVE_SHARE = (0.1, 0.2)


@dataclass(frozen=True)
class TrainOptions:
    """What the user asked for. None leaves it to the recipe."""

    epochs: int | None = None
    img: str | None = None
    batch: int | None = None
    size: NetworkSize = "m"
    seed: int = 0
    stock_grid: bool = False  # keep to what MaixPy's run_yolo2 can decode


def smallness_warning(dataset: Dataset) -> str | None:
    share = np.mean(_Objects(dataset).sizes < TINY)
    if share < 0.15:
        return None
    return (
        f"{share:.0%} of the objects are under {TINY} pixels across in the camera's 320x240, and many of those will "
        "be missed. Take the pictures from nearer, or crop them to what the board will see."
    )


def wants_pretraining(dataset: Dataset) -> bool:
    """ImageNet's features pay for whole pictures and large objects, a little for a few middling ones, else not."""
    if dataset.task == "classifier":
        return _picture_size(dataset) > THUMBNAIL
    objects = _Objects(dataset)
    return objects.large or (len(objects.sizes) < FEW_BOXES and not objects.small(1))


def make_plan(dataset: Dataset, wishes: TrainOptions, pretrained: bool, earlier: Plan | None = None) -> Plan:
    """`earlier` is a run to fine-tune, whose layers are kept. Raises if the board could not run the result."""
    if earlier and wishes.img is None:
        capture, shrink = earlier.card.input_size, earlier.shrink
    else:
        capture, shrink = _capture(
            _parse_img(wishes.img) if wishes.img else _working_size(dataset, wishes.size, pretrained)
        )
    adds_nothing = dataset.task == "classifier" and NOTHING not in map(str.casefold, dataset.labels)
    labels = (*dataset.labels, NOTHING) if adds_nothing else dataset.labels
    card = Card("classifier", labels, capture, crop=centre_crop(capture))
    plan = Plan(card, shrink, (), seed=wishes.seed, adds_nothing=adds_nothing)
    shape = plan.working_size, WIDTH[wishes.size], pretrained
    if dataset.task == "classifier":
        plan = replace(plan, layers=earlier.layers if earlier else layers.classifier(*shape))
    else:
        objects, scale = _Objects(dataset), plan.working_size[0] / plan.card.crop[2]
        if earlier:
            network = earlier.layers
        elif objects.large:
            network = layers.coarse_detector(*shape, len(dataset.labels))
        elif objects.small(scale) and not wishes.stock_grid:
            network = layers.fine_detector(*shape)
        else:
            network = layers.detector(*shape)
        plan = _with_anchors(replace(plan, layers=network), objects.shapes * scale)
    _check(plan)
    plan = replace(plan, negative_share=NEGATIVE_SHARE[plan.pretrained])
    return _scheduled(plan, len(dataset.splits["train"]), wishes)


class _Objects:
    """The training boxes, in camera pixels."""

    def __init__(self, dataset: Dataset) -> None:
        samples = dataset.splits["train"]
        self.shapes = np.concatenate([sample.camera_sizes[~sample.ignored] for sample in samples])
        self.sizes = np.sqrt(self.shapes.prod(1))
        classes = np.concatenate([sample.classes[~sample.ignored] for sample in samples])
        counts = np.bincount(classes)
        common = np.flatnonzero(counts >= 0.02 * counts.max())  # a stray label decides nothing
        self._smallest = min(float(np.percentile(self.sizes[classes == label], 25)) for label in common)

    @property
    def large(self) -> bool:
        return self._smallest >= LARGE

    def small(self, scale: float) -> bool:
        """Whether they need the fine grid, at this many of the network's pixels to one of the camera's."""
        return self._smallest * scale < SMALL and float(np.percentile(self.sizes, 95)) * scale < HUGE


def _picture_size(dataset: Dataset) -> float:
    return float(np.median([max(sample.size) for sample in dataset.splits["train"]]))


def _working_size(dataset: Dataset, size: NetworkSize, pretrained: bool) -> tuple[int, int]:
    """MobileNet does best on as many pixels as it learnt from. It has no narrower form, so size s gives it fewer."""
    if dataset.task == "detector":
        return (160, 120) if size == "s" and _Objects(dataset).large else FRAME_SIZE
    if _picture_size(dataset) <= THUMBNAIL:
        return 32, 32
    square = np.median([sample.size[0] / sample.size[1] for sample in dataset.splits["train"]]) < 1.15
    if pretrained and size != "s" and _picture_size(dataset) >= PHOTO:
        return (224, 224) if square else FRAME_SIZE
    return (128, 128) if square else (160, 120)


def _parse_img(text: str) -> tuple[int, int]:
    """WxH, or the long side alone as YOLO's tools take it."""
    match = re.fullmatch(r"\s*(\d{1,6})(?:\s*[x×*,\s]\s*(\d{1,6}))?\s*", text, re.IGNORECASE)
    if not match:
        raise KpukitError(f"--img {text} is not a size. Give width and height, as in --img 160x120.")
    width = int(match[1])
    height = int(match[2] or round(width * FRAME_SIZE[1] / FRAME_SIZE[0]))
    if width > FRAME_SIZE[0] or height > FRAME_SIZE[1]:
        raise KpukitError(
            f"--img {text} is larger than the 320x240 that the board's camera gives the KPU. Leave --img out: pictures "
            "of any size are fitted into that frame. For small objects, move the camera nearer."
        )
    if min(width, height) < 16:
        raise KpukitError(f"--img {text} is too small to hold a picture. Give at least 16 pixels a side.")
    return width, height


def _capture(working: tuple[int, int]) -> tuple[tuple[int, int], int]:
    """The input size and shrink. The KPU's averaging is free and smooth, where the board's resize drops pixels."""
    shrink = next(s for s in (4, 2, 1) if working[0] * s <= FRAME_SIZE[0] and working[1] * s <= FRAME_SIZE[1])
    return (working[0] * shrink, working[1] * shrink), shrink


def _with_anchors(plan: Plan, sizes: NDArray[np.floating]) -> Plan:
    stock = math.prod(plan.grid) * STOCK_ANCHORS <= STOCK_MAX_ENTRIES
    anchors = fit_anchors(sizes, STOCK_ANCHORS if stock else FINE_ANCHORS)
    in_cells = np.maximum(anchors * plan.grid / plan.working_size, 0.01).round(3)
    return replace(plan, card=replace(plan.card, task="detector", anchors=tuple(in_cells), iou=IOU))


def _check(plan: Plan) -> None:
    limits.check(plan.shapes)
    cost = estimate_chain(plan.shapes)
    if not builds_with_room(cost.main_ram_bytes):
        raise KpukitError(
            f"With layer head giving {plan.shapes[-1].output}, the model needs {cost.main_ram_bytes / 2**20:.1f} MiB, "
            "which no MaixPy build has free. Use fewer classes, --size s or a smaller --img."
        )


def _scheduled(plan: Plan, count: int, wishes: TrainOptions) -> Plan:
    """`--epochs` counts passes over the data. By default an epoch is a twentieth of the work, whatever the data."""
    detector = plan.card.task == "detector"
    batch = wishes.batch or (8 if detector else 32 if max(plan.working_size) <= THUMBNAIL else 16)
    if wishes.epochs:
        return replace(plan, batch=batch, epochs=wishes.epochs, epoch_pictures=count)
    work = sum(math.prod(s.weights) * s.output.height * s.output.width * (1 + 2 * s.depthwise) for s in plan.shapes)
    affordable = WORK * WIDTH[wishes.size] ** 2 / (work + PICTURE_WORK + PIXEL_WORK * math.prod(plan.working_size))
    passes = MOST_PASSES[plan.card.task][plan.pretrained]
    pictures = max(min(affordable, passes * count), FEWEST_PASSES * count, FEWEST_PICTURES[plan.card.task])
    return replace(plan, batch=batch, epochs=EPOCHS, epoch_pictures=math.ceil(pictures / EPOCHS / batch) * batch)
