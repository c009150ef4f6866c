"""A job with tensor-parallel pairs and DDP across them, in which one rank may have bad luck. It times itself."""

import argparse
import ctypes
import gc
import json
import os
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from job_parts import RANK
from torch.utils.data import DataLoader, default_collate

import torch
from torch import nn

STOPS = {
    "sleep": lambda: time.sleep(3600),
    "lock": lambda: ctypes.PyDLL(None).sleep(3600),  # Such a call keeps the interpreter lock.
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "raise": lambda: int("bad sample"),
}
BATCH_SIZE, WIDTH = 4, 16


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--work-s", type=float, default=0.02, help="a sleep in each forward pass")
    parser.add_argument("--fault", choices=[*STOPS, "skip", "size", "slow", "gc", "evaluate"])
    parser.add_argument("--rank", type=int, help="the unlucky one")
    parser.add_argument("--at", type=int, nargs="*", default=[], help="the steps in which it is")
    parser.add_argument("--place", choices=["loader", "first", "second", "loss", "once"], default="loss")
    parser.add_argument("--delay-s", type=float, default=0)
    parser.add_argument("--save-every", type=int, help="rank 0 saves, and the job resumes from there")
    parser.add_argument("--save-s", type=float, default=0)
    parser.add_argument("--timeout-s", type=float, default=300)
    parser.add_argument("--dumps", type=Path, help="for the flight recorder's dumps, once a rank stalls or fails")
    return parser.parse_args()


class Slow:
    """Takes that long to be pickled, or to be collected."""

    def __init__(self, saving_s=0.0, collecting_s=0.0):
        self.saving_s, self.collecting_s, self.cycle = saving_s, collecting_s, self

    def __reduce__(self):
        time.sleep(self.saving_s)
        return int, ()

    def __del__(self):
        time.sleep(self.collecting_s)


class Model(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.job = job
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, inputs):
        time.sleep(self.job.arguments.work_s)
        for place, layer in self.named_children():
            inputs = layer(inputs)
            self.job.all_reduce(place, inputs.numel(), self.job.pair)
        return inputs


class Job:
    def __init__(self, arguments):
        self.arguments = arguments
        self.step = int(torch.load("saved.pt")[0]) if arguments.save_every and Path("saved.pt").exists() else 0
        timeout = timedelta(seconds=arguments.timeout_s)
        dist.init_process_group("gloo")
        ranks = range(dist.get_world_size())
        self.everyone = dist.new_group(list(ranks), timeout)
        self.pair = [dist.new_group([first, first + 1], timeout) for first in ranks[::2]][RANK // 2]
        replicas = [dist.new_group(list(ranks[first::2]), timeout) for first in range(2)][RANK % 2]
        self.model = nn.parallel.DistributedDataParallel(Model(self), process_group=replicas)

    def meet_fault(self, place):
        arguments = self.arguments
        if (RANK, place) != (arguments.rank, arguments.place) or self.step not in arguments.at:
            return None
        os.write(1, b"fault now\n")
        STOPS.get(arguments.fault, lambda: None)()
        if arguments.fault == "slow":
            time.sleep(arguments.delay_s)
        if arguments.fault == "gc":
            Slow(collecting_s=arguments.delay_s)
            gc.collect(1)
        return arguments.fault

    def all_reduce(self, place, size, group):
        fault = self.meet_fault(place) if self.model.training else "skip"
        if fault != "skip":
            dist.all_reduce(torch.zeros(size * (3 if fault == "size" else 1)), group=group)

    def collate(self, samples):
        self.meet_fault("loader")
        return default_collate(samples)

    def between_steps(self):
        arguments = self.arguments
        if arguments.place == "once" and self.step in arguments.at:
            self.all_reduce("once", 7, self.pair)
        if arguments.fault == "evaluate" and self.step in arguments.at and arguments.rank in (None, RANK):
            self.model.eval()
            with torch.no_grad():
                for _ in range(round(arguments.delay_s / arguments.work_s)):
                    self.model.module(torch.ones(BATCH_SIZE, WIDTH))
            self.model.train()
        self.step += 1
        if RANK == 0 and arguments.save_every and self.step % arguments.save_every == 0:
            torch.save((self.step, Slow(saving_s=arguments.save_s)), "saved.pt")

    def train(self):
        optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)
        data = torch.ones((self.arguments.steps - self.step) * BATCH_SIZE, WIDTH)
        for inputs in DataLoader(data, BATCH_SIZE, collate_fn=self.collate):
            self.model(inputs).sum().backward()
            self.all_reduce("loss", 1, self.everyone)
            optimizer.step()
            optimizer.zero_grad()
            if RANK == 0:
                os.write(1, json.dumps({"rank": RANK, "step": self.step, "unix_s": time.time()}).encode() + b"\n")
            self.between_steps()

    def dump(self):
        self.arguments.dumps.mkdir(exist_ok=True)
        (self.arguments.dumps / f"rank_{RANK}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())

    def dump_at_a_stall(self):
        """Stands for NCCL's watchdog, which Gloo lacks."""
        seen = None
        while seen != self.step:
            seen = self.step
            time.sleep(2.5)
        self.dump()


def main():
    torch.serialization.add_safe_globals([int])
    job = Job(parse_arguments())
    if job.arguments.dumps:
        threading.Thread(target=job.dump_at_a_stall, daemon=True).start()
    try:
        job.train()
    except RuntimeError:
        if job.arguments.dumps and not (job.arguments.dumps / f"rank_{RANK}").exists():
            job.dump()
        raise
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
