"""Notices collectives that pass the hooks by, as those of an extension in C++ do.

Each process group counts its collectives. Over the first steady steps, that count is set against the calls seen.
"""

from typing import Any

import torch.distributed as dist

from .recording import Recording


class Audit:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.expected: dict[Any, int] = {}  # What each group's count should be, while the audit runs.
        self.began_at: int | None = None

    @staticmethod
    def count(group: Any) -> int | None:
        try:
            return int(group._get_sequence_number_for_group())
        except (RuntimeError, AttributeError):  # Not every back end counts.
            return None

    def account_for(self, group: Any, count_before: int) -> None:
        if group in self.expected:
            self.expected[group] += (self.count(group) or count_before) - count_before

    def abandon(self) -> None:
        self.expected = {}

    def advance(self) -> None:
        recording = self.recording
        progress = recording.updates or recording.passes
        if self.began_at is None and dist.is_initialized():
            self.began_at = progress
            counts = {group: self.count(group) for group in dist.distributed_c10d._world.pg_map if group.size() > 1}
            self.expected = {group: count for group, count in counts.items() if count is not None}
        elif self.expected and progress > (self.began_at or 0):
            if any((self.count(group) or 0) > count for group, count in self.expected.items()):
                recording.warn(
                    "collectives_unseen",
                    "some collectives were issued from C++, past PyTorch's operators, so their time is in the phase "
                    "that issued them and not in agg",
                )
            self.abandon()
