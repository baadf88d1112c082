"""Times every command as a user runs it, on a usual amount of input and on ten times that, with peak memory.

    python benchmarks/speed.py

The pictures are drawn afresh. Work that grows no faster than its input has a ratio of at most 10. Linux and macOS only.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kpukit.data.synth.signs import draw_sign_cards

USUAL = 200  # pictures
API = "import kpukit, glob; m = kpukit.load('demo'); [m.predict(p) for p in glob.glob('{n}/images/*/*')]"

# {n} is the number of pictures, and the folder that holds them.
GROWING = {
    "synth": "-m kpukit synth cards {n} --count {n}",
    "check": "-m kpukit check {n}",
    "convert": "-m kpukit convert {n} coco-{n} --to coco",
    "train, one epoch": "-m kpukit train {n} --out run-{n} --epochs 1 --weights none",
    "compile a run": "-m kpukit compile run-{n}",
    "eval": "-m kpukit eval demo {n} --split all",
    "predict": "-m kpukit predict demo {n}/images --json",
    "Python: predict, one by one": f'-c "{API}"',
    "simulate (the firmware loop)": "-m kpukit simulate --model demo --source {n}/images",
}
FIXED = {
    "--help": "-m kpukit --help",
    "inspect": "-m kpukit inspect demo",
    "predict, one picture": "-m kpukit predict demo cards/stop.png",
    "card": "-m kpukit card demo --threshold 0.6 --out strict.kmodel",
    "pack": "-m kpukit pack demo --out demo.kfpkg",
    "deploy, to the virtual board": "-m kpukit deploy demo",
    "monitor, 100 frames of it": "-m kpukit monitor --frames 100",
}


def measure(arguments: str) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    began = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([sys.executable, *shlex.split(arguments)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(f"{arguments} failed:\n{output.read().decode()}")
    return time.monotonic() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    draw_sign_cards(Path("cards"))
    print(
        f"| job | {USUAL} pictures | {10 * USUAL:,} pictures | ratio | peak MB |\n| --- | ---: | ---: | ---: | ---: |"
    )
    for name, arguments in GROWING.items():
        (short, little), (long, much) = (measure(arguments.format(n=count)) for count in (USUAL, 10 * USUAL))
        print(f"| {name} | {short:.1f} s | {long:.1f} s | {long / short:.1f} | {little:.0f}, {much:.0f} |", flush=True)

    print("\n| job | time | peak MB |\n| --- | ---: | ---: |")
    command = [sys.executable, "-m", "kpukit", "virtual-board", "--source", f"{USUAL}/images"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as board:
        try:
            assert board.stdout
            os.environ["KPUKIT_PORT"] = board.stdout.readline().strip()
            for name, arguments in FIXED.items():
                print("| {} | {:.2f} s | {:.0f} |".format(name, *measure(arguments)), flush=True)
        finally:
            board.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
