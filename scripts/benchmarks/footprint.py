"""What the instrument and the analyzer cost."""

import json
import os
import subprocess
import time
import zipfile
from pathlib import Path

from .common import Words, analyze, launch, mpirun, output_of, print_table, say, spread
from .constructed import Constructed

ATTEMPTS = 5


def seconds_to_first_step(output: Path) -> float:
    began = time.time()
    launch(mpirun(2), output, {"train.max_steps": 1})
    with zipfile.ZipFile(output / "metrics_gloo-2.zip") as archive:
        events = {event["event"]: event for event in json.loads(archive.read("workers/0/worker.json"))["events"]}
    # The clocks are aligned just before the first step.
    return float(events["start"]["unix_s"] - events["start"]["at_s"] + events["clock"]["at_s"] - began)


def run(folder: Path) -> None:
    """the cost of the timers and the journal, the time to the first step, and memory over many steps"""
    short, long = (
        analyze("runs", launch(mpirun(2), folder / str(steps), {"train.batch_size": 8, "train.max_steps": steps}))[0]
        for steps in (100, 1000)
    )
    costs = json.loads(output_of(["instrument-probe", folder / "probe.lsj"]))["step_s"]
    print_table(
        ["measure", "median (least to greatest)"],
        [
            ["timers and journal, microseconds a step", spread([1e6 * cost for cost in costs], 1)],
            [
                f"the same, in percent of a step of {1000 * long['step_s']:.1f} ms",
                spread([100 * cost / long["step_s"] for cost in costs], 3),
            ],
            [
                "launch to first step, seconds",
                spread([seconds_to_first_step(folder / f"start{n}") for n in range(ATTEMPTS)]),
            ],
            ["peak MB after 100 and 1,000 steps", f"{short['peak_memory_mb']:.0f} and {long['peak_memory_mb']:.0f}"],
        ],
    )


def seconds_and_megabytes(words: Words) -> tuple[float, float]:
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{words[0]} {words[1]} failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def timed(name: str, words: Words, attempts: int = ATTEMPTS) -> Words:
    seconds, megabytes = zip(*(seconds_and_megabytes(["analyzer", *words]) for _ in range(attempts)), strict=True)
    return [name, spread(seconds, 3), f"{max(megabytes):.0f}"]


def run_analyzer(folder: Path) -> None:
    """the analyzer on MLBench's archives (under LOCKSTEP_TEST_DATA) and on a very large constructed one"""
    rows = []
    mlbench = Path(os.environ.get("LOCKSTEP_TEST_DATA", "")) / "mlbench/cifar10-resnet20-all-reduce"
    if mlbench.is_dir():
        rows += [
            timed(f"{table}, MLBench's CIFAR archives", [table, mlbench]) for table in ("speedup", "shares", "runs")
        ]
        rows.append(timed("MLBench's figures", ["plot", mlbench, "--mlbench", "--output", folder / "theirs"]))
        rows.append(timed("those and ours", ["plot", mlbench, "--output", folder / "all"], 3))
    else:
        say("MLBench's archives are not under LOCKSTEP_TEST_DATA, so they are left out.\n")
    for workers, steps in ((1024, 1000), (102, 10_000), (1024, 10_000)):
        Constructed(1, steps).write(folder / "large")
        Constructed(workers, steps).write(folder / "large")
        rows.append(timed(f"explain, {workers} constructed ranks of {steps} steps", ["explain", folder / "large"], 3))
        for archive in (folder / "large").iterdir():
            archive.unlink()
    print_table(["command", "seconds", "peak MB"], rows)
