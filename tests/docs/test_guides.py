"""Types each guide's commands at a virtual board, and checks the pages against the product."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from kpukit.api import label
from kpukit.data.synth.signs import draw_signs
from kpukit.labelling import cache, search
from kpukit.media.pictures import read_picture, write_picture
from kpukit.training import loop
from support.board import be_patient, virtual_board
from support.datasets import labelme, write_files
from support.finder import DiscFinder
from support.models import squares
from support.scenes import backdrop, detection_set
from support.scripts import firmware_fixture, on_both  # noqa: F401
from support.server import mirror

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("[fm]*/*.md")]

# Later options win, so these only make each command brief.
BRIEFLY = {
    "train": ["--epochs", "2", "--size", "s", "--img", "80x60", "--weights", "none"],
    "synth": ["--count", "20"],
    "collect": ["--count", "4", "--every", "0", "--no-preview"],
    "monitor": ["--frames", "2", "--timeout", "120"],
}


@pytest.fixture
def follow(run_cli, tmp_path, monkeypatch):
    """Run a guide's commands in a scratch folder, and give all that they printed."""
    monkeypatch.chdir(tmp_path)
    be_patient(monkeypatch)

    def run(line):
        name, *arguments = shlex.split(line, comments=True)[1:]
        briefly = BRIEFLY.get(name, [])[: -2 if "--weights" in arguments else None]
        interrupted = line.endswith("# interrupted")
        with monkeypatch.context() as patch:
            if interrupted:
                patch.setattr(loop, "_save", stop_after(loop._save))
            result = run_cli(name, *arguments, *briefly)
        assert result.exit_code == interrupted, f"{line}\n{result.output}"
        return result.output

    def follow(guide, pictures=None, firmware=None):
        lines = re.findall(r"^ *(kpukit [a-z]+ ?[^`\n]*)$", "".join(sh_blocks(ROOT / "docs/guides" / guide)), re.M)
        with virtual_board(pictures, firmware=firmware) as board:
            monkeypatch.setenv("KPUKIT_PORT", board.port)
            return "".join(map(run, lines))

    return follow


def sh_blocks(page):
    return re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)


def stop_after(function):
    def stop(*arguments):
        function(*arguments)
        raise KeyboardInterrupt

    return stop


def scenes(count):
    return [backdrop(np.random.default_rng(seed), (320, 240)) for seed in range(count)]


@on_both
def test_faces(follow, shared, firmware, monkeypatch):
    Path("photos").mkdir()
    shutil.copy(shared / "kmodels/astronaut.png", "photos")
    with mirror(monkeypatch, Path("cache").absolute(), (shared / "kmodels/face_model_at_0x300000.kfpkg").read_bytes()):
        assert re.search(r"face\W+95", follow("faces.md", [read_picture("photos/astronaut.png")], firmware))
    assert list(Path("lcd").glob("*astronaut.png"))


def test_cards(follow):
    draw_signs(Path("cards"))
    assert "The board is running runs/cards" in follow("cards.md", scenes(4))
    assert Path("runs/room/model.kmodel").is_file()


def test_dataset(follow):
    for seed, split in enumerate(("train", "valid", "test")):
        detection_set(Path("export", split), 10, seed=seed)
    shutil.make_archive("chess", "zip", "export")
    printed = follow("dataset.md")
    assert re.findall(r"Epoch \d", printed.partition("Resuming")[2]) == ["Epoch 2"]
    assert len(Path("seen.csv").read_text().splitlines()) >= 3


def test_robot(follow):
    video = cv2.VideoWriter("drive.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (320, 240))
    for picture in scenes(3):
        video.write(picture)
    video.release()
    assert "STOP" in follow("robot.md", scenes(12))
    assert len(list(Path("things").glob("*/*.jpg"))) == 12


def test_photos(follow, monkeypatch):
    def draw_some_boxes(folder, classes, reporter):
        for number in range(4):
            document = labelme({"label": "red ball", "points": [[32, 48], [48, 64]]}, path=f"{number}.jpg")
            write_files(folder, {f"{number}.json": document | {"imageWidth": 320, "imageHeight": 240}})

    monkeypatch.setattr(label, "_run_labelme", draw_some_boxes)
    monkeypatch.setattr(search, "open_finder", lambda *_: DiscFinder())
    monkeypatch.setattr(cache, "cache_dir", lambda: Path("cache"))
    for number, scene in enumerate(scenes(12)):
        write_picture(Path(f"photos/{number}.jpg"), np.maximum(scene, squares(("red", 32, 48))))
    assert "It learnt from 4 pictures that you labelled" in follow("photos.md")
    assert Path("runs/first/boxes.html").is_file()
    assert len(list(Path("checked").iterdir())) == 12


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/commands.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
