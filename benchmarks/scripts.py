"""Runs other people's scripts on real firmware, one at a time, and prints how each ended.

    python benchmarks/scripts.py INDEX PICTURE... --firmware IMAGE [--only TEXT]... [--save FOLDER]

INDEX is a JSON list. Its paths start from its own folder, and each entry has:

    folder      what would be on the SD card
    script      the script's path in that folder
    models      optional: a file of that folder for each flash address, such as {"0x300000": "face.kmodel"}
    firmware    optional: the image that it was written for, in place of IMAGE
    pin_names   optional: whether it gets the Maixduino's pin names, as it does if it mentions board_info

Scripts run only on the emulator, with no Wi-Fi in range, so they reach neither the PC's files nor a network.
"""

import argparse
import json
import multiprocessing
import time
from collections import Counter
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import kpukit

FRAMES = 3
DEADLINE_SECONDS = 60


class Result(NamedTuple):
    """How one script ended. `outcome` is "ran", "failed", "refused" or "too slow"."""

    outcome: str
    pictures: int = 0
    board_seconds: float = 0.0
    cpu_seconds: float = 0.0
    reason: str = ""


def leave_wifi(board: kpukit.SimulatedBoard) -> None:
    """Take the access point away, so that a script cannot reach this PC's own servers."""
    board.network.in_range = board.network.answers = False


def run(entry: dict[str, Any], options: argparse.Namespace) -> Result:
    """Run one entry of the index, as its user would."""
    folder = options.index.parent / entry["folder"]
    script = folder / entry["script"]
    models = entry.get("models", {})
    in_flash: dict[int | str, bytes] = {
        int(place, 16): (folder / file).read_bytes() for place, file in models.items() if place.startswith("0x")
    }
    save = options.save and options.save / folder.name
    began = time.process_time()
    try:
        result = kpukit.simulate(
            script,
            in_flash,
            cycle(options.pictures),
            FRAMES,
            firmware=options.index.parent / entry["firmware"] if "firmware" in entry else options.firmware,
            pin_names=entry.get("pin_names", b"board_info" in script.read_bytes()),
            save=save,
            prepare=leave_wifi,
        )
    except kpukit.KpukitError as error:
        return Result("refused", reason=str(error))
    if save:
        (save / "console.txt").write_text("\n".join([*result.lines, *result.board.notes, result.failure or ""]))
    return Result(
        "failed" if result.failure else "ran",
        result.board.camera.taken,
        result.board.clock.now,
        time.process_time() - began,
        result.failure or result.outcome.text,
    )


def run_with_deadline(entry: dict[str, Any], options: argparse.Namespace) -> Result:
    """Do `run` in a process of its own, which is ended if it takes too long."""
    with multiprocessing.Pool(1) as pool:
        try:
            return pool.apply_async(run, (entry, options)).get(DEADLINE_SECONDS)
        except multiprocessing.TimeoutError:
            return Result("too slow")


def main() -> None:
    """Print a line for each script, and then the counts."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--firmware", type=Path, required=True)
    parser.add_argument("--only", action="append", default=[], help="only the folders whose names start so")
    parser.add_argument("--save", type=Path, help="where to keep each script's frames and output")
    options = parser.parse_args()

    counts: Counter[str] = Counter()
    for entry in json.loads(options.index.read_text("utf-8")):
        name = Path(entry["folder"]).name
        if not name.startswith(tuple(options.only) or ""):
            continue
        result = run_with_deadline(entry, options)
        counts[result.outcome] += 1
        times = f"{result.board_seconds:5.1f} s on the board {result.cpu_seconds:5.1f} s of CPU"
        reason = " | ".join(line.strip() for line in result.reason.splitlines())
        print(f"{name:28} {result.outcome:8} {result.pictures} pictures {times}  {reason}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))


if __name__ == "__main__":
    main()
