"""Running the programs, and printing figures."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

NETNS = Path(__file__).resolve().parents[1] / "netns"
TESTS = Path(__file__).resolve().parents[2] / "tests"
Row = dict[str, Any]
Words = Sequence[object]


def say(text: str) -> None:
    print(text, flush=True)


def output_of(words: Words, allowed: Sequence[int] = (0,)) -> str:
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)
    if done.returncode not in allowed:
        sys.exit(f"{words[0]} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def job_trials(module: str, words: Words, folder: Path) -> list[Row]:
    """Runs a module of tests/jobs in the folder. It prints a line of JSON for each trial, which is kept there."""
    folder.mkdir(exist_ok=True)
    paths = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", f"jobs.{module}", *map(str, words)]
    lines = subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, text=True)
    (folder / "trials.jsonl").write_text(lines)
    return [json.loads(line) for line in lines.splitlines()]


def settings_flags(settings: Mapping[str, object]) -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def mpirun(workers: int) -> Words:
    return ["mpirun", "-n", workers, "--bind-to", "none"]


def shaped(rate_mbit: float) -> Words:
    return [NETNS, "--hosts", 2, "--rate", f"{rate_mbit:.0f}mbit", NETNS, "launch", 2]


def launch(launcher: Words, output: Path, settings: Mapping[str, object], config: str = "resnet.yaml") -> Path:
    defaults = {
        "threads": 1,
        "device": "cpu",
        "train.epochs": 1000,
        "train.evaluate_every": 1000,
        "data.synthetic_test_samples": 8,
    }
    output_of(
        [*launcher, "harness", "--config", config, "--output", output, *settings_flags(defaults | dict(settings))]
    )
    return output


def analyze(*words: object) -> list[Row]:
    rows: list[Row] = json.loads(output_of(["analyzer", *words, "--format", "json"], allowed=(0, 3)))
    return rows


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, with the least and the greatest."""
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(head: Words, rows: Sequence[Words]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        say("| " + " | ".join(str(cell) for cell in row) + " |")
    say("")
