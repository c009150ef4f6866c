"""`analyzer choose`, and the advice that builds on it, on constructed runs whose right answers are known."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.constructed import Constructed
from support.programs import analyze, run

GOAL = {"train.target_accuracy": 80}


def launch(method, slowdowns=(1, 1.01, 0.99), workers=2, folder=".", **options):
    for seed, slowdown in enumerate(slowdowns):
        config = options.get("config", {}) | {"aggregation.method": method}
        usual = {"steps": 12, "noise": 0, "transfer_s": 0, "seed": seed, "unix_s": 1.8e9 + 60 * seed}
        Constructed(workers, slowdown=slowdown, **usual | options | {"config": config}).write(
            Path(folder, f"{method}-{len(config)}-{seed}")
        )


def answer(command="choose", *more):
    return run("analyzer", command, ".", *more).stdout.partition("\n\n")[0]


def test_cases_are_ranked_against_the_plain_one_without_a_one_worker_run():
    launch("allreduce")
    launch("fp16", (0.5, 0.505, 0.495))
    launch("overlap", (1.005, 0.99, 1))
    launch("topk", (2, 2.02, 1.98))
    rows = analyze("choose", ".")
    assert [(row["aggregation.method"], row["verdict"], row["chosen"]) for row in rows] == [
        ("fp16", "faster", True),
        ("overlap", "no clear difference", False),
        ("allreduce", "reference", False),
        ("topk", "slower", False),
    ]
    assert [row["relative"] for row in rows] == pytest.approx([2, 1, 1, 0.5], rel=0.005)
    assert 1.9 < rows[0]["relative_low"] < 2 < rows[0]["relative_high"] < 2.1
    assert answer().startswith("With 2 workers, choose fp16 aggregation: it is 2.0 times as fast as plain all-reduce")
    assert analyze("choose", ".", "--where", "aggregation=fp16")[0]["relative"] == pytest.approx(2)


def test_one_launch_of_each_decides_only_a_large_difference():
    launch("allreduce", (1,))
    launch("fp16", (0.9,))
    assert "there is no clear difference between fp16 aggregation and plain all-reduce" in answer()
    assert "launch each case three times" in answer()
    launch("powersgd", (0.6,))
    assert "choose powersgd aggregation" in answer()


def test_every_case_that_ties_with_the_plain_one_is_named():
    launch("allreduce")
    launch("fp16", (0.99, 1.01, 0.98))
    launch("overlap", (1.005, 0.99, 1.01))
    launch("topk", (2, 2.02, 1.98))
    said = " ".join(answer().split())
    assert "there is no clear difference between fp16 aggregation and plain all-reduce" in said
    assert "There is also no clear difference between plain all-reduce and overlap aggregation." in said
    assert "topk" not in said


def test_equal_cases_are_seldom_called_different():
    random = np.random.default_rng(7)
    for trial in range(40):
        for method in ("allreduce", "fp16", "overlap"):
            launch(method, random.lognormal(0, 0.08, 3), 1, f"trial-{trial}", config={"model": f"m{trial}"})
    wrong = {row["model"] for row in analyze("choose", ".") if row["verdict"] in ("faster", "slower")}
    assert len(wrong) <= 4


@pytest.mark.parametrize(
    ("accuracies", "goal_verdict", "decision"),
    [
        ((0.1, 0.2, 0.3, 0.4), "goal missed", "keep plain all-reduce: topk aggregation has faster steps, but missed"),
        ((0.1, 0.2, 0.3, 0.9), "later", "keep plain all-reduce: topk aggregation has faster steps, but did not"),
        ((0.9, 0.9, 0.9, 0.9), "sooner", "choose topk aggregation: it reaches the goal 2.0 times as fast"),
    ],
)
def test_speed_is_kept_apart_from_the_time_to_the_goal(accuracies, goal_verdict, decision):
    launch("allreduce", config=GOAL, accuracies=(0.9,) * 4)
    launch("topk", (0.5, 0.505, 0.495), config=GOAL, accuracies=accuracies)
    topk, _ = analyze("choose", ".")
    assert (topk["verdict"], topk["goal_verdict"]) == ("faster", goal_verdict)
    assert decision in answer()


def test_a_lossy_method_is_not_chosen_because_the_plain_one_missed_the_goal_too():
    launch("allreduce", config=GOAL, accuracies=(0.79,))
    launch("powersgd", (0.5, 0.505, 0.495), config=GOAL, accuracies=(0.1,))
    assert "keep plain all-reduce: powersgd aggregation has faster steps, but missed the goal" in answer()
    assert "plain all-reduce reached the goal in 0 of 3 launches" in answer()


def test_a_case_that_crashes_is_neither_chosen_nor_proposed():
    launch("allreduce", workers=1)
    launch("allreduce", transfer_s=1)
    launch("fp16", (1, 1), folder="crashed", status="failed")
    assert "Try overlap or powersgd" in answer("explain")
    assert "2 runs did not finish and are left out, among them resnet20 with 2 workers" in answer("speedup")
    launch("fp16", (1,))
    assert "fp16 aggregation has faster steps, but failed in 2 of 3 launches" in answer()
    assert "from 1 and 3 launches" in answer()


def test_other_workloads_and_worker_counts_are_never_divided():
    launch("allreduce")
    launch("allreduce", (0.5,), config={"precision": "bf16"})
    launch("fp16", (0.1,), workers=4)
    assert {row["relative"] for row in analyze("choose", ".")} == {1}
    assert answer().startswith("No two of these cases can be ranked: they differ in precision")


def test_repeats_that_ran_in_turn_are_warned_of():
    launch("allreduce")
    launch("fp16", unix_s=1.9e9)
    assert "leave out the machine's drift" in run("analyzer", "choose", ".").stdout


def test_advice_cites_what_was_measured_and_proposes_only_the_rest():
    launch("allreduce", workers=1)
    launch("allreduce", transfer_s=1)
    assert "Try overlap, fp16 or powersgd aggregation, or a larger batch" in answer("explain")
    launch("fp16", transfer_s=0.5)
    launch("allreduce", transfer_s=1, config={"train.batch_size": 64})
    said = answer("explain", "--where", "batch_size=32")
    assert "Try overlap or powersgd aggregation;" in said
    assert "These runs measured fp16 aggregation to be 1.8 times as fast as this case" in said
