"""What the LCD's text and boxes cover."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.media.camera import read_frame
from kpukit.onboard import protocol
from support import models
from support.firmware import boot_main, heard
from support.real import chessboard, real


def covered_shares(board, picture):
    """For each box, the share of its inside that differs from the picture."""
    changed = np.abs(board.screen.frames[-1].pixels.astype(int) - picture).max(axis=2) > 16
    boxes = heard(board.console, protocol.Boxes)[-1].boxes
    return np.array([changed[y + 1 : y + h - 2, x + 1 : x + w - 2].mean() for _, _, x, y, w, h in boxes])


def test_a_full_chessboard_stays_in_view():
    """All that covers a piece is the outline of a neighbour."""
    picture = read_frame(chessboard("2f6fb003"))
    board = boot_main(real("standard"), [picture] * 2, "chess", track=True)
    shares = covered_shares(board, picture)
    assert len(shares) == 32 and shares.mean() < 0.04 and shares.max() < 0.25
    assert any(text.startswith("#") for text in board.screen.frames[-1].texts)


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(0, 6)), min_size=1, max_size=30), st.booleans())
@settings(max_examples=6, deadline=None)
def test_no_text_covers_an_object(places, track):
    picture = models.squares(*((models.LABELS[(x + y) % 3], 32 * x, 32 * y + 16) for x, y in places))
    board = boot_main(None, [picture], models.detector(), track=track)
    assert covered_shares(board, picture).tolist() == [0] * len(places)


def test_many_classes_take_turns_in_the_legend():
    board = boot_main(None, [chessboard("55be9961")] * 61, "chess")
    legends = [[text for text in board.screen.frames[number].texts if "-" in text] for number in (0, 30, 60)]
    assert [len(legend) for legend in legends] == [1, 1, 1] and len({legend for (legend,) in legends}) == 3


@pytest.mark.parametrize(
    ("line", "step", "text"),
    [
        ((160, 0, 160, 240), (16, 0), "red >1 <0"),
        ((160, 240, 160, 0), (16, 0), "red <0 >1"),
        ((0, 120, 320, 120), (0, 16), "red ^0 v1"),
    ],
)
def test_counts_have_an_arrow_for_the_way_that_objects_went(line, step, text):
    pictures = [models.squares(("red", 96 + step[0] * n, 64 + step[1] * n)) for n in range(8)]
    frame = boot_main(None, pictures, models.detector(), count_line=line).screen.frames[-1]
    assert {text, "#1 red 100%"} < set(frame.texts)
    assert frame.pixels[120, 160].min() > 240


def test_an_upright_lcd_has_its_text_within_the_part_that_it_shows():
    frame = boot_main(None, [models.squares()], models.detector(), rotation=1).screen.frames[-1]
    white = frame.pixels.min(axis=2) > 240
    assert white.any(axis=0).sum() == 8 * len(frame.texts[-1])
