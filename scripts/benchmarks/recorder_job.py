"""Runs under the recorder, and times pairs of blocks of steps with and without it: recorder_job.py KIND PAIRS

Two launches of one script differ by more than the recorder costs. So both blocks run in this process, in random
order, and for one of them every hook is taken out of PyTorch.
"""

import ctypes
import inspect
import itertools
import json
import random
import sys
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, dataloader

import torch
from lockstep_bench.record import annotations
from torch import nn

STEP_S = 0.020
BLOCK_STEPS = 12
WIDTH = 256
# Several ranks on a GPU would need one each.
DEVICE = "cuda" if torch.cuda.is_available() and sys.argv[1] == "plain" else "cpu"


def original_of(owner: Any, hook: Any) -> Any:
    """A method that is written in C++ was kept as a bare function, and must be made a method again."""
    if not (isinstance(owner, type) and inspect.isbuiltin(hook.__wrapped__)):
        return hook.__wrapped__
    make_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))
    return make_method(hook.__wrapped__)


def hooks_in(*owners: Any) -> list[tuple[Any, str, Any, Any]]:
    return [
        (owner, name, value, original_of(owner, value))
        for owner in owners
        for name, value in vars(owner).items()
        if type(value) is FunctionType and "lockstep_bench/record" in value.__code__.co_filename
    ]


def make_model(kind: str) -> nn.Module:
    model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()) for _ in range(4))).to(DEVICE)
    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if kind == "fsdp2":
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for part in (model[0], model[2], model):
            fully_shard(part, mesh=mesh)
    return model


def block_timer(model: nn.Module, optimizer: torch.optim.Optimizer, batch_size: int) -> Callable[[], float]:
    data: Any = [torch.randn(batch_size, WIDTH, device=DEVICE)] * 100_000
    batches = iter(DataLoader(data, batch_size=None))

    def mean_step_s() -> float:
        began_s = time.perf_counter()
        for inputs in itertools.islice(batches, BLOCK_STEPS):
            model(inputs).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - began_s) / BLOCK_STEPS

    return mean_step_s


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model = make_model(sys.argv[1])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch_size = 256
    for _ in range(12):  # Finds the batch that makes a step last STEP_S.
        time_block = block_timer(model, optimizer, batch_size)
        size = torch.tensor(max(1, round(batch_size * STEP_S / time_block())))
        dist.broadcast(size, 0)
        batch_size = int(size)

    owners = [DataLoader, dataloader._BaseDataLoaderIter, torch.autograd, type(optimizer), type(model), nn.Module]
    hooks = hooks_in(*owners, dist, dist.ProcessGroup, dist.Work, torch._C.Future)
    assert annotations.current
    recording = annotations.current.recording

    def timed(recorded: bool) -> float:
        for owner, name, hook, original in hooks:
            setattr(owner, name, hook if recorded else original)
        # Marks are sent every quarter of a second, so each recorded block is made to pay for that once.
        recording.flush_due_s = time.monotonic() + STEP_S * BLOCK_STEPS / 2
        passes = recording.passes
        seconds = time_block()
        assert recording.active and recording.passes - passes == recorded * BLOCK_STEPS
        return seconds

    order = random.Random(0)
    pairs = [{each: timed(each) for each in order.sample([False, True], 2)} for _ in range(int(sys.argv[2]))]
    if dist.get_rank() == 0:
        print(json.dumps([[pair[False], pair[True]] for pair in pairs]))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
