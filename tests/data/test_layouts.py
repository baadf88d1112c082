"""Splits, pairing of pictures with labels, and zips."""

import json
import os
import shutil
import sys
import zipfile
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit import KpukitError
from kpukit.core.errors import NoLabels
from kpukit.data import archive, nearness
from kpukit.data.load import load_dataset
from kpukit.data.names import UniqueNames
from support.datasets import YOLO_ROW, boxes_of, coco, kinds, stems, voc, voc_object, write_files

XML = voc(voc_object())
ABC = {"train": ["a"], "val": ["b"], "test": ["c"]}


def yolo(*pictures):
    labels = {f"{name.replace('images', 'labels')}.txt": YOLO_ROW for name in pictures}
    return {f"{name}.jpg": None for name in pictures} | labels


def yaml(train, val, test, path=""):
    return {"data.yaml": f"path: {path}\ntrain: {train}\nval: {val}\ntest: {test}\nnames: [cat]\n"}


VOC = {f"JPEGImages/{name}.jpg": None for name in "abc"} | {f"Annotations/{name}.xml": XML for name in "abc"}
LAYOUTS = {
    "ImageSets": VOC | {f"ImageSets/Main/{split}.txt": f"\ufeff{name}\r\n\r\n" for split, (name,) in ABC.items()},
    "trainval": VOC
    | {
        f"ImageSets/Main/{n}.txt": t
        for n, t in {"trainval": "a\nb", "val": "b", "test": "c", "cat_val": "a -1"}.items()
    },
    "folder names": yolo("Training/a", "validation/b", "test_images/c") | {"classes.txt": "cat"},
    "aXeleRate": {f"imgs{end}/{n}.jpg": None for n, end in zip("abc", ("", "_validation", "_test"), strict=True)}
    | {"anns/a.xml": XML, "anns_validation/b.xml": XML, "anns_test/c.xml": XML},
    "Roboflow yaml": yolo("train/images/a", "valid/images/b", "test/images/c")
    | yaml("../train/images", "../valid/images", "../test/images"),
    "yaml with path": yolo("set/images/x/a", "set/images/y/b", "set/images/z/c")
    | yaml("images/x", "[images/y]", "images/z", "set"),
    "yaml from another machine": yolo("images/x/a", "images/y/b", "images/z/c")
    | yaml("C:\\d\\images\\x", "/content/d/images/y", "images/z", "../gone"),
    "yaml of lists": yolo("images/a", "images/b", "images/c")
    | yaml("1.txt", "2.txt", "[images/c.jpg]")
    | {"1.txt": "./images/a.jpg", "2.txt": "C:\\d\\images\\b.jpg"},
    "Darknet lists": yolo("obj/a", "obj/b", "obj/c")
    | {"obj.names": "cat", "train.txt": "data/obj/a.jpg", "valid.txt": "data/obj/b.jpg", "test.txt": "data/obj/c.jpg"},
    "Roboflow COCO": {f"{s}/{n}.jpg": None for s, (n,) in ABC.items()}
    | {f"{s}/_annotations.coco.json": coco(names=[f"{n}.jpg"]) for s, (n,) in ABC.items()},
    "CVAT COCO": {f"images/{n}.jpg": None for n in "abc"}
    | {f"annotations/instances_{s.title()}.json": coco(names=[f"{n}.jpg"]) for s, (n,) in ABC.items()},
}


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("KPUKIT_CACHE", str(folder))
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_are_found_in_a_folder_its_zip_and_its_yaml(tmp_path, layout):
    root = write_files(tmp_path / "test" / "pets", LAYOUTS[layout])
    zipped = shutil.make_archive(tmp_path / "pets", "zip", root.parent, root.name)
    for data in (root, zipped, *root.glob("data.yaml")):
        dataset = load_dataset(data)
        assert (stems(dataset), dataset.problems) == (ABC, ())


def test_a_yaml_may_point_outside_its_folder(tmp_path):
    files = yolo("pets/images/x/a", "pets/images/y/b") | {
        "cfg/data.yaml": "path: ../pets\ntrain: images/x\nval: images/y\nnames: [cat]"
    }
    write_files(tmp_path, files)
    for data in (tmp_path / "cfg", tmp_path / "cfg" / "data.yaml"):
        assert stems(load_dataset(data)) == {"train": ["a"], "val": ["b"]}


def test_training_pictures_never_serve_as_validation(tmp_path):
    dataset = load_dataset(write_files(tmp_path, yolo("images/a") | yaml("images", "images", "gone")))
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a"]}, ["missing-split", "shared-split"])


def test_unlisted_and_missing_pictures_are_named(tmp_path):
    dataset = load_dataset(write_files(tmp_path, VOC | {"ImageSets/Main/train.txt": "a\nb\nlost"}))
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a", "b"]}, ["missing-picture", "unlisted"])


def test_pictures_of_one_name_keep_their_own_labels(tmp_path):
    files = {f"images/{split}/1.jpg": None for split in ("train", "val")}
    files |= {"xml/train/1.xml": voc(voc_object("cat")), "xml/valid/1.xml": voc(voc_object("dog"))}
    assert [box[0] for box in boxes_of(load_dataset(write_files(tmp_path, files)))] == ["cat", "dog"]


def test_a_label_that_lost_its_picture_takes_no_other(tmp_path):
    files = yolo("x/a", "y/b") | {"x/c.txt": YOLO_ROW, "y/c.jpg": None, "classes.txt": "cat"}
    dataset = load_dataset(write_files(tmp_path, files))
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a", "b"]}, ["missing-picture", "unlabelled"])


@pytest.mark.parametrize(
    ("boxed", "empty"), [({"a.txt": YOLO_ROW}, {"b.txt": "\n"}), ({"a.xml": XML}, {"b.xml": voc()})]
)
def test_only_an_empty_label_file_means_background(tmp_path, boxed, empty):
    write_files(tmp_path, {"a.jpg": None, "b.jpg": None, "c.jpg": None, "classes.txt": "cat"} | boxed | empty)
    dataset = load_dataset(tmp_path)
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a", "b"]}, ["unlabelled"])
    assert [len(s.boxes) for s in load_dataset(tmp_path, unlabelled_as_background=True).splits["train"]] == [1, 0, 0]


@pytest.mark.parametrize(
    ("pictures", "expected"),
    [
        (["bus/a", "train/b"], {"train": ["bus", "train"]}),
        (["train/bus/a", "train/train/b", "val/train/c"], {"train": ["bus", "train"], "val": ["train"]}),
        (["seg_train/seg_train/x/a", "seg_train/seg_train/y/b", "seg_pred/c"], {"train": ["x", "y"]}),
        (["x/train/a", "x/test/b", "y/train/c"], {"train": ["x", "y"], "test": ["x"]}),
        (["x/a", "y/b", "test/x/c", "test/y/d"], {"train": ["x", "y"], "test": ["x", "y"]}),
        (["top/10/a", "top/9/day1/b"], {"train": ["9", "10"]}),
        (
            ["top/train/cat/a", "top/train/dog/b", "top/valid/dog/c", "top/test/d"],
            {"train": ["cat", "dog"], "val": ["dog"]},
        ),
    ],
)
def test_a_folder_for_each_class(tmp_path, pictures, expected):
    dataset = load_dataset(write_files(tmp_path, {f"{name}.png": None for name in pictures}))
    assert dataset.task == "classifier"
    assert {split: [dataset.labels[s.label] for s in samples] for split, samples in dataset.splits.items()} == expected
    assert len(dataset.problems) == len(pictures) - sum(map(len, expected.values()))


def test_a_link_back_to_the_top_is_read_once(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "a.xml": XML})
    (tmp_path / "again").symlink_to(tmp_path)
    assert stems(load_dataset(tmp_path)) == {"train": ["a"]}


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def test_a_zip_is_unpacked_once_and_again_when_it_changes(tmp_path):
    first = archive.unpacked(zipped(tmp_path / "d.zip", {"top\\a.txt": "1"}))
    written = (first / "top" / "a.txt").stat().st_mtime_ns
    assert (archive.unpacked(tmp_path / "d.zip") / "top" / "a.txt").stat().st_mtime_ns == written
    assert (archive.unpacked(zipped(tmp_path / "d.zip", {"top\\a.txt": "2"})) / "top" / "a.txt").read_text() == "2"


def test_an_unpacked_zip_is_deleted_when_it_has_long_been_unused(tmp_path):
    zips = [zipped(tmp_path / f"{name}.zip", {"a.txt": name}) for name in ("unused", "used", "recent")]
    unused, used, recent = map(archive.unpacked, zips)
    for path in [*unused.parent.glob(f"{unused.name}*"), used]:
        os.utime(path, (0, 0))
    archive.unpacked(zips[1])
    assert {path.stem for path in used.parent.iterdir()} == {used.name, recent.name}
    assert (used / "a.txt").read_text() == "used"


@pytest.mark.parametrize(
    ("name", "on_disk"),
    [
        ("CON.jpg", "ＣON.jpg"),
        ("nul/com1 .x.jpg", "ｎul/ｃom1 .x.jpg"),
        ("etc./day 1 /a..jpg", "etc．/day 1␠/a..jpg"),
        ("cone/my con.jpg", "cone/my con.jpg"),
    ],
)
def test_names_that_windows_reserves_keep_their_labels(tmp_path, monkeypatch, name, on_disk):
    monkeypatch.setattr(archive, "sys", SimpleNamespace(platform="win32"))
    picture = (write_files(tmp_path, {"a.jpg": None}) / "a.jpg").read_bytes()
    dataset = load_dataset(zipped(tmp_path / "d.zip", {name: picture, "b.json": json.dumps(coco(names=[name]))}))
    (sample,) = dataset.samples
    assert (sample.path, len(sample.boxes)) == (dataset.root / on_disk, 1)


def test_a_converted_picture_never_has_the_name_of_a_windows_device():
    assert [UniqueNames([]).claim(stem) for stem in ("aux", "COM1.v2", "cone")] == ["_aux", "_COM1.v2", "cone"]


@pytest.mark.parametrize("system", sorted({sys.platform, "win32"}))
def test_a_zip_whose_names_windows_does_not_allow_keeps_its_labels(tmp_path, monkeypatch, system):
    monkeypatch.setattr(archive, "sys", SimpleNamespace(platform=system))
    name = 'what? 12:30 <"*|>.jpg'
    picture = (write_files(tmp_path, {"a.jpg": None}) / "a.jpg").read_bytes()
    files = {f"why?/{name}": picture, "b.json": json.dumps(coco(names=[name]))}
    dataset = load_dataset(zipped(tmp_path / "d.zip", files))
    (sample,) = dataset.splits["train"]
    assert len(sample.boxes) == 1
    assert sample.path.stem == ("what？ 12：30 ＜＂＊｜＞" if system == "win32" else name.removesuffix(".jpg"))


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("../a.jpg", 1, "escapes"),
        ("x\\..\\..\\a.jpg", 1, "escapes"),
        ("C:a.jpg", 1, "escapes"),
        ("x/" * 40 + "a.jpg", 1, "deep"),
        ("a.jpg", 10**6, "past the limit"),
    ],
)
def test_an_unsafe_zip_is_refused_before_anything_is_written(tmp_path, cache, monkeypatch, name, size, message):
    monkeypatch.setattr(archive, "FREE_BYTES", 10**5)
    with pytest.raises(KpukitError, match=message):
        load_dataset(zipped(tmp_path / "d.zip", {"first.txt": "", name: bytes(size)}))
    assert not list(cache.iterdir())


def test_half_a_zip_gets_a_message(tmp_path):
    path = zipped(tmp_path / "d.zip", {"a.txt": "1"})
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(KpukitError, match="Download it again"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("name", "classes", "counts"),
    [
        ("chess", 13, {"train": 606, "val": 58, "test": 29}),
        ("roadsign", 4, {"train": 703, "test": 174}),
        ("raccoon", 1, {"train": 160, "test": 40}),
        ("bccd", 3, {"train": 205, "val": 87, "test": 72}),
        ("gtsrb.zip", 43, {"train": 13036, "test": 3919}),
    ],
)
def test_public_sets_load_untouched(shared, name, classes, counts):
    dataset = load_dataset(shared / "datasets" / name)
    assert (len(dataset.labels), {split: len(samples) for split, samples in dataset.splits.items()}) == (
        classes,
        counts,
    )


@pytest.mark.parametrize("entry", ["{outside}/images", "{up}/images", "images\npath: {outside}", "list.txt"])
def test_a_zip_brings_in_nothing_from_outside(tmp_path, cache, entry):
    outside = write_files(tmp_path / "private", yolo("images/secret"))
    up = "../../" + os.path.relpath(outside, cache)
    files = yolo("x/a") | {"list.txt": f"{outside}/images/secret.jpg\n{up}/images/secret.jpg"}
    files |= {"data.yaml": f"names: [cat]\ntrain: x\nval: {entry.format(outside=outside, up=up)}"}
    dataset = load_dataset(shutil.make_archive(tmp_path / "set", "zip", write_files(tmp_path / "set", files)))
    assert stems(dataset) == {"train": ["a"]}
    assert set(kinds(dataset)) == {"missing-picture" if entry == "list.txt" else "missing-split"}


@pytest.mark.parametrize("label_file", ["b.json", "b.xml", "labelme.json"])
def test_no_label_file_in_a_zip_can_name_a_picture_outside(tmp_path, label_file):
    secret = str(write_files(tmp_path / "private", {"secret.jpg": None}) / "secret.jpg")
    naming = {
        "b.json": coco(names=[secret]),
        "b.xml": f"<annotation><filename>{secret}</filename>{voc_object()}</annotation>",
        "labelme.json": json.dumps({"imagePath": secret, "shapes": [{"label": "cat", "points": [[1, 1], [9, 9]]}]}),
    }
    root = write_files(tmp_path / "set", {"a.jpg": None, "a.xml": XML, label_file: naming[label_file]})
    dataset = load_dataset(shutil.make_archive(root, "zip", root))
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a"]}, ["missing-picture"])


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({}, None),
        ({"classes.txt": "cat", "README.txt": "Pictures of cats"}, None),
        ({"data.yaml": "names: [cat"}, "data.yaml"),
        ({"data.yaml": "names: [cat]\ntrain: gone"}, "data.yaml"),
        ({"a.txt": "0 1 2"}, "a.txt"),
        ({"a.xml": "<annotation"}, "a.xml"),
        ({"a.json": '{"shapes": ['}, "a.json"),
    ],
)
def test_no_labels_are_told_from_malformed_ones(tmp_path, files, named):
    with pytest.raises(KpukitError, match=named) as caught:
        load_dataset(write_files(tmp_path, {"a.jpg": None} | files))
    assert isinstance(caught.value, NoLabels) == (named is None)


FOLDERS = st.lists(st.sampled_from(["a", "A", "b", "c", "val", "valid", "images"]), max_size=5).map(tuple)


@settings(max_examples=300)
@given(st.sets(FOLDERS, min_size=1, max_size=20), st.lists(FOLDERS, max_size=5), FOLDERS)
def test_the_index_finds_what_comparing_with_every_folder_finds(folders, origins, top):
    folders = {top + folder for folder in folders}
    index = nearness.FolderIndex(folders)
    for origin in {*origins, *(top + origin for origin in origins)} - folders:
        assert index.nearest(origin) == nearness.nearest_of(folders, origin)


MANY_FOLDERS = {
    "a folder of each in each clip": lambda i: yolo(f"clip{i}/images/1"),
    "the clips in both folders": lambda i: yolo(f"images/train/clip{i}/1"),
    "a classes.txt in each": lambda i: yolo(f"clip{i}/1") | {f"clip{i}/classes.txt": "cat"},
    "names that match nothing": lambda i: {f"images/a{i}/{i}.jpg": None, f"labels/b{i}/{i}.txt": YOLO_ROW},
    "lost pictures": lambda i: yolo(f"clip{i}/{i % 2}") | {f"clip{i}/{1 - i % 2}.txt": YOLO_ROW},
}


@pytest.mark.parametrize("layout", MANY_FOLDERS)
def test_many_small_folders_are_not_each_compared_with_all(tmp_path, layout):
    count = 150
    for index in range(count):
        write_files(tmp_path, MANY_FOLDERS[layout](index))
    nearness.shared_names.cache_clear()
    assert len(load_dataset(tmp_path).samples) == count
    calls = nearness.shared_names.cache_info()
    assert calls.hits + calls.misses < 20 * count
