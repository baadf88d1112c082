"""kpukit's compiler against nncase alone, on one network and the same pictures.

python benchmarks/compiler.py NETWORK PICTURES [COUNT], where NETWORK takes pixels / 255 and ends in a map, as the
model.keras of a detector's run does. It calibrates on COUNT pictures, and prints for each compiler its CPU time, its
error on other pictures, and the estimated time on the board. nncase is given the network as it is, and so leaves skip
connections and some padding to the CPU.
"""

import contextlib
import io
import os
import sys
from pathlib import Path

import numpy as np

from kpukit.compiler.compile import compile_chain
from kpukit.compiler.networks import open_network
from kpukit.compiler.nncase import compile_v5, simulate_v5
from kpukit.compiler.v5 import all_work
from kpukit.inference.model import Model
from kpukit.kmodel.estimate import convolution_ms, estimate, layer_ms
from kpukit.kmodel.layers import Dequantize
from kpukit.kmodel.shapes import Shape
from kpukit.media.camera import to_frame
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import read_picture

CALIBRATION = 96
UNSEEN = 24


def file_for_nncase(path: Path) -> bytes:
    """The network in a format that nncase reads, which Keras's is not."""
    if path.suffix.lower() in (".onnx", ".tflite"):
        return path.read_bytes()
    from kpukit.compiler.backend import keras, tf

    model = keras.models.load_model(path, compile=False)
    picture = keras.Input(model.inputs[0].shape[1:], batch_size=1)
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(picture, model(picture)))
    with contextlib.redirect_stdout(io.StringIO()):
        return bytes(converter.convert())


def v5_ms(kmodel: bytes, source: Shape) -> float:
    """A v5 file's time by kpukit's estimate, in which the CPU takes as long for any value as to dequantize one."""
    convolutions, values = all_work(kmodel)
    cpu_values = values - source.size  # the camera writes the picture itself
    return sum(convolution_ms(layer.shape) for layer in convolutions) + layer_ms(Dequantize(0, 0, cpu_values, 1, 0))


def cpu_seconds() -> float:
    """The CPU time so far, with that of nncase's worker."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def main(path: Path, folder: Path, count: int = CALIBRATION) -> None:
    """Compile the network both ways, and print each one's times and error."""
    network = open_network(path)
    paths = pictures_under(folder)
    chosen = np.random.default_rng(0).permutation(len(paths))[: count + UNSEEN]
    size = network.input.width, network.input.height
    frames = [to_frame(read_picture(paths[index]), size) for index in chosen]
    pictures = np.ascontiguousarray(np.transpose(frames, (0, 3, 1, 2)))
    unseen, calibration = pictures[:UNSEEN], pictures[UNSEEN:]
    float_outputs = network.run(unseen / np.float32(255))

    def report(name: str, seconds: float, outputs: np.ndarray, board_ms: float) -> None:
        mean_squares = ((outputs - float_outputs) ** 2).mean(axis=(0, 2, 3))
        spreads = float_outputs.std(axis=(0, 2, 3))
        error = np.median(np.sqrt(mean_squares[spreads > 0]) / spreads[spreads > 0])
        print(
            f"{name:14}{seconds:6.1f} s   error {error:5.1%} of the median channel's spread   {board_ms:6.1f} ms a run"
        )

    start = cpu_seconds()
    model = Model(compile_chain(network.chain(), calibration))
    our_seconds = cpu_seconds() - start
    our_ms = estimate(model.kmodel).total_ms
    report("kpukit", our_seconds, np.array([model.run(picture) for picture in unseen]), our_ms)

    content = file_for_nncase(path)
    start = cpu_seconds()
    v5 = compile_v5(content, calibration)
    nncase_seconds = cpu_seconds() - start
    nncase_ms = v5_ms(v5, network.input)
    report("nncase alone", nncase_seconds, simulate_v5(v5, unseen).outputs, nncase_ms)
    print(f"kpukit compiles {nncase_seconds / our_seconds:.1f} times as fast.")
    print(f"Its kmodel runs {nncase_ms / our_ms:.1f} times as fast.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:4]))
