"""One recipe for all data: chooses the capture, the network, the anchors and the amount of work from the labels."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from kpukit.core.card import Card, centre_crop
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE, Floats, Size
from kpukit.data.check import TINY
from kpukit.data.dataset import Dataset
from kpukit.device.builds import builds_with_room
from kpukit.device.settings import NOTHING
from kpukit.kmodel import limits
from kpukit.kmodel.card_fit import STOCK_ANCHORS, STOCK_MAX_ENTRIES
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training import layers
from kpukit.training.layers import THUMBNAIL, WIDTH, NetworkSize, PlannedLayer, PlannedLayers
from kpukit.training.plan import SHRINKS, Plan
from kpukit.training.targets import fit_anchors

FEWEST_PICTURES = {"detector": 8000, "classifier": 3000}  # that a run is shown, unless the user says otherwise

_NMS_IOU = 0.5
_FINE_ANCHORS = 2  # where run_yolo2 cannot decode the grid anyway: more gain nothing, and cost the board time

# An object's size is the square root of its box's area, in pixels.
_SMALL = 22  # a class that has a quarter of its objects under this needs cells of 8 pixels, not 16
_HUGE = 120  # but a network with such cells does not see far enough for objects over this
_LARGE = 100  # a median at which cells of 16 and of 32 pixels score alike. Above it, those of 32 do better
_COARSE_CELL = 32  # but not for a class that has a quarter of its objects under one cell
_STRAY_SHARE = 0.02  # a class with fewer boxes than this share of the commonest one's decides nothing
_TINY_SHARE = 0.15  # of the objects, for a warning

_HALF_FRAME = (160, 120)
_PHOTO = 200  # pixels: a classifier's pictures of this size have detail for all that the camera gives
_NEARLY_SQUARE = 1.15  # width over height
_SMALLEST_IMG = 16
_IMG = re.compile(r"\s*(?P<width>\d{1,6})(?:\s*[x×*,\s]\s*(?P<height>\d{1,6}))?\s*", re.IGNORECASE)

# Work is counted in a forward pass's multiply-adds, plus what else a picture costs.
_WORK = 9e12  # about ten minutes on two cores
_DEPTHWISE_COST = 3  # on a PC, as a number of ordinary multiply-adds
_FROZEN_COST = 0.5  # of a layer that learns
_PICTURE_WORK = 8e6
_PIXEL_WORK = 400
_MOST_PASSES = {"detector": 250, "classifier": 100}  # over small data
_FEWEST_PASSES = 5
_EPOCHS = 20

_NEGATIVE_SHARE = 0.1  # of the pictures
# ImageNet's features answer to far more of the world than the data shows. But with this many, a classifier would
# call its own unusual pictures `nothing`.
_PRETRAINED_DETECTOR_NEGATIVE_SHARE = 0.2


@dataclass(frozen=True)
class TrainOptions:
    """What the user asked for, under the names that `train` gives them. None leaves it to the recipe."""

    epochs: int | None = None
    img: str | None = None
    batch: int | None = None
    size: NetworkSize = "m"
    seed: int = 0
    stock_grid: bool = False


def smallness_warning(dataset: Dataset) -> str | None:
    """A warning, if many of a detector's objects are too small for the board to see."""
    share = np.mean(_ObjectSizes(dataset).sizes < TINY)
    if share < _TINY_SHARE:
        return None
    return (
        f"{share:.0%} of the objects are under {TINY} pixels across in the camera's 320x240, and many of those will "
        "be missed. Take the pictures from nearer, or crop them to what the board will see."
    )


def wants_pretraining(dataset: Dataset, size: NetworkSize = "m") -> bool:
    """ImageNet's features pay for all but small objects and thumbnails. At size s, MobileNet gets half the frame."""
    if dataset.task == "classifier":
        return _typical_long_side(dataset) > THUMBNAIL
    return not _ObjectSizes(dataset).are_small(scale=0.5 if size == "s" else 1)


def make_plan(dataset: Dataset, options: TrainOptions, pretrained: bool, earlier: Plan | None = None) -> Plan:
    """Decide everything about a run.

    Args:
        dataset: The data, with a "train" split.
        options: The user's choices.
        pretrained: Whether to start from ImageNet weights.
        earlier: The plan of a run to fine-tune, whose layers are kept.

    Raises:
        KpukitError: If `options.img` is no usable size, or the board could not run the network.
    """
    if earlier and options.img is None:
        input_size, shrink = earlier.card.input_size, earlier.shrink
    elif options.img:
        input_size, shrink = _capture_for(_parse_img(options.img))
    else:
        input_size, shrink = _capture_for(_working_size(dataset, options.size, pretrained))

    has_nothing = NOTHING in map(str.casefold, dataset.labels)
    adds_nothing = dataset.task == "classifier" and not has_nothing
    labels = (*dataset.labels, NOTHING) if adds_nothing else dataset.labels
    # A detector's card needs its anchors, which need the grid, so it starts as a classifier's.
    card = Card("classifier", labels, input_size, crop=centre_crop(input_size))
    plan = Plan(card, shrink, (), seed=options.seed, adds_nothing=adds_nothing)
    plan = replace(plan, layers=earlier.layers if earlier else _network(dataset, plan, options, pretrained))
    if dataset.task == "detector":
        plan = _with_anchors(plan, _ObjectSizes(dataset).sides * plan.scale)
        plan = replace(plan, filters_lookalikes=layers.can_be_filtered(plan.layers, len(labels)))
    _check_fits_board(plan)

    needs_more_negatives = plan.pretrained and dataset.task == "detector"
    negative_share = _PRETRAINED_DETECTOR_NEGATIVE_SHARE if needs_more_negatives else _NEGATIVE_SHARE
    plan = replace(plan, negative_share=negative_share)
    return _with_schedule(plan, len(dataset.splits["train"]), options)


def with_todays_mobilenet(plan: Plan, dataset: Dataset) -> Plan:
    """Plan again a run that was to start from MobileNetV1, as 0.2.0's did, and has learnt nothing yet.

    It keeps its size, its schedule and its seed.
    """
    options = TrainOptions(img="{}x{}".format(*plan.working_size), batch=plan.batch, seed=plan.seed)
    new_plan = make_plan(dataset, options, pretrained=True)
    return replace(new_plan, epochs=plan.epochs, epoch_pictures=plan.epoch_pictures)


class _ObjectSizes:
    """How large the training boxes are, in camera pixels."""

    def __init__(self, dataset: Dataset) -> None:
        samples = dataset.splits["train"]
        self.sides = np.concatenate([sample.camera_sizes[~sample.ignored] for sample in samples])
        self.sizes = np.sqrt(self.sides.prod(axis=1))
        classes = np.concatenate([sample.classes[~sample.ignored] for sample in samples])
        counts = np.bincount(classes)
        common = np.flatnonzero(counts >= _STRAY_SHARE * counts.max())
        quartiles = [np.percentile(self.sizes[classes == label], 25) for label in common]
        self._lowest_quartile = float(min(quartiles))

    @property
    def are_large(self) -> bool:
        """Whether the coarse grid suits them."""
        return float(np.median(self.sizes)) >= _LARGE and self._lowest_quartile >= _COARSE_CELL

    def are_small(self, scale: float) -> bool:
        """Whether they need the fine grid, at this many of the network's pixels to one of the camera's."""
        largest = float(np.percentile(self.sizes, 95))
        return self._lowest_quartile * scale < _SMALL and largest * scale < _HUGE and not self.are_large


def _typical_long_side(dataset: Dataset) -> float:
    return float(np.median([max(sample.size) for sample in dataset.splits["train"]]))


def _working_size(dataset: Dataset, size: NetworkSize, pretrained: bool) -> Size:
    """MobileNet does best on as many pixels as it learnt from. It has no narrower form, so size s gives it fewer."""
    if dataset.task == "detector":
        is_halved = size == "s" and (pretrained or _ObjectSizes(dataset).are_large)
        return _HALF_FRAME if is_halved else FRAME_SIZE
    long_side = _typical_long_side(dataset)
    if long_side <= THUMBNAIL:
        return 32, 32
    widths, heights = np.array([sample.size for sample in dataset.splits["train"]]).T
    square = np.median(widths / heights) < _NEARLY_SQUARE
    if pretrained and size != "s" and long_side >= _PHOTO:
        return (224, 224) if square else FRAME_SIZE
    return (128, 128) if square else _HALF_FRAME


def _parse_img(text: str) -> Size:
    """WxH, or the long side alone as YOLO's tools take it."""
    match = _IMG.fullmatch(text)
    if not match:
        raise KpukitError(f'`img={text}` is not a size. Give width and height, as in `img="160x120"`.')
    frame_width, frame_height = FRAME_SIZE
    width = int(match["width"])
    height = int(match["height"] or round(width * frame_height / frame_width))
    if width > frame_width or height > frame_height:
        raise KpukitError(
            f"`img={text}` is larger than the 320x240 that the board's camera gives the KPU. Leave `img` out: pictures "
            "of any size are fitted into that frame. For small objects, move the camera nearer."
        )
    if min(width, height) < _SMALLEST_IMG:
        raise KpukitError(f"`img={text}` is too small to hold a picture. Give at least {_SMALLEST_IMG} pixels a side.")
    return width, height


def _capture_for(working_size: Size) -> tuple[Size, int]:
    """The input size and shrink. The KPU's averaging is free and smooth, where the board's resize drops pixels."""
    width, height = working_size
    most = min(FRAME_SIZE[0] // width, FRAME_SIZE[1] // height)
    shrink = max(factor for factor in SHRINKS if factor <= most)
    return (width * shrink, height * shrink), shrink


def _network(dataset: Dataset, plan: Plan, options: TrainOptions, pretrained: bool) -> PlannedLayers:
    size = plan.working_size
    width = WIDTH[options.size]
    if dataset.task == "classifier":
        return layers.mobilenet_classifier(size) if pretrained else layers.classifier(size, width)
    objects = _ObjectSizes(dataset)
    if objects.are_small(plan.scale) and not options.stock_grid:
        return layers.fine_mobilenet_detector(size, width) if pretrained else layers.fine_detector(size, width)
    if objects.are_large:
        return layers.coarse_mobilenet_detector(size, width) if pretrained else layers.coarse_detector(size, width)
    return layers.mobilenet_detector(size, width) if pretrained else layers.detector(size, width)


def _with_anchors(plan: Plan, box_sides: Floats) -> Plan:
    """Make the plan a detector's, for boxes of these widths and heights in working pixels."""
    suits_run_yolo2 = math.prod(plan.grid) * STOCK_ANCHORS <= STOCK_MAX_ENTRIES
    in_pixels = fit_anchors(box_sides, STOCK_ANCHORS if suits_run_yolo2 else _FINE_ANCHORS)
    in_cells = in_pixels * plan.grid / plan.working_size
    anchors = np.maximum(in_cells, 0.01).round(3)
    card = replace(plan.card, task="detector", anchors=tuple(anchors), iou=_NMS_IOU)
    return replace(plan, card=card)


def _check_fits_board(plan: Plan) -> None:
    limits.check(plan.shapes)
    ram_bytes = estimate_chain(plan.shapes).main_ram_bytes
    if not builds_with_room(ram_bytes):
        raise KpukitError(
            f"With layer head giving {plan.shapes[-1].output}, the model needs {ram_bytes / 2**20:.1f} MiB, "
            'which no MaixPy build has free. Use fewer classes, `size="s"` or a smaller `img`.'
        )


def _with_schedule(plan: Plan, picture_count: int, options: TrainOptions) -> Plan:
    """The user's epochs are passes over the data. By default an epoch is a twentieth of the work, whatever the data."""
    batch = options.batch or _default_batch(plan)
    if options.epochs:
        return replace(plan, batch=batch, epochs=options.epochs, epoch_pictures=picture_count)

    task = plan.card.task
    affordable = _WORK * WIDTH[options.size] ** 2 / _work_per_picture(plan)
    pictures = min(affordable, _MOST_PASSES[task] * picture_count)
    pictures = max(pictures, _FEWEST_PASSES * picture_count, FEWEST_PICTURES[task])
    epoch_steps = math.ceil(pictures / _EPOCHS / batch)
    return replace(plan, batch=batch, epochs=_EPOCHS, epoch_pictures=epoch_steps * batch)


def _default_batch(plan: Plan) -> int:
    if plan.card.task == "detector":
        return 8
    return 32 if max(plan.working_size) <= THUMBNAIL else 16


def _work_per_picture(plan: Plan) -> float:
    head = PlannedLayer("head", len(plan.channels), kernel=1)
    width, height = plan.working_size
    channels = 3
    network_work = 0.0
    for layer in (*plan.layers, head):
        if layer.stride == 2 or layer.pool:
            width, height = width // 2, height // 2
        inputs = _DEPTHWISE_COST if layer.depthwise else channels
        multiply_adds = width * height * layer.channels * inputs * layer.kernel**2
        network_work += _FROZEN_COST * multiply_adds if layer.frozen else multiply_adds
        channels = layer.channels
    return network_work + _PICTURE_WORK + _PIXEL_WORK * math.prod(plan.working_size)
