"""Finds places on the frame where a line of text hides no object and no other text.

The frame is cut into bands, and each band is an integer with a bit for each column that is taken.
"""

from micropython import const

from actions import FRAME_HEIGHT, FRAME_WIDTH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

LETTER_WIDTH = const(8)  # which is a column's, too
LINE_HEIGHT = const(12)
_BAND_HEIGHT = const(4)  # a line of text takes three
_LARGE_AREA = const(100 * 100)  # a line of text hides little of such a box, so only its middle is kept free


class FreeSpace:
    """The room for text in one frame. `margin` is the pixels at each side that the LCD does not show."""

    def __init__(self, margin: int) -> None:
        self.left = margin
        self.right = FRAME_WIDTH - margin
        self.empty = [0] * (FRAME_HEIGHT // _BAND_HEIGHT + 1)
        self.bands = self.empty[:]
        self.forced = 0  # lines that found no room

    def clear_around(self, boxes: "Sequence[tuple[int, ...]]") -> None:
        """Begin a frame, in which all is free but these boxes."""
        bands = self.bands
        bands[:] = self.empty
        self.forced = 0
        for _, _, x, y, w, h in boxes:
            if w * h >= _LARGE_AREA:
                y += h // 4
                h //= 2
            columns = (1 << (x + w + LETTER_WIDTH - 1) // LETTER_WIDTH) - (1 << x // LETTER_WIDTH)
            for band in range(y // _BAND_HEIGHT, (y + h + _BAND_HEIGHT - 1) // _BAND_HEIGHT):
                bands[band] |= columns

    def take(self, x: int, y: int, letters: int) -> bool:
        """Take the room for a line, if it is free. `y` is the top of a band."""
        if not 0 <= y <= FRAME_HEIGHT - LINE_HEIGHT:
            return False
        columns = (1 << (x + LETTER_WIDTH - 1) // LETTER_WIDTH + letters) - (1 << x // LETTER_WIDTH)
        bands = self.bands
        top = y // _BAND_HEIGHT
        if (bands[top] | bands[top + 1] | bands[top + 2]) & columns:
            return False
        for band in range(top, top + 3):
            bands[band] |= columns
        return True

    def take_beside(self, x: int, y: int, height: int, letters: int) -> "tuple[int, int] | None":
        """The corner for a box's tag: above the box, inside the top of a large one, or below. None if none is free."""
        x = max(min(x, self.right - letters * LETTER_WIDTH), self.left)
        top = y - y % _BAND_HEIGHT
        bottom = y + height + -(y + height) % _BAND_HEIGHT
        for row in (top - LINE_HEIGHT, top, bottom):
            if self.take(x, row, letters):
                return x, row
        return None

    def take_edge(self, letters: int) -> "tuple[int, int]":
        """The corner for a line at the left or right edge, as low as there is room. With none, it is at the bottom."""
        right = max(self.right - letters * LETTER_WIDTH, self.left)
        for y in range(FRAME_HEIGHT - LINE_HEIGHT, -1, -LINE_HEIGHT):
            for x in (self.left, right):
                if self.take(x, y, letters):
                    return x, y
        self.forced += 1
        return self.left, FRAME_HEIGHT - self.forced * LINE_HEIGHT
