import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from lockstep_bench.check.launching import free_port
from support.programs import (
    NETNS,
    ROOT,
    Archive,
    analyze,
    flags,
    harness,
    mpirun,
    need_namespaces,
    run,
    train,
)

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--nproc-per-node",
    "2",
    "--no-python",
]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return train(2, output=tmp_path_factory.mktemp("expected")).fingerprints()


def assert_trained(launcher, expected, path="out/metrics_gloo-2.zip"):
    archive = Archive(path)
    assert archive.events("start")[0]["environment"]["launcher"] == launcher
    assert archive.fingerprints() == expected


def test_without_a_launcher_it_is_one_worker_on_either_backend():
    for backend in ("gloo", "mpi"):
        run(*harness({"backend": backend}))
    assert Archive("out/metrics_gloo-1.zip").fingerprints() == Archive("out/metrics_mpi-1.zip").fingerprints()


def test_plain_variables(start_ranks, expected):
    assert [rank.wait(60) for rank in start_ranks([harness()] * 2)] == [0, 0]
    assert_trained("variables", expected)


def test_the_mpi_backend_refuses_a_launcher_that_it_cannot_join(start_ranks):
    ranks = start_ranks([harness({"backend": "mpi"})] * 2)
    assert [rank.wait(60) for rank in ranks] == [2, 2]
    assert "needs the launcher of Open MPI" in ranks[0].stdout.read()


def test_a_rank_from_another_commit_is_named(start_ranks):
    commit = run("harness", "--version").stdout.split("(")[1].split(")")[0].encode()
    other = Path("other-harness").resolve()
    other.write_bytes(Path(shutil.which("harness")).read_bytes().replace(commit + b"\0", b"x" * len(commit) + b"\0"))
    other.chmod(0o755)
    words = harness(config=ROOT / "configs/resnet.yaml")
    ranks = start_ranks([words, [str(other), *words[1:]], words])
    assert [rank.wait(60) for rank in ranks] == [2, 2, 2]
    assert re.search('rank 1 on .* has another version: the commit is "x+" there', ranks[0].stdout.read())


def test_torchrun_even_after_a_restart(expected):
    first_attempt_fails = '"$@" --output "out$TORCHELASTIC_RESTART_COUNT" && test "$TORCHELASTIC_RESTART_COUNT" = 1'
    run(
        *TORCHRUN,
        "--max-restarts",
        1,
        "sh",
        "-c",
        first_attempt_fails,
        "sh",
        "harness",
        "--config",
        "resnet.yaml",
        *flags({}),
    )
    assert_trained("torchrun", expected, "out1/metrics_gloo-2.zip")


def test_torchrun_whose_agents_count_restarts_differently(start, expected):
    """Only the agent whose worker failed counts a restart. The other stays at 0, where the first attempt's keys are."""
    agent = [*TORCHRUN[:3], "--nnodes=2", "--max-restarts=1", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    agent += [f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--rdzv-conf=last_call_timeout=1", "--no-python", "sh", "-c"]
    script = (
        'echo "$TORCHELASTIC_RESTART_COUNT" >>"counts$0"; attempt=$(wc -l <"counts$0");'
        '"$@" --output "out$attempt" || exit; test "$attempt" = 2 || exec $END'
    )
    words = ["harness", "--config", "resnet.yaml", *flags({"timeout_s": 30})]
    agents = [start([*agent, script, name, *words], END=end) for name, end in [("a", "false"), ("b", "sleep 200")]]
    outputs = [each.communicate(timeout=200)[0] for each in agents]
    assert [each.returncode for each in agents] == [0, 0], outputs
    assert [Path(f"counts{name}").read_text().split() for name in "ab"] == [["0", "1"], ["0", "0"]]
    assert_trained("torchrun", expected, "out2/metrics_gloo-2.zip")


def test_two_launches_in_one_attempt_of_torchrun(expected):
    run(*TORCHRUN, "sh", "-c", '"$@" && "$@"', "sh", *harness())
    assert [Archive(path).fingerprints() for path in Path("out").rglob("metrics_*.zip")] == [expected] * 2


@pytest.mark.parametrize(("variables", "fate"), [({"OMP_NUM_THREADS": "1"}, "is honoured"), ({}, "is torchrun's")])
def test_omp_num_threads_is_told_from_torchruns_default(variables, fate):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | variables
    words = ["harness", "--config", "mlp.yaml", "--set", "train.max_steps=2"]
    assert f"OMP_NUM_THREADS=1 {fate}" in run(*TORCHRUN, "sh", "-c", '"$@"; exit', "sh", *words, env=environment).stderr


def test_omp_num_threads_sets_the_threads():
    run("env", "OMP_NUM_THREADS=3", "harness", "--config", "mlp.yaml", "--output", "out", "--set", "train.max_steps=2")
    assert Archive("out/metrics_gloo-1.zip").manifest["config"]["threads"] == 3


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="this needs two processors")
@pytest.mark.parametrize("binding", ["OMP_PROC_BIND=true", "OMP_PLACES=threads"])
def test_ranks_that_openmp_pins_to_one_processor_are_warned_of(binding):
    assert f"{binding} pins workers" in run(*mpirun(2), "env", binding, *harness()).stderr
    assert "oversubscribed" in analyze("runs", "out")[0]["warnings"]
    assert "pins" not in run("env", binding, *harness()).stderr


@pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="MPICH is not installed")
def test_mpich(expected):
    run("mpiexec.hydra", "-n", 2, *harness())
    assert_trained("mpich", expected)
    assert "started by mpich" in run("mpiexec.hydra", "-n", 2, *harness({"backend": "mpi"}), status=2).stderr


def test_two_jobs_at_once_finish_unmixed(start, expected):
    jobs = [start(mpirun(2) + harness({"seed": seed})) for seed in (1, 2)]
    assert [job.wait(90) for job in jobs] == [0, 0]
    archives = sorted(
        (Archive(path) for path in Path("out").rglob("metrics_*.zip")),
        key=lambda archive: archive.manifest["config"]["seed"],
    )
    assert archives[0].fingerprints() == expected
    assert len(archives[1].fingerprints() - expected) == 1


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_mpirun_across_hosts(backend, expected):
    need_namespaces()
    agent = Path("agent").resolve()
    agent.write_text(f'#!/bin/sh\nhost=${{1##*.}}; shift; exec "{NETNS}" on $((host - 1)) sh -c "$*"\n')
    agent.chmod(0o755)
    Path("hosts").write_text("10.77.0.1 slots=1\n10.77.0.2 slots=1\n")
    sweep = [
        "lockstep-sweep",
        "--config",
        "resnet.yaml",
        "--workers",
        2,
        "--backends",
        backend,
        "--hostfile",
        "hosts",
        "--output",
        "out",
        *flags({}),
    ]
    run(NETNS, "--hosts", 2, NETNS, "on", 0, *sweep, env=os.environ | {"PRTE_MCA_plm_ssh_agent": str(agent)})
    assert_trained("openmpi", expected, f"out/metrics_{backend}-2.zip")
    assert [rank["host"] for rank in analyze("workers", "out")] == ["host0", "host1"]
