"""Which pictures a run learns from, which may score it, and knowing both again."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kpukit.core.record import FINGERPRINT_BYTES, PictureRecord
from kpukit.data.fingerprints import recognise
from kpukit.data.holdout import Scan, divide, recall
from kpukit.data.load import load_dataset
from support.datasets import pattern, stems, voc, voc_object, write_files

SIZE = (160, 120)


def classes(root, numbers, folder=""):
    return write_files(root, {f"{folder}{'ab'[n % 2]}/{n}x.png": pattern(n, SIZE) for n in numbers})


def scanned(root):
    return Scan.of(load_dataset(root))


def shaken(scene, frame):
    """A frame of a still video, from a hand that moves by a pixel or two, with the sensor's noise."""
    rng = np.random.default_rng((scene, frame))
    x, y = rng.integers(0, 3, 2)
    view = np.asarray(pattern(scene, (324, 244)))[y : y + 240, x : x + 320]
    return Image.fromarray((view + rng.integers(-5, 6, view.shape)).clip(0, 255).astype(np.uint8))


prints = st.lists(st.binary(min_size=FINGERPRINT_BYTES, max_size=FINGERPRINT_BYTES), max_size=4).map(tuple)


@given(prints, prints, prints, st.booleans())
def test_a_record_is_read_back_and_a_cut_one_is_refused(trained, held_out, seen, complete):
    record = PictureRecord(trained, held_out, seen, complete)
    assert PictureRecord.from_bytes(record.to_bytes()) == record
    with pytest.raises(ValueError, match="wrong length"):
        PictureRecord.from_bytes(record.to_bytes()[:-1])


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_search_finds_what_comparing_every_fingerprint_does(seed):
    rng = np.random.default_rng(seed)
    known = rng.integers(5, 250, (200, FINGERPRINT_BYTES))
    wanted = known + rng.integers(-3, 4, known.shape) + (rng.random(known.shape) < 0.2)
    rows = [[bytes(row.tolist()) for row in table] for table in (wanted, known)]
    within = abs(wanted - known)[:, 4:].max(axis=1) <= 3
    assert 20 < within.sum() < 180
    assert recognise(*rows) == [row if near else None for row, near in zip(rows[1], within, strict=True)]


def test_a_run_finds_its_own_splits_after_pictures_are_added(tmp_path):
    before = divide(scanned(classes(tmp_path, range(60))))
    after = recall(scanned(classes(tmp_path, range(60, 90))), before.record, "")
    assert stems(after.dataset) == stems(before.dataset)


def test_pictures_are_known_renamed_resized_and_saved_again(tmp_path):
    before = divide(scanned(classes(tmp_path / "old", range(40))))
    copies = {f"{'ab'[n % 2]}/copy{n}x.jpg": pattern(n, SIZE).resize((100, 75)) for n in range(60)}
    after = recall(scanned(write_files(tmp_path / "new", copies)), before.record, "")
    assert stems(after.dataset) == {name: [f"copy{s}" for s in each] for name, each in stems(before.dataset).items()}


def test_a_small_object_before_a_fixed_camera_is_no_copy(tmp_path):
    def scenes(root, numbers):
        files = {}
        for n in numbers:
            row, column = divmod(n, 10)
            x, y = 10 + 30 * column, 10 + 30 * row
            box = (x, y, x + 6, y + 6)
            picture = pattern(0, (320, 240))
            picture.paste((255, 0, 0), box)
            files |= {f"{n}x.png": picture, f"{n}x.xml": voc(voc_object("dot", box), filename="", size=(320, 240))}
        return scanned(write_files(root, files))

    division = divide(scenes(tmp_path / "old", range(40)))
    assert (len(division.dataset.splits["val"]) >= 3, division.remark) == (True, "")
    assert scenes(tmp_path / "new", range(40, 60)).find(division.record).learnt == []


def test_one_still_video_for_each_class_gives_no_validation_and_is_all_learnt(tmp_path):
    files = {f"{name}/f{n}.jpg": shaken(scene, n) for scene, name in enumerate("ab") for n in range(20)}
    division = divide(scanned(write_files(tmp_path, files)))
    assert [len(each) for each in division.dataset.splits.values()] == [40, 0]
    assert "No honest score" in division.remark and "nearly the same" in division.remark


def test_a_val_split_copied_from_train_is_replaced_by_pictures_that_are_held_out(tmp_path):
    classes(tmp_path, range(40), "train/")
    shutil.copytree(tmp_path / "train", tmp_path / "val")
    scan = scanned(tmp_path)
    division = divide(scan)
    made = stems(division.dataset)
    assert (len(made["train"] + made["val"]), set(made["train"]) & set(made["val"])) == (40, set())
    assert made["val"] and "copied" in division.remark
    assert recall(scan, division.record, "").dataset.splits == division.dataset.splits


def test_near_copies_in_a_val_split_are_left_out_and_remembered(tmp_path):
    classes(classes(tmp_path, range(10), "train/"), range(10, 16), "val/")
    write_files(tmp_path, {"train/a/v1.png": shaken(99, 1), "val/a/v2.png": shaken(99, 1).point(lambda v: v * 0.8)})
    division = divide(scanned(tmp_path))
    assert sorted(stems(division.dataset)["val"]) == [f"{n}x" for n in range(10, 16)]
    assert (len(division.record.seen), "1 picture nearly the same" in division.remark) == (1, True)


def test_fine_tuning_never_validates_on_what_an_earlier_run_learnt(tmp_path):
    first = divide(scanned(classes(tmp_path / "1", range(20), "train/")))
    second = divide(scanned(classes(tmp_path / "2", range(100, 120))), first.record)
    classes(classes(tmp_path / "3", range(200, 210), "train/"), [*range(20), *range(300, 330)], "val/")
    third = divide(scanned(tmp_path / "3"), second.record)
    assert set(stems(third.dataset)["val"]) == {*stems(first.dataset)["val"], *(f"{n}x" for n in range(300, 330))}


def test_fine_tuning_on_the_same_data_keeps_what_was_held_out(tmp_path):
    classes(classes(tmp_path / "1", range(30), "train/"), range(30, 40), "val/")
    first = divide(scanned(tmp_path / "1"))
    second = divide(scanned(classes(tmp_path / "2", range(40))), first.record)
    assert stems(second.dataset) == stems(first.dataset)


@pytest.mark.parametrize("reviewed", [0, 12])
def test_unreviewed_pictures_are_learnt_from_and_never_held_out(tmp_path, reviewed):
    files = {f"{n}x.png": pattern(n) for n in range(30)} | {f"{n}x.xml": voc(voc_object()) for n in range(30)}
    dataset = load_dataset(write_files(tmp_path, files))
    samples = [replace(sample, reviewed=n < reviewed) for n, sample in enumerate(dataset.samples)]
    division = divide(Scan.of(replace(dataset, splits={"train": samples})))
    train, val = division.dataset.splits.values()
    assert (len(train + val), bool(val), all(sample.reviewed for sample in val)) == (30, bool(reviewed), True)
    assert ("kpukit label" in division.remark) == (not reviewed)


def test_no_picture_of_one_chess_board_is_taken_for_another(shared):
    scan = Scan.of(load_dataset(shared / "datasets" / "chess"))
    division = divide(scan)
    assert (len(division.dataset.splits["val"]), division.remark) == (58, "")
    assert Scan.of(scan.dataset, ["test"]).find(division.record).learnt == []
