"""Making a labelled data set from one picture of each sign."""

from pathlib import Path

import numpy as np
from PIL import Image

from kpukit.core.errors import KpukitError
from kpukit.core.files import check_outside, whole_folder
from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.dataset import SPLITS, Dataset, Sample
from kpukit.data.formats import yolo
from kpukit.data.synth.artwork import read_artwork, write_sheet
from kpukit.data.synth.scenes import LARGEST, SMALLEST, draw_scene
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import encode_jpeg, read_picture

SHEET = "cards.pdf"
MAX_PHOTOGRAPHS = 500
_PHOTOGRAPH_SIZE = (640, 640)  # at most
_ON_PHOTOGRAPHS = 0.75  # the other backdrops stay drawn, so that a handful of photographs is not learnt by heart
_SPLIT_CYCLE = ["train"] * 8 + ["val", "test"]


def synth(
    cards: str | Path,
    out: str | Path,
    count: int | None = None,
    seed: int = 0,
    *,
    backgrounds: str | Path | None = None,
    turn: float = 20,
    smallest: float = SMALLEST,
    reporter: Reporter = SILENT,
) -> Dataset:
    """Draw labelled scenes of printed cards, signs or logos, and save them as a YOLO data set.

    A tenth of the scenes go to "val", and a tenth to "test". `out` also gets cards.pdf, to print and cut out.

    Args:
        cards: A folder with a picture for each class, such as stop.png, or with a folder of pictures for each.
        out: A new or empty folder. It appears whole or not at all.
        count: How many scenes. By default there are 200 for each class, and at least 1,000.
        seed: Another seed gives other scenes.
        backgrounds: A folder of your own photographs to put the cards on. They must not show the cards.
        turn: The most degrees that a card is turned. Use 180 for cards that lie any way round, but never for arrows.
        smallest: How many pixels long the farthest cards are in the 320x240 frame, from 8 to 180.
        reporter: Hears of the progress.

    Returns:
        The data set.

    Raises:
        KpukitError: If the pictures cannot be used, a number is out of range, or `out` holds anything or is inside a
            folder that is read.

    Example:
        >>> scenes = kpukit.synth("cards", "scenes", backgrounds="room")
        >>> kpukit.train(scenes.root)
    """
    cards, out = Path(cards), Path(out)
    backgrounds = None if backgrounds is None else Path(backgrounds)
    check_outside(out, cards, backgrounds or cards)
    artwork = read_artwork(cards)
    if count is None:
        count = max(1000, 200 * len(artwork))
    _check_numbers(count, seed, turn, smallest)

    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    with whole_folder(out) as scratch, reporter.task("Drawing scenes", count) as advance:
        photographs = _read_photographs(backgrounds, reporter) if backgrounds else []
        for split in SPLITS:
            (scratch / yolo.picture_folder(split)).mkdir(parents=True)
        for index in range(count):
            rng = np.random.default_rng([seed, index])
            backdrops = photographs if rng.random() < _ON_PHOTOGRAPHS else []
            scene = draw_scene(artwork, rng, backdrops, turn, smallest=smallest)
            quality = int(rng.integers(65, 95))

            split = _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)]
            path = scratch / yolo.picture_folder(split) / f"scene_{index:05d}.jpg"
            path.write_bytes(encode_jpeg(scene.picture, quality))
            splits[split].append(Sample(path, FRAME_SIZE, scene.xyxy, scene.classes))
            advance(index + 1)
        dataset = Dataset("detector", "yolo", scratch, tuple(artwork), splits)
        yolo.write(dataset, scratch)
        write_sheet(artwork, scratch / SHEET)
    return dataset.moved_to(out)


def _check_numbers(count: int, seed: int, turn: float, smallest: float) -> None:
    if count < len(_SPLIT_CYCLE):
        raise KpukitError(f"{count} scenes are too few to split into train, val and test. Ask for at least 10.")
    if seed < 0:
        raise KpukitError(f"`seed` is {seed}. Give a whole number from 0.")
    if not 0 <= turn <= 180:
        raise KpukitError(f"`turn` is {turn}. Give from 0 to 180 degrees.")
    if not 8 <= smallest <= LARGEST:
        raise KpukitError(f"`smallest` is {smallest}. Give from 8 to {LARGEST} pixels.")


def _read_photographs(folder: Path, reporter: Reporter) -> list[Picture]:
    paths = pictures_under(folder) if folder.is_dir() else []
    if not paths:
        raise KpukitError(f"{folder} is not a folder of pictures. Give photographs of the place, without the cards.")
    if len(paths) > MAX_PHOTOGRAPHS:
        reporter.say(f"Using {MAX_PHOTOGRAPHS} of the {len(paths):,} backgrounds, evenly spaced.")
        paths = [paths[index * len(paths) // MAX_PHOTOGRAPHS] for index in range(MAX_PHOTOGRAPHS)]
    photographs = []
    for path in paths:
        image = Image.fromarray(read_picture(path, _PHOTOGRAPH_SIZE))
        image.thumbnail(_PHOTOGRAPH_SIZE)
        photographs.append(np.asarray(image))
    return photographs
