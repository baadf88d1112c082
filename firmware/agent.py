"""The functions that the PC calls on the board, to deploy a model. They are no part of main.py.

`Repl.call` sends the text of one with each call. So each stands alone, with its own imports and constants, but for
what it takes from family.py, which is sent ahead. Each gives a result that JSON can carry, and is safe to run twice,
since a call is repeated if its reply is damaged. Anything long waits in `_buffer`, and crosses the line in pieces.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401  (the type comments use it)

    from family import MAIX, MODEL_HEAD_BYTES, UnknownFirmware, has_flash_read, new_task, wait_out_ctrl_c

_buffer = None  # type: Any
_task = None  # type: Any


def define(source: str) -> None:
    """Run statements of family.py, so that the other functions can use them."""
    exec(source, globals())


def read_version() -> "list[str]":
    """Give the firmware's name, such as MaixPy or CanMV, and its version."""
    import uos

    system = uos.uname()
    return [system[0], system[2]]


def set_baud(baud: int) -> None:
    """Change the prompt's speed until the board restarts, as MaixPy's own _boot.py does for the IDE."""
    from machine import UART

    UART.repl_uart().init(baud, 8, None, 1, read_buf_len=2048)


def measure_memory() -> "list[int]":
    """Give the free system heap, the size of Python's heap and the free space in /flash, in bytes."""
    import uos

    disk = uos.statvfs("/flash")
    block_bytes = disk[0]
    free_blocks = disk[3]
    return [MAIX.utils.heap_free(), MAIX.utils.gc_heap_size(), block_bytes * free_blocks]


def can_read_flash() -> bool:
    """Tell whether this firmware can read its flash, as MaixPy 0.5.1 and later can."""
    return has_flash_read()


def can_run_models() -> bool:
    """Tell whether this firmware has a way to run a model that kpukit knows."""
    try:
        new_task()
    except UnknownFirmware:
        return False
    return True


def checksum_flash(address: int, length: int) -> int:
    """Give the CRC-32 of a part of flash."""
    import ubinascii

    step = 4096
    crc = 0
    for offset in range(0, length, step):
        piece = MAIX.utils.flash_read(address + offset, min(step, length - offset))
        crc = ubinascii.crc32(piece, crc)
    return crc


def read_flash(address: int, length: int) -> str:
    """Give a short part of flash, in base 64."""
    import ubinascii

    return ubinascii.b2a_base64(MAIX.utils.flash_read(address, length)).decode()


def survey_flash(end: int, sector: int) -> str:
    """Give a letter for how each sector starts: "." erased, "3" as a kmodel v3 does, "L" as a later one, or "x"."""
    erased = b"\xff" * 32
    kmodels = {b"\x03\0\0\0": "3", b"LDMK": "L"}
    letters = []
    for address in range(0, end, sector):
        head = MAIX.utils.flash_read(address, len(erased))
        if head == erased:
            letters.append(".")
        else:
            letters.append(kmodels.get(head[:4], "x"))
    return "".join(letters)


def find_files(folder: str, prefixes: "list[str]") -> "list[str]":
    """Give the names that start with one of these lower-case prefixes. An SD card may hold too many to give all."""
    import uos

    found = []
    for entry in uos.ilistdir(folder):
        name = entry[0]
        if any(name.lower().startswith(prefix) for prefix in prefixes):
            found.append(name)
    return found


def search_file(filename: str, text: str) -> bool:
    """Tell whether the first 64 KiB of a file hold this text."""
    with open(filename, "rb") as file:
        return text.encode() in file.read(65536)


def rename_file(folder: str, old: str, new: str) -> None:
    """Rename a file, unless an earlier try has done so."""
    import uos

    if any(entry[0] == old for entry in uos.ilistdir(folder)):
        uos.rename(folder + "/" + old, folder + "/" + new)


def checksum_file(filename: str) -> "int | None":
    """Give a file's CRC-32, or None if there is no such file."""
    import ubinascii
    import uos

    try:
        uos.stat(filename)
    except OSError:
        return None
    crc = 0
    with open(filename, "rb") as file:
        piece = file.read(4096)
        while piece:
            crc = ubinascii.crc32(piece, crc)
            piece = file.read(4096)
    return crc


def make_folder(folder: str) -> None:
    """Make a folder on the SD card, unless it is there."""
    import uos

    try:
        uos.stat(folder)
    except OSError:
        uos.mkdir(folder)


def read_file(filename: str) -> None:
    """Put a file's content in the buffer."""
    global _buffer
    with open(filename, "rb") as file:
        _buffer = file.read()


def write_file(filename: str) -> None:
    """Decompress the buffer into a file."""
    import uzlib

    with open(filename, "wb") as file:
        file.write(uzlib.decompress(_buffer))


def allocate_buffer(length: int) -> None:
    """Make the buffer ready for `receive_piece`."""
    global _buffer
    _buffer = bytearray(length)


def receive_piece(offset: int, text: str) -> None:
    """Put bytes, given in base 64, into the buffer."""
    import ubinascii

    piece = ubinascii.a2b_base64(text)
    _buffer[offset : offset + len(piece)] = piece


def send_piece(offset: int, length: int) -> str:
    """Give a part of the buffer, in base 64."""
    import ubinascii

    return ubinascii.b2a_base64(_buffer[offset : offset + length]).decode()


def checksum_buffer() -> "list[int]":
    """Give the buffer's length and CRC-32."""
    import ubinascii

    return [len(_buffer), ubinascii.crc32(_buffer)]


def prepare_kpu() -> None:
    """Call this before `load_model`. It is a call of its own, since what it waits for happens only at the prompt."""
    wait_out_ctrl_c()


def load_model(address: int, length: int) -> None:
    """Load the model at this place in flash, unless an earlier try has done so."""
    global _task
    if globals().get("_task") is None:
        task = new_task()
        task.load(address, MAIX.utils.flash_read(address, MODEL_HEAD_BYTES), length)
        _task = task


def draw_tiles(size: "tuple[int, int]", side: int, colours: str, grey_step: int) -> None:
    """Make the buffer a picture of square tiles. Each digit of `colours` is one: its bits are red, green and blue.

    With a `grey_step`, the picture is grey, and each digit stands for so many levels.
    """
    import gc

    import image

    global _buffer
    _buffer = None
    gc.collect()
    _buffer = image.Image(size=size)
    if grey_step:
        _buffer = _buffer.to_grayscale()
    _buffer.pix_to_ai()  # takes its memory now, before the drawing has left small things all over the heap
    columns = (size[0] + side - 1) // side
    for index, digit in enumerate(map(int, colours)):
        row, column = divmod(index, columns)
        colour = digit * grey_step if grey_step else tuple(255 if digit & bit else 0 for bit in (1, 2, 4))
        _buffer.draw_rectangle(column * side, row * side, side, side, color=colour, fill=True)
    _buffer.pix_to_ai()


def run_model() -> "list[int]":
    """Run the loaded model on the picture in the buffer. Give its output's address, and the microseconds taken."""
    import utime

    start = utime.ticks_us()
    address = _task.run(_buffer)
    return [address, utime.ticks_diff(utime.ticks_us(), start)]


def read_output(address: int, length: int) -> None:
    """Point the buffer at the model's output."""
    import uctypes

    global _buffer
    _buffer = uctypes.bytearray_at(address, length)


def start_camera(hflip: bool, vflip: bool) -> None:
    """Start the camera at 320x240."""
    import sensor

    sensor.deinit()
    sensor.reset()
    sensor.set_pixformat(sensor.RGB565)
    sensor.set_framesize(sensor.QVGA)
    sensor.set_hmirror(hflip)
    sensor.set_vflip(vflip)
    sensor.run(1)
    sensor.skip_frames(time=1000)  # for the exposure to settle


def take_picture() -> None:
    """Put a JPEG from the camera in the buffer."""
    import sensor

    global _buffer
    _buffer = sensor.snapshot().compress(quality=90).to_bytes()
