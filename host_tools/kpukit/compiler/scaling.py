"""Rescales a chain so that every channel fills the KPU's eight bits.

nncase gives each layer one range, found by running calibration pictures through its own slow evaluator, so a quiet
channel beside a loud one is left a few levels. Here each channel is divided by its own range, and the next layer's
weights, which nncase does scale by channel, undo that. Every layer is then clipped to the same window, so nncase has to
see only the few pictures that fill those windows.
"""

from dataclasses import dataclass, replace

import numpy as np

from kpukit.compiler.chain import Stage
from kpukit.compiler.rounding import round_weights, sample_windows

HEADROOM = 255 / 222  # for unseen pictures; a whole level, so that a constant channel is stored exactly
LEAST_REACH = 0.15  # of a ReLU channel's depth below zero, kept above it: one that never fired may yet fire


@dataclass
class Scaled:
    """The network's own output is that of `stages` times `scale` plus `shift`, by channel."""

    stages: list[Stage]
    scale: np.ndarray
    shift: np.ndarray
    pictures: np.ndarray  # enough for nncase to find every layer's range


def fill_ranges(
    stages: list[Stage], calibration: np.ndarray, output_ranges: np.ndarray | None = None, *, classes: bool = False
) -> Scaled:
    """If the last channels are the logits of `classes`, each may go as high as any did, for a class with no picture."""
    pictures = np.concatenate([calibration, _test_patterns(calibration.shape[1:])])
    maps = [picture / np.float32(255) for picture in pictures]
    scale, shift, floor = np.ones(calibration.shape[1]), np.zeros(0), 0.0
    scaled, reaches = [], []
    for index, original in enumerate(stages):
        stage, last = replace(original), index == len(stages) - 1
        stage.rescale_inputs(scale)
        windows = sample_windows(stage, maps[: len(calibration)])
        for number, picture in enumerate(maps):  # in place, to hold one layer's maps at a time
            maps[number] = stage.convolve(picture)
        seen = np.array([(sums.min(axis=(1, 2)), sums.max(axis=(1, 2))) for sums in maps])
        low, high = _range(stage, seen[: len(calibration)], floor)
        if last and stage.linear:
            high = np.full_like(high, high.max()) if classes else high
            low, high = (low, high) if output_ranges is None else np.transpose(output_ranges)
            scale, shift, stage.floor = np.maximum(high - low, _least(stage)), low, 0.0
        else:
            (scale, stage.floor), shift = _window(stage, low, high), np.zeros(len(low))
        stage.rescale_outputs(1 / scale, -shift / scale)
        stage.ceiling, floor = 1.0, stage.floor * stage.slope
        gain, offset = (values.astype(np.float32)[:, None, None] for values in (1 / scale, -shift / scale))
        for number, sums in enumerate(maps):
            maps[number] = stage.finish(sums * gain + offset)
        seen = np.clip((seen - shift) / scale, stage.floor, 1)
        reaches += [seen[:, 1].max(axis=1), 1 - seen[:, 0].min(axis=1)]
        scaled.append(round_weights(stage, windows))
    return Scaled(scaled, scale, shift, pictures[_cover(np.array(reaches))])


def _test_patterns(shape: tuple[int, ...]) -> np.ndarray:
    """Harsh pictures, which set no range but often fill many: black and white, and coloured blocks of two sizes."""
    channels, height, width = shape
    rows, columns = np.indices((height, width))
    colours = np.random.default_rng(0).integers(0, 2, (channels, height, width))
    halves = np.broadcast_to(columns < width // 2, shape)
    return (np.stack([halves, *(colours[:, rows // side, columns // side] for side in (2, 8))]) * 255).astype(np.uint8)


def _range(stage: Stage, seen: np.ndarray, input_floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest sum to allow for in each channel."""
    if stage.copies:  # as a shrinking front does, and keeps all it can be given
        ends = np.outer([input_floor, 1], stage.weights.sum(axis=(1, 2, 3))) + stage.bias
        return ends.min(axis=0), ends.max(axis=0)
    low, high = seen[:, 0].min(axis=0), seen[:, 1].max(axis=0)
    centre = (low + high) / 2 if stage.linear else 0
    return centre + (low - centre) * HEADROOM, centre + (high - centre) * HEADROOM


def _window(stage: Stage, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, float]:
    """Each channel's divisor, and the floor that all share once divided. Zero stays zero, as padding needs."""
    depth, high = np.maximum(-low, 0), np.maximum(high, _least(stage))
    if stage.slope == 0 or not depth.any():
        return np.minimum(np.maximum(high, LEAST_REACH * depth), stage.ceiling), 0.0
    ratio = float(np.clip(np.median(depth / high), 0.05, 4))
    return np.maximum(high, depth / ratio), -ratio


def _least(stage: Stage) -> np.ndarray:
    """The narrowest range worth having. A dead channel stretched any more would coarsen the sums of its whole layer."""
    return 0.01 * abs(stage.weights).sum(axis=(1, 2, 3)) + 1e-4 * abs(stage.bias) + 1e-20


def _cover(reaches: np.ndarray) -> list[int]:
    """A few pictures (columns) that between them reach as far as all do at each end of each layer (rows)."""
    wanted = reaches >= reaches.max(axis=1, keepdims=True) - 1e-3
    chosen = []
    while len(wanted):
        chosen.append(int(wanted.sum(axis=0).argmax()))
        wanted = wanted[~wanted[:, chosen[-1]]]
    return chosen
