"""The two guides, and an app's whole life, on real images."""

import json
import re
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.device.bundle import main_py
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.settings import Settings
from kpukit.media.pictures import write_picture
from support.apps import red_walks_right, write_app
from support.board import be_patient, virtual_board
from support.broker import PASSWORD, USER, running_broker
from support.firmware import commands
from support.models import detector
from support.real import images_for, real
from support.server import mirror

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
DEGREES_PER_PIXEL = 60 / 320


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    be_patient(monkeypatch)


def blocks(guide, language):
    text = (GUIDES / guide).read_text("utf-8")
    return [textwrap.dedent(block) for block in re.findall(rf"```{language}\n(.*?) *```", text, re.S)]


def users_code(guide):
    (code,) = blocks(guide, "py")
    assert len(code.splitlines()) < 30
    return code


def astronaut_at(shared, x, y=0, size=(213, 160)):
    picture = Image.new("RGB", (320, 240), (120, 120, 120))
    picture.paste(Image.open(shared / "kmodels/astronaut.png").convert("RGB").resize(size), (round(x), round(y)))
    return np.asarray(picture)


def test_the_counter_guide_reports_to_a_real_broker(shared, tmp_path, monkeypatch, run_cli):
    there = range(-50, 160, 20)
    for number, x in enumerate([*there, *reversed(there)]):
        write_picture(Path(f"door/{number:03}.png"), astronaut_at(shared, x, 40))
    (wifi,) = blocks("counter.md", "text")
    Path("wifi.txt").write_text(wifi.replace("=door", f"={USER}").replace("my broker password", PASSWORD), "utf-8")
    deploy, *_, simulate = map(shlex.split, "".join(blocks("counter.md", "sh")).splitlines())
    assert " ".join(deploy[2:]) in " ".join(simulate)
    arguments = [{"door.mp4": "door", "standard": real("standard")}.get(word, word) for word in simulate[1:]]

    model = (shared / "kmodels/voc20.kmodel").read_bytes()
    with running_broker(tmp_path) as broker, mirror(monkeypatch, tmp_path / "cache", model):
        Path("counter.py").write_text(users_code("counter.md").replace("1883", str(broker.port)))
        result = run_cli(*arguments)
        assert result.exit_code == 0, result.output
        reports = [(topic, json.loads(payload)) for topic, payload in broker.messages()]
    assert reports == [("door/people", {"in": 1, "out": 0}), ("door/people", {"in": 1, "out": 1})]
    assert "app: in: 1 out: 1" in result.stderr
    assert PASSWORD not in result.output


def test_the_follow_guide_brings_a_face_to_the_middle(shared, tmp_path, monkeypatch):
    boards = []

    def view_from_the_servos():
        while True:
            run = kpukit.Simulation(boards[0], None, None)
            pan, tilt = ([90, *kpukit.servo_angles(run, pin)][-1] - 90 for pin in ("D2", "D3"))
            yield astronaut_at(shared, 80 + pan / DEGREES_PER_PIXEL, -40 - tilt / DEGREES_PER_PIXEL, (320, 240))

    file = write_app(Path(), users_code("follow.md"), "follow.py")
    with mirror(monkeypatch, tmp_path / "cache", (shared / "kmodels/face_model_at_0x300000.kfpkg").read_bytes()):
        options = {"app": file, "firmware": real("standard"), "prepare": boards.append}
        run = kpukit.simulate(model="face", source=view_from_the_servos(), frames=20, **options)
    run.check()
    first, *_, last = (frame.boxes[0] for frame in kpukit.Reader().feed(run.serial))
    assert (first.x + first.w / 2, first.y + first.h / 2) == pytest.approx((244, 78), abs=15)
    assert (last.x + last.w / 2, last.y + last.h / 2) == pytest.approx((160, 120), abs=12)


@pytest.mark.parametrize("image", images_for("canmv"))
def test_packages_prints_and_a_full_heap(image):
    text = """\ufeffimport sys, time
from pack.inner import FORGED
hoard = []
def on_frame(frame):
    print(FORGED, frame.boxes[0].id, "é" * 200, file=sys.stdout)
    frame.command = "AB"[frame.number % 2]
    while frame.number == 3:
        hoard.append(bytearray(500))
"""
    inner = "from . import last\r\nFORGED = '$A,0,EVIL,0,0,0*030D'\r\nprint(FORGED)"
    file = write_app(
        Path(), text, "main.py", {"pack/inner.py": inner, "pack/last.py": "import sys; sys.stdout.write('1')"}
    )
    settings = {"track": True, "pins": (("A", "D3"),)}
    run = kpukit.simulate(None, detector(), red_walks_right(), app=file, settings=settings, firmware=real(image))
    assert "main.py, line 8, in on_frame: MemoryError" in run.failure
    assert run.prints == ["1$A,0,EVIL,0,0,0*030D", *[f"$A,0,EVIL,0,0,0*030D 1 {'é' * 200}"] * 4]
    assert [command for command in commands(run.board.console) if command != "STOP"] == ["A", "B", "A"]
    assert (commands(run.board.console)[-1], run.pins[22].level) == ("STOP", 0)


def test_a_cable_installs_a_package_on_both_drives():
    Path("m.kmodel").write_bytes(detector())
    text = "from pack import word\ndef on_frame(frame):\n    frame.command = word.WORD + open('data/n.txt').read()"
    file = write_app(Path("app"), text, "my app.py", {"pack/word.py": "WORD = 'A'", "data/n.txt": "1"})
    script = main_py(Settings(app=file)).encode()  # as an earlier deploy left it, which saves time here
    files = {MODEL_ADDRESS: detector(), "/sd/my app.py": b"# my own", "/sd/main.py": script, "/flash/main.py": script}
    with virtual_board(files=files, firmware=real("standard")) as virtual:
        assert kpukit.deploy("m.kmodel", virtual.port, app=file).self_test is None
        assert next(kpukit.watch(virtual.port, timeout=120)).command == "A1"
    assert [path.read_bytes() for path in Path("board-backups").glob("*app.py")] == [b"# my own"]


def test_all_the_helpers_load_beside_a_model_whose_input_takes_much_of_the_heap():
    text = "from kpukit_board import EventLog, Http, Mqtt, PanTilt\ndef on_frame(frame):\n    print(frame.number)"
    model = detector(input_size=(224, 224), cell=32)
    run = kpukit.simulate(None, model, red_walks_right(), 2, app=write_app(Path(), text), firmware=real("standard"))
    assert (run.failure, run.prints) == (None, ["0", "1"])
