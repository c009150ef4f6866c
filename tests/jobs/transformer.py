"""Trains a small Llama with PyTorch's own parallelism: torchrun --nproc-per-node 4 transformer.py --tp 2 --pp 2"""

import argparse
import contextlib

import torch.distributed as dist
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.nn import functional

import torch
from torch import nn

LAYERS, WIDTH, HEADS, MLP_WIDTH, VOCABULARY = 4, 32, 4, 48, 64
BATCH_SIZE, MICRO_BATCHES, LENGTH, STEPS = 2, 4, 16, 5


class Layer(nn.Module):
    """As in Megatron, the projections that read the same input are one matrix."""

    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.up, self.down = nn.Linear(WIDTH, 2 * MLP_WIDTH, bias=False), nn.Linear(MLP_WIDTH, WIDTH, bias=False)

    def forward(self, stream):
        heads = self.qkv(self.first_norm(stream)).unflatten(-1, (-1, 3, WIDTH // HEADS)).permute(3, 0, 2, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        stream = stream + self.out(attended.transpose(1, 2).flatten(2))
        gate, value = self.up(self.second_norm(stream)).chunk(2, -1)
        return stream + self.down(functional.silu(gate) * value)


def split(module, mesh, sequence_parallel):
    stream = Shard(1) if sequence_parallel else Replicate()
    if isinstance(module, nn.Embedding):
        return parallelize_module(module, mesh, RowwiseParallel(input_layouts=Replicate(), output_layouts=stream))
    if isinstance(module, nn.Linear):
        return parallelize_module(module, mesh, ColwiseParallel(input_layouts=stream, use_local_output=False))
    plan = {name: ColwiseParallel(input_layouts=stream) for name in ("qkv", "up")}
    plan |= {name: RowwiseParallel(output_layouts=stream) for name in ("out", "down")}
    if sequence_parallel:
        plan |= {name: SequenceParallel() for name in ("first_norm", "second_norm")}
    return parallelize_module(module, mesh, plan)


def loss_of(logits, targets):
    loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
    return loss.to_local() if isinstance(loss, DTensor) else loss


class LocalLogits(nn.Module):
    """A pipeline's stage must end in a plain tensor."""

    def forward(self, logits):
        return logits.to_local()


def main():
    parser = argparse.ArgumentParser()
    for name in ("--tp", "--pp", "--vpp"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--sequence-parallel", action="store_true")
    given = parser.parse_args()
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (given.pp, given.tp), mesh_dim_names=("pp", "tp"))
    chunks, stage = given.pp * given.vpp, mesh["pp"].get_local_rank()
    torch.manual_seed(0)

    def chunk(number):
        modules = [nn.Embedding(VOCABULARY, WIDTH)] if number == 0 else []
        modules += [Layer() for _ in range(LAYERS // chunks)]
        modules += [nn.Linear(WIDTH, VOCABULARY, bias=False)] if number == chunks - 1 else []
        if given.tp > 1:
            modules = [split(module, mesh["tp"], given.sequence_parallel) for module in modules]
            modules += [LocalLogits()] if number == chunks - 1 else []
        return nn.Sequential(*modules)

    def split_loss(logits, targets):
        return loss_of(DTensor.from_local(logits, mesh["tp"], [Shard(2)]) if given.tp > 1 else logits, targets)

    own = {number: chunk(number) for number in range(stage, chunks, given.pp)}
    optimizer = torch.optim.SGD([each for part in own.values() for each in part.parameters()], lr=0.01, foreach=False)
    if given.pp > 1:
        group, cpu = mesh["pp"].get_group(), torch.device("cpu")
        stages = [pipelining.PipelineStage(part, number, chunks, cpu, group=group) for number, part in own.items()]
        if given.vpp > 1:
            schedule = pipelining.ScheduleInterleaved1F1B(stages, MICRO_BATCHES, split_loss)
        else:
            schedule = pipelining.Schedule1F1B(stages[0], MICRO_BATCHES, split_loss)
    for _ in range(STEPS):
        tokens = torch.randint(VOCABULARY, (MICRO_BATCHES * BATCH_SIZE, LENGTH))
        with loss_parallel() if given.tp > 1 else contextlib.nullcontext():
            if given.pp > 1:
                schedule.step(*([tokens] if stage == 0 else []), target=tokens if stage == given.pp - 1 else None)
            else:
                for micro_batch in tokens.split(BATCH_SIZE):
                    split_loss(own[0](micro_batch), micro_batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
