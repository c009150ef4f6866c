"""The recorder on loops that are not the plain one. Each must give the losses that it gives without the recorder."""

from pathlib import Path

import numpy as np
import pytest

from jobs.launching import HERE, python, recorder
from support.programs import Archive, analyze

STEPS = 10
PAUSE_S = 0.03


def net_bytes(width):
    return 4 * (17 * width + (width + 1) * width + width + 1)


def recorded(*habit, workers=1, warnings=()):
    plain = python(HERE / "habits.py", *habit, workers=workers)
    ended = python(*recorder(), HERE / "habits.py", *habit, workers=workers)
    assert ended.losses == plain.losses
    assert not ended.warnings
    archive = Archive(*Path("out").iterdir())
    assert (archive.manifest["status"], set(archive.manifest["warnings"])) == ("complete", set(warnings))
    return archive


def pauses_in(seconds):
    """How many pauses a typical step spent there."""
    return round(np.median(seconds) / PAUSE_S)


def step_seconds(archive, rank=0):
    steps = archive.table(rank=rank)
    return sum(steps[phase["column"]] for phase in archive.worker(rank)["schema"]["phases"])


def calls_in(archive, step, rank=0):
    calls = archive.table("collectives", rank)
    return {name: values[calls["step"] == step] for name, values in calls.items()}


def test_steps_tile_the_time_and_describe_the_job():
    archive = recorded("plain")
    steps = archive.table()
    assert steps["step"].tolist() == list(range(STEPS))
    assert steps["warmup"].tolist() == [1] * 3 + [0] * 7
    assert np.diff(steps["start_s"]) == pytest.approx(step_seconds(archive)[:-1], rel=1e-4)
    assert steps["learning_rate"] == pytest.approx(0.01)
    assert all(steps[phase].min() > 0 for phase in ("batch_load", "fwd_pass", "backprop", "opt_step"))
    config = archive.manifest["config"]
    assert [config[key] for key in ("model", "train.batch_size", "train.accumulate")] == ["Net", 4, 1]
    assert archive.events("setup")[0]["gradient_bytes"] == net_bytes(16)


def test_a_script_that_ran_alone_is_not_predicted_to_communicate_for_free():
    archive = recorded("plain")
    (row,) = analyze("predict", "out", "--workers", 2, "--bandwidth-gbps", 1e-6, "--latency-us", 0)
    assert row["step_s"] == pytest.approx(archive.events("setup")[0]["gradient_bytes"] * 8e-3, rel=0.03)


@pytest.mark.timed
def test_evaluations_between_epochs_are_kept_apart():
    archive = recorded("epochs_with_evaluation")
    steps, tests = archive.table(), archive.events("evaluation")
    assert steps["epoch"].tolist() == [1] * 5 + [2] * 5
    assert steps["samples"].tolist() == [4, 4, 4, 4, 3] * 2
    assert [(test["step"], test["own_samples"]) for test in tests] == [(0, 6), (5, 6), (10, 6)]
    assert all(test["seconds"] > 3 * PAUSE_S for test in tests)
    assert tests[-1]["seconds"] < 1, "what the script does after its last evaluation is no part of that"
    assert (steps["fwd_pass"] + steps["other"])[1:].max() < 3 * PAUSE_S
    rows = [row for row in analyze("epochs", "out") if row["mode"] == "test"]
    assert rows[-1]["duration_s"] > 0 and rows[-1]["samples"] is None


@pytest.mark.timed
@pytest.mark.parametrize(
    ("habit", "samples", "warnings"), [("no_loader", 4, ["loader_unseen"]), ("evaluation_within_accumulation", 8, [])]
)
def test_an_evaluation_is_cut_out_wherever_it_lies(habit, samples, warnings):
    archive = recorded(habit, warnings=warnings)
    assert archive.table()["samples"].tolist() == [samples] * STEPS
    (test,) = archive.events("evaluation")
    assert (test["step"], test["own_samples"]) == (5, 6) and test["seconds"] > 3 * PAUSE_S
    assert step_seconds(archive)[3:].max() < 2 * PAUSE_S


@pytest.mark.timed
@pytest.mark.parametrize(
    ("habit", "phase"), [("teacher", "fwd_pass"), ("closure", "fwd_pass"), ("scaled_and_clipped", "opt_step")]
)
def test_a_pause_lands_in_its_phase_and_no_step_is_lost(habit, phase):
    archive = recorded(habit)
    steps = archive.table()
    assert steps["samples"].tolist() == [4] * STEPS
    assert np.median(steps[phase]) >= PAUSE_S > np.median(step_seconds(archive) - steps[phase])
    assert not archive.events("evaluation")


@pytest.mark.parametrize(
    ("habit", "warnings"),
    [
        (["two_optimizers", "loader"], []),
        (["two_optimizers", "list"], ["loader_unseen"]),
        (["no_optimizer"], ["optimizer_unseen"]),
        (["compiled", "model"], []),
        (["compiled", "step"], ["forward_unseen"]),
        (["exported"], []),
        (["evaluation_with_gradients"], ["evaluation_unseen"]),
        (["forks"], []),
    ],
    ids=lambda words: "-".join(words),
)
def test_each_batch_is_one_step(habit, warnings):
    assert recorded(*habit, warnings=warnings).table()["samples"].tolist() == [4] * STEPS


@pytest.mark.timed
def test_a_script_names_phases_metrics_and_work():
    archive = recorded("annotated", warnings=["undeclared_phase"])
    assert 'record.declare_phase("late")' in archive.manifest["warnings"]["undeclared_phase"]
    assert archive.table()["loss"].tolist() == list(range(STEPS))
    assert archive.table()["other"][7] >= PAUSE_S
    assert max(analyze("shares", "out"), key=lambda row: row["share"])["phase"] == "read & decode"
    (row,) = analyze("runs", "out")
    assert (row["final_accuracy"], row["final_loss"]) == (0.75, 2)
    assert row["samples_per_s"] == pytest.approx(6 / step_seconds(archive)[3:].mean(), rel=1e-4)
    assert row["tokens_per_s"] == pytest.approx(100 * row["samples_per_s"])
    assert archive.events("evaluation")[0]["seconds"] >= PAUSE_S


@pytest.mark.parametrize(("sync", "all_reduces"), [("no_sync", 1), ("always", 3)])
def test_accumulation_with_three_ranks(sync, all_reduces):
    """With three, multiplying by 1/N and dividing by N round differently, so a comm hook would show."""
    archive = recorded("accumulating", sync, workers=3)
    assert archive.table()["samples"].tolist() == [12] * STEPS
    assert calls_in(archive, 5)["bytes"].tolist() == [net_bytes(16)] * all_reduces
    assert archive.table()["sent_bytes"][5] == pytest.approx(all_reduces * net_bytes(16) * 4 / 3)
    assert archive.manifest["config"]["train.accumulate"] == 3


@pytest.mark.timed
@pytest.mark.parametrize("hook", ["fp16", "builtin", "powersgd"])
def test_a_comm_hook_stays_and_its_own_bytes_are_booked(hook):
    archive = recorded("hooked", hook, workers=2)
    sizes = calls_in(archive, 5)["bytes"]
    if hook == "powersgd":
        assert len(sizes) == 3 and sizes.sum() < net_bytes(64) / 4
    else:
        assert sizes.tolist() == [net_bytes(64) / 2]
    assert pauses_in(archive.table()["collective"]) >= 1 > pauses_in(archive.table()["backprop"])


@pytest.mark.timed
def test_buffers_buckets_and_the_scripts_own_all_reduce():
    archive = recorded("buffers_and_buckets", workers=2)
    calls = calls_in(archive, 5)
    assert calls["op"][0] == 3 and calls["bytes"][0] == 2 * 64 * 4 + 8
    assert calls["end_s"][0] - calls["start_s"][0] > PAUSE_S / 2, "the slow rank is waited for in the broadcast"
    assert len(calls["bytes"]) > 4 and calls["bytes"][-1] == 4
    assert calls["bytes"][1:-2].sum() == net_bytes(64) + 4 * 2 * 64  # The last but one is of unused parameters.
    steps = archive.table()
    assert (steps["collective"] <= steps["agg"] + 1e-6).all() and pauses_in(steps["fwd_pass"]) == 0


@pytest.mark.timed
def test_reentrant_checkpointing_is_not_taken_for_the_end_of_the_backward_pass():
    archive = recorded("reentrant", workers=2)
    steps = archive.table()
    assert np.median(steps["backprop"]) >= PAUSE_S > np.median(steps["agg"])
    assert calls_in(archive, 5)["hidden"][0] > 0


def test_ddp_under_torch_compile():
    archive = recorded("compiled", "ddp", workers=2)
    assert archive.table()["samples"].tolist() == [4] * STEPS
    assert calls_in(archive, 4)["op"].tolist() == [3, 0]


def test_an_evaluation_on_one_rank_is_warned_of():
    recorded("first_rank_evaluates", workers=2, warnings=["uneven_evaluation"])
    assert all(row["wait_s"] is not None for row in analyze("workers", "out"))


def test_the_reduction_of_the_norm_is_seen_when_sharded_gradients_are_clipped():
    calls = recorded("sharded_and_clipped", workers=2).table("collectives")
    assert set(calls["step"][calls["op"] == 0]) == set(calls["step"])


@pytest.mark.timed
def test_a_sub_group_an_asynchronous_call_and_a_send():
    archive = recorded("own_collectives", workers=2)
    calls = calls_in(archive, 5)
    # A message just before a step's work belongs to that step, as a pipeline's first receive does.
    assert [calls[name].tolist() for name in ("op", "bytes", "group")] == [[5, 0], [2000, 4000], [0, 1]]
    assert archive.worker(0)["schema"]["groups"][1]["ranks"] == [0, 1]
    fast, slow = analyze("workers", "out")
    assert fast["wait_s"] > PAUSE_S / 2 > slow["wait_s"]
