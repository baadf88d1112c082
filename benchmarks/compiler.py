"""kpukit's compiler against nncase alone, on one network and the same pictures: CPU time, and error on other pictures.

python benchmarks/compiler.py NETWORK PICTURES, where NETWORK takes pixels / 255 and ends in a map, as the model.keras
of a detector's run does.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from kpukit.compiler.chain import Chain
from kpukit.compiler.compile import compile_chain
from kpukit.compiler.graph import to_onnx
from kpukit.compiler.networks import open_network
from kpukit.compiler.nncase import compile_v5
from kpukit.compiler.v5 import read_v5
from kpukit.inference.model import Model
from kpukit.kmodel.writer import write_chain
from kpukit.media.camera import to_frame
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import read_picture

CALIBRATION = 96
UNSEEN = 24


def nncase_alone(chain: Chain, pictures: np.ndarray) -> bytes:
    """Compile the chain as it is, with none of our rescaling or rounding."""
    stages = [replace(stage, floor=-1e9, ceiling=min(stage.ceiling, 1e9)) for stage in chain.stages]
    graph = to_onnx(stages, chain.input)
    program = read_v5(compile_v5(graph.SerializeToString(), pictures))
    assert program.output
    return write_chain(program.convolutions, *program.output)


def cpu_seconds() -> float:
    """The CPU time so far, with that of nncase's worker."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def main(path: Path, folder: Path) -> None:
    """Compile the network both ways, and print each one's time and error."""
    network = open_network(path)
    paths = pictures_under(folder)
    chosen = np.random.default_rng(0).permutation(len(paths))[: CALIBRATION + UNSEEN]
    size = network.input.width, network.input.height
    frames = [to_frame(read_picture(paths[index]), size) for index in chosen]
    pictures = np.ascontiguousarray(np.transpose(frames, (0, 3, 1, 2)))
    unseen, calibration = pictures[:UNSEEN], pictures[UNSEEN:]
    float_outputs = network.run(unseen / np.float32(255))

    def measure(name: str, compiler: Callable[[Chain, np.ndarray], bytes]) -> float:
        start = cpu_seconds()
        model = Model(compiler(network.chain(), calibration))
        seconds = cpu_seconds() - start
        errors = np.array([model.run(picture) for picture in unseen]) - float_outputs
        mean_squares = (errors**2).mean(axis=(0, 2, 3))
        relative = np.sqrt(mean_squares) / float_outputs.std(axis=(0, 2, 3))
        print(f"{name:14}{seconds:6.1f} s   error {np.median(relative):.1%} of the median channel's spread")
        return seconds

    nncase_seconds = measure("nncase alone", nncase_alone)
    our_seconds = measure("kpukit", compile_chain)
    print(f"kpukit is {nncase_seconds / our_seconds:.1f} times as fast")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
