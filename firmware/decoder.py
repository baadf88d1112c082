"""YOLO2 decoding straight from the KPU's uint8 output. It imports no board module.

Each float that MicroPython makes is a new block on its heap, and the stock run_yolo2 corrupts memory at the
eleventh box. So this works in integers, from tables made once, and takes a softmax only for a box that may be kept.
"""

from array import array
from heapq import heapify, heappop, heappush
from math import exp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

MAX_CANDIDATES = 600  # cells examined in a frame, the likeliest first, which bounds its time and memory
PIXEL = 4096  # positions and sizes are in this fraction of a camera pixel
CERTAIN = 1 << 30  # a score of 1; boxes are ranked by a score's top 16 bits, as on the PC
LOGIT = 1 << 46  # a class logit of 1; the lowest 16 bits carry the class

# exp(-x) is COARSE[x's 32nds] * FINE[the rest, in 512ths of that], scaled by 2**54. Past 15 it counts as nothing.
COARSE = [int(exp(-step / 32) * (1 << 30)) for step in range(15 * 32)]
FINE = [int(exp(-step / 32 / 512) * (1 << 24)) for step in range(512)]


def sigmoid(x: float) -> float:
    return 1 / (1 + exp(min(-x, 80)))  # exp raises an error where it would overflow


class Anchor:
    """One anchor's planes of the output, and what each byte in them stands for."""

    def __init__(
        self,
        planes: "list[memoryview]",
        scales: "list[tuple[float, float]]",
        size: "tuple[float, float]",
        cell: "tuple[float, float]",
        threshold: int,
    ) -> None:
        def table(channel: int, meaning: "Callable[[float], float]") -> "array[int]":
            scale, bias = scales[channel]
            return array("i", (min(int(meaning(byte * scale + bias)), CERTAIN - 1) for byte in range(256)))

        self.geometry = tuple(planes[:4]) + (  # then the centre within its cell, and half the width and height
            table(0, lambda x: sigmoid(x) * cell[0]),
            table(1, lambda x: sigmoid(x) * cell[1]),
            table(2, lambda x: exp(min(x, 20)) * size[0] * cell[0] / 2),
            table(3, lambda x: exp(min(x, 20)) * size[1] * cell[1] / 2),
        )
        self.classes = [
            (planes[5 + n], int(scale * LOGIT) & ~0xFFFF, (int(bias * LOGIT) | 0xFFFF) - n)
            for n, (scale, bias) in enumerate(scales[5:])
        ]
        self.plane = planes[4]
        self.objectness = table(4, lambda x: sigmoid(x) * CERTAIN)
        self.gate = sum(value <= threshold for value in self.objectness) & ~1  # lower bytes cannot pass
        self.ones = int.from_bytes(b"\x00" + b"\x01" * len(self.plane), "little")
        self.lift = (self.ones >> 8) * (256 - self.gate)
        self.busy = False

    def cells(self) -> "Sequence[int]":
        """The cells whose objectness reaches the gate, found with no Python loop over the plane.

        The plane is read as one long integer. Adding 256 - gate to each byte makes just those cells carry into the
        next byte, and as that number is even, a carry shows as a change in the next byte's lowest bit.
        """
        if not self.busy and max(self.plane) < self.gate:  # slower than the sum below, but it allocates nothing
            return ()
        if not self.gate:
            return range(len(self.plane))
        number = int.from_bytes(self.plane, "little")
        find = (((number + self.lift) ^ number) & self.ones).to_bytes(len(self.plane) + 1, "little").find
        cells = []
        at = find(b"\x01")
        while at > 0:
            cells.append(at - 1)
            at = find(b"\x01", at + 1)
        self.busy = bool(cells)
        return cells

    def score(self, cell: int, best: int) -> int:
        """Objectness times the softmax of the best class, whose logit is `best`."""
        total, coarse, fine = 0, COARSE, FINE
        for plane, scale, bias in self.classes:
            under = (best - plane[cell] * scale - bias) >> 32
            if under < 15 << 14:
                total += coarse[under >> 9] * fine[under & 511]
        return (self.objectness[self.plane[cell]] << 30) // (total >> 24)


class Detector:
    """Decodes `output`, which the KPU overwrites each frame. `scales` holds each channel's (scale, bias).

    A cell waits in a heap as one integer, least for the likeliest: its rank from the top (bits 40 up), its anchor
    (32), the cell (16), and its class plus one. Until it is scored, its rank is its objectness's and its class is -1.
    """

    def __init__(
        self,
        output: memoryview,
        scales: "list[tuple[float, float]]",
        grid: "tuple[int, int]",
        anchors: "Sequence[tuple[float, float]]",
        crop: "tuple[int, int, int, int]",
        threshold: float,
        iou: float,
    ) -> None:
        self.threshold = int(threshold * CERTAIN)
        self.overlap = int(iou / (1 + iou) * 65536)  # the same limit, as a share of the two areas' sum
        cells, each = grid[0] * grid[1], len(scales) // len(anchors)
        planes = [output[channel * cells : (channel + 1) * cells] for channel in range(len(scales))]
        cell = crop[2] * PIXEL / grid[0], crop[3] * PIXEL / grid[1]
        self.anchors = [
            Anchor(planes[n * each : (n + 1) * each], scales[n * each : (n + 1) * each], size, cell, self.threshold)
            for n, size in enumerate(anchors)
        ]
        self.lefts = [crop[0] * PIXEL + int(column * cell[0]) for column in range(grid[0])]
        self.tops = [crop[1] * PIXEL + int(row * cell[1]) for row in range(grid[1])]

    def decode(self) -> "list[tuple[int, ...]]":
        """This frame's boxes, best first, as (class, percent, x, y, w, h) in camera pixels."""
        queue, index = [], 0
        for anchor in self.anchors:
            objectness, plane = anchor.objectness, anchor.plane
            for cell in anchor.cells():
                queue.append((0xFFFF - (objectness[plane[cell]] >> 14)) << 40 | index | cell << 16)
            index += 1 << 32
        if not queue:
            return []
        heapify(queue)
        if len(queue) > MAX_CANDIDATES:
            queue = [heappop(queue) for _ in range(MAX_CANDIDATES)]
        return self.select(queue)

    def select(self, queue: "list[int]") -> "list[tuple[int, ...]]":
        """Non-maximum suppression within each class. It is one function, as calls would cost a quarter more time.

        A cell first leaves the queue by its objectness. Every box kept by then scores higher, so most duplicates go
        with no softmax. Any other is scored and queued again, and kept if it still overlaps nothing at its turn.
        """
        boxes = []  # type: list[tuple[int, ...]]
        kept = [[] for _ in self.anchors[0].classes]  # type: list[list[tuple[int, ...]]]
        anchors, lefts, tops, columns, overlap = self.anchors, self.lefts, self.tops, len(self.lefts), self.overlap
        while queue:
            key = heappop(queue)
            anchor, cell, class_id = anchors[key >> 32 & 0xFF], key >> 16 & 0xFFFF, (key & 0xFFFF) - 1
            if class_id < 0:
                best = -1 << 60
                for plane, scale, bias in anchor.classes:
                    logit = plane[cell] * scale + bias
                    if logit > best:
                        best = logit
                class_id = ~best & 0xFFFF

            xs, ys, ws, hs, across, down, half_widths, half_heights = anchor.geometry
            x, w = lefts[cell % columns] + across[xs[cell]], half_widths[ws[cell]]
            y, h = tops[cell // columns] + down[ys[cell]], half_heights[hs[cell]]
            left, right = x - w, x + w
            top, bottom = y - h, y + h

            for x1, y1, x2, y2, area in kept[class_id]:
                if y1 < bottom and top < y2 and x1 < right and left < x2:
                    width = (x2 if x2 < right else right) - (x1 if x1 > left else left)  # min and max are slower
                    height = (y2 if y2 < bottom else bottom) - (y1 if y1 > top else top)
                    if width * height << 16 > (area + 4 * w * h) * overlap:
                        break
            else:
                if key & 0xFFFF:
                    kept[class_id].append((left, top, right, bottom, 4 * w * h))
                    x, w = clipped(left, right, 320)
                    y, h = clipped(top, bottom, 240)
                    boxes.append((class_id, ((0x10000 - (key >> 40)) * 100 + 0x8000) >> 16, x, y, w, h))
                else:
                    score = anchor.score(cell, best)
                    if score > self.threshold:
                        heappush(queue, (0xFFFF - (score >> 14)) << 40 | key & 0xFFFFFFFFFF | class_id + 1)
        return boxes


def clipped(start: int, end: int, size: int) -> "tuple[int, int]":
    """Start and length in whole pixels, within the frame."""
    if start < 0:
        start = 0
    first = (start + PIXEL // 2) // PIXEL
    length = (end - start + PIXEL // 2) // PIXEL
    return first, length if first + length < size else size - first
