"""Rescales a chain so that every channel fills the KPU's eight bits.

nncase gives each layer one range, found by running calibration pictures through its own slow evaluator, so a quiet
channel beside a loud one is left a few levels. Here each channel is divided by its own range, and the next layer's
weights, which nncase does scale by channel, undo that. Every layer is then clipped to the same range, so nncase has to
see only the few pictures that fill those ranges.

A channel that must bypass its layer's activation is also shifted, to lie between 0 and 1, where every activation leaves
it alone. The next layer's bias undoes that.
"""

from dataclasses import dataclass, replace

import numpy as np

from kpukit.compiler.chain import FILTER_AXES, Stage, channel_groups
from kpukit.compiler.rounding import round_weights, sample_windows

HEADROOM = 255 / 222  # for unseen pictures; a whole level, so that a constant channel is stored exactly
LEAST_REACH = 0.15  # of a ReLU channel's depth below zero, kept above it: one that never fired may yet fire
_RATIOS = np.geomspace(0.05, 4, 40)  # of a layer's depth below zero to its height above
_BLOCK_SIDES = (2, 8)  # of the test patterns, in pixels
_NEAR_ENOUGH = 0.02  # to a layer's most extreme value. Each picture that nncase must see costs it up to half a second


@dataclass
class Scaled:
    """A chain's stages, ready for nncase.

    Attributes:
        stages: Their result lies between 0 and 1, or a little below 0.
        scale: The network's own output is that result times this, by channel,
        shift: plus this.
        pictures: Enough for nncase to find every layer's range.
    """

    stages: list[Stage]
    scale: np.ndarray
    shift: np.ndarray
    pictures: np.ndarray


def fill_ranges(
    stages: list[Stage], calibration: np.ndarray, output_ranges: np.ndarray | None = None, *, logits: bool = False
) -> Scaled:
    """Scale each channel to its range on the calibration pictures, and round the weights.

    Args:
        stages: The float stages, which are left as they are.
        calibration: uint8 NCHW pictures.
        output_ranges: The lowest and highest value worth keeping in each channel of the last stage.
        logits: Whether those channels are classes. Each may then go as high as any did, for a class with no picture.

    Returns:
        The new stages, and how to get the network's output from theirs.
    """
    count = len(calibration)
    pictures = np.concatenate([calibration, _test_patterns(calibration.shape[1:])])
    maps = [picture / np.float32(255) for picture in pictures]
    scale = np.ones(calibration.shape[1])
    shift = np.zeros(calibration.shape[1])
    input_floor = 0.0
    mixed = False
    scaled = []
    reaches = []
    for index, original in enumerate(stages):
        stage = replace(original)
        mixed = mixed or stage.merged
        stage.rescale_inputs(scale, shift)
        lows, highs, windows = _convolve_in_place(stage, maps, count)
        low, high = _range(stage, lows[:count], highs[:count], input_floor)

        is_last = index == len(stages) - 1
        if is_last and stage.linear:  # no padding follows, so zero need not stay zero
            if output_ranges is not None:
                low, high = np.transpose(output_ranges)
            elif logits:
                high = np.full_like(high, high.max())
            scale = np.maximum(high - low, _least_range(stage))
            shift = low
            stage.floor = 0.0
        else:
            scale, stage.floor = _scale_and_floor(stage, low, high, mixed=mixed)
            shift = np.where(stage.bypassing, low, 0)
            scale = np.where(stage.bypassing, np.maximum(high - low, _least_range(stage)), scale)
            stage.bypass = None
        stage.ceiling = 1.0
        gain, offset = 1 / scale, -shift / scale
        stage.rescale_outputs(gain, offset)
        _finish_in_place(stage, maps, gain, offset)
        input_floor = stage.floor * stage.slope

        tops = np.clip((highs - shift) / scale, stage.floor, 1)
        bottoms = np.clip((lows - shift) / scale, stage.floor, 1)
        for channels in channel_groups(len(scale)):
            reaches.append(tops[:, channels].max(axis=1))
            reaches.append(1 - bottoms[:, channels].min(axis=1))
        scaled.append(round_weights(stage, windows))
    chosen = _covering_pictures(np.array(reaches))
    return Scaled(scaled, scale, shift, pictures[chosen])


def _convolve_in_place(stage: Stage, maps: list[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Replace each picture's maps by its sums, so that only one layer's are held at a time.

    Returns:
        The lowest and the highest sum, by picture and channel, and samples of the first `count` pictures' windows.
    """
    stage = replace(stage, weights=stage.weights.astype(np.float32))
    random = np.random.default_rng(0)
    lows, highs, samples = [], [], []
    for number, picture in enumerate(maps):
        windows = stage.windows(picture)
        sums = maps[number] = stage.convolve(windows)
        lows.append(sums.min(axis=(1, 2)))
        highs.append(sums.max(axis=(1, 2)))
        if number < count:
            samples.append(sample_windows(windows, count, random))
    return np.array(lows), np.array(highs), np.concatenate(samples, axis=2)


def _finish_in_place(stage: Stage, maps: list[np.ndarray], gain: np.ndarray, offset: np.ndarray) -> None:
    """Replace each picture's sums, which are from before the stage was rescaled, by the stage's result."""
    gain = gain.astype(np.float32)[:, None, None]
    offset = offset.astype(np.float32)[:, None, None]
    for number, sums in enumerate(maps):
        sums *= gain
        sums += offset
        maps[number] = stage.finish(sums)


def _test_patterns(shape: tuple[int, ...]) -> np.ndarray:
    """Harsh pictures, which set no range but often fill many: black and white, and coloured blocks of two sizes."""
    _, height, width = shape
    rows, columns = np.indices((height, width))
    colours = np.random.default_rng(0).integers(0, 2, shape)
    patterns: list[np.ndarray] = [np.broadcast_to(columns < width // 2, shape)]
    for side in _BLOCK_SIDES:
        patterns.append(colours[:, rows // side, columns // side])
    return (np.stack(patterns) * 255).astype(np.uint8)


def _range(stage: Stage, lows: np.ndarray, highs: np.ndarray, input_floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest sum to allow for in each channel."""
    gains = stage.weights.sum(axis=FILTER_AXES)
    ends = np.outer([input_floor, 1], gains) + stage.bias  # of a channel that only copies, and keeps all it is given
    if stage.copies:  # as a shrinking front does
        return ends.min(axis=0), ends.max(axis=0)
    low = lows.min(axis=0)
    high = highs.max(axis=0)
    centre = np.where(stage.linear | stage.bypassing, (low + high) / 2, 0)
    low = centre + (low - centre) * HEADROOM
    high = centre + (high - centre) * HEADROOM
    carried = stage.bypassing & (np.count_nonzero(stage.weights, axis=FILTER_AXES) == 1)  # level for level
    low[carried] = ends.min(axis=0)[carried]
    high[carried] = ends.max(axis=0)[carried]
    return low, high


def _scale_and_floor(stage: Stage, low: np.ndarray, high: np.ndarray, *, mixed: bool) -> tuple[np.ndarray, float]:
    """Each channel's divisor, and the floor that all share once divided. Zero stays zero, as padding needs.

    Where branches are `mixed`, some channels never go below zero and others do, so no channel is typical.
    """
    depth = np.maximum(-low, 0)
    high = np.maximum(high, _least_range(stage))
    if stage.slope == 0 or not depth.any():
        high = np.maximum(high, LEAST_REACH * depth)
        return np.minimum(high, stage.ceiling), 0.0
    typical_ratio = _fairest_ratio(depth, high) if mixed else np.median(depth / high)
    ratio = float(np.clip(typical_ratio, _RATIOS[0], _RATIOS[-1]))
    return np.maximum(high, depth / ratio), -ratio


def _fairest_ratio(depth: np.ndarray, high: np.ndarray) -> float:
    """The ratio at which the channels' steps are finest, each as a share of its own range."""
    ratios = _RATIOS[:, None]
    steps = np.maximum(high, depth / ratios) * (1 + ratios) / (high + depth)
    return float(_RATIOS[(steps**2).sum(axis=1).argmin()])


def _least_range(stage: Stage) -> np.ndarray:
    """The narrowest range worth having. A dead channel stretched any more would coarsen the sums of its whole layer."""
    widest_sum = abs(stage.weights).sum(axis=FILTER_AXES)
    return 0.01 * widest_sum + 1e-4 * abs(stage.bias) + 1e-20


def _covering_pictures(reaches: np.ndarray) -> list[int]:
    """A few pictures (columns) that between them reach nearly as far as all do at each end of each layer (rows)."""
    farthest = reaches.max(axis=1, keepdims=True)
    uncovered = reaches >= farthest - _NEAR_ENOUGH
    chosen = []
    while len(uncovered):
        best = int(uncovered.sum(axis=0).argmax())
        chosen.append(best)
        uncovered = uncovered[~uncovered[:, best]]
    return chosen
