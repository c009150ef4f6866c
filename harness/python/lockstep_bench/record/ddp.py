"""Makes the all-reduces of DistributedDataParallel visible, which its reducer issues from C++.

During a backward pass the reducer is handed a group that passes each call on to the real one, through Python. No
comm hook is registered: that would change how the gradients are averaged, and would take the place of the user's.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .patching import Function, wrap
from .recording import Recording


def make_relay(group: Any, reducers: "Reducers") -> Any:
    base: Any = dist.ProcessGroup

    class Relay(base):  # type: ignore[misc]
        def allreduce(self, *args: Any, **kwargs: Any) -> Any:
            reducers.relaying = True
            try:
                return group.allreduce(*args, **kwargs)
            finally:
                reducers.relaying = False

    return Relay(group.rank(), group.size())


class Reducers:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.relays: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()  # A model's group, and its relay.
        self.has_relays = False  # Even an empty weak dictionary is slow to go through in every step.
        self.watching = False
        self.relaying = False

    def may_send_bucket(self) -> bool:
        """Whether an all-reduce that is issued now is the reducer's, or may be a comm hook's."""
        return self.relaying or (self.watching and "aggregation.method" in self.recording.description.learned)

    def install(self) -> None:
        wrap("__init__", self.around_new_model, DistributedDataParallel)
        wrap("register_comm_hook", self.around_comm_hook, DistributedDataParallel)
        wrap("_register_builtin_comm_hook", self.around_builtin_hook, DistributedDataParallel)

    def around_new_model(self, original: Function) -> Function:
        def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> None:
            original(model, *args, **kwargs)
            try:
                if hasattr(model, "reducer") and model.process_group.size() > 1:
                    self.relays[model] = model.process_group, make_relay(model.process_group, self)
                    self.has_relays = True
                    self.recording.description.learned["aggregation.overlap"] = True
            except Exception as error:
                self.recording.fail(error)

        return wrapper

    def around_comm_hook(self, original: Function) -> Function:
        def wrapper(model: Any, state: Any, hook: Any) -> None:
            original(model, state, hook)
            self.recording.description.learned["aggregation.method"] = getattr(hook, "__name__", "comm_hook")

        return wrapper

    def around_builtin_hook(self, original: Function) -> Function:
        """Such a hook is C++ too, and keeps the group that the reducer has when it is registered."""

        def wrapper(model: Any, comm_hook_type: Any) -> None:
            watched = self.watch()
            try:
                original(model, comm_hook_type)
            finally:
                self.release(watched)
            self.recording.description.learned["aggregation.method"] = comm_hook_type.name.lower()

        return wrapper

    def watch(self) -> list[tuple[Any, Any]]:
        """Gives what release() needs. Between backward passes a reducer has other uses for its real group."""
        watched = []
        try:
            for model, (group, relay) in self.relays.items():
                if model.process_group is group:
                    model.reducer._update_process_group(relay)
                    watched.append((model.reducer, group))
        except Exception as error:
            self.recording.fail(error)
        self.watching = bool(watched)
        return watched

    def release(self, watched: list[tuple[Any, Any]]) -> None:
        self.watching = False
        for reducer, group in watched:
            reducer._update_process_group(group)
