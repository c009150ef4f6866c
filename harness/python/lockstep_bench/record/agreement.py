"""What all ranks of a run must have in common: its id, its time 0, and its phases and metrics.

They agree through the key-value store of the script's own process group. That issues no collective, and no rank
waits for another, so a rank whose recorder has failed holds nobody up.
"""

import json
import os
import sys
import time
from dataclasses import dataclass
from typing import Any

# After this long without a word from rank 0, the first other rank decides.
PATIENCE_S = 30


@dataclass(frozen=True)
class Agreed:
    rank: int
    workers: int
    backend: str
    run_id: str
    unix_s: float
    declared: dict[str, Any]


def backend_name(described: str, on_gpu: bool) -> str:
    """A group may have one for each kind of device, as in "cpu:gloo,cuda:nccl"."""
    by_device = dict(part.partition(":")[::2] for part in described.split(","))
    name = by_device.get("cuda" if on_gpu else "cpu") or described
    return "".join(letter if letter.isalnum() else "_" for letter in name)


def key_of(subject: str) -> str:
    """torchrun's store outlives the workers that it restarts."""
    workers = sys.modules["torch"].distributed.get_world_size()
    return f"lockstep/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{workers}/{subject}"


class Agreement:
    def __init__(self, unix_s: float) -> None:
        self.unix_s = unix_s
        self.run_id = os.urandom(8).hex()
        self.deadline_s: float | None = None
        self.has_lost_store = False  # Without torchrun, it lives and ends with rank 0.

    def join(self) -> Agreed:
        """As soon as there is a process group, the first rank to come names the run."""
        dist = sys.modules["torch"].distributed
        self.run_id = dist.distributed_c10d._get_default_store().compare_set(key_of("id"), "", self.run_id).decode()
        backend = backend_name(dist.get_backend_config(), on_gpu=True)
        return Agreed(dist.get_rank(), dist.get_world_size(), backend, self.run_id, self.unix_s, {})

    def attempt(self, declared: dict[str, Any], on_gpu: bool, *, urgent: bool) -> Agreed | None:
        """Nothing while rank 0 has not spoken, unless it is `urgent`, and nothing once the store has gone."""
        if self.has_lost_store:
            return None
        proposal: dict[str, Any] = {"run_id": self.run_id, "unix_s": self.unix_s, "declared": declared}
        dist = sys.modules["torch"].distributed
        if not dist.is_available() or not dist.is_initialized():
            return Agreed(0, 1, "none", **proposal)
        rank, workers = dist.get_rank(), dist.get_world_size()
        if workers > 1:
            store = dist.distributed_c10d._get_default_store()
            key = key_of("run")
            self.deadline_s = self.deadline_s or time.monotonic() + PATIENCE_S
            try:
                if rank > 0 and not urgent and time.monotonic() < self.deadline_s and not store.check([key]):
                    return None
                proposal = json.loads(store.compare_set(key, "", json.dumps(proposal)))
            except RuntimeError:
                self.has_lost_store = True
                return None
        return Agreed(rank, workers, backend_name(dist.get_backend_config(), on_gpu), **proposal)
