import json
import zipfile
from pathlib import Path

import pytest

from support.programs import PHASES, analyze, run, train


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    settings = {
        "train.epochs": 3,
        "cost_per_hour": 2,
        "aggregation.method": "overlap",
        "aggregation.bucket_mb": 0.05,
        "data.synthetic_test_samples": 50,
    }
    return train(2, settings, output=tmp_path_factory.mktemp("run"))


def test_mlbenchs_members_follow_its_scripts_rules_and_give_the_same_total(archive):
    theirs = {name: data for name, data in archive.members.items() if name.startswith(("result_", "official"))}
    assert {name for name in theirs if "global_cum_" in name} == {
        f"result_global_cum_{phase} @ 0.json" for phase in [*PHASES, "CumulativeTrainTimeEpoch"]
    }
    for metric, length in (("train_loss", 18), ("val_loss", 3)):
        assert [len(json.loads(theirs[f"result_{metric} @ {rank}.json"])) for rank in (0, 1)] == [length] * 2
    with zipfile.ZipFile("metrics_gloo-2.zip", "w") as copy:
        for name, data in theirs.items():
            copy.writestr(name, data)
    (row,) = analyze("runs", "metrics_gloo-2.zip")
    assert row["source"] == "mlbench"
    assert row["total_s"] == pytest.approx(sum(archive.table()[phase].sum() for phase in PHASES), rel=1e-5)
    assert row["final_accuracy"] == pytest.approx(analyze("runs", archive.path)[0]["final_accuracy"])


def test_a_dawnbench_run_reads_back_to_the_same_epochs(archive):
    run("analyzer", "export", archive.path, "--to", "dawnbench-run", "--output", "theirs")
    for ours, theirs in zip(analyze("epochs", archive.path), analyze("epochs", "theirs"), strict=True):
        for column in ("epoch", "samples", "accuracy", "duration_s", "throughput", "batch_throughput", "elapsed_s"):
            assert theirs[column] == pytest.approx(ours[column], rel=1e-3), column
    assert len(analyze("runs", archive.path, "theirs", "--where", "batch_size=4", "--where", "model=preact8")) == 2


def test_an_entry_reads_back_to_the_same_time_cost_and_warnings(archive):
    run("analyzer", "export", archive.path, "--to", "dawnbench-entry", "--output", "entry.tsv")
    (ours,), (theirs,) = (analyze("runs", path, "--target", 1) for path in (archive.path, "entry.tsv"))
    assert ours["time_to_target_s"] > 0
    for column in ("time_to_target_s", "cost_usd", "final_accuracy"):
        assert theirs[column] == pytest.approx(ours[column])
    assert "synthetic" in theirs["warnings"]


def test_a_fairchem_report_reads_back_unchanged(archive):
    run("analyzer", "export", archive.path, "--to", "fairchem", "--output", "report.json")
    changes = analyze("compare", "report.json", "--baseline", archive.path)["measurements"]
    assert [len(changes[kind]) for kind in ("unchanged", "added", "removed", "increased", "decreased")] == [
        10 * 3 * 6,
        0,
        0,
        0,
        0,
    ]
    steady = [value for rank in (0, 1) for value in archive.table(rank=rank)["backprop"][3:]]
    assert json.loads(Path("report.json").read_text())["measurements"]["backprop"]["wall_time_sec"][
        "mean"
    ] == pytest.approx(sum(steady) / 30, rel=1e-5)


def test_mllog_lines(archive):
    run("analyzer", "export", archive.path, "--to", "mllog", "--output", "run.log")
    lines = [json.loads(line.removeprefix(":::MLLOG ")) for line in Path("run.log").read_text().splitlines()]
    epoch = ["epoch_start", "epoch_stop", "eval_start", "eval_stop", "eval_accuracy"]
    assert [line["key"] for line in lines] == [
        "init_start",
        "init_stop",
        "run_start",
        "train_samples",
        "eval_samples",
        *epoch * 3,
        "run_stop",
    ]
    assert [line["time_ms"] for line in lines] == sorted(line["time_ms"] for line in lines)
    assert lines[-2]["value"] == archive.events("evaluation")[-1]["top1"] / 50
    assert (lines[-2]["metadata"], lines[-1]["metadata"]) == ({"epoch_num": 3}, {"status": "success"})


def test_an_export_never_replaces_its_source(archive):
    assert (
        "one of the results"
        in run("analyzer", "export", archive.path, "--to", "fairchem", "--output", archive.path, status=2).stderr
    )


def test_a_trace_keeps_perfettos_rules(archive):
    run("analyzer", "trace", archive.path, "--output", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    tracks = {(event["pid"], event["tid"]): [] for event in events if event["name"] == "thread_name"}
    for event in events:
        if event["ph"] == "X":
            tracks[event["pid"], event["tid"]].append(event)
    assert (
        sorted(len(slices) for slices in tracks.values())
        == [len(archive.table("collectives")["step"])] * 2 + [18 * 9] * 2
    )
    for slices in tracks.values():
        assert all(event["dur"] >= 0 and event["ts"] >= 0 for event in slices)
        assert all(
            one["ts"] + one["dur"] <= following["ts"] for one, following in zip(slices, slices[1:], strict=False)
        )
