"""Files that could be misread give the right result, or a message that names the cause."""

import io
import json
import struct
import zipfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit import KpukitError
from kpukit.data import archive
from kpukit.data.formats import name_lists, yolo_rows
from kpukit.data.load import load_dataset
from support.datasets import (
    BOX,
    YOLO_ROW,
    boxes_of,
    coco,
    kinds,
    labelme,
    pattern,
    stems,
    voc,
    voc_object,
    write_files,
)

CAT, DOG = ("cat", *BOX), ("dog", *BOX)
XML = voc(voc_object())
NAMES = {"classes.txt": "cat\ndog"}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.delenv("KPUKIT_ENCODING", raising=False)
    monkeypatch.setenv("KPUKIT_CACHE", str(tmp_path / "cache"))
    return lambda files, **options: load_dataset(write_files(tmp_path / "data", files), **options)


def rows(*numbers):
    return {"a.jpg": None, "a.txt": "".join(f"{number}{YOLO_ROW[1:]}" for number in numbers)}


def said(dataset):
    return " ".join(problem.message for problem in dataset.problems)


@pytest.mark.parametrize(
    ("listed", "numbers"),
    [
        ("# my pets\ncat\ndog", (0, 1)),
        ("# 宠物\ncat\ndog".encode("gbk"), (0, 1)),
        ("cat\r\r\ndog\r\r\n", (0, 1)),
        ("cat\n\ndog", (0, 1)),
        ("cat\n\ndog", (0, 2)),
        ("__ignore__\n_background_\ncat\ndog", (0, 1)),
        ("__ignore__\n_background_\ncat\ndog", (1, 2)),
        ("__ignore__\n_background_\ncat\ndog", (2, 3)),
        ("cat, dog", (0, 1)),
        ("sep=;\r\ncat;dog\r\n", (0, 1)),
        ("```text\ncat\ndog\n```", (0, 1)),
        ("cat，dog", (0, 1)),
        ("cat,\ndog,\n", (0, 1)),
        ("labels = ['cat', \"dog\"]", (0, 1)),
        ("0 cat\n1 dog", (0, 1)),
        ("cat\r\ndog".encode("utf-16"), (0, 1)),
    ],
)
def test_class_lists(load, listed, numbers):
    dataset = load(rows(*numbers) | {"classes.txt": listed})
    assert (dataset.labels, boxes_of(dataset), dataset.problems) == (("cat", "dog"), [CAT, DOG], ())


@pytest.mark.parametrize("names", [("#", "#1"), ("tench, a fish", "cat"), ("1 euro", "2 euro"), ("кошка", "нож")])
def test_odd_names_stay_as_they_are(load, names):
    dataset = load(rows(0, 1) | {"classes.txt": "\n".join(names)})
    assert (dataset.labels, dataset.problems) == (names, ())


@given(st.lists(st.text("ab01 #,\"'[]_", min_size=1, max_size=5).map(str.strip).filter(bool), min_size=1, max_size=3))
def test_a_written_list_reads_back(tmp_path_factory, names):
    path = write_files(tmp_path_factory.getbasetemp() / "lists", {"names.txt": name_lists.text(names)}) / "names.txt"
    assert list(name_lists.read(path).values()) == names


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("cat\n\ndog\nowl", "class 2 could be 'owl' or 'dog', as the blank line"),
        ("café\nthé\nniño".encode("cp1252"), r"could have .*'café' \(cp1252\).*KPUKIT_ENCODING"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9", "Git LFS pointer"),
    ],
)
def test_a_class_list_in_doubt_is_not_guessed(load, listed, message):
    with pytest.raises(KpukitError, match=message):
        load(rows(0, 2) | {"classes.txt": listed})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "nc: 3\nnames: [cat, dog owl]"}, "`nc: 3`, but `names:` has 2"),
        ({"data.yaml": "names: [cat, dog]", "classes.txt": "dog\ncat"}, "class 0 'dog', but data.yaml calls it 'cat'"),
        ({"obj.names": "cat\ndog", "classes.txt": "dog\ncat"}, "class 0 'dog', but obj.names calls it 'cat'"),
    ],
)
def test_names_that_disagree(load, files, message):
    dataset = load(rows(0) | files)
    assert (boxes_of(dataset), kinds(dataset)) == ([CAT], ["names-disagree"])
    assert message in said(dataset)


def test_gbk_that_is_valid_utf8_too_is_pointed_out(load):
    assert "may be '石头', saved as GBK" in said(load(rows(0) | {"classes.txt": "石头".encode("gbk")}))


@pytest.mark.parametrize(
    ("text", "boxes", "reviewed"),
    [
        ("0 .35 .35 .5 .5 .2 .2 2", [CAT], True),
        ("0 .35 .35 .5 .5 .2 .2 2 0 0 0", [CAT], True),
        ("0 .8 .8 .2 .2 .75 .75 .85 .85", [("cat", 140, 70, 180, 90)], True),
        ("0 .35 .35 .5 .5 0.91", [CAT], False),
        ("0 0.91 .35 .35 .5 .5", [CAT], False),
        ("0 .35 .35 .5 .5 17", [CAT], True),
        ("0 .35 .35 .5 .5 1 .35 .35 .5 .5 0 .35 .35 .5 .5", [CAT, DOG, CAT], True),
        ("0 0.350000 0.350000 0.500000 0.5000001 0.350000 0.350000 0.500000 0.500000", [CAT, DOG], True),
    ],
)
def test_rows_with_more_than_a_box(load, text, boxes, reviewed):
    dataset = load({"a.jpg": None, "a.txt": text} | NAMES)
    assert (boxes_of(dataset), dataset.samples[0].reviewed, dataset.problems) == (boxes, reviewed, ())


def test_rows_that_fit_two_readings_are_told_of(load):
    assert "add `kpt_shape`" in said(load({"a.jpg": None, "a.txt": "0 .35 .35 .5 .5 .2 .2 .4 .3 .3 .4"} | NAMES))


@given(st.lists(st.tuples(st.integers(0, 120), *[st.floats(0.3, 0.6).map(lambda x: round(x, 6))] * 4), max_size=5))
def test_rows_with_no_line_breaks_are_parted(boxes):
    for gap in ("", " "):
        line = gap.join("{} {:.6f} {:.6f} {:.6f} {:.6f}".format(*box) for box in boxes)
        assert [(row.class_number, *row.values) for row in yolo_rows.parse([line])] == boxes


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.txt", "0 0.7 0.7 0.1 0.21 0.2 0.8 0.3 0.1", "run together"),
        ("b.txt", "0 .35 .35 .5 .5 1.57", "neither a score nor an id"),
        ("b.xml", XML.replace("object", "item"), "a box in <item>"),
        ("b.xml", XML.replace("bndbox", "box"), "has no <bndbox>"),
    ],
)
def test_labels_that_are_not_understood_are_no_background(load, name, content, cause):
    dataset = load(rows(0, 1) | NAMES | {"b.jpg": None, name: content})
    assert stems(dataset) == {"train": ["a"]}
    assert cause in said(dataset)


IN_CHINA = XML.replace("<filename>", "<path>C:\\用户\\桌面\\a.jpg</path><filename>")


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": XML.replace("object", "Object").replace("name>", "Name>")},
        {"a.xml": XML.replace("object", "objects")},
        {"a.xml": voc(f"<objects>{voc_object()}</objects>")},
        {"a.xml": XML.replace("<annotation>", '<Annotation xmlns="urn:x">').replace("/annotation", "/Annotation")},
        {"a.xml": IN_CHINA.encode("gbk")},
        {"a.xml": ('<?xml version="1.0" encoding="utf-8"?>' + XML).encode("utf-16")},
        {"a.json": json.dumps(labelme({}, path="..\\桌面\\a.jpg"), ensure_ascii=False).encode("gbk")},
        {"b.json": json.dumps(labelme({})).encode("utf-16")},
        {"b.json": json.dumps(coco() | {"info": {"description": "桌面"}}, ensure_ascii=False).encode("gbk")},
        {"a.txt": YOLO_ROW.encode("utf-16"), "pets.yaml": "names: [cat]".encode("utf-16")},
        {"a.txt": YOLO_ROW, "data.yaml": "names: [cat]  # 类别名称".encode("gbk")},
        {"a.txt": YOLO_ROW, **NAMES} | {f"yolov5/{n}.yaml": "names: [x]\ntrain: gone" for n in ("coco", "voc")},
    ],
)
def test_other_spellings_and_encodings_give_the_box(load, files):
    dataset = load({"a.jpg": None} | files)
    assert (boxes_of(dataset), dataset.problems) == ([CAT], ())


def test_an_encoding_is_taken_from_the_file_or_the_variable(load, monkeypatch):
    xml = voc(voc_object("汽车"))
    assert load({"a.jpg": None, "a.xml": f'<?xml version="1.0" encoding="GBK"?>{xml}'.encode("gbk")}).labels == (
        "汽车",
    )
    monkeypatch.setenv("KPUKIT_ENCODING", "gbk")
    assert load({"a.xml": xml.encode("gbk")}).labels == ("汽车",)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"all.json": coco(names=["a.jpg", "b.jpg", "c.jpg"])}, "boxes for only 1 of its 3 pictures"),
        ({"a.xml": XML, "b.xml": "", "c.xml": "\r\n"}, "b.xml is an empty file"),
    ],
)
def test_unfinished_work_is_background_only_on_request(load, labels, cause):
    dataset = load({"a.jpg": None, "b.jpg": None, "c.jpg": None} | labels)
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a"]}, ["unlabelled"] * 2)
    assert cause in said(dataset)
    assert [len(sample.boxes) for sample in load({}, unlabelled_as_background=True).samples] == [1, 0, 0]


def test_many_backgrounds_are_told_of(load):
    files = {f"{name}.jpg": None for name in "abcdef"} | {f"{name}.xml": voc() for name in "bcdef"}
    assert "this and 4 more of 6 pictures" in said(load(files | {"a.xml": XML}))


@pytest.mark.parametrize(
    ("one", "other", "split"),
    [
        ("fruit_train", "fruit_test", "test"),
        ("fruitTrain", "fruitVal", "val"),
        ("fruit", "fruit-valid", "val"),
        ("train", "my_test_pics", "test"),
        ("train", "eval", "val"),
        ("训练", "测试", "test"),
        ("水果训练集", "水果验证集", "val"),
    ],
)
def test_split_folders_by_other_names(tmp_path, one, other, split):
    classes = {f"{folder}/{name}/{name}.jpg": None for folder in (one, other) for name in "ab"}
    dataset = load_dataset(write_files(tmp_path / "classes", classes))
    assert (dataset.labels, stems(dataset)) == (("a", "b"), {"train": ["a", "b"], split: ["a", "b"]})
    boxes = {f"{one}/a.jpg": None, f"{one}/a.xml": XML, f"{other}/b.jpg": None, f"{other}/b.xml": XML}
    assert stems(load_dataset(write_files(tmp_path / "boxes", boxes))) == {"train": ["a"], split: ["b"]}


@pytest.mark.parametrize(
    ("folders", "labels", "splits"),
    [
        ("cat_train cat_test dog_train dog_test", "cat dog", "train test"),
        ("cat cat_test dog dog_test", "cat dog", "train test"),
        ("blood blood_test toy_train", "blood blood_test toy_train", "train"),
        ("cat dog train test", "cat dog", "train"),
    ],
)
def test_classes_are_told_from_splits(load, folders, labels, splits):
    dataset = load({f"{folder}/a.jpg": None for folder in folders.split()})
    assert (list(dataset.labels), list(dataset.splits)) == (labels.split(), splits.split())


@pytest.mark.parametrize("folders", ["fruit_train fruit_test", "训练 测试", "train eval"])
def test_unlabelled_splits_are_no_classes(load, folders):
    with pytest.raises(KpukitError, match="no usable labels"):
        load({f"{folder}/a.jpg": None for folder in folders.split()})


def test_folders_are_paired_when_file_names_repeat(load):
    ends = {"": "cat", "_valid": "dog", "_extra": "owl"}
    files = {f"images{end}/a.jpg": None for end in [*ends, "_spare"]}
    dataset = load(files | {f"xml{end}/a.xml": voc(voc_object(name)) for end, name in ends.items()})
    found = {(split, s.path.parent.name, dataset.labels[s.classes[0]]) for split, s in dataset.members}
    assert found == {("train", "images", "cat"), ("val", "images_valid", "dog"), ("train", "images_extra", "owl")}
    assert kinds(dataset) == ["unlabelled"]


def test_a_tie_is_told_of_once(load):
    files = {"x/a.jpg": None, "y/a.jpg": None, "z/a.jpg": None, "z/b.jpg": None, "xml/a.xml": XML, "xml/b.xml": XML}
    assert kinds(load(files)) == ["bad-labels"]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": 'names: [cat]\ntrain: "C:\\Users\\me\\x"\nval:\n  - "D:\\new\\y"'},
        {"data.yaml": 'names: [cat]\npath: "C:\\Users"\ntrain: ".\\\\x"\nval: "\\u0079"'},
        {"train.txt": '"C:\\my set\\x\\a.jpg"', "val.txt": "'y/b.jpg' 'y/b.txt'"},
        {"train.txt": "a.jpg,\r\n", "val.txt": "b.jpg;\r\n"},
        {"train.txt": "C:\\桌面\\x\\a.jpg".encode("gbk"), "val.txt": "b\r\n".encode("utf-16")},
    ],
)
def test_paths_from_windows(load, files):
    dataset = load({"x/a.jpg": None, "x/a.txt": YOLO_ROW, "y/b.jpg": None, "y/b.txt": YOLO_ROW} | NAMES | files)
    assert (stems(dataset), dataset.problems) == ({"train": ["a"], "val": ["b"]}, ())


def test_a_stray_note_leaves_a_classifier_one(load):
    dataset = load({"cat/a.jpg": None, "cat/a.txt": "taken in the garden", "dog/b.jpg": None})
    assert (dataset.task, stems(dataset), kinds(dataset)) == ("classifier", {"train": ["a", "b"]}, ["not-a-box"])


def windows_zip(path, names, encoding, unicode_field=False):
    """zipfile writes only UTF-8, so each name goes in as filler of the same length and is then replaced."""
    picture = io.BytesIO()
    pattern(0).save(picture, "JPEG")
    fillers = {chr(ord("A") + place) * len(name.encode(encoding)): name for place, name in enumerate(names)}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for filler, name in fillers.items():
            member = zipfile.ZipInfo(filler)
            if unicode_field:
                field = struct.pack("<BL", 1, zlib.crc32(name.encode(encoding))) + name.encode()
                member.extra = struct.pack("<HH", 0x7075, len(field)) + field
            file.writestr(member, XML if name.endswith(".xml") else picture.getvalue(), zipfile.ZIP_DEFLATED)
    content = path.read_bytes()
    for filler, name in fillers.items():
        content = content.replace(filler.encode(), name.encode(encoding))
    path.write_bytes(content)
    return path


@pytest.mark.usefixtures("load")
def test_names_in_a_zip_from_windows(tmp_path, monkeypatch):
    path, fruit = tmp_path / "d.zip", ["苹果/a.jpg", "香蕉/b.jpg"]
    assert load_dataset(windows_zip(path, fruit, "utf-8")).labels == ("苹果", "香蕉")
    assert load_dataset(windows_zip(path, fruit, "gbk", unicode_field=True)).labels == ("苹果", "香蕉")
    in_splits = [f"{split}/{name}" for split in ("训练", "测试") for name in fruit]
    assert load_dataset(windows_zip(path, in_splits, "gbk")).labels == ("苹果", "香蕉")
    assert boxes_of(load_dataset(windows_zip(path, ["数据/图片1.jpg", "数据/图片1.xml"], "gbk"))) == [CAT]

    with pytest.raises(KpukitError, match=r"names in .*d\.zip .*'苹果/a\.jpg' \(gbk\)"):
        load_dataset(windows_zip(path, fruit, "gbk"))
    monkeypatch.setenv("KPUKIT_ENCODING", "cp850")
    assert load_dataset(windows_zip(path, ["café/a.jpg", "thé/b.jpg"], "cp850")).labels == ("café", "thé")


@pytest.mark.usefixtures("load")
@pytest.mark.parametrize("names", [["x/A.jpg", "x/a.jpg"], ["Cat/a.jpg", "cat/b.jpg"]])
def test_names_in_a_zip_that_a_disk_cannot_keep_apart(tmp_path, monkeypatch, names):
    monkeypatch.setattr(archive, "_ignores_case", lambda folder: True)
    with pytest.raises(KpukitError, match="differ only by case"):
        load_dataset(windows_zip(tmp_path / "d.zip", names, "ascii"))
