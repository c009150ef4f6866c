"""Against other tools' real results, and what those tools compute from them."""

import json
import zipfile
from pathlib import Path

import pytest

from support.programs import analyze, run

CIFAR = "mlbench/cifar10-resnet20-all-reduce"


@pytest.mark.parametrize("name", [CIFAR, "mlbench/wmt17-transformer-all-reduce"])
def test_mlbenchs_tables(name, real_data):
    expected = json.loads((real_data / f"{name}.expected.json").read_text())
    speedups, runs, shares = (analyze(command, real_data / name) for command in ("speedup", "runs", "shares"))
    assert len(speedups) == len(expected)
    for case in expected:
        speedup, row, phases = (
            [row for row in table if (row["backend"], row["workers"]) == (case["backend"], case["workers"])]
            for table in (speedups, runs, shares)
        )
        for column in ("total_s", "compute_s", "speedup", "compute_speedup"):
            assert speedup[0][column] == pytest.approx(case[column], rel=1e-9)
        for column in ("epochs", "last_train_loss", "last_val_loss"):
            assert row[0][column] == pytest.approx(case[column], rel=1e-9)
        assert {phase["phase"]: phase["seconds"] for phase in phases} == pytest.approx(case["phases_s"], rel=1e-9)


def test_communication_that_was_not_timed_apart_is_never_zero(real_data):
    folder = real_data / "mlbench/logistic-regression-unpacked"
    assert [(row["seconds"], row["note"]) for row in analyze("shares", folder, "--where", "phase=agg")] == [
        (None, "unseparated")
    ] * 2
    assert [(row["backend"], row["workers"], row["comm_s"]) for row in analyze("speedup", folder)] == [
        (None, 1, None),
        (None, 2, None),
    ]


def test_mlbenchs_sweeps_are_not_merged_across_devices(real_data):
    rows = analyze("collectives", real_data / "mlbench/backend-benchmark")
    archives = (real_data / "mlbench/backend-benchmark").glob("*.zip")
    measured = sum(len(json.loads(zipfile.Path(path, "result_val_avg_time @ 0.json").read_text())) for path in archives)
    assert sum(row["samples"] for row in rows) == measured
    assert {row["device"] for row in rows} == {"cpu", "cuda"}
    assert all(row["busbw"] == pytest.approx(row["algbw"] * 2 * (row["workers"] - 1) / row["workers"]) for row in rows)
    assert {
        row["device"]
        for row in analyze("collectives", real_data / "mlbench/backend-benchmark", "--where", "device=cpu")
    } == {"cpu"}


def test_explain_sums_to_the_gap_and_sees_through_gloos_win(real_data):
    lone, many = analyze("speedup", real_data / CIFAR, "--where", "backend=nccl", "--where", "workers=1,16")
    causes = analyze("explain", real_data / CIFAR, "--where", "backend=nccl", "--where", "workers=16")
    assert sum(cause["seconds"] for cause in causes) == pytest.approx(many["total_s"] - lone["total_s"] / 16)
    text = run("analyzer", "explain", real_data / CIFAR).stdout
    assert "with 16 workers (gloo) beats nccl only because it took 14 epochs to nccl's 18" in text
    assert "cannot be told apart" in text


def test_predictions_for_8_and_16_workers_use_nothing_of_those_runs(real_data):
    few = [real_data / CIFAR / f"metrics_nccl-{workers}.zip" for workers in (1, 2, 4)]
    predicted = analyze("predict", *few, "--workers", "8,16")
    held_out = analyze(
        "predict", real_data / CIFAR, "--where", "backend=nccl", "--where", "workers=1,2,4", "--held-out"
    )[-2:]
    assert [row["epoch_s"] for row in predicted] == pytest.approx([row["predicted_s"] for row in held_out])
    assert [row["error"] for row in held_out] == pytest.approx([0.033, -0.124], abs=0.01)


def test_dawnbenchs_entries(real_data):
    expected = json.loads((real_data / "dawnbench/entries.expected.json").read_text())
    run("analyzer", "export", real_data / "dawnbench/entries", "--to", "dawnbench-entry", "--output", "again")
    for folder in (real_data / "dawnbench/entries", "again"):
        found = {
            row["name"]: {"seconds_to_94": row["time_to_target_s"], "cost_usd": row["cost_usd"]}
            for row in analyze("runs", folder)
        }
        assert found == {name: pytest.approx(figures) for name, figures in expected.items()}


def test_dawnbenchs_runs(real_data):
    expected = json.loads((real_data / "dawnbench/run.expected.json").read_text())
    run("analyzer", "export", real_data / "dawnbench/run", "--to", "dawnbench-run", "--output", "again")
    for folder in (real_data / "dawnbench/run", "again"):
        found = {(Path(row["run"]).name, row["mode"], row["epoch"]): row for row in analyze("epochs", folder)}
        assert len(found) == len(expected)
        for epoch in expected:
            row = found[Path(epoch["run"]).name, epoch["mode"], epoch["epoch"]]
            assert {key: row[key] for key in epoch} == pytest.approx(epoch | {"run": row["run"]}, rel=1e-9)
    (restarted,) = analyze("runs", real_data / "dawnbench", "--where", "learning_rate=0.002")
    assert (restarted["parameters"], restarted["config"]["learning_rate"], restarted["config"]["batch_size"]) == (
        272_474,
        [0.02, 0.002],
        32,
    )


def test_fairchems_comparison(real_data):
    folder = real_data / "fairchem"
    found = json.loads(
        run("analyzer", "compare", folder / "target.json", "--baseline", folder / "baseline.json", "--json").stdout
    )
    assert found == json.loads((folder / "compare.expected.json").read_text())
