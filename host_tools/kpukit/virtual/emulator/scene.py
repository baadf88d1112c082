"""What the camera faces, and which text the LCD shows, kept in step with the script's own calls."""

from kpukit.core.geometry import Picture, Size
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.camera import View
from kpukit.virtual.emulator.calls import Calls, is_small_integer
from kpukit.virtual.parts.sensors import CameraChip
from kpukit.virtual.screen import LCD_HEIGHT, LCD_WIDTH

_WHOLE_PICTURE_PIXELS = LCD_WIDTH * LCD_HEIGHT // 8  # no line of text paints as many
_MOST_TEXTS = 1000  # that are kept, for a script that draws for ever and takes no snapshot


class CameraFeed:
    """Holds the next picture in front of the camera until a snapshot has returned it.

    The firmware captures frames ahead of a snapshot, and throws some away. All of those show the same picture.
    """

    def __init__(self, board: SimulatedBoard, sensor: CameraChip | None) -> None:
        self._board = board
        self._sensor = sensor
        self._in_snapshot = False
        self._last: tuple[Picture, View, Picture] | None = None  # a picture, a view of it, and what that gives

    def follow(self, calls: Calls) -> None:
        """Begin to watch for snapshots."""
        calls.watch("snapshot", self._begin_snapshot, self._end_snapshot)

    def look(self, size: Size) -> Picture | None:
        """The frame that the camera sends now, or None if no whole one comes."""
        view = self._sensor.view(size) if self._sensor else None
        picture = self._board.camera.facing()
        if view is None or picture is None:
            return None
        if not self._last or self._last[0] is not picture or self._last[1] != view:
            frame = self._board.see(picture, view)
            if frame is None:
                return None
            self._last = picture, view, frame
        return self._last[2]

    def _begin_snapshot(self, arguments: list[int]) -> None:
        camera = self._board.camera
        if self._in_snapshot and camera.facing() is None:  # the last one timed out, as that picture asked
            camera.take()
        self._board.screen.flush()
        camera.check_not_run_out()
        self._in_snapshot = True

    def _end_snapshot(self) -> None:
        self._in_snapshot = False
        if shot := self._board.camera.take():
            name, _ = shot
            if self._last:
                self._board.note_flips(self._last[1])
            self._board.screen.start_frame(name, self._board.camera.taken)


class Texts:
    """Keeps `Screen.texts`. Text that is drawn on an image is taken to reach the LCD with the next whole picture."""

    def __init__(self, board: SimulatedBoard) -> None:
        self._screen = board.screen
        self._camera = board.camera
        self._on_images: list[str] = []
        self._snapshot_number = 0

    def follow(self, calls: Calls) -> None:
        """Begin to watch `lcd.draw_string(x, y, text)` and `Image.draw_string(x, y, text)`."""

        def on_draw(arguments: list[int]) -> None:
            is_on_lcd = bool(arguments) and is_small_integer(arguments[0])
            texts = self._screen.texts if is_on_lcd else self._undisplayed()
            after_the_place = arguments[2 if is_on_lcd else 3 :]
            text = calls.text(after_the_place[0]) if after_the_place else None
            if text is not None:
                texts.append(text)
                del texts[:-_MOST_TEXTS]

        calls.watch("draw_string", on_draw)

    def on_paint(self, pixels: int) -> None:
        """The LCD has been sent so many pixels."""
        if pixels >= _WHOLE_PICTURE_PIXELS:
            self._screen.texts = self._undisplayed()
            self._on_images = []

    def _undisplayed(self) -> list[str]:
        if self._snapshot_number != self._camera.taken:
            self._snapshot_number = self._camera.taken
            self._on_images = []
        return self._on_images
