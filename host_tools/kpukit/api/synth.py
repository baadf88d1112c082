"""A whole data set of scenes."""

from pathlib import Path

import numpy as np
from PIL import Image

from kpukit.core.errors import KpukitError
from kpukit.core.files import check_outside, whole_folder
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.dataset import SPLITS, Dataset, Sample
from kpukit.data.formats import yolo
from kpukit.data.synth.backdrop import HEIGHT, WIDTH
from kpukit.data.synth.cards import read_cards, write_sheet
from kpukit.data.synth.scenes import SMALLEST, scene
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import encode_jpeg, read_picture

SHEET = "cards.pdf"
MAX_PHOTOGRAPHS = 500


def synth(
    cards: Path,
    out: Path,
    count: int | None = None,
    seed: int = 0,
    *,
    backgrounds: Path | None = None,
    turn: float = 20,
    smallest: float = SMALLEST,
    reporter: Reporter = SILENT,
) -> Dataset:
    """Write `count` scenes of the cards as a YOLO data set, a tenth each for val and test, and a sheet to print.

    Args:
        cards: A folder with a picture, or a folder of pictures, for each class.
        out: A new or empty folder, which appears whole or not at all.
        count: How many scenes. By default there are 200 for each class, and at least 1,000.
        seed: Another seed gives other scenes.
        backgrounds: A folder of photographs to put the cards on.
        turn: The most degrees that a card is turned.
        smallest: How many pixels long the farthest cards are.
        reporter: Hears of the progress.

    Returns:
        The data set.

    Raises:
        KpukitError: If the cards cannot be used, or `out` holds anything or is inside a folder that is read.
    """
    check_outside(out, cards, backgrounds or cards)
    deck = read_cards(cards)
    count = max(1000, 200 * len(deck)) if count is None else count
    if count < 10:
        raise KpukitError(f"{count} scenes are too few to split into train, val and test. Ask for at least 10.")
    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    with whole_folder(out) as scratch, reporter.task("Drawing scenes", count) as advance:
        photographs = _photographs(backgrounds, reporter) if backgrounds else []
        for split in SPLITS:
            (scratch / yolo.picture_folder(split)).mkdir(parents=True)
        for index in range(count):
            rng = np.random.default_rng([seed, index])
            # Some backdrops stay drawn, so that a handful of photographs is not learnt by heart.
            picture, boxes, classes = scene(
                deck, rng, photographs if rng.random() < 0.75 else (), turn, smallest=smallest
            )
            split = {8: "val", 9: "test"}.get(index % 10, "train")
            path = scratch / yolo.picture_folder(split) / f"scene_{index:05d}.jpg"
            path.write_bytes(encode_jpeg(picture, int(rng.integers(65, 95))))
            splits[split].append(Sample(path, (WIDTH, HEIGHT), boxes, classes, np.zeros(len(boxes), bool)))
            advance(index + 1)
        dataset = Dataset("detector", "yolo", scratch, tuple(deck), splits)
        yolo.write(dataset, scratch)
        write_sheet(deck, scratch / SHEET)
    return dataset.moved_to(out)


def _photographs(folder: Path, reporter: Reporter) -> list[Picture]:
    paths = pictures_under(folder) if folder.is_dir() else []
    if not paths:
        raise KpukitError(f"{folder} is not a folder of pictures. Give photographs of the place, without the cards.")
    if len(paths) > MAX_PHOTOGRAPHS:
        reporter.say(f"Using {MAX_PHOTOGRAPHS} of the {len(paths):,} backgrounds, evenly spaced.")
        paths = [paths[index * len(paths) // MAX_PHOTOGRAPHS] for index in range(MAX_PHOTOGRAPHS)]
    photographs = []
    for path in paths:
        image = Image.fromarray(read_picture(path, (2 * WIDTH, 2 * WIDTH)))
        image.thumbnail((2 * WIDTH, 2 * WIDTH))
        photographs.append(np.asarray(image))
    return photographs
