"""Turns a detector's output into boxes: YOLO2 decoding, straight from the KPU's bytes.

Each float that MicroPython makes is a new block on its heap, and the stock run_yolo2 corrupts memory at the
eleventh box. So this works in integers, from tables made once, and takes a softmax only for a box that may be kept.
The compiler puts the value of each const in place of its name, so those cost no time.
"""

from array import array
from heapq import heapify, heappop, heappush
from math import exp

from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Pair = tuple[float, float]

MAX_CANDIDATES = const(600)  # cells examined in a frame, the likeliest first, which bounds its time and memory

# An anchor's planes of the output are x, y, w, h, objectness, and then one for each class.
_OBJECTNESS_PLANE = const(4)
_FIRST_CLASS_PLANE = const(5)

# Fractions are held as integers. These are the integers that stand for 1.
_PIXEL = const(4096)  # a position or a size
_SCORE_BITS = const(30)
_CERTAIN = const(1 << _SCORE_BITS)  # a score
_LOGIT_ONE = const(1 << 46)  # a class's logit
_OVERLAP_BITS = const(16)
_FULL_OVERLAP = const(1 << _OVERLAP_BITS)

_BELOW_ANY_LOGIT = const(-1 << 60)

# Boxes are ranked by their scores' top 16 bits, as on the PC. Rank 0 is the best.
_RANK_BITS = const(16)
_RANKS = const(1 << _RANK_BITS)
_LAST_RANK = const(_RANKS - 1)
_SCORE_TO_RANK = const(_SCORE_BITS - _RANK_BITS)

# A candidate box waits in a queue as one integer, so that the least is the likeliest:
#     | rank: 16 bits | anchor: 8 bits | cell: 16 bits | class + 1: 16 bits |
# Until it has been scored, its rank is that of its objectness, and its class field is 0.
_RANK_SHIFT = const(40)
_ANCHOR_SHIFT = const(32)
_ANCHOR_MASK = const(0xFF)
_CELL_SHIFT = const(16)
_CELL_MASK = const(0xFFFF)
_CLASS_MASK = const(0xFFFF)
_ALL_BUT_RANK = const((1 << _RANK_SHIFT) - 1)

# The softmax needs exp(-gap), where gap is how far a class's logit is below the best.
# That is _COARSE_EXP[the gap's whole steps] * _FINE_EXP[the rest].
_STEPS_IN_ONE = const(32)
_MAX_STEPS = const(15 * _STEPS_IN_ONE)  # exp(-15) counts as nothing
_FINE_BITS = const(9)
_FINE_STEPS = const(1 << _FINE_BITS)  # in each step
_FINE_MASK = const(_FINE_STEPS - 1)
_MAX_GAP = const(_MAX_STEPS * _FINE_STEPS)
_LOGIT_TO_GAP = const(32)  # this shift counts a logit in fine steps
_FINE_EXP_BITS = const(24)
_COARSE_EXP = [int(exp(-step / _STEPS_IN_ONE) * _CERTAIN) for step in range(_MAX_STEPS)]
_FINE_EXP = [int(exp(-step / _STEPS_IN_ONE / _FINE_STEPS) * (1 << _FINE_EXP_BITS)) for step in range(_FINE_STEPS)]

_MAX_EXPONENT = const(80)  # near the most that a float32 holds
_MAX_SIZE_EXPONENT = const(20)

_FRAME_WIDTH = const(320)
_FRAME_HEIGHT = const(240)


def exponentials(scale: float, bias: float, limit: int) -> "list[float]":
    """For each byte that a plane may hold, exp of the float that it stands for, or of `limit` if that is less."""
    values = [byte * scale + bias for byte in range(256)]
    return [exp(value if value < limit else limit) for value in values]


def sigmoid_table(scale_and_bias: "Pair", unit: float) -> "array[int]":
    """For each byte, the sigmoid of its float, as a share of `unit`."""
    scale, bias = scale_and_bias
    return whole_table([unit / (1 + power) for power in exponentials(-scale, -bias, _MAX_EXPONENT)])


def size_table(scale_and_bias: "Pair", anchor_size: float) -> "array[int]":
    """For each byte, the size of the box."""
    scale, bias = scale_and_bias
    return whole_table([anchor_size * power for power in exponentials(scale, bias, _MAX_SIZE_EXPONENT)])


def whole_table(values: "list[float]") -> "array[int]":
    """Rounded down, and kept under _CERTAIN. A call for each value would add a tenth of a second to the start."""
    return array("i", [value if value < _CERTAIN else _CERTAIN - 1 for value in map(int, values)])


class AnchorPlanes:
    """One anchor's planes of the output, and what each byte in them stands for.

    Args:
        planes: Each has a byte for each cell of the grid.
        scales: Each plane's (scale, bias).
        size: The anchor's width and height, in cells.
        cell_size: A cell's width and height, in the units of _PIXEL.
        threshold: The score that a box must beat, in the units of _CERTAIN.
    """

    def __init__(
        self, planes: "list[memoryview]", scales: "list[Pair]", size: "Pair", cell_size: "Pair", threshold: int
    ) -> None:
        width, height = size
        cell_width, cell_height = cell_size
        x_offsets = sigmoid_table(scales[0], cell_width)  # of the centre, within its cell
        y_offsets = sigmoid_table(scales[1], cell_height)
        half_widths = size_table(scales[2], width * cell_width / 2)
        half_heights = size_table(scales[3], height * cell_height / 2)
        self.geometry = tuple(planes[:_OBJECTNESS_PLANE]) + (x_offsets, y_offsets, half_widths, half_heights)

        # The lowest bits of a logit hold its class, inverted. So the greatest logit also says whose it is.
        self.classes = []
        for class_id, (scale, bias) in enumerate(scales[_FIRST_CLASS_PLANE:]):
            whole_scale = int(scale * _LOGIT_ONE) & ~_CLASS_MASK
            whole_bias = (int(bias * _LOGIT_ONE) | _CLASS_MASK) - class_id
            self.classes.append((planes[_FIRST_CLASS_PLANE + class_id], whole_scale, whole_bias))

        self.plane = planes[_OBJECTNESS_PLANE]
        self.objectness = sigmoid_table(scales[_OBJECTNESS_PLANE], _CERTAIN)
        too_low = sum(1 for value in self.objectness if value <= threshold)
        self.gate = too_low - too_low % 2  # no lower byte can pass; likely_cells needs it even
        self.carry_bits = int.from_bytes(b"\x00" + b"\x01" * len(self.plane), "little")
        self.addend = (self.carry_bits >> 8) * (256 - self.gate)
        self.found_last_time = False

    def likely_cells(self) -> "Sequence[int]":
        """The cells whose objectness reaches the gate, found with no Python loop over the plane.

        The plane is read as one long integer. Adding 256 - gate to each byte makes just those cells carry into the
        next byte, and as that number is even, a carry shows as a change in the next byte's lowest bit.
        """
        if not self.found_last_time and max(self.plane) < self.gate:  # slower than the sum, but allocates nothing
            return ()
        if self.gate == 0:
            return range(len(self.plane))
        number = int.from_bytes(self.plane, "little")
        carries = ((number + self.addend) ^ number) & self.carry_bits
        find = carries.to_bytes(len(self.plane) + 1, "little").find
        cells = []
        at = find(b"\x01")
        while at > 0:
            cells.append(at - 1)
            at = find(b"\x01", at + 1)
        self.found_last_time = bool(cells)
        return cells

    def score(self, cell: int, best_logit: int) -> int:
        """A cell's objectness times the softmax of its best class."""
        coarse = _COARSE_EXP  # locals are quicker to read
        fine = _FINE_EXP
        total = 0
        for plane, scale, bias in self.classes:
            gap = (best_logit - plane[cell] * scale - bias) >> _LOGIT_TO_GAP
            if gap < _MAX_GAP:
                total += coarse[gap >> _FINE_BITS] * fine[gap & _FINE_MASK]
        objectness = self.objectness[self.plane[cell]]
        return (objectness << _SCORE_BITS) // (total >> _FINE_EXP_BITS)


class BoxDecoder:
    """Finds the boxes in a detector's output.

    Args:
        output: The KPU's bytes, which it overwrites each frame.
        scales: Each plane's (scale, bias).
        grid: The output's columns and rows of cells.
        anchors: Widths and heights, in cells.
        crop: The x, y, width and height of the part of the frame that the model sees.
        threshold: The score that a box must beat.
        iou: The most that two boxes of one class may overlap.
        wanted: The classes whose boxes to find. None means all.
    """

    def __init__(
        self,
        output: memoryview,
        scales: "list[Pair]",
        grid: "tuple[int, int]",
        anchors: "Sequence[Pair]",
        crop: "tuple[int, int, int, int]",
        threshold: float,
        iou: float,
        wanted: "set[int] | None" = None,
    ) -> None:
        self.wanted = wanted
        self.threshold = int(threshold * _CERTAIN)
        self.max_overlap = int(iou / (1 + iou) * _FULL_OVERLAP)  # the same limit, as a share of the two areas' sum

        columns, rows = grid
        left, top, width, height = crop
        cell_width = width * _PIXEL / columns
        cell_height = height * _PIXEL / rows
        self.lefts = [left * _PIXEL + int(column * cell_width) for column in range(columns)]
        self.tops = [top * _PIXEL + int(row * cell_height) for row in range(rows)]

        cells = columns * rows
        starts = range(0, cells * len(scales), cells)
        planes = [output[start : start + cells] for start in starts]
        planes_each = len(planes) // len(anchors)
        cell_size = cell_width, cell_height
        self.anchors = []
        for index, size in enumerate(anchors):
            first = index * planes_each
            end = first + planes_each
            self.anchors.append(AnchorPlanes(planes[first:end], scales[first:end], size, cell_size, self.threshold))

    def decode(self) -> "list[tuple[int, ...]]":
        """This frame's boxes, best first, as (class, percent, x, y, w, h) in camera pixels."""
        queue = []
        anchor_field = 0
        for anchor in self.anchors:
            objectness = anchor.objectness
            plane = anchor.plane
            for cell in anchor.likely_cells():
                rank = _LAST_RANK - (objectness[plane[cell]] >> _SCORE_TO_RANK)
                queue.append(rank << _RANK_SHIFT | anchor_field | cell << _CELL_SHIFT)
            anchor_field += 1 << _ANCHOR_SHIFT
        if not queue:
            return []
        heapify(queue)
        if len(queue) > MAX_CANDIDATES:
            queue = [heappop(queue) for _ in range(MAX_CANDIDATES)]
        return self.suppress(queue)

    def suppress(self, queue: "list[int]") -> "list[tuple[int, ...]]":
        """Non-maximum suppression within each class. It is one function, as calls would cost a quarter more time.

        A cell first leaves the queue by its objectness. Every box kept by then scores higher, so most duplicates go
        with no softmax. Any other is scored and queued again, and kept if it still overlaps nothing at its turn.
        """
        boxes = []  # type: list[tuple[int, ...]]
        kept = [[] for _ in self.anchors[0].classes]  # type: list[list[tuple[int, ...]]]
        anchors = self.anchors
        lefts = self.lefts
        tops = self.tops
        columns = len(lefts)
        max_overlap = self.max_overlap
        wanted = self.wanted
        scored = {}  # type: dict[int, tuple[int, ...]]
        while queue:
            candidate = heappop(queue)
            class_field = candidate & _CLASS_MASK
            if class_field:
                class_id = class_field - 1
                left, top, right, bottom, area = edges = scored[candidate]
            else:
                anchor = anchors[(candidate >> _ANCHOR_SHIFT) & _ANCHOR_MASK]
                cell = (candidate >> _CELL_SHIFT) & _CELL_MASK
                best_logit = _BELOW_ANY_LOGIT
                for plane, scale, bias in anchor.classes:
                    logit = plane[cell] * scale + bias
                    if logit > best_logit:
                        best_logit = logit
                class_id = ~best_logit & _CLASS_MASK
                if wanted and class_id not in wanted:
                    continue

                xs, ys, ws, hs, x_offsets, y_offsets, half_widths, half_heights = anchor.geometry
                x = lefts[cell % columns] + x_offsets[xs[cell]]
                y = tops[cell // columns] + y_offsets[ys[cell]]
                half_w = half_widths[ws[cell]]
                half_h = half_heights[hs[cell]]
                left = x - half_w
                right = x + half_w
                top = y - half_h
                bottom = y + half_h
                area = 4 * half_w * half_h

            for x1, y1, x2, y2, kept_area in kept[class_id]:
                if y1 < bottom and top < y2 and x1 < right and left < x2:
                    shared_w = (x2 if x2 < right else right) - (x1 if x1 > left else left)  # min and max are slower
                    shared_h = (y2 if y2 < bottom else bottom) - (y1 if y1 > top else top)
                    if (shared_w * shared_h) << _OVERLAP_BITS > (kept_area + area) * max_overlap:
                        break
            else:  # it duplicates no kept box
                if class_field:
                    kept[class_id].append(edges)
                    score = _RANKS - (candidate >> _RANK_SHIFT)
                    percent = (score * 100 + _RANKS // 2) >> _RANK_BITS
                    x, w = whole_pixels(left, right, _FRAME_WIDTH)
                    y, h = whole_pixels(top, bottom, _FRAME_HEIGHT)
                    boxes.append((class_id, percent, x, y, w, h))
                else:
                    score = anchor.score(cell, best_logit)
                    if score > self.threshold:
                        rank = _LAST_RANK - (score >> _SCORE_TO_RANK)
                        candidate = rank << _RANK_SHIFT | (candidate & _ALL_BUT_RANK) | (class_id + 1)
                        scored[candidate] = left, top, right, bottom, area
                        heappush(queue, candidate)
        return boxes


def whole_pixels(start: int, end: int, frame_size: int) -> "tuple[int, int]":
    """The start and length of a box's side, rounded to pixels and cut to the frame."""
    if start < 0:
        start = 0
    first = (start + _PIXEL // 2) // _PIXEL
    length = (end - start + _PIXEL // 2) // _PIXEL
    if first + length > frame_size:
        length = frame_size - first
    return first, length
