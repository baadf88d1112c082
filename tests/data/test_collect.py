import time

import cv2
import numpy as np
import pytest

import kpukit
from kpukit import KpukitError
from kpukit.api import collect as collecting
from kpukit.media.pictures import read_picture
from kpukit.media.sources import frames
from support.board import virtual_board
from support.datasets import pattern, write_files


@pytest.fixture
def video(tmp_path):
    """Two seconds at ten frames a second. Frame n is red to the level of 10n."""
    path = tmp_path / "clip.MP4"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 48))
    for index in range(20):
        writer.write(np.full((48, 64, 3), (0, 0, 10 * index), np.uint8))
    writer.release()
    return path


@pytest.fixture(autouse=True)
def no_desktop(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)


def saved_frames(folder):
    return [round(read_picture(path)[..., 0].mean() / 10) for path in sorted(folder.iterdir())]


def test_frames_come_from_files_folders_and_videos_in_order(tmp_path, video):
    folder = write_files(tmp_path / "in", {"f10.png": None, "f2.JPG": None, "notes.txt": "", "._f1.png": b""})
    names = [name for name, _ in frames([folder, video, folder / "f10.png"])]
    assert names[:3] + names[-2:] == [
        str(folder / "f2.JPG"),
        str(folder / "f10.png"),
        "clip_00000",
        "clip_00019",
        names[1],
    ]


def test_sources_are_checked_before_any_is_read(tmp_path, video):
    with pytest.raises(KpukitError, match="does not exist"):
        frames([video, tmp_path / "gone"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], [0, 5, 10, 15]), (["--every", 0.3], [0, 3, 6, 9, 12, 15, 18]), (["--every", 0, "--count", 3], [0, 1, 2])],
)
def test_a_video_is_sampled_by_its_own_clock(tmp_path, run_cli, video, options, expected):
    result = run_cli("collect", tmp_path / "out", "--source", video, *options)
    assert (saved_frames(tmp_path / "out"), "kpukit label" in result.stdout) == (expected, True)


@pytest.mark.parametrize("faults", [[], ["fast-baud"]])
def test_pictures_come_from_the_boards_camera_as_fast_as_the_cable_allows(tmp_path, run_cli, monkeypatch, faults):
    monkeypatch.setattr("kpukit.board.repl.PROMPT_SECONDS", 2)
    view = np.asarray(pattern(1, (320, 240)))
    with virtual_board([view], faults) as board:
        result = run_cli("collect", tmp_path, "--port", board.port, "--every", 0, "--count", 2)
    assert (board.faults.occasions["fast-baud"], "Going on at 115,200" in result.stderr) == (1, bool(faults))
    errors = [np.abs(read_picture(path) - view.astype(int)).mean() for path in tmp_path.iterdir()]
    assert (len(errors), max(errors) < 6) == (2, True)


def test_nothing_is_overwritten_and_a_nothing_class_is_advised(tmp_path, run_cli, video, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "now")
    mine = write_files(tmp_path / "out/cup", {"now_0002.jpg": b"mine"}) / "now_0002.jpg"
    assert "--class nothing" in run_cli("collect", tmp_path / "out", "--source", video, "--class", "cup").stdout
    assert (mine.read_bytes(), len(list(mine.parent.iterdir()))) == (b"mine", 5)
    assert "kpukit train" in run_cli("collect", tmp_path / "out", "--source", video, "--class", "Nothing").stdout


@pytest.mark.parametrize("ending", ["q", "ctrl-c"])
def test_the_space_bar_saves_the_frame_on_show(tmp_path, video, monkeypatch, ending):
    class Window:
        closed, presses = False, iter([[], ["space"], ["x"], ["space"]])

        def show(self, picture, caption):
            keys = next(self.presses, None)
            if keys is None and ending == "ctrl-c":
                raise KeyboardInterrupt
            self.closed = keys is None
            return keys or []

    monkeypatch.setattr(collecting, "_window", lambda *_, **__: Window())
    assert len(kpukit.collect(tmp_path / "out", video, pick=True)) == 2
    assert saved_frames(tmp_path / "out") == [0, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pick", "--no-preview"], "--every"),
        (["--class", "../up"], "plain name"),
        (["--source", "gone.mp4"], "not a video"),
        (["--source", "."], "need no collecting"),
        (["--source", __file__], "not a video"),
    ],
)
def test_bad_requests_save_nothing(tmp_path, run_cli, video, options, message):
    result = run_cli("collect", tmp_path / "out", "--source", video, *options)
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (1, True, False)


def test_the_job_samples_a_video_as_the_command_does(tmp_path, video):
    saved = kpukit.collect(str(tmp_path), str(video), label="cup")
    assert saved == sorted((tmp_path / "cup").iterdir())
    assert saved_frames(tmp_path / "cup") == [0, 5, 10, 15]


def test_a_port_in_the_environment_does_not_make_the_board_the_source(tmp_path, run_cli, monkeypatch):
    opened = []
    monkeypatch.setenv("KPUKIT_PORT", str(tmp_path / "port"))
    monkeypatch.setattr(collecting, "timed_frames", lambda source, every: opened.append(source) or [])
    assert run_cli("collect", tmp_path, "--every", 1).exit_code == 0
    assert opened == [0]
