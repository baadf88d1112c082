"""Our simulator against nncase 1.9's on the same integer networks, one thread each, with the outputs compared.

    python benchmarks/simulator.py RUN...

It times the stock face model if ../shared is there, then the network of each run folder.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from kpukit.cli.output import print_table
from kpukit.compiler.chain import Chain
from kpukit.compiler.graph import to_onnx
from kpukit.compiler.networks import open_network
from kpukit.compiler.nncase import compile_v5, simulate_v5
from kpukit.compiler.scaling import fill_ranges
from kpukit.compiler.v5 import read_v5
from kpukit.inference.model import Model
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.writer import write_chain

FACE = Path(__file__).resolve().parents[2] / "shared/kmodels/face.v5.kmodel"
ROUNDS = 5  # the two take turns, so that a busy machine slows both


def pictures(shape: Shape) -> np.ndarray:
    """Blotches of three sizes, then the extremes: noise, black and white."""
    rng = np.random.default_rng(0)
    blotchy = []
    for side in (32, 16, 4, 1):
        colours = rng.integers(0, 256, (shape.height // side, shape.width // side, 3), np.uint8)
        picture = cv2.resize(colours, (shape.width, shape.height))
        blotchy.append(picture.transpose(2, 0, 1))
    black = np.zeros(shape, np.uint8)
    white = np.full(shape, 255, np.uint8)
    return np.stack([*blotchy, black, white])


def compiled(chain: Chain) -> bytes:
    """A float network as nncase compiles it: a kmodel v5."""
    scaled = fill_ranges(chain.stages, pictures(chain.input))
    return compile_v5(to_onnx(scaled.stages, chain.input).SerializeToString(), scaled.pictures)


def networks(paths: list[str]) -> Iterator[tuple[str, bytes]]:
    """The name and the kmodel v5 of each network to time."""
    if FACE.exists():
        yield "stock face model", FACE.read_bytes()
    for path in map(Path, paths):
        yield path.name, compiled(open_network(path / "model.keras").chain())


def time_both(v5: bytes) -> tuple[float, float]:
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
    """Print a row for each network."""
    cv2.setNumThreads(1)
    rows = []
    with threadpool_limits(1):
        for name, v5 in networks(sys.argv[1:]):
            theirs, ours = time_both(v5)
            rows.append((name, f"{1e3 * theirs:.1f}", f"{1e3 * ours:.1f}", f"{theirs / ours:.1f}x"))
    print_table(("network", "nncase ms", "kpukit ms", "ratio"), rows)


if __name__ == "__main__":
    main()
