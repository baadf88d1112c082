"""Videos as a classifier's data."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.data import videos
from kpukit.media import keyframes as keyframes_module
from kpukit.media.keyframes import keyframes, seconds_of
from support.datasets import kinds, write_files
from support.videos import film


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KPUKIT_CACHE", str(tmp_path / "cache"))


def counts(dataset):
    return Counter((split, dataset.labels[sample.label]) for split, sample in dataset.members)


def test_still_frames_are_dropped_and_a_small_movement_is_kept(tmp_path):
    video = film(tmp_path / "a.mp4", [0] * 10 + [5] * 10 + [9] * 10, fps=10)
    assert [seconds_of(path) for path in keyframes(video, kpukit.Reporter())] == [0, 1, 2]


def test_a_long_video_is_thinned_evenly_and_one_too_long_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(keyframes_module, "MOST_FRAMES", 3)
    frames = keyframes(film(tmp_path / "a.mp4", range(21)), kpukit.Reporter())
    assert [seconds_of(path) for path in frames] == [0, 2, 4]
    with pytest.raises(kpukit.KpukitError, match="over 20 minutes"):
        keyframes(film(tmp_path / "b.mp4", range(1300), fps=1), kpukit.Reporter())


@pytest.mark.parametrize("names", [("cup.mp4", "pen.MOV"), ("top/cup/IMG_1.mp4", "top/pen/IMG_2.mp4")])
def test_a_video_for_each_class_holds_out_a_stretch_far_from_the_training_frames(tmp_path, names):
    for seed, name in enumerate(names):
        film(tmp_path / "data" / name, seed=2 * seed)
    dataset = kpukit.load_dataset(tmp_path / "data")
    assert (dataset.task, dataset.labels) == ("classifier", ("cup", "pen"))
    assert set(counts(dataset)) == {(split, label) for split in ("train", "val") for label in dataset.labels}
    train, val = (np.array([seconds_of(each.path) for each in dataset.splits[split]]) for split in ("train", "val"))
    assert abs(train[:, None] - val).min() > 0.7


def test_videos_in_a_val_folder_are_the_val_split_and_pictures_may_be_a_class(tmp_path):
    for seed, name in enumerate(["train/cup.mp4", "val/cup.mp4"]):
        film(tmp_path / "data" / name, range(12), seed)
    write_files(tmp_path / "data", {"train/pen/1.jpg": None})
    expected = {("train", "cup"): 12, ("val", "cup"): 12, ("train", "pen"): 1}
    assert counts(kpukit.load_dataset(tmp_path / "data")) == expected


def test_a_video_beside_folders_of_pictures_is_no_class(tmp_path):
    film(tmp_path / "data/drive.mp4", range(2))
    dataset = kpukit.load_dataset(write_files(tmp_path / "data", {"cup/1.jpg": None, "pen/2.jpg": None}))
    assert (dataset.labels, kinds(dataset)) == (("cup", "pen"), ["unused-video"])


@pytest.mark.parametrize(
    ("names", "given_path", "message"),
    [
        (["cup.mp4"], "cup.mp4", "--find"),
        (["cup.mp4"], "", "do not give two classes"),
        (["IMG_0001.MOV", "IMG_0002.MOV"], "", "named after each class"),
        (["cup.mp4", "pen.mp4"], "", "cup.mp4 is not a video that can be read"),
    ],
)
def test_videos_that_cannot_be_used_get_advice(tmp_path, names, given_path, message):
    data = write_files(tmp_path / "data", dict.fromkeys(names, b"not a film"))
    with pytest.raises(kpukit.KpukitError, match=message):
        kpukit.load_dataset(data / given_path)


@given(st.lists(st.sampled_from([0.2, 0.4, 3.0]), min_size=10, max_size=200))
def test_most_frames_train_and_none_is_next_to_a_held_out_one(steps):
    times = np.cumsum(steps).tolist()
    splits = videos._splits_by_time(times)
    assert splits.count("train") >= len(times) / 2 > splits.count("val") > 0
    for index in range(1, len(times)):
        if {splits[index - 1], splits[index]} == {"train", "val"}:
            assert times[index] - times[index - 1] >= 1
