"""Apps for tests, and boxes that walk past them."""

from support.models import squares

CUP = ("cup", 0.9, 10, 20, 30, 40)
MIDDLE = (160, 0, 160, 240)
QUIET = "def on_frame(frame):\n    pass\n"


def write_app(folder, text, name="my.py", beside=()):
    """`beside` maps more paths to their text or bytes."""
    for path, content in {name: text, **dict(beside)}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def red_walks_right():
    """Eight pictures in which a red square crosses the middle, and a blue one stands still."""
    return [squares(("red", x, 96), ("blue", 16, 16)) for x in range(96, 224, 16)]
