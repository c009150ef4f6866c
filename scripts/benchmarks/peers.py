"""Lockstep beside PyTorch DDP: the same model, batch, precision, threads and LibTorch, in interleaved rounds."""

import json
import random
import statistics
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lockstep_bench.peers.ddp import DdpJob, running_ddp

from .common import Row, analyze, launch, mpirun, output_of, print_table, say, spread

ROUNDS = 5
# Model, batch for each worker, timed steps in a round, and who else runs.
CASES = [
    ("resnet20", 128, 4, ["tutorial", "tuned", "compiled", "stock"]),
    ("resnet20", 8, 40, ["tuned", "compiled"]),
    ("preact20", 128, 4, ["tuned", "compiled"]),
    ("resnet9", 32, 3, ["tuned", "compiled"]),
]


def lockstep(folder: Path, kernels: str, model: str, batch: int, steps: int) -> Row:
    settings = {
        "model": model,
        "kernels": kernels,
        "train.batch_size": batch,
        "train.warmup_steps": 2,
        "train.max_steps": steps + 2,
    }
    (row,) = analyze("runs", launch(mpirun(2), Path(tempfile.mkdtemp(dir=folder)), settings))
    return row


def measure(folder: Path, model: str, batch: int, steps: int, others: list[str]) -> dict[str, list[Row]]:
    with ExitStack() as stack:
        runners: dict[str, Callable[[int], Row]] = {"Lockstep": partial(lockstep, folder, "tuned", model, batch)}
        for name in others:
            runners[name] = (
                partial(lockstep, folder, name, model, batch)
                if name == "stock"
                else stack.enter_context(running_ddp(DdpJob(name, model, batch, workers=2)))
            )
        results: dict[str, list[Row]] = {name: [] for name in runners}
        for _ in range(ROUNDS):
            for name in random.sample(list(runners), len(runners)):
                results[name].append(runners[name](steps))
    return results


def run(folder: Path) -> None:
    """throughput and memory against tutorial DDP, tuned DDP and torch.compile"""
    peak = json.loads(output_of(["fma-probe"]))["gflops"]
    say(f"FMA peak of one core, with AVX2: {spread(peak, 0)} GFLOP/s\n" if peak else "This processor has no AVX2.\n")
    for model, batch, steps, others in CASES:
        results = measure(folder, model, batch, steps, others)
        rates = {name: [row["samples_per_s"] for row in rows] for name, rows in results.items()}
        achieved = statistics.median(row["flops_per_s"] for row in results["Lockstep"]) / 1e9
        say(f"{model}, {batch} a worker; Lockstep does the work of {achieved:.0f} GFLOP/s\n")
        print_table(
            ["", "images/s in each round", "Lockstep over it", "it over tuned DDP", "peak MB"],
            [
                [
                    name,
                    " ".join(f"{rate:.0f}" for rate in own),
                    spread([ours / theirs for ours, theirs in zip(rates["Lockstep"], own, strict=True)]),
                    spread([rate / tuned for rate, tuned in zip(own, rates["tuned"], strict=True)]),
                    f"{max(row['peak_memory_mb'] for row in results[name]):.0f}",
                ]
                for name, own in rates.items()
            ],
        )
