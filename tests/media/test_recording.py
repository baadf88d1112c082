import os
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageSequence

from kpukit import KpukitError
from kpukit.media.recording import Recording
from kpukit.media.video import Video, timed_frames

both_kinds = pytest.mark.parametrize("name", ["100%d é.mp4", "a.GIF"])


def red(level, size=(64, 48)):
    return Image.new("RGB", size, (level, 0, 0))


def played(path):
    """Each frame's red, in fifties, and its milliseconds."""
    if path.suffix == ".mp4":
        return [(round(picture[24, 32, 0] / 50), round(1000 / Video(path).fps)) for _, picture in timed_frames(path)]
    with Image.open(path) as gif:
        frames = ImageSequence.Iterator(gif)
        return [(round(frame.convert("RGB").getpixel((32, 24))[0] / 50), frame.info["duration"]) for frame in frames]


def record(path, levels, times=None, **options):
    with Recording(path, "test", **options) as recording:
        for index, level in enumerate(levels):
            recording.add(red(50 * level), times and times[index])
    return played(path)


@both_kinds
def test_each_picture_is_one_frame(tmp_path, name):
    assert record(tmp_path / "new" / name, [1, 2, 2, 5], fps=25) == [(1, 40), (2, 40), (2, 40), (5, 40)]
    assert os.listdir(tmp_path / "new") == [name]


@pytest.mark.parametrize(("fps", "frames"), [(30, 60), (60, 40), (7, 60)])
def test_a_gif_keeps_the_pace_though_it_counts_in_hundredths(tmp_path, fps, frames):
    durations = [duration for _, duration in record(tmp_path / "a.gif", [1] * 60, fps=fps)]
    assert sum(durations) == pytest.approx(60_000 / fps, abs=20)
    assert min(durations) >= 20 and len(durations) >= frames


def test_timed_pictures_are_repeated_or_left_out(tmp_path):
    times = [7.0, 7.3, 7.301, 7.4]
    assert record(tmp_path / "a.mp4", [1, 2, 3, 4], times, fps=10) == [(1, 100)] * 3 + [(3, 100), (4, 100)]
    assert record(tmp_path / "a.gif", [1, 2, 3, 4], times, fps=10) == [(1, 300), (3, 100), (4, 100)]


@both_kinds
def test_pictures_of_odd_and_other_sizes_are_fitted(tmp_path, name):
    with Recording(tmp_path / name, "test") as recording:
        recording.add(np.array(red(50, (65, 49))))
        recording.add(red(100, (300, 500)))
    assert [level for level, _ in played(tmp_path / name)] == [1, 2]


@both_kinds
def test_an_interrupted_film_leaves_the_last_one_whole(tmp_path, name):
    before = record(tmp_path / name, [1, 2])
    with pytest.raises(KeyboardInterrupt), Recording(tmp_path / name, "test") as recording:
        recording.add(red(250))
        recording.add(red(250))
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), played(tmp_path / name)) == ([name], before)


def test_a_file_of_the_users_is_kept(tmp_path):
    (tmp_path / "a.gif").write_text("mine")
    with pytest.raises(KpukitError, match="already exists"):
        Recording(tmp_path / "a.gif", "test")
    assert record(tmp_path / "a.gif", [1], fps=10, overwrite=True) == [(1, 100)]


@both_kinds
def test_memory_does_not_grow_with_the_film(tmp_path, name):
    rng = np.random.default_rng(0)
    record(tmp_path / f"warm {name}", [1])
    tracemalloc.start()
    with Recording(tmp_path / name, "test") as recording:
        for _ in range(150):
            recording.add(rng.integers(0, 256, (120, 160, 3), np.uint8))
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most_bytes < (tmp_path / name).stat().st_size * 0.75
