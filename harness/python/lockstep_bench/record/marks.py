"""Marks are all that the recorder makes within a step: a kind, the time, and up to three numbers.

harness/recorder/marks.hpp has the same kinds, and says what each one's numbers are.
"""

import math
from array import array
from time import monotonic, process_time
from typing import Any, Protocol

(
    OPEN_LOADER,
    LOAD,
    BACKWARD,
    UPDATE,
    GRADIENT_WORK,
    NAMED,
    EVALUATION,
    WAIT,
    LEAVE,
    FORWARD,
    INFERENCE,
    TEST_FORWARD,
    RETURNED,
    DRAIN,
    BLOCKING_CALL,
    ASYNC_CALL,
    BUCKET_CALL,
    MESSAGE_CALL,
    CALL_END,
    METRIC,
    TEST_METRIC,
    SAMPLES,
) = map(float, range(22))
EXHAUSTED = -1.0
WIDTH = 7


class Marker(Protocol):
    def __call__(self, kind: float, subject: float = 0, amount: Any = 0, detail: float = 0) -> None: ...


def no_mark(kind: float, subject: float = 0, amount: Any = 0, detail: float = 0) -> None:
    """For a recording that has stopped."""


class HostMarks:
    """For work that is done when its call returns. Any thread may add a mark."""

    def __init__(self) -> None:
        self.numbers: list[float] = []

    def add(self, kind: float, subject: float = 0, amount: Any = 0, detail: float = 0) -> None:
        self.numbers.extend((kind, monotonic(), process_time(), math.nan, subject, amount, detail))

    def hold(self, value: Any) -> Any:
        """Makes a number or a tensor fit to be a mark's amount."""
        return float(local_part(value))

    def on_step_queue(self) -> bool:
        """Whether the step has to wait for work that is queued now."""
        return True

    def is_step_queue(self, stream: Any) -> bool:
        """Whether the step runs on that CUDA stream, and marks that are added now go there."""
        return False

    def take(self, patience_s: float = 0) -> bytes:
        """Removes the marks whose times are known, in order, and gives them as rows of WIDTH doubles."""
        taken = self.numbers[:]
        del self.numbers[: len(taken)]
        return array("d", taken).tobytes()


def local_part(value: Any) -> Any:
    """Reading a DTensor may start a collective, which the other ranks would not join."""
    if hasattr(value, "detach"):
        value = value.detach()
    return value.to_local() if hasattr(value, "to_local") else value
