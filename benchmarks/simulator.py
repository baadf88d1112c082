"""Our simulator against nncase 1.9's on the same integer networks, one thread each, with the outputs compared.

    python benchmarks/simulator.py [RUN/model.keras ...]

It times the stock face model if ../shared is there, then the given detectors, or else two of the shapes that
`kpukit train` makes, with random weights.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from kpukit.cli.output import print_table
from kpukit.compiler.chain import Chain, Stage
from kpukit.compiler.graph import to_onnx
from kpukit.compiler.nncase import compile_v5, simulate_v5
from kpukit.compiler.scaling import fill_ranges
from kpukit.compiler.v5 import read_v5
from kpukit.kmodel.shapes import Pool, Shape
from kpukit.kmodel.writer import write_chain
from kpukit.sim.model import Model

FACE = Path(__file__).resolve().parents[2] / "shared/kmodels/face.v5.kmodel"
FRAME = Shape(3, 240, 320)
ROUNDS = 5  # the two take turns, so that a busy machine slows both

DENSE = [(16, 2), (24, 2), (48, 2), (48, 1), (96, 2), (96, 1), (96, 1), (96, 1)]
MOBILENET = [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5]


def pictures(shape: Shape) -> np.ndarray:
    """Blotches of three sizes, then the extremes: noise, black and white."""
    rng = np.random.default_rng(0)
    grains = [rng.integers(0, 256, (shape.height // n, shape.width // n, 3), np.uint8) for n in (32, 16, 4, 1)]
    planes = [cv2.resize(grain, (shape.width, shape.height)).transpose(2, 0, 1) for grain in grains]
    return np.stack([*planes, np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8)])


def random_detector(layers: list[tuple[int, int]], separable: bool) -> Chain:
    """From the channels and stride of each 3x3 layer. Separable ones after the first are a depthwise and a 1x1."""
    rng, chain = np.random.default_rng(0), Chain(FRAME)

    def add(channels: int, kernel: int, stride: int = 1, *, depthwise: bool = False, slope: float = 0) -> None:
        inputs = 1 if depthwise else len(chain.stages[-1].bias) if chain.stages else FRAME.channels
        weights = rng.normal(0, (2 / inputs) ** 0.5 / kernel, (channels, inputs, kernel, kernel))
        pool = Pool.TOP_LEFT_2 if stride == 2 else Pool.NONE
        chain.stages.append(Stage(str(len(chain.stages)), weights, np.full(channels, 0.1), depthwise, slope, pool=pool))

    for channels, stride in layers:
        if separable and chain.stages:
            add(len(chain.stages[-1].bias), 3, depthwise=True)
            add(channels, 1, stride)
        else:
            add(channels, 3, stride)
    add(85, 1, slope=1)
    return chain


def compiled(chain: Chain) -> bytes:
    scaled = fill_ranges(chain.stages, pictures(chain.input))
    return compile_v5(to_onnx(scaled.stages, chain.input).SerializeToString(), scaled.pictures)


def networks(paths: list[str]) -> Iterator[tuple[str, bytes]]:
    if FACE.exists():
        yield "stock face model", FACE.read_bytes()
    for path in paths:
        from kpukit.compiler.networks import open_network

        yield path, compiled(open_network(Path(path)).chain())
    if not paths:
        yield "plain detector", compiled(random_detector(DENSE, separable=False))
        yield "MobileNet detector", compiled(random_detector([(8, 2), *MOBILENET], separable=True))


def race(v5: bytes) -> tuple[float, float]:
    """The median CPU seconds for a picture: nncase's, then ours."""
    program = read_v5(v5)
    assert program.output, "the network does not stay on the KPU"
    scale, bias = program.output
    model = Model(write_chain(program.convolutions, scale, bias))
    inputs = pictures(model.kmodel.input_shape)
    theirs, ours = [], []
    for _ in range(ROUNDS):
        outputs, seconds = simulate_v5(v5, inputs)
        theirs += [*seconds]
        for picture, expected in zip(inputs, outputs, strict=True):
            start = time.process_time()
            output = model.run(picture)
            ours.append(time.process_time() - start)
            np.testing.assert_allclose(output.ravel(), expected.ravel(), rtol=0, atol=scale / 4)  # the same bytes
    return float(np.median(theirs)), float(np.median(ours))


def main() -> None:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        times = [(name, *race(v5)) for name, v5 in networks(sys.argv[1:])]
    rows = [(name, f"{1e3 * theirs:.1f}", f"{1e3 * ours:.1f}", f"{theirs / ours:.1f}x") for name, theirs, ours in times]
    print_table(("network", "nncase ms", "kpukit ms", "ratio"), rows)


if __name__ == "__main__":
    main()
