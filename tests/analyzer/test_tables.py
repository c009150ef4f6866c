import csv
import io
import json
import statistics
from pathlib import Path

import pytest

from benchmarks.constructed import PHASE_S, Constructed
from support.programs import ROOT, analyze, run

STEP_S = sum(PHASE_S.values())


def write(folder, workers, **options):
    return Constructed(workers, **{"noise": 0} | options).write(Path(folder))


def test_speedup_without_a_goal_is_of_steady_throughput():
    write("a", 1, steps=80)
    write("a", 4, steps=20, transfer_s=STEP_S / 4)
    _, row = analyze("speedup", "a")
    assert (row["basis"], row["samples_per_s"]) == ("throughput", pytest.approx(128 / (1.25 * STEP_S)))
    assert [row[key] for key in ("speedup", "throughput_speedup", "compute_speedup", "efficiency")] == pytest.approx(
        [3.2, 3.2, 4, 0.8], rel=1e-3
    )
    assert analyze("speedup", "a", "--baseline-workers", 4)[0]["speedup"] == pytest.approx(1 / 3.2, rel=1e-3)
    assert analyze("speedup", "a", "--where", "workers=4")[0]["speedup"] == row["speedup"]


def test_a_goal_is_compared_by_time_and_a_missed_one_has_no_speedup():
    goal = {"config": {"train.target_accuracy": 70}, "transfer_s": 0}
    write("a", 1, steps=80, accuracies=(0.5, 0.7), **goal)
    write("a", 2, steps=60, accuracies=(0.4, 0.6, 0.8), **goal)
    write("a", 4, steps=30, accuracies=(0.4, 0.5, 0.6), **goal)
    _, reached, missed = analyze("speedup", "a")
    assert (reached["basis"], reached["speedup"]) == ("time_to_target", pytest.approx(80 / 60))
    assert (missed["basis"], missed["speedup"], missed["throughput_speedup"]) == ("goal_missed", None, pytest.approx(4))


def test_repeats_give_a_median_and_its_spread_and_copies_count_once():
    write("a", 1)
    for seed, slowdown in enumerate((1, 1.25, 2)):
        write(f"a/{seed}", 2, seed=seed, slowdown=slowdown, transfer_s=0)
    Path("a/metrics_gloo-2 (1).zip").write_bytes(Path("a/0/metrics_gloo-2.zip").read_bytes())
    _, row = analyze("speedup", "a")
    assert [row[key] for key in ("repeats", "speedup", "speedup_min", "speedup_max")] == pytest.approx([3, 1.6, 1, 2])


@pytest.mark.parametrize(
    "change",
    [{"model": "mlp"}, {"train.batch_size": 64}, {"precision": "bf16"}, {"kernels": "tuned"}, {"device": "cuda"}],
)
def test_different_workloads_are_never_divided_and_get_a_column(change):
    write("a", 1)
    write("a", 2, config=change)
    (row,) = (row for row in analyze("speedup", "a") if row["workers"] == 2)
    assert row["speedup"] is None
    assert change.items() <= row.items()


def test_shares_narrow_and_regroup():
    write("a", 2)
    assert sum(row["share"] for row in analyze("shares", "a")) == pytest.approx(1)
    assert [row["share"] for row in analyze("shares", "a", "--phases", "fwd_pass,backprop")] == pytest.approx(
        [1 / 3, 2 / 3]
    )
    custom = ["--custom-compute", '{"comp_metrics": "Metrics"}', "--custom-comm", '{"batch_load": "Fetch"}']
    (plain,), (regrouped,) = analyze("speedup", "a"), analyze("speedup", "a", *custom)
    assert regrouped["compute_s"] - plain["compute_s"] == pytest.approx(60 * PHASE_S["comp_metrics"])
    assert regrouped["comm_s"] - plain["comm_s"] == pytest.approx(60 * PHASE_S["batch_load"])
    assert analyze("shares", "a", *custom)[0]["label"] == "Fetch"
    assert "did you mean 'backprop'" in run("analyzer", "shares", "a", "--phases", "backprob", status=2).stderr


@pytest.mark.parametrize("command", ["runs", "speedup", "shares", "epochs", "workers", "explain"])
def test_every_table_has_every_format_and_its_warnings(command):
    for workers in (1, 2):
        write("a", workers, warnings={"oversubscribed": "too many"})
    done = run("analyzer", command, "a", "--format", "csv")
    assert [list(row) for row in csv.DictReader(io.StringIO(done.stdout))] == [
        list(row) for row in analyze(command, "a")
    ]
    assert "warning: oversubscribed: too many" in done.stderr
    assert "warning: oversubscribed: too many" in run("analyzer", command, "a").stdout
    assert "\n| ---" in run("analyzer", command, "a", "--format", "markdown").stdout


def test_runs_sort_and_filter_by_any_column():
    for workers in (1, 2, 16):
        write("a", workers, memory_mb=100 - workers)
    assert [row["workers"] for row in analyze("runs", "a", "--sort", "peak_memory_mb")] == [16, 2, 1]
    assert [row["workers"] for row in analyze("runs", "a", "--sort=-workers", "--where", "workers=1,16")] == [16, 1]
    assert statistics.mean(row["flops_per_s"] / row["samples_per_s"] for row in analyze("runs", "a")) == pytest.approx(
        3 * 8e7
    )
    assert analyze("runs", "a", "--where", "backend=mpi") == []
    assert "did you mean 'backend'" in run("analyzer", "runs", "a", "--where", "bakend=mpi", status=2).stderr


def test_users_text_stays_text():
    for name in ("=1+1", "a|b <i>\x1b[2J"):
        write(name[0], 1, config={"name": name, "model": name})
    cells = {row["name"] for row in csv.DictReader(io.StringIO(run("analyzer", "runs", ".", "--format", "csv").stdout))}
    assert "'=1+1" in cells
    assert "a\\|b &#60;i>" in run("analyzer", "runs", ".", "--format", "markdown").stdout
    assert "\x1b" not in run("analyzer", "runs", ".").stdout


@pytest.mark.parametrize("version", [1, 2])
def test_archives_and_journals_of_each_format_still_open(version):
    folder = ROOT / f"tests/fixtures/format-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    for command, rows in expected.items():
        # The links of these archives have no rating and no peer.
        found = analyze(command, folder, "--strict", status=None if command == "links" else 0)
        assert [{key: row[key] for key in wanted} for row, wanted in zip(found, rows, strict=True)] == [
            pytest.approx(row) for row in rows
        ]


def test_the_reference_results_open():
    rows = analyze("runs", ROOT / "results/reference", "--strict")
    assert {row["status"] for row in rows} == {"complete"}
    assert any(row["time_to_target_s"] and row["final_accuracy"] >= 0.7 for row in rows)


def test_a_warning_names_only_the_runs_that_have_its_message():
    for seed, text in enumerate(["often", "often", "b", "c", "d", "e"]):
        write(f"a/{seed}", 1, seed=seed, warnings={"odd": text})
    lines = run("analyzer", "runs", "a", "--format", "csv").stderr.splitlines()
    assert [line.replace("/metrics_gloo-1.zip", "") for line in lines] == [
        "warning: odd: often [a/0, a/1]",
        "warning: odd: b [a/2]",
        "warning: odd: c [a/3]",
        "warning: odd: more runs have this warning, with other details [a/4, a/5]",
    ]


def test_a_baseline_with_other_threads_is_flagged_in_the_row():
    write("a", 1, config={"threads": 2})
    write("a", 2)
    assert {row["workers"]: row["baseline_differs"] for row in analyze("speedup", "a")} == {1: None, 2: "threads"}


def test_long_times_read_without_an_exponent():
    write("a", 1, slowdown=1000)
    write("a", 2, slowdown=2000, transfer_s=0)
    assert "took 3.33 h where ideal scaling gives 1.67 h" in run("analyzer", "explain", "a").stdout
