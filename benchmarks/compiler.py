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

CALIBRATION, UNSEEN = 96, 24


def nncase_alone(chain: Chain, pictures: np.ndarray) -> bytes:
    stages = [replace(stage, floor=-1e9, ceiling=min(stage.ceiling, 1e9)) for stage in chain.stages]
    program = read_v5(compile_v5(to_onnx(stages, chain.input).SerializeToString(), pictures))
    assert program.output
    return write_chain(program.convolutions, *program.output)


def main(path: Path, folder: Path) -> None:
    network, paths = open_network(path), pictures_under(folder)
    chosen = np.random.default_rng(0).permutation(len(paths))[: CALIBRATION + UNSEEN]
    size = network.input.width, network.input.height
    pictures = np.array([to_frame(read_picture(paths[index]), size).transpose(2, 0, 1) for index in chosen])
    wanted = network.run(pictures[:UNSEEN] / np.float32(255))

    def measure(name: str, way: Callable[[Chain, np.ndarray], bytes]) -> float:
        start = sum(os.times()[:4])  # with the worker's time
        model = Model(way(network.chain(), pictures[UNSEEN:]))
        seconds = sum(os.times()[:4]) - start
        errors = np.array([model.run(picture) for picture in pictures[:UNSEEN]]) - wanted
        relative = np.sqrt((errors**2).mean(axis=(0, 2, 3))) / wanted.std(axis=(0, 2, 3))
        print(f"{name:14}{seconds:6.1f} s   error {np.median(relative):.1%} of the median channel's spread")
        return seconds

    print(f"kpukit is {measure('nncase alone', nncase_alone) / measure('kpukit', compile_chain):.1f} times as fast")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
