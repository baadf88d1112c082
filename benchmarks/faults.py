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
from support.board import SD_FILES, USER_FILES, Trial, virtual_board

# About how many bytes cross the cable before and after the model's own.
BYTES_BEFORE = 5_000
BYTES_AFTER = 48_000
BYTE_FAULT_WEIGHT = 4  # each is this many times as likely as each other fault
LASTING_SHARE = 0.15  # of the other faults, which strike on every occasion
SD_SHARE = 0.3  # of boards, which have an SD card in
OCCASIONS = {"no-board": 7, "wrong-port": 7, "stub-error": 17, "fast-baud": 1}  # the rest have one for each chunk
WRONG = "WRONG"


class TrialResult(NamedTuple):
    """How one deploy ended, how long it took, and how often each fault struck."""

    outcome: str
    seconds: float
    struck: Counter[str]


def random_fault(rng: random.Random, model_bytes: int) -> str:
    """Draw a fault, written as for `kpukit virtual-board --fault`."""
    kinds = list(EVENT_FAULTS) + list(BYTE_FAULTS) * BYTE_FAULT_WEIGHT
    kind = rng.choice(kinds)
    if kind in BYTE_FAULTS:
        model_end = BYTES_BEFORE + model_bytes
        before = (1, BYTES_BEFORE)
        during = (BYTES_BEFORE, model_end)
        after = (model_end, model_end + BYTES_AFTER)
        first, last = rng.choice([before, during, after, after])  # so that the short exchanges are struck too
        return f"{kind}:{rng.randint(first, last)}"
    if rng.random() < LASTING_SHARE:
        return kind
    chunks = model_bytes // BLOCK + 1
    return f"{kind}:{rng.randint(1, OCCASIONS.get(kind, chunks))}"


def run_trial(model: str, seed: int) -> TrialResult:
    """Deploy under one to three random faults, and again with none if that fails."""
    rng = random.Random(seed)
    model_bytes = len(read_model(model).data)
    faults = [random_fault(rng, model_bytes) for _ in range(rng.randint(1, 3))]
    files = USER_FILES | SD_FILES if rng.random() < SD_SHARE else USER_FILES
    with tempfile.TemporaryDirectory() as backups, virtual_board(faults=faults, files=files) as virtual:
        trial = Trial(virtual, model, Path(backups))
        start = time.monotonic()
        try:
            failure = trial.deploy()
            seconds = time.monotonic() - start
            outcome = "succeeded"
            if failure:
                virtual.faults.planned.clear()
                second_failure = trial.deploy()
                assert not second_failure, f"the second deploy failed too: {second_failure}"
                outcome = "failed clearly, then succeeded when run again"
        except Exception as error:
            seconds = time.monotonic() - start
            outcome = WRONG
            failure = repr(error)
    print(f"{seed:4} {seconds:5.1f} s  {' '.join(faults)}: {outcome}. {failure or ''}", file=sys.stderr)
    return TrialResult(outcome, seconds, virtual.faults.struck)


def print_summary(results: list[TrialResult]) -> None:
    """Print how many deploys had each outcome, their times, and how many each fault struck."""
    outcomes: Counter[str] = Counter()
    struck_runs: Counter[str] = Counter()
    for result in results:
        remark = "" if result.struck else " (no fault came due)"
        outcomes[result.outcome + remark] += 1
        struck_runs.update(result.struck.keys())
    for outcome, count in outcomes.most_common():
        print(f"{count:4}  {outcome}")
    seconds = [result.seconds for result in results]
    print(f"Seconds: median {statistics.median(seconds):.0f}, longest {max(seconds):.0f}")
    print("Runs struck by each fault:", dict(struck_runs.most_common()))


def main() -> None:
    """Run the trials. The exit status is 1 if any did harm or claimed a false success."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=4, help="deploys at once; they mostly wait")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.runs)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(partial(run_trial, options.model), seeds))
    print_summary(results)
    if any(result.outcome == WRONG for result in results):
        sys.exit(1)


if __name__ == "__main__":
    main()
