"""Each form that a labelling tool saves gives the right boxes."""

import json
import math

import pytest

from kpukit import KpukitError
from kpukit.data.load import load_dataset
from support.datasets import BOX, YOLO_ROW, boxes_of, coco, kinds, labelme, stems, voc, voc_object, write_files

CAT = ("cat", *BOX)
XML = voc(voc_object())
NAMES = {"classes.txt": "cat\ndog\n"}


def rotated(angle):
    box = f"<cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>{angle}</angle>"
    return f"<object><type>robndbox</type><name>ship</name><robndbox>{box}</robndbox></object>"


def as_windows_saves(text):
    return ("\ufeff\n" + text + "\n\n").replace("\n", "\r\n")


SAME_BOX = {
    "voc beside": {"a.jpg": None, "a.xml": XML},
    "voc in any folders": {"photos/a.jpg": None, "my boxes/a.xml": XML},
    "voc upper case": {"A.JPG": None, "a.XML": XML},
    "voc wrong filename": {"b.png": None, "b.xml": XML},
    "voc renamed": {"a.jpg": None, "1.xml": voc(voc_object(), filename="C:\\Users\\me\\a.jpg")},
    "voc named with the picture's suffix": {"a.jpg": None, "a.jpg.xml": XML},
    **{
        f"yolo row {row}": {"a.jpg": None, "a.txt": row, "classes.txt": "cat"}
        for row in ("0,.35,.35,.5,.5", "0, 0.35, 0.35, 0.5, 0.5,", "0;0,35;0,35;0,5;0,5", "0\t0,35 0,35 0,5 0,5")
    },
    "yolo for a heic and its copy": {"a.HEIC": None, "a.jpg": None, "a.txt": YOLO_ROW, "classes.txt": "cat"},
    "voc size zero": {"a.jpg": None, "a.xml": voc(voc_object(), size=(0, 0))},
    "voc no size": {"a.jpg": None, "a.xml": voc(voc_object(), size=None)},
    "voc decimals": {"a.jpg": None, "a.xml": voc(voc_object(" cat\n", ("20.0", " 10 ", "1.2e2", "60.00")))},
    "voc swapped corners": {"a.jpg": None, "a.xml": voc(voc_object(box=(120, 60, 20, 10)))},
    "voc parts": {"a.jpg": None, "a.xml": voc(voc_object(extra=voc_object("ear").replace("object", "part")))},
    "voc from Windows": {"a.jpg": None, "a.xml": as_windows_saves(XML)},
    "voc non-ASCII, composed either way": {"猫 é.jpg": None, "猫 e\u0301.xml": XML},
    "voc among clutter": {
        "a.jpg": None,
        "a.xml": XML,
        "__MACOSX/._a.xml": b"\0\5",
        "._a.jpg": b"\0\5",
        "Thumbs.db": b"\0",
        "SegmentationClass/a.png": None,
        "project.xml": "<project/>",
        "README.txt": "About",
    },
    "yolo classes.txt": {"a.jpg": None, "a.txt": YOLO_ROW, **NAMES},
    "yolo classes.names": {"images/a.jpg": None, "labels/a.txt": YOLO_ROW, "classes.names": "cat"},
    "yolo names as a list": {"a.jpg": None, "a.txt": YOLO_ROW, "data.yaml": "names: [cat]"},
    "yolo names as a map": {"a.jpg": None, "a.txt": "3" + YOLO_ROW[1:], "pets.yml": "names:\n  3: cat\n  0: dog"},
    "yolo from Windows": {"a.jpg": None, "a.txt": as_windows_saves(YOLO_ROW), "classes.txt": as_windows_saves("cat")},
    "yolo yaml from Windows": {"a.jpg": None, "a.txt": YOLO_ROW, "pets.yaml": "\ufeffnames: [cat]\r\n"},
    "yolo with a score": {"a.jpg": None, "a.txt": "0.0\t0.35 0.35 0.5 0.5 0.91", **NAMES},
    "yolo polygon": {"a.jpg": None, "a.txt": "0 0.1 0.1 0.6 0.3 0.2 0.6", **NAMES},
    "yolo upright oriented": {"a.jpg": None, "a.txt": "0 .1 .1 .6 .1 .6 .6 .1 .6", **NAMES},
    "yolo pose": {"a.jpg": None, "a.txt": "0 .35 .35 .5 .5 .9 .9 2", "data.yaml": "names: [cat]\nkpt_shape: [1, 3]"},
    "yolo picture called test": {"test.jpg": None, "test.txt": YOLO_ROW, **NAMES},
    "coco from CVAT": {"images/default/a.jpg": None, "annotations/instances_default.json": coco()},
    "coco Windows path": {"x/a.jpg": None, "all.json": coco(names=["D:\\set\\x\\a.jpg"])},
    "coco from Windows": {"a.jpg": None, "all.json": as_windows_saves(json.dumps(coco(), indent=1))},
    "coco only polygons": {
        "a.jpg": None,
        "all.json": coco([{"bbox": [], "segmentation": [[20, 10, 120, 15, 50, 60]]}]),
    },
    "coco beside captions": {
        "a.jpg": None,
        "all.json": coco(),
        "a_captions.json": coco() | {"annotations": [{"caption": ""}]},
    },
    "labelme": {"a.jpg": None, "a.json": labelme({})},
    "labelme dragged backwards": {"a.jpg": None, "a.json": labelme({"points": [[120, 10], [20, 60]]})},
    "labelme elsewhere": {"pics/a.jpg": None, "out/1.json": labelme({}, path="..\\pics\\a.jpg")},
    "labelme parts of one object": {
        "a.jpg": None,
        "a.json": labelme(
            {"shape_type": "polygon", "group_id": 0, "points": [[20, 10], [30, 10], [25, 20]]},
            {"shape_type": "polygon", "group_id": 0, "points": [[120, 60], [90, 50], [99, 40]]},
        ),
    },
}


@pytest.mark.parametrize("form", SAME_BOX)
def test_every_form_gives_the_clean_files_box(tmp_path, form):
    dataset = load_dataset(write_files(tmp_path, SAME_BOX[form]))
    assert (dataset.format, boxes_of(dataset), dataset.problems) == (form.split()[0], [CAT], ())


@pytest.mark.parametrize(
    ("files", "boxes", "noted"),
    [
        ({"a.xml": voc(voc_object(box=(-5, -1, 250, 101)))}, [("cat", 0, 0, 200, 100)], []),
        ({"a.xml": voc(voc_object("猫", (1.5, 2.25, 9, 9)))}, [("猫", 1.5, 2.25, 9, 9)], []),
        ({"a.xml": voc(voc_object("big\xa0cat"))}, [("big cat", *BOX)], []),
        ({"a.xml": voc(voc_object(), voc_object(box=(5, 5, 5, 9)))}, [CAT], ["empty-box"]),
        ({"a.xml": voc(voc_object(), rotated(math.pi / 2))}, [CAT, ("ship", 90, 20, 110, 80)], []),
        ({"a.xml": voc(rotated(math.pi * 5 / 6))}, [("ship", 69.02, 26.34, 130.98, 73.66)], ["rotated-box"]),
        ({"a.xml": voc(voc_object(), size=(640, 480))}, [CAT], ["wrong-size"]),
        ({"a.xml": voc(voc_object(), size=(400, 200))}, [CAT], ["wrong-size"]),
        ({"a.xml": voc(voc_object(box=(80, 40, 480, 240)), size=(800, 400))}, [CAT], ["wrong-size"]),
        ({"a.txt": "0 .1 .3 .3 .1 .6 .4 .4 .6", **NAMES}, [CAT], ["rotated-box"]),
        ({"a.txt": "7" + YOLO_ROW[1:]}, [("7", *BOX)], ["no-names"]),
        ({"a.txt": YOLO_ROW, "data.yaml": "names: [no, 010]"}, [("no", *BOX)], []),
        ({"all.json": coco([{"attributes": {"rotation": 45}}])}, [("cat", 16.97, 0, 123.03, 88.03)], ["rotated-box"]),
        ({"all.json": coco([{}, {"image_id": 9}])}, [CAT], ["missing-picture"]),
        ({"a.json": labelme({"shape_type": "circle", "points": [[50, 50], [53, 54]]})}, [("cat", 45, 45, 55, 55)], []),
        ({"a.json": labelme({}, {"shape_type": "point", "points": [[5, 5]]})}, [CAT], ["not-a-box"]),
        ({"a.xml": XML, "a.txt": YOLO_ROW, **NAMES}, [CAT], ["labelled-twice"]),
    ],
)
def test_boxes_and_their_problems(tmp_path, files, boxes, noted):
    dataset = load_dataset(write_files(tmp_path, {"a.jpg": None, **files}))
    assert (boxes_of(dataset), kinds(dataset)) == (boxes, noted)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.xml", XML[:60], "not valid XML"),
        ("b.xml", voc(voc_object("汽车")).encode("gbk"), "汽车"),
        ("b.xml", voc(voc_object(box=("1,5", 2, 9, 9))), "<xmin> is '1,5'"),
        ("b.xml", voc(voc_object(box=("nan", 2, 9, 9))), "not a number"),
        ("b.xml", voc(voc_object(box=(0.1, 0.1, 0.6, 0.6))), "fractions"),
        ("b.xml", voc(voc_object(box=(300, 5, 320, 9))), "none of its boxes"),
        ("b.xml", voc(voc_object(box=(5, 5, 90, 190)), size=(100, 200)), "do not fit"),
        ("b.xml", voc(voc_object("")), "no name"),
        ("b.txt", YOLO_ROW + "0 70 35 100 50", "line 2: 100 looks like pixels"),
        ("b.txt", "2 .5 .5 .1 .1", "class 2 has no name"),
        ("b.txt", "0 .5 .5 .1", "a row must be"),
        ("b.json", "[" * 100_000, "not valid JSON"),
        ("b.json", labelme({"points": [1, 2]}), "points are not"),
        ("b.json", labelme({"label": "a\x1b[2Jb"}), "printable"),
        ("all.json", coco([{"category_id": 5}], names=["b.jpg"]), "category_id 5"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_faulty_label_file_costs_its_picture_and_is_named(tmp_path, name, content, cause):
    write_files(tmp_path, {"a.jpg": None, "a.txt": YOLO_ROW, "b.jpg": None, name: content, **NAMES})
    dataset = load_dataset(tmp_path, unlabelled_as_background=True)
    assert stems(dataset) == {"train": ["a"]}
    assert [p.path.name for p in dataset.problems if cause in p.message] == [name]


def test_one_overflowing_file_shows_that_all_of_its_size_were_shrunk(tmp_path):
    large, small = (voc(voc_object(box=box), size=(800, 400)) for box in ((80, 40, 480, 240), (4, 4, 40, 40)))
    dataset = load_dataset(write_files(tmp_path, {"a.jpg": None, "a.xml": large, "b.jpg": None, "b.xml": small}))
    assert boxes_of(dataset) == [CAT, ("cat", 1, 1, 10, 10)]


@pytest.mark.parametrize(
    "labels",
    [
        {"a.xml": voc(voc_object(), voc_object(extra="<difficult>1</difficult>"))},
        {"all.json": coco([{}, {"iscrowd": 1}])},
    ],
)
def test_difficult_boxes_and_crowds_are_marked(tmp_path, labels):
    dataset = load_dataset(write_files(tmp_path, {"a.jpg": None, **labels}))
    assert dataset.splits["train"][0].ignored.tolist() == [False, True]


@pytest.mark.parametrize(("used", "labels"), [(7, ("dog", "cat")), (0, ("pets", "dog", "cat"))])
def test_coco_ids_may_have_gaps_and_category_0_counts_only_if_used(tmp_path, used, labels):
    categories = [(7, "cat"), (0, "pets"), (2, "dog")]
    dataset = load_dataset(write_files(tmp_path, {"a.jpg": None, "x.json": coco([{"category_id": used}], categories)}))
    assert (dataset.labels, boxes_of(dataset)) == (labels, [(dict(categories)[used], *BOX)])


def test_each_folder_may_have_its_own_class_order(tmp_path):
    files = {f"{folder}/a.{kind}": text for folder in "xy" for kind, text in (("jpg", None), ("txt", YOLO_ROW))}
    dataset = load_dataset(write_files(tmp_path, files | {"x/classes.txt": "cat\ndog", "y/classes.txt": "dog\ncat"}))
    assert boxes_of(dataset) == [CAT, ("dog", *BOX)]


def test_formats_may_be_mixed(tmp_path):
    dataset = load_dataset(write_files(tmp_path, {"a.jpg": None, "a.xml": XML, "b.jpg": None, "b.json": labelme({})}))
    assert (dataset.format, boxes_of(dataset)) == ("voc+labelme", [CAT, CAT])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "holds no pictures"),
        ({"a.jpg": None}, "kpukit label"),
        ({"images/train/a.jpg": None, "images/val/b.jpg": None}, "no usable labels"),
        ({"a.jpg": None, "a.xml": XML[:60]}, "a.xml: a.jpg was left out"),
        ({"a.jpg": None, "a.xml": ""}, "a.xml is an empty file"),
        ({"a.jpg": None, "a.png": None, "a.txt": YOLO_ROW}, "could be for a.jpg or a.png"),
        ({"a.jpg": None, "all.json": json.dumps(coco())[:-9]}, "all.json cannot be read as COCO"),
        ({"a.jpg": None, "_annotations.coco.json": ""}, "coco.json cannot be read as COCO"),
        ({"a.jpg": None, "data.yaml": "names: [cat"}, "data.yaml cannot be read"),
        ({"a.jpg": None, "data.yaml": "names: " + "[" * 5000}, "data.yaml cannot be read"),
        ({"a.jpg": None, "x/data.yaml": "names: [a]", "y/data.yaml": "names: [b]"}, "Give the one to use"),
        ({"a.jpg": None, "a.xml": '<!DOCTYPE x [<!ENTITY a "aa">]>' + XML}, "declares XML entities"),
        ({"a.jpg": None, "a.xml": '<!DOCTYPE x [<!ENTITY a SYSTEM "a.jpg">]>' + XML}, "declares XML entities"),
    ],
)
def test_unusable_data_gets_a_message(tmp_path, files, message):
    with pytest.raises(KpukitError, match=message):
        load_dataset(write_files(tmp_path, files))


@pytest.mark.parametrize("truth", [{"truth.json": coco()}, {"a.txt": YOLO_ROW, "classes.txt": "cat"}])
def test_saved_predictions_give_way_to_labels(tmp_path, truth):
    guesses = {"a.jpg": None, "guesses.json": coco([{"bbox": [1, 1, 9, 9], "score": 0.4}])}
    assert boxes_of(load_dataset(write_files(tmp_path, guesses))) == [("cat", 1, 1, 10, 10)]
    assert boxes_of(load_dataset(write_files(tmp_path, truth))) == [CAT]
