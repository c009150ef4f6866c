"""This build against another, such as the last release: its answers, its weights and its speed."""

import json
import math
import random
import shutil
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .common import analyze, output_of, print_table, settings_flags, spread
from .constructed import Constructed
from .footprint import seconds_and_megabytes
from .release_outputs import compare_outputs

Settings = Mapping[str, object]

SMALL: Settings = {
    "model": "preact8",
    "device": "cpu",
    "threads": 1,
    "train.batch_size": 8,
    "train.epochs": 2,
    "data.synthetic_train_samples": 104,  # With two workers, an epoch ends on a short batch.
    "data.synthetic_test_samples": 8,
}
WEIGHT_CASES: list[tuple[int, Settings]] = [
    (1, {}),
    (1, {"kernels": "stock", "threads": 2}),
    (1, {"precision": "bf16"}),
    (2, {}),
    (2, {"backend": "mpi", "aggregation.method": "overlap"}),
    (2, {"model": "mlp", "optimizer.name": "adamw", "optimizer.learning_rate": 0.001, "train.accumulate": 2}),
    *((2, {"aggregation.method": name}) for name in ("per_layer", "fp16", "powersgd", "topk", "signsgd", "local_sgd")),
    (3, {"aggregation.method": "gossip"}),
]

# Fixed beforehand: stopping when the interval looks good would make it too narrow.
PAIRS = 20
STUDENT_T = 2.093  # For a 95% interval from 20 pairs.
EXPLAIN_PAIRS = 8
TIMED_WORKERS = 2
TIMED: Settings = {"train.epochs": 1, "data.synthetic_train_samples": 300 * 8 * TIMED_WORKERS}


def train(programs: Path, workers: int, settings: Settings, output: Path) -> Path:
    """A build runs under the mpirun beside it, where it has one."""
    launcher = [shutil.which("mpirun", path=programs) or "mpirun", "-n", workers, "--bind-to", "none"]
    flags = settings_flags({**SMALL, **settings})
    output_of([*launcher, programs / "harness", "--config", "resnet.yaml", "--output", output, *flags])
    return output


def saved_tensors(folder: Path) -> dict[str, tuple[str, list[int], bytes]]:
    """The type, the shape and the bytes of each."""
    (file,) = folder.glob("*.safetensors")
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            tensors[name] = entry["dtype"], entry["shape"], data[start + begin : start + end]
    if not tensors:
        raise SystemExit(f"{file} holds no tensor")
    return tensors


def compare_weights(folder: Path, this: Path, other: Path) -> None:
    rows = []
    for number, (workers, settings) in enumerate(WEIGHT_CASES):
        old, new = (
            saved_tensors(train(programs, workers, {**settings, "save_weights": "true"}, folder / f"{side}-{number}"))
            for side, programs in (("other", other), ("this", this))
        )
        unequal = [name for name in old | new if old.get(name) != new.get(name)]
        verdict = f"{len(unequal)} DIFFER, first {unequal[0]}" if unequal else "the same"
        described = ", ".join(f"{key}={value}" for key, value in settings.items())
        rows.append([workers, described, len(old | new), verdict])
    print_table(["workers", "settings", "tensors", "bit for bit"], rows)


def compare_speed(folder: Path, this: Path, other: Path) -> None:
    """Each pair runs back to back, and half of them begin with this build. This analyzer reads both."""
    builds = {"this": this, "other": other}
    orders = [("this", "other"), ("other", "this")] * (PAIRS // 2)
    random.shuffle(orders)
    rates: dict[str, list[float]] = {side: [] for side in builds}
    for number, order in enumerate(orders):
        for side in order:
            (row,) = analyze("runs", train(builds[side], TIMED_WORKERS, TIMED, folder / f"timed-{side}-{number}"))
            rates[side].append(row["samples_per_s"])
    logs = [math.log(old / new) for old, new in zip(rates["other"], rates["this"], strict=True)]
    mean, margin = statistics.mean(logs), STUDENT_T * statistics.stdev(logs) / math.sqrt(PAIRS)
    ratio = f"{math.exp(mean):.3f} ({math.exp(mean - margin):.3f} to {math.exp(mean + margin):.3f})"
    print_table(
        ["pairs", "samples/s, other build", "this build", "this build's step time over the other's (95% interval)"],
        [[PAIRS, spread(rates["other"], 0), spread(rates["this"], 0), ratio]],
    )


def compare_explain(folder: Path, this: Path, other: Path) -> None:
    """On a constructed run of 1,024 ranks and 10,000 steps, in interleaved pairs."""
    for workers in (1, 1024):
        Constructed(workers, 10_000).write(folder / "large")
    costs: dict[Path, list[tuple[float, float]]] = {this: [], other: []}
    for pair in range(EXPLAIN_PAIRS):
        for build in (this, other) if pair % 2 else (other, this):
            costs[build].append(seconds_and_megabytes([build / "analyzer", "explain", folder / "large"]))
    shutil.rmtree(folder / "large")
    (new_s, new_mb), (old_s, old_mb) = (zip(*costs[build], strict=True) for build in (this, other))
    ratios = [new / old for new, old in zip(new_s, old_s, strict=True)]
    print_table(
        ["pairs", "seconds, other build", "this build", "this over the other", "peak MB, other build", "this build"],
        [[EXPLAIN_PAIRS, spread(old_s), spread(new_s), spread(ratios, 3), f"{max(old_mb):.0f}", f"{max(new_mb):.0f}"]],
    )


PARTS: dict[str, Callable[[Path, Path, Path], None]] = {
    "outputs": compare_outputs,
    "weights": compare_weights,
    "speed": compare_speed,
    "explain": compare_explain,
}


def run(folder: Path, other: Path, parts: Sequence[str]) -> None:
    """this build beside the one of --against: every analyzer command's output, the trained weights, and both speeds"""
    analyzer = shutil.which("analyzer")
    if not analyzer:
        raise SystemExit("analyzer is not on PATH; run this through scripts/benchmark")
    for part in parts:
        PARTS[part](folder.resolve(), Path(analyzer).resolve().parent, other.resolve())
