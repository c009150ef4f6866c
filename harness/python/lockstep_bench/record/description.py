"""What the archive says of the script, its model and its machine."""

import math
import os
import platform
import re
import resource
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .groups import described, groups_of_model, groups_of_process

CREDENTIAL_FLAG = re.compile(
    r"(token|key|secret|passw(or)?d|passcode|credentials?|auth|[-_.](pin|otp|pwd?|pat))$", re.IGNORECASE
)
PRECISIONS = {"torch.bfloat16": "bf16", "torch.float16": "fp16", "torch.float64": "fp64"}


def without_credentials(arguments: list[str]) -> list[str]:
    """A new --hub-token makes no new case. What keeps secrets out of the record is harness/record/secrets.hpp."""
    kept = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        name, equals, _ = word.partition("=")
        if equals and CREDENTIAL_FLAG.search(name):
            kept.append(f"{name}=...")
        elif before.startswith("-") and "=" not in before and CREDENTIAL_FLAG.search(before):
            kept.append("...")
        else:
            kept.append(re.sub(r"(?<=://)[^/@\s]+@", "...@", word))
    return kept


def unwrapped(model: Any) -> list[Any]:
    """The model, and what DDP, FSDP and torch.compile have wrapped in it, from the outside in."""
    inner = [child for name, child in model.named_children() if name in ("module", "_orig_mod", "_fsdp_wrapped_module")]
    return [model, *(layer for child in inner for layer in unwrapped(child))]


@dataclass
class Description:
    script: str
    arguments: list[str]
    warmup_steps: int
    tags: list[str] | None = None
    peak_tflops: float | None = None
    learned: dict[str, Any] = field(default_factory=dict)  # Config keys, as the hooks find them out.
    model: dict[str, Any] = field(default_factory=dict)
    counted: dict[str, Any] = field(default_factory=dict)  # What FlopCount found.
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # Of all models' parameters, by id().
    named_groups: list[dict[str, Any]] = field(default_factory=list)
    gradient_bytes: int | None = None
    gpu: Any = None

    def note_model(self, model: Any) -> None:
        """Of several models the one that trains the most parameters names the run."""
        torch = sys.modules["torch"]
        parameters = [each for each in model.parameters() if not torch.nn.parameter.is_lazy(each)]
        trained = [each for each in parameters if each.requires_grad]
        count = sum(each.numel() for each in trained)
        classes = {cls.__name__ for layer in model.modules() for cls in type(layer).__mro__}
        self.shapes |= {id(each): tuple(each.shape) for each in parameters}
        self.named_groups += described(groups_of_model(model, "FSDPModule" in classes))
        if count <= self.model.get("trainable_parameters", 0):
            return
        shapes = str([tuple(each.shape) for each in parameters])
        self.model = {"id": f"{zlib.crc32(shapes.encode()):08x}", "trainable_parameters": count}
        self.model["parameters"] = sum(each.numel() for each in parameters)
        self.model["has_dtensors"] = any(hasattr(each, "placements") for each in parameters)
        self.gradient_bytes = sum(each.numel() * each.element_size() for each in trained)
        self.learned["model"] = type(unwrapped(model)[-1]).__name__.removeprefix("FSDP")
        if classes & {"FSDPModule", "FullyShardedDataParallel"}:
            self.learned["sharding.mode"] = "full"
        device = trained[0].device.type
        casts = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
        # A model may cast inside its forward pass, so 32-bit weights do not show that it computes in fp32.
        if precision := PRECISIONS.get(str(torch.get_autocast_dtype(device) if casts else trained[0].dtype)):
            self.learned["precision"] = precision

    def trains_most_parameters(self) -> bool:
        """Otherwise the backward pass is far less than twice the forward one, which MFU takes it to be."""
        return bool(self.model.get("trainable_parameters", 0) >= 0.9 * self.model.get("parameters", 1))

    def config(self, backend: str) -> dict[str, Any]:
        name = Path(self.script).name.removesuffix(".py")
        return (
            {
                "task": "train",
                "name": name,
                "model": name,
                "backend": backend,
                "device": "cpu" if self.gpu is None else "cuda",
                "threads": sys.modules["torch"].get_num_threads(),
                "train.warmup_steps": self.warmup_steps,
                "tags": self.tags,
                "script.name": name,
                "script.arguments": " ".join(without_credentials(self.arguments)),
            }
            | self.learned
            | ({"peak_tflops": self.peak_tflops} if self.peak_tflops else {})
        )

    def setup(self) -> dict[str, Any]:
        shapes = list(self.shapes.values())
        own = {"rank_id": f"{zlib.crc32(str(shapes).encode()):08x}", "rank_parameters": sum(map(math.prod, shapes))}
        return {
            "model": self.model | own | self.counted,
            "gradient_bytes": self.gradient_bytes,
            "named_groups": self.named_groups + described(groups_of_process()),
        }

    def environment(self) -> dict[str, Any]:
        torch = sys.modules["torch"]
        facts = {"libtorch": str(torch.__version__), "python": platform.python_version(), "recorder": True}
        if "TORCHELASTIC_RUN_ID" in os.environ:
            facts["launcher"] = "torchrun"
        if self.gpu is not None:
            facts |= {"gpu": torch.cuda.get_device_name(self.gpu), "cuda": torch.version.cuda}
        return facts

    def peak_memory(self) -> dict[str, int | None]:
        on_gpu = None if self.gpu is None else sys.modules["torch"].cuda.max_memory_allocated(self.gpu)
        return {
            "peak_memory_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "peak_gpu_bytes": on_gpu,
        }
