"""Runs the checks one by one, and shares the time budget among them."""

import json
import os
import shutil
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .catalog import Check
from .nccl import TIMES_MEAN_NOTHING
from .processes import run_limited

Status = Literal["passed", "failed", "skipped", "not run"]

# The pace is what a short launch takes here. This is assumed until some checks have been timed.
ASSUMED_PACE_S = 10
# A check counts as hung after this many times its expected time: the first when there is time to spare, and the
# second when the later checks need the time.
PATIENT, IMPATIENT = 10, 3
SHORTEST_LIMIT_S = 20
SHORTEST_COLD_LIMIT_S = 90
# A launcher that started lockstep-check must not seem to have started the checks' ranks.
LAUNCHER_VARIABLES = ("SLURM_", "OMPI_COMM_", "PMI_", "PMIX_", "TORCHELASTIC_", "RANK", "WORLD_SIZE", "LOCAL_WORLD_")


@dataclass
class Result:
    name: str
    status: Status
    detail: str
    seconds: float = 0

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]


def check_environment() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(LAUNCHER_VARIABLES)}
    # The checks run in other folders, where relative entries would lead nowhere.
    for name in {"PATH", "PYTHONPATH"} & set(variables):
        variables[name] = os.pathsep.join(str(Path(entry).absolute()) for entry in variables[name].split(os.pathsep))
    variables["LOCKSTEP_KEEP_DISTURBED"] = "1"  # Checks run beside each other, and judge their own times.
    return variables | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:replace"}


def drop_meaningless_times(folder: Path, failed: bool) -> None:
    """Of ranks that took turns on a GPU, only the logs of a failure are kept."""
    if not (folder / TIMES_MEAN_NOTHING).exists():
        return
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif not failed:
            path.unlink()


class Runner:
    def __init__(self, folder: Path, deadline_s: float) -> None:
        self.folder = folder
        self.deadline_s = deadline_s
        self.results: list[Result] = []
        self.waiting: list[Check] = []
        self.paces_s: list[float] = []

    def run(self, checks: list[Check]) -> None:
        self.waiting = list(checks)
        while self.waiting:
            check = self.waiting[0]
            result, hung = self.attempt(check)
            self.waiting.pop(0)
            drop_meaningless_times(self.folder / check.name, result.status == "failed")
            self.results.append(result)
            if result.status == "passed":
                self.paces_s.append(result.seconds / check.launches)
            if result.seconds:
                print(f"{result.name}: {result.status} in {result.seconds:.0f} s", file=sys.stderr, flush=True)
            if hung:  # The rest of its group may hang as well, so it goes last.
                self.waiting.sort(key=lambda later: later.group == check.group)

    def abandon(self, reason: str) -> None:
        for check in self.waiting[:1]:
            drop_meaningless_times(self.folder / check.name, failed=True)
        self.results += [Result(check.name, "not run", reason) for check in self.waiting]
        self.waiting = []

    def pace_s(self) -> float:
        return statistics.median(self.paces_s[-10:]) if len(self.paces_s) > 2 else ASSUMED_PACE_S

    def hang_limit_s(self, check: Check, left_s: float) -> float:
        later_s = self.pace_s() * sum(later.launches for later in self.waiting[1:] if not later.lacking)
        least_s, most_s = (
            max(SHORTEST_LIMIT_S, factor * self.pace_s()) + factor * self.pace_s() * (check.launches - 1)
            for factor in (IMPATIENT, PATIENT)
        )
        return max(min(max(left_s - later_s, least_s), most_s), SHORTEST_COLD_LIMIT_S if check.cold else 0)

    def attempt(self, check: Check) -> tuple[Result, bool]:
        """Gives the result, and whether the check hung."""
        out_of_time = "the time budget ran out; raise --budget-s"
        began_s = time.monotonic()
        left_s = self.deadline_s - began_s
        if left_s <= 0:
            return Result(check.name, "not run", out_of_time), False
        if check.lacking:
            return Result(check.name, "skipped", check.lacking), False
        limit_s = self.hang_limit_s(check, left_s)
        folder = self.folder / check.name
        folder.mkdir()
        words = [sys.executable, "-m", f"{__package__}.worker", check.name]
        status = run_limited(words, folder, check_environment(), min(limit_s, left_s))
        seconds = time.monotonic() - began_s
        if status is None and left_s < limit_s:
            return Result(check.name, "not run", out_of_time, seconds), False
        if status is None:
            return Result(check.name, "failed", f"it hung: it had not ended after {limit_s:.0f} s", seconds), True
        outcome = folder / "outcome.json"
        if status != 0 or not outcome.exists():
            return Result(check.name, "failed", f"the check's process ended with status {status}", seconds), False
        verdict, detail = json.loads(outcome.read_text())
        outcome.unlink()
        return Result(check.name, verdict, detail, seconds), False
