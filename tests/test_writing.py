"""The one rule for writing, on its own and in each command."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from kpukit import KpukitError, load_dataset
from kpukit.core import files
from kpukit.core.files import Outputs, locked, numbered_folder, outputs_in, whole_folder
from kpukit.device.kfpkg import pack_model
from kpukit.device.models import read_model
from support.datasets import voc, voc_object, write_files
from support.models import classifier, detector, squares

RED = Image.fromarray(squares(("red", 32, 48)))
SIMULATE = "simulate --model m.kmodel --save out --source "


@pytest.fixture
def kpukit(run_cli, tmp_path, monkeypatch):
    """Run a command line in a folder with two models, two pictures, cards and a data set."""
    monkeypatch.chdir(tmp_path)
    given = {"m.kmodel": detector(), "other.kmodel": classifier(), "in/a.png": RED, "in/b.png": RED}
    labelled = {f"data/{name}.jpg": None for name in "ab"} | {f"data/{name}.xml": voc(voc_object()) for name in "ab"}
    write_files(tmp_path, given | labelled | {"cards/stop.png": None})
    return lambda line: run_cli(*line.split())


def contents(folder="."):
    return {path.as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def visible(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*"))


REPEATABLE = [
    ("predict m.kmodel in --save out", "out/b.png"),
    ("card m.kmodel --threshold 0.7 --out x.kmodel", "x.kmodel"),
    ("pack m.kmodel --out x.kfpkg", "x.kfpkg"),
    ("check data --sheet x.jpg", "x.jpg"),
    (SIMULATE + "in", "out/0002_b.png"),
]
ONCE = [
    ("predict m.kmodel clip.avi --save out", "out/clip_00007.jpg"),
    ("virtual-board --save-flash x.bin", "x.bin"),
    ("convert data out --to voc", "out/classes.txt"),
    ("synth cards out --count 10", "out/cards.pdf"),
    ("demo --out out", "out/cards/stop.png"),
    ("demo --out out", "out/lcd.gif"),
    ("demo --out out", "out/main.py"),
]


@pytest.mark.parametrize(("line", "target"), REPEATABLE + ONCE)
def test_a_users_file_in_the_way_stops_the_command_before_it_writes_anything(kpukit, tmp_path, line, target):
    write_files(tmp_path, {target: b"my own", "clip.avi": b""})
    before = contents()
    result = kpukit(line)
    assert (result.exit_code, "already exists" in result.stderr) == (1, True)
    assert contents() == before


@pytest.mark.parametrize(("line", "target"), REPEATABLE)
def test_a_command_replaces_its_own_file_until_the_user_changes_it(kpukit, line, target):
    assert [kpukit(line).exit_code for _ in range(2)] == [0, 0]
    Path(target).write_bytes(b"edited")
    assert (kpukit(line).exit_code, Path(target).read_bytes()) == (1, b"edited")


@pytest.mark.parametrize(("line", "target"), REPEATABLE[:3])
def test_overwrite_replaces_the_file_in_the_way(kpukit, tmp_path, line, target):
    kpukit(line)
    wanted = Path(target).read_bytes()
    Path(target).write_bytes(b"my own")
    assert (kpukit(f"{line} --overwrite").exit_code, Path(target).read_bytes()) == (0, wanted)


@pytest.mark.parametrize("line", ["card {} --threshold 0.7 --out x.kmodel", "pack {} --out x.kfpkg"])
def test_a_model_is_replaced_only_by_the_command_that_made_it(kpukit, line):
    out = line.split()[-1]
    kpukit(line.format("m.kmodel"))
    assert (kpukit(line.format("other.kmodel")).exit_code, read_model(out).card.task) == (1, "detector")
    Path("m.kmodel").write_bytes(classifier())
    assert (kpukit(line.format("m.kmodel")).exit_code, read_model(out).card.task) == (0, "classifier")


def test_a_file_with_no_receipt_is_replaced_if_it_has_the_same_weights(kpukit):
    Path("x.kfpkg").write_bytes(pack_model(detector()))
    kpukit("card m.kmodel --threshold 0.75 --out m.kmodel")
    kpukit("pack m.kmodel --out x.kfpkg")
    assert read_model("x.kfpkg").card.threshold == 0.75


def test_predict_saves_no_new_class_into_the_data_that_it_reads(kpukit, tmp_path):
    write_files(tmp_path, {"pets/cat/1.png": RED, "pets/dog/2.png": RED})
    assert "is inside" in kpukit("predict m.kmodel pets --save pets/out").stderr
    assert load_dataset("pets").labels == ("cat", "dog")


@pytest.mark.parametrize(
    "line",
    [
        "predict m.kmodel pets/cat --save pets/out",
        "predict m.kmodel in --save pets/cat",
        "simulate --model m.kmodel --source in --save pets/out",
        "check pets --sheet pets/out/sheet.jpg",
    ],
)
def test_results_saved_among_classes_are_not_read_as_data(kpukit, tmp_path, line):
    write_files(tmp_path, {"pets/cat/1.png": RED, "pets/dog/2.png": RED})
    assert kpukit(line).exit_code == 0
    dataset = load_dataset("pets")
    assert (dataset.labels, len(dataset.samples)) == (("cat", "dog"), 2)


def test_a_failed_simulation_lets_go_of_its_folder(kpukit):
    failed = kpukit(SIMULATE + "m.kmodel")
    assert (failed.exit_code, kpukit(SIMULATE + "in").exit_code) == (1, 0)


def test_simulate_keeps_only_its_last_run_and_the_users_files(kpukit, tmp_path):
    script = "open('/sd/a.txt', 'w').write('x')\nopen('/flash/b.txt', 'w').write('x')\n"
    write_files(tmp_path, {"script/main.py": script, "out/notes.txt": "mine", "out/sd/photo.png": RED})
    kpukit("simulate script/main.py --save out")
    assert {"sd/a.txt", "flash/b.txt"} < set(visible("out"))
    kpukit(SIMULATE + "in")
    kpukit(SIMULATE + "in/b.png")
    assert visible("out") == ["0001_b.png", "notes.txt", "sd", "sd/photo.png"]


@pytest.mark.parametrize("source", ["out", "m.kmodel"])
def test_a_simulation_that_cannot_run_leaves_the_last_one(kpukit, source):
    kpukit(SIMULATE + "in")
    assert (kpukit(SIMULATE + source).exit_code, visible("out")) == (1, ["0001_a.png", "0002_b.png"])


@pytest.mark.parametrize("line", ["convert data out --to yolo", "synth cards out --count 10"])
def test_a_killed_job_leaves_nothing_that_loads_and_the_next_clears_up(kpukit, line):
    before = set(os.listdir())
    dying = (
        "import os, sys; from kpukit.cli import cli; from kpukit.data.formats import yolo; write = yolo.write_text\n"
        "yolo.write_text = lambda *args: (write(*args), os._exit(9))\n"  # as with SIGKILL, no handler runs
        "cli(sys.argv[1:])"
    )
    assert subprocess.run([sys.executable, "-c", dying, *line.split()], check=False).returncode == 9
    [left] = set(os.listdir()) - before
    assert list(Path(left).rglob("*.txt"))
    assert len(load_dataset(".").samples) == 2
    with pytest.raises(KpukitError, match="no pictures"):
        load_dataset(left)
    assert kpukit(line).exit_code == 0
    assert set(os.listdir()) - before == {"out"}


def test_the_folder_that_the_user_is_in_is_filled_and_not_swapped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with whole_folder(Path()) as scratch:
        (scratch / "a").touch()
    assert os.listdir() == ["a"]


def test_a_file_that_appears_while_a_folder_is_filled_is_kept(tmp_path):
    with pytest.raises(KpukitError, match="already exists"), whole_folder(tmp_path / "out"):
        write_files(tmp_path, {"out/mine": "x"})
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "mine"]


def test_jobs_that_start_together_get_different_folders(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        claimed = {folder.name for folder in pool.map(lambda _: numbered_folder(tmp_path / "runs", "a"), range(8))}
    assert claimed == {"a", *(f"a-{number}" for number in range(2, 9))}


@pytest.mark.parametrize("hold", [locked, whole_folder])
def test_a_folder_has_one_writer_at_a_time(tmp_path, hold):
    with hold(tmp_path / "out"), pytest.raises(KpukitError, match="Another kpukit"), hold(tmp_path / "out"):
        pass
    with hold(tmp_path / "out"):
        pass
    assert not list(tmp_path.rglob(".*"))


def test_receipts_do_not_pile_up(tmp_path):
    Outputs(tmp_path, "other job").write("kept", b"made once")
    for number in range(300):
        Outputs(tmp_path, "job").write("a", b"%d" % number)
    assert len(files.receipts_file(tmp_path).read_text().splitlines()) < 110
    assert outputs_in(tmp_path) == {"a", "kept"}


def test_the_receipts_of_a_long_unused_folder_go(tmp_path):
    for name in ("unused", "read"):
        Outputs(tmp_path / name, "job").write("a", b"made")
    for name in ("unused", "read"):
        os.utime(files.receipts_file(tmp_path / name), (0, 0))
    outputs_in(tmp_path / "read")
    Outputs(tmp_path / "new", "job").write("a", b"made")
    assert (outputs_in(tmp_path / "unused"), outputs_in(tmp_path / "read")) == (set(), {"a"})


def test_a_damaged_receipt_proves_nothing_and_spoils_no_other(tmp_path):
    write_files(tmp_path, {"a": "mine"})
    files.write_atomically(files.receipts_file(tmp_path), b'\xff\n["a"]\n[1, 2, 3]\n')
    Outputs(tmp_path, "job").write("b", b"made")
    assert outputs_in(tmp_path) == {"b"}
    Outputs(tmp_path, "job").clear()
    assert visible(tmp_path) == ["a"]
