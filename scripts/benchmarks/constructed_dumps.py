"""Makes up the flight recorder's dumps of a job with tensor- and data-parallel groups, in NCCL's form."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FRAMES = [{"name": f"function_{depth}", "filename": f"/job/file_{depth}.py", "line": depth} for depth in range(20)]
CALLS_IN_A_STEP = 5  # The last is of the data-parallel group.


@dataclass
class Dumps:
    """`stuck` never made the last of `calls` calls, and those of its groups wait for it."""

    workers: int
    calls: int = 104
    tp: int = 8
    stuck: int | None = None
    keeps_finished: bool = True

    def groups_of(self, rank: int) -> list[dict[str, Any]]:
        first, place = rank - rank % self.tp, rank % self.tp
        return [
            {"name": f"{1 + self.tp + first}", "desc": "mesh_tp", "ranks": str(list(range(first, first + self.tp)))},
            {"name": f"{1 + place}", "desc": "mesh_dp", "ranks": str(list(range(place, self.workers, self.tp)))},
        ]

    def entries_of(self, rank: int) -> list[dict[str, Any]]:
        """The other tensor-parallel groups get one call further."""
        is_near = self.stuck is not None and rank // self.tp == self.stuck // self.tp
        count = self.calls + (0 if self.stuck is None else -1 if rank == self.stuck else 0 if is_near else 1)
        names = [(group["name"], group["desc"]) for group in self.groups_of(rank)]
        numbers, entries = [0, 0], []
        for at in range(count):
            group = int(at % CALLS_IN_A_STEP == CALLS_IN_A_STEP - 1)
            numbers[group] += 1
            is_done = self.stuck is None or rank == self.stuck or at < count - 1
            entry = {"frames": FRAMES, "record_id": at, "pg_id": 1 + group, "process_group": names[group]}
            entry |= {"thread_name": "python", "thread_id": "1", "collective_seq_id": numbers[group], "p2p_seq_id": 0}
            entry |= {"op_id": at, "profiling_name": "nccl:all_reduce", "time_created_ns": 18 * 10**17 + 10**7 * at}
            for side in ("input", "output"):
                entry |= {f"{side}_sizes": [[4096, 1024 << group]], f"{side}_dtypes": ["BFloat16"]}
            entry |= {"state": "completed" if is_done else "scheduled", "time_discovered_started_ns": None}
            entry |= {"time_discovered_completed_ns": None, "retired": is_done, "timeout_ms": 600_000, "is_p2p": False}
            if self.keeps_finished or not is_done:
                entries.append(entry | {"frames": list(FRAMES)})
        return entries

    def dump_of(self, rank: int) -> dict[str, Any]:
        config = {group["name"]: group for group in self.groups_of(rank)}
        return {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": self.entries_of(rank)}

    def write(self, folder: Path | str) -> Path:
        if self.calls % CALLS_IN_A_STEP != CALLS_IN_A_STEP - 1:
            raise ValueError("the job must stop just before a data-parallel call")
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for rank in range(self.workers):
            (folder / f"rank_{rank}").write_bytes(pickle.dumps(self.dump_of(rank), protocol=2))
        return folder
