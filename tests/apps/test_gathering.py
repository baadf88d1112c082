"""Which files go to the board with an app, and which mistakes are found first."""

import pytest

from kpukit.core.errors import KpukitError
from kpukit.device.apps import read_app
from support.apps import QUIET, write_app


def test_only_what_is_imported_or_named_goes(tmp_path):
    text = f"""
import time, ujson, tools
from pack.deep import thing
import kpukit_board as kit
try:
    import numpy
except ImportError:
    pass
open("/sd/data/words.txt"), "../outside.txt", "wifi.txt", "model.kmodel", kit.Servo
raise SystemExit("it must never be run")
{QUIET}"""
    taken = {"tools.py": "import second", "second.py": "import tools\n'logo.jpg'", "logo.jpg": b"\xff\0"}
    taken |= {"pack/deep/__init__.py": "from .. import a", "pack/deep/thing.py": "", "pack/a.py": ""}
    taken |= {"data/words.txt": ""}
    left = {"unused.py": "", "pack/b.py": "", "../outside.txt": "", "model.kmodel": "", "wifi.txt": "name=net"}
    app = read_app(write_app(tmp_path / "app", text, beside=taken | left))
    assert set(app.files) == {"my.py", "kpukit_board.py", "pack/__init__.py", *taken}
    assert b"class Servo" in app.files["kpukit_board.py"]
    assert b"class Mqtt" not in app.files["kpukit_board.py"]
    assert app.wifi == b"name=net\n"
    assert "net" not in repr(app).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("main.py", "utf-8-sig"),
        ("boot.py", "utf-16"),
        ("my app-2.py", "gbk"),
        ("计数.py", "utf-8"),
    ],
)
def test_names_and_encodings(app, tmp_path, name, encoding):
    text = (
        f"# coding: {encoding} 数人数\r\ndef on_frame(frame):\r\n\tprint('门口现在有很多人在排队等候')\r\n\t1 / 0\r\n"
    )
    run = app(write_app(tmp_path, text.encode(encoding), name), [[]], check=False)
    assert run.prints == ["门口现在有很多人在排队等候"]
    assert f"at {name}, line 4, in on_frame" in run.failure


@pytest.mark.parametrize(
    ("text", "beside", "message"),
    [
        ("def on_frame(frame)\n", {}, "my.py, line 1, is not valid Python"),
        (f"{QUIET}return", {}, "my.py, line 3, is not valid Python"),
        (f"import tools\n{QUIET}", {"tools.py": "\nf'{1}'"}, "tools.py, line 2, uses f-strings"),
        ("print(1)", {}, "has no on_frame"),
        ("def onFrame(frame): pass", {}, r"line 1: nothing calls onFrame. Did you mean def on_frame\(frame\)"),
        (f"{QUIET}def set_up(): pass", {}, "line 3: nothing calls set_up"),
        ("def on_frame(): pass", {}, "on_frame must take one parameter"),
        ("def on_frame(image, boxes): pass", {}, "on_frame must take one parameter"),
        (f"{QUIET}def on_stop(frame): pass", {}, "on_stop must take no parameter"),
        ("def on_frame(f):\n    f.comand = 'GO'", {}, "line 2: a frame has no comand. Did you mean f.command"),
        ("def on_frame(f):\n    f.objects", {}, "a frame has no objects. It has image, boxes"),
        (f"import numpy\n{QUIET}", {}, "line 1: there is no module numpy"),
        (f"import io\n{QUIET}", {}, "Did you mean uio"),
        (f"import Tools\n{QUIET}", {"tools.py": ""}, "Did you mean tools"),
        (f"from . import tools\n{QUIET}", {"tools.py": ""}, "too many dots"),
        (f"from kpukit_board import Motor\n{QUIET}", {}, "line 1: kpukit_board has no 'Motor'"),
        (f"import time\n{QUIET}", {"time.py": ""}, "the board has a module named time"),
        (f"import main\n{QUIET}", {"main.py": ""}, "the board has a main.py of its own"),
        (f"open('config.json')\n{QUIET}", {"config.json": ""}, "the board has a config.json of its own"),
        (f"open('big.bin')\n{QUIET}", {"big.bin": bytes(200 << 10)}, "over 128 KiB"),
        (f"{[f'{n}.txt' for n in range(50)]}\n{QUIET}", {f"{n}.txt": "" for n in range(50)}, "over 50 files"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistakes(tmp_path, text, beside, message):
    with pytest.raises(KpukitError, match=message):
        read_app(write_app(tmp_path, text, beside=beside))


@pytest.mark.parametrize(
    "text",
    [
        "from tools import on_frame",
        "class A:\n    def go(self, frame): pass\non_frame = A().go",
        "def on_frame(frame, last=[]):\n    frame.mine = set_up()\n    frame.mine\ndef set_up(): pass",
    ],
)
def test_what_is_no_mistake(app, tmp_path, text):
    assert app(write_app(tmp_path, text, beside={"tools.py": QUIET}), [[]]).commands == ["STOP"]
