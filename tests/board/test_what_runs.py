"""`deploy` says "running" only of what it installed, and refuses beforehand what could not run."""

from contextlib import closing
from dataclasses import replace
from itertools import count, cycle
from types import SimpleNamespace

import pytest

import kpukit
from kpukit.board import startup
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT
from kpukit.device.bundle import main_py
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.settings import Settings
from kpukit.inference.model import Model
from kpukit.kmodel.card import with_card
from kpukit.kmodel.layers import Logistic, QuantizedMaxPool
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.writer import write
from kpukit.onboard import protocol
from kpukit.virtual.maixpy.board import Board
from support.board import USER_FILES, virtual_board
from support.firmware import MAIN_OF_0_2_0, edited, heard, run_main
from support.models import classifier, detector, squares

NEW_RULES = Settings(on=(("red", "NEW"),), hold=1)
OLD = edited(MAIN_OF_0_2_0, on="[('red', 'OLD')]", hold="1").encode()
HAND_EDITED = edited(main_py(NEW_RULES), on="[('red', 'OLD')]").encode()
FAULTING = edited(MAIN_OF_0_2_0, on="[('cat', 'OLD')]").encode()
RUNS_OTHER = b"exec(open('robot.py').read())\n"


def command_in_force(virtual):
    with closing(kpukit.watch(virtual.port)) as frames:
        return next(frame.command for frame in frames if frame.command)


@pytest.mark.parametrize(
    ("files", "renamed"),
    [
        ({"/flash/boot.py": OLD}, ["/flash/boot.py"]),
        (
            {"/sd/boot.py": HAND_EDITED, "/flash/boot.py": OLD, "/sd/cover.boot.py": OLD},
            ["/flash/boot.py", "/sd/boot.py", "/sd/cover.boot.py"],
        ),
        ({"/flash/boot.py": b"import robot\n", "/flash/robot.py": HAND_EDITED}, ["/flash/boot.py"]),
        ({"/flash/boot.py": RUNS_OTHER, "/flash/robot.py": OLD}, ["/flash/boot.py"]),
        ({"/flash/boot.py": RUNS_OTHER, "/flash/robot.py": FAULTING}, ["/flash/boot.py"]),
    ],
    ids=["boot.py", "on both drives", "imported", "executed", "faulting"],
)
def test_the_new_rules_are_in_force_whatever_ran_first(model, files, renamed):
    with virtual_board(model=model.read_bytes(), files=files) as virtual:
        kpukit.deploy(model, virtual.port, settings=NEW_RULES)
        assert command_in_force(virtual) == "NEW"
    for path, content in files.items():
        kept_as = f"{path}.off1" if path in renamed else path
        assert virtual.board.files[kept_as] == content
    assert not set(renamed) & set(virtual.board.files)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [("main.py", OLD, "does not show that it runs them"), ("model.kmodel", detector(), "/flash/model.kmodel")],
    ids=["script", "model"],
)
def test_a_file_that_slips_in_unseen_is_no_success(model, monkeypatch, name, content, words):
    with virtual_board(model=model.read_bytes()) as virtual:
        monkeypatch.setattr(
            startup, "disable_overriding_files", lambda *_: virtual.board.store(f"/flash/{name}", content)
        )
        with pytest.raises(KpukitError, match=words):
            kpukit.deploy(model, virtual.port)


def start_slowly(monkeypatch, lines):
    """Start a stand-in for a board that sends these lines for ever, one every ten seconds."""
    seconds = count()
    reads = cycle(piece for line in lines for piece in [*[b""] * 9, f"{line}\r\n".encode()])
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def read():
        clock.now = next(seconds)
        return next(reads)

    monkeypatch.setattr(startup, "time", clock)
    board = SimpleNamespace(link=SimpleNamespace(read=read), restart=lambda: None)
    startup.start(board, startup.ExpectedStart(1, MODEL_ADDRESS, 2), SILENT)
    return clock.now


def test_a_slow_start_is_waited_for_but_endless_restarts_are_not(monkeypatch):
    greeting = [protocol.script_line("main.py", 1, "0x300000"), protocol.hello_line("classifier", 2)]
    frame = "\r\n".join([*protocol.label_lines(["cat"]), protocol.verdict_line(0, 0, 90)])
    assert start_slowly(monkeypatch, [*greeting, frame]) > startup.FIRST_FRAME_SECONDS
    with pytest.raises(KpukitError, match="sends no frames"):
        start_slowly(monkeypatch, greeting)


def test_an_sds_boot_script_is_kept_but_does_not_run(run_cli, model, tmp_path):
    (sd := tmp_path / "sd").mkdir()
    (sd / "BOOT.PY").write_bytes(OLD)
    (sd / "boot.py.off1").write_bytes(b"an older one")
    assert run_cli("deploy", model, "--sd", sd).exit_code == 0
    others = {path.name: path.read_bytes() for path in sd.glob("*") if path.stem.lower().startswith("boot")}
    assert others == {"boot.py.off1": b"an older one", "boot.py.off2": OLD}


def cropped_detector():
    """As `compile` ends one with a `valid` convolution: the CPU crops the map, and the floats lie above the bytes."""
    whole = ModelFile.from_bytes(detector())
    *convolutions, dequantize = whole.kmodel.layers
    channels, height, width = convolutions[-1].shape.output
    crop = QuantizedMaxPool(0, dequantize.target, width, height, channels, 18, 13, channels, 1, 1, 1, 1, 0, 0)
    floats = replace(dequantize, source=crop.target, target=2 * crop.target, channel_size=18 * 13)
    return with_card(write([*convolutions, crop, floats]), whole.card)


def test_a_detector_that_ends_in_a_crop_gives_the_boxes_of_predict():
    picture = squares(("red", 32, 48), ("blue", 208, 160))
    board = Board([picture] * 3, model=cropped_detector(), build="minimum")
    run_main(board)
    frame = heard(board.console, protocol.Boxes)[0]
    expected = list(Model(cropped_detector()).predict(picture))
    assert [box.label for box in expected] == ["red", "blue"]
    assert [box[0] for box in frame.boxes] == [0, 2]
    for sent, box in zip(frame.boxes, expected, strict=True):
        assert sent[1:] == pytest.approx((box.score * 100, *box[2:]), abs=1)


def detector_ending_in_floats():
    whole = ModelFile.from_bytes(detector())
    output = whole.kmodel.outputs[0]
    last = Logistic(output.address, output.address + output.nbytes, output.shape.size)
    return with_card(write([*whole.kmodel.layers, last]), whole.card)


@pytest.mark.parametrize(
    ("content", "fault", "words"),
    [
        (detector_ending_in_floats(), "unsupported", "cannot run"),
        (classifier(input_size=(448, 256)), "heap", "gc_heap_size"),
    ],
    ids=["unsupported", "heap"],
)
def test_what_would_fault_on_the_board_replaces_nothing(run_cli, tmp_path, content, fault, words):
    board = Board([squares()], model=content)
    run_main(board, seconds=2)
    assert heard(board.console, protocol.Fault)[0].code == fault
    (path := tmp_path / "unfit.kmodel").write_bytes(content)
    (sd := tmp_path / "sd").mkdir()
    with virtual_board(model=detector(), files=USER_FILES) as virtual:
        for target in ("--sd", sd), ("--port", virtual.port):
            result = run_cli("deploy", path, *target)
            assert result.exit_code == 1 and words in result.stderr
    assert not list(sd.iterdir())
    assert virtual.board.flash.startswith(detector(), MODEL_ADDRESS) and virtual.board.files == USER_FILES
