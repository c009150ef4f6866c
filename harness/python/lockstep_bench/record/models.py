"""Finds the script's models, and marks their calls.

A model is a module with parameters that is called from outside any other. The one hook is on PyTorch's own Module,
so no class or instance of the script's changes, which pickling and copying would show.
"""

import math
import weakref
from threading import get_ident
from time import monotonic
from typing import Any

from torch.nn import Module

import torch

from .batches import first_shape
from .marks import FORWARD, INFERENCE, RETURNED, TEST_FORWARD
from .patching import Function, is_compiling, wrap
from .recording import Recording

NOT_A_MODEL = 0


class Models:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.following = False  # From the first optimizer or backward pass on. Calls before that are set-up.
        self.identities: dict[int, int] = {}  # By id(), since a script's module may define == and hash() itself.
        self.trained: set[int] = set()

    def install(self) -> None:
        """torch.compile is imported later, so it takes the hook for the plain call, and goes straight to forward()."""
        wrap("__call__", self.around_call, Module)
        if hasattr(Module, "_wrapped_call_impl"):  # The call's own name, by which pickle finds it.
            Module._wrapped_call_impl = Module.__call__  # type: ignore[method-assign]

    def note_backward(self, roots: Any) -> None:
        self.following = True
        try:
            root = roots[0] if isinstance(roots, (list, tuple)) and roots else roots
            if isinstance(root, torch.Tensor):
                self.recording.note_device(root.device)
        except Exception as error:
            self.recording.fail(error)

    def around_call(self, original: Function) -> Function:
        recording = self.recording

        def wrapper(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or recording.busy or not self.following or get_ident() != recording.thread:
                return original(module, *args, **kwargs)
            return self.call(original, module, args, kwargs)

        return wrapper

    def identity_of(self, module: Module) -> int:
        """That of its first layer with parameters, which a model shares with its wrappers."""
        owner = next((layer for layer in module.modules() if next(layer.parameters(False), None) is not None), None)
        if owner is not None:
            self.recording.note_device(next(owner.parameters(False)).device)
        identity = self.identities[id(module)] = NOT_A_MODEL if owner is None else id(owner)
        weakref.finalize(module, self.identities.pop, id(module), None)
        return identity

    def kind_of_call(self, module: Module, samples: int) -> float | None:
        identity = self.identities.get(id(module))
        if identity is None:
            identity = self.identity_of(module)
        if identity == NOT_A_MODEL:
            return None
        if not torch.is_grad_enabled():
            return TEST_FORWARD if identity in self.trained and not module.training else INFERENCE
        if identity not in self.trained:
            self.trained.add(identity)
            self.recording.description.note_model(module)
            if samples:
                self.recording.description.learned.setdefault("train.batch_size", samples)
        return FORWARD if module.training else INFERENCE

    def call(self, original: Function, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recording = self.recording
        if torch._C._is_tracing() or torch.compiler.is_compiling():  # The script exports its model.
            return original(module, *args, **kwargs)
        try:
            shape = first_shape(args)
            shape = shape if shape[0] else first_shape(kwargs)
        except Exception:  # The arguments are the user's own types, and may do anything when they are looked at.
            shape = (0,)
        try:
            kind = self.kind_of_call(module, shape[0])
        except Exception as error:
            recording.fail(error)
            kind = None
        if kind is None:
            return original(module, *args, **kwargs)
        recording.busy, recording.in_forward = True, kind == FORWARD
        recording.mark(kind, id(module), shape[0], math.prod(shape))
        try:
            return original(module, *args, **kwargs)
        finally:
            recording.busy = recording.in_forward = False
            if kind != FORWARD:
                recording.mark(RETURNED)
                if monotonic() > recording.flush_due_s:
                    recording.flush()
