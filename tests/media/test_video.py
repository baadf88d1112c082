"""Videos as phones save them."""

import struct

import numpy as np
import pytest

from kpukit.media import video
from kpukit.media.video import Video, timed_frames
from support.videos import film

ONE = 1 << 16  # in a track's matrix


def tag_as_turned(path, cosine, sine):
    """A phone stores the sensor's pixels, and gives its own turn in the track header's matrix."""
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    struct.pack_into(">5i", content, matrix, cosine * ONE, sine * ONE, 0, -sine * ONE, cosine * ONE)
    path.write_bytes(content)


@pytest.mark.parametrize(("cosine", "sine", "clockwise_turns"), [(0, 1, 1), (-1, 0, 2), (0, -1, 3)])
def test_a_video_is_turned_upright(tmp_path, cosine, sine, clockwise_turns):
    path = film(tmp_path / "a.mp4", range(2))
    upright = np.rot90(Video(path).frame(0), -clockwise_turns)
    tag_as_turned(path, cosine, sine)
    _, first = next(timed_frames(path))
    assert np.array_equal(first, upright)
    assert np.array_equal(Video(path).frame(0), upright)


def test_frames_that_are_not_due_are_not_converted(tmp_path, monkeypatch):
    path = film(tmp_path / "a.mp4", range(31), fps=30)
    all_frames = list(timed_frames(path))
    converted = []
    monkeypatch.setattr(video, "_rgb", lambda bgr: converted.append(bgr) or bgr[..., ::-1])
    times, pictures = zip(*timed_frames(path, every=0.2), strict=True)
    assert times == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])
    assert np.array_equal(pictures, [picture for _, picture in all_frames[::6]])
    assert len(converted) == 6
