"""Starts training scripts quickly. Importing PyTorch takes seconds, so each process is forked from one that has."""

import contextlib
import json
import multiprocessing
import os
import re
import runpy
import socket
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "torch",
        "torch._dynamo",
        "torch.distributed.fsdp",
        "torch.distributed.pipelining",
        "torch.distributed.tensor.parallel",
    ]
)
HERE = Path(__file__).parent


def become(words, variables, folder, log):
    os.chdir(folder)
    os.environ.update(variables, OMP_NUM_THREADS="1")  # As under torchrun. The thread count changes the losses.
    with Path(log).open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.modules["torch"].set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)  # The default, for the script's loaders.
    sys.path.insert(0, str(HERE))
    try:
        if words[0] == "-m":
            sys.argv = words[1:]
            runpy.run_module(words[1], run_name="__main__")
        else:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
    except Exception:
        traceback.print_exc()
        sys.exit(1)


@dataclass
class Ended:
    statuses: list
    text: str

    @property
    def losses(self):
        return losses_in(self.text)

    @property
    def reports(self):
        return [json.loads(report) for report in re.findall(r'\{"rank".*?\}', self.text)]

    @property
    def warnings(self):
        return [line for line in self.text.splitlines() if line.startswith("lockstep: warning")]


def losses_in(text):
    """By rank. Ranks share torchrun's output, so a report may follow another rank's unfinished line."""
    reports = [json.loads(report) for report in re.findall(r'\{"rank".*?\}', text)]
    assert reports, text
    return {report["rank"]: report["losses"] for report in reports}


def recorder(output="out"):
    return ["-m", "lockstep_bench.record", "--output", str(output)]


@dataclass
class Started:
    ranks: list
    logs: Path

    def wait(self, seconds=200):
        """Ranks that are still there by then are killed."""
        deadline = time.monotonic() + seconds
        for process in self.ranks:
            process.join(max(0, deadline - time.monotonic()))
        self.kill()
        return Ended([rank.exitcode for rank in self.ranks], self.text())

    def kill(self):
        for process in self.ranks:
            process.kill()
        for process in self.ranks:
            process.join()

    def text(self):
        return "".join(log.read_text() for log in self.logs.iterdir())


@contextlib.contextmanager
def started(*words, workers=1, folders=None, variables=None):
    """As `python WORDS` in each rank, which may each have a working folder."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": str(workers)}
    with tempfile.TemporaryDirectory() as logs:
        job = Started([], Path(logs))
        try:
            for rank in range(workers):
                own = (group | {"RANK": str(rank), "LOCAL_RANK": str(rank)} if workers > 1 else {}) | (variables or {})
                folder = Path(folders[rank] if folders else ".").absolute()
                process = FORKS.Process(target=become, args=(list(map(str, words)), own, folder, f"{logs}/{rank}"))
                process.start()
                job.ranks.append(process)
            yield job
        finally:
            job.kill()


def python(*words, workers=1, status=0, **options):
    with started(*words, workers=workers, **options) as job:
        ended = job.wait()
    assert ended.statuses == [status] * workers, ended.text[-4000:]
    return ended
