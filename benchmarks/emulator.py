"""The emulator against the board that it stands for: the PC's CPU time, on one core, beside the board's own time.

    python benchmarks/emulator.py IMAGE...

For each image it runs kpukit's firmware with the `demo` model on newly drawn scenes. A ratio above 1 means that the
emulator is faster than the board. The first detection's time includes making the board, but not starting Python.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

import kpukit
from kpukit.cli.output import print_table
from kpukit.core.geometry import Picture
from kpukit.data.synth.signs import draw_signs
from kpukit.media.camera import read_frame

FRAMES = 150


def scenes() -> list[Picture]:
    """Pictures of the demo's signs that its model has not seen."""
    with TemporaryDirectory() as scratch:
        dataset = kpukit.synth(draw_signs(Path(scratch, "signs")), Path(scratch, "scenes"), FRAMES, seed=1234)
        return [read_frame(sample.path) for samples in dataset.splits.values() for sample in samples]


def measure(image: Path, pictures: list[Picture]) -> list[str]:
    """A row of the table."""
    moments: list[tuple[float, float]] = []  # the PC's time and the board's, as each picture is taken

    def prepare(board: kpukit.SimulatedBoard) -> None:
        board.camera.on_picture = lambda number: moments.append((time.process_time(), board.clock.now))

    began = time.process_time()
    kpukit.simulate(model="demo", source=pictures, firmware=image, prepare=prepare, keep_frames=False).check()
    first_pc, first_board = moments[1]  # by the second picture, the first one's boxes have been sent
    last_pc, last_board = moments[-1]
    frames = len(moments) - 2
    pc_rate, board_rate = frames / (last_pc - first_pc), frames / (last_board - first_board)
    start = [f"{first_pc - began:.1f} s", f"{first_board:.1f} s"]
    return [image.stem, *start, f"{pc_rate:.0f}", f"{board_rate:.0f}", f"{pc_rate / board_rate:.2f}"]


def main(images: list[str]) -> None:
    """Print the table."""
    cv2.setNumThreads(1)
    pictures = scenes()
    rows = [measure(Path(image), pictures) for image in images]
    print_table(["image", "first detection", "on the board", "frames a second", "on the board", "ratio"], rows)


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
