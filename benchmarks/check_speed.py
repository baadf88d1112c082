"""How long `kpukit check` takes on a large data set, against merely decoding its pictures.

python benchmarks/check_speed.py [PICTURES]
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from PIL import Image

import kpukit
from kpukit.data.formats import voc
from kpukit.data.synth.signs import draw_signs

SCALE = 2  # times the camera's frame
SIZE = (320 * SCALE, 240 * SCALE)
DISTINCT = 200
DECODED_ONE_IN = 10


def make_set(scratch: Path, count: int) -> kpukit.Dataset:
    """A VOC set of `count` JPEGs in three splits: links to a few drawn scenes, to spare the disk."""
    scenes = kpukit.synth(draw_signs(scratch / "signs"), scratch / "scenes", DISTINCT)
    root = scratch / "voc"
    (root / "JPEGImages").mkdir(parents=True)
    splits: dict[str, list[kpukit.Sample]] = {split: [] for split in scenes.splits}
    for split, scene in scenes.members:
        Image.open(scene.path).resize(SIZE).save(scene.path, quality=85)
        for copy in range(count // DISTINCT):
            path = root / "JPEGImages" / f"{copy}_{scene.path.name}"
            path.hardlink_to(scene.path)
            splits[split].append(replace(scene, path=path, size=SIZE, boxes=scene.boxes * SCALE))
    dataset = replace(scenes, root=root, splits=splits)
    voc.write(dataset, root)
    return dataset


def decoding_seconds(dataset: kpukit.Dataset) -> float:
    """The CPU time to decode every picture in full, judged from some of them."""
    paths = sorted(sample.path for sample in dataset.samples)
    start = time.process_time()
    for path in paths[::DECODED_ONE_IN]:
        Image.open(path).load()
    return (time.process_time() - start) * DECODED_ONE_IN


def main() -> None:
    """Make the data set, and print the times."""
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    check = kpukit.check  # imported now, and not while the clock runs
    with tempfile.TemporaryDirectory() as scratch:
        dataset = make_set(Path(scratch), count)
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        report = check(dataset.root)
        wall = time.perf_counter() - wall_start
        cpu = time.process_time() - cpu_start
        share = cpu / decoding_seconds(dataset)
    print(f"{report.dataset}: {wall:.1f} s, or {cpu:.1f} s of CPU, which is {share:.2f} of decoding them in full")


if __name__ == "__main__":
    main()
