"""One rank's recording, from the script's launch to its end. Nothing here lets an error reach the script."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
from typing import Any

from .agreement import Agreed, Agreement
from .description import Description
from .gpu_marks import GpuMarks
from .marks import HostMarks, Marker, no_mark
from .one_connection import OneConnectionMarks
from .watch import Watch
from .writer import Writer, WriterError

FLUSH_PERIOD_S = 0.25
MOST_NUMBERS_BEFORE_TRAINING = 1_000_000
GPU_PATIENCE_S = 10  # At the end, for the GPU to pass the last marks. One that is stuck in a collective never does.
PACKING_PATIENCE_S = 120


def tell(text: str) -> None:
    """In one write, since ranks share the stream. The script may have replaced or closed sys.stderr."""
    with contextlib.suppress(OSError):
        os.write(2, f"lockstep: {text}\n".encode(errors="replace"))


class Recording:
    def __init__(self, output: Path, description: Description) -> None:
        self.output = output.absolute()
        self.description = description
        self.launched_s = time.monotonic()
        self.agreement = Agreement(time.time())
        self.declared: dict[str, Any] = {"phases": [], "metrics": [], "work": None}
        self.messages: list[dict[str, Any]] = []
        self.routes = 0
        self.warned: set[str] = set()
        self.marks = HostMarks()
        self.mark: Marker = self.marks.add
        self.after_flush: Callable[[], None] = lambda: None
        self.writer: Writer | None = None
        self.watch: Watch | None = None

        self.active = True
        self.opened = False  # Whether the writer has opened the journal. Marks are kept here until then.
        self.joined = False
        self.flushing = False
        self.flush_due_s = 0.0

        # Where the script is. The hooks keep these up to date.
        self.thread = get_ident()  # The one that trains. Others, such as a prefetcher's, are not followed.
        self.busy = False  # In a loader, a model or a backward pass, where other models are only parts of it.
        self.in_forward = False  # Of a model that is being trained.
        self.in_backward = False
        self.evaluating = False
        self.passes = 0
        self.updates = 0
        self.knows_a_step = False  # Whether a whole step has gone by, and shown its phases and metrics.

    def start(self) -> None:
        os.register_at_fork(after_in_child=self.stop)
        try:
            self.writer = Writer()
            self.watch = self.writer.watch
        except Exception as error:
            self.fail(error)

    def stop(self) -> None:
        """The hooks stay, and only pass their calls on. The writer keeps what it was sent."""
        self.active = False
        self.mark = no_mark
        self.watch = None
        self.thread = 0
        self.flush_due_s = math.inf
        if self.writer:
            self.writer.close()

    def fail(self, cause: Exception | str) -> None:
        if self.active:
            if self.watch:
                self.watch.note_giving_up()
            self.stop()
            text = cause if isinstance(cause, str | WriterError) else f"{type(cause).__name__}: {cause}"
            tell(f"warning: the recorder has stopped, and the script is not affected: {text}")

    def warn(self, name: str, text: str) -> None:
        """For the archive, from which the analyzer repeats it under each table."""
        if name not in self.warned:
            self.warned.add(name)
            self.messages.append({"message": "warning", "name": name, "text": text})

    def disown(self, what: str, name: str, text: str) -> None:
        """Warns, and tells the analyzer to give no figure for `what`; see Untimed in harness/record/run.hpp."""
        if name not in self.warned:
            self.warn(name, text)
            self.messages.append({"message": "untimed", "what": what})

    def add_route(self, route: dict[str, Any]) -> int:
        """Gives the number by which marks name it."""
        self.messages.append(route)
        if self.watch:
            self.watch.note_route(route)
        self.routes += 1
        return self.routes - 1

    def note_device(self, device: Any) -> None:
        """The first GPU that the script trains on is the one that is timed."""
        gpu = self.description.gpu
        if device.type in ("cpu", "meta") or device == gpu or not self.active:
            return
        if device.type != "cuda" or self.opened or gpu is not None:
            self.warn("host_timed", f"work on {device} is not timed there, so the split into phases is unreliable")
            return
        self.description.gpu = device
        cuda = sys.modules["torch"].cuda
        if os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS", "").strip() == "1":
            self.marks = OneConnectionMarks(cuda, device, self.marks, self.fail, self.disown)
        else:
            self.marks = GpuMarks(cuda, device, self.marks, self.fail)
        self.mark = self.marks.add

    def flush(self, *, urgent: bool = False) -> None:
        """The hooks call this once flush_due_s has passed."""
        if not self.active:
            return
        if self.flushing:
            self.fail("a signal interrupted it while it was sending its marks")
            return
        self.flushing = True
        try:
            if self.opened or self.open(urgent):
                self.send(patience_s=0)
                self.flush_due_s = time.monotonic() + FLUSH_PERIOD_S
                self.after_flush()
        except Exception as error:
            self.fail(error)
        self.flushing = False

    def open(self, urgent: bool) -> bool:
        if self.passes + self.updates == 0 or self.agreement.has_lost_store:
            if len(self.marks.numbers) > MOST_NUMBERS_BEFORE_TRAINING:
                self.marks.take()
            return False
        if not (self.knows_a_step or urgent):
            return False
        agreed = self.agreement.attempt(self.declared, self.description.gpu is not None, urgent=urgent)
        if agreed is None or self.writer is None:
            return False
        self.writer.add_message(self.opening(agreed))
        self.opened = True
        return True

    def join(self) -> None:
        """Tells the writer of the process group, so that it can record a hang or a crash before the second step."""
        if not self.active or self.opened or self.joined or self.writer is None:
            return
        try:
            self.writer.add_message(self.opening(self.agreement.join()) | {"message": "join"})
            self.writer.send()
            self.joined = True
        except Exception as error:
            self.fail(error)

    def opening(self, agreed: Agreed) -> dict[str, Any]:
        hosts = os.environ.get("GROUP_WORLD_SIZE", "")
        return {
            "output": str(self.output),
            "run_id": agreed.run_id,
            "rank": agreed.rank,
            "workers": agreed.workers,
            "hosts": 1 if agreed.workers == 1 else int(hosts) if hosts.isdigit() else None,
            "declared": agreed.declared,
            "unix_s": self.agreement.unix_s,
            "launched_s": self.launched_s,
            # All ranks count from one moment, as nearly as their hosts' clocks agree.
            "origin_s": self.launched_s + agreed.unix_s - self.agreement.unix_s,
            "config": self.description.config(agreed.backend),
            "environment": self.description.environment(),
            "setup": self.description.setup(),
        }

    def send(self, patience_s: float) -> None:
        assert self.writer
        rows = self.marks.take(patience_s)
        if isinstance(self.marks, GpuMarks) and self.marks.step_was_captured:
            self.warn("graph_captured", "the script captures a CUDA graph, and no phase is seen within its replays")
        while self.messages:  # They define what the marks refer to, so they are read after those and sent before.
            self.writer.add_message(self.messages.pop(0))
        self.writer.add_marks(rows)
        self.writer.send()

    def finish(self, status: str, error: str, lost_a_peer: bool) -> None:
        self.flush(urgent=True)
        if not self.active or self.writer is None:
            return
        try:
            if self.opened:
                self.send(GPU_PATIENCE_S if status == "complete" else 1)
            if self.opened or self.joined:
                ending = {"message": "finish", "status": status, "error": error or None, "lost_a_peer": lost_a_peer}
                self.writer.add_message(ending | self.description.peak_memory())
                self.writer.send(PACKING_PATIENCE_S)
                if note := self.writer.last_words(PACKING_PATIENCE_S):
                    tell(note)
            if self.agreement.has_lost_store and status == "complete":
                tell("warning: nothing was recorded on this rank, since rank 0 had ended before its second step")
            elif not self.opened and status == "complete":
                tell(
                    "warning: nothing was recorded, since this process ran no backward pass and no optimizer. "
                    "If the script starts its own workers, start them with torchrun instead"
                )
        except Exception as problem:
            self.fail(problem)
        self.stop()
