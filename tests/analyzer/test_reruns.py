"""Sweeps, suites and launches that were run again with other settings, on constructed archives."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.constructed import Constructed
from support.nights import Nights, date_of, left_out
from support.programs import analyze, run

DAY_S = 86_400


def sweep(folder, start_s, repeats=3, workers=1, **options):
    """As a sweep outside a suite leaves it: a second attempt gets a numbered folder, and takes the record over."""
    for repeat in range(1, repeats + 1):
        place = Path(folder, f"repeat-{repeat}" if repeat > 1 else "")
        made = Constructed(workers, steps=6, noise=0.002, seed=repeat, unix_s=1.8e9 + start_s + repeat, **options)
        made.write(place / "2" if (place / f"metrics_gloo-{workers}.zip").exists() else place)
        made.write_record(place, None, None, f"{workers} workers")


def gate(status, target="new", baseline="old"):
    return analyze("compare", target, "--baseline", baseline, "--gate", 10, status=status)


def paths_left_out(result, word):
    return sorted(row["path"] for row in result["left_out"] if word in row["reason"])


@pytest.mark.parametrize(
    ("change", "verdict", "status"),
    [
        ({"inject.delay_ms": 400}, "regression", 3),
        ({"aggregation.method": "fp16"}, "regression", 3),
        ({"train.batch_size": 64}, "inconclusive", 4),
    ],
)
def test_a_sweep_that_was_run_again_is_judged_by_its_latest_settings(change, verdict, status):
    for workers in (1, 2):
        sweep("old", 0, workers=workers)
        sweep("new", 100, workers=workers)
        sweep("new", 200, repeats=2, workers=workers, slowdown=2, config=change)
    result = gate(status)
    assert [(row["verdict"], row["launches"], row["baseline_launches"]) for row in result["cases"]] == [
        (verdict, 2, 3)
    ] * 2
    assert len(paths_left_out(result, "replaced")) == 6


def test_replaced_runs_fail_no_gate_on_either_side():
    sweep("old", 0)
    sweep("new", 100, slowdown=2, config={"threads": 9})
    sweep("new", 200)
    assert len(paths_left_out(gate(0), "replaced")) == 3
    assert len(paths_left_out(gate(0, "old", "new"), "replaced")) == 3


def test_two_settings_that_both_sides_ran_into_one_folder_are_both_judged():
    for side, slowdown in (("old", 1), ("new", 2)):
        sweep(side, 100 * slowdown, slowdown=slowdown)
        sweep(side, 100 * slowdown + 50, config={"precision": "bf16"})
    assert sorted(row["verdict"] for row in gate(3)["cases"]) == ["pass", "regression"]


def test_a_case_without_a_partner_passes_no_gate_if_the_baseline_has_its_workload():
    sweep("old", 0)
    sweep("new/same", 100)
    sweep("new/more workers", 100, workers=2)
    gate(0)
    sweep("new/adam", 200, slowdown=2, config={"optimizer.name": "adam"})
    assert "only as another case (optimizer.name adam against unset)" in gate(4)["gate"]["reason"]


@pytest.mark.parametrize(
    ("key", "values"),
    [("train.batch_size", (4, 8)), ("optimizer.name", ("sgd", "adam")), ("inject.delay_ms", (5, 9))],
)
def test_varied_cases_pair_although_the_two_sweeps_differ_in_length(key, values):
    for side, steps in (("old", 5), ("new", 6)):
        for slowdown, value in enumerate(values, 1):
            config = {key: value, "train.max_steps": steps}
            sweep(f"{side}/{value}", 100 * steps + 10 * slowdown, slowdown=slowdown, config=config)
    rows = gate(0)["cases"]
    assert [(row["verdict"], row["baseline_differs"]) for row in rows] == [("pass", "train.max_steps")] * 2


@pytest.mark.parametrize("key", ["optimizer.learning_rate", "train.max_steps"])
@pytest.mark.parametrize("in_suite", [True, False])
def test_a_recipe_or_a_length_drops_no_night_from_the_baseline(key, in_suite):
    for day in range(1, 7):
        options = {"slowdown": 2, "config": {key: 2}} if day > 3 else {"config": {key: 1}}
        if in_suite:
            Nights().run([day], **options, unix_s=1.8e9 + day * DAY_S)
        else:
            sweep(f"nightly/{date_of(day)}", day * DAY_S, **options)
    (row,) = gate(3, f"nightly/{date_of(6)}", "nightly")["cases"]
    assert (row["change"], row["baseline_differs"]) == (pytest.approx(1, abs=0.02), key)


def test_accuracy_is_judged_against_the_nights_that_trained_as_long():
    nights = Nights()
    nights.run([1, 2, 3, 4, 5], accuracies=(0.9,), config={"train.epochs": 9})
    nights.run([6, 7], accuracies=(0.5,), config={"train.epochs": 1})
    nights.run([8], accuracies=(0.4,), config={"train.epochs": 1})
    (row,) = nights.gate(7, status=0)[1]["cases"]
    assert (len(row["baseline_dates"]), row["baseline_accuracy"]) == (6, 0.5)
    assert "accuracy fell by 10.0 points" in nights.gate(8, status=3)[1]["gate"]["reason"]


@pytest.mark.parametrize("baseline", ["nightly", f"nightly/{date_of(2)}"])
def test_one_cases_folder_is_gated_without_the_cases_beside_it(baseline):
    nights = Nights()
    nights.run([1, 2, 3], ["a", "b"], repeats=3)
    result = gate(0, nights.place(3, "a"), baseline)
    assert [row["case"] for row in result["cases"]] == ["a"]
    assert date_of(2) in left_out(result, "outside the target's path")
    shutil.rmtree(nights.place(3, "b"))
    assert "missing" in gate(3, nights.place(3, "a"), baseline)["gate"]["reason"]


@pytest.mark.parametrize("first", ["complete", "incomplete"])
def test_of_one_launchs_records_the_newest_counts_and_only_a_plain_copy_goes_unnamed(first):
    earlier = Constructed(1, run_id="one", status=first).write(Path("out"))
    newer = Constructed(1, run_id="one", unix_s=1.8e9 + 9, config={"tags": ["x=1"]}).write(Path("out/2"))
    shutil.copytree("out/2", "out/backup")
    done = run("analyzer", "runs", "out", "--where", "tags=x=1", "--format", "json")
    assert [row["path"] for row in json.loads(done.stdout)] == [str(newer)]
    assert f"{earlier} is left out: {newer} is a fuller or newer record" in done.stderr
    assert "backup" not in done.stderr
