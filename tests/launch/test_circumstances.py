"""Launches on another link, with another build or beside other work are never taken for repeats."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks.nights import sweep_beside_a_busy_process
from support.programs import NETNS, analyze, flags, harness, need_namespaces, run


def test_runs_on_links_of_two_rates_are_two_cases():
    need_namespaces()
    for rate in ("100mbit", "1gbit", "1gbit"):
        run(NETNS, "--hosts", 2, "--rate", rate, NETNS, "launch", 2, *harness({"train.max_steps": 4}))
    assert {row["link_gbps"]: row["repeats"] for row in analyze("speedup", "out")} == {0.1: 1, 1: 2}
    assert "No two of these cases can be ranked" in run("analyzer", "choose", "out").stdout


def test_a_sweep_measures_another_build_or_environment_again():
    words = ["lockstep-sweep", "--config", "mlp.yaml", "--workers", 1, "--output", "out", *flags({"model": "mlp"})]
    run(*words)
    assert "skipped" in run(*words).stderr
    Path("harness").write_text(f'#!/bin/sh\nexec "{shutil.which("harness")}" "$@"\n')
    Path("harness").chmod(0o755)
    rebuilt = os.environ | {"LOCKSTEP_HARNESS": str(Path("harness").absolute())}
    assert "the build has changed" in run(*words, env=rebuilt).stderr
    assert "the environment has changed" in run(*words, env=rebuilt | {"NCCL_ALGO": "Tree"}).stderr


@pytest.mark.timed
@pytest.mark.usefixtures("minding_disturbance")
def test_a_sweep_runs_a_disturbed_launch_again():
    printed = sweep_beside_a_busy_process(Path("out"), launch=2, repeats=1)
    assert "mpi, 1 worker: runs again, since other processes disturbed it" in printed
    first = analyze("runs", "out/metrics_mpi-1.zip")[0]
    assert "disturbed" in first["warnings"].split()
    # The machine itself may be busy during every attempt.
    said = run("analyzer", "choose", "out").stdout
    assert "metrics_mpi-1.zip is left out: other processes disturbed it" in said or "cannot tell" in said
