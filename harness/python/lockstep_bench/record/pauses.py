"""Times what holds up a step now and then: Python's garbage collector, and saving."""

import gc
import sys
from threading import get_ident
from time import monotonic
from typing import Any

from .patching import Function, is_compiling, wrap
from .recording import Recording
from .script import AfterImport

SAVERS = {
    "torch": ["save"],
    "torch.distributed.checkpoint": ["save", "async_save", "save_state_dict"],
    "safetensors.torch": ["save_file", "save_model"],
}
SHORTEST_COLLECTION_S = 0.001


class Pauses:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.collecting_since_s = 0.0
        self.saving = False

    def install(self) -> None:
        gc.callbacks.append(self.note_collection)
        for module in SAVERS:
            AfterImport(module, lambda module=module: self.follow_savers(module)).install()  # type: ignore[misc]

    def follow_savers(self, module: str) -> None:
        for name in SAVERS[module]:
            owner = sys.modules[module]
            home = sys.modules.get(getattr(getattr(owner, name, None), "__module__", ""))  # Where pickle seeks it.
            wrap(name, self.around_save, owner, home)

    def note(self, cause: str, began_s: float, seconds: float) -> None:
        if self.recording.active and self.recording.passes:
            self.recording.messages.append({"message": "pause", "of": cause, "host_s": began_s, "seconds": seconds})

    def note_collection(self, phase: str, _facts: dict[str, int]) -> None:
        """A collection in any thread stops them all."""
        if phase == "start":
            self.collecting_since_s = monotonic()
        elif (seconds := monotonic() - self.collecting_since_s) > SHORTEST_COLLECTION_S and not self.saving:
            self.note("gc", self.collecting_since_s, seconds)

    def around_save(self, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # A loader that fills a cache saves no checkpoint.
            if is_compiling() or self.saving or self.recording.busy or get_ident() != self.recording.thread:
                return original(*args, **kwargs)
            self.saving, began_s = True, monotonic()
            try:
                result = original(*args, **kwargs)
            finally:
                self.saving = False
            self.note("checkpoint", began_s, monotonic() - began_s)
            self.recording.flush()  # If the job is killed now, its next attempt goes on from here.
            return result

        return wrapper
