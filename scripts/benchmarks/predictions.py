"""Judges predictions against measurements that took no part in them."""

import os
import statistics
import sys
import tarfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .common import NETNS, Row, analyze, output_of, print_table, say, settings_flags, spread

STRATEGIES: dict[str, dict[str, object]] = {
    "allreduce": {},
    "overlap": {"aggregation.method": "overlap", "aggregation.bucket_mb": 0.1},
    "fp16": {"aggregation.method": "fp16"},
    "full sharding": {"sharding.mode": "full"},
}
REHEARSAL = {
    "device": "cpu",
    "threads": 1,
    "rehearse.compute_ms": 200,
    "rehearse.gradient_mb": 1,
    "rehearse.layers": 4,
    "train.max_steps": 10,
    "train.warmup_steps": 2,
}
FITTED_MBIT, OTHER_MBIT = 40, 20
FITTED_HOSTS, JUDGED_HOSTS = (2, 4), (8, 16)


@dataclass
class Judged:
    measured: float
    predicted: float
    low: float
    high: float

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1

    @property
    def within(self) -> bool:
        return self.low <= self.measured <= self.high


def judged(measured: float, row: Row, column: str) -> Judged:
    return Judged(measured, row[column], row[f"{column}_low"], row[f"{column}_high"])


def summary(fitted: str, target: str, cases: Sequence[Judged]) -> list[object]:
    errors = [abs(case.error) for case in cases]
    return [
        fitted,
        target,
        len(cases),
        f"{statistics.median(errors):.1%}",
        f"{max(errors):.0%}",
        f"{statistics.mean(case.within for case in cases):.0%}",
        f"{statistics.median(case.high / case.low for case in cases):.2f}",
    ]


def rehearse(folder: Path, hosts: int, rate_mbit: int, settings: dict[str, object]) -> float:
    launcher = [NETNS, "--hosts", hosts, "--rate", f"{rate_mbit}mbit", NETNS, "launch", hosts]
    flags = settings_flags(REHEARSAL | settings)
    output_of([*launcher, "harness", "--config", "rehearsal.yaml", "--output", folder, *flags])
    return float(analyze("runs", folder)[0]["step_s"])


def judge_rehearsals(folder: Path) -> list[list[object]]:
    """One launch of each case. The other link is predicted from its nominal rate."""
    for name, settings in STRATEGIES.items():
        for hosts in FITTED_HOSTS:
            rehearse(folder / "fit" / name / str(hosts), hosts, FITTED_MBIT, settings)
    rows, cases = [], []
    for name, settings in STRATEGIES.items():
        choice = ["--aggregation", settings.get("aggregation.method", "allreduce")]
        choice += ["--sharding", settings.get("sharding.mode", "none")]
        for rate_mbit in (FITTED_MBIT, OTHER_MBIT):
            link = [] if rate_mbit == FITTED_MBIT else ["--bandwidth-gbps", rate_mbit / 1000]
            for hosts in JUDGED_HOSTS:
                (row,) = analyze("predict", folder / "fit", "--workers", hosts, *choice, *link)
                measured_s = rehearse(folder / "judge" / name / f"{rate_mbit}-{hosts}", hosts, rate_mbit, settings)
                case = judged(measured_s, row, "step_s")
                cases.append(case)
                interval = f"{1000 * case.predicted:.0f} ({1000 * case.low:.0f} to {1000 * case.high:.0f})"
                rows.append([name, rate_mbit, hosts, f"{1000 * measured_s:.0f}", interval, f"{case.error:+.1%}"])
    print_table(["strategy", "Mbit/s", "hosts", "measured ms", "predicted ms", "error"], rows)
    return [summary("rehearsals on 2 and 4 hosts", "8 and 16 hosts, on two links", cases)]


def step_table_cases(data: Path, model: str, *where: str, folder: str = "step-times") -> list[Judged]:
    fit, judge = (data / folder / f"{model}-{part}.csv" for part in ("fit", "judge"))
    return [judged(row["measured_s"], row, "step_s") for row in analyze("predict", fit, *where, "--at", judge)]


def judge_step_tables(data: Path) -> list[list[object]]:
    return [
        summary(f"{model}, {fitted}", "6 to 16 hosts", step_table_cases(data, model, *where))
        for fitted, where in (("up to 4 hosts", []), ("1 and 2 hosts", ["--where", "hosts=1,2"]))
        for model in ("bert", "cifar10", "imagenet")
    ] + [
        summary(
            "a noisy cloud, 1 and 2 hosts", "3 to 5 hosts", step_table_cases(data, "noisy-cloud", folder="misjudged")
        )
    ]


def collective_cases(data: Path, folder: Path) -> dict[str, list[Judged]]:
    """By series of logs."""
    with tarfile.open(data / "nccl-tests" / "up-to-2048-gpus.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    series = {}
    for logs in sorted((folder / "up-to-2048-gpus").iterdir()):
        measured = {(row["workers"], row["bytes"]): row["time_us"] for row in analyze("collectives", logs)}
        rows = analyze("collectives", logs, "--where", "workers=4,8,16,32", "--predict", "64,128,...,2048")
        series[logs.name] = [
            judged(measured[row["workers"], row["bytes"]], row, "time_us") for row in rows if row["kind"] == "predicted"
        ]
    return series


def judge_collectives(data: Path, folder: Path) -> list[list[object]]:
    return [
        summary(f"nccl-tests to 32 GPUs, {name}", "64 to 2,048 GPUs", cases)
        for name, cases in collective_cases(data, folder).items()
    ]


def time_a_thousand_workers() -> None:
    job = ["--compute-ms", 900, "--gradient-mb", 28000, "--bandwidth-gbps", 400, "--local-gbps", 2400]
    cluster = ["--workers", 1024, "--workers-per-host", 8, "--sharding", "full"]
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        analyze("predict", *job, *cluster)
        seconds.append(time.perf_counter() - began)
    say(f"The whole command for 1,024 fully sharded workers takes {spread(seconds, 3)} s.")


def print_mlbench(data: Path) -> None:
    rows = []
    for name, folder in (("transformer", "wmt17-transformer-all-reduce"), ("CIFAR-10", "cifar10-resnet20-all-reduce")):
        for row in analyze("predict", data / "mlbench" / folder, "--where", "workers=1,2,4", "--held-out"):
            if row["workers"] > 4:
                case = judged(row["measured_s"], row, "predicted_s")
                interval = f"{case.predicted:.4g} ({case.low:.4g} to {case.high:.4g})"
                rows.append(
                    [name, row["backend"], row["workers"], f"{case.measured:.4g}", interval, f"{case.error:+.1%}"]
                )
    print_table(["MLBench, from 1, 2 and 4", "back end", "workers", "measured epoch s", "predicted", "error"], rows)


def run(folder: Path) -> None:
    """predictions against rehearsals on 16 test hosts, and against other clusters' data in LOCKSTEP_TEST_DATA"""
    data = Path(os.environ.get("LOCKSTEP_TEST_DATA", ""))
    if not (data / "step-times").is_dir():
        sys.exit("LOCKSTEP_TEST_DATA must name the folder with step-times, nccl-tests and mlbench")
    rows = judge_rehearsals(folder) + judge_step_tables(data) + judge_collectives(data, folder)
    print_table(["fitted on", "judged on", "cases", "median error", "worst", "within the interval", "high / low"], rows)
    print_mlbench(data)
    time_a_thousand_workers()
