"""Lets lockstep-journal see where the script stands, without the script's help. See harness/recorder/watch.hpp."""

import _thread
import ctypes
import faulthandler
import json
import mmap
import os
import queue
import signal
from typing import Any

CALLS_MADE, UPDATES_MADE, TRAINING_THREAD, HAS_GIVEN_UP, RING_START = range(5)
CLOSE_ON_EXEC = 1
RING_CALLS = 16_384
ROUTES_START = 8 * (RING_START + 2 * RING_CALLS)
ROUTES_BYTES = 4 << 20


class Watch:
    def __init__(self) -> None:
        self.file: int = ctypes.CDLL(None).memfd_create(b"lockstep", CLOSE_ON_EXEC)  # conda's `os` lacks it.
        os.ftruncate(self.file, ROUTES_START + ROUTES_BYTES)
        self.memory = mmap.mmap(self.file, ROUTES_START + ROUTES_BYTES)
        self.memory.seek(ROUTES_START)
        self.numbers = memoryview(self.memory)[:ROUTES_START].cast("d")
        self.numbers[TRAINING_THREAD] = _thread.get_ident()
        self.rung, self.bell = os.pipe()
        faulthandler.register(signal.SIGRTMAX - 2, self.file)
        started: queue.SimpleQueue[int] = queue.SimpleQueue()
        _thread.start_new_thread(self.answer, (started,))  # Unlike a Thread, it is in no list that the script sees.
        self.helper = started.get()

    def answer(self, started: "queue.SimpleQueue[int]") -> None:
        """Sleeps until lockstep-journal rings, which it does only in a stall."""
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGRTMAX - 2})
        started.put(_thread.get_native_id())
        while os.read(self.rung, 1):
            faulthandler.dump_traceback(self.file)

    def note_route(self, route: dict[str, Any]) -> None:
        line = json.dumps(route).encode() + b"\n"
        if len(line) < len(self.memory) - self.memory.tell():
            self.memory.write(line)

    def note_call(self, identity: int, route: int, size: int) -> None:
        numbers, slot = self.numbers, RING_START + 2 * ((identity - 1) % RING_CALLS)
        numbers[slot] = route
        numbers[slot + 1] = size
        numbers[CALLS_MADE] = identity

    def note_update(self, updates: int, thread: int) -> None:
        self.numbers[UPDATES_MADE] = updates
        self.numbers[TRAINING_THREAD] = thread

    def note_giving_up(self) -> None:
        self.numbers[HAS_GIVEN_UP] = 1
