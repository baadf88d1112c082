"""Deploys to the virtual board under seeded random faults, with real kflash and the real deadlines.

    python benchmarks/faults.py MODEL [--runs 200] [--seed 0] [--jobs 4]

After each deploy the board is examined for a false success, changed flash and lost files. A deploy that failed is run
again with no faults, and must then succeed.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kpukit.device.flashmap import BLOCK
from kpukit.device.models import read_model
from kpukit.virtual.faults import BYTE_FAULTS, EVENT_FAULTS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.board import CARD_FILES, USER_FILES, Trial, virtual_board

BYTES_BEFORE, BYTES_AFTER = 5_000, 48_000  # about how many cross the cable before and after the model's own


class Run(NamedTuple):
    outcome: str
    seconds: float
    struck: Counter[str]


def random_fault(rng: random.Random, model_bytes: int) -> str:
    kind = rng.choice([*EVENT_FAULTS, *list(BYTE_FAULTS) * 4])
    if kind in BYTE_FAULTS:  # as often in the short exchanges with the REPL as in the model's long transfer
        end = BYTES_BEFORE + model_bytes
        start, stop = rng.choice([(1, BYTES_BEFORE), (BYTES_BEFORE, end), *[(end, end + BYTES_AFTER)] * 2])
        return f"{kind}:{rng.randint(start, stop)}"
    occasions = {"no-board": 7, "wrong-port": 7, "stub-error": 17, "fast-baud": 1}.get(kind, model_bytes // BLOCK + 1)
    return kind if rng.random() < 0.15 else f"{kind}:{rng.randint(1, occasions)}"


def run(model: str, seed: int) -> Run:
    rng = random.Random(seed)
    faults = [random_fault(rng, len(read_model(model).data)) for _ in range(rng.randint(1, 3))]
    files = USER_FILES | (CARD_FILES if rng.random() < 0.3 else {})
    with tempfile.TemporaryDirectory() as backups, virtual_board(faults=faults, files=files) as virtual:
        trial = Trial(virtual, model, Path(backups))
        start = time.monotonic()
        try:
            failure = trial.deploy()
            seconds = time.monotonic() - start
            virtual.faults.planned.clear()
            assert not failure or not (again := trial.deploy()), f"the second deploy failed too: {again}"
            outcome = "failed clearly, then succeeded when run again" if failure else "succeeded"
        except Exception as error:
            outcome, failure, seconds = "WRONG", repr(error), time.monotonic() - start
    print(f"{seed:4} {seconds:5.1f} s  {' '.join(faults)}: {outcome}. {failure or ''}", file=sys.stderr)
    return Run(outcome, seconds, virtual.faults.struck)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=4, help="deploys at once; they mostly wait")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = list(pool.map(partial(run, options.model), range(options.seed, options.seed + options.runs)))
    outcomes = Counter(each.outcome if each.struck else f"{each.outcome} (no fault came due)" for each in runs)
    for outcome, count in outcomes.most_common():
        print(f"{count:4}  {outcome}")
    seconds = [each.seconds for each in runs]
    print(f"Seconds: median {statistics.median(seconds):.0f}, longest {max(seconds):.0f}")
    print("Runs struck by each fault:", dict(Counter(kind for each in runs for kind in each.struck).most_common()))
    sys.exit(any(each.outcome == "WRONG" for each in runs))


if __name__ == "__main__":
    main()
