"""The analyzer on made-up sharded and language runs. tests/launch/test_sharded_figures.py has measured ones."""

import json
from pathlib import Path

import pytest

from support import speech_job
from support.programs import analyze, page_data, run
from support.sharded_job import BACKWARD_S, BATCH, BLOCK_S, BLOCKS, FORWARD_FLOPS, LENGTH, LOAD_S, STEPS, UPDATE_S
from support.sharded_job import ShardedJob as Job

ALONE_S = LOAD_S + BLOCKS * BLOCK_S + BACKWARD_S + UPDATE_S
EXPOSED_S = 2 * Job.transfer_s  # The first gather and the reduction. The blocks hide the other gathers.
H100 = "NVIDIA H100 80GB HBM3"


def near(value):
    return pytest.approx(value, rel=1e-3, abs=1e-6)


def causes_a_step(folder, steps=STEPS):
    return {row["cause"]: row["seconds"] / steps for row in analyze("explain", folder)}


def test_only_the_gathers_that_hold_up_a_pass_count_and_a_late_rank_makes_the_others_wait():
    Job(1, "none").write("a")
    Job(4, late_s={2: 0.02}).write("a")
    rows = analyze("workers", "a", "--where", "workers=4")
    assert [row["transfer_s"] for row in rows] == near([EXPOSED_S] * 4)
    assert [row["wait_s"] for row in rows] == near([0.02, 0.02, 0, 0.02])
    assert [(row["rank"], row["slow_phase"]) for row in rows if row["straggler"]] == [(2, "load")]
    causes = causes_a_step("a")
    assert [causes[name] for name in ("transfer", "waiting_straggler", "residual")] == near([EXPOSED_S, 0.015, 0])


def test_one_slow_rank_of_two_is_not_blamed_on_the_phase_that_it_is_slow_in():
    Job(1, "none").write("a")
    Job(2, late_s={0: 0.001, 1: 0.02}).write("a")
    said = run("analyzer", "explain", "a").stdout
    assert "is a straggler: rank 1 takes 19.0 ms" in said and "extra time under data loading" in said
    for text in (said, run("analyzer", "workers", "a").stdout):
        assert "Check that rank's share of the data" in text and "run without it" not in text


def test_ranks_that_sit_out_different_gathers_wait_for_the_network_and_not_for_each_other():
    """Each gather takes 10 ms on both ranks, and one of the two has a block that hides it."""
    Job(2, transfer_s=0.01, blocks_s={0: [0.01, 0, 0.005, 0], 1: [0, 0.01, 0.005, 0]}).write("a")
    rows = analyze("workers", "a")
    assert [(row["transfer_s"], row["wait_s"]) for row in rows] == [near((0.035, 0))] * 2


def test_waiting_for_another_groups_transfer_is_the_networks_doing():
    """The third rank has nobody to gather with, and then waits for the pair."""
    for workers in (1, 3):
        speech_job.SpeechJob(workers).write(Path("a"))
    transfer_s = causes_a_step("a", speech_job.STEPS)["transfer"]
    assert transfer_s == pytest.approx(speech_job.GATHER_S + speech_job.SYNC_S, rel=0.02)


def test_a_gpu_that_waits_for_gathers_is_not_taken_for_one_that_waits_for_its_host():
    Job(2, transfer_s=0.02, host_lead_s=0.03, config={"device": "cuda"}).write("a")
    assert analyze("runs", "a")[0]["warnings"] == ""
    assert [row["bound_by"] for row in analyze("workers", "a")] == ["gpu"] * 2


@pytest.mark.parametrize(
    ("job", "advice"),
    [
        (Job(8, hosts=2), "sharding.group_size 4 to keep the gathers within a host, sharding.mode optimizer if"),
        (Job(8, hosts=2, config={"sharding.group_size": 4}), "Try sharding.mode optimizer if the parameters fit"),
        (Job(2, "optimizer"), "(aggregation.overlap), bf16 aggregation, or a larger batch; `analyzer predict`"),
        (Job(2, "optimizer", config={"aggregation.method": "bf16", "aggregation.overlap": True}), "Try a larger"),
    ],
)
def test_the_advice_fits_a_sharded_run(job, advice):
    Job(1, "none").write("a")
    job.write("a")
    text = run("analyzer", "explain", "a").stdout
    assert advice in text
    assert "powersgd" not in text


def test_sharded_runs_are_set_against_the_plain_one_and_told_apart():
    Job(1, "none").write("a/none")
    Job(1, late_s={0: 0.01}).write("a/full")
    Job(4).write("a/full")
    Job(4, transfer_s=0.001, config={"sharding.group_size": 2}).write("a/pairs")
    rows = {(row["sharding.mode"], row["sharding.group_size"], row["workers"]): row for row in analyze("speedup", "a")}
    assert {case: row["speedup"] for case, row in rows.items()} == near(
        {
            ("none", None, 1): 1,
            ("full", None, 1): ALONE_S / (ALONE_S + 0.01),
            ("full", None, 4): 4 * ALONE_S / (ALONE_S + EXPOSED_S),
            ("full", 2, 4): 4 * ALONE_S / (ALONE_S + EXPOSED_S / 2),
        }
    )
    assert [row["workers"] for row in analyze("runs", "a", "--where", "sharding.mode=none")] == [1]
    assert "gpt2 with 4 workers (full sharding, shard group size 2) took" in run("analyzer", "explain", "a").stdout
    run("analyzer", "report", "a", "--output", "report.html")
    assert {
        (row["sharding"], row["shard_group_size"], row["workers"]) for row in page_data("report.html")["runs"]
    } == set(rows)
    for command in ("speedup", "explain"):
        assert "sharded too" not in run("analyzer", command, "a").stdout
        assert "a baseline that is sharded too" in run("analyzer", command, "a/full").stdout


def test_a_prediction_replays_the_gathers_of_a_job_without_a_plan():
    path = Job(4, hosts=4).write("a")
    (row,) = analyze("predict", "a", "--workers", 4)
    assert row["step_s"] == pytest.approx(analyze("runs", path)[0]["step_s"], rel=0.05)
    assert row["sharding.mode"] == "full"


@pytest.mark.parametrize(
    ("gpus", "config", "tflops"),
    [
        (((H100, "a"), (H100, "b")), {}, 2 * 989.4),
        (((H100, "a"), (H100, "b")), {"precision": "tf32"}, 2 * 494.7),
        (((H100, "a"), (H100, "a")), {"precision": "fp32"}, 66.9),
        ((("NVIDIA GB200", "a"), ("NVIDIA GB300", "b")), {}, 2 * 2500),
        ((("NVIDIA B300 SXM6 AC", "a"), ("NVIDIA B300", "b")), {}, 2 * 2250),
        (((H100, "a"), ("NVIDIA H100 PCIe", "b")), {}, 989.4 + 756),
        (((H100, "a"), (f"{H100} MIG 1g.10gb", "b")), {}, None),
        ((("Tesla T4", "a"), ("Tesla T4", "b")), {}, None),
        (((H100, "a"), (H100, "b")), {"peak_tflops": 500}, 1000),
        ((), {"peak_tflops": 20}, 40),
        ((), {}, None),
    ],
)
def test_mfu_is_given_only_where_the_peak_is_known(gpus, config, tflops):
    Job(2, gpus=gpus, config=config).write("a")
    (row,) = analyze("runs", "a")
    rate = 2 * BATCH / (ALONE_S + EXPOSED_S)
    assert row["mfu"] == (tflops and near(3 * FORWARD_FLOPS * rate / (1e12 * tflops)))
    assert (row["tokens_per_s"], row["final_loss"]) == near((rate * LENGTH, 2))
    assert (row["training_memory_mb"], row["memory_estimate_mb"]) == (800, 700)


def test_a_peak_that_the_run_exceeds_is_doubted():
    Job(2, config={"peak_tflops": 0.9894}).write("a")
    assert "mfu is above 100%" in run("analyzer", "runs", "a").stdout


def test_a_goal_within_an_epoch_is_timed_explained_drawn_and_exported():
    Job(1, "none", losses={10: 3, 20: 2.5, 30: 1.9, 40: 1.8}, goal=2).write("a")
    Job(2, losses={10: 3, 20: 1.9, 30: 2.1, 40: 1.7}, goal=2).write("a")
    together_s = 20 * (ALONE_S + EXPOSED_S)
    assert [row["time_to_target_s"] for row in analyze("runs", "a")] == near([30 * ALONE_S, together_s])
    row = analyze("speedup", "a")[1]
    assert (row["speedup"], row["epochs_to_target"], row["final_loss"]) == near((30 * ALONE_S / together_s, 0.5, 1.7))
    causes = causes_a_step("a", 1)
    assert [causes[name] for name in ("transfer", "extra_epochs", "residual")] == near([20 * EXPOSED_S, 5 * ALONE_S, 0])
    rows = analyze("epochs", "a", "--where", "workers=2")
    assert [(row["mode"][:2], row["step"]) for row in rows] == [
        *[("te", step) for step in (10, 20, 30)],
        ("tr", None),
        ("te", 40),
    ]

    run("analyzer", "export", "a", "--where", "workers=2", "--to", "mllog", "--output", "run.log")
    lines = [json.loads(line.partition(" ")[2]) for line in Path("run.log").read_text().splitlines()]
    assert [line["metadata"]["epoch_num"] for line in lines if line["key"] == "eval_accuracy"] == [0.25, 0.5, 0.75, 1]
    assert [line["key"] for line in lines if line["key"].startswith("epoch")] == ["epoch_start", "epoch_stop"]

    run("analyzer", "report", "a", "--output", "report.html")
    (gallery,) = page_data("report.html")["galleries"]
    (chart,) = (chart for chart in gallery["charts"] if chart["name"] == "loss_by_epoch")
    assert [point["epoch"] for point in chart["spec"]["data"]["values"]] == [0.25, 0.5, 0.75, 1] * 2


def test_a_resharded_run_has_no_time_to_its_goal_and_has_not_missed_it():
    Job(1, "none", goal=2.5).write("a")
    Job(2, goal=2.5).write("a")
    Job(2, goal=2.5, resharded=True, config={"cost_per_hour": 10}).write("a/later")
    (row,) = analyze("runs", "a/later")
    assert (row["time_to_target_s"], row["cost_usd"], row["stage"]) == (None, None, "goal met")
    bases = {row["resharded"]: row["basis"] for row in analyze("speedup", "a")}
    assert bases == {None: "time_to_target", True: "throughput"}
    assert (
        "misses the goal"
        not in run(
            "analyzer", "compare", "a/later", "--baseline", "a/metrics_nccl-2.zip", "--gate", 5, status=None
        ).stdout
    )
    refusal = run("analyzer", "export", "a/later", "--to", "mllog", "--output", "run.log", status=2)
    assert "lacks the earlier training" in refusal.stderr
