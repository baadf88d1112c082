import struct
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.mod_library import LIBRARY
from kpukit.virtual.maixpy.restrictions import MODULE_NAMES, TYPE_NAMES
from support.scripts import Table, run, variables

PROBES = Table(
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
        ("import math; math.log(0)", "ValueError: math domain error"),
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
        ("open('/sd/a', 'w')", "OSError: [Errno 19] ENODEV"),
        ("kept = [bytearray(100000) for _ in range(6)]", "MemoryError: memory allocation failed, allocating 100000"),
        ("from machine import I2C; I2C(0)", None, "Fault: machine.I2C is not simulated"),
        ("import ulab; ulab.zeros(3)", "", "Fault: ulab.zeros is not simulated"),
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
        ("import sys, os; print(sys.implementation.version, os.uname().release)", "(0, 6, 2) 0.6.2", "(0, 6, 3) 0.6.3"),
        ("import json; print(json.dumps({'a': 1}, indent=2))", "TypeError"),
        ("import json; print(json.dumps([1], separators=(',', ':')))", "TypeError"),
        ("import json; print(json.dumps([0.1, 1 / 3, 'é', None, (1,)]))", '[0.1, 0.3333333, "é", null, [1]]'),
        ("import json; print(json.dumps({1: 2}))", "{1: 2}"),
        ("import json; print(json.dumps(b'a'))", '"a"'),
        ("import json; json.JSONDecodeError", "AttributeError: 'module' object has no attribute 'JSONDecodeError'"),
        ("from collections import deque; deque()", "TypeError"),
        ("from collections import deque; deque([1], 5)", "ValueError:"),
        ("from collections import deque; deque((), maxlen=5)", "TypeError"),
        (
            "from collections import deque; d = deque((), 1); d.append(1); d.append(2); print(d.popleft(), len(d))",
            "2 0",
        ),
        ("from collections import deque; deque((), 2).appendleft(1)", "AttributeError"),
        ("from collections import deque; d = deque((), 2); d.append(1); print(sum(d))", "TypeError"),
        ("from collections import deque; d = deque((), 2); d.append(1); print(d[0])", "TypeError"),
        ("from collections import deque; d = deque((), 1, 1); d.append(1); d.append(2)", "IndexError: full"),
        ("from collections import deque; deque((), 1).popleft()", "IndexError: empty"),
        ("from collections import defaultdict", "ImportError: cannot import name defaultdict"),
        ("from collections import OrderedDict; OrderedDict(a=1).move_to_end('a')", "AttributeError"),
        ("from collections import OrderedDict; print(list(OrderedDict([('z', 1), ('a', 2)])))", "['z', 'a']"),
        ("from collections import namedtuple; namedtuple('P', 'x y')(1, 2)._replace(x=2)", "AttributeError"),
        ("from collections import namedtuple; namedtuple('P', 'x y')(1, 2)._asdict()", "AttributeError"),
        ("from collections import namedtuple; namedtuple('P', 'x y', defaults=[1])", "TypeError"),
        ("from collections import namedtuple; print(namedtuple('P', 'x y')(1, y=2))", "P(x=1, y=2)"),
        ("print({1: 2} | {3: 4})", "TypeError"),
        ("d = {}; d |= {3: 4}", "TypeError"),
        ("print({1} | {2} == {1, 2}, 1 | 2)", "True 3"),
        ("print({1: 2}.keys() & {1})", "TypeError"),
        ("print({1: 2}.keys() - {1})", "TypeError"),
        ("print(list(reversed({1: 2})))", "KeyError: 0"),
        ("print('%.10f' % 0.1)", "0.1000000000"),
        ("print(round(1234, -2))", "1200"),
        ("print(2 ** 70, 7 // -2, -7 % 3, 2 ** -1)", "1180591620717411303424 -4 2 0.5"),
        ("print(pow(2, 5, 7))", "4"),
        ("print('{:,} {:>5} {:05.1f} {:#x}'.format(1234567, 'a', 2.5, 255))", "1,234,567     a 002.5 0xff"),
        ("format(1, 'd')", "NameError: name 'format' isn't defined"),
        ("ascii('a')", "NameError: name 'ascii' isn't defined"),
        ("vars()", "NameError: name 'vars' isn't defined"),
        ("TimeoutError", "NameError: name 'TimeoutError' isn't defined"),
        ("AssertionError; StopAsyncIteration", "NameError: name 'StopAsyncIteration' isn't defined"),
        ("'a'.title()", "AttributeError: 'str' object has no attribute 'title'"),
        ("'a'.zfill(3)", "AttributeError: 'str' object has no attribute 'zfill'"),
        ("'a'.isalnum()", "AttributeError: 'str' object has no attribute 'isalnum'"),
        ("'ab'.removeprefix('a')", "AttributeError: 'str' object has no attribute 'removeprefix'"),
        ("getattr('a', 'capitalize')", "AttributeError: 'str' object has no attribute 'capitalize'"),
        ("print(hasattr('a', 'ljust'), hasattr(b'', 'hex'), getattr(1, 'real', None))", "False False None"),
        ("bytes.fromhex('00')", "AttributeError: type object 'bytes' has no attribute 'fromhex'"),
        ("(1.0).is_integer()", "AttributeError: 'float' object has no attribute 'is_integer'"),
        ("(1).real", "AttributeError: 'int' object has no attribute 'real'"),
        ("(1).to_bytes(2)", "TypeError"),
        ("(1).to_bytes(2, byteorder='big')", "TypeError: function doesn't take keyword arguments"),
        ("print((258).to_bytes(2, 'big'), int.from_bytes(b'\\x01\\x02', 'little'))", "b'\\x01\\x02' 513"),
        ("int.from_bytes(b'\\xff', 'big', signed=True)", "TypeError: function doesn't take keyword arguments"),
        ("int.from_bytes(b'\\xff')", "TypeError"),
        ("print((256).to_bytes(1, 'big'))", "b'\\x00'"),
        ("print('a b c'.split(' ', maxsplit=1))", "TypeError: function doesn't take keyword arguments"),
        ("print('a b'.split(sep=' '))", "TypeError: function doesn't take keyword arguments"),
        ("print('a'.encode(encoding='utf-8'))", "TypeError: function doesn't take keyword arguments"),
        ("print(b'a'.decode('utf-8', errors='ignore'))", "TypeError: function doesn't take keyword arguments"),
        ("print(b'a\\xff'.decode('utf-8', 'ignore'))", "UnicodeError:"),
        ("print(int('11', base=2))", "TypeError: function doesn't take keyword arguments"),
        ("print(round(1.25, ndigits=1))", "TypeError: function doesn't take keyword arguments"),
        ("print(sum([1], start=2))", "TypeError: function doesn't take keyword arguments"),
        ("print(list(zip([1], [2], strict=True)))", "TypeError: function doesn't take keyword arguments"),
        ("print({}.get(1, default=2))", "TypeError: function doesn't take keyword arguments"),
        (
            "print(list(enumerate('a', start=1)), max([], default=3), min(1, 2, key=lambda x: -x), dict(a=1))",
            "[(1, 'a')] 3 2 {'a': 1}",
        ),
        (
            "d = {}; d.update(a=1); print(d, '{a}'.format(a=1), 'a\\nb'.splitlines(keepends=True))",
            "{'a': 1} 1 ['a\\n', 'b']",
        ),
        ("print(1, flush=True)", "TypeError"),
        ("print('a'.startswith(('a', 'b')))", "TypeError: can't convert 'tuple' object to str implicitly"),
        ("print('a'.endswith(('a', 'b')))", "TypeError: can't convert 'tuple' object to str implicitly"),
        ("print('ab'.endswith('a', 0, 1))", "TypeError"),
        ("print('a'.center(3, '*'))", "TypeError"),
        ("print('abc'[::-1])", "NotImplementedError: only slices with step=1 (aka None) are supported"),
        ("x = [1, 2, 3, 4]; x[::2] = [0, 0]; print(x)", "NotImplementedError"),
        ("x = [1, 2, 3, 4]; del x[::2]; print(x)", "NotImplementedError"),
        ("print([1, 2, 3][::-1], list(range(6)[::2]))", "[3, 2, 1] [0, 2, 4]"),
        ("print([1, 2][slice(1)])", "TypeError: cannot create 'slice' instances"),
        ("print(bytearray(1) * 2)", "TypeError"),
        ("print(bytearray(b'a') + b'b', b'a' in bytearray(b'a'))", "bytearray(b'ab') True"),
        ("print(bytes([256]))", "ValueError"),
        (
            "import array; print(array.array('B', [1]) == array.array('B', [1]), array.array('f', [0.5]))",
            "True array('f', [0.5])",
        ),
        ("import array; array.array('B').tobytes()", "AttributeError: 'array' object has no attribute 'tobytes'"),
        ("print(range(3).index(1))", "AttributeError: 'range' object has no attribute 'index'"),
        ("print(iter(lambda: 1, 1))", "TypeError"),
        ("print([1].__len__())", "AttributeError: 'list' object has no attribute '__len__'"),
        ("print('a'.__contains__('a'))", "AttributeError: 'str' object has no attribute '__contains__'"),
        ("def f(): pass\nf.count = 0", "AttributeError: 'function' object has no attribute 'count'"),
        ("def f(): 'doc'\nprint(f.__doc__)", "AttributeError: 'function' object has no attribute '__doc__'"),
        ("def f(): pass\nprint(f.__name__)", "f"),
        ("class A: pass\nprint(A.__mro__)", "AttributeError: type object 'A' has no attribute '__mro__'"),
        ("class A: pass\na = A(); a.b = 1; print(a.__dict__, type(a).__name__)", "{'b': 1} A"),
        ("class A:\n def __mul__(self, other): return 1\nprint(A() * 2)", "1"),
        ("class A:\n def __neg__(self): return 1\nprint(-A())", "1"),
        ("class E(Exception):\n def __init__(self): Exception.__init__(self, 'a')\nE()", "AttributeError"),
        ("class E(Exception):\n def __init__(self): super().__init__('a')\nprint(E())", "a"),
        ("ValueError().__traceback__", "AttributeError: 'ValueError' object has no attribute '__traceback__'"),
        ("ValueError().with_traceback(None)", "AttributeError"),
        ("print(repr(ValueError('a')), OSError(2))", "ValueError"),
        ("def f(n): return n and f(n - 1)\nprint(f(50))", "RuntimeError: maximum recursion depth exceeded"),
        ("print(1_000)", "1000"),
        ("async def f(): pass", "SyntaxError: invalid syntax"),
        ("a, *b = 1, 2; print(b)", "[2]"),
        ("import re; re.match('(a)', 'a').groups()", "AttributeError"),
        ("import re; re.match('a', 'a').span()", "AttributeError"),
        ("import re; re.match('a', 'a').group()", "TypeError"),
        ("import re; re.compile('a').findall('a')", "AttributeError"),
        ("import re; re.findall", "AttributeError: 'module' object has no attribute 'findall'"),
        (
            "import re; print(re.search(r'(\\d+)', 'a12').group(1), re.sub('a', 'b', 'aa'))",
            "12 bb",
        ),
        ("import hashlib; hashlib.sha256(b'').hexdigest()", "AttributeError"),
        ("import hashlib; hashlib.md5", "AttributeError: 'module' object has no attribute 'md5'"),
        ("import random; random.shuffle", "AttributeError: 'module' object has no attribute 'shuffle'"),
        ("import random; print(random.getrandbits(33) >= 0)", "ValueError:"),
        ("import math; math.hypot", "AttributeError: 'module' object has no attribute 'hypot'"),
        ("import math; print(math.log(8, 2), math.floor(2.5), math.sqrt(2))", "3.0 2 1.414214"),
        ("import uio; uio.StringIO().tell()", "AttributeError: 'StringIO' object has no attribute 'tell'"),
        ("import uio; print(list(uio.StringIO('a')))", "['a']"),
        ("import uio; uio.BytesIO().truncate()", "AttributeError: 'BytesIO' object has no attribute 'truncate'"),
        ("import binascii; print(binascii.hexlify(b'ab', ':'))", "b'61:62'"),
        ("import binascii; binascii.b2a_base64(b'a', newline=False)", "TypeError"),
        ("import struct; struct.Struct", "AttributeError: 'module' object has no attribute 'Struct'"),
        ("import struct; struct.pack('x')", "ValueError: bad typecode"),
        ("import time; time.monotonic", "AttributeError: 'module' object has no attribute 'monotonic'"),
        ("import time; time.strftime", "AttributeError: 'module' object has no attribute 'strftime'"),
        ("import sys; sys.stdout.flush()", "AttributeError"),
        ("import sys; sys.exc_info", "AttributeError: 'module' object has no attribute 'exc_info'"),
        ("import os; os.path", "AttributeError: 'module' object has no attribute 'path'"),
        ("open('new', 'w').writelines(['a'])", "AttributeError"),
        ("open('new', 'w', newline='')", "TypeError"),
        ("f = open('new', mode='w', encoding='utf-8'); f.write('a\\nb'); f.close(); print(next(open('new')))", "a"),
        ("open('new2', 'w').close(); open('new2').write('a')", "OSError: [Errno 5] EIO"),
        ("import math; print(math.exp(89) > 3e38, math.sqrt(-1) == 0)", "True False"),
        ("import math; print(math.isinf(float('inf')), math.isnan(float('nan')))", "False False"),
        ("import json; json.loads('{]x')", "ValueError: syntax error in JSON"),
        ("import json; json.loads(bytearray(b'1'))", "TypeError"),
        ("import os; os.listdir('/sd')", "OSError: [Errno 19] ENODEV"),
        ("import os; open('lib/a.py', 'w').close(); print([n for n in os.listdir() if 'lib' in n])", "['lib/a.py']"),
        ("def f(n): return n and f(n - 1)\nprint(f(40))", "0"),
        ("class A(list):\n def __init__(self): list.__init__(self)\nA()", "AttributeError"),
        ("class A:\n def __init__(self): object.__init__(self); self.real = 1\nprint(A().real)", "1"),
        # Where the mock differs. docs/maixpy.md lists these.
        ("with open('new3', 'w') as f: f.write('a'); f.flush()", "OSError: [Errno 5] EIO", ""),
        ("from collections import namedtuple; print(namedtuple('P', 'x y')(1, 2).index(2))", "AttributeError", "1"),
        (
            "print(list({'one': 1, 'two': 2, 'three': 3, 'four': 4}))",
            "['four', 'one', 'two', 'three']",
            "['one', 'two', 'three', 'four']",
        ),
        ("print({'a': 0.1 + 0.2}, {1 / 3})", "{'a': 0.3} {0.3333333}", "{'a': 0.3} {0.3333333333333333}"),
        ("print(0.1 + 0.2 == 0.3, 16777216.0 + 1 == 16777216.0)", "True True", "False False"),
        ("print('{} {}'.format(1 / 3, 2.0))", "0.3333333 2.0", "0.3333333333333333 2.0"),
        ("print('%s' % (1 / 3))", "0.3333333", "0.3333333333333333"),
        ("print(round(2.675, 2), round(0.5), round(1.5), round(1 / 3, 3))", "2.68 0 2 0.333", "2.67 0 2 0.333"),
        ("print(int(0.29 * 100), int(1e10))", "29 10000000000", "28 10000000000"),
        ("print('{0[0]}'.format([1]))", "NotImplementedError", "1"),
        ("print('{0.start}'.format(range(1)))", "NotImplementedError", "0"),
        ("print('{:_}'.format(1000))", "ValueError", "1_000"),
        ("const", "NameError", ""),
        ("print(str(b'a', encoding='utf-8'))", "NotImplementedError", "TypeError"),
        ("print(bytes('a', encoding='utf-8'))", "NotImplementedError", "TypeError"),
        ("print('a b'.rsplit(None, 1))", "NotImplementedError", "['a', 'b']"),
        ("print('é'.upper())", "é", "É"),
        ("x = bytearray(2); del x[0]", "TypeError", ""),
        ("x = bytearray(1); x[0] = 256; print(x)", "bytearray(b'\\x00')", "ValueError"),
        ("import array; print(array.array('B', b'a').decode())", "a", "AttributeError"),
        ("class A: pass\nA.__dict__", "AttributeError", ""),
        ("class A(metaclass=type): pass", "TypeError", "SyntaxError"),
        ("class A:\n def __init__(self): self.__b = 1\nprint(A().__b)", "1", "AttributeError"),
        ("class A:\n def __radd__(self, other): return 1\nprint(1 + A())", "TypeError", "1"),
        ("print('\\N{DEGREE SIGN}')", "NotImplementedError", "°"),
        ("import re; re.match('a', 'a')[0]", "TypeError", ""),
        ("import re; print(re.match(r'\\d{2}', '12') is None)", "True", "False"),
        ("import re; re.compile('(?P<a>b)')", "ValueError", ""),
        ("import gc; gc.disable(); gc.enable()", "", "Fault: gc.disable is not simulated"),
        ("print(float('inf'))", "/.//////e+64", "inf"),
        ("import json; print(json.loads('{'))", "{}", "ValueError"),
    ]
)


@PROBES.each
def test_the_mock_gives_what_the_table_says(probe):
    PROBES.check_mock(probe)


def test_the_real_image_gives_what_the_table_says():
    PROBES.check_real()


def test_the_lists_of_names_are_the_real_images():
    examples = {
        "BaseException": "OSError(1)", "BytesIO": "uio.BytesIO()", "StringIO": "uio.StringIO()", "array": "array.array",
        "HASH": "uhashlib.sha256()", "Match": "ure.match('a', 'a')", "Pattern": "ure.compile('a')", "range": "range(1)",
        "OrderedDict": "ucollections.OrderedDict", "function": "lambda: 0", "generator": "(0 for _ in ())",
    }  # fmt: skip
    listed = {examples.get(builtin, builtin): names for builtin, names in TYPE_NAMES.items()}
    listed |= {f"__import__({module!r})": names for module, names in MODULE_NAMES.items()}
    rows = [(f"print(*sorted(set(dir({owner})) - common))", " ".join(names)) for owner, names in listed.items()]
    Table(rows, "import array, ucollections, uhashlib, uio, ure; common = {'__class__', '__name__'}").check_real()


@pytest.mark.parametrize("module", sorted(MODULE_NAMES.keys() - {"builtins"}))
def test_the_mocks_modules_have_the_real_names_and_no_others(module):
    found = vars(Board().interpreter.load(module))
    assert sorted(name for name in found if not name.endswith("__")) == MODULE_NAMES[module]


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
    board.files |= {"/sd/base.py": b"N = 2", "/sd/kit/__init__.py": b"", "/sd/kit/b.py": b"from base import N"}
    board.files["/sd/kit/a.py"] = b"from .b import N\nM = N + 1"
    assert variables(board, "from kit import a\nimport kit.b\ntotal = a.M + kit.b.N")["total"] == 5


def test_with_a_card_in_a_module_in_flash_needs_a_chdir_as_on_the_board():
    board = Board(sd=True)
    board.files["/flash/base.py"] = b"N = 2"
    assert "no module named 'base'" in board.run("import base").text
    assert variables(board, "import os; os.chdir('/flash'); from base import N")["N"] == 2


def test_files_outlast_a_reset_and_never_change_the_pcs_folder(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"a\r\nb")
    board = Board()
    board.mount("/flash", tmp_path)
    variables(board, "import os; os.rename('old.txt', 'new.txt'); open('/flash/new.txt', 'a').write('é')")
    board.reset()
    names = variables(board, "import os; found = os.listdir(), open('new.txt').readlines(), os.stat('new.txt')[6]")
    assert names["found"] == (["new.txt"], ["a\r\n", "bé"], 6)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("old.txt", b"a\r\nb")]
