"""How long `kpukit check` takes on a large data set, against merely decoding its pictures.

python benchmarks/check_speed.py [PICTURES]
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from PIL import Image

from kpukit.api.check import check
from kpukit.api.synth import synth
from kpukit.data.dataset import Dataset
from kpukit.data.formats import voc
from kpukit.data.synth.signs import draw_sign_cards

SIZE = 640, 480
DISTINCT = 200


def make_set(scratch: Path, count: int) -> Dataset:
    """A VOC set of `count` JPEGs in three splits: links to a few drawn scenes, to spare the disk."""
    scenes = synth(draw_sign_cards(scratch / "cards"), scratch / "scenes", DISTINCT)
    root = scratch / "voc"
    (root / "JPEGImages").mkdir(parents=True)
    large = replace(scenes, root=root, splits={split: [] for split in scenes.splits})
    for split, samples in scenes.splits.items():
        for sample in samples:
            Image.open(sample.path).resize(SIZE).save(sample.path, quality=85)
            for copy in range(count // DISTINCT):
                path = root / "JPEGImages" / f"{copy}_{sample.path.name}"
                path.hardlink_to(sample.path)
                large.splits[split].append(replace(sample, path=path, size=SIZE, boxes=sample.boxes * 2))
    voc.write(large, root)
    return large


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        dataset = make_set(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
        wall, cpu = time.perf_counter(), time.process_time()
        checked = check(dataset.root)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        paths = sorted((dataset.root / "JPEGImages").iterdir())
        start = time.process_time()
        for path in paths[::10]:
            Image.open(path).load()
        decoding = (time.process_time() - start) * 10
    print(f"{checked}: {wall:.1f} s, or {cpu:.1f} s of CPU, which is {cpu / decoding:.2f} of decoding them in full")


if __name__ == "__main__":
    main()
