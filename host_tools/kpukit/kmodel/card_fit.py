"""Whether a card describes a model's input and output, and what the model does that no card can say."""

from collections.abc import Sequence

from kpukit.core.card import BOX_VALUES, Card, centre_crop
from kpukit.core.errors import KpukitError
from kpukit.core.progress import counted
from kpukit.kmodel.layers import F32, Logistic, Softmax
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v3 import Kmodel

STOCK_ANCHORS = 5
STOCK_MAX_ENTRIES = 1500  # run_yolo2 keeps 16 bytes of stack for each anchor of each cell
_WIDEST_ANCHOR = 4  # in grids; the 20-class model's largest is 1.7
_MOST_ANCHORS = 9  # that a message suggests


def new_card(
    source: Shape,
    output: Shape,
    labels: Sequence[str],
    anchors: Sequence[tuple[float, float]] = (),
    *,
    any_size: bool = False,
) -> Card:
    """Make the card for a model of which only the labels and anchors are known.

    Args:
        source: The shape of its input.
        output: The shape of its output.
        labels: Its classes, in order.
        anchors: A detector's, in grid cells. A classifier has none.
        any_size: Take anchors that seem to be in pixels, since a script is known to decode with them as they are.

    Raises:
        KpukitError: If the labels and anchors do not fit the output, or the anchors seem to be in pixels.
    """
    channels, height, width = source
    card = Card(
        task="detector" if anchors else "classifier",
        labels=tuple(labels),
        input_size=(width, height),
        anchors=tuple(anchors),
        crop=centre_crop((width, height)),
        grey=channels == 1,
    )
    _check_output(card, output)
    _, rows, columns = output
    if not any_size and any(w > _WIDEST_ANCHOR * columns or h > _WIDEST_ANCHOR * rows for w, h in anchors):
        raise KpukitError(
            f"These anchors are far larger than the model's {columns}x{rows} grid, so they seem to be in pixels. "
            f"Give them in grid cells: divide each by {width / columns:g}."
        )
    return card


def check_takes_picture(model: Kmodel) -> None:
    """Make sure that a model can have a card.

    Raises:
        KpukitError: If its input is not a grey or RGB picture.
    """
    if not model.takes_pictures or model.input_shape.channels not in (1, 3):
        raise KpukitError("This model does not take a picture, so it can have no card. Run it with kpukit.load().run.")


def gives_probabilities(model: Kmodel) -> bool:
    """Whether a classifier's output can be shown as it is. If not, its reader takes the softmax."""
    return isinstance(model.layers[-1], Softmax | Logistic)


def check_fit(card: Card, model: Kmodel) -> None:
    """Make sure that a card describes a model's input and output.

    Raises:
        KpukitError: If it does not.
    """
    check_takes_picture(model)
    width, height = card.input_size
    channels = 1 if card.grey else 3
    if model.input_shape != (channels, height, width):
        raise KpukitError(f"The card is for another input than this model's {model.input_shape}. Give it a new card.")
    if model.outputs[0].dtype != F32:
        raise KpukitError("This model ends in bytes of unknown scale. Compile it again with a float output.")
    _check_output(card, model.outputs[0].shape)


def stock_decoder_fault(card: Card, model: Kmodel) -> str | None:
    """Why MaixPy's own `run_yolo2` cannot decode this detector, if it cannot."""
    channels, height, width = model.outputs[0].shape
    if channels != STOCK_ANCHORS * (BOX_VALUES + len(card.labels)):
        return f"it assumes {STOCK_ANCHORS} anchors' worth of channels and this model has {len(card.anchors)}"
    if width * height * STOCK_ANCHORS > STOCK_MAX_ENTRIES:
        return f"the {width}x{height} grid is too fine for its stack, which is known to hold 20x15"
    return None


def unused_outputs(model: Kmodel) -> str | None:
    """What to tell the user of a model that has more than one output."""
    first, *others = model.outputs
    if not others:
        return None
    shapes = " and ".join(str(output.shape) for output in others)
    which = "a second output" if len(others) == 1 else f"{len(others)} more outputs"
    return (
        f"The model has {which} ({shapes}), which kpukit does not use. A card describes only the first "
        f"({first.shape}), so whatever the model finds with the rest is lost."
    )


def _check_output(card: Card, shape: Shape) -> None:
    labels, anchors = len(card.labels), len(card.anchors)
    has_grid = shape.area > 1
    if card.task == "classifier":
        if shape.size != labels:
            advice = "It may be a detector: give `anchors`" if has_grid else f"Give {shape.size} labels"
            raise KpukitError(f"The model's output is {shape}, not one score for each label. {advice}.")
        return
    if not has_grid:
        raise KpukitError(f"The model gives {shape.size} scores and no grid, so it is a classifier. Give no anchors.")
    expected = anchors * (BOX_VALUES + labels)
    if shape.channels != expected:
        raise KpukitError(
            f"The model has {shape.channels} output channels, not the {expected} of "
            f"{_anchors_with_labels(anchors, labels)}. {_head_advice(shape.channels)}."
        )


def _head_advice(channels: int) -> str:
    """The counts of anchors and labels that a YOLO head of so many channels may have."""
    choices = []
    for anchors in range(_MOST_ANCHORS, 0, -1):
        per_anchor, left_over = divmod(channels, anchors)
        labels = per_anchor - BOX_VALUES
        if labels > 0 and not left_over:
            choices.append(_anchors_with_labels(anchors, labels))
    return f"Give {', or '.join(choices)}" if choices else "It is no YOLO detector"


def _anchors_with_labels(anchors: int, labels: int) -> str:
    return f"{counted(anchors, 'anchor')} with {counted(labels, 'label')}"
