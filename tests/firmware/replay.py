"""Runs a main.py on real MicroPython, with the least board that lets it: the KPU replays recorded outputs.

Arguments: a folder with main.py, model and outputs; bytes in an output; frames to run; "B" or "f" for their type;
"object" or "blank" for what the camera shows.
After the firmware's own lines it prints the heap in use, and the bytes allocated in one frame, at each 1000th frame.
"""

import gc
import sys
from array import array

folder, size, frames, typecode, scene = sys.argv[1:]
flash, outputs = open(folder + "/model", "rb"), open(folder + "/outputs", "rb")  # noqa: SIM115
output = array(typecode, bytes(int(size)))
in_use, per_frame = array("i", [0] * 16), array("i", [0] * 16)


class Picture:
    """Takes the heap that MaixPy's images do."""

    def __init__(self, width, height):
        self.size, self.pixels = (width, height), bytearray(2 * width * height)

    def __del__(self):
        self.pixels = None

    def cut(self, x, y, width, height):
        return Picture(width, height)

    def resize(self, width, height):
        return Picture(width, height)

    def to_grayscale(self):
        self.pixels = memoryview(self.pixels)[: self.size[0] * self.size[1]]
        if scene == "object":
            self.pixels[:64] = b"\xff" * 64
        return self

    def to_bytes(self):
        """Blank, but for one white cell in a grey one if the arguments say so."""
        return self.pixels

    def pix_to_ai(self):
        """On every real image the planes are borrowed from the frame, and take none of the heap."""


class Stub:
    """Takes any call that the firmware makes and needs no answer to."""

    def ignore(self, a=0, b=0, c=0, d=0, color=0, fill=0, thickness=0, scale=0, mono_space=0, dual_buff=0):
        pass

    init = rotation = display = draw_string = draw_rectangle = set_layers = deinit = ignore
    reset = run = skip_frames = set_pixformat = set_framesize = set_hmirror = set_vflip = ignore
    fm = GPIO = WDT = RGB565 = QVGA = WHITE = RED = BLACK = None
    cut, resize = Picture.cut, Picture.resize
    taken = 0
    is_asking = True

    def Image(self, size):
        return Picture(*size)

    def flash_read(self, address, count):
        flash.seek(address - 0x300000)
        return flash.read(count)

    def heap_free(self):
        return 2 << 20

    def listdir(self):
        return []

    def width(self):
        return 320

    def repl_uart(self):
        return self

    def any(self):
        return self.is_asking

    def readchar(self):
        """A reader asks for every frame."""
        self.is_asking = False
        return 0xF6

    def write(self, data, start=0, length=None):
        sys.stdout.write(data, start, length or len(data))

    def clear(self):
        raise SystemExit(1)  # only a fault's message asks for it

    def load(self, source):
        return source

    def snapshot(self):
        thousand, rest = divmod(self.taken, 1000)
        if rest == 10:
            gc.collect()
            in_use[thousand] = gc.mem_alloc()
        elif rest == 11:
            per_frame[thousand] = gc.mem_alloc() - in_use[thousand]
        if self.taken == int(frames):
            raise KeyboardInterrupt
        self.taken += 1
        self.is_asking = True
        return self

    def forward(self, task, picture):
        if not outputs.readinto(output):
            outputs.seek(0)
            outputs.readinto(output)
        return output


class Timer:
    TIMER2 = CHANNEL3 = UNIT_US = None
    period = restart = stop = Stub.ignore

    def __init__(self, *place, **options):
        pass


Stub.Timer = Timer
Stub.utils = Stub.UART = board = Stub()
for name in ("KPU", "Maix", "fpioa_manager", "image", "lcd", "machine", "uos", "sensor"):
    sys.modules[name] = board
sys.path.insert(0, folder)
try:
    __import__("main")  # compiled as it is read, as at boot
except KeyboardInterrupt:
    print([list(in_use), list(per_frame)])
