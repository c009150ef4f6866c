"""The tuned kernels beside the stock ones, on every family of models."""

import random
import tempfile
from pathlib import Path

from .common import analyze, launch, mpirun, print_table, spread

ROUNDS = 3
THREADS = (1, 2)
# A model of each kind of block, and a batch that keeps its step short.
BATCHES = {
    "resnet20": 64,
    "preact164": 8,
    "resnet9": 16,
    "wrn-40-4": 8,
    "resnext29-8-64": 4,
    "densenetbc100": 8,
    "resnet50": 8,
}


def samples_per_s(folder: Path, model: str, threads: int, kernels: str) -> float:
    settings = {
        "model": model,
        "kernels": kernels,
        "threads": threads,
        "train.batch_size": BATCHES[model],
        "train.warmup_steps": 2,
        "train.max_steps": 6,
    }
    (row,) = analyze("runs", launch(mpirun(1), Path(tempfile.mkdtemp(dir=folder)), settings))
    return float(row["samples_per_s"])


def gains(folder: Path, model: str, threads: int) -> list[float]:
    rounds = [
        {kernels: samples_per_s(folder, model, threads, kernels) for kernels in random.sample(["tuned", "stock"], 2)}
        for _ in range(ROUNDS)
    ]
    return [rates["tuned"] / rates["stock"] for rates in rounds]


def run(folder: Path) -> None:
    """one worker's rate with the tuned kernels over that with the stock ones, by model and threads"""
    print_table(
        ["model, batch", *(f"threads: {threads}" for threads in THREADS)],
        [
            [f"{model}, {batch}", *(spread(gains(folder, model, threads)) for threads in THREADS)]
            for model, batch in BATCHES.items()
        ],
    )
