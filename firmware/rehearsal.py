"""Stands in for the model, so that an app can be tested on boxes that are given. It is no part of main.py.

`kpukit.run_app` puts these classes after the firmware's own, and under their names. They read a file of JSON lines:
the card, and then the predictions of each frame.
"""

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from actions import Predictions

REHEARSAL_FILE = "kpukit_rehearsal.txt"


class GivenModel:
    """In place of StoredModel."""

    def __init__(self, address: int) -> None:
        self.lines = open("/flash/" + REHEARSAL_FILE)
        self.card = json.loads(self.lines.readline())
        self.is_detector = self.card["task"] == "detector"


class GivenVision:
    """In place of Vision."""

    def __init__(self, model: GivenModel, threshold: float, iou: float, wanted: "set[int]") -> None:
        self.lines = model.lines
        self.is_detector = model.is_detector
        self.least_percent = round(100 * threshold) if self.is_detector else 0
        self.wanted = wanted

    def load(self) -> None:
        """There is nothing to load."""

    def close(self) -> None:
        """Let go of the file."""
        self.lines.close()

    def predict(self, frame: "Any") -> "Predictions":
        """What the next line gives, less what the decoder would leave out."""
        given = json.loads(self.lines.readline())
        return [tuple(each) for each in given if each[0] in self.wanted and each[1] >= self.least_percent]
