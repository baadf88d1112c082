"""Every firmware file must be MicroPython 1.11, and call only what every MaixPy build has."""

import ast
import re
import subprocess
from pathlib import Path

import mpy_cross
import pytest

from kpukit.device.bundle import main_py
from support.micropython import FIRMWARE

FILES = sorted(Path(str(FIRMWARE)).rglob("*.py"))
SOURCES = {file.name: file.read_text(encoding="utf-8") for file in FILES}
SOURCES["main.py"] = re.sub(r'exec\(r"""(.*?)"""\)', r"\1", main_py(), flags=re.DOTALL)  # with its late modules as code

MODULES = {file.stem for file in FILES} | {
    *("array", "binascii", "collections", "errno", "gc", "heapq", "json", "math", "os", "struct", "sys", "utime"),
    *("micropython", "KPU", "Maix", "fpioa_manager", "image", "lcd", "machine", "network", "sensor", "uctypes", "uio"),
    *("ubinascii", "ucollections", "uos", "uzlib", "uerrno", "uheapq", "ujson", "ustruct"),
}
MISSING = {"cast", "ljust", "rjust", "zfill", "bit_length", "inf", "Struct", "FileNotFoundError", "Pin", "ADC"}
MISSING_METHODS = {"hex", "typecode", "invert", "binary", "histeq", "get_statistics"}


def is_missing(node):
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name) if name in MISSING:
            return True
        case ast.Import(names=[ast.alias(name=module), *_]) | ast.ImportFrom(module=module):
            return module not in MODULES
        case ast.Attribute(value=ast.Name(id="os" | "uos"), attr="path"):
            return True
        case ast.Slice(step=step):
            return step is not None
        case ast.Call(func=ast.Name(id="next"), args=[_, _]):
            return True
        case ast.Attribute(value=ast.Call(func=ast.Name(id="bytearray")), attr="find"):
            return True
        case ast.Call(func=ast.Attribute(value=ast.Name(id="struct")), args=[ast.Constant(value=layout), *_]):
            return bool(re.search("[x?e]", layout))
        case ast.Call(func=ast.Attribute(attr=name)):
            return name in MISSING_METHODS or name.startswith("find_")
    return False


def missing_calls(source):
    run = [node for node in ast.parse(source).body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
    return [ast.unparse(node) for statement in run for node in ast.walk(statement) if is_missing(node)]


def compiles(source, folder):
    (folder / "script.py").write_text(source, encoding="utf-8")
    return mpy_cross.run(str(folder / "script.py"), stdout=subprocess.DEVNULL).wait() == 0


@pytest.mark.parametrize("name", SOURCES)
def test_the_board_can_run_it(name, tmp_path):
    assert compiles(SOURCES[name], tmp_path)
    assert missing_calls(SOURCES[name]) == []


def test_main_py_is_the_firmwares_own_code_and_imports_no_module_by_an_alias():
    """Each alias costs the board a tenth of a second, in which it searches its flash for a file of that name."""
    tree = ast.parse(SOURCES["main.py"])
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert "ustruct" in imported
    assert not imported & {"binascii", "collections", "errno", "heapq", "json", "os", "random", "re", "struct", "time"}

    def body_of(name, source):
        (function,) = (node for node in ast.walk(ast.parse(source)) if getattr(node, "name", None) == name)
        return [ast.dump(statement) for statement in function.body]

    assert body_of("suppress", SOURCES["main.py"]) == body_of("suppress", SOURCES["decoder.py"])[1:]


def test_the_compiler_is_old_enough_to_refuse_new_syntax(tmp_path):
    assert not compiles("count: int = 0", tmp_path)
    assert not compiles("print(f'{1}')", tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        *("data[::2]", "view.cast('f')", "data.hex()", "bytearray(4).find(b'a')", "text.ljust(4)", "n.bit_length()"),
        *("math.inf", "from math import inf", "struct.Struct('<I')", "struct.unpack('<xI', data)", "next(items, None)"),
        *(
            "raise FileNotFoundError",
            "import io",
            "os.path",
            "from machine import Pin",
            "img.find_blobs([])",
            "img.invert()",
        ),
    ],
)
def test_the_check_notices(source):
    assert missing_calls(source)
