"""Writes an archive of a job on a mesh from the times of each rank's operations."""

import json
import uuid
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.constructed import write_table
from support.speech_job import columns_of

PHASES = [
    {"name": "forward", "role": "compute", "per_sample": True, "pass": "forward"},
    {"name": "backward", "role": "compute", "per_sample": True, "pass": "backward"},
    {"name": "agg", "role": "communication"},
    {"name": "update", "role": "compute"},
]
NAMES = [phase["name"] for phase in PHASES]
OPS = ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all", "exchange"]
BATCH = 8


@dataclass
class Operation:
    """Work in a phase, or a collective that holds the rank up. Its times count from the start of the step."""

    name: str
    start_s: float
    end_s: float
    group: str = "world"
    to: int = -1
    source: int = -1
    micro_batch: int = 0
    bytes: float = 0


@dataclass
class Rank:
    place: dict
    groups: dict = field(default_factory=lambda: {"world": []})
    steps: list = field(default_factory=list)  # Each is a list of operations.
    host: str = ""  # Without one, it has a host of its own.


def visits_of(operations, step_s):
    """Whatever lies between the work is one visit to the communication phase."""
    now_s = 0
    for work in sorted((each for each in operations if each.name in NAMES), key=lambda each: each.start_s):
        if work.start_s > now_s:
            yield "agg", work.micro_batch, work.start_s - now_s
        yield work.name, work.micro_batch, work.end_s - max(now_s, work.start_s)
        now_s = work.end_s
    if step_s > now_s:
        yield "agg", 0, step_s - now_s


def tables_of(rank, steps_s):
    steps, intervals, collectives, sequences, began_s = [], [], [], dict.fromkeys(rank.groups, 0), 0
    for step, (operations, step_s) in enumerate(zip(rank.steps, steps_s, strict=True)):
        row = dict.fromkeys([*NAMES, "collective", "hidden", "intervals", "warmup"], 0)
        for phase, micro_batch, seconds in visits_of(operations, step_s):
            intervals.append({"step": step, "pass": micro_batch, "phase": NAMES.index(phase), "seconds": seconds})
            row[phase] += seconds
            row["intervals"] += 1
        busy_s = 0
        for call in sorted((each for each in operations if each.name in OPS), key=lambda each: each.start_s):
            exposed_s = max(0, call.end_s - max(busy_s, call.start_s))
            busy_s = max(busy_s, call.end_s)
            times = {"enqueue_s": call.start_s, "start_s": call.start_s, "end_s": call.end_s}
            collectives.append(
                {"step": step, "group": list(rank.groups).index(call.group), "sequence": sequences[call.group]}
                | {"op": OPS.index(call.name), "bucket": 0, "bytes": call.bytes, "to": call.to, "from": call.source}
                | {name: began_s + seconds for name, seconds in times.items()}
                | {"hidden": call.end_s - call.start_s - exposed_s}
            )
            sequences[call.group] += call.name != "exchange"
            row["collective"] += exposed_s
        steps.append(row | {"step": step, "epoch": 1, "samples": BATCH, "start_s": began_s})
        began_s += step_s
    return {"steps": columns_of(steps), "intervals": columns_of(intervals), "collectives": columns_of(collectives)}


def totals_of(steps):
    def summed(rows):
        sums = {name: values[rows].sum() for name, values in steps.items()}
        return sums | {"steps": int(np.sum(rows)), "seconds": sum(sums[name] for name in NAMES), "epoch": 1}

    every = steps["warmup"] == 0
    return {"warmup": summed(~every), "steady": summed(every), "epochs": [summed(every)]}


def write_archive(folder, mesh, ranks):
    """A step lasts until its last operation on any rank has ended."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"metrics_nccl-{len(ranks)}.zip")
    steps_s = [max(each.end_s for own in step for each in own) for step in zip(*(r.steps for r in ranks), strict=True)]
    config = {"task": "train", "model": "gpt", "backend": "nccl", "script.name": "train.py"}
    start = {"event": "start", "run_id": uuid.uuid4().hex, "workers": len(ranks), "config": config}
    with zipfile.ZipFile(path, "w") as archive:
        for number, rank in enumerate(ranks):
            tables = tables_of(rank, steps_s)
            groups = [{"name": name, "ranks": members} for name, members in rank.groups.items()]
            summary = {
                "schema": {"phases": PHASES, "metrics": [], "groups": groups}
                | ({"mesh": mesh, "place": rank.place} if mesh else {}),
                "events": [
                    start | {"rank": number, "host": rank.host or f"host{number}", "unix_s": 1.8e9, "environment": {}},
                    {"event": "finish", "status": "complete"},
                ],
                "totals": totals_of(tables["steps"]),
                "tables": {name: write_table(archive, f"workers/{number}/{name}", tables[name]) for name in tables},
            }
            archive.writestr(f"workers/{number}/worker.json", json.dumps(summary))
        archive.writestr("lockstep.json", json.dumps({"format_version": 3, "ranks": list(range(len(ranks)))}))
    return path
