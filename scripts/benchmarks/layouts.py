"""Judges `plan`, and `predict` for layouts, against published runs and against rehearsals."""

import csv
import json
import os
import statistics
import sys
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from .common import NETNS, Row, analyze, output_of, print_table, say, settings_flags
from .footprint import timed

Line = dict[str, str]
TRIAL_FILES = ["vtrain-one-host", "vtrain-many-hosts", "llm-foundry-h100", "dgxc"]
OTHER_FILES = ["megatron-bridge-dense", "megatron-bridge-moe", "torchtitan", "megatron-2022"]
FITTED_ROWS = 12
NOT_OF_THE_JOB = ("workers", "hosts", "step_s", "memory_gib", "status", "release", "note")
LAYOUT_COLUMNS = ("tp", "pp", "vpp", "cp", "ep", "batch_size", "sharding", "recompute")

MIXED_LAYOUTS: dict[str, dict[str, object]] = {
    "tp 2, pp 2, sharded optimizer": {"rehearse.tp": 2, "rehearse.pp": 2, "sharding.mode": "optimizer"},
    "cp 2, pp 2, vpp 2": {"rehearse.cp": 2, "rehearse.pp": 2, "rehearse.vpp": 2},
    "tp 2, ep 4, fully sharded": {"rehearse.tp": 2, "rehearse.ep": 4, "sharding.mode": "full", "train.accumulate": 1},
}
SMALL_MODEL = {
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "hidden_size": 256,
    "intermediate_size": 512,
    "vocab_size": 2048,
}
EXPERTS = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
# Its messages are of about 0.5 MB. A shaped link lets 32 KiB pass at once, which would flatter much smaller ones.
REHEARSED = {"rehearse.compute_ms": 3000, "train.sequence_length": 1024, "train.max_steps": 4, "train.warmup_steps": 1}
RATE_MBIT = 40


def read_lines(path: Path) -> list[Line]:
    with path.open() as file:
        lines = list(csv.DictReader(file))
    # The published baseline leaves out that file's few runs in fp8.
    return [line for line in lines if path.stem != "llm-foundry-h100" or line["precision"] == "bf16"]


def write_lines(path: Path, lines: Sequence[Line]) -> Path:
    with path.open("w") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)
    return path


def was_set_aside(line: Line) -> bool:
    """A third of each file's jobs, which the model and its priors were not tuned on."""
    return zlib.crc32(",".join(cell for name, cell in line.items() if name not in NOT_OF_THE_JOB).encode()) % 3 == 0


def fitted_places(lines: Sequence[Line]) -> list[int]:
    """Evenly spaced among the rows with at most the median number of workers, or fewer than the most."""
    workers = [int(line["workers"]) for line in lines]
    most = min(statistics.median(workers), max(workers) - 1)
    small = [place for place, count in enumerate(workers) if count <= most]
    return sorted({small[step * len(small) // FITTED_ROWS] for step in range(FITTED_ROWS)})


def predicted(folder: Path, lines: Sequence[Line], fitted: Sequence[Line] = ()) -> list[Row]:
    evidence = [write_lines(folder / "fit.csv", fitted)] if fitted else []
    return analyze("predict", *evidence, "--at", write_lines(folder / "cases.csv", lines))


def figures(rows: Sequence[Row]) -> tuple[float, float, float]:
    """The median and the mean error, and the share that the intervals hold."""
    errors = [abs(row["error"]) for row in rows]
    held = statistics.mean(row["step_s_low"] <= row["measured_s"] <= row["step_s_high"] for row in rows)
    return statistics.median(errors), statistics.mean(errors), held


def regrets(rows: Sequence[Row]) -> list[float]:
    """For each job with four layouts or more, how much slower the one picked is than the best measured."""
    jobs = defaultdict(list)
    for row in rows:
        batch = row["batch_size"] * row["accumulate"] * row["dp"]
        jobs[row["model"], row["gpu"], row["workers"], row["sequence_length"], row["precision"], batch].append(row)
    return [
        min(job, key=lambda row: row["step_s"])["measured_s"] / min(row["measured_s"] for row in job) - 1
        for job in jobs.values()
        if len({tuple(row[name] for name in LAYOUT_COLUMNS) for row in job}) >= 4
    ]


def cells(rows: Sequence[Row]) -> list[object]:
    return [len(rows), *(f"{figure:.1%}" for figure in figures(rows))] if rows else [0, "", "", ""]


def judge_times(data: Path, folder: Path) -> None:
    tables: dict[str, list[list[object]]] = {"Fitted on 12 rows": [], "With no fit": []}
    for name in TRIAL_FILES + OTHER_FILES:
        lines = read_lines(data / f"{name}.csv")
        for table, places in zip(tables.values(), (fitted_places(lines), []), strict=True):
            rows = predicted(folder, lines, [lines[place] for place in places])
            judged = [place for place in range(len(lines)) if place not in places]
            aside = [rows[place] for place in judged if was_set_aside(lines[place])]
            lost = regrets(rows)
            picked = f"{statistics.mean(lost):.1%} in {len(lost)} jobs" if lost else ""
            table.append([name, *cells([rows[place] for place in judged]), *cells(aside), picked])
    for title, table in tables.items():
        say(f"{title}:\n")
        head = ["median error", "mean error", "intervals hold"]
        print_table(["file", "rows", *head, "set aside", *head, "pick slower than the best"], table)


def judge_memory(data: Path, folder: Path) -> None:
    table = []
    for name in ["ultra-scale", *TRIAL_FILES, *OTHER_FILES]:
        lines = read_lines(data / f"{name}.csv")
        pairs = list(zip(lines, predicted(folder, lines), strict=True))
        wrong = [line for line, row in pairs if row["fits"] != (line["status"] == "complete")]
        aside = 1 - sum(map(was_set_aside, wrong)) / sum(map(was_set_aside, lines))
        failed = sum(line["status"] != "complete" for line in wrong)
        table.append(
            [name, len(lines), f"{1 - len(wrong) / len(lines):.1%}", f"{aside:.1%}", failed, len(wrong) - failed]
        )
    print_table(["file", "rows", "`fits` is right", "of those set aside", "wrongly yes", "wrongly no"], table)


def run(folder: Path) -> None:
    """step times, picks and memory against the published layouts in LOCKSTEP_TEST_DATA, and a large plan's time"""
    if not (data := os.environ.get("LOCKSTEP_TEST_DATA")):
        sys.exit("set LOCKSTEP_TEST_DATA to the folder that holds layouts/")
    judge_times(Path(data) / "layouts", folder)
    judge_memory(Path(data) / "layouts", folder)
    job = ["--model", "llama3-405b", "--gpu", "H100", "--workers", 16384, "--global-batch", 2048]
    evidence = Path(data) / "layouts" / "dgxc.csv"
    plans = [("405B on 16,384 GPUs", job), ("the same, fitted to dgxc", [evidence, *job])]
    print_table(["plan", "seconds", "MB"], [timed(name, ["plan", *words]) for name, words in plans])


def rehearse(folder: Path, name: str, hosts: int) -> Path:
    layout, model, output = MIXED_LAYOUTS[name], folder / "model.json", folder / str(hosts) / name
    model.write_text(json.dumps(SMALL_MODEL | (EXPERTS if "rehearse.ep" in layout else {"model_type": "llama"})))
    launcher = [NETNS, "--hosts", hosts, "--rate", f"{RATE_MBIT}mbit", NETNS, "launch", hosts]
    flags = settings_flags({"device": "cpu", "threads": 1, "rehearse.model": model} | REHEARSED | layout)
    output_of([*launcher, "harness", "--config", "rehearsal-layout.yaml", "--output", output, *flags])
    return output


def run_rehearsals(folder: Path) -> None:
    """rehearsals of three mixed layouts on 8 and 16 test hosts, predicted from those on 4"""
    known = [rehearse(folder, name, 4) for name in MIXED_LAYOUTS]
    table = []
    for name in MIXED_LAYOUTS:
        for hosts in (8, 16):
            rows = analyze("predict", *known, rehearse(folder, name, hosts), "--held-out")
            (row,) = (row for row in rows if row["workers"] == hosts)
            interval = f"{row['predicted_s']:.2f} ({row['predicted_s_low']:.2f} to {row['predicted_s_high']:.2f})"
            table.append([name, hosts, f"{row['measured_s']:.2f}", interval, f"{row['error']:+.1%}"])
    print_table(["layout", "hosts", "measured s", "predicted s", "error"], table)
