"""Wrapping PyTorch's functions, in a way that torch.compile and pybind11 put up with."""

import builtins
import functools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch

Function = Callable[..., Any]

# While torch.compile traces a wrapper this is the constant True, and the wrapper must do nothing but call on.
is_compiling = torch.compiler.is_dynamo_compiling


def keep_from_compiler(code: CodeType) -> None:
    """Inside a compiled function, torch.compile would otherwise compile our frames that PyTorch's own call."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(code, skip)
    else:
        frames.skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            keep_from_compiler(constant)


def keep_package_from_compiler() -> None:
    package = __name__.rpartition(".")[0]
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(package)]
    values = [value for module in modules for value in vars(module).values()]
    values += [member for value in values if isinstance(value, type) for member in vars(value).values()]
    for value in values:
        function = getattr(value, "__wrapped__", value) if isinstance(value, FunctionType) else None
        if isinstance(function, FunctionType) and function.__module__.startswith(package):
            keep_from_compiler(function.__code__)


def disguised(wrapper: Function, original: Function, name: str) -> Function:
    """pybind11 tells a call to a base class's method from a call to an override by the calling frame's name."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)
    keep_from_compiler(wrapper.__code__)
    return functools.wraps(original)(wrapper)


def detachable(original: Function, name: str) -> Function:
    """Passes each call to what attach() has set for that name, if the process has that.

    cloudpickle and dill save an optimizer's class with its methods and all that these refer to. So the result
    refers to nothing of the recorder's, and what they save loads and runs without Lockstep.
    """
    hook = f"_lockstep_{name}"

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if hasattr(torch.optim, hook):
            return getattr(torch.optim, hook)(original, *args, **kwargs)
        return original(*args, **kwargs)

    names = {"torch": torch, "__builtins__": builtins}
    return disguised(FunctionType(wrapper.__code__, names, closure=wrapper.__closure__), original, name)


def attach(name: str, hook: Function) -> None:
    """The hook gets the original function, and then the call's arguments."""
    keep_from_compiler(hook.__code__)
    setattr(torch.optim, f"_lockstep_{name}", hook)


def below_dispatcher(library: Any, name: str, make_kernel: Callable[[Function], Function]) -> None:
    """Wraps an operator for callers in C++ and in compiled graphs too. One that this PyTorch lacks is left out.

    The wrapper sits after autograd and after tensor subclasses, so it sees each rank's plain tensors. Both it and
    the function that it is made from take the dispatcher's keys first.
    """
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(getattr(torch.ops, library.ns), packet, None), overload or "default", None)
    if operator is None or torch._C._dispatch_has_kernel_for_dispatch_key(f"{library.ns}::{name}", "BackendSelect"):
        return
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def go_on(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return operator.redispatch(keys & later_keys, *args, **kwargs)

    library.impl(name, make_kernel(go_on), "BackendSelect", with_keyset=True)


def is_real(tensor: Any) -> bool:
    """A compiler runs operators on tensors without data."""
    return not tensor.is_meta and not hasattr(tensor, "fake_mode")


def wrap(name: str, make_wrapper: Callable[[Function], Function], *owners: Any) -> None:
    """Replaces the function in each module or class that has it. One that this PyTorch lacks is left out."""
    owners = tuple(owner for owner in owners if hasattr(owner, name))
    if owners:
        original = getattr(owners[0], name)
        wrapper = disguised(make_wrapper(original), original, name)
        for owner in owners:
            setattr(owner, name, wrapper)
