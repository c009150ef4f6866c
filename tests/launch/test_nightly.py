"""The gate, the history and the speedups on measured runs. No assertion needs a quiet machine."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support.datasets import patterned_images, write_image_folders
from support.nights import Nights, date_of, left_out
from support.programs import ENDLESS, ROOT, SMALL, analyze, flags, has_steps, run, train, wait_until

QUICK = SMALL | {"model": "mlp", "train.warmup_steps": 2, "data.synthetic_train_samples": 24}
LARGE = {"train.batch_size": 4096, "data.synthetic_train_samples": 4096, "train.epochs": 3}
NORMAL_DATES = {date_of(day) for day in (3, 4, 5, 6)}
DELAYED = {"inject.delay_ms": 300}
SWEEP = [ROOT / "scripts/sweep", "--config", "resnet.yaml", "--output", "out", "--workers", 1]


def suite_command(folder, day, cases, *more):
    suite = folder.parent / "nightly.yaml"
    suite.write_text(json.dumps({"set": QUICK, "cases": [{"name": name, "set": own} for name, own in cases.items()]}))
    return [ROOT / "scripts/sweep", "--suite", suite, "--date", date_of(day), "--output", folder, *more]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Eight dates, all run within a minute or so."""
    folder = tmp_path_factory.mktemp("measured") / "nightly"
    plan = [{"a": LARGE}, {"a": LARGE}, {"a": {}, "gone": {"threads": 2}}, *[{"a": {}}] * 3, *[{"a": DELAYED}] * 2]
    for day, cases in enumerate(plan, 1):
        run(*suite_command(folder, day, cases))
    return folder


@pytest.fixture
def nights(measured):
    shutil.copytree(measured, "nightly")
    return Nights()


def test_the_only_night_has_no_baseline(measured):
    shutil.copytree(measured / date_of(3), Path("nightly", date_of(3)))
    Path("nightly/latest").symlink_to(date_of(3))
    shutil.copytree(measured / date_of(3), "nightly/backup")
    assert "there is no baseline" in Nights().gate(3, status=2)[1]


def test_nights_of_another_batch_size_are_left_out_and_the_suites_dates_count(nights):
    _, result = nights.gate(7)
    (row,) = result["cases"]
    assert left_out(result, "train.batch_size 4096 against 4") == [date_of(1), date_of(2)]
    assert (row["design"], row["baseline_dates"]) == ("drift", sorted(set(row["baseline_dates"]) & NORMAL_DATES))
    assert row["change"] > 1
    assert (row["verdict"] != "pass", row["phase"]) == (True, "fwd_pass")
    assert 1 + row["throughput_change"] == pytest.approx(1 / (1 + row["change"]))
    assert "different workloads" in nights.gate(3, status=4)[1]["gate"]["reason"]


def test_a_removed_case_is_missing_on_the_next_date_only(nights):
    assert [row["reason"] for row in nights.gate(4, status=3)[1]["cases"] if row["case"] == "gone x1"] == [
        "it is missing in the target"
    ]
    assert [row["case"] for row in nights.gate(5)[1]["cases"]] == ["a x1"]


@pytest.mark.exhaustive
def test_a_bad_night_stays_out_of_the_next_ones_baseline(nights):
    def baseline(*words):
        (row,) = nights.gate(*words)[1]["cases"]
        return row["baseline_dates"], row["baseline_step_s"]

    assert set(baseline(8)[0]) <= NORMAL_DATES
    assert baseline(8, "--pin", date_of(4))[0] == [date_of(4)]


def test_a_suite_that_was_stopped_and_run_again_has_no_phantom_case(nights, start):
    sweep = start(suite_command(nights.folder, 9, {"a": ENDLESS}))
    wait_until(lambda: has_steps(nights.folder / date_of(9), 1))
    sweep.send_signal(signal.SIGTERM)
    assert sweep.wait() == 128 + signal.SIGTERM
    assert [(row["case"], row["verdict"]) for row in nights.gate(9, status=3)[1]["cases"]] == [("a x1", "regression")]
    for day in (9, 10):
        run(*suite_command(nights.folder, day, {"a": {}}))
        _, result = nights.gate(day)
        assert [(row["case"], row["launches"], row["design"]) for row in result["cases"]] == [("a x1", 1, "drift")]
        assert left_out(result, "superseded") == [date_of(9)]
    history = analyze("history", "nightly", "--date", date_of(9))
    assert [row for row in history if "failing" in row["section"]] == []


def test_a_sweep_on_any_back_end_that_is_stopped_under_torchrun_is_one_run(start):
    torchrun = Path(sys.executable).with_name("torchrun")
    launcher = f"{torchrun} --standalone --local-addr 127.0.0.1 --nproc-per-node {{n}} --no-python"
    sweep = start([*SWEEP, "--launcher", launcher, *flags(QUICK | ENDLESS | {"backend": "auto"})])
    wait_until(lambda: has_steps(Path("out"), 1))
    sweep.send_signal(signal.SIGINT)
    assert sweep.wait() == 128 + signal.SIGINT
    assert [(row["backend"], row["case"]) for row in analyze("runs", "out")] == [("gloo", "1 worker")]


def test_a_sweep_notices_an_image_with_a_hidden_name_but_not_a_desktops_files():
    write_image_folders("images", patterned_images(8), [0, 1] * 4)
    words = [*SWEEP, "--data", "images", *flags({"model": "mlp"})]
    run(*words)
    for name in ("._0000.png", ".DS_Store"):
        Path("images/train/class00", name).write_text("metadata")
    assert "finished before, skipped" in run(*words).stderr
    shutil.copy("images/train/class00/0000.png", "images/train/class00/.a.png")
    assert "the contents of its data.path changed" in run(*words).stderr


def test_adam_against_sgd_is_flagged():
    train(1, QUICK, output="out")
    train(2, QUICK | {"optimizer.name": "adam"}, output="out")
    for command in ("speedup", "explain"):
        assert analyze(command, "out", "--where", "workers=2")[0]["baseline_differs"] == "optimizer.name"
        assert "has optimizer.name adam, but its baseline has sgd" in run("analyzer", command, "out").stdout


@pytest.mark.exhaustive
def test_no_rank_of_an_oversubscribed_run_is_named_for_less_than_a_twentieth_of_a_step():
    """Rank 1's millisecond is much of its own work, and little of a step that is mostly waiting."""
    settings = {"model": "mlp", "train.epochs": 4, "data.synthetic_train_samples": 256, "inject.delay_ms": 1}
    archive = train(8, settings | {"inject.rank": 1, "inject.phase": "batch_load"})
    for row in analyze("workers", archive.path):
        assert not row["straggler"] or row["excess_ms"] >= 0.05 * 1000 * row["step_s"] - 1e-6
