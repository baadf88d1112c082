"""Runs in Python 3.10, where nncase lives, so it imports nothing from kpukit.

Usage: worker.py PACKAGES JOB [FOLDER]. A job reads and writes files in FOLDER, since nncase prints to standard output.
"""

import os
import sys
import time
from pathlib import Path


def probe() -> None:
    """Exit with a failure unless nncase 1.9 is there and can load its K210 target."""
    from importlib import metadata

    versions = [found.version for found in metadata.distributions(name="nncase")]
    if not any(version.startswith("1.9.") for version in versions):
        sys.exit("it is not installed")
    import nncase

    if not nncase.test_target("k210"):
        sys.exit("nncase cannot load its K210 target")


def compile_graph(folder: Path) -> None:
    """Compile the file `network`, which takes pixels / 255, on pictures.npy, and write model.kmodel."""
    import nncase
    import numpy as np

    os.chdir(folder)  # nncase writes a summary wherever it runs
    pictures = np.load(folder / "pictures.npy")
    options = nncase.CompileOptions()
    options.target = "k210"
    options.preprocess = True
    options.input_type = "uint8"
    options.input_shape = [1, *pictures.shape[1:]]
    options.input_range = [0, 1]
    options.mean = [0, 0, 0]
    options.std = [1, 1, 1]
    options.input_layout = options.output_layout = "NCHW"
    calibration = nncase.PTQTensorOptions()
    calibration.calibrate_method = "no_clip"
    calibration.samples_count = len(pictures)
    calibration.set_tensor_data(pictures.tobytes())

    compiler = nncase.Compiler(options)
    network = (folder / "network").read_bytes()
    read = compiler.import_tflite if network[4:8] == b"TFL3" else compiler.import_onnx
    read(network, nncase.ImportOptions())
    compiler.use_ptq(calibration)
    compiler.compile()
    (folder / "model.kmodel").write_bytes(compiler.gencode_tobytes())


def simulate(folder: Path) -> None:
    """Run model.kmodel on pictures.npy, and write results.npz with each picture's output and CPU time."""
    import nncase
    import numpy as np

    simulator = nncase.Simulator()
    simulator.load_model((folder / "model.kmodel").read_bytes())
    outputs, seconds = [], []
    for picture in np.load(folder / "pictures.npy"):
        start = time.process_time()
        batch = np.ascontiguousarray(picture[None])
        simulator.set_input_tensor(0, nncase.RuntimeTensor.from_numpy(batch))
        simulator.run()
        output = simulator.get_output_tensor(0).to_numpy()
        outputs.append(output[0].copy())
        seconds.append(time.process_time() - start)
    np.savez(folder / "results.npz", outputs=outputs, seconds=seconds)


if __name__ == "__main__":
    packages, job, *folders = sys.argv[1:]
    sys.path.insert(0, packages)
    if job == "probe":
        probe()
    elif job == "compile":
        compile_graph(Path(folders[0]))
    else:
        simulate(Path(folders[0]))
