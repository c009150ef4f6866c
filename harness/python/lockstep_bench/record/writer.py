"""The connection to lockstep-journal, the process that writes the record; see harness/recorder/main.cpp."""

import contextlib
import json
import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path
from typing import Any

from .watch import Watch

PROGRAM = "lockstep-journal"
PROTOCOL = "--marks-3"
MARKS_FRAME, MESSAGE_FRAME = 0, 1
SEND_PATIENCE_S = 0.02  # A writer that is stuck, as on a dead file server, may cost the training this at each try.
MOST_UNSENT_BYTES = 64 << 20


class WriterError(Exception):
    """Its text is a clause for the user."""


def find_program() -> str:
    """In a wheel it lies in the package, in a CMake prefix in bin, and under scripts/env on PATH."""
    package = Path(__file__).absolute().parents[1]
    folders = [package / "bin"]
    if package.match("share/lockstep/python/*"):
        folders.append(package.parents[3] / "bin")
    for folder in [*folders, None]:
        if found := shutil.which(PROGRAM, path=folder):
            return found
    raise WriterError(f"{PROGRAM} was not found; install Lockstep's wheel, or run under scripts/env")


class Writer:
    def __init__(self) -> None:
        program = find_program()
        self.watch = watch = Watch()
        words = [program, PROTOCOL, *map(str, (os.getpid(), watch.helper, watch.file, watch.bell))]
        self.socket, theirs = socket.socketpair()
        with theirs:
            # The program returns at once, and leaves a process that is not the script's child.
            quiet, shared = subprocess.DEVNULL, (watch.file, watch.bell)
            status = subprocess.call(words, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, pass_fds=shared)
        os.close(watch.bell)
        if status != 0:
            self.socket.close()
            raise WriterError(f"{words[0]} ended with status {status}; run it to see why")
        self.unsent = bytearray()
        self.inode = os.fstat(self.socket.fileno()).st_ino

    def is_connected(self) -> bool:
        """A script may close all its descriptors, and the socket's number may then be that of one of its files."""
        with contextlib.suppress(OSError):
            if os.fstat(self.socket.fileno()).st_ino == self.inode:
                return True
        self.socket.detach()
        return False

    def add_marks(self, rows: bytes) -> None:
        self.unsent += struct.pack("=II", MARKS_FRAME, len(rows)) + rows

    def add_message(self, message: dict[str, Any]) -> None:
        text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        self.unsent += struct.pack("=II", MESSAGE_FRAME, len(text)) + text

    def send(self, patience_s: float = SEND_PATIENCE_S) -> None:
        if not self.is_connected():
            raise WriterError("the script has closed the recorder's socket")
        self.socket.settimeout(patience_s)
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent, socket.MSG_NOSIGNAL)]
        except TimeoutError:
            if len(self.unsent) > MOST_UNSENT_BYTES:
                raise WriterError(f"{PROGRAM} does not keep up; is the output folder's disk stuck?") from None
        except ConnectionError:
            self.last_words(patience_s)

    def last_words(self, patience_s: float) -> str:
        """Waits for the writer's end, and gives its note for the user."""
        self.socket.settimeout(patience_s)
        reply = ""
        try:
            with contextlib.suppress(ConnectionError):
                reply = self.socket.recv(1 << 16).decode(errors="replace")
        except TimeoutError:
            return f"{PROGRAM} is still writing the record, and goes on by itself"
        kind, _, text = reply.partition(": ")
        if kind != "note":
            raise WriterError(text or f"{PROGRAM} has ended")
        return text

    def close(self) -> None:
        if self.is_connected():
            self.socket.close()
