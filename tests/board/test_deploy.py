import csv
import json
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import get_type_hints

import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.api.deploy import SettingsFields
from kpukit.board import camera, selftest, startup, storage
from kpukit.board.repl import Repl, open_repl
from kpukit.board.storage import Drive
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device.bundle import main_py
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.settings import Settings
from kpukit.kmodel.card import with_card
from kpukit.kmodel.model_file import ModelFile
from kpukit.media.pictures import read_picture, write_picture
from kpukit.onboard import agent
from kpukit.virtual.faults import InjectedFault
from support.board import SD_FILES, USER_FILES, Notes, Trial, virtual_board
from support.models import classifier, detector, squares

PICTURES = [
    squares(("red", 32, 48)),
    squares(("green", 67, 50), ("blue", 304, 224), side=18),
    squares(),
    squares(*[("red", 32 * (n % 10), 48 * (n // 10)) for n in range(32)]),
]


def json_lines(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def monitor_afresh(run_cli, virtual, *options):
    """After a restart, the board's frame N is of picture N."""
    virtual.cable.unplug(0)
    virtual.cable.wait_until_plugged()
    return json_lines(run_cli("monitor", "--port", virtual.port, "--json", *options))


def assert_same_boxes(seen, predicted):
    assert [box["label"] for box in seen["boxes"]] == [box["label"] for box in predicted["boxes"]]
    for box, expected in zip(seen["boxes"], predicted["boxes"], strict=True):
        assert box["score"] == pytest.approx(expected["score"], abs=0.006)
        assert [box[key] for key in "xywh"] == pytest.approx([expected[key] for key in "xywh"], abs=1)


@pytest.mark.parametrize(("edit", "is_quick"), [((b"", b""), True), ((b"class Track:", b"class Truck:"), False)])
def test_a_backup_of_other_settings_is_exact_though_its_code_is_not_sent(tmp_path, monkeypatch, edit, is_quick):
    earlier = main_py(Settings(on=(("red", "GO"),), track=True)).encode().replace(*edit)
    pieces = []
    download_piece = storage.download_piece
    monkeypatch.setattr(storage, "download_piece", lambda *call: pieces.append(call) or download_piece(*call))
    with virtual_board(files={"/flash/main.py": earlier}) as virtual, open_repl(virtual.port) as repl:
        startup.install_script(repl, main_py().encode(), tmp_path / "backups", Reporter())
    assert [path.read_bytes() for path in tmp_path.glob("backups/*")] == [earlier]
    assert (len(pieces) == 3) == is_quick


def test_deploy_then_monitor_gives_the_boxes_of_predict(run_cli, model, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(PICTURES))]
    for path, picture in zip(paths, PICTURES, strict=True):
        write_picture(path, picture)
    with virtual_board(PICTURES, files=USER_FILES) as virtual:
        (report,) = json_lines(run_cli("deploy", model, "--port", virtual.port, "--on", "red=LEFT", "--json"))
        frames = monitor_afresh(run_cli, virtual, "--frames", 4, "--csv", "log.csv")
    assert report["flashed"]
    assert report["self_test"]["largest_difference"] == 0
    assert list(report) == ["port", "maixpy", "flashed", "self_test", "family"]
    predicted = json_lines(run_cli("predict", model, *paths, "--json"))
    assert sorted(len(frame["boxes"]) for frame in frames) == [0, 1, 2, 32]
    for seen in frames:
        assert_same_boxes(seen, predicted[seen["frame"] % len(PICTURES)])
    assert {frame["command"] for frame in frames} == {"STOP"}
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows] == [b["label"] for frame in frames for b in frame["boxes"] or [{"label": ""}]]
    assert [path.read_bytes() for path in (tmp_path / "board-backups").iterdir()] == [USER_FILES["/flash/main.py"]]


def test_the_stock_face_package_needs_no_anchors(run_cli, shared):
    package, photo = (shared / "kmodels" / name for name in ("face_model_at_0x300000.kfpkg", "astronaut.png"))
    with virtual_board([read_picture(photo)]) as virtual:
        assert kpukit.deploy(package, virtual.port).self_test.agrees
        (seen,) = monitor_afresh(run_cli, virtual, "--frames", 1)
    assert len(seen["boxes"]) == 1
    assert_same_boxes(seen, *json_lines(run_cli("predict", package, photo, "--json")))


def test_only_a_changed_model_is_flashed(tmp_path):
    held = ModelFile.from_bytes(classifier(input_size=(128, 128)))
    relabelled = with_card(held.data, replace(held.card, labels=("der", *held.card.labels[1:])))
    path = tmp_path / "model.kmodel"
    with virtual_board([squares(("red", 80, 40), side=160)], model=held.data) as virtual:
        for content, flashed, label in ((held.data, False, "red"), (relabelled, True, "der")):
            path.write_bytes(content)
            done = kpukit.deploy(path, virtual.port)
            assert (done.flashed, bool(virtual.faults.occasions["bad-flash"])) == (flashed, flashed)
            assert done.self_test.agrees
            with closing(kpukit.watch(virtual.port)) as frames:
                assert next(frames).label == label


def test_an_sd_card_does_not_hide_the_firmware(model, tmp_path):
    in_the_way = {"/sd/cover.main.py": USER_FILES["/flash/main.py"], "/sd/model.kmodel.off1": b"an older one"}
    notes = Notes()
    with virtual_board(files=USER_FILES | SD_FILES | in_the_way) as virtual:
        assert Trial(virtual, model, tmp_path / "backups").deploy(notes) is None
    assert virtual.board.files["/flash/main.py"] == main_py().encode()
    assert "Renamed /sd/model.kmodel to /sd/model.kmodel.off2" in notes


def test_a_boot_script_is_moved_only_if_it_never_ends(model, monkeypatch):
    stubborn = b"while True:\n try:\n  while True: pass\n except: pass\n"
    with virtual_board(model=model.read_bytes(), files={"/flash/boot.py": b"1 / 0"}) as virtual:
        kpukit.deploy(model, virtual.port)
        assert "/flash/boot.py" in virtual.board.files
        virtual.board.store("/flash/boot.py", stubborn)
        monkeypatch.setattr(startup, "FIRST_FRAME_SECONDS", 3)
        kpukit.deploy(model, virtual.port)
    assert virtual.board.files["/flash/boot.py.off1"] == stubborn


class CablePuller(Reporter):
    """Pulls the cable when so many bytes have crossed it after a stage of deploy began."""

    def __init__(self, virtual, stage, delay):
        self.faults, self.stage, self.delay = virtual.faults, stage, delay

    @contextmanager
    def task(self, title, total=None):
        if title.startswith(self.stage):
            self.faults.planned.append(InjectedFault("unplug", self.faults.occasions["unplug"] + self.delay))
        yield lambda done: None


@pytest.mark.parametrize(
    ("stage", "delay"),
    [
        ("Checking", 1000),
        ("Writing", 100_000),
        ("Reading", 1000),
        ("Installing", 15_000),
        ("Testing", 1000),
        ("Starting", 30),
    ],
)
def test_a_cable_pulled_at_each_stage(model, tmp_path, stage, delay):
    with virtual_board(files=USER_FILES) as virtual:
        trial = Trial(virtual, model, tmp_path / "backups")
        failure = trial.deploy(CablePuller(virtual, stage, delay))
        assert virtual.faults.struck["unplug"]
        if failure:  # on a slow computer the cable may be back in time for flashing to start again
            assert "Lost the connection" in failure
            assert trial.deploy() is None


@pytest.mark.parametrize("step", [agent.write_file, agent.rename_file])
def test_power_lost_around_the_rename_leaves_a_whole_script(monkeypatch, step):
    call = Repl.call

    def pull_after(repl, function, *arguments):
        result = call(repl, function, *arguments)
        if function is step:
            virtual.cable.unplug(60)
        return result

    with virtual_board(files=USER_FILES) as virtual, open_repl(virtual.port) as repl:
        monkeypatch.setattr(Repl, "call", pull_after)
        with pytest.raises(KpukitError, match="Lost the connection"):
            Drive(repl, "/flash").write("main.py", b"new")
            repl.call(agent.read_version)
    assert virtual.board.files["/flash/main.py"] == (
        b"new" if step is agent.rename_file else USER_FILES["/flash/main.py"]
    )


def test_a_file_that_is_stored_wrong_replaces_nothing(monkeypatch):
    with virtual_board(files=USER_FILES) as virtual, open_repl(virtual.port) as repl:
        write = virtual.board.filesystem.write
        monkeypatch.setattr(virtual.board.filesystem, "write", lambda path, data: write(path, data[:-1]))
        with pytest.raises(KpukitError, match="did not store"):
            Drive(repl, "/flash").write("main.py", b"print(1)")
    assert USER_FILES.items() <= virtual.board.files.items()


SCRIPT = b"ab" * 3000


@pytest.mark.parametrize(
    "earlier",
    [None, b"", SCRIPT, b"edited" + SCRIPT[6:], SCRIPT[:-1] + b"!"],
    ids=["none", "empty", "same", "new start", "new end"],
)
def test_an_earlier_script_is_backed_up_whole_unless_it_is_the_same(tmp_path, earlier):
    files = {} if earlier is None else {"/flash/main.py": earlier}
    with virtual_board(files=files) as virtual, open_repl(virtual.port) as repl:
        startup.install_script(repl, SCRIPT, tmp_path / "backups", Reporter())
    assert virtual.board.files == {"/flash/main.py": SCRIPT}
    backups = [path.read_bytes() for path in tmp_path.glob("backups/*")]
    assert backups == ([] if earlier in (None, SCRIPT) else [earlier])


def test_files_cross_a_noisy_line_intact(monkeypatch):
    monkeypatch.setattr("kpukit.board.repl.CALL_SECONDS", 2)
    content = np.random.default_rng(0).bytes(5000)
    with (
        virtual_board(faults=[f"noise:{n}" for n in range(1500, 20_000, 4000)]) as virtual,
        open_repl(virtual.port) as repl,
    ):
        Drive(repl, "/flash").write("data", content)
        assert Drive(repl, "/flash").read("data") == content
    assert virtual.faults.struck["noise"] == 5


@pytest.mark.parametrize(
    ("options", "heap_bytes", "words"),
    [
        ({"version": (0, 5, 0)}, None, "MaixPy 0.5.0, which is too old"),
        ({}, 2700 << 10, "Maix.utils.gc_heap_size(524288)"),
    ],
)
def test_an_unfit_board_is_left_as_it_was(run_cli, model, options, heap_bytes, words):
    virtual = virtual_board(files=USER_FILES, **options)
    virtual.board.gc_heap_size = heap_bytes or virtual.board.gc_heap_size
    with virtual:
        result = run_cli("deploy", model, "--port", virtual.port)
    assert result.exit_code == 1
    assert words in result.stderr
    assert (virtual.board.flash[MODEL_ADDRESS], virtual.board.files) == (0xFF, USER_FILES)


def test_a_build_with_too_little_memory_is_told_a_smaller_one(run_cli, model):
    virtual = virtual_board()
    virtual.board.build = replace(virtual.board.build, heap_kib=540)
    with virtual:
        message = run_cli("deploy", model, "--port", virtual.port).stderr
    assert f"needs {kpukit.inspect(model).main_ram_bytes >> 10:,} KiB" in message
    assert "kpukit flash minimum_with_ide_support --port" in message


def test_no_camera_is_not_a_success(run_cli, model):
    with virtual_board(model=model.read_bytes(), camera=None) as virtual:
        result = run_cli("deploy", model, "--port", virtual.port)
    assert result.exit_code == 1
    assert "No camera answers" in result.stderr


def test_the_self_test_sees_a_kpu_that_computes_something_else(monkeypatch):
    monkeypatch.setattr(selftest, "_MAX_PIECES", 2)
    model = ModelFile.from_bytes(detector(cell=32))
    with virtual_board(model=detector(cell=32, anchors=5, labels="abcd")) as virtual, open_repl(virtual.port) as repl:
        result = selftest.self_test(repl, model, MODEL_ADDRESS)
    assert not result.agrees
    assert result.largest_difference > 1


def test_a_kpu_that_gives_no_numbers_can_be_reported_as_json(run_cli, model, monkeypatch):
    monkeypatch.setattr(selftest, "_differences", lambda repl, expected: np.full_like(expected, np.nan))
    with virtual_board(model=model.read_bytes()) as virtual:
        (report,) = json_lines(run_cli("deploy", model, "--port", virtual.port, "--json"))
    assert not report["self_test"]["agrees"]


def test_a_name_with_capitals_can_be_disabled():
    with virtual_board(files={"/flash/Motor/__init__.py": b"pass"}) as virtual, open_repl(virtual.port) as repl:
        assert Drive(repl).disable("Motor/__init__.py") == "/flash/Motor/__init__.py.off1"
        Drive(repl).write("Motor/__init__.py", b"1")
        assert Drive(repl).disable("Motor/__init__.py") == "/flash/Motor/__init__.py.off2"


def test_check_camera_sets_a_flipped_camera_right_for_good(model):
    def choose(picture):
        assert picture[184, 40].argmax() == 0  # the red square, at the bottom
        return (False, True)

    with virtual_board([PICTURES[0][::-1]], model=model.read_bytes()) as virtual:
        kpukit.deploy(model, virtual.port, check_camera=choose)
        with closing(kpukit.watch(virtual.port)) as frames:
            assert next(frames).boxes[0][2:] == (32, 48, 16, 16)
        with closing(camera.board_frames(virtual.port)) as pictures:
            assert np.abs(next(pictures).astype(int) - PICTURES[0]).mean() < 3
    assert virtual.board.files["/flash/main.py"] == main_py(Settings(vflip=True)).encode()


def test_deploy_to_an_sd_which_the_board_then_runs(run_cli, model, tmp_path):
    (sd := tmp_path / "sd").mkdir()
    (sd / "main.py").write_bytes(b"mine")
    assert "not a folder" in run_cli("deploy", model, "--sd", tmp_path / "typo").stderr
    assert run_cli("deploy", model, "--sd", sd).exit_code == 0
    assert [path.read_bytes() for path in (tmp_path / "board-backups").iterdir()] == [b"mine"]
    with virtual_board(files={f"/sd/{path.name}": path.read_bytes() for path in sd.iterdir()}) as virtual:
        assert "red 100% at 32,48 16x16" in run_cli("monitor", "--port", virtual.port, "--frames", 1).stdout


def test_deploy_from_python_takes_a_loaded_model_and_settings_in_either_form(model, tmp_path):
    settings = kpukit.Settings(threshold=0.9, hflip=True)
    deployment = kpukit.deploy(kpukit.load(model), sd=str(tmp_path), settings=settings, threshold=0.6)
    assert deployment == kpukit.Deployment(sd=tmp_path)
    assert (tmp_path / "model.kmodel").read_bytes() == model.read_bytes()
    assert (tmp_path / "main.py").read_bytes() == main_py(Settings(threshold=0.6, hflip=True)).encode()


def test_every_setting_is_a_keyword_of_deploy():
    assert get_type_hints(SettingsFields) == get_type_hints(Settings)


def test_check_camera_with_no_terminal_saves_the_four_views(run_cli, model, tmp_path):
    assert "--check-camera needs the cable" in run_cli("deploy", model, "--sd", tmp_path, "--check-camera").stderr
    files = {"/flash/kpukit-camera.json": b'{"hflip": true, "vflip": true}'}
    with virtual_board(model=model.read_bytes(), files=files) as virtual:
        result = run_cli("deploy", model, "--port", virtual.port, "--check-camera")
    assert "Using --hflip --vflip, as --check-camera found" in result.stderr
    sheet = np.array(Image.open(tmp_path / "board-camera.png"))
    for x, y in ((46, 88), (618, 88), (46, 494), (618, 494)):  # the red square in each view
        red, green, _ = sheet[y, x]
        assert red > 200 and green < 80
