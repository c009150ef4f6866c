"""Whether the tuned kernels learn as LibTorch's do."""

import os
import sys
import tarfile
from pathlib import Path

from .common import analyze, launch, mpirun, print_table

SEEDS = (1, 2, 3)
STEPS = 100


def run(folder: Path) -> None:
    """accuracy with tuned and stock kernels over three seeds, on cifar10-jpeg.tar.xz under LOCKSTEP_TEST_DATA"""
    images = Path(os.environ.get("LOCKSTEP_TEST_DATA", "")) / "cifar10-jpeg.tar.xz"
    if not images.is_file():
        sys.exit(f"{images} is missing; set LOCKSTEP_TEST_DATA to the folder that holds it")
    with tarfile.open(images) as archive:
        archive.extractall(folder, filter="data")
    rows = []
    for kernels in ("tuned", "stock"):
        settings = {"data.path": folder / "cifar10-jpeg", "kernels": kernels, "train.max_steps": STEPS}
        outputs = [
            launch(mpirun(2), folder / f"{kernels}-{seed}", settings | {"seed": seed}, "mlbench.yaml") for seed in SEEDS
        ]
        runs = [analyze("runs", output)[0] for output in outputs]
        accuracies = ", ".join(f"{run['final_accuracy']:.1%}" for run in runs)
        rows.append([kernels, accuracies, ", ".join(f"{run['last_train_loss']:.3f}" for run in runs)])
    print_table(["kernels", "test accuracy by seed", "mean training loss"], rows)
