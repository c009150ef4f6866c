"""Profiler traces of a simulated DDP job on GPUs, whose true times are known. All times are microseconds."""

import gzip
import json
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Event = dict[str, Any]
LAYERS = 8
BUCKET_ELEMENTS = 250_000
START = 1_700_000_000_000_000
OLD_CATEGORIES = {"cpu_op": "Operator", "user_annotation": "Operator", "kernel": "Kernel", "cuda_runtime": "Runtime"}


@dataclass
class SimulatedJob:
    """Each of 8 layers is one kernel forward and one backward. A bucket is reduced after every fourth."""

    workers: int = 2
    steps: range = range(5, 17)
    kernel: float = 1000  # Forward; a backward kernel takes twice as long.
    launch: float = 50  # The host's time for each.
    loader: float = 200
    transfer: float = 500
    slow: dict[tuple[int, str], float] = field(default_factory=dict)  # By rank and "loader", "forward" or "kernel".
    synchronises: bool = True  # Whether the host waits for the loss in each step.
    group_size: int | None = None  # Reduces among this many neighbouring ranks.
    batch_size: int | None = None  # Shown in the layers' shapes, as under record_shapes.
    width: int = 64
    start: float = START
    first_process: int = 100
    old_format: bool = False  # As PyTorch 1.9 wrote it.

    def traces(self) -> list[dict[str, Any]]:
        ranks = [SimulatedRank(self, rank) for rank in range(self.workers)]
        size = self.group_size or self.workers
        for first in range(0, self.workers, size):
            loops = [rank.train() for rank in ranks[first : first + size]]
            arrivals = [next(loop) for loop in loops]
            while arrivals[0] is not None:
                end = max(arrival or 0 for arrival in arrivals) + self.transfer
                arrivals = [loop.send(end) for loop in loops]
        return [rank.trace() for rank in ranks]

    def write(self, folder: Path | str, name: str = "rank{}.json") -> Path:
        for rank, trace in enumerate(self.traces()):
            write_trace(Path(folder) / name.format(rank), trace)
        return Path(folder)


def write_trace(path: Path, trace: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(trace).encode()
    path.write_bytes(gzip.compress(text, 1) if path.suffix == ".gz" else text)


class SimulatedRank:
    def __init__(self, job: SimulatedJob, rank: int) -> None:
        self.job, self.rank, self.process = job, rank, job.first_process + rank
        self.events: list[Event] = []
        self.host = self.compute_stream = self.nccl_stream = job.start
        size = job.group_size or job.workers
        self.group = list(range(rank - rank % size, rank - rank % size + size))

    def record(
        self, category: str, name: str, start: float, end: float, thread: int = 1, /, **arguments: object
    ) -> None:
        old = self.job.old_format
        self.events.append(
            {
                "ph": "X",
                "cat": OLD_CATEGORIES[category] if old else category,
                "name": name,
                "pid": 0 if category == "kernel" else self.process,
                "tid": f"stream {thread}" if old and category == "kernel" else str(thread) if old else thread,
                "ts": start,
                "dur": end - start,
                "args": arguments,
            }
        )

    def launch_kernel(
        self, name: str, start: float, end: float, stream: int, thread: int, /, **arguments: object
    ) -> None:
        correlation = len(self.events) + 1
        self.record("cuda_runtime", "cudaLaunchKernel", self.host - 5, self.host, thread, correlation=correlation)
        self.record("kernel", name, start, end, stream, device=0, stream=stream, correlation=correlation, **arguments)

    def operator(self, name: str, length: float, thread: int = 1) -> None:
        batch, width = self.job.batch_size, self.job.width
        shapes = {"Input Dims": [[batch, width], [width, width], []]} if batch and name == "linear" else {}
        self.record("cpu_op", f"aten::{name}", self.host, self.host + self.job.launch, thread, **shapes)
        self.host += self.job.launch
        start = max(self.host, self.compute_stream)
        self.compute_stream = start + length
        self.launch_kernel(f"void {name}_kernel<float>(float*)", start, self.compute_stream, 7, thread)

    def all_reduce(self) -> Generator[float, float, None]:
        shapes = {"Input Dims": [[BUCKET_ELEMENTS]], "Input type": ["float"]}
        sizes = {
            "Collective name": "allreduce",
            "In msg nelems": BUCKET_ELEMENTS,
            "Out msg nelems": BUCKET_ELEMENTS,
            "dtype": "Float",
            "Group size": len(self.group),
            "Process Group Name": "0" if self.job.group_size is None else str(1 + self.group[0]),
            "Process Group Ranks": str(self.group),
        }
        old = self.job.old_format
        self.record("user_annotation", "nccl:all_reduce", self.host, self.host + 10, 2, **(shapes if old else {}))
        self.host += 10
        start = max(self.host, self.compute_stream, self.nccl_stream)
        self.nccl_stream = yield start
        name = "ncclAllReduceRingLLKernel_sum_f32(ncclColl)" if old else "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
        self.launch_kernel(name, start, self.nccl_stream, 20, 2, **({} if old else sizes))

    def train(self) -> Generator[float | None, float, None]:
        """Yields when this rank's GPU comes to each collective, and is sent when that ends."""
        job = self.job
        kernel = job.kernel + job.slow.get((self.rank, "kernel"), 0)
        for step in job.steps:
            began = self.host
            self.host += job.loader + job.slow.get((self.rank, "loader"), 0)
            self.record(
                "user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", began, self.host
            )
            loaded = self.host
            self.host += job.slow.get((self.rank, "forward"), 0)
            for _ in range(LAYERS):
                self.operator("linear", kernel)
            self.record("user_annotation", "DistributedDataParallel.forward", loaded, self.host)
            for layer in range(LAYERS):
                node = self.host
                self.operator("mm", 2 * kernel, thread=2)
                if layer % 4 == 3:
                    yield from self.all_reduce()
                name = "AddmmBackward" if job.old_format else "autograd::engine::evaluate_function: AddmmBackward0"
                self.record("cpu_op", name, node, self.host, 2, **{"Sequence number": LAYERS * (step + 1) - layer})
            self.compute_stream = max(self.compute_stream, self.nccl_stream)
            update = self.host
            self.operator("add_", job.kernel)
            self.record("user_annotation", "Optimizer.step#SGD.step", update, self.host)
            if job.synchronises:
                self.record("cuda_runtime", "cudaStreamSynchronize", self.host, self.compute_stream, correlation=0)
                self.host = self.compute_stream
            self.record("user_annotation", f"ProfilerStep#{step}", began, self.host)
        yield None

    def trace(self) -> dict[str, Any]:
        return {
            "schemaVersion": 1,
            "deviceProperties": [{"id": 0, "name": "Simulated GPU"}],
            "distributedInfo": {"backend": "nccl", "rank": self.rank, "world_size": self.job.workers},
            "traceEvents": self.events,
        }
