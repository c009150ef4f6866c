"""Counts the FLOPs of one warm-up step, by the formulas of PyTorch's own counter."""

import sys
from collections import Counter
from functools import partial
from threading import get_ident
from typing import Any

import torch

from .description import PRECISIONS
from .patching import Function, below_dispatcher, is_real
from .recording import Recording

PRODUCTS = "mm mm.out addmm addmm.out bmm bmm.out baddbmm baddbmm.out"
ATTENTIONS = ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
# These have kernels of their own for a good part of the work, which no operator of PyTorch's shows.
UNCOUNTED_MODULES = ("transformer_engine", "flash_attn", "xformers", "grouped_gemm", "liger_kernel", "bitsandbytes")


def product_flops(args: tuple[Any, ...], _result: Any) -> int:
    left, right = [each for each in args if isinstance(each, torch.Tensor)][-2:]
    return int(2 * left.numel() * right.size(-1))


def convolution_flops(args: tuple[Any, ...], result: Any) -> int:
    inputs, weight, is_transposed = args[0], args[1], args[6]
    return int(2 * (inputs if is_transposed else result).numel() * weight[0].numel())


def attention_flops(args: tuple[Any, ...], _result: Any) -> int:
    query, key, value = args[:3]
    return int(2 * query.shape[:-1].numel() * key.size(-2) * (query.size(-1) + value.size(-1)))


class FlopCount:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.library: Any = None
        self.forward: Counter[torch.dtype] = Counter()
        self.backward = 0
        self.is_complete = True
        self.has_other_callers = False

    def install(self) -> None:
        """The dispatcher's table must not change while another thread uses it, so this comes before the script."""
        self.library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        formulas = dict.fromkeys(PRODUCTS.split(), product_flops) | {"convolution": convolution_flops}
        formulas |= {f"_scaled_dot_product_{kind}": attention_flops for kind in ATTENTIONS}
        for name, formula in formulas.items():
            below_dispatcher(self.library, name, partial(self.around_operator, formula))

    def around_operator(self, formula: Function, original: Function) -> Function:
        recording = self.recording

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_foreign = get_ident() != recording.thread and not recording.in_backward
            self.has_other_callers |= is_foreign
            result = original(keys, *args, **kwargs)
            try:
                if not is_foreign and recording.in_backward and is_real(args[0]):
                    self.backward += formula(args, result)
                elif not is_foreign and recording.in_forward and is_real(args[0]):
                    self.forward[args[1].dtype] += formula(args, result)
            except Exception:  # A nested tensor has no size.
                self.is_complete = False
            return result

        return kernel

    def restart(self) -> None:
        self.forward.clear()
        self.backward = 0

    def finish(self, *, is_one_step: bool) -> None:
        """Takes the hooks out, so that they cost the steady steps nothing."""
        if self.library is None:
            return
        description = self.recording.description
        is_whole = self.is_complete and not any(name in sys.modules for name in UNCOUNTED_MODULES)
        if is_one_step and is_whole and self.forward and description.trains_most_parameters():
            description.counted = {
                "step_forward_flops": self.forward.total(),
                "step_flops": self.forward.total() + self.backward,
                "precision": PRECISIONS.get(str(self.forward.most_common(1)[0][0]), "fp32"),
            }
        if not self.has_other_callers:
            self.library._destroy()
            self.library = None
