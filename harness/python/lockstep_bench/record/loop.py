"""Hooks on the parts of a training loop: the loader, the backward pass and the optimizer."""

import math
import sys
from functools import partial
from threading import get_ident
from time import monotonic
from typing import Any

from torch.utils.data import dataloader

import torch

from .batches import loaded_samples
from .ddp import Reducers
from .flops import FlopCount
from .marks import BACKWARD, EXHAUSTED, GRADIENT_WORK, LEAVE, LOAD, OPEN_LOADER, UPDATE
from .models import Models
from .patching import Function, attach, detachable, is_compiling, wrap
from .recording import Recording
from .script import AfterImport

# The journal is opened after this many backward passes even if the optimizer has made no update.
MOST_PASSES_BEFORE_OPENING = 1024
PIPELINE_STAGES = "torch.distributed.pipelining.stage"


class Loop:
    def __init__(self, recording: Recording, models: Models, reducers: Reducers) -> None:
        self.recording = recording
        self.models = models
        self.reducers = reducers
        self.flops = FlopCount(recording)
        self.updating = False
        self.has_optimizer = False
        self.passes_at_first_update: dict[int, int] = {}  # By optimizer.

    def install(self) -> None:
        self.flops.install()
        wrap("__iter__", self.around_iter, dataloader.DataLoader)
        wrap("__next__", self.around_next, dataloader._BaseDataLoaderIter)
        wrap("backward", self.around_backward, torch.autograd)
        AfterImport(PIPELINE_STAGES, self.follow_split_backward).install()
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            wrap(name, self.around_gradient_work, torch.nn.utils.clip_grad, torch.nn.utils)
        wrap("unscale_", self.around_gradient_work, torch.amp.GradScaler)
        # A step that the scaler skips never reaches the optimizer, and is a step all the same.
        wrap("step", lambda step: self.around_update(step, optimizer_at=1), torch.amp.GradScaler)

        def run_step(step: Function, /, *args: Any, **kwargs: Any) -> Any:
            return step(*args, **kwargs)

        def new_optimizer(initialise: Function, /, *args: Any, **kwargs: Any) -> None:
            initialise(*args, **kwargs)
            if not is_compiling():
                self.has_optimizer = True
                self.models.following = True

        attach("step", self.around_update(run_step, optimizer_at=1))
        attach("__init__", new_optimizer)
        # Each class of optimizer has its step() wrapped by this, when its first instance is made.
        attach("profile_hook_step", lambda add_profiling, step: detachable(add_profiling(step), "step"))
        optimizer: Any = torch.optim.Optimizer
        optimizer.__init__ = detachable(optimizer.__init__, "__init__")
        optimizer.profile_hook_step = staticmethod(detachable(optimizer.profile_hook_step, "profile_hook_step"))

    def follow_split_backward(self) -> None:
        """Zero-bubble schedules compute the gradients of a stage's inputs first, and those of its weights later."""
        stages = sys.modules[PIPELINE_STAGES]
        wrap("stage_backward_input", self.around_backward, stages)
        wrap("stage_backward_weight", partial(self.around_backward, is_new_pass=False), stages)

    def around_iter(self, original: Function) -> Function:
        recording = self.recording

        def wrapper(loader: Any) -> Any:
            if is_compiling() or recording.busy or get_ident() != recording.thread:
                return original(loader)
            recording.busy = True
            recording.mark(OPEN_LOADER, id(getattr(loader, "dataset", loader)))
            try:
                return original(loader)
            finally:
                recording.mark(LEAVE, OPEN_LOADER)
                recording.busy = False

        return wrapper

    def around_next(self, original: Function) -> Function:
        recording = self.recording

        def wrapper(iterator: Any) -> Any:
            if is_compiling() or recording.busy or get_ident() != recording.thread:
                return original(iterator)
            recording.busy = True
            recording.mark(LOAD, id(getattr(iterator, "_dataset", iterator)))
            samples = EXHAUSTED
            try:
                batch = original(iterator)
                try:
                    samples = loaded_samples(iterator, batch)
                except Exception:  # A batch is the user's own type, and may do anything when it is looked at.
                    samples = 0
                return batch
            finally:
                recording.mark(LEAVE, LOAD, samples)
                recording.busy = False

        return wrapper

    def around_backward(self, original: Function, is_new_pass: bool = True) -> Function:
        recording = self.recording

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or recording.in_backward or recording.evaluating or not recording.active:
                return original(*args, **kwargs)
            if recording.passes == 0 or not self.models.trained:
                self.models.note_backward(args[0] if args else None)
            recording.thread = get_ident()
            was_busy, recording.busy, recording.in_backward = recording.busy, True, True
            recording.mark(BACKWARD, not is_new_pass)
            watched = self.reducers.watch() if self.reducers.has_relays else []
            try:
                return original(*args, **kwargs)
            finally:
                self.reducers.release(watched)
                recording.mark(LEAVE, BACKWARD)
                recording.busy, recording.in_backward = was_busy, False
                recording.passes += is_new_pass
                if not recording.knows_a_step and recording.passes >= (
                    MOST_PASSES_BEFORE_OPENING if self.has_optimizer else 2
                ):
                    self.flops.finish(is_one_step=False)
                    recording.knows_a_step = True
                if monotonic() > recording.flush_due_s:
                    recording.flush()

        return wrapper

    def around_gradient_work(self, original: Function) -> Function:
        recording = self.recording

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or recording.busy or self.updating or get_ident() != recording.thread:
                return original(*args, **kwargs)
            recording.mark(GRADIENT_WORK)
            try:
                return original(*args, **kwargs)
            finally:
                recording.mark(LEAVE, GRADIENT_WORK)

        return wrapper

    def around_update(self, original: Function, optimizer_at: int) -> Function:
        recording = self.recording

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # One optimizer may call another, and one that runs within the backward pass is a part of that.
            if is_compiling() or self.updating or recording.in_backward or get_ident() != recording.thread:
                return original(*args, **kwargs)
            if recording.evaluating:
                return original(*args, **kwargs)
            optimizer = args[optimizer_at] if len(args) > optimizer_at else kwargs.get("optimizer")
            self.updating = True
            recording.mark(UPDATE)
            try:
                return original(*args, **kwargs)
            finally:
                recording.mark(LEAVE, UPDATE, id(optimizer), learning_rate_of(optimizer))
                self.updating = False
                recording.updates += 1
                if recording.watch:
                    recording.watch.note_update(recording.updates, recording.thread)
                if not recording.knows_a_step:
                    self.note_early_update(id(optimizer))
                if monotonic() > recording.flush_due_s:
                    recording.flush()

        return wrapper

    def note_early_update(self, optimizer: int) -> None:
        recording = self.recording
        if optimizer in self.passes_at_first_update or len(self.passes_at_first_update) > MOST_PASSES_BEFORE_OPENING:
            recording.knows_a_step = True
            self.flops.finish(is_one_step=optimizer in self.passes_at_first_update)
            passes = recording.passes - self.passes_at_first_update.get(optimizer, recording.passes)
            if passes > 0 and len(self.passes_at_first_update) == 1:
                recording.description.learned["train.accumulate"] = passes
        elif not self.passes_at_first_update:
            self.flops.restart()
        self.passes_at_first_update[optimizer] = recording.passes


def learning_rate_of(optimizer: Any) -> float:
    """A rate that is a tensor may be on a GPU, where reading it would make the host wait."""
    try:
        rate = optimizer.param_groups[0]["lr"]
    except (AttributeError, LookupError, TypeError):
        return math.nan
    return rate if isinstance(rate, (float, int)) else math.nan
