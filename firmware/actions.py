"""From what is seen to what a robot is told. The board and `kpukit act` both decide with this file."""

NO_TARGET = (0, 0, 0)


class Pilot:
    """Gives a class's command once that class has been sure for `hold` frames running, and `idle` otherwise.

    `rules` are (label, command) pairs, and the first that applies wins. `sure` is a score from 0 to 1.
    """

    def __init__(
        self,
        labels: "list[str] | tuple[str, ...]",
        rules: "tuple[tuple[str, str], ...]",
        idle: str,
        sure: float,
        hold: int,
    ) -> None:
        self.rules = [(labels.index(label), command) for label, command in rules]
        self.streaks = [0] * len(rules)
        self.idle = idle
        self.sure_percent = round(sure * 100)
        self.hold = hold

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
