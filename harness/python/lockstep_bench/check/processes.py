"""Runs a process with a time limit, and ends all that it started."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
# A process that is stuck in a driver does not die, and is not waited for any longer.
DYING_S = 3


def children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):  # It has just ended.
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def end_descendants(spared: Sequence[int]) -> None:
    """Launchers put ranks in sessions of their own, so no process group holds them all. As a subreaper, this
    process inherits the children of each child that it kills, and so reaches them level by level."""
    give_up_s = time.monotonic() + DYING_S
    while (alive := set(children()) - set(spared)) and time.monotonic() < give_up_s:
        for child in alive:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, os.WNOHANG)
        time.sleep(0.02)


def run_limited(words: Sequence[str], folder: Path, variables: Mapping[str, str], limit_s: float) -> int | None:
    """Runs in the folder, with its output in log.txt there. Gives the exit status, or None at the limit."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    earlier = children()
    with (folder / "log.txt").open("wb") as log:
        process = subprocess.Popen(
            words,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        return process.wait(limit_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        end_descendants(earlier)
