"""Which runs are set against each other, on constructed archives. tests/launch/test_nightly.py has measured ones."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.constructed import Constructed
from support.nights import Nights, date_of, left_out
from support.programs import ROOT, analyze, run

MIDNIGHT_S = 86_400 * 20_000


@pytest.fixture
def nights():
    return Nights()


def verdicts(result):
    return {row["case"]: row.get("verdict") for row in result["cases"]}


def dates(*days):
    return [date_of(day) for day in days]


@pytest.mark.parametrize("way", ["parent", "symlink", "copy", "absolute", "twice", "archives alone"])
def test_no_run_is_its_own_baseline_however_it_is_reached(way):
    day = ROOT / "tests/fixtures/format-1-sweep"
    shutil.copytree(day, "all/day")
    Path("link").symlink_to("all")
    shutil.copytree(day, "bare", ignore=shutil.ignore_patterns("*.json"))
    baseline = {
        "parent": ["all"],
        "symlink": ["link"],
        "copy": [day],
        "absolute": [Path("all/day/../day").absolute()],
        "twice": ["all", "--baseline", "bare"],
        "archives alone": ["bare"],
    }[way]
    for gate in (["--gate", 10], []):
        done = run("analyzer", "compare", "all/day", "--baseline", *baseline, *gate, status=2)
        assert "there is no baseline" in done.stderr


def test_a_copy_of_another_tools_run_is_no_baseline_and_no_repeat(real_data):
    source = real_data / "mlbench/cifar10-resnet20-all-reduce/metrics_nccl-2.zip"
    for copy in ("a/metrics_nccl-2.zip", "a/metrics_nccl-2 (1).zip", "b/metrics_nccl-2.zip"):
        Path(copy).parent.mkdir(exist_ok=True)
        shutil.copy(source, copy)
    assert [row["repeats"] for row in analyze("speedup", "a")] == [1]
    assert "there is no baseline" in run("analyzer", "compare", "a", "--baseline", "b", "--gate", 5, status=2).stderr


def test_later_nights_and_other_suites_are_no_baseline(nights):
    nights.run([1, 2, 3])
    nights.run([4, 5, 6], slowdown=2)
    nights.run([6], ["added"])
    Nights("nightly/monthly", "monthly").run([2], ["a", "other"], slowdown=9)
    _, result = nights.gate(4, status=3)
    assert (verdicts(result), result["cases"][0]["baseline_dates"]) == ({"a": "regression"}, dates(1, 2, 3))
    assert (left_out(result, "later date"), left_out(result, "another suite")) == (dates(5, 6), dates(2))
    assert "there is no baseline" in nights.gate(1, status=2)[1]
    backwards = analyze("compare", f"nightly/{date_of(1)}", "--baseline", f"nightly/{date_of(4)}")
    assert backwards["cases"][0]["throughput_change"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("key", "older"),
    [
        ("train.batch_size", {"config": {"train.batch_size": 4096}}),
        ("train.accumulate", {"config": {"train.accumulate": 8}}),
        ("precision", {"config": {"precision": "bf16"}}),
        ("data.image_size", {"config": {"data.image_size": 224}}),
        ("workers", {"workers": 2}),
        ("kernels", {"config": {"kernels": "tuned"}}),
        ("threads", {"config": {"threads": 4}}),
        ("optimizer.name", {"config": {"optimizer.name": "adam"}}),
        ("aggregation.method", {"config": {"aggregation.method": "topk"}}),
        ("a.later_key", {"config": {"a.later_key": 1}}),
        ("machine", {"environment": {"cpu": "Slow CPU"}}),
        ("debug", {"warnings": {"debug": "a debug build"}}),
        ("inject.delay_ms", {"config": {"inject.delay_ms": 900}}),
    ],
)
def test_unlike_nights_are_left_out_and_named(key, older, nights):
    nights.run([1, 2, 3, 5], slowdown=10, **older)
    nights.run([4])
    nights.run([6], slowdown=4)
    _, result = nights.gate(6, status=3)
    assert result["gate"]["change"] == pytest.approx(3, rel=0.01)
    assert left_out(result, key) == dates(1, 2, 3, 5)
    assert key in run("analyzer", "compare", f"nightly/{date_of(6)}", "--baseline", "nightly").stdout


def test_without_a_valid_baseline_a_case_is_never_passed(nights):
    nights.run([1, 2], ["same", "resized"])
    nights.run([1, 2], ["mended"], status="failed")
    nights.run([3], ["same", "mended"])
    nights.run([3], ["resized"], config={"train.batch_size": 8}, slowdown=0.5)
    nights.run([3], ["added"], config={"model": "mlp"})
    _, result = nights.gate(3, status=4)
    assert verdicts(result) == {"same": "pass", "resized": "inconclusive", "mended": "inconclusive", "added": None}
    words = ["analyzer", "compare", f"nightly/{date_of(3)}", "--baseline", "nightly", "--gate", 10]
    assert "1 of 2 cases judged" in run(*words, "--where", "case=same,added").stdout


def test_two_configs_are_compared_on_purpose_and_the_difference_is_named():
    Nights("a").run([1], config={"optimizer.name": "sgd"}, repeats=3)
    Nights("b").run([1], config={"optimizer.name": "adam"}, repeats=3)
    done = run("analyzer", "compare", "b", "--baseline", "a", "--gate", 10, "--json")
    assert json.loads(done.stdout)["cases"][0]["baseline_differs"] == "optimizer.name"
    assert "optimizer.name adam against sgd" in done.stderr


@pytest.mark.parametrize("first", ["failed", "incomplete", "killed", "other settings"])
def test_only_the_last_attempt_counts_in_every_command(first, nights):
    nights.run([1, 2])
    if first == "killed":
        nights.interrupt(3, "a")
    elif first == "other settings":
        nights.run([3], repeats=3, slowdown=5, config={"threads": 9})
    else:
        nights.launch(3, "a", status=first)
    nights.run([3, 4])
    for day in (3, 4):
        _, result = nights.gate(day, status=0)
        assert (verdicts(result), left_out(result, "superseded")) == ({"a": "pass"}, dates(3))
    assert [row["repeats"] for row in analyze("speedup", "nightly")] == [8]
    for command in (["speedup"], ["explain"], ["history", "--date", date_of(3)]):
        assert "the case was run again" in run("analyzer", *command, "nightly").stdout
    assert [row for row in analyze("history", "nightly", "--date", date_of(3)) if row["section"] == "failing"] == []
    assert {row["case"] for row in analyze("runs", "nightly")} == {"a"}


@pytest.mark.parametrize(("fate", "status"), [("failed", 3), ("incomplete", 4)])
def test_a_repeat_that_did_not_finish_and_was_not_run_again_keeps_the_case_from_passing(fate, status, nights):
    nights.run([1, 2])
    nights.launch(3, "a", 3, status=fate)
    nights.run([3])
    assert "it broke" in nights.gate(3, status=status)[1]["gate"]["reason"]
    assert [row["case"] for row in analyze("history", "nightly") if row["section"] == "newly_failing"] == ["a"]


def test_a_launch_by_hand_is_superseded_by_its_retry():
    for seed in range(3):
        Constructed(1, seed=seed).write(Path("old", str(seed)))
        Constructed(1, seed=seed, unix_s=1.8e9 + 100).write(Path("new", str(seed)))
    Constructed(1, seed=1, unix_s=1.8e9 + 50, status="failed").write(Path("new"))
    assert analyze("compare", "new", "--baseline", "old", "--gate", 10)["verdict"] == "pass"
    Constructed(1, seed=1, unix_s=1.8e9 + 200, status="failed").write(Path("new"))
    assert analyze("compare", "new", "--baseline", "old", "--gate", 10, status=3)["verdict"] == "regression"


def test_a_removed_case_is_missing_once_and_then_retired(nights):
    nights.run([1, 2], ["a", "b"])
    nights.run([3, 4])
    assert verdicts(nights.gate(3, status=3)[1]) == {"a": "pass", "b": "regression"}
    _, result = nights.gate(4, status=0)
    assert (verdicts(result), left_out(result, "retired")) == ({"a": "pass"}, dates(1, 2))


def test_a_renamed_case_keeps_its_baseline(nights):
    nights.run([1, 2])
    nights.run([3], ["b"], slowdown=2)
    _, result = nights.gate(3, status=3)
    assert [(row["case"], row["baseline_launches"]) for row in result["cases"]] == [("b", 4)]


def test_a_targets_good_dates_do_not_hide_its_last(nights):
    Nights("accepted").run([1], repeats=3)
    nights.run(range(2, 20))
    nights.run([20], slowdown=1.3)
    result = analyze("compare", "nightly", "--baseline", "accepted", "--gate", 10, status=4)
    assert "on the target's latest date" in result["gate"]["reason"]


def test_launches_minutes_apart_are_one_date_across_midnight():
    for seed, minute in enumerate((-4, -2, 1, 3)):
        Constructed(1, seed=seed, unix_s=MIDNIGHT_S + 60 * minute).write(Path("old", str(seed)))
        Constructed(1, seed=seed, unix_s=MIDNIGHT_S + 9e5 + seed).write(Path("new", str(seed)))
    (row,) = analyze("compare", "new", "--baseline", "old", "--gate", 10)["cases"]
    assert (row["design"], row["baseline_dates"]) == ("sequential", ["2024-10-03"])
    assert {row["date"] for row in analyze("history", "old")} == {"2024-10-03"}


def test_a_row_has_one_estimator(nights):
    for day, slowdowns in enumerate([(1, 1, 3), (1.1,), (0.9, 1), (1.1, 1.1, 0.7)], 1):
        for repeat, slowdown in enumerate(slowdowns, 1):
            nights.launch(day, "a", repeat, slowdown=slowdown)
    (row,) = nights.gate(4)[1]["cases"]
    assert row["step_s"] / row["baseline_step_s"] == pytest.approx(1 + row["change"])
    assert 1 + row["throughput_change"] == pytest.approx(1 / (1 + row["change"]))
    plain = analyze("compare", f"nightly/{date_of(4)}", "--baseline", "nightly")
    assert plain["cases"][0]["throughput_change"] == row["throughput_change"]


def test_history_names_a_change_of_settings_but_not_a_new_commit(nights):
    nights.run([1])
    nights.run([2], environment={"commit": "b"})
    nights.run([3], config={"train.batch_size": 8})
    rates = [row for row in analyze("history", "nightly") if row["section"] == "throughput"]
    assert [row["changed"] for row in rates] == [None, None, "train.batch_size"]
    for day in (1, 2):
        Constructed(1, unix_s=MIDNIGHT_S + 86_400 * day, environment={"commit": str(day)}).write(Path(f"own/{day}"))
    assert not any(row["section"].startswith("newly") for row in analyze("history", "own"))


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer.name": "adam"},
        {"optimizer.momentum": 0.5},
        {"augment.cutout": 8},
        {"train.label_smoothing": 0.1},
        {"inject.delay_ms": 5},
        {"a.later_key": True},
    ],
)
def test_a_setting_that_changes_a_steps_work_is_flagged_until_a_like_baseline_exists(change):
    Constructed(1).write(Path("a"))
    Constructed(2, config=change).write(Path("a"))
    for command in ("speedup", "explain"):
        (row,) = {row["baseline_differs"] for row in analyze(command, "a", "--where", "workers=2")}
        assert row.split() == list(change)
        assert "not from the workers alone" in run("analyzer", command, "a").stdout
    Constructed(1, unix_s=1e9, config=change | {"train.epochs": 9, "tags": ["x"]}).write(Path("a/2"))
    assert analyze("speedup", "a", "--where", "workers=2")[0]["baseline_differs"] is None


@pytest.mark.parametrize(("goal", "flagged"), [({}, None), ({"train.target_accuracy": 40}, "optimizer.learning_rate")])
def test_the_learning_rate_matters_only_to_a_time_to_the_goal(goal, flagged):
    for workers in (1, 2):
        Constructed(workers, config=goal | {"optimizer.learning_rate": workers}).write(Path())
    assert analyze("speedup", ".")[1]["baseline_differs"] == flagged


def test_a_key_that_an_older_archive_lacks_parts_it_only_from_runs_that_set_the_key():
    Constructed(1).write(Path("old"))
    Constructed(1, seed=2, config={"data.image_size": None, "a.later_key": None}).write(Path("new"))
    Constructed(2, config={"data.image_size": 64}).write(Path("new"))
    rows = {row["workers"]: row for row in analyze("speedup", ".")}
    assert (rows[1]["repeats"], rows[2]["speedup"], rows[2]["data.image_size"]) == (2, None, 64)
    assert "with 1 worker differs in data.image_size" in run("analyzer", "speedup", ".").stdout


def test_predictions_name_a_mix_of_optimizers():
    for workers, name in ((1, "sgd"), (2, "adam"), (4, "adam")):
        Constructed(workers, config={"optimizer.name": name}).write(Path())
    words = ["analyzer", "predict", ".", "--workers", 8]
    assert "mix runs that differ in optimizer.name" in run(*words).stdout
    assert "mix runs" not in run(*words, "--where", "optimizer.name=adam").stdout


def test_wide_characters_in_a_cases_name_keep_the_columns_straight(nights):
    nights.run([1], ["基线", "abcd"], repeats=1, noise=0)
    wide, plain = (
        next(line for line in run("analyzer", "history", "nightly").stdout.splitlines() if line.startswith(name))
        for name in ("基线", "abcd")
    )
    assert wide.removeprefix("基线") == plain.removeprefix("abcd")


@pytest.mark.parametrize("date", ["01/03/2026", "2026-3-1", "1 Mar 2026"])
def test_a_record_whose_date_would_sort_wrongly_is_refused(date, nights):
    nights.launch(1, "a")
    nights.edit_record(1, "a", 1, date=date)
    assert f"its date '{date}' is not a date like" in run("analyzer", "history", "nightly", "--strict", status=2).stderr
