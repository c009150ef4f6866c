"""What a check uses to run Lockstep's programs. A check's current folder is its own, and its output is its log."""

import json
import os
import re
import shlex
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..archive import Archive

Settings = dict[str, object]

SMALL_RUN: Settings = {
    "threads": 1,
    "timeout_s": 120,
    "train.batch_size": 16,
    "train.epochs": 1,
    "data.synthetic_train_samples": 2048,
    "data.synthetic_test_samples": 16,
}
# How long the other ranks get to say why they end, once one has failed.
GRACE_S = 5


class CheckFailedError(Exception):
    """Lockstep did something wrong on this machine."""


class CheckSkippedError(Exception):
    """This machine lacks what the check needs."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise CheckFailedError(problem)


def describe_exit(program: str, status: int, output: str) -> str:
    """The program's own error if it gave one, and else how it ended with its last line."""
    lines = output.strip().splitlines()
    for line in lines:
        if line.startswith(("harness: error: ", "analyzer: error: ", "lockstep-sweep: error: ", "failed: ")):
            return line
    ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return f"{program} {ending}" + (f": {lines[-1]}" if lines else "")


def output_of(*words: object) -> str:
    """The standard output of a program that must succeed."""
    command = [str(word) for word in words]
    print("$", shlex.join(command))
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except FileNotFoundError:
        raise CheckFailedError(f"{command[0]} is not on PATH") from None
    print(done.stdout + done.stderr)
    require(done.returncode == 0, describe_exit(command[0], done.returncode, done.stderr))
    return done.stdout


def rows_of(*words: object) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(output_of(*words, "--format", "json"))
    return rows


def setting_flags(settings: Settings) -> list[str]:
    return [word for key, value in (SMALL_RUN | settings).items() for word in ("--set", f"{key}={value}")]


def harness_words(output: str | Path, settings: Settings, config: str = "resnet.yaml") -> list[str]:
    return ["harness", "--config", config, "--output", str(output), *setting_flags(settings)]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_ranks(words: Sequence[str], workers: int = 1, variables: Mapping[str, str] | None = None) -> tuple[int, str]:
    """Starts the ranks directly, which is seconds quicker than torchrun. Gives the first failure, and all output.

    In `variables`, {rank} stands for each rank's number.
    """
    place = {"WORLD_SIZE": str(workers), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    # NCCL's log goes to TMPDIR, and so into the archive if it is kept.
    environment = {**os.environ, **place, "TMPDIR": str(Path.cwd())}

    def environment_of(rank: int) -> dict[str, str]:
        own = {name: value.format(rank=rank) for name, value in (variables or {}).items()}
        return environment | own | {"RANK": str(rank)}

    print(f"$ {shlex.join(words)}  # {workers} ranks, {dict(variables or {})}")
    log = Path(f"launch-{len(list(Path().glob('launch-*.log'))) + 1}.log")
    with log.open("ab") as output:
        ranks = [
            subprocess.Popen(words, env=environment_of(rank), stdout=output, stderr=output) for rank in range(workers)
        ]
    status, give_up_s = 0, float("inf")
    while True:
        statuses = [rank.poll() for rank in ranks]
        if status == 0 and any(statuses):
            status, give_up_s = next(filter(None, statuses)), time.monotonic() + GRACE_S
        if None not in statuses or time.monotonic() > give_up_s:
            break
        time.sleep(0.02)
    for rank in ranks:
        rank.kill()
        rank.wait()
    return status, log.read_text(errors="replace")


def archive_in(folder: str | Path) -> Archive:
    found = list(Path(folder).rglob("metrics_*.zip"))
    require(found, "the harness reported success, but wrote no archive")
    archive = Archive(max(found, key=os.path.getmtime))
    require(archive.manifest["status"] == "complete", "the harness reported success, but its archive is not complete")
    return archive


def finished_archive(output: str | Path, workers: int, status: int, text: str) -> Archive:
    """Of a launch of the harness, which must have succeeded with every rank."""
    if status == 2 and (lack := re.search(r"\w+ needs a GPU of compute capability [^;]*", text)):
        raise CheckSkippedError(lack[0])
    require(status == 0, describe_exit("harness", status, text))
    archive = archive_in(output)
    require(len(archive.ranks) == workers, f"the archive has {len(archive.ranks)} of {workers} ranks")
    return archive


def train(
    output: str | Path,
    settings: Settings,
    workers: int = 1,
    *,
    config: str = "resnet.yaml",
    flags: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> Archive:
    status, text = run_ranks([*harness_words(output, settings, config), *flags], workers, variables)
    return finished_archive(output, workers, status, text)


def require_equal_replicas(archive: Archive) -> None:
    require(len(archive.fingerprints()) == 1, "the ranks ended with different parameters")


def require_ran_on(archive: Archive, device: str, backend: str) -> None:
    config = archive.manifest["config"]
    ran_on = f"{config['device']} over {config['backend']}"
    require(ran_on == f"{device} over {backend}", f"it ran on {ran_on}, not on {device} over {backend}")
