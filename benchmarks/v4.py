"""Converted kmodel v4 files against the real firmware's own v4 runtime, on the emulator.

    python benchmarks/v4.py FOLDER PHOTO V4_IMAGE V3_IMAGE

Each v4 file under FOLDER runs as it is on V4_IMAGE, such as Sipeed's openmv_kmodel_v4 build, on the photo and on noise.
Its conversion then runs in kpukit's simulator and on V3_IMAGE, such as a minimum build. A difference is the largest
over all outputs, as a share of that output's largest value. Times are the board's, for one run.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from kpukit.cli.output import print_table
from kpukit.inference.model import Model
from kpukit.kmodel.conversion import NotConvertible, convert
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v4 import V4_MAGIC, KmodelV4, parse_v4

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.forward import Forward, forward_on_firmware

ROUNDING = 1e-5  # a few of float32's last bits. One step of a byte is about 400 times as much.


def inputs(shape: Shape, photo: Path) -> list[np.ndarray]:
    """The photo and noise, as the KPU takes them."""
    picture = Image.open(photo).convert("L" if shape.channels == 1 else "RGB").resize((shape.width, shape.height))
    planes = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    return [planes, np.random.default_rng(0).integers(0, 256, shape, np.uint8)]


def difference(original: list[list[np.ndarray]], converted: list[list[np.ndarray]], shapes: list[Shape]) -> float:
    """The largest, for any picture and any output. The original may give its maps with their channels last."""
    worst = 0.0
    for wanted_outputs, found_outputs in zip(original, converted, strict=True):
        for wanted, found, shape in zip(wanted_outputs, found_outputs, shapes, strict=True):
            maps = found.astype(float).reshape(shape)
            misses = [np.abs(layout.ravel() - wanted).max() for layout in (maps, maps.transpose(1, 2, 0))]
            worst = max(worst, min(misses) / np.abs(wanted).max())
    return worst


def read_files(folder: Path) -> dict[Path, tuple[KmodelV4, Model]]:
    """Each v4 that takes a picture and converts. The others are named."""
    models = {}
    for path in sorted(folder.rglob("*.kmodel")):
        data = path.read_bytes()
        if not data.startswith(V4_MAGIC):
            continue
        original = parse_v4(data, str(path))
        try:
            converted = Model(convert(original))
        except NotConvertible as refusal:
            print(f"{path.relative_to(folder)} does not convert, for {refusal.reason}")
            continue
        if converted.kmodel.takes_pictures:
            models[path] = original, converted
        else:
            print(f"{path.relative_to(folder)} converts, but takes no picture")
    return models


def main(folder: Path, photo: Path, v4_image: Path, v3_image: Path) -> None:
    """Print a row for each file that converts."""
    models = read_files(folder)
    originals, conversions = [], []
    for original, converted in models.values():
        pictures = inputs(converted.kmodel.input_shape, photo)
        outputs = [(place.dtype, place.length) for place in original.outputs]
        originals.append(Forward(original.data, pictures, outputs))
        conversions.append(Forward(converted.file.data, pictures, outputs))
    on_v4 = forward_on_firmware(originals, v4_image)
    on_v3 = forward_on_firmware(conversions, v3_image)

    rows = []
    equal = 0
    for (path, (_, converted)), job, wanted, found in zip(models.items(), conversions, on_v4, on_v3, strict=True):
        name = path.relative_to(folder)
        if wanted.failure or found.failure:
            print(f"{name} did not run: {wanted.failure or found.failure}")
            continue
        shapes = [output.shape for output in converted.kmodel.outputs]
        simulated = [converted.run_all(picture) for picture in job.pictures]
        misses = [difference(wanted.outputs, outputs, shapes) for outputs in (simulated, found.outputs)]
        equal += max(misses) < ROUNDING
        rows.append((name, *(f"{miss:.1e}" for miss in misses), f"{wanted.ms:.0f}", f"{found.ms:.0f}"))
    print_table(("file", "simulator", "v3 firmware", "v4 ms", "v3 ms"), rows, text_columns=1)
    print(f"{equal} of {len(rows)} are equal to within rounding.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
