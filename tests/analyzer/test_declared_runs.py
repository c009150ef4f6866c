"""A run with other phases, metrics and step numbers gets right answers from code that has never seen it."""

import json
import re
import zipfile
from pathlib import Path

import pytest

from support.programs import PHASES as OUR_PHASES
from support.programs import ROOT, analyze, page_data, run
from support.speech_job import BATCH, FIRST_STEP, GATHER_S, PHASES, STEPS, SYNC_S, WORK_S, SpeechJob

ALONE_S = sum(WORK_S.values())
TOGETHER_S = ALONE_S + GATHER_S + SYNC_S
NAMES = [phase["name"] for phase in PHASES]


def write(folder, workers, **options):
    return SpeechJob(workers, **options).write(Path(folder))


def near(value, share=0.02):
    return pytest.approx(value, rel=share)


def test_the_analyzer_does_not_know_these_names():
    files = [path for path in (ROOT / "harness").rglob("*.[chj][ps]*") if path.suffix != ".pyc"]
    sources = "".join(path.read_text() for path in files if path.stem != "flight_recorder")  # It has stack frames.
    assert [name for name in ("fetch", "encoder", "sync", "logging", "wer", "frames") if f'"{name}"' in sources] == []


def test_runs_and_epochs_give_its_metric_and_its_goal():
    write("a", 4, goal=0.1)
    (row,) = analyze("runs", "a", "--strict")
    assert (row["final_accuracy"], row["final_wer"], row["target"], row["stage"]) == (None, 0.06, 0.1, "goal met")
    assert row["samples_per_s"] == near(4 * BATCH / TOGETHER_S)
    assert row["time_to_target_s"] == near(2 / 3 * STEPS * TOGETHER_S)
    epochs = analyze("epochs", "a")
    assert [each["wer"] for each in epochs] == [0.5, 0.3, 0.5, 0.08, 0.5, 0.06]
    assert {(each["accuracy"], each["loss"]) for each in epochs} == {(None, None)}
    assert epochs[0]["batch_throughput"] == near(4 * BATCH / (TOGETHER_S - WORK_S["fetch"]))


def test_shares_follow_the_declared_phases_and_roles():
    write("a", 4)
    rows = analyze("shares", "a")
    assert [(row["phase"], row["group"] == "communication") for row in rows] == [
        (phase["name"], phase["role"] == "communication") for phase in PHASES
    ]
    assert [row["step_ms"] for row in rows] == near([4, 20, 2, 40, 10, 3, 1], 0.03)
    assert [row["share"] for row in analyze("shares", "a", "--phases", "encoder,gradients")] == near([1 / 3, 2 / 3])


def test_speedup_and_explain_account_for_its_time():
    write("a", 1)
    write("a", 4, delays_s={(2, "fetch"): 0.02})
    _, four = analyze("speedup", "a")
    assert four["speedup"] == near(4 * ALONE_S / (TOGETHER_S + 0.02))
    assert four["compute_speedup"] == near(4)
    causes = {row["cause"]: row["seconds"] / STEPS for row in analyze("explain", "a") if row["workers"] == 4}
    assert causes.pop("transfer") == near(GATHER_S + SYNC_S)
    assert causes.pop("data_loading") == near(0.02 / 4)
    assert causes.pop("waiting_straggler") == near(0.02 * 3 / 4, 0.05)
    assert max(map(abs, causes.values())) < 0.001, causes


def test_a_goal_on_its_metric_is_the_basis_of_a_speedup():
    write("a", 1, goal=0.1)
    write("a", 2, goal=0.1, error_rates=(0.09, 0.08, 0.06))
    write("a", 4, goal=0.1, error_rates=(0.3, 0.2, 0.15))
    _, two, four = analyze("speedup", "a")
    assert (two["basis"], two["speedup"]) == ("time_to_target", near(2 * ALONE_S / TOGETHER_S))
    assert (four["basis"], four["speedup"]) == ("goal_missed", None)


def test_explain_leaves_out_the_epochs_after_the_goal():
    write("a", 1, goal=0.1, error_rates=(0.09, 0.08, 0.06))
    write("a", 2, goal=0.1)
    rows = {row["cause"]: row for row in analyze("explain", "a")}
    epoch_s = STEPS / 3 * ALONE_S
    assert rows["transfer"]["ideal_s"] == near(epoch_s / 2)
    assert rows["transfer"]["total_s"] == near(2 * STEPS / 3 * TOGETHER_S)
    assert rows["extra_epochs"]["seconds"] == near(1.5 * epoch_s), "each of its two epochs has twice the samples"


def test_other_goals_are_other_cases_and_other_sample_lengths_other_workloads():
    write("a/1", 1, goal=0.1)
    write("a/2", 2, goal=0.1)
    write("a/3", 2, goal=0.5, seed=2)
    write("a/4", 4, goal=0.1, frames=750)
    rows = analyze("speedup", "a")
    assert [row["repeats"] for row in rows] == [1] * 4
    assert [row["speedup"] for row in rows if row["workers"] == 4] == [None]


def test_a_run_whose_metric_ends_not_finite_has_failed():
    for seed in range(3):
        write(f"old/{seed}", 2, seed=seed)
        write(f"new/{seed}", 2, seed=10 + seed, error_rates=(0.3, 0.06, None))
    assert {(row["status"], row["error"]) for row in analyze("runs", "new")} == {
        ("failed", "its word error rate is not finite at the last evaluation")
    }
    run("analyzer", "compare", "new", "--baseline", "old", "--gate", 5, status=3)


def test_a_target_accuracy_is_not_silently_ignored():
    write("a", 1, goal=0.1)
    assert "own_goal" in analyze("runs", "a", "--target", 30)[0]["warnings"]


def test_a_declared_workload_keeps_runs_from_being_divided():
    write("a", 1, vocabulary=100)
    write("a", 2)
    rows = {row["workers"]: row for row in analyze("speedup", "a")}
    assert (rows[2]["speedup"], rows[2]["workload.vocabulary"]) == (None, 5000)


@pytest.mark.parametrize("stride", [1, 7])
def test_a_straggler_is_traced_through_its_pair_and_the_world(stride):
    write("a", 4, stride=stride, delays_s={(2, "fetch"): 0.02})
    rows = analyze("workers", "a")
    assert [(row["rank"], row["slow_phase"]) for row in rows if row["straggler"]] == [(2, "fetch")]
    assert rows[2]["excess_ms"] == near(20)
    assert [row["transfer_s"] for row in rows] == near([GATHER_S + SYNC_S] * 4)
    assert [row["wait_s"] for row in rows] == pytest.approx([0.02, 0.02, 0, 0.02], abs=0.0005)


def test_the_trace_has_the_true_order_and_takes_steps_by_number():
    write("a", 2)
    run("analyzer", "trace", "a", "--first-step", FIRST_STEP + 5, "--steps", 1, "--output", "trace.json")
    slices = [each for each in json.loads(Path("trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    assert {each["args"]["step"] for each in slices} == {FIRST_STEP + 5}
    own = [each["name"] for each in slices if each["pid"] == 0]
    assert own == [*NAMES[:3], "encoder", *NAMES[3:], "all_gather", "all_reduce"]
    assert str(FIRST_STEP) in run("analyzer", "trace", "a", "--first-step", 9999, "--output", "t.json", status=2).stderr


@pytest.mark.parametrize(
    ("change", "status"),
    [({}, 0), ({"slowdown": 1.3}, 3), ({"error_rates": (0.3, 0.3, 0.3)}, 3), ({"error_rates": (0.3, 0.08, 0.01)}, 0)],
    ids=["same", "slower", "more errors", "fewer errors"],
)
def test_the_gate_knows_which_way_its_metric_is_better(change, status):
    for seed in range(4):
        write(f"old/{seed}", 2, seed=seed)
        write(f"new/{seed}", 2, seed=10 + seed, **change)
    run("analyzer", "compare", "new", "--baseline", "old", "--gate", 5, status=status)


def test_a_prediction_reproduces_the_run_that_it_was_fitted_on():
    write("a", 1)
    write("a", 2)
    rows = [row for row in analyze("predict", "a", "--workers", 2) if row["workers"] == 2]
    assert rows
    assert [row["step_s"] for row in rows] == near([TOGETHER_S] * len(rows), 0.1)


def test_the_report_and_the_figures_speak_of_its_phases_and_its_metric():
    write("a", 1, goal=0.1)
    write("a", 4, goal=0.1, delays_s={(2, "fetch"): 0.02})
    run("analyzer", "report", "a", "--output", "report.html")
    text = json.dumps(page_data("report.html")["galleries"])
    assert re.search(r"rank 2 on speech0 takes 20\.\d ms a step longer than the others in fetch", text)
    assert "word error rate" in text.lower()
    assert [name for name in OUR_PHASES if "_" in name and name in text] == []


def test_exports_hold_what_their_format_has_a_place_for():
    write("a", 2)
    run("analyzer", "export", "a", "--to", "fairchem", "--output", "f.json")
    assert list(json.loads(Path("f.json").read_text())["measurements"]) == [*NAMES, "step"]
    for name in ("dawnbench-run", "dawnbench-entry"):
        assert "accuracy" in run("analyzer", "export", "a", "--to", name, "--output", "d", status=2).stderr


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda worker: worker["schema"]["phases"].reverse(), "other phases or metrics"),
        (lambda worker: worker["schema"]["groups"][1].update(ranks=[0]), "lacks this rank"),
        (lambda worker: worker["totals"]["steady"].pop("fetch"), "lack the phase column 'fetch'"),
    ],
)
def test_a_rank_that_contradicts_the_run_is_refused(edit, message):
    with zipfile.ZipFile(write("a", 2)) as archive:
        archive.extractall("unpacked")
    summary = Path("unpacked/workers/1/worker.json")
    worker = json.loads(summary.read_text())
    edit(worker)
    summary.write_text(json.dumps(worker))
    assert message in run("analyzer", "runs", "unpacked", status=2).stderr
