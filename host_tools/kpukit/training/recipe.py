"""One recipe for all data: chooses the capture, the network, the anchors and the amount of work from the labels."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kpukit.data.dataset import Dataset
from kpukit.data.frame import FRAME_SIZE
from kpukit.errors import KpukitError
from kpukit.kmodel import limits
from kpukit.kmodel.card import STOCK_ANCHORS, STOCK_MAX_ENTRIES, Card, centre_crop
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training import layers
from kpukit.training.anchors import fit_anchors, shape_iou
from kpukit.training.layers import THUMBNAIL, WIDTH, Layers, Size
from kpukit.training.plan import Plan

IOU = 0.5  # of NMS
KPU_MS = 6.0  # the default size's budget, which decides how much of MobileNet is used

# An object's size is the square root of its box's area, in pixels.
TINY = 8  # too small to be found reliably
SMALL = 22  # a class that has a quarter of its objects under this needs cells of 8 pixels, not 16
HUGE = 120  # but a network with such cells does not see far enough for objects over this
LARGE = 64  # where nine tenths are over this, half the camera's size shows them as well, for a quarter of the work

FEW_BOXES = 1000  # under this many, a detector starts from ImageNet
FEW_PICTURES = 300  # a class; likewise for a classifier

# Work is counted in a forward pass's multiply-adds, with what else a picture costs in the same unit.
WORK = 9e12  # about nine minutes on two cores
PICTURE_WORK, PIXEL_WORK = 8e6, 400
MOST_PASSES = {"detector": 250, "classifier": 100}  # over small data; from ImageNet, two fifths as many
FEWEST_PASSES = 5
FEWEST_PICTURES = 3000
EPOCHS = 20


@dataclass(frozen=True)
class Wishes:
    """What the user asked for. None leaves it to the recipe."""

    epochs: int | None = None
    img: str | None = None
    batch: int | None = None
    size: Size = "m"
    seed: int = 0
    stock_grid: bool = False  # keep to what MaixPy's run_yolo2 can decode


def object_sizes(dataset: Dataset) -> NDArray[np.floating]:
    """Width and height of each training box, in camera pixels."""
    boxes = (s.boxes[~s.ignored] * min(np.divide(FRAME_SIZE, s.size)) for s in dataset.splits["train"])
    corners = np.concatenate(list(boxes))
    return corners[:, 2:] - corners[:, :2]


def smallness_warning(dataset: Dataset) -> str | None:
    share = np.mean(np.sqrt(object_sizes(dataset).prod(1)) < TINY) if dataset.task == "detector" else 0
    if share < 0.15:
        return None
    return (
        f"{share:.0%} of the objects are under {TINY} pixels across in the camera's 320x240, and many of those will "
        "be missed. Take the pictures from nearer, or crop them to what the board will see."
    )


def wants_pretraining(dataset: Dataset) -> bool:
    if dataset.task == "detector":
        return len(object_sizes(dataset)) < FEW_BOXES
    return len(dataset.splits["train"]) < FEW_PICTURES * len(dataset.labels) and not _thumbnails(dataset)


def make_plan(dataset: Dataset, wishes: Wishes, pretrained: bool, earlier: Plan | None = None) -> Plan:
    """`earlier` is a run to fine-tune, whose layers are kept. Raises if the board could not run the result."""
    if earlier and wishes.img is None:
        capture, shrink = earlier.card.input_size, earlier.shrink
    else:
        capture, shrink = _capture(_parse_img(wishes.img) if wishes.img else _working_size(dataset))
    blank = Plan(Card("classifier", dataset.labels, capture, crop=centre_crop(capture)), shrink, (), seed=wishes.seed)
    width = WIDTH[wishes.size]
    if dataset.task == "classifier":
        plan = replace(
            blank, layers=earlier.layers if earlier else layers.classifier(blank.working_size, width, pretrained)
        )
    else:
        sizes = object_sizes(dataset) * blank.working_size[0] / blank.card.crop[2]
        classes = np.concatenate([sample.classes[~sample.ignored] for sample in dataset.splits["train"]])
        networks = [earlier.layers] if earlier else _detectors(blank.working_size, sizes, classes, wishes, pretrained)
        for network in networks:  # the first that keeps to the budget, or else the last
            plan = _with_anchors(replace(blank, layers=network), sizes)
            if estimate_chain(plan.shapes).total_ms <= KPU_MS * width:
                break
    _check(plan)
    return _scheduled(plan, len(dataset.splits["train"]), wishes)


def _thumbnails(dataset: Dataset) -> bool:
    return bool(np.median([max(sample.size) for sample in dataset.splits["train"]]) <= THUMBNAIL)


def _working_size(dataset: Dataset) -> tuple[int, int]:
    if dataset.task == "detector":
        return (160, 120) if np.percentile(np.sqrt(object_sizes(dataset).prod(1)), 10) >= LARGE else FRAME_SIZE
    if _thumbnails(dataset):
        return 32, 32
    square = np.median([sample.size[0] / sample.size[1] for sample in dataset.splits["train"]]) < 1.15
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


def _detectors(
    size: tuple[int, int], objects: NDArray[np.floating], classes: NDArray[np.int64], wishes: Wishes, pretrained: bool
) -> list[Layers]:
    """The networks that suit objects of these widths and heights, the best first."""
    sizes, width = np.sqrt(objects.prod(1)), WIDTH[wishes.size]
    common = np.flatnonzero(np.bincount(classes) >= 0.02 * np.bincount(classes).max())  # a stray label decides nothing
    largest = float(np.percentile(sizes, 95))
    smallest = min(np.percentile(sizes[classes == label], 25) for label in common)
    if smallest < SMALL and largest < HUGE and not wishes.stock_grid:
        return [layers.fine_detector(size, width, pretrained, largest)]
    return layers.mobilenet_detectors(size, width) if pretrained else [layers.detector(size, width)]


def _with_anchors(plan: Plan, sizes: NDArray[np.floating]) -> Plan:
    """Five where MaixPy's run_yolo2 can decode the grid. Elsewhere as few as suit the boxes, for a quicker board."""
    for count in [STOCK_ANCHORS] if math.prod(plan.grid) * STOCK_ANCHORS <= STOCK_MAX_ENTRIES else [1, 2, 3]:
        anchors = fit_anchors(sizes, count)
        if np.percentile(shape_iou(sizes, anchors).max(1), 5) >= 0.4:
            break
    in_cells = np.maximum(anchors * plan.grid / plan.working_size, 0.01).round(3)
    return replace(plan, card=replace(plan.card, task="detector", anchors=tuple(in_cells), iou=IOU))


def _check(plan: Plan) -> None:
    limits.check(plan.shapes)
    cost = estimate_chain(plan.shapes)
    if not cost.fits:
        raise KpukitError(
            f"With layer head giving {plan.shapes[-1].output}, the model needs {cost.main_ram_bytes / 2**20:.1f} MiB, "
            "which no MaixPy build has free. Use fewer classes, --size s or a smaller --img."
        )


def _scheduled(plan: Plan, count: int, wishes: Wishes) -> Plan:
    """`--epochs` counts passes over the data. By default an epoch is a twentieth of the work, whatever the data."""
    detector = plan.card.task == "detector"
    batch = wishes.batch or (8 if detector else 32 if max(plan.working_size) <= THUMBNAIL else 16)
    if wishes.epochs:
        return replace(plan, batch=batch, epochs=wishes.epochs, epoch_pictures=count)
    work = sum(math.prod(s.weights) * s.output.height * s.output.width for s in plan.shapes)
    affordable = WORK * WIDTH[wishes.size] ** 2 / (work + PICTURE_WORK + PIXEL_WORK * math.prod(plan.working_size))
    passes = MOST_PASSES[plan.card.task] * (0.4 if plan.pretrained else 1)
    pictures = max(min(affordable, passes * count), FEWEST_PASSES * count, FEWEST_PICTURES)
    return replace(plan, batch=batch, epochs=EPOCHS, epoch_pictures=math.ceil(pictures / EPOCHS / batch) * batch)
