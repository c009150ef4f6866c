"""Launches several ranks over NCCL on any number of GPUs.

With one rank, NCCL only copies. It refuses two ranks on one GPU, but it tells hosts apart by a hash that NCCL_HOSTID
overrides. So ranks that each name a host of their own run NCCL's real kernels, over loopback sockets. They take turns
on the GPU, so their times mean nothing, and are not kept.
"""

from collections.abc import Sequence
from pathlib import Path

from ..archive import Archive
from .launching import (
    CheckSkippedError,
    Settings,
    describe_exit,
    finished_archive,
    harness_words,
    require_ran_on,
    run_ranks,
)
from .machine import Machine

FORBID_SYNC = {"LOCKSTEP_FORBID_SYNC": "1"}
ON_SHARED_GPUS = {
    "LOCKSTEP_CHECK_SHARES_GPUS": "1",
    "NCCL_HOSTID": "lockstep-check-{rank}",
    # Whatever the site has set, the ranks must not meet through a network card or an NVLink fabric.
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
}
# A file of this name in a check's folder tells the runner to keep none of the check's runs.
TIMES_MEAN_NOTHING = "shared-gpus"


def shares_gpus(workers: int, machine: Machine) -> bool:
    return 0 < len(machine.gpus) < workers


def has_connected(sign: Path) -> bool:
    """Rank 0 alone leaves a journal of a test of links that could not start."""
    return sign.is_file() or any(path.is_file() and not path.name.startswith("rank-0.") for path in sign.rglob("*"))


def run_over_nccl(
    words: Sequence[str], workers: int, machine: Machine, variables: dict[str, str], sign_of_start: str
) -> tuple[int, str]:
    """As run_ranks. The ranks create the file `sign_of_start` once they have connected."""
    if not shares_gpus(workers, machine):
        return run_ranks(words, workers, variables)
    if not machine.nccl_refusal:
        Path(TIMES_MEAN_NOTHING).touch()
        status, text = run_ranks(words, workers, variables | ON_SHARED_GPUS)
        causes = [line for line in text.splitlines() if "NCCL failed: " in line or "NCCL error" in line]
        if status != 1 or not causes or has_connected(Path(sign_of_start)):
            return status, text
        machine.nccl_refusal = describe_exit(words[0], status, causes[0]).rpartition("NCCL failed: ")[2]
        machine.save(Path(".."))
    raise CheckSkippedError(f"NCCL refuses ranks that share a GPU here: {machine.nccl_refusal}")


def train_together(
    output: str, settings: Settings, workers: int, machine: Machine, config: str = "resnet.yaml"
) -> Archive:
    """On GPUs it runs over NCCL, where no step may wait for the GPU. On the CPU it runs over Gloo."""
    backend = "nccl" if machine.gpus else "gloo"
    words = harness_words(output, settings | {"device": machine.device, "backend": backend}, config)
    status, text = run_over_nccl(words, workers, machine, FORBID_SYNC if machine.gpus else {}, output)
    archive = finished_archive(output, workers, status, text)
    require_ran_on(archive, machine.device, backend)
    return archive
