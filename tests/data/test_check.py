import json

import pytest
from PIL import Image

import kpukit
from kpukit.media.draw import class_colour
from kpukit.media.pictures import read_picture
from support.datasets import pattern, voc, voc_object, write_files

XML = voc(voc_object())


def test_figures(tmp_path, run_cli):
    files = {"train/a.jpg": None, "train/a.xml": voc(voc_object(), voc_object()), "train/b.jpg": None}
    files |= {"train/b.xml": voc(), "val/c.jpg": None, "val/c.xml": XML}
    found = json.loads(run_cli("check", write_files(tmp_path, files), "--json").stdout)
    size = [160, 80]  # 100x50 in a picture 200 wide
    assert found == {
        "task": "detector",
        "format": "voc",
        "labels": ["cat"],
        "images": 3,
        "boxes": 3,
        "splits": {
            "train": {"images": 2, "boxes": 2, "backgrounds": 1},
            "val": {"images": 1, "boxes": 1, "backgrounds": 0},
        },
        "classes": [
            {
                "label": "cat",
                "counts": {"train": 2, "val": 1},
                "box_size": {"smallest": size, "median": size, "largest": size},
            }
        ],
        "unreviewed": 0,
        "problems": [],
    }
    assert "160x80" in run_cli("check", tmp_path).stdout


def test_every_fault_is_listed(tmp_path, run_cli):
    whole = (write_files(tmp_path, {"train/a.png": pattern(50)}) / "train/a.png").read_bytes()
    changed = pattern(50)
    changed.paste("white", (90, 40, 110, 60))
    files = {
        "train/a.xml": voc(
            voc_object("red cup"), voc_object("Red_Cup", (5, 5, 7, 7)), voc_object("red cup", (5, 5, 5, 5))
        ),
        "train/damaged.png": whole[:100] + bytes(200) + whole[300:],
        "val/resized.jpg": pattern(50).resize((400, 200)),
        "val/changed.png": changed,
    }
    files |= {
        f"{name}.xml": voc(voc_object("red cup"), size=None) for name in ("train/damaged", "val/resized", "val/changed")
    }
    found = json.loads(run_cli("check", write_files(tmp_path, files), "--json").stdout)
    assert found["images"] == 3
    assert [(problem["kind"], problem["path"]) for problem in found["problems"]] == [
        ("empty-box", "train/a.xml"),
        ("similar-labels", None),
        ("unreadable", "train/damaged.png"),
        ("missing-class", None),
        ("tiny-boxes", None),
        ("duplicate", "val/resized.jpg"),
    ]


@pytest.mark.parametrize(
    ("name", "brighter", "is_duplicate"), [("pawn", 10, True), ("rook", 10, False), ("rook", 0, True)]
)
def test_another_thing_before_a_fixed_camera_is_no_duplicate(tmp_path, name, brighter, is_duplicate):
    other = pattern(50)
    other.paste(other.crop((90, 40, 110, 60)).point(lambda level: level + brighter), (90, 40))
    files = {"train/a.png": pattern(50), "train/a.xml": voc(voc_object("pawn"))}
    files |= {"val/b.png": other, "val/b.xml": voc(voc_object(name))}
    problems = kpukit.check(write_files(tmp_path, files)).problems
    assert ("duplicate" in {problem.kind for problem in problems}) == is_duplicate


def test_long_lists_are_cut_short_unless_asked(tmp_path, run_cli):
    write_files(tmp_path, {"a.xml": XML} | {f"{name}.jpg": None for name in "abcdefgh"})
    assert "and 6 more" in run_cli("check", tmp_path).stdout
    assert run_cli("check", tmp_path, "--all").stdout.count("no label file") == 7


def test_a_classifier_and_its_sheet(tmp_path, run_cli):
    data = write_files(tmp_path / "in", {"[red]cup/a.jpg": None, "pen/a.jpg": None})
    result = run_cli("check", data, "--sheet", tmp_path / "sheet.jpg")
    assert "for a classifier" in result.stdout
    assert "[red]cup" in result.stdout
    assert read_picture(tmp_path / "sheet.jpg").shape[1] >= 640


def test_the_sheet_shows_boxes_where_the_camera_would(tmp_path, run_cli):
    data = write_files(tmp_path / "in", {"a.png": Image.new("RGB", (200, 100)), "a.xml": XML})
    run_cli("check", data, "--sheet", tmp_path / "sheet.png")
    sheet = read_picture(tmp_path / "sheet.png")
    assert tuple(sheet[100, 32]) == tuple(sheet[135, 100]) == class_colour(0)


@pytest.mark.parametrize("name", ["sheet.jpg", "sheet.png"])
def test_checking_again_redraws_the_sheet(tmp_path, run_cli, name):
    data = write_files(tmp_path / "in", {"a.jpg": None, "a.xml": XML})
    run_cli("check", data, "--sheet", tmp_path / name)
    run_cli("check", write_files(data, {"b.jpg": None, "b.xml": XML}), "--sheet", tmp_path / name)
    assert read_picture(tmp_path / name).shape[1] >= 640


@pytest.mark.parametrize(("name", "message"), [("a.jpg", "already exists"), ("sheet.txt", ".jpg or .png")])
def test_the_sheet_replaces_no_other_file(tmp_path, run_cli, name, message):
    result = run_cli("check", write_files(tmp_path, {"a.jpg": None, "a.xml": XML}), "--sheet", tmp_path / name)
    assert (result.exit_code, message in result.stderr) == (1, True)


def test_the_job_gives_a_typed_report(tmp_path):
    data = write_files(tmp_path / "in", {"a.jpg": None, "a.xml": XML, "b.jpg": None})
    report = kpukit.check(str(data), sheet=str(tmp_path / "sheet.png"))
    assert report.splits == {"train": kpukit.SplitSummary(images=1, boxes=1, backgrounds=0)}
    assert report.classes == (kpukit.ClassSummary("cat", {"train": 1}, kpukit.BoxSizes(*[(160, 80)] * 3)),)
    assert repr(report) == "<DataReport: 1 picture (1 train) with 1 box, 1 problem>"
    assert (tmp_path / "sheet.png").is_file()


def test_a_problem_names_an_argument_in_python_and_a_flag_on_the_command_line(tmp_path, run_cli):
    write_files(tmp_path, {"a.jpg": None, "a.xml": XML, "b.jpg": None})
    assert "`unlabelled_as_background=True`" in kpukit.check(tmp_path).problems[0].message
    assert "use --unlabelled-as-background if" in run_cli("check", tmp_path).stdout
    assert "use --unlabelled-as-background if" in run_cli("check", tmp_path, "--json").stdout
