"""Turns the traces that ByteDance published with StragglerAnalysis into archives."""

import csv
import lzma
from collections import defaultdict

from support.operation_archive import Operation, Rank, write_archive

WORK = {"forward-compute": "forward", "backward-compute": "backward", "optimizer": "update"}
COLLECTIVES = {
    "params-all-gather": ("all_gather", "replicas"),
    "grads-reduce-scatter": ("reduce_scatter", "replicas"),
    "embedding-grads-all-reduce": ("all_reduce", "embedding"),
    "optimizer-clip-main-grad": ("all_reduce", "world"),
}
# By message, which peer it names and how many stages further on that is.
MESSAGES = {
    "forward-send": ("to", 1),
    "forward-recv": ("source", -1),
    "backward-send": ("to", -1),
    "backward-recv": ("source", 1),
}


def add_untraced(name, group, members, resumed_s):
    """A collective in the gap that the members have before `resumed_s`."""
    for operations, end_s in zip(members, resumed_s, strict=True):
        start_s = max(each.end_s for each in operations if each.end_s <= end_s)
        operations.append(Operation(name, start_s, end_s, group))


def add_loss_collectives(steps, resumed_s, replicas):
    """The traces have a gap of up to 23 s after the passes, which certain ranks leave at the same moment.

    Those are the last stage's, which average the loss, and in two jobs the first replica's, which then pass it on.
    """
    last_stage, first_replica = sorted(steps)[-replicas:], sorted(steps)[::replicas]
    for step, resumed in resumed_s.items():
        averaged_s = min(resumed[rank] for rank in last_stage)
        add_untraced("all_reduce", "replicas", [steps[rank][step] for rank in last_stage], [averaged_s] * replicas)
        ends_s = [resumed[rank] for rank in first_replica]
        if max(ends_s) - min(ends_s) < 0.1:
            add_untraced("broadcast", "stages", [steps[rank][step] for rank in first_replica], ends_s)


def archive_of(trace, folder):
    """One rank stands for each tensor-parallel group, so what goes on within those is left out."""
    with lzma.open(trace, "rt") as file:
        rows = list(csv.DictReader(file))
    replicas, stages = (1 + max(int(row[name]) for row in rows) for name in ("dp_rank", "stage"))
    steps, resumed_s = defaultdict(lambda: defaultdict(list)), defaultdict(dict)
    for row in rows:
        rank, start_s = int(row["stage"]) * replicas + int(row["dp_rank"]), float(row["start_s"])
        times, own = (start_s, start_s + float(row["duration_s"])), steps[rank][int(row["step"])]
        if row["op"] in WORK:
            own.append(Operation(WORK[row["op"]], *times, micro_batch=max(0, int(row["microbatch"]))))
        elif row["op"] in COLLECTIVES:
            name, group = COLLECTIVES[row["op"]]
            own.append(Operation(name, *times, group))
        elif row["op"] in MESSAGES:
            peer, further = MESSAGES[row["op"]]
            own.append(Operation("exchange", *times, **{peer: rank + further * replicas}))
        elif row["op"] == "layernorm-grads-all-reduce":
            resumed_s[int(row["step"])][rank] = start_s
    add_loss_collectives(steps, resumed_s, replicas)
    ranks = []
    for rank in sorted(steps):
        stage, replica = divmod(rank, replicas)
        groups = {"world": [], "replicas": list(range(stage * replicas, (stage + 1) * replicas))}
        groups["stages"] = list(range(replica, stages * replicas, replicas))
        if stage in (0, stages - 1):
            groups["embedding"] = [replica, (stages - 1) * replicas + replica]
        place = {"replicate": replica, "pipeline": stage}
        ranks.append(Rank(place, groups, [steps[rank][step] for step in sorted(steps[rank])]))
    return write_archive(folder, {"replicate": replicas, "pipeline": stages}, ranks)
