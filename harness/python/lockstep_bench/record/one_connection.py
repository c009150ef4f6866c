"""Marks under CUDA_DEVICE_MAX_CONNECTIONS=1, which Megatron requires.

All streams then feed the GPU through one queue, and a timed event holds that queue until the work before it is done
(PyTorch's issue 143890). An event beside a running collective would stop the script's compute from overlapping with it.
So no event is recorded from an asynchronous collective's start until the step has waited for it, and the marks in
between take the time of the next event.
"""

from collections.abc import Callable
from typing import Any

from .gpu_marks import STEP_KINDS, GpuMarks, Row
from .marks import ASYNC_CALL, BACKWARD, BUCKET_CALL, CALL_END, LEAVE, LOAD, MESSAGE_CALL, NAMED, UPDATE, HostMarks

# A script without an optimizer may never be seen to wait.
MOST_MARKS_WITHOUT_EVENT = 100_000
REASON = "with CUDA_DEVICE_MAX_CONNECTIONS=1, an event would keep a running collective from overlapping"
COMMUNICATION_UNTIMED = f"{REASON}, so the wait for it is in the phase that started it"
PHASES_UNTIMED = f"{REASON}, and one ran while the phase changed, so only whole steps are timed"


class OneConnectionMarks(GpuMarks):
    def __init__(
        self,
        cuda: Any,
        device: Any,
        earlier: HostMarks,
        on_error: Callable[[Exception], None],
        disown: Callable[[str, str, str], None],
    ) -> None:
        super().__init__(cuda, device, earlier, on_error)
        self.disown = disown
        self.running: dict[float, float] = {}  # The kind of each collective that may be running, by its identity.
        self.without_event: list[Row] = []

    def place(self, row: Row, stream: Any) -> None:
        kind, _, _, subject, _, _ = row
        if kind == CALL_END and stream == self.step_stream:
            self.running.pop(subject, None)
        elif kind == LEAVE and subject == BACKWARD:  # DDP has waited for its buckets.
            self.running = {identity: call for identity, call in self.running.items() if call != BUCKET_CALL}
        elif kind == UPDATE or len(self.without_event) > MOST_MARKS_WITHOUT_EVENT:  # The gradients have arrived.
            self.running.clear()
        self.without_event.append(row)
        if not self.running:
            self.record_waiting_marks(stream)
        elif kind in (*STEP_KINDS, LOAD, NAMED):
            self.disown("phases", "phases_untimed", PHASES_UNTIMED)
        if kind in (ASYNC_CALL, BUCKET_CALL, MESSAGE_CALL):
            self.running[subject] = kind
            self.disown("communication", "communication_untimed", COMMUNICATION_UNTIMED)

    def record_waiting_marks(self, stream: Any) -> None:
        rows, self.without_event = self.without_event, []
        self.record(rows, stream)

    def add_end_of(self, future: Any, identity: int) -> None:
        """Even a stream's wait for the collective would hold the queue."""

    def take(self, patience_s: float = 0) -> bytes:
        if patience_s > 0 and self.without_event:  # The script has ended.
            self.record_waiting_marks(self.step_stream)
        return super().take(patience_s)
