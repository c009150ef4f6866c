"""The gate and the predictions, on a job with two communication phases, sub-groups and an error rate for its metric."""

from pathlib import Path

import pytest

from support.programs import analyze, run
from support.speech_job import GATHER_S, SYNC_S, WORK_S, SpeechJob


def compare(status, seeds=3, **change):
    for seed in range(seeds):
        SpeechJob(2, seed=seed).write(Path(f"old/{seed}"))
        SpeechJob(2, seed=10 + seed, **change).write(Path(f"new/{seed}"))
    (case,) = analyze("compare", "new", "--baseline", "old", "--gate", 5, status=status)["cases"]
    return case


def test_a_worse_headline_metric_is_named_with_its_values():
    case = compare(3, error_rates=(0.3, 0.2, 0.16))
    assert case["reason"] == "word error rate rose by 10.0 points, beyond the spread between seeds"
    assert (case["headline_metric"], case["headline_judged"]) == ("wer", True)
    assert (case["headline"], case["baseline_headline"]) == pytest.approx((0.16, 0.06))
    assert (case["accuracy"], case["accuracy_judged"]) == (None, False)


def test_one_seed_leaves_the_headline_metric_unjudged():
    assert compare(4, seeds=1, error_rates=(0.3, 0.2, 0.16))["headline_judged"] is False
    shown = run("analyzer", "compare", "new", "--baseline", "old", "--gate", 5, status=4).stdout
    assert "so word error rate is not judged" in shown


def test_a_slow_rank_is_blamed_rather_than_the_waiting_in_either_communication_phase():
    assert compare(3, delays_s={(1, "fetch"): 0.02})["phase"] == "fetch"


@pytest.mark.parametrize("only", [[], ["--measurement", "step"]])
def test_the_total_of_the_measurements_counts_a_step_once(only):
    SpeechJob(2).write(Path("old"))
    SpeechJob(2, seed=2).write(Path("new"))
    result = analyze("compare", "new", "--baseline", "old", "--stat", "mean", "--metric", "wall_time_sec", *only)
    (total,) = result["measurements"]["total_changes"]
    assert total["value"] == pytest.approx(sum(WORK_S.values()) + GATHER_S + SYNC_S, rel=0.01)


def test_a_sub_group_keeps_its_size_in_a_prediction():
    SpeechJob(4, stride=7).write(Path("a"))
    scenario = ["predict", "a", "--workers", 64, "--workers-per-host", 1, "--bandwidth-gbps", 1, "--latency-us", 0]
    (row,) = analyze(*scenario)
    megabyte_s = 8e6 / 1e9
    gather_s, all_reduce_s = megabyte_s / 2, 2 * 63 / 64 * megabyte_s
    assert row["step_s"] == pytest.approx(sum(WORK_S.values()) + gather_s + all_reduce_s, rel=0.01)
    assert "sub-groups, which are taken to keep their size" in run("analyzer", *scenario).stdout
