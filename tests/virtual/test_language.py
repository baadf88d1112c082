import struct
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.mod_library import LIBRARY
from support.scripts import ending, run, variables


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = f'{1}'", "SyntaxError: invalid syntax"),
        ("(x := 1)", "SyntaxError"),
        ("x: int = 1", "SyntaxError"),
        ("x = [*range(3)]", "SyntaxError"),
        ("x = {**{}}", "SyntaxError"),
        ("def f(a, /): pass", "SyntaxError"),
        ("print(*[1], 2)", "SyntaxError"),
        ("b'abc'[::2]", "NotImplementedError: only slices with step=1"),
        ("(1, 2)[::-1]", "NotImplementedError"),
        ("b'a'.hex()", "AttributeError: 'bytes' object has no attribute 'hex'"),
        ("'a'.ljust(3)", "AttributeError: 'str' object"),
        ("bytearray(2).find(b'a')", "AttributeError: 'bytearray' object"),
        ("memoryview(b'abcd').cast('f')", "AttributeError: 'memoryview' object"),
        ("(5).bit_length()", "AttributeError: 'int' object"),
        ("OSError(2).errno", "AttributeError"),
        ("next(iter([]), 0)", "TypeError"),
        ("FileNotFoundError", "NameError: name 'FileNotFoundError' isn't defined"),
        ("1 // 0", "ZeroDivisionError: divide by zero"),
        ("import math; math.exp(89)", "ValueError: math domain error"),
        ("import math; math.inf", "AttributeError: 'module' object has no attribute 'inf'"),
        ("import struct; struct.pack('?', True)", "ValueError: bad typecode"),
        ("import struct; struct.unpack('<I', b'a')", "ValueError: buffer too small"),
        ("import io", "ImportError: no module named 'io'"),
        ("import numpy", "ImportError"),
        ("import os.path", "ImportError"),
        ("from machine import Pin", "ImportError: cannot import name Pin"),
        ("open('absent')", "OSError: [Errno 2] ENOENT"),
        ("open('log', 'a')", "OSError: [Errno 2] ENOENT"),
        ("import os; os.mkdir('a')", "NotImplementedError: SPIFFS not support"),
        ("open('/sd/a', 'w')", "OSError: [Errno 2] ENOENT"),
        ("kept = [bytearray(100000) for _ in range(6)]", "MemoryError: memory allocation failed, allocating 100000"),
        ("from machine import I2C; I2C(0)", "Fault: machine.I2C is not simulated"),
        ("import ulab; ulab.zeros(3)", "Fault: ulab.zeros is not simulated"),
    ],
)
def test_what_the_board_refuses(source, expected):
    assert ending(Board(), source).startswith(expected)


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ("print(1 / 3, [0.1, (2.0,)], str(2 / 3), 1e20)", "0.3333333 [0.1, (2.0,)] 0.6666667 1e+20"),
        ("def f(a: Unknown) -> Unknown: return [1, 2, 3][::2]\nprint(f(0))", "[1, 3]"),
        ("if 1:\n\tx = 3\n        print(x)", "3"),
        ("print(b'é\\n', 'é')", r"b'\xc3\xa9\n' é"),
        ("print(sorted(['a', 'b'], key=len))", "['b', 'a']"),
        ("class Text(str):\n def zfill(self): return 7\nprint(Text().zfill())", "7"),
        ("def f(x):\n exec('x = 2')\n return x\nprint(f(1), x)", "1 2"),
        ("print(isinstance(bytearray(2)[:1], bytearray), bytearray(b'a'))", "True bytearray(b'a')"),
        ("import time, utime, os, uos; print(time is utime, os is uos)", "True True"),
        ("import struct; print(struct.pack('<BH', 257, -1))", r"b'\x01\xff\xff'"),
        (
            "import time; print(time.localtime(86400), time.mktime((2000, 1, 2, 0, 0, 0, 0, 0)))",
            "(2000, 1, 2, 0, 0, 0, 6, 2) 86400",
        ),
        ("import sys, os; print(sys.implementation.version, os.uname().release)", "(0, 6, 3) 0.6.3"),
    ],
)
def test_what_the_board_prints(source, printed):
    board = Board()
    variables(board, source)
    assert board.console.sent.decode() == printed + "\r\n"


@given(st.sampled_from("<>"), st.lists(st.tuples(st.sampled_from("bBhHiIqQ"), st.integers(-(2**70), 2**70))))
def test_pack_keeps_the_low_bytes_of_any_integer(order, fields):
    packed = LIBRARY["ustruct"]()["pack"](order + "".join(code for code, _ in fields), *(value for _, value in fields))
    sizes = [struct.calcsize(order + code) for code, _ in fields]
    ends = "little" if order == "<" else "big"
    assert packed == b"".join((v % 256**n).to_bytes(n, ends) for (_, v), n in zip(fields, sizes, strict=True))


def test_a_traceback_names_only_the_scripts_lines():
    outcome = Board().run("import lcd\ndef turn():\n    lcd.rotation(4)\nturn()", "main.py")
    assert outcome.text == (
        'Traceback (most recent call last):\n  File "main.py", line 4, in <module>\n'
        '  File "main.py", line 3, in turn\nValueError: value:[0,3]\n'
    )


def test_globals_last_until_a_fresh_run_and_the_prompt_echoes():
    board = Board()
    board.run("x = 'a'", echo=True)
    board.run("x * 2", echo=True)
    assert board.console.sent == b"'aa'\r\n"
    assert isinstance(board.run("x", fresh=True).error, NameError)


def test_no_handler_runs_after_a_fault():
    board = Board()
    outcome = run(
        board,
        """
        import KPU
        try:
            KPU.face_encode([1])
        except:
            print("swallowed")
        finally:
            print("tidied")
        """,
    )
    assert (outcome.kind, board.console.sent) == ("fault", b"")
    assert "line 4" in outcome.text


@pytest.mark.parametrize("loop", ["while True: pass", "while True: time.sleep(1)", "[0 for _ in range(10**12) if 0]"])
def test_ctrl_c_from_another_thread_breaks_any_loop(loop):
    board = Board()
    board.console.listener = lambda data: threading.Thread(target=board.console.feed, args=[b"\x03"]).start()
    outcome = board.run(f"import time\nprint()\n{loop}")
    assert outcome.text.endswith("KeyboardInterrupt: \n")
    assert board.run("pass").kind == "finished"


def test_an_error_of_the_pcs_is_not_the_scripts_to_catch():
    board = Board()
    board.console.listener = lambda data: 1 // 0
    with pytest.raises(ZeroDivisionError):
        board.run("try:\n print()\nexcept Exception:\n pass")


def test_modules_and_packages_load_from_the_boards_files():
    board = Board(sd=True)
    board.files |= {"/flash/base.py": b"N = 2", "/sd/kit/__init__.py": b"", "/sd/kit/b.py": b"from base import N"}
    board.files["/sd/kit/a.py"] = b"from .b import N\nM = N + 1"
    assert variables(board, "from kit import a\nimport kit.b\ntotal = a.M + kit.b.N")["total"] == 5


def test_files_outlast_a_reset_and_never_change_the_pcs_folder(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"a\r\nb")
    board = Board()
    board.mount("/flash", tmp_path)
    variables(board, "import os; os.rename('old.txt', 'new.txt'); open('/flash/new.txt', 'a').write('é')")
    board.reset()
    names = variables(board, "import os; found = os.listdir(), open('new.txt').readlines(), os.stat('new.txt')[6]")
    assert names["found"] == (["new.txt"], ["a\r\n", "bé"], 6)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("old.txt", b"a\r\nb")]
