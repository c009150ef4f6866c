"""The gate over simulated histories of nights, and a real sweep beside a busy process."""

import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from .common import analyze, print_table, say, settings_flags
from .constructed import Constructed

NIGHTS = 60
NOISE = 0.02
CREEP = 1.005
HISTORIES = 20
BUSY_TRIALS = 20
PASS, REGRESSION = 0, 3

# The launches of a night, and the share of the noise's variance that they have in common.
NOISES = {"1 launch": (1, 1.0), "3 launches, each with its own noise": (3, 0.0), "3 launches with the same": (3, 1.0)}
EQUAL_CASES = {
    "threads": 1,
    "train.max_steps": 20,
    "train.batch_size": 8,
    "data.synthetic_test_samples": 4,
    "transformer.layers": 2,
}


def gate_statuses(folder: Path, seed: int, noise: str, slowdown: Callable[[int], float]) -> list[int]:
    """Of a 5% gate on each night, from the first, which has no baseline."""
    chance = random.Random(seed)
    launches, shared = NOISES[noise]
    statuses = []
    for night in range(NIGHTS):
        day = str(date(2026, 1, 1) + timedelta(night))
        common = chance.lognormvariate(0, NOISE * shared**0.5)
        for repeat in range(launches):
            factor = slowdown(night) * common * chance.lognormvariate(0, NOISE * (1 - shared) ** 0.5)
            made = Constructed(1, 4, repeat, noise=0.001, slowdown=factor, unix_s=1.8e9 + 86_400 * night + repeat)
            place = folder / day / "a" / (f"repeat-{repeat + 1}" if repeat else "")
            made.write(place)
            made.write_record(place, "nightly", day, "a")
        words = ["analyzer", "compare", str(folder / day), "--baseline", str(folder), "--gate", "5"]
        statuses.append(subprocess.run(words, capture_output=True, check=False).returncode)
    return statuses


def healthy_nights(folder: Path, seed: int, noise: str) -> list[int]:
    return gate_statuses(folder, seed, noise, lambda _: 1)[1:]


def creep_when_caught(folder: Path, seed: int, noise: str) -> float:
    """The slowdown on the first night that fails. It creeps from the very first night in every other history."""
    start = seed % 2 * 10
    statuses = gate_statuses(folder, seed, noise, lambda night: CREEP ** max(0, night - start))
    return CREEP ** ([*statuses[start:], REGRESSION].index(REGRESSION)) - 1


def slowed_nights(folder: Path, seed: int, noise: str) -> list[int]:
    start = random.Random(seed).randrange(3, 30)
    return gate_statuses(folder, seed, noise, lambda night: 1.1 if night >= start else 1)[start:]


def run_nights(folder: Path) -> None:
    """a 5% gate over simulated histories: healthy, creeping, and with a lasting slowdown"""
    rows = []
    for number, noise in enumerate(NOISES):
        seeds = range(100 * (number + 1), 100 * (number + 1) + HISTORIES)
        healthy = [status for seed in seeds for status in healthy_nights(folder / f"healthy-{seed}", seed, noise)]
        slowed = [status for seed in seeds for status in slowed_nights(folder / f"slowed-{seed}", seed, noise)]
        creeps = sorted(creep_when_caught(folder / f"creep-{seed}", seed, noise) for seed in seeds)
        shares = [each.count(status) / len(each) for each in (healthy, slowed) for status in (PASS, REGRESSION)]
        rows.append([noise, *(f"{share:.1%}" for share in shares), f"{creeps[HISTORIES // 2]:.1%}, {creeps[-1]:.1%}"])
    head = ["a night", "healthy: pass", "fail", "10% slower: pass", "fail", "creep caught at: median, most"]
    print_table(head, rows)


@contextmanager
def on_one_processor() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def sweep_beside_a_busy_process(folder: Path, launch: int, repeats: int) -> str:
    """With one worker, the two back ends do the same. Gives what the sweep printed."""
    words = ["lockstep-sweep", "--config", "gpt.yaml", "--workers", "1", "--backends", "gloo,mpi"]
    words += ["--repeats", str(repeats), "--output", str(folder), *settings_flags(EQUAL_CASES)]
    lines: list[str] = []
    busy = None
    with (
        on_one_processor(),
        subprocess.Popen(words, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sweep,
    ):
        for line in sweep.stderr or []:
            lines.append(line)
            if busy and (line.startswith("[") or "disturbed" in line or "cases finished" in line):
                busy.kill()
                busy.wait()
            if line.startswith(f"[{launch}/"):
                busy = subprocess.Popen([sys.executable, "-c", "import signal\nsignal.alarm(60)\nwhile True: pass"])
    return "".join(lines)


def run_busy(folder: Path) -> None:
    """`choose` on sweeps of two equal cases, with a busy process beside one launch"""
    rows = []
    for trial in range(BUSY_TRIALS):
        repeats = 1 + trial % 3
        launch = random.Random(trial).randint(1, 2 * repeats)
        said = sweep_beside_a_busy_process(folder / str(trial), launch, repeats)
        (other,) = (row for row in analyze("choose", folder / str(trial)) if row["verdict"] != "reference")
        rows.append([repeats, launch, said.count("disturbed"), f"{other['relative']:.2f}", other["verdict"]])
    print_table(["repeats", "the launch beside it", "launches run again", "relative", "verdict"], rows)
    say(f"A verdict in {sum(row[-1] in ('faster', 'slower') for row in rows)} of {len(rows)}.")
