"""Turns the picture that a script gives its model into a card's crop and padding."""

from typing import Any

from kpukit.core.geometry import FRAME_SIZE, Size
from kpukit.device.scripts.calls import ScriptTask, ScriptView

NO_PADDING = {"padding": (0, 0), "shift_y": 0}


def fitting_views(task: ScriptTask, input_size: Size) -> list[ScriptView]:
    """The pictures that a script gives a model, less any that this model could not take."""
    return [view for view in task.views if view.size in (None, input_size)]


def framing(task: ScriptTask, view: ScriptView, input_size: Size) -> dict[str, Any] | None:
    """Say which part of the camera frame a picture shows, as a card does.

    Args:
        task: The model's use in the script.
        view: The picture.
        input_size: The model's width and height.

    Returns:
        The card's `crop`, `padding` and `shift_y`. None if the part is unknown, or no card can describe it.
    """
    if view.area is None:
        return None
    x, y, width, height = crop = tuple(round(side) for side in view.area)
    if min(x, y) < 0 or min(width, height) < 1 or x + width > FRAME_SIZE[0] or y + height > FRAME_SIZE[1]:
        return None
    if view.place in (None, (0, 0, *input_size)):
        return {"crop": crop, **NO_PADDING}

    left, above, *drawn_size = view.place
    below = input_size[1] - above - height
    is_unscaled = drawn_size == [width, height]
    if not is_unscaled or left or width != input_size[0] or min(above, below) < 0:
        return None
    return {"crop": crop, "padding": (above, below), "shift_y": _shift_y(task, height, above, below)}


def flip_flags(view: ScriptView) -> str:
    """The flags of `kpukit deploy` that turn the camera's picture as this one is turned."""
    flags = {"--hflip": view.hflip, "--vflip": view.vflip}
    return " ".join(flag for flag, is_set in flags.items() if is_set)


def _shift_y(task: ScriptTask, height: int, above: int, below: int) -> int:
    """Told of a picture that is lower than the input, CanMV's decoder takes it to lie in the middle, wherever it is."""
    for arguments in task.yolo:
        if arguments.get("img_h") == height and arguments.get("net_h") == above + height + below:
            return (above - below) // 2
    return 0
