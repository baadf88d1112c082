"""Times every command as a user runs it, on a usual amount of input and on ten times that, with peak memory.

    python benchmarks/speed.py [--firmware IMAGE] [--find]

The pictures are drawn afresh. Work that grows no faster than its input has a ratio of at most 10. Linux and macOS only.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

from tables import print_table

from kpukit.cli import COMMANDS

USUAL = 100  # pictures
COUNTS = USUAL, 10 * USUAL
PHOTO = (4032, 3024)
OUTPUT_SHOWN = 2000  # the last characters of a job that fails
APP = """
def on_frame(frame):
    for crossing in frame.crossings:
        print(crossing.label, frame.counts[crossing.label])
"""
COUNTING = "--count-line 160,0,160,240"


def python(code: str) -> str:
    return f'-c "import glob, kpukit; {code}"'


# {n} is the number of pictures, and the folder that holds them.
GROWING = {
    "synth": "-m kpukit synth cards {n} --count {n}",
    "collect, from a video": "-m kpukit collect new-{n} --source {n}.avi --every 0 --no-preview",
    "label, with a model's guesses": "-m kpukit label new-{n} --model demo --no-open",
    "label a video, with a model's guesses": "-m kpukit label {n}.avi --model demo --no-open",
    "check": "-m kpukit check {n}",
    "convert": "-m kpukit convert {n} coco-{n} --to coco",
    "train, one epoch": "-m kpukit train {n} --out run-{n} --epochs 1 --weights none",
    "compile a run": "-m kpukit compile run-{n}",
    "compile a Keras file": "-m kpukit compile run-{n}/model.keras --data {n} --out {n}.kmodel",
    "compare, a tenth as many runs": "-m kpukit compare runs-{n}",
    "eval, with its report": "-m kpukit eval demo {n} --split all --report {n}.html",
    "predict": "-m kpukit predict demo {n}/images --json",
    "predict, a tenth as many 12-megapixel photos": "-m kpukit predict demo photos-{n} --json",
    "predict a video, counting, to an .mp4": f"-m kpukit predict demo {{n}}.avi {COUNTING} --save {{n}}.mp4 --json",
    "simulate (the firmware loop)": "-m kpukit simulate --model demo --source {n}/images",
    "simulate, counting, with an app": f"-m kpukit simulate --model demo --source {{n}}.avi {COUNTING} --app app.py",
    "act": "-m kpukit act demo --source {n}/images --on left=LEFT",
    "Python: load_dataset": python("kpukit.load_dataset('{n}')"),
    "Python: predict, one by one": python("m = kpukit.load('demo'); [*map(m.predict, glob.glob('{n}/images/*/*'))]"),
    "Python: evaluate": python("kpukit.evaluate('demo', '{n}', 'all')"),
    "Python: simulate, keeping every frame": python("kpukit.simulate(model='demo', source='{n}/images').check()"),
    "Python: predict a video, counting": python("kpukit.predict('demo', '{n}.avi', count_line=(160, 0, 160, 240))"),
    "Python: run_app, with ten boxes": python(
        "boxes = [('stop', 0.9, 30 * i, 20 * i, 24, 24) for i in range(10)]; "
        "kpukit.run_app('app.py', [boxes] * {n}, count_line=(160, 0, 160, 240))"
    ),
}
# {firmware} is the image.
EMULATED = {
    "simulate on real firmware": "-m kpukit simulate --model demo --source {n}.avi --firmware {firmware}",
    "the same, counting, with an app": (
        f"-m kpukit simulate --model demo --source {{n}}.avi --firmware {{firmware}} {COUNTING} --app app.py"
    ),
    "Python: simulate on it, keeping every frame": python(
        "kpukit.simulate(model='demo', source='{n}.avi', firmware='{firmware}').check()"
    ),
}
FINDING = {
    "label, from words": "-m kpukit label bare-{n} --find 'traffic sign' --threshold 0.1",
    "the same, from other words": "-m kpukit label bare-{n} --find 'traffic sign, arrow' --threshold 0.1",
    "Python: label, from the first words again": python("kpukit.label('bare-{n}', find='traffic sign', threshold=0.1)"),
    "train from them, one epoch": "-m kpukit train bare-{n} --find 'traffic sign' --threshold 0.1 --epochs 1",
}
FIXED = {
    "--help": "-m kpukit --help",
    "demo, 20 scenes and one epoch": "-m kpukit demo --scenes 20 --epochs 1",
    "inspect": "-m kpukit inspect demo",
    "predict, one picture": "-m kpukit predict demo cards/stop.png",
    "card": "-m kpukit card demo --threshold 0.6 --out strict.kmodel",
    "pack": "-m kpukit pack demo --out demo.kfpkg",
    "doctor, with the virtual board": "-m kpukit doctor",
    "get-firmware, from it": "-m kpukit get-firmware",
    "flash, to it": "-m kpukit flash demo.kfpkg",
    "deploy, to it": "-m kpukit deploy demo",
    "deploy again, with an app": f"-m kpukit deploy demo {COUNTING} --app app.py",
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
            raise SystemExit(f"{arguments} failed:\n{output.read().decode()[-OUTPUT_SHOWN:]}")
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


def copy_runs(count: int) -> None:
    """A tenth as many runs, to compare."""
    for number in range(count // 10):
        shutil.copytree(f"run-{count}", f"runs-{count}/{number}")


def copy_pictures(count: int) -> None:
    """The scenes with no labels. Each gets some random bytes after its end, so that no cache has seen it."""
    os.mkdir(f"bare-{count}")
    for path in Path(str(count), "images").glob("*/*.jpg"):
        Path(f"bare-{count}", f"{path.parent.name}-{path.name}").write_bytes(path.read_bytes() + os.urandom(8))


AFTERWARDS = {"synth": [film_and_photograph, copy_pictures], "train, one epoch": [copy_runs]}


def growing_rows(jobs: dict[str, str], firmware: Path | None) -> Iterator[list[str]]:
    """Time each job on both amounts, and make from its results the inputs of later ones."""
    for name, arguments in jobs.items():
        (short, little), (long, much) = (measure(arguments.format(n=count, firmware=firmware)) for count in COUNTS)
        yield [name, f"{short:.1f} s", f"{long:.1f} s", f"{long / short:.1f}", f"{little:.0f}, {much:.0f}"]
        for prepare in AFTERWARDS.get(name, []):
            for count in COUNTS:
                apart(prepare, count)


def fixed_rows() -> Iterator[list[str]]:
    """Time the jobs whose input does not grow, with a virtual board for those that need one."""
    command = [sys.executable, "-m", "kpukit", "virtual-board", "--source", f"{USUAL}/images"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as board:
        try:
            assert board.stdout
            os.environ["KPUKIT_PORT"] = port = board.stdout.readline().strip()
            for name, arguments in FIXED.items():
                seconds, megabytes = measure(arguments.format(port=port))
                yield [name, f"{seconds:.2f} s", f"{megabytes:.0f}"]
        finally:
            board.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--firmware", type=lambda path: Path(path).resolve(), help="also time the emulator, on this")
    parser.add_argument("--find", action="store_true", help="also time labelling from words")
    arguments = parser.parse_args()
    if missed := set(COMMANDS) - UNTIMED - {job.split()[2] for job in (GROWING | FIXED).values()}:
        raise SystemExit(f"Add a job for: {', '.join(missed)}")
    jobs = GROWING | (EMULATED if arguments.firmware else {}) | (FINDING if arguments.find else {})

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        apart(draw_cards)
        Path("app.py").write_text(APP)
        amounts = [f"{count:,} pictures" for count in COUNTS]
        print_table(["job", *amounts, "ratio", "peak MB"], growing_rows(jobs, arguments.firmware))
        print()
        print_table(["job", "time", "peak MB"], fixed_rows())


if __name__ == "__main__":
    main()
