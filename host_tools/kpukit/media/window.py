"""A window that shows live pictures and hears key presses."""

from typing import Self

from PIL import Image, ImageOps

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.media.pictures import encode

_SIZE = (640, 480)
_CLOSING_KEYS = ("q", "escape")


class NoDisplay(KpukitError):
    """No window can be opened here. Callers that can do without one carry on."""


class Preview:
    """A window. Use it as `with Preview(title) as window`, and call `show` until it is `closed`.

    Attributes:
        closed: Whether the user has pressed Q, Escape or the close button.

    Raises:
        NoDisplay: If there is no desktop, or Python has no tkinter.
    """

    def __init__(self, title: str) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise NoDisplay("A window needs Python's tkinter. Install python3-tk (Homebrew: python-tk).") from error
        try:
            self._window = tkinter.Tk()
        except tkinter.TclError as error:
            raise NoDisplay(f"No window can be opened ({error}). Run this on a desktop.") from error
        self.closed = False
        self._keys: list[str] = []
        self._photo = tkinter.PhotoImage(master=self._window)
        self._view = tkinter.Label(self._window, image=self._photo, compound="top", font="TkHeadingFont")
        self._view.pack()
        self._window.title(title)
        self._window.resizable(False, False)
        self._window.bind("<Key>", lambda event: self._pressed(event.keysym.lower()))
        self._window.protocol("WM_DELETE_WINDOW", lambda: self._pressed("escape"))
        self._window.focus_force()

    def show(self, picture: Picture, caption: str = "") -> list[str]:
        """Show a picture, and give the keys pressed since the last one by their Tk names, such as "space"."""
        fitted = ImageOps.contain(Image.fromarray(picture), _SIZE, Image.Resampling.BILINEAR)
        self._photo.configure(data=encode(fitted, ".ppm"))
        self._view.configure(text=caption)
        self._window.update()
        keys, self._keys = self._keys, []
        return keys

    def _pressed(self, key: str) -> None:
        if key in _CLOSING_KEYS:
            self.closed = True
        self._keys.append(key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._window.destroy()
