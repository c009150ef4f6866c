import json
import random
import re
import signal
import time
import zipfile
from pathlib import Path

import psutil
import pytest

from support.programs import (
    ENDLESS,
    analyze,
    flags,
    harness,
    has_steps,
    mpirun,
    need_namespaces,
    run,
    train,
    wait_until,
)

TIMEOUT_S = 4
IMPATIENT = ENDLESS | {"timeout_s": TIMEOUT_S}


def output_after_failure(process, allowance_s=0):
    output = process.communicate(timeout=TIMEOUT_S + 10 + allowance_s)[0]
    assert process.returncode != 0
    return output


def assert_gone(processes):
    wait_until(
        lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes),
        TIMEOUT_S + 10,
    )


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_others_name_a_killed_or_frozen_rank(fault, victim, start_ranks):
    ranks = start_ranks([harness(IMPATIENT)] * 3)
    wait_until(lambda: has_steps("out", 3))
    ranks.pop(victim).send_signal(fault)
    for rank in ranks:
        assert f"rank {victim} on" in output_after_failure(rank)
    (row,) = analyze("runs", "out")
    assert row["status"] == "incomplete"
    assert row["samples"] > 0
    assert [each["ranks"] for each in analyze("diagnose", "out") if each["kind"] in ("hang", "crash")] == [str(victim)]
    assert "left out: its status is incomplete" in run("analyzer", "speedup", "out").stdout


@pytest.mark.timed
def test_a_live_run_is_running_until_a_rank_freezes(start_ranks):
    ranks = start_ranks([harness(ENDLESS)] * 3)
    wait_until(lambda: has_steps("out", 3))
    assert [row["status"] for row in analyze("runs", "out")] == ["running"]
    ranks[1].send_signal(signal.SIGSTOP)
    wait_until(lambda: analyze("runs", "out")[0]["status"] == "stalled", 20, 0.5)
    wait_until(lambda: ("hang", "1") in [(row["kind"], row["ranks"]) for row in analyze("diagnose", "out")], 2)
    ranks[1].send_signal(signal.SIGCONT)
    wait_until(lambda: analyze("runs", "out")[0]["status"] == "running", 20, 0.5)


def test_a_rank_that_is_alive_but_stuck_is_named(start_ranks):
    stuck = harness({"timeout_s": TIMEOUT_S, "inject.rank": 1, "inject.delay_ms": 30_000})
    assert re.search(
        r"error: rank 1 on \S+ is alive", output_after_failure(start_ranks([stuck] * 3)[0], allowance_s=10)
    )


@pytest.mark.parametrize("absent", [0, 2])
def test_a_rank_that_never_starts_is_named(absent, start_ranks):
    for rank in filter(None, start_ranks([None if rank == absent else harness(IMPATIENT) for rank in range(3)])):
        assert f"rank {absent}" in output_after_failure(rank, allowance_s=3)


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_a_frozen_rank_under_mpirun_leaves_no_process(backend, start):
    launcher = start(mpirun(2) + harness(IMPATIENT | {"backend": backend}))
    wait_until(lambda: has_steps("out", 2))
    ranks = launcher.children()
    ranks[1].suspend()
    assert "silent" in output_after_failure(launcher)
    assert_gone(ranks)


@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_a_random_moment_leaves_no_hang_orphan_or_unreadable_result(seed, start):
    choice = random.Random(seed)
    settings = {
        "backend": ("gloo", "mpi")[seed % 2],
        "timeout_s": TIMEOUT_S,
        "train.epochs": choice.choice([8, 1000]),
        "checkpoint.every_epochs": 1,
    }
    launcher = start(mpirun(2) + harness(settings))
    wait_until(lambda: len(launcher.children()) == 2)
    ranks = launcher.children()
    time.sleep(choice.uniform(0, 1.8))
    victim, number = choice.choice(
        [(ranks[0], signal.SIGKILL), (ranks[1], signal.SIGKILL), (launcher, signal.SIGKILL), (launcher, signal.SIGINT)]
    )
    if victim.is_running():
        victim.send_signal(number)
    launcher.communicate(timeout=TIMEOUT_S + 15)
    assert_gone(ranks)
    # A journal is made a moment before its first record.
    if any(path.stat().st_size > 16 for path in Path().rglob("*.lsj")) or list(Path().rglob("metrics_*.zip")):
        wait_until(lambda: analyze("runs", "out")[0]["status"] != "running", 10)  # A zombie's threads end after it.
        (row,) = analyze("runs", "out", "--strict")
        assert row["status"] == "incomplete" or row["epochs"] == settings["train.epochs"]
    if list(Path().rglob("checkpoint_*.ckpt")):
        with zipfile.ZipFile("out/checkpoint_{backend}-2.ckpt".format(**settings)) as checkpoint:
            steps = json.loads(checkpoint.read("checkpoint.json"))["position"]["step"] + 1
        longer = {"train.epochs": 1000, "train.max_steps": steps, "timeout_s": 60}
        assert list(train(2, settings | longer, "--resume", output="out").table()["step"]) == list(range(steps))
        assert not [*Path().rglob(".*.partial"), *Path().rglob("*.history")]


def test_ranks_that_differ_are_named_before_training(start_ranks):
    for change, message in [
        ({"seed": 2}, "seed is 2 there and 1"),
        ({"data.path": "nowhere"}, "'nowhere' does not exist"),
    ]:
        ranks = start_ranks([harness(), harness(), harness(change)])
        assert [rank.wait(60) for rank in ranks] == [2, 2, 2]
        output = ranks[0].stdout.read()
        assert "rank 2 on" in output
        assert message in output


def test_a_loss_that_is_not_finite_fails_the_run_with_its_step():
    done = run(*mpirun(2), *harness({"model": "mlp", "optimizer.learning_rate": 1e12}), status=1)
    assert done.stderr.count("error: the loss is not finite at step") == 1
    assert done.stdout.splitlines()[-1].startswith("The run failed: the loss is not finite")
    (row,) = analyze("runs", "out/metrics_gloo-2.zip")
    assert row["status"] == "failed"
    assert "at step" in row["error"]


def test_running_out_of_memory_gives_a_remedy_and_a_failed_run():
    large = {"model": "wrn-16-8", "train.batch_size": 4096, "data.synthetic_train_samples": 4096}
    words = harness(large | {"memory_limit_gb": 1000})  # Or the estimate would refuse it before it ran.
    assert "out of memory; lower train.batch_size" in run("prlimit", "--data=1500000000", *words, status=1).stderr
    assert analyze("runs", "out")[0]["status"] == "failed"


def test_an_unwritable_folder_fails_before_training():
    Path("file").touch()
    done = run(*mpirun(2), *harness(ENDLESS, "file/out"), status=2)
    assert "--output" in done.stderr


def test_a_full_disk_damages_no_earlier_result_or_checkpoint():
    need_namespaces()
    train(2, {"checkpoint.every_epochs": 1}, output="before")
    Path("small").mkdir()
    script = (
        'mount -t tmpfs -o size=1100k none small && cp before/* small && { "$@"; echo "status $?"; cp -r small after; }'
    )
    words = [
        *mpirun(2),
        "harness",
        "--config",
        "resnet.yaml",
        "--output",
        "small",
        "--resume",
        *flags({"checkpoint.every_epochs": 1, "train.epochs": 3}),
    ]
    done = run("unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *words)
    assert "status 1" in done.stdout
    assert "No space left on device" in done.stderr
    for path in Path("before").iterdir():
        assert Path("after", path.name).read_bytes() == path.read_bytes()
    assert sorted(row["status"] for row in analyze("runs", "after", "--strict"))[0] == "complete"
