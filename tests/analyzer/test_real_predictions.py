"""Predictions of other people's clusters, judged on measurements that took no part in them."""

import statistics
from pathlib import Path

import pytest

from benchmarks.predictions import collective_cases, step_table_cases
from support.programs import analyze, run

TRANSFORMER = "mlbench/wmt17-transformer-all-reduce"


def check(cases, most_error, most_width):
    assert len(cases) > 100
    assert statistics.median(abs(case.error) for case in cases) < most_error
    assert statistics.mean(case.within for case in cases) >= 0.85
    assert statistics.median(case.high / case.low for case in cases) < most_width


@pytest.mark.parametrize(("model", "most_width"), [("bert", 1.4), ("cifar10", 1.7), ("imagenet", 1.5)])
def test_step_tables_of_four_hosts_predict_sixteen(real_data, model, most_width):
    check(step_table_cases(real_data, model), 0.08, most_width)


def test_two_hosts_mislead_and_the_interval_allows_for_it(real_data):
    cases = step_table_cases(real_data, "bert", "--where", "hosts=1,2")
    assert statistics.mean(case.within for case in cases) >= 0.8


def test_nccl_tests_on_32_gpus_predict_2048(real_data):
    series = collective_cases(real_data, Path())
    assert len(series) == 2
    for cases in series.values():
        check(cases, 0.15, 4)


def test_a_fixed_global_batch_is_seen_in_the_optimizers_time(real_data):
    rows = analyze("predict", real_data / TRANSFORMER, "--where", "workers=1,2,4", "--workers", "8,16")
    for row, measured_s in zip(rows, (4343, 4153), strict=True):
        assert row["epoch_s"] == pytest.approx(measured_s, rel=0.15)
        assert row["epoch_s_low"] < measured_s < row["epoch_s_high"]


def test_a_job_that_has_levelled_off_stays_level(real_data):
    assert analyze("predict", real_data / TRANSFORMER, "--workers", 64)[0]["speedup"] == pytest.approx(3, rel=0.15)


def test_runs_without_a_communication_phase_are_refused_for_that_reason(real_data):
    folder = real_data / "mlbench/logistic-regression-unpacked"
    text = run("analyzer", "predict", folder, "--where", "workers=1,2,4", "--held-out").stdout
    assert "its communication was not timed apart" in text
    assert "matches no row" not in text


def test_a_real_trace_that_names_no_hosts_is_reproduced(real_data):
    words = ["--workers", 8, "--workers-per-host", 8, "--bandwidth-gbps", 100, "--latency-us", 10]
    (row,) = analyze("predict", real_data / "misjudged/mi300-1-of-8", *words)
    assert row["step_s"] == pytest.approx(0.0188, rel=0.05)


def test_noise_widens_the_interval_and_is_no_reason_to_refuse(real_data):
    assert (
        statistics.mean(case.within for case in step_table_cases(real_data, "noisy-cloud", folder="misjudged")) >= 0.8
    )
