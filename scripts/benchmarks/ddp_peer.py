"""One rank of a PyTorch DDP peer. For each line on standard input it trains that many steps, and prints its rate."""

import itertools
import json
import resource
import sys
import time
from collections.abc import Callable, Iterator

import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

import torch
from torch import Tensor, nn

from .torch_models import build

IMAGES = 8192  # As many as Lockstep's synthetic set.
WARMUP_STEPS = 2


class Augmented(Dataset[tuple[Tensor, int]]):
    """One image at a time, as torchvision's transforms work."""

    def __init__(self) -> None:
        self.pixels = torch.randint(256, (IMAGES, 3, 32, 32), dtype=torch.uint8)

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        top, left, flip = torch.randint(9, (3,)).tolist()
        image = nn.functional.pad(self.pixels[index], (4, 4, 4, 4))[:, top : top + 32, left : left + 32]
        return ((image.flip(2) if flip % 2 else image) / 255 - 0.48) / 0.2, index % 10


def batches(tuned: bool, size: int) -> Iterator[list[Tensor]]:
    loader = DataLoader(Augmented(), size, shuffle=True, drop_last=True)
    if not tuned:
        return (batch for _ in itertools.count() for batch in loader)
    ready = [
        [images.contiguous(memory_format=torch.channels_last), labels] for images, labels in itertools.islice(loader, 8)
    ]
    return itertools.cycle(ready)


def make_step(variant: str, name: str, size: int) -> Callable[[], None]:
    tuned = variant != "tutorial"
    model = build(name)
    if tuned:
        torch.set_flush_denormal(True)
        model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, weight_decay=1e-4, fused=tuned or None)
    forward: Callable[[Tensor], Tensor] = nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=tuned, broadcast_buffers=not tuned, static_graph=variant == "tuned"
    )
    if variant == "compiled":
        forward = torch.compile(forward)
    source = batches(tuned, size)

    def step() -> None:
        images, labels = next(source)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(forward(images), labels))
        optimizer.step()

    return step


def main() -> None:
    variant, name, size, rank, store = sys.argv[1:]
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    step = make_step(variant, name, int(size))
    for line in sys.stdin:
        for _ in range(WARMUP_STEPS):
            step()
        began = time.perf_counter()
        for _ in range(int(line)):
            step()
        rate = 2 * int(size) * int(line) / (time.perf_counter() - began)
        memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(json.dumps({"samples_per_s": rate, "peak_memory_mb": memory_mb}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
