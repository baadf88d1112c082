"""Functions that run on the board, in MicroPython 1.11. `Repl.call` sends the text of one with each call.

So each stands alone, with its own imports, and gives a result that JSON can carry. Each is safe to run twice,
since a call is repeated if its reply is damaged. Anything long waits in `_held`, and crosses the line in pieces.
"""

from typing import Any

_held: Any = None
_task: Any = None


def can_read_flash() -> bool:
    import Maix

    return hasattr(Maix, "utils") and hasattr(Maix.utils, "flash_read")


def set_baud(baud: int) -> None:
    """As MaixPy's own _boot.py does for the IDE. It lasts until the board restarts."""
    from machine import UART

    UART.repl_uart().init(baud, 8, None, 1, read_buf_len=2048)


def give_version() -> str:
    import uos

    return uos.uname()[2]


def measure_memory() -> list:
    import Maix
    import uos

    disk = uos.statvfs("/flash")
    return [Maix.utils.heap_free(), Maix.utils.gc_heap_size(), disk[0] * disk[3]]


def sum_flash(address: int, length: int) -> int:
    import Maix
    import ubinascii

    crc = 0
    for offset in range(0, length, 4096):
        crc = ubinascii.crc32(Maix.utils.flash_read(address + offset, min(4096, length - offset)), crc)
    return crc


def read_flash(address: int, length: int) -> str:
    import Maix
    import ubinascii

    return ubinascii.b2a_base64(Maix.utils.flash_read(address, length)).decode()


def survey_flash(end: int, sector: int) -> str:
    """A letter for how each sector starts: "." erased, "3" as a kmodel v3 does, "L" as a later one, or else "x"."""
    import Maix

    letters = []
    for address in range(0, end, sector):
        head = Maix.utils.flash_read(address, 32)
        if head == b"\xff" * 32:
            letters.append(".")
        else:
            letters.append({b"\x03\0\0\0": "3", b"LDMK": "L"}.get(head[:4], "x"))
    return "".join(letters)


def file_holds(path: str, text: str) -> bool:
    """Looks at the first 64 KiB."""
    with open(path, "rb") as file:
        return text.encode() in file.read(65536)


def find_files(folder: str, beginnings: list) -> list:
    """A card may hold thousands of files, so only names with one of these lower-case beginnings come back."""
    import uos

    return [row[0] for row in uos.ilistdir(folder) if any(row[0].lower().startswith(text) for text in beginnings)]


def rename_file(folder: str, old: str, new: str) -> None:
    import uos

    if any(row[0] == old for row in uos.ilistdir(folder)):
        uos.rename(folder + "/" + old, folder + "/" + new)


def read_file(path: str) -> None:
    global _held
    with open(path, "rb") as file:
        _held = file.read()


def write_file(path: str) -> None:
    import uzlib

    with open(path, "wb") as file:
        file.write(uzlib.decompress(_held))


def make_room(length: int) -> None:
    global _held
    _held = bytearray(length)


def receive_piece(offset: int, text: str) -> None:
    import ubinascii

    piece = ubinascii.a2b_base64(text)
    _held[offset : offset + len(piece)] = piece


def send_piece(offset: int, length: int) -> str:
    import ubinascii

    return ubinascii.b2a_base64(_held[offset : offset + length]).decode()


def sum_held() -> list:
    import ubinascii

    return [len(_held), ubinascii.crc32(_held)]


def load_model(address: int) -> None:
    import KPU

    global _task
    if globals().get("_task") is None:
        _task = KPU.load(address)


def draw_tiles(size: tuple, tile: int, colours: str, grey: bool) -> None:
    """Each digit of `colours` is a tile, and its three bits are red, green and blue."""
    import gc

    import image

    global _held
    _held = None
    gc.collect()
    _held = image.Image(size=size)
    columns = (size[0] + tile - 1) // tile
    for index, digit in enumerate(colours):
        colour = tuple(255 * (int(digit) >> bit & 1) for bit in range(3))
        _held.draw_rectangle(index % columns * tile, index // columns * tile, tile, tile, color=colour, fill=True)
    if grey:
        _held = _held.to_grayscale()
    _held.pix_to_ai()


def run_model() -> int:
    """Gives the time taken, in microseconds."""
    import KPU
    import utime

    start = utime.ticks_us()
    KPU.forward(_task, _held)
    return utime.ticks_diff(utime.ticks_us(), start)


def hold_output(length: int) -> None:
    import KPU
    import uctypes

    global _held
    _held = uctypes.bytearray_at(uctypes.addressof(KPU.get_output(_task, 0)), length)


def start_camera(hflip: bool, vflip: bool) -> None:
    import sensor

    sensor.reset()
    sensor.set_pixformat(sensor.RGB565)
    sensor.set_framesize(sensor.QVGA)
    sensor.set_hmirror(hflip)
    sensor.set_vflip(vflip)
    sensor.run(1)
    sensor.skip_frames(time=1000)  # for the exposure to settle


def take_picture() -> None:
    import sensor

    global _held
    _held = sensor.snapshot().compress(quality=90).to_bytes()
