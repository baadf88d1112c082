"""`lcd`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kpukit.device.builds import LCD_BYTES_PER_PIXEL
from kpukit.virtual.maixpy import drawing, pixels
from kpukit.virtual.maixpy.binding import Part, integer, integers, os_error, public, string, unsimulated
from kpukit.virtual.maixpy.halts import Crash, not_simulated
from kpukit.virtual.maixpy.mod_image import as_image
from kpukit.virtual.maixpy.screen import LCD_SIZE

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

COLOURS = {
    "BLACK": 0x0000, "NAVY": 0x0F00, "DARKGREEN": 0xE003, "DARKCYAN": 0xEF03, "MAROON": 0x0078, "PURPLE": 0x0F78,
    "OLIVE": 0xE07B, "LIGHTGREY": 0x18C6, "DARKGREY": 0xEF7B, "BLUE": 0x1F00, "GREEN": 0xE007, "CYAN": 0xFF07,
    "RED": 0x00F8, "MAGENTA": 0x1FF8, "YELLOW": 0xE0FF, "WHITE": 0xFFFF, "ORANGE": 0x20FD, "GREENYELLOW": 0xE5AF,
    "PINK": 0x1FF8,
}  # fmt: skip
BUS_HERTZ = 15_000_000  # a byte each
# What `direction` takes, as the rotation and mirroring that each stands for.
DIRECTIONS = {
    "YX_RLDU": (0xA0, 0, False), "XY_RLUD": (0x00, 1, False), "YX_LRUD": (0x60, 2, False), "XY_LRDU": (0xC0, 3, False),
    "YX_RLUD": (0x20, 0, True), "XY_LRUD": (0x40, 1, True), "YX_LRDU": (0xE0, 2, True), "XY_RLDU": (0x80, 3, True),
}  # fmt: skip
WIRING = {36: "SPI0_SS3", 37: "GPIOHS30", 38: "GPIOHS31", 39: "SPI0_SCLK"}


class Lcd(Part):
    def __init__(self, board: "Board") -> None:
        super().__init__(board)
        self._screen = board.screen
        self._hertz = BUS_HERTZ
        self._mirrored = False
        self._block: object = None  # the driver's buffer, held from `init` to `deinit`

    def init(
        self,
        type: int = 1,
        freq: int = BUS_HERTZ,
        color: object = 0,
        width: int = 320,
        height: int = 240,
        **wiring: int,
    ) -> None:
        self.deinit()
        if not 0 <= integer(type) <= 5:
            raise ValueError("type error")
        if type == 0:
            return
        if type != 1 or (width, height) != LCD_SIZE:
            not_simulated("An LCD other than the Maixduino's")
        if wiring:
            self._board.note(f"lcd.init's {', '.join(wiring)} has no effect on the simulated LCD.")
        self._block = self._board.system_heap.claim(width * height * LCD_BYTES_PER_PIXEL, os_error("ENOMEM"))
        for pin, function in WIRING.items():
            self._board.pins.connect(pin, function)
        self._hertz, self._mirrored, self._screen.rotation = integer(freq), False, 0
        self.clear(color)

    def deinit(self) -> None:
        self._block = None

    def type(self) -> int | None:
        return 1 if self._block else None

    def width(self) -> int | None:
        return self._canvas.shape[1] if self._block else None

    def height(self) -> int | None:
        return self._canvas.shape[0] if self._block else None

    def freq(self, hertz: int | None = None, /) -> int:
        self._require_driver("freq")
        if hertz is not None:
            self._hertz = integer(hertz)
        return self._hertz

    def rotation(self, quarters: int | None = None, /) -> int:
        if quarters is not None:
            if not 0 <= integer(quarters) <= 3:
                raise ValueError("value:[0,3]")
            self._require_driver("rotation")
            self._screen.rotation = quarters
        return self._screen.rotation

    def mirror(self, mirrored: object = None, /) -> int:
        if mirrored:
            self._require_driver("mirror")
        if mirrored is not None:
            self._mirrored = bool(mirrored)
        return int(self._mirrored)

    def direction(self, code: int, /) -> None:
        self._require_driver("direction")
        ways = {way[0]: way[1:] for way in DIRECTIONS.values()}
        self._screen.rotation, self._mirrored = ways[integer(code) & 0xE0]

    def clear(self, colour: object = 0, /, **ignored: object) -> None:
        if self._ready("clear"):
            self._canvas[...] = pixels.colour(colour)
            self._screen.texts = []
            self._sent(self._canvas.size)

    def display(self, image: object, /, roi: object = None, oft: object = (-1, -1), **_: object) -> None:
        """Centred on black and cropped to fit, unless `oft` places it."""
        source = as_image(image)
        picture, (x, y) = source._region(roi), integers(oft, 2)
        if not self._ready("display"):
            return
        canvas, area = self._canvas, picture.size
        if picture.dtype == pixels.GREY:
            picture = pixels.from_rgb(pixels.to_rgb(picture))
        if x < 0 or y < 0:
            y, x = (int((room - size) / 2) for room, size in zip(canvas.shape, picture.shape, strict=True))
            canvas[...], area, self._screen.texts = 0, canvas.size, []
        drawing.paste(canvas, picture, x, y)
        self._screen.texts += [text for text in source._texts if text not in self._screen.texts]
        self._sent(area)

    def draw_string(self, x: int, y: int, text: str, colour: int = COLOURS["RED"], background: int = 0, /) -> None:
        self._require_init()
        x, y = integer(x) % 2**16, integer(y) % 2**16  # so a negative place is off the far edge
        text = string(string(text).encode()[: max(0, (LCD_SIZE[0] - x) // drawing.CELL_WIDTH)])
        if text and y <= LCD_SIZE[0] - 16:
            size = drawing.CELL_HEIGHT, len(text) * drawing.CELL_WIDTH
            strip = np.full(size, pixels.colour(integer(background)), pixels.RGB565)
            drawing.text(strip, 0, 0, text, pixels.colour(integer(colour)), 1, (0, 0), mono=True)
            drawing.paste(self._canvas, strip, x, y)
            self._screen.texts.append(text)
            self._sent(strip.size)

    def fill_rectangle(self, x: int, y: int, width: int, height: int, colour: object, /) -> None:
        self._require_init()
        if min(integers((x, y))) < 0 or x + integer(width) >= LCD_SIZE[0] or y + integer(height) >= LCD_SIZE[1]:
            raise ValueError("arg error")
        drawing.clip(self._canvas, x, y, width, height)[...] = pixels.colour(colour)
        self._sent(width * height)

    def set_backlight(self, _: object, /) -> None:
        self._board.note("lcd.set_backlight does nothing, on the board too.")

    def get_backlight(self) -> None:
        self._board.note("lcd.get_backlight gives None, on the board too.")

    @property
    def _canvas(self) -> np.ndarray:
        return self._screen.canvas[:, ::-1] if self._mirrored else self._screen.canvas

    def _sent(self, pixel_count: int) -> None:
        self._board.clock.spend(2 * pixel_count / max(self._hertz, 1))
        self._screen.drawn()

    def _ready(self, call: str) -> bool:
        if not self._block:
            self._board.note(f"lcd.{call} before lcd.init does nothing, on the board too.")
        return bool(self._block)

    def _require_init(self) -> None:
        if not self._block:
            raise ValueError("not init")

    def _require_driver(self, call: str) -> None:
        if not self._block:
            raise Crash(
                f"lcd.{call} before lcd.init follows a null pointer and crashes the board. Call lcd.init first."
            )


def members(board: "Board") -> dict[str, Any]:
    directions = {name: way[0] for name, way in DIRECTIONS.items()}
    return public(Lcd(board)) | COLOURS | directions | unsimulated("lcd", "bgr_to_rgb register")
