"""Checks of the back ends."""

import os
import shutil

from ..archive import Archive
from .launching import (
    CheckSkippedError,
    Settings,
    archive_in,
    harness_words,
    output_of,
    require,
    require_equal_replicas,
    require_ran_on,
    rows_of,
    train,
)
from .machine import Machine
from .nccl import train_together

OPERATIONS = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"}
SHORT_SWEEP: Settings = {
    "collectives.max_elements": 1_000_000,
    "collectives.growth": 1000,
    "collectives.repeats": 5,
    "collectives.seconds_per_size": 0.05,
    "collectives.links": "true",
    "collectives.link_mb": 1,
    "collectives.link_s": 0.05,
}


def describe_collectives(archive: Archive, device: str, backend: str) -> str:
    """The harness itself fails on a wrong value, so what is left to check is that every operation ran."""
    require_ran_on(archive, device, backend)
    missing = OPERATIONS - {row["op"] for row in rows_of("analyzer", "collectives", archive.path)}
    require(not missing, f"there is no time for {', '.join(sorted(missing))}")
    facts = archive.events("start")[0]["environment"]
    require(backend != "nccl" or facts.get("nccl"), "the archive does not record NCCL's version")
    library = f", with NCCL {facts['nccl']}" if backend == "nccl" else ""
    transport = f", over {facts['transport']}" if facts.get("transport") else ""
    return f"every operation gave the right values{library}{transport}"


def collectives_are_right(device: str, backend: str, workers: int) -> str:
    archive = train("run", SHORT_SWEEP | {"device": device, "backend": backend}, workers, config="collectives.yaml")
    return describe_collectives(archive, device, backend)


def nccl_collectives_are_right(workers: int, machine: Machine) -> str:
    return describe_collectives(
        train_together("run", SHORT_SWEEP, workers, machine, "collectives.yaml"), "cuda", "nccl"
    )


def mpi_collectives_are_right(machine: Machine) -> str:
    if not shutil.which("mpirun"):
        raise CheckSkippedError("mpirun is not on PATH")
    words = harness_words("run", SHORT_SWEEP | {"device": machine.device, "backend": "mpi"}, "collectives.yaml")
    output_of("mpirun", "-n", 2, "--bind-to", "none", *words)
    return describe_collectives(archive_in("run"), machine.device, "mpi")


def ranks_share_a_gpu() -> str:
    # A MIG slice cannot be chosen by the UUID that CUDA reports, so this keeps the first device by its place.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    archive = train("run", {"train.max_steps": 8}, 2, variables={"CUDA_VISIBLE_DEVICES": first})
    require_ran_on(archive, "cuda", "gloo")
    require_equal_replicas(archive)
    warnings = rows_of("analyzer", "runs", "run")[0]["warnings"] or ""
    require("oversubscribed" in warnings, "the run is not marked as oversubscribed")
    return "they train alike, and the run is marked as oversubscribed"
