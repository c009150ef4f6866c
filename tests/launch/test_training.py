import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest

from support.programs import ENDLESS, PHASES, analyze, harness, has_steps, mpirun, run, train, wait_until

BACKENDS = ["gloo", "mpi"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_replicas_end_identical_and_a_seed_repeats_exactly(backend):
    first, again, other = (
        train(3, {"backend": backend, "model": "resnet20", "seed": seed}, output="out") for seed in (1, 1, 2)
    )
    assert len(first.fingerprints()) == 1
    assert first.fingerprints() == again.fingerprints() != other.fingerprints()
    assert np.array_equal(first.losses(), again.losses())
    assert [str(archive.path) for archive in (first, again)] == [
        f"out/metrics_{backend}-3.zip",
        f"out/2/metrics_{backend}-3.zip",
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_worker_counts_reach_the_same_weights_at_one_global_batch(backend):
    settings = {
        "backend": backend,
        "train.scaling": "strong",
        "train.batch_size": 10,
        "train.freeze_norm": True,
        "save_weights": True,
    }
    one, *others = (train(workers, settings).flat_weights() for workers in (1, 2, 4))
    untrained = train(1, settings | {"optimizer.learning_rate": 0}).flat_weights()
    assert np.abs(one - untrained).max() > 1e-2
    for weights in others:
        np.testing.assert_allclose(weights, one, atol=2e-5)


def test_accumulation_equals_a_larger_batch():
    settings = {"model": "mlp", "save_weights": True}
    whole = train(2, settings | {"train.batch_size": 8})
    halves = train(2, settings | {"train.accumulate": 2, "aggregation.method": "overlap"})
    np.testing.assert_allclose(halves.flat_weights(), whole.flat_weights(), atol=1e-6)


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.timed
def test_a_delay_shows_in_its_phase_and_phases_sum_to_the_wall_time(phase):
    archive = train(
        2,
        {
            "model": "mlp",
            "backend": BACKENDS[PHASES.index(phase) % 2],
            "inject.rank": 1,
            "inject.phase": phase,
            "inject.delay_ms": 150,
        },
    )
    steps = archive.table(rank=1)
    assert steps[phase].min() >= 0.15
    assert max(PHASES, key=lambda name: np.median(steps[name])) == phase
    for rank in archive.ranks:
        total = sum(archive.table(rank=rank)[name].sum() for name in PHASES)
        assert total == pytest.approx(archive.events("train", rank)[0]["wall_s"], rel=0.01)
    assert "injected" in archive.manifest["warnings"]


@pytest.mark.exhaustive
def test_the_shipped_config_learns_with_eight_workers_and_says_nothing_else():
    done = run("mpirun", "-n", 8, "harness", "--config", "resnet.yaml", "--set", "device=cpu")
    assert all(re.match(r"resnet20 on synthetic: 8 workers|epoch \d", line) for line in done.stderr.splitlines())
    assert all(phase in done.stdout for phase in PHASES)
    assert "warning: synthetic" in done.stdout
    (row,) = analyze("runs", "results/resnet/metrics_gloo-8.zip")
    assert row["final_accuracy"] > 0.25
    assert ("oversubscribed" in row["warnings"]) == (len(os.sched_getaffinity(0)) < 8)


@pytest.mark.parametrize("workers", [1, 3, 7])
def test_every_test_image_counts_once(workers):
    archive = train(
        workers, {"model": "mlp", "data.synthetic_test_samples": 10_000, "data.synthetic_train_samples": 61}
    )
    assert sum(archive.events("evaluation", rank)[0]["own_samples"] for rank in archive.ranks) == 10_000
    assert archive.events("evaluation")[0]["samples"] == 10_000
    assert {len(archive.table(rank=rank)["step"]) for rank in archive.ranks} == {61 // (4 * workers)}


def test_norm_statistics_are_the_mean_over_ranks():
    settings = {"train.scaling": "strong", "train.batch_size": 48, "save_weights": True}
    one, two = (train(workers, settings).weights()["2.norm.running_mean"] for workers in (1, 2))
    np.testing.assert_allclose(two, one, atol=1e-6)


def test_the_archive_records_the_environment_without_secrets(monkeypatch):
    monkeypatch.setenv("SECRET_TOKEN", "hunter2")
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    archive = train(2, {"train.warmup_steps": 99})
    (start,) = archive.events("start", 1)
    assert start["config"]["backend"] == "gloo"
    assert {"commit", "libtorch", "cpu", "threads", "affinity", "load", "interface"} <= set(start["environment"])
    assert start["environment"]["variables"]["OMP_WAIT_POLICY"] == "PASSIVE"
    assert start["environment"]["flush_denormals"]
    assert not any(b"hunter2" in member for member in archive.members.values())
    assert archive.events("finish")[0]["peak_memory_bytes"] > 1e7
    assert archive.table()["cpu_backprop"].min() > 0
    assert "no_steady_steps" in run("analyzer", "shares", archive.path).stdout


@pytest.mark.parametrize("backend", BACKENDS)
def test_ranks_on_one_host_listen_on_loopback_only(backend, start):
    launcher = start(mpirun(2) + harness(ENDLESS | {"backend": backend}))
    wait_until(lambda: has_steps("out", 2))
    listening = [
        socket.laddr.ip
        for rank in launcher.children()
        for socket in rank.net_connections()
        if socket.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}


@pytest.mark.timed
def test_a_terminal_gets_one_line_with_the_rate_and_the_time_left():
    reader, terminal = pty.openpty()
    subprocess.run(
        harness({"inject.delay_ms": 100}),
        stderr=terminal,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    assert re.search(rb"\r\x1b\[Kepoch 1 .* samples/s .* left", os.read(reader, 65536))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "train.epoch=1"], "did you mean 'train.epochs'"),
        (["--set", "model=resnet21"], "did you mean 'resnet20'"),
        (["--set", "aggregation.method=top-k"], "did you mean 'topk'"),
        (["--confg", "x"], "--config"),
        (["--data", "nowhere"], "'nowhere' does not exist"),
        (["--set", "precision=tf32"], "only on GPUs"),
        (["--set", "backend=nccl"], "nccl needs GPUs"),
        (["--set", "inject.rank=3"], "ranks count from 0"),
        (["--set", "train.batch_size=100"], "the training set has 48"),
        (["--resume"], "nothing to resume"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_leaves_nothing(words, message, tmp_path):
    done = run(*mpirun(3), *harness(), *words, status=2)
    assert done.stderr.count("error:") == 1
    assert message in done.stderr
    assert not list(tmp_path.rglob("metrics_*"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32(precision):
    exact, mixed = (
        train(2, {"model": "mlp", "precision": each, "optimizer.learning_rate": 0.002}) for each in ("fp32", precision)
    )
    assert len(mixed.fingerprints()) == 1
    assert not np.array_equal(mixed.losses(), exact.losses())
    np.testing.assert_allclose(mixed.losses(), exact.losses(), rtol=0.03)


def test_a_goal_stops_the_run_and_has_a_time_and_a_cost():
    archive = train(
        2,
        {
            "train.epochs": 50,
            "train.target_accuracy": 30,
            "cost_per_hour": 3600,
            "checkpoint.every_epochs": 1,
            "train.batch_size": 16,
            "data.synthetic_train_samples": 512,
            "data.synthetic_test_samples": 100,
        },
    )
    (row,) = analyze("runs", archive.path)
    accuracies = [event["top1"] for event in archive.events("evaluation")]
    assert accuracies[-1] >= 30 > max(accuracies[:-1], default=0)
    assert row["time_to_target_s"] == pytest.approx(row["total_s"]) == row["cost_usd"]
    assert min(row["setup_s"], row["evaluation_s"], row["checkpoint_s"]) > 0


def test_every_shipped_config_loads_and_every_key_is_listed():
    for row in json.loads(run("harness", "--list", "configs", "--format", "json").stdout):
        assert (
            f'name: "{row["name"].removesuffix(".yaml")}"'
            in run("harness", "--config", row["name"], "--print-config").stdout
        )
    listed = {row["name"] for row in json.loads(run("harness", "--list", "keys", "--format", "json").stdout)}
    assert set(train(1).manifest["config"]) <= listed


def test_several_threads_repeat_exactly_and_agree_with_one():
    settings = {"model": "resnet20", "train.batch_size": 16, "train.max_steps": 2}
    one, first, second = (train(1, settings | {"threads": threads}) for threads in (1, 2, 2))
    assert first.fingerprints() == second.fingerprints()
    assert first.losses() == pytest.approx(one.losses(), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "warned"),
    [({}, True), ({"train.freeze_norm": "true"}, False), ({"model": "mlp"}, False), ({"train.scaling": "weak"}, False)],
)
def test_strong_scaling_says_when_batch_norm_makes_the_worker_count_matter(settings, warned):
    train(2, {"train.scaling": "strong", "train.max_steps": 5} | settings, output="out")
    assert ("batch norm uses each worker's own part" in run("analyzer", "runs", "out").stdout) == warned
