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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from kpukit.cli import COMMANDS

USUAL = 100  # pictures
PHOTO = (4032, 3024)


def python(code: str) -> str:
    return f'-c "import glob, kpukit; {code}"'


# {n} is the number of pictures, and the folder that holds them.
GROWING = {
    "synth": "-m kpukit synth cards {n} --count {n}",
    "collect, from a video": "-m kpukit collect new-{n} --source {n}.avi --every 0 --no-preview",
    "label, with a model's guesses": "-m kpukit label new-{n} --model demo --no-open",
    "check": "-m kpukit check {n}",
    "convert": "-m kpukit convert {n} coco-{n} --to coco",
    "train, one epoch": "-m kpukit train {n} --out run-{n} --epochs 1 --weights none",
    "compile a run": "-m kpukit compile run-{n}",
    "compile a Keras file": "-m kpukit compile run-{n}/model.keras --data {n} --out {n}.kmodel",
    "eval": "-m kpukit eval demo {n} --split all",
    "predict": "-m kpukit predict demo {n}/images --json",
    "predict, a tenth as many 12-megapixel photos": "-m kpukit predict demo photos-{n} --json",
    "simulate (the firmware loop)": "-m kpukit simulate --model demo --source {n}/images",
    "act": "-m kpukit act demo --source {n}/images --on left=LEFT",
    "Python: load_dataset": python("kpukit.load_dataset('{n}')"),
    "Python: predict, one by one": python("m = kpukit.load('demo'); [*map(m.predict, glob.glob('{n}/images/*/*'))]"),
    "Python: evaluate": python("kpukit.evaluate('demo', '{n}', 'all')"),
    "Python: simulate, keeping every frame": python("kpukit.simulate(model='demo', source='{n}/images').check()"),
}
FIXED = {
    "--help": "-m kpukit --help",
    "demo, 20 scenes and one epoch": "-m kpukit demo --scenes 20 --epochs 1",
    "compare, two runs": f"-m kpukit compare run-{USUAL} run-{10 * USUAL}",
    "inspect": "-m kpukit inspect demo",
    "predict, one picture": "-m kpukit predict demo cards/stop.png",
    "card": "-m kpukit card demo --threshold 0.6 --out strict.kmodel",
    "pack": "-m kpukit pack demo --out demo.kfpkg",
    "doctor, with the virtual board": "-m kpukit doctor",
    "get-firmware, from it": "-m kpukit get-firmware",
    "flash, to it": "-m kpukit flash demo.kfpkg",
    "deploy, to it": "-m kpukit deploy demo",
    "monitor, 100 frames of it": "-m kpukit monitor --frames 100",
    "Python: watch, the same": python("[*zip(range(100), kpukit.watch('{port}'))]"),
}
UNTIMED = {"setup", "virtual-board"}  # one is a download, and the other runs until it is stopped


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


def apart(work: Callable[..., None], *arguments: int) -> None:
    """In another process, since a command's peak memory counts that of the process which started it."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(work, *arguments).result()


def draw_cards() -> None:
    from kpukit.data.synth.signs import draw_signs

    draw_signs(Path("cards"))


def film_and_photograph(count: int) -> None:
    """A video of the scenes in the folder of that name, and a tenth of them at a phone's size."""
    import cv2

    from kpukit.media.folders import pictures_under
    from kpukit.media.pictures import read_picture

    video, photos = cv2.VideoWriter(f"{count}.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (320, 240)), f"photos-{count}"
    os.mkdir(photos)
    for number, path in enumerate(pictures_under(Path(str(count), "images"))):
        video.write(scene := read_picture(path)[..., ::-1])
        if number % 10 == 0:
            cv2.imwrite(f"{photos}/{number}.jpg", cv2.resize(scene, PHOTO))
    video.release()


def main() -> None:
    if missed := set(COMMANDS) - UNTIMED - {job.split()[2] for job in (GROWING | FIXED).values()}:
        raise SystemExit(f"Add a job for: {', '.join(missed)}")
    apart(draw_cards)
    counts = USUAL, 10 * USUAL
    print("| job | {:,} pictures | {:,} pictures | ratio | peak MB |".format(*counts))
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, arguments in GROWING.items():
        (short, little), (long, much) = (measure(arguments.format(n=count)) for count in counts)
        print(f"| {name} | {short:.1f} s | {long:.1f} s | {long / short:.1f} | {little:.0f}, {much:.0f} |", flush=True)
        for count in counts if name == "synth" else ():
            apart(film_and_photograph, count)

    print("\n| job | time | peak MB |\n| --- | ---: | ---: |")
    command = [sys.executable, "-m", "kpukit", "virtual-board", "--source", f"{USUAL}/images"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as board:
        try:
            assert board.stdout
            os.environ["KPUKIT_PORT"] = port = board.stdout.readline().strip()
            for name, arguments in FIXED.items():
                print("| {} | {:.2f} s | {:.0f} |".format(name, *measure(arguments.format(port=port))), flush=True)
        finally:
            board.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
