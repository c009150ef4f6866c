import os
import subprocess

import psutil
import pytest

from lockstep_bench.check.launching import free_port


@pytest.fixture
def start():
    """Starts a process that is ended with the test, with all that it started."""
    started = []

    def start_one(words, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        started.append(
            psutil.Popen(
                [str(word) for word in words],
                env=environment,
                text=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        )
        return started[-1]

    yield start_one
    for process in started:
        if process.poll() is None:
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.communicate()


@pytest.fixture
def start_ranks(start):
    """One process for each command, joined by RANK and WORLD_SIZE. None stands for a rank that never starts."""

    def start_all(commands):
        place = {"WORLD_SIZE": len(commands), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        return [words and start(words, RANK=rank, **place) for rank, words in enumerate(commands)]

    return start_all
