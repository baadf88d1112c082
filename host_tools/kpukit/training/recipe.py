"""One recipe for all data: chooses the capture, the network, the anchors and the amount of work from the labels."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kpukit.data.dataset import Dataset
from kpukit.errors import KpukitError
from kpukit.kmodel import limits
from kpukit.kmodel.card import FRAME_SIZE, Card, centre_crop
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training.anchors import fit_anchors
from kpukit.training.layers import WIDTH, Chain, Size
from kpukit.training.plan import Plan

IOU = 0.5  # of NMS

# Object sizes are the square root of a box's area, in camera pixels.
TINY = 8  # too small to be found reliably
SMALL = 12  # a tenth of the objects under this: a grid of 8-pixel cells
LARGE = 64  # nine tenths over this: 32-pixel cells

FEW_BOXES = 500  # under this many, a detector starts from ImageNet
FEW_PICTURES = 300  # a class; likewise for a classifier
THUMBNAIL = 64  # a classifier's pictures are this small: they hold too little detail for ImageNet's features

WORK = 8e12  # multiply-adds of forward passes: about eight minutes of training on two cores
PICTURE_WORK = 400  # what preparing a picture costs, in multiply-adds for each pixel
MOST_PASSES, FEWEST_PASSES = 200, 5
FEWEST_PICTURES = 3000


@dataclass(frozen=True)
class Wishes:
    """What the user asked for. None leaves it to the recipe."""

    epochs: int | None = None
    img: str | None = None
    batch: int | None = None
    size: Size = "m"
    seed: int = 0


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
    crop = centre_crop(capture)
    chain = Chain((capture[0] // shrink, capture[1] // shrink))
    if dataset.task == "detector":
        sizes = object_sizes(dataset) * chain.size[0] / crop[2]
        _detector(chain, np.percentile(np.sqrt(sizes.prod(1)), 10), WIDTH[wishes.size], pretrained)
    else:
        _classifier(chain, WIDTH[wishes.size], pretrained)
    plan = Plan(Card("classifier", dataset.labels, capture, crop=crop), shrink, (earlier or chain).layers)
    if dataset.task == "detector":
        anchors = (fit_anchors(sizes) * plan.grid / plan.working_size).round(3)
        plan = replace(plan, card=replace(plan.card, task="detector", anchors=anchors, iou=IOU))
    _check(plan)
    return _scheduled(plan, len(dataset.splits["train"]), wishes)


def _thumbnails(dataset: Dataset) -> bool:
    return bool(np.median([max(sample.size) for sample in dataset.splits["train"]]) <= THUMBNAIL)


def _working_size(dataset: Dataset) -> tuple[int, int]:
    if dataset.task == "detector":
        return FRAME_SIZE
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


def _detector(chain: Chain, small_object: float, width: float, pretrained: bool) -> None:
    if pretrained:
        chain.mobilenet(5 if small_object < SMALL else 11)
        for number in range(3):
            chain.dense(96 * width, halve=number == 0 and small_object >= LARGE)
        return
    for channels in (16, 24, 48):
        chain.dense(channels * width, halve=True)
    chain.dense(48 * width)
    for number in range(4):
        chain.dense(96 * width, halve=number == 0 or (number == 2 and small_object >= LARGE))


def _classifier(chain: Chain, width: float, pretrained: bool) -> None:
    if pretrained:
        chain.mobilenet(13)
        return
    channels = 24.0 if max(chain.size) <= THUMBNAIL else 12.0
    chain.dense(channels * width, halve=max(chain.size) > THUMBNAIL)
    while chain.can_halve:
        channels = min(2 * channels, 128)
        chain.dense(channels * width, halve=True)
        chain.dense(channels * width)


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
    batch = wishes.batch or (8 if plan.card.task == "detector" else 32)
    plan = replace(plan, batch=batch, seed=wishes.seed)
    if wishes.epochs:
        return replace(plan, epochs=wishes.epochs, epoch_pictures=count)
    work = sum(math.prod(s.weights) * s.output.height * s.output.width for s in plan.shapes)
    affordable = WORK * WIDTH[wishes.size] ** 2 / (work + PICTURE_WORK * math.prod(plan.working_size))
    pictures = max(min(affordable, MOST_PASSES * count), FEWEST_PASSES * count, FEWEST_PICTURES)
    return replace(plan, epochs=20, epoch_pictures=math.ceil(pictures / 20 / batch) * batch)
