"""What the training scripts share: their flags, the planted delay, the profiler and a small model."""

import argparse
import contextlib
import json
import os
import sys
import time
from pathlib import Path

from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, default_collate

import torch
from torch import nn

RANK = int(os.environ.get("RANK", "0"))
BATCH_SIZE = 8
WIDTH = 64


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--slow-rank", type=int, help="the rank that is delayed once in each step")
    parser.add_argument("--slow-in", choices=["loader", "model"], default="loader")
    parser.add_argument("--delay-ms", type=float, default=0)
    parser.add_argument("--profile", type=Path, help="write each rank's trace of all but 3 steps into this folder")
    return parser.parse_args()


def delay(arguments, place):
    if arguments.slow_rank == RANK and arguments.slow_in == place:
        time.sleep(arguments.delay_ms / 1000)


def slow_collate(arguments):
    def collate(samples):
        delay(arguments, "loader")
        return default_collate(samples)

    return collate


@contextlib.contextmanager
def profiling(arguments, activities=(torch.profiler.ProfilerActivity.CPU,), suffix=".json", record_shapes=True):
    """Gives the function to call after each step."""
    if not arguments.profile:
        yield lambda: None
        return
    arguments.profile.mkdir(parents=True, exist_ok=True)
    with torch.profiler.profile(
        activities=activities,
        schedule=torch.profiler.schedule(wait=2, warmup=1, active=arguments.steps - 3, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(arguments.profile / f"rank{RANK}{suffix}")),
        record_shapes=record_shapes,
    ) as profiler:
        yield profiler.step


def print_losses(losses):
    """One write, so that the ranks' lines do not mix."""
    sys.stdout.write(json.dumps({"rank": RANK, "losses": losses}) + "\n")
    sys.stdout.flush()


class Classifier(nn.Module):
    def __init__(self, arguments):
        super().__init__()
        self.arguments = arguments
        self.blocks = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(2)))
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, inputs):
        delay(self.arguments, "model")
        return self.head(self.blocks(inputs))


def train_classifier(model, arguments):
    count = arguments.steps * BATCH_SIZE * torch.distributed.get_world_size()
    data = TensorDataset(torch.randn(count, WIDTH), torch.randint(10, (count,)))
    loader = DataLoader(data, BATCH_SIZE, sampler=DistributedSampler(data), collate_fn=slow_collate(arguments))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    with profiling(arguments) as step_done:
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            step_done()
    print_losses(losses)
