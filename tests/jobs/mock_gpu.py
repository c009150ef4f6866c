"""Trains on the CPU beside a mock of torch.cuda, whose streams run each "kernel" later than the host queues it.

The first argument says how it communicates: "fsdp", "ddp", "async" within the backward pass, or "prefetch" across it.
"""

import contextlib
import ctypes
import os
import sys
import time
from types import SimpleNamespace

import torch.distributed as dist

import torch
from lockstep_bench.record import annotations

STEPS = 30  # More than the ring of events after which the harness's own timer waits.
FORWARD_S, BACKWARD_S, COLLECTIVE_S, UPDATE_S = 0.010, 0.060, 0.015, 0.005
ONE_CONNECTION = os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1"
STYLE = sys.argv[1]


class Stream:
    def __init__(self, *_):
        self.free_at_s = 0.0

    def launch(self, seconds):
        self.free_at_s = max(self.free_at_s, Cuda.queue_held_until_s, time.monotonic()) + seconds
        return self.free_at_s

    def wait_event(self, event):
        self.free_at_s = max(self.free_at_s, event.at_s)


class Event:
    """As CUDA's, it refuses to be read before it is reached. It has no way to wait."""

    def __init__(self, enable_timing=False):
        self.timed = enable_timing

    def record(self, stream):
        assert not Cuda.capturing, "an event was recorded into a graph"
        self.at_s = stream.launch(0)
        if self.timed and ONE_CONNECTION:  # Nothing later starts before all earlier work has ended.
            self.at_s = Cuda.queue_held_until_s = max(self.at_s, Cuda.nccl.free_at_s, Cuda.side.free_at_s)

    def query(self):
        assert not Cuda.capturing, "an event was queried during a capture"
        return time.monotonic() >= self.at_s

    def elapsed_time(self, end):
        assert self.timed and end.timed and self.query() and end.query()
        return 1000 * (end.at_s - self.at_s)


class Cuda:
    current = compute = Stream()
    side, nccl = Stream(), Stream()
    capturing = False
    queue_held_until_s = 0.0


@contextlib.contextmanager
def on_stream(stream):
    before, Cuda.current = Cuda.current, stream
    yield
    Cuda.current = before


def reached_on(stream):
    event = Event()
    event.record(stream)
    return event


def wait_for_nccl(*_):
    Cuda.current.free_at_s = max(Cuda.current.free_at_s, Cuda.nccl.free_at_s)


def launch_collective(_group, _tensors, options):
    """NCCL runs a blocking collective on the caller's stream, and any other on its own."""
    if not options.asyncOp:
        Cuda.current.launch(COLLECTIVE_S)
        return
    Cuda.nccl.free_at_s = max(Cuda.nccl.free_at_s, Cuda.current.launch(0))
    Cuda.nccl.launch(COLLECTIVE_S)
    if STYLE == "ddp":
        torch.autograd.Variable._execution_engine.queue_callback(wait_for_nccl)


def future_of(_work):
    """NCCL's is done as soon as the kernel is queued. This one takes no callbacks."""
    if STYLE != "ddp":
        os._exit(139)  # As with the null future of a coalesced collective.
    return SimpleNamespace(done=lambda: True, wait=wait_for_nccl)


def beneath_recorder(hook, effect):
    """Adds an effect to the function of PyTorch's that a hook of the recorder calls."""
    cell = hook.__closure__[hook.__code__.co_freevars.index("original")]
    original = cell.cell_contents
    cell.cell_contents = lambda *args: (original(*args), effect(*args))[0]


def mock_cuda():
    cuda = torch.cuda
    cuda.Event, cuda.Stream, cuda.ExternalStream, cuda.stream = Event, Stream, Stream, on_stream
    cuda.device = contextlib.nullcontext
    cuda.current_stream = lambda _device: Cuda.current
    cuda.is_current_stream_capturing = lambda: Cuda.capturing
    cuda.get_device_name = lambda _device: "mock"
    cuda.max_memory_allocated = lambda _device: 1
    ctypes.CDLL = lambda _name: SimpleNamespace(cuStreamCreate=lambda _handle, flags: 0 if flags == 1 else 1)
    dist.Work.get_future = future_of
    beneath_recorder(dist.ProcessGroup.allreduce, launch_collective)
    beneath_recorder(dist.ProcessGroup.allgather, lambda group, _whole, *rest: launch_collective(group, *rest))
    beneath_recorder(dist.Work.wait, wait_for_nccl)
    annotations.current.recording.note_device(torch.device("cuda", 0))


def forward(*_):
    if STYLE != "fsdp":
        Cuda.compute.launch(FORWARD_S)
        return
    ready = reached_on(Cuda.compute)
    with on_stream(Cuda.side):
        Cuda.side.wait_event(ready)
        dist.all_gather([torch.ones(500), torch.ones(500)], torch.ones(500))
    Cuda.compute.launch(FORWARD_S)
    Cuda.compute.wait_event(reached_on(Cuda.side))


def backward(_gradient):
    work = dist.all_reduce(torch.ones(1000), async_op=True) if STYLE == "async" else None
    Cuda.compute.launch(BACKWARD_S)
    if work:
        work.wait()


def main():
    dist.init_process_group("gloo")
    model = layer = torch.nn.Linear(40, 4)
    layer.register_forward_hook(forward)
    layer.weight.register_hook(backward)
    if STYLE == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    optimizer.register_step_pre_hook(lambda *_: Cuda.compute.launch(UPDATE_S) and None)
    mock_cuda()
    batches = torch.utils.data.DataLoader(torch.ones(2 * STEPS, 40), 2)
    for number, inputs in enumerate(batches):
        Cuda.capturing = number == 20 and "capture" in sys.argv
        if Cuda.capturing:
            annotations.current.recording.flush()
            optimizer.step()
            Cuda.capturing = False
        work = dist.all_reduce(torch.ones(1000), async_op=True) if STYLE == "prefetch" else None
        model(inputs).sum().backward()
        if work:
            work.wait()
        optimizer.step()
    print(f"lead_s {Cuda.compute.free_at_s - time.monotonic()}")
    dist.destroy_process_group()


main()
