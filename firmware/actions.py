"""From what is seen to what a robot is told. The board and `kpukit act` both decide with this file."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from kpukit.kmodel.settings import Settings

NO_TARGET = (0, 0, 0)
SURE = {"detector": 0.5, "classifier": 0.8}  # a detector's score also falls when its box is loose


def lowest_score(settings: "Settings", models_own: float) -> float:
    """The score that a box needs to be reported: never so high that it hides one that should give a command."""
    threshold = models_own if settings.threshold is None else settings.threshold
    return min(threshold, settings.sure) if settings.on and settings.sure is not None else threshold


class Pilot:
    """Gives a class's command once that class has been sure for `hold` frames running, and the idle one otherwise."""

    def __init__(self, labels: "Sequence[str]", task: str, settings: "Settings") -> None:
        self.rules = [(labels.index(label), command) for label, command in settings.on]
        self.idle, self.hold = settings.idle, settings.hold
        self.sure_percent = round((SURE[task] if settings.sure is None else settings.sure) * 100)
        self.forget()

    def decide(self, seen: "list[tuple[int, ...]]") -> "tuple[str, tuple[int, int, int]]":
        """Take one frame's boxes, or a classifier's [(class, percent)], and give (command, target)."""
        decision = None
        for index, (class_id, command) in enumerate(self.rules):
            sure = [item for item in seen if item[0] == class_id and item[1] >= self.sure_percent]
            self.streaks[index] = min(self.streaks[index] + 1, self.hold) if sure else 0
            if sure and decision is None and self.streaks[index] == self.hold:
                decision = command, steering_target(sure)
        return decision or (self.idle, NO_TARGET)

    def forget(self) -> None:
        """After a gap in the pictures, every class has to earn its command again."""
        self.streaks = [0] * len(self.rules)


def steering_target(seen: "list[tuple[int, ...]]") -> "tuple[int, int, int]":
    """The largest box's centre, from -100 (left, top) to 100, and its height in percent of the 320x240 frame."""
    if len(seen[0]) == 2:  # a classifier does not say where
        return NO_TARGET
    _, _, x, y, w, h = max(seen, key=lambda box: box[4] * box[5])
    return ((2 * x + w) * 5 + 8) // 16 - 100, ((2 * y + h) * 5 + 6) // 12 - 100, (h * 5 + 6) // 12
