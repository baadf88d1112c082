"""`lcd`."""

import numpy as np

from kpukit.device.builds import LCD_BYTES_PER_PIXEL
from kpukit.virtual.halts import Crash
from kpukit.virtual.maixpy import drawing
from kpukit.virtual.maixpy.arguments import integer, integers, os_error, string
from kpukit.virtual.maixpy.binding import Members, Part, not_simulated, public
from kpukit.virtual.maixpy.memory import Allocation
from kpukit.virtual.maixpy.mod_image import as_image
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.rgb565 import GREY, RGB565, to_rgb, to_rgb565
from kpukit.virtual.screen import LCD_HEIGHT, LCD_SIZE, LCD_WIDTH

_COLOURS = {
    "BLACK": 0x0000, "NAVY": 0x0F00, "DARKGREEN": 0xE003, "DARKCYAN": 0xEF03, "MAROON": 0x0078, "PURPLE": 0x0F78,
    "OLIVE": 0xE07B, "LIGHTGREY": 0x18C6, "DARKGREY": 0xEF7B, "BLUE": 0x1F00, "GREEN": 0xE007, "CYAN": 0xFF07,
    "RED": 0x00F8, "MAGENTA": 0x1FF8, "YELLOW": 0xE0FF, "WHITE": 0xFFFF, "ORANGE": 0x20FD, "GREENYELLOW": 0xE5AF,
    "PINK": 0x1FF8,
}  # fmt: skip
# What `direction` takes: four rotations, then the same four mirrored.
_DIRECTIONS = {
    "YX_RLDU": 0xA0, "XY_RLUD": 0x00, "YX_LRUD": 0x60, "XY_LRDU": 0xC0,
    "YX_RLUD": 0x20, "XY_LRUD": 0x40, "YX_LRDU": 0xE0, "XY_RLDU": 0x80,
}  # fmt: skip
_DIRECTION_MASK = 0xE0
_COORDINATE_MASK = 0xFFFF  # `draw_string` keeps 16 bits, so a negative place is off the far edge
_LOWEST_TEXT_ROW = LCD_WIDTH - 16  # the firmware compares y with the width
_NO_LCD, _MAIXDUINO_LCD, _LAST_LCD_TYPE = 0, 1, 5
_BUS_HERTZ = 15_000_000  # a byte each
_WIRING = {36: "SPI0_SS3", 37: "GPIOHS30", 38: "GPIOHS31", 39: "SPI0_SCLK"}


def members(board: BoardState) -> Members:
    """What `import lcd` gives."""
    return public(Lcd(board)) | _COLOURS | _DIRECTIONS


class Lcd(Part):
    """The functions of MaixPy's `lcd`, for the Maixduino's panel."""

    def __init__(self, board: BoardState) -> None:
        super().__init__(board)
        self._screen = board.screen
        self._hertz = _BUS_HERTZ
        self._mirrored = False
        self._driver: Allocation | None = None  # its buffer, held from `init` to `deinit`

    def init(
        self,
        type: int = _MAIXDUINO_LCD,
        freq: int = _BUS_HERTZ,
        color: object = 0,
        width: int = LCD_WIDTH,
        height: int = LCD_HEIGHT,
        **wiring: int,
    ) -> None:
        self.deinit()
        if not _NO_LCD <= integer(type) <= _LAST_LCD_TYPE:
            raise ValueError("type error")
        if type == _NO_LCD:
            return
        if type != _MAIXDUINO_LCD or (width, height) != LCD_SIZE:
            not_simulated("An LCD other than the Maixduino's")
        if wiring:
            self._board.note(f"lcd.init's {', '.join(wiring)} has no effect on the simulated LCD.")
        buffer_bytes = width * height * LCD_BYTES_PER_PIXEL
        self._driver = self._board.system_heap.claim(buffer_bytes, os_error("ENOMEM"))
        for pin, function in _WIRING.items():
            self._board.pins.connect(pin, function)
        self._hertz = integer(freq)
        self._mirrored = False
        self._screen.rotation = 0
        self.clear(color)

    def deinit(self) -> None:
        self._driver = None

    def type(self) -> int | None:
        return _MAIXDUINO_LCD if self._driver else None

    def width(self) -> int | None:
        return self._canvas.shape[1] if self._driver else None

    def height(self) -> int | None:
        return self._canvas.shape[0] if self._driver else None

    def freq(self, hertz: int | None = None, /) -> int:
        self._crash_unless_ready("freq")
        if hertz is not None:
            self._hertz = integer(hertz)
        return self._hertz

    def rotation(self, quarters: int | None = None, /) -> int:
        if quarters is not None:
            if not 0 <= integer(quarters) <= 3:
                raise ValueError("value:[0,3]")
            self._crash_unless_ready("rotation")
            self._screen.rotation = quarters
        return self._screen.rotation

    def mirror(self, mirrored: object = None, /) -> int:
        if mirrored:
            self._crash_unless_ready("mirror")
        if mirrored is not None:
            self._mirrored = bool(mirrored)
        return int(self._mirrored)

    def direction(self, code: int, /) -> None:
        self._crash_unless_ready("direction")
        place = list(_DIRECTIONS.values()).index(integer(code) & _DIRECTION_MASK)
        self._screen.rotation = place % 4
        self._mirrored = place >= 4

    def clear(self, colour: object = 0, /, **ignored: object) -> None:
        if not self._driver:
            self._note_not_ready("clear")
            return
        self._canvas[...] = drawing.to_pixel(colour)
        self._screen.texts = []
        self._send(self._canvas.size)

    def display(self, image: object, /, roi: object = None, oft: object = (-1, -1), **_: object) -> None:
        """Centred on black and cropped to fit, unless `oft` places it."""
        source = as_image(image)
        picture = source._region(roi)
        x, y = integers(oft, 2)
        if not self._driver:
            self._note_not_ready("display")
            return
        if picture.dtype == GREY:
            picture = to_rgb565(to_rgb(picture))
        canvas = self._canvas
        pixel_count = picture.size
        if x < 0 or y < 0:
            spare_rows, spare_columns = np.subtract(canvas.shape, picture.shape)
            x = int(spare_columns / 2)  # towards zero, as in C
            y = int(spare_rows / 2)
            canvas[...] = 0
            self._screen.texts = []
            pixel_count = canvas.size
        drawing.paste(canvas, picture, x, y)
        texts = self._screen.texts
        texts += [text for text in source._texts if text not in texts]
        self._send(pixel_count)

    def draw_string(self, x: int, y: int, text: str, colour: int = _COLOURS["RED"], background: int = 0, /) -> None:
        """Only the bytes that fit on the line are drawn."""
        self._raise_unless_ready()
        x = integer(x) & _COORDINATE_MASK
        y = integer(y) & _COORDINATE_MASK
        room = max(0, (LCD_WIDTH - x) // drawing.CELL_WIDTH)
        text = string(string(text).encode()[:room])
        if not text or y > _LOWEST_TEXT_ROW:
            return
        paper = drawing.to_pixel(integer(background))
        ink = drawing.to_pixel(integer(colour))
        strip = np.full((drawing.CELL_HEIGHT, len(text) * drawing.CELL_WIDTH), paper, RGB565)
        drawing.text(strip, 0, 0, text, ink, scale=1, spacing=(0, 0), mono=True)
        drawing.paste(self._canvas, strip, x, y)
        self._screen.texts.append(text)
        self._send(strip.size)

    def fill_rectangle(self, x: int, y: int, width: int, height: int, colour: object, /) -> None:
        """It may not reach the last row or the last column."""
        self._raise_unless_ready()
        x, y = integers((x, y))
        if x < 0 or y < 0 or x + integer(width) >= LCD_WIDTH or y + integer(height) >= LCD_HEIGHT:
            raise ValueError("arg error")
        drawing.fill(self._canvas, x, y, width, height, drawing.to_pixel(colour))
        self._send(width * height)

    def set_backlight(self, _: object, /) -> None:
        self._board.note("lcd.set_backlight does nothing, on the board too.")

    def get_backlight(self) -> None:
        self._board.note("lcd.get_backlight gives None, on the board too.")

    @property
    def _canvas(self) -> np.ndarray:
        canvas = self._screen.canvas
        return np.fliplr(canvas) if self._mirrored else canvas

    def _send(self, pixel_count: int) -> None:
        """Take the time that the pixels just drawn need on the bus."""
        byte_count = pixel_count * RGB565.itemsize
        self._board.clock.spend(byte_count / max(self._hertz, 1))
        self._screen.mark_drawn()

    # Before `init`, the firmware's functions fail in three different ways.

    def _note_not_ready(self, call: str) -> None:
        self._board.note(f"lcd.{call} before lcd.init does nothing, on the board too.")

    def _raise_unless_ready(self) -> None:
        if not self._driver:
            raise ValueError("not init")

    def _crash_unless_ready(self, call: str) -> None:
        if not self._driver:
            raise Crash(
                f"lcd.{call} before lcd.init follows a null pointer and crashes the board. Call lcd.init first."
            )
