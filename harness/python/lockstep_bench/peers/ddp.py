"""Starts and drives a PyTorch DDP or FSDP2 job on this host. This side does not import PyTorch."""

import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

# glibc then keeps freed pages, as it does in the harness.
KEPT_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


class DdpJob(NamedTuple):
    # "tutorial", "tuned" or "compiled" (see docs/figures.md), or torch.compile's mode "reduce-overhead".
    # A language model takes "tuned", "compiled", "fsdp2" or "fsdp2-compiled".
    variant: str
    model: str
    batch_size: int  # For each worker.
    workers: int
    device: str = "cpu"
    sequence_length: int = 0  # Only for a language model, as is the next.
    precision: str = "fp32"  # Or "bf16".

    @property
    def shards(self) -> bool:
        return self.variant.startswith("fsdp2")

    @property
    def compiles(self) -> bool:
        return self.variant.endswith(("compiled", "reduce-overhead"))

    @property
    def wrapper(self) -> str:
        return "FSDP2" if self.shards else "DDP"


@contextmanager
def running_ddp(job: DdpJob) -> Iterator[Callable[[int], dict[str, float]]]:
    """Gives a function that trains a number of steps, and returns the slowest rank's figures and the mean loss.

    The ranks stay up between calls, asleep, so that they warm up and compile once.
    """
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "TORCH_LOGS": "-all"}
    variables |= {"NCCL_SOCKET_IFNAME": "lo"} | ({} if job.variant == "tutorial" else KEPT_PAGES)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        words = [sys.executable, "-W", "ignore", "-m", f"{__package__}.ddp_rank", json.dumps(job), f"{folder}/store"]
        ranks = [
            stack.enter_context(
                subprocess.Popen(
                    [*words, str(rank)], env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                )
            )
            for rank in range(job.workers)
        ]

        def train(steps: int) -> dict[str, float]:
            for rank in ranks:
                print(steps, file=rank.stdin, flush=True)
            results: list[dict[str, float]] = []
            waiting = [rank.stdout for rank in ranks if rank.stdout]
            while waiting:
                for stream in select.select(waiting, [], [])[0]:
                    if not (line := stream.readline()):
                        for rank in ranks:
                            rank.kill()  # The others would wait for the one that has ended.
                        raise RuntimeError(f"a rank of PyTorch's {job.wrapper} ended with an error")
                    results.append(json.loads(line))
                    waiting.remove(stream)
            slowest = min(results, key=lambda result: result["samples_per_s"])
            return slowest | {"loss": statistics.mean(result["loss"] for result in results)}

        train(1)
        yield train
