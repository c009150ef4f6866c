"""Trains a small GPT over NCCL in one of several layouts, and times itself: torchrun ... on_gpu.py tp

It made the traces, recordings and dumps in tests/fixtures/h100. Over Gloo it runs on the CPU.
"""

import argparse
import json
import os
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
from job_parts import RANK, profiling
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import torch
from torch import nn

WORKERS = int(os.environ.get("WORLD_SIZE", "1"))
HEAD_WIDTH, VOCABULARY, MICRO_BATCHES, WARMUP_STEPS = 64, 8192, 4, 3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, width, has_experts):
        super().__init__()
        self.has_experts = has_experts
        self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)

    def route(self, tokens):
        return differentiable.all_to_all_single(torch.empty_like(tokens), tokens) if self.has_experts else tokens

    def forward(self, hidden):
        normal = functional.rms_norm(hidden, hidden.shape[-1:])
        parts = (self.query, self.key, self.value)
        heads = [part(normal).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for part in parts]
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        hidden = hidden + self.out(attended.transpose(1, 2).flatten(2))
        tokens = self.route(functional.rms_norm(hidden, hidden.shape[-1:]))
        return hidden + self.route(self.down(functional.gelu(self.up(tokens))))


def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten())


def build(arguments):
    """Gives the model, the function that runs a step's passes, this rank's replica and the number of replicas."""
    layout, width = arguments.layout, arguments.width
    with torch.device(DEVICE):
        blocks = [Block(width, layout == "experts") for _ in range(arguments.layers)]
        layers = [nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY, bias=False)]
    if layout == "1f1b":
        share = arguments.layers // WORKERS
        first = [layers[0]] * (RANK == 0)
        layers = first + blocks[RANK * share : (RANK + 1) * share] + [layers[-1]] * (RANK == WORKERS - 1)
    model = nn.Sequential(*layers).bfloat16()
    if layout == "1f1b":
        stage = pipelining.PipelineStage(model, RANK, WORKERS, torch.device(DEVICE))
        schedule = pipelining.Schedule1F1B(stage, MICRO_BATCHES, loss_fn=loss_of)

        def pipeline_step(tokens):
            losses = []
            schedule.step(*[tokens] * (RANK == 0), **({"target": tokens, "losses": losses} if stage.is_last else {}))
            return sum(losses, torch.zeros((), device=DEVICE))

        return model, pipeline_step, 0, 1
    tp = 2 if layout.startswith("tp") else 1
    if layout in ("tp", "tp_fsdp", "fsdp"):
        mesh = init_device_mesh(DEVICE, (WORKERS // tp, tp), mesh_dim_names=("dp", "tp"))
        plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        for block in blocks if tp > 1 else ():
            parallelize_module(block, mesh["tp"], plan | {"out": RowwiseParallel(), "down": RowwiseParallel()})
        for part in (*blocks, model) if layout.endswith("fsdp") else ():
            fully_shard(part, mesh=mesh["dp"])
    wrapped = nn.parallel.DistributedDataParallel(model) if layout == "ddp" else model
    wrapped = torch.compile(wrapped) if arguments.compile else wrapped

    def step(tokens):
        loss = loss_of(wrapped(tokens), tokens)
        loss.backward()
        if layout == "experts":
            for name, parameter in model.named_parameters():
                if ".up." not in name and ".down." not in name:
                    dist.all_reduce(parameter.grad)
        return loss

    return model, step, RANK // tp, WORKERS // tp


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("layout", choices=["alone", "ddp", "fsdp", "tp", "tp_fsdp", "1f1b", "experts"])
    for name, default in {"steps": 13, "layers": 2, "width": 1024, "batch-size": 8, "length": 1024}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--faulty-rank", type=int)
    parser.add_argument("--delay-s", type=float, default=0, help="in its loader, in each step")
    parser.add_argument("--fault", choices=["sleep", "skip", "size"], help="in an all-reduce after step 5")
    parser.add_argument("--timeout-s", type=float, default=120)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--profile", type=Path)
    parser.add_argument("--no-shapes", action="store_true")
    parser.add_argument("--dump", type=Path, help="the flight recorder's entries at the end, pickled and as JSON")
    return parser.parse_args()


def misbehave(fault, is_faulty):
    if is_faulty and fault == "sleep":
        time.sleep(3600)
    if not (is_faulty and fault == "skip"):
        dist.all_reduce(torch.zeros(1 << (21 if is_faulty else 20), device=DEVICE))


def main():
    arguments = parse_arguments()
    if DEVICE == "cuda":
        torch.cuda.set_device(RANK % torch.cuda.device_count())
    if WORKERS > 1:
        dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", timeout=timedelta(seconds=arguments.timeout_s))
        dist.barrier()  # NCCL connects at a group's first collective, and no timeout covers that.
    torch.manual_seed(0)
    model, step, replica, replicas = build(arguments)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2, foreach=False)
    is_faulty = arguments.faulty_rank == RANK

    def collate(samples):
        time.sleep(arguments.delay_s * is_faulty)
        return torch.stack([tokens for (tokens,) in samples])

    shape = (arguments.steps * arguments.batch_size, arguments.length)
    data = TensorDataset(torch.randint(VOCABULARY, shape, generator=torch.Generator().manual_seed(replica)))
    loader = DataLoader(data, arguments.batch_size, collate_fn=collate, pin_memory=DEVICE == "cuda")
    losses, ends = [], []
    with profiling(arguments, torch.profiler.supported_activities(), ".json.gz", not arguments.no_shapes) as step_done:
        for number, tokens in enumerate(loader, 1):
            losses.append(step(tokens.to(DEVICE, non_blocking=True)).detach())
            optimizer.step()
            optimizer.zero_grad()
            if arguments.fault and number == 5:
                misbehave(arguments.fault, is_faulty)
            ends.append(torch.cuda.Event(enable_timing=True) if DEVICE == "cuda" else time.perf_counter())
            if DEVICE == "cuda":
                ends[-1].record()
            step_done()
    losses = torch.stack(losses).tolist()
    first, last = ends[WARMUP_STEPS - 1], ends[-1]
    if DEVICE == "cuda":
        last.synchronize()
    step_s = (first.elapsed_time(last) / 1000 if DEVICE == "cuda" else last - first) / (len(ends) - WARMUP_STEPS)
    report = {"rank": RANK, "step_s": step_s, "samples_per_s": replicas * arguments.batch_size / step_s}
    os.write(1, json.dumps(report | {"losses": losses}).encode() + b"\n")
    if arguments.dump:
        time.sleep(1)  # The watchdog has yet to see the last collectives end.
        arguments.dump.mkdir(parents=True, exist_ok=True)
        (arguments.dump / f"rank_{RANK}").write_bytes(torch._C._distributed_c10d._dump_nccl_trace())
        (arguments.dump / f"rank_{RANK}.json").write_bytes(torch._C._distributed_c10d._dump_nccl_trace_json())
    if WORKERS > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
