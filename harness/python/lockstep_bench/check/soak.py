"""Checks of the tests that acceptance.yaml gives each worker."""

import json
import subprocess
from typing import Any

from ..archive import Archive
from .launching import Settings, require, train
from .machine import Machine


def soak(machine: Machine, workers: int, seconds: float, settings: Settings) -> Archive:
    only_workers: Settings = {
        "device": machine.device,
        "backend": "gloo",
        "collectives.soak_s": seconds,
        "collectives.links": "false",
        "collectives.max_elements": 1,
    }
    return train("run", only_workers | settings, workers, config="acceptance.yaml")


def judged(archive: Archive) -> tuple[list[dict[str, Any]], str]:
    """Each figure, and the verdict's sentences."""
    words = ["analyzer", "links", str(archive.path), "--by", "figure", "--format", "json"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    print(done.stdout + done.stderr)
    require(done.returncode in {0, 3, 4}, f"analyzer links exited with status {done.returncode}")
    return json.loads(done.stdout), done.stderr


def workers_are_tested(machine: Machine) -> str:
    """On a known GPU, this also holds the hardware file's floors against real figures."""
    archive = soak(machine, max(1, len(machine.gpus)), 6 if machine.gpus else 0.5, {})
    figures, said = judged(archive)
    wanted = ["fp32 product", "16 product", "memory bandwidth"]
    for test in wanted + (["copy to the GPU", "copy to the host"] if machine.gpus else []):
        require(any(row["test"].endswith(test) for row in figures), f"there is no figure for {test}")
    require(
        "corruption on" not in said and "corruption among" not in said, "the same training steps gave different bits"
    )
    require("NVML could not be read" not in said, "NVML could not be read")
    require("NVML reports" not in said, said.partition("\n")[0])
    for row in figures:
        require(
            row["against"] not in {"data sheet", "PCIe"} or row["measured"] >= row["required"],
            f"{row['test']}: {row['measured']:.3g} {row['unit']}; the least accepted is {row['required']}",
        )
    return ", ".join(f"{row['test']} {row['measured']:,.0f} {row['unit']}" for row in figures if row["rank"] == 0)


def flipped_bit_is_found(machine: Machine) -> str:
    _, said = judged(soak(machine, 1, 0.1, {"inject.rank": 0, "inject.flip_bit": "true"}))
    require("wrong bits on rank 0" in said, "one flipped bit was not found")
    return "one flipped bit of a weight fails its worker"
