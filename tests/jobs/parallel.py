"""Trains a small model in one of several layouts: torchrun --nproc-per-node 4 parallel.py tp_fsdp

Layers sleep in place of most of their work, so that four ranks do not contend for two processors.
"""

import argparse
import gc
import json
import os
import random
import sys
import time
from pathlib import Path

import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
from job_parts import RANK, profiling
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, TensorDataset

import torch
from torch import nn

WIDTH, BATCH_SIZE, WARMUP_STEPS = 32, 16, 3


class Work(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, seconds):
        context.seconds = seconds
        time.sleep(seconds)
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(2 * context.seconds)
        return gradient.clone(), None


class Pace:
    """How long this rank's layers take in the present step."""

    factor = 1.0
    delay_s = 0.0


class Block(nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, inputs):
        hidden = self.up(inputs).relu()
        if Pace.delay_s:
            time.sleep(Pace.delay_s)
            Pace.delay_s = 0
        return inputs + self.down(Work.apply(hidden, self.seconds * Pace.factor))


def blocks(count, seconds):
    return nn.Sequential(*(Block(seconds) for _ in range(count)))


def plain_step(model):
    def step(inputs):
        loss = model(inputs).square().mean()
        loss.backward()
        return loss

    return step


def split_layers(model, mesh):
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})


def tp(arguments, workers):
    model = blocks(2, 4 * arguments.work_s)
    split_layers(model, init_device_mesh("cpu", (workers,)))
    return model, plain_step(torch.compile(model, backend="aot_eager") if arguments.compile else model), 0, 1


def tp_fsdp(arguments, workers):
    model = blocks(2, 4 * arguments.work_s)
    mesh = init_device_mesh("cpu", (workers // 2, 2), mesh_dim_names=("dp", "tp"))
    split_layers(model, mesh["tp"])
    for part in (*model, model):
        fully_shard(part, mesh=mesh["dp"])
    return model, plain_step(model), RANK // 2, workers // 2


def tp_by_hand(arguments, workers):
    """With groups that have no names, as in older forks of Megatron."""
    tensor, _ = dist.new_subgroups_by_enumeration([[first, first + 1] for first in range(0, workers, 2)])
    data, _ = dist.new_subgroups_by_enumeration([list(range(first, workers, 2)) for first in (0, 1)])
    model = blocks(2, 4 * arguments.work_s)
    for block in model:
        block.down.register_forward_hook(lambda _layer, _inputs, part: differentiable.all_reduce(part, group=tensor))

    def step(inputs):
        loss = plain_step(model)(inputs)
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad, group=data)
        return loss

    return model, step, RANK // 2, workers // 2


def hsdp(arguments, workers):
    model = blocks(2, 4 * arguments.work_s)
    mesh = init_device_mesh("cpu", (workers // 2, 2), mesh_dim_names=("replicate", "shard"))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    return model, plain_step(model), RANK, workers


def ddp(arguments, workers):
    model = blocks(2, 4 * arguments.work_s)
    return model, plain_step(nn.parallel.DistributedDataParallel(model)), RANK, workers


def all_to_all(hidden):
    return differentiable.all_to_all_single(torch.empty_like(hidden), hidden)


def replicas_by_hand(exchange):
    """Plain data parallelism, or a split sequence, whose forward pass has a collective on its activations."""

    def build(arguments, workers):
        model = blocks(1, 4 * arguments.work_s)
        model[0].up.register_forward_hook(lambda _layer, _inputs, hidden: exchange(hidden))

        def step(inputs):
            loss = plain_step(model)(inputs)
            dist.all_reduce_coalesced([parameter.grad for parameter in model.parameters()])
            return loss

        return model, step, RANK, workers

    return build


class Experts(nn.Module):
    """Each rank has one expert, which takes as long as it has tokens."""

    def __init__(self, seconds, counts):
        super().__init__()
        self.shared, self.expert, self.counts = Block(seconds), Block(seconds), counts
        self.token_s = seconds / BATCH_SIZE

    def forward(self, inputs):
        received = [self.counts[RANK]] * len(self.counts)
        tokens = torch.empty(sum(received), WIDTH)
        tokens = differentiable.all_to_all_single(tokens, self.shared(inputs), received, self.counts)
        self.expert.seconds = self.token_s * len(tokens)
        return differentiable.all_to_all_single(torch.empty_like(inputs), self.expert(tokens), self.counts, received)


def experts(arguments, workers):
    counts = [BATCH_SIZE // workers] * workers
    if arguments.popular_expert:
        counts = [BATCH_SIZE - 2 * (workers - 1)] + [2] * (workers - 1)
    model = Experts(4 * arguments.work_s, counts)

    def step(inputs):
        loss = plain_step(model)(inputs)
        dist.all_reduce_coalesced([parameter.grad for parameter in model.shared.parameters()])
        return loss

    return model, step, RANK, workers


def pipeline(schedule_class, chunks=1, replicas=1):
    def build(arguments, workers):
        ranks = workers // replicas
        mesh = init_device_mesh("cpu", (ranks, replicas), mesh_dim_names=("pp", "dp"))
        place, last = RANK // replicas, ranks - 1
        layers = 3 if arguments.heavy_stage == place else 1
        model = nn.ModuleList(blocks(layers, arguments.work_s / chunks) for _ in range(chunks))
        if replicas > 1:
            fully_shard(model[0], mesh=mesh["dp"])
        stages = [
            pipelining.PipelineStage(part, place + ranks * chunk, ranks * chunks, "cpu", group=mesh["pp"].get_group())
            for chunk, part in enumerate(model)
        ]
        schedule = schedule_class(stages if chunks > 1 else stages[0], arguments.micro_batches, loss_fn=nn.MSELoss())

        def step(inputs):
            losses = []
            schedule.step(*[inputs] * (place == 0), **({"target": inputs, "losses": losses} if place == last else {}))
            return sum(losses) if losses else sum(each.grad.abs().sum() for each in model.parameters())

        return model, step, RANK % replicas, replicas

    return build


LAYOUTS = {
    "tp": tp,
    "tp_fsdp": tp_fsdp,
    "tp_by_hand": tp_by_hand,
    "hsdp": hsdp,
    "ddp": ddp,
    "experts": experts,
    "reducing_replicas": replicas_by_hand(lambda hidden: differentiable.all_reduce(hidden.repeat(2, 1))[:BATCH_SIZE]),
    "ulysses": replicas_by_hand(lambda hidden: all_to_all(all_to_all(hidden))),
    "gpipe": pipeline(pipelining.ScheduleGPipe),
    "1f1b": pipeline(pipelining.Schedule1F1B),
    "interleaved": pipeline(pipelining.ScheduleInterleaved1F1B, chunks=2),
    "zero_bubble": pipeline(pipelining.ScheduleInterleavedZeroBubble, chunks=2),
    "1f1b_replicas": pipeline(pipelining.Schedule1F1B, replicas=2),
}


def pass_on(inputs):
    operators, peers = torch.ops._c10d_functional, [(RANK + hop) % dist.get_world_size() for hop in (1, -1)]
    tensors = [inputs, torch.empty_like(inputs)]
    for each in operators.batch_p2p_ops(["isend", "irecv"], peers, [0, 0], tensors, dist.group.WORLD.group_name):
        operators.wait_tensor(each)


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--work-s", type=float, default=0.005, help="of a stage, for one micro-batch's forward pass")
    parser.add_argument("--micro-batches", type=int, default=4)
    parser.add_argument("--slow-rank", type=int)
    parser.add_argument("--delay-s", type=float, default=0, help="once in each step's forward pass")
    parser.add_argument("--alternate", type=int, help="the delay is on and off in turn, for this many steps each")
    parser.add_argument("--slowdown", type=float, default=1, help="of all its layers")
    parser.add_argument("--heavy-stage", type=int)
    parser.add_argument("--uneven-sequences", action="store_true")
    parser.add_argument("--longer-on", type=int, help="the rank whose sequences are twice as long in every step")
    parser.add_argument("--popular-expert", action="store_true")
    parser.add_argument("--pass-on", action="store_true", help="each batch to the next rank, as a compiled graph would")
    parser.add_argument("--no-loader", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--profile", type=Path)
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model, step, replica, replicas = LAYOUTS[arguments.layout](arguments, dist.get_world_size())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
    data = torch.randn(arguments.steps * BATCH_SIZE, WIDTH, generator=torch.Generator().manual_seed(replica))
    batches = zip(data.split(BATCH_SIZE)) if arguments.no_loader else DataLoader(TensorDataset(data), BATCH_SIZE)
    gc.freeze()  # A full collection pauses a rank for half a second, at a step that differs between launches.
    lengths, losses, ends_s = random.Random(replica), [], []
    with profiling(arguments) as step_done:
        for (inputs,) in batches:
            is_slow = arguments.slow_rank == RANK and len(ends_s) // (arguments.alternate or arguments.steps) % 2 == 0
            Pace.factor = (arguments.slowdown if is_slow else 1) * (
                lengths.uniform(0.3, 1.7) if arguments.uneven_sequences else 1
            )
            Pace.delay_s = arguments.delay_s * is_slow
            is_longer = arguments.longer_on == RANK
            Pace.factor *= 1 + is_longer
            loss = step(torch.stack([inputs] * 2, 1) if is_longer else inputs).detach()
            if arguments.pass_on:
                pass_on(inputs)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(float(loss.to_local() if hasattr(loss, "to_local") else loss))
            ends_s.append(time.perf_counter())
            step_done()
    step_s = (ends_s[-1] - ends_s[WARMUP_STEPS - 1]) / (len(ends_s) - WARMUP_STEPS)
    report = {"rank": RANK, "losses": losses, "step_s": step_s, "samples_per_s": replicas * BATCH_SIZE / step_s}
    os.write(sys.stdout.fileno(), json.dumps(report | {"ends_s": ends_s}).encode() + b"\n")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
