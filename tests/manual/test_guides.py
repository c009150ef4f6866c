"""Runs the guides' commands as they stand, in order, and compares the output that they show."""

import os
import re
import shlex
import sys
import tarfile
from pathlib import Path

import pytest

import reference
from support.programs import ROOT, need_namespaces, run

GUIDES = ["benchmarking", "accepting", "nightly", "explaining", "incidents", "planning"]
BLOCK = re.compile(r"(<!-- output varies -->\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
EXEMPT = ("# Needs a GPU", "# Needs a cluster")


def commands_in(kind, text):
    """Each command of a block, with the output that is shown after it."""
    text = re.sub(r"\s*\\\n\s*", " ", text)
    if kind == "sh":
        return [(line, "") for line in text.splitlines() if not line.startswith("#")]
    return [piece.partition("\n")[::2] for piece in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def blocks_of(page):
    return BLOCK.findall((ROOT / page).read_text())


@pytest.fixture
def users_files(real_data, monkeypatch):
    """A checkout, and the files that the guides take a user to have."""
    for name in ("scripts", "tests"):
        Path(name).symlink_to(ROOT / name)
    Path("results").mkdir()
    Path("results/reference").symlink_to(ROOT / "results/reference")
    for name in ("megatron.log", "slurm-1.out"):
        Path(name).symlink_to(real_data / "training-logs/megatron-16-gpus.out")
    Path("steps.csv").symlink_to(real_data / "step-times/bert-fit.csv")
    with tarfile.open(real_data / "nccl-tests/pairs-17-hosts.tar.xz") as pairs:
        pairs.extractall("pairs", filter="data")
    monkeypatch.setenv("PATH", os.environ["PATH"] + os.pathsep + str(Path(sys.executable).parent))  # For torchrun.
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "harness/python"))
    monkeypatch.setenv("PET_STANDALONE", "1")  # Other tests may hold torchrun's default port.
    monkeypatch.setenv("PET_LOCAL_ADDR", "127.0.0.1")


@pytest.mark.exhaustive
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guides_commands_run_and_print_what_it_shows(guide, users_files):
    need_namespaces()
    blocks = blocks_of(f"docs/{guide}.md")
    for _, kind, text in blocks:
        if named := re.match(r"# (\S+\.yaml)\n", text) if kind == "yaml" else None:
            Path(named[1]).write_text(text)
    # The nightly script has a test of its own, over several nights.
    runnable = [each for each in blocks if each[1] in ("sh", "console") and not each[2].startswith((*EXEMPT, "#!"))]
    assert runnable[0][1] == "console", "a guide begins with a command and its output"
    for varies, kind, text in runnable:
        for command, shown in commands_in(kind, text):
            status = re.search(r"# exits (\d)", command)
            printed = run("bash", "-c", command, status=int(status[1]) if status else 0).stdout
            for piece in [] if varies else shown.split("..."):
                assert " ".join(piece.split()) in " ".join(printed.split()), command


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))])
def test_every_flag_in_a_command_exists_even_if_the_command_cannot_run_here(page):
    commands = [
        command
        for _, kind, text in blocks_of(page)
        if kind in ("sh", "console")
        for command, _ in commands_in(kind, text)
    ]
    for command in commands:
        ours = re.search(r"(?:^| )(analyzer \w+|harness|lockstep-(?:sweep|ab|check)) (.*)", command.partition("  #")[0])
        if ours and "$" not in command:
            known = {flag.split()[0] for flag in reference.flags_of(*ours[1].split())}
            assert {word for word in shlex.split(ours[2]) if word.startswith("--")} <= known, command


@pytest.mark.timed
@pytest.mark.exhaustive
def test_the_demo_ends_by_finding_its_planted_fault():
    said = " ".join(run(ROOT / "scripts/demo").stdout.partition("$ analyzer workers")[2].split())
    delay_ms, rank = re.search(r"a delay of (\d+) ms in the loader of rank (\d)", said).groups()
    found = re.search(rf"rank {rank} on \S+ takes ([\d.]+) ms a step longer than the others in batch_load", said)
    assert float(found[1]) == pytest.approx(int(delay_ms), rel=0.25), said
    assert Path("results/demo/report.html").exists()
