import json
from pathlib import Path

import pytest

from support.programs import ROOT, SMALL, analyze, flags, run

SWEEP = [ROOT / "scripts/sweep", "--config", "resnet.yaml", "--output", "out"]


def test_a_sweep_holds_samples_equal_combines_repeats_and_skips_what_is_done():
    words = [*SWEEP, "--workers", "1,2", "--backends", "gloo,mpi", "--repeats", 2, *flags({"train.max_steps": 5})]
    run(*words)
    runs = analyze("runs", "out")
    assert {(row["samples"], row["config"]["threads"]) for row in runs} == {(40, 1)}
    assert sorted(row["seed"] for row in runs) == [1] * 4 + [2] * 4
    rows = analyze("speedup", "out")
    assert [(row["backend"], row["workers"], row["repeats"]) for row in rows] == [
        ("gloo", 1, 2),
        ("gloo", 2, 2),
        ("mpi", 1, 2),
        ("mpi", 2, 2),
    ]
    Path("out/metrics_mpi-2.zip").unlink()
    assert run(*words).stderr.count("skipped") == 7
    assert len(analyze("runs", "out")) == 8


def test_a_sweep_goes_on_past_a_failure_and_no_shell_sees_its_values():
    done = run(*SWEEP, "--workers", 1, "--vary", "model=$(touch hacked),mlp", *flags({}), status=1)
    assert "1 of 2 cases finished" in done.stderr
    assert sorted(row["status"] for row in analyze("runs", "out")) == ["complete", "failed"]
    assert not list(Path().rglob("hacked"))
    assert "did you mean 'seed'" in run(*SWEEP, "--workers", 1, "--vary", "sed=1,2", status=2).stderr


def test_a_suite_with_a_bad_a_crashing_and_a_hanging_case_finishes_and_shows_them():
    def run_suite(date, cases, status):
        Path("nightly.yaml").write_text(
            json.dumps({"set": SMALL, "workers": [2], "tags": {"owner": "a, b"}, "cases": cases})
        )
        run(ROOT / "scripts/sweep", "--suite", "nightly.yaml", "--date", date, "--output", "out", status=status)

    run_suite("2026-03-01", [{"name": name} for name in ("crash", "hang", "good")], 0)
    crash = {"name": "crash", "set": {"model": "mlp", "optimizer.learning_rate": 1e12}}
    hang = {"name": "hang", "time_limit_s": 6, "set": {"inject.delay_ms": 1e8}}
    run_suite("2026-03-02", [{"models": ["resnet21"]}, crash, hang, {"name": "good"}], 1)
    rows = analyze("history", "out")
    failing = {row["case"]: (row["stage"], row["error"]) for row in rows if row["section"] == "newly_failing"}
    assert {case: stage for case, (stage, _) in failing.items()} == {
        "resnet21 x2": "listed",
        "crash x2": "first step",
        "hang x2": "model built",
    }
    assert "unknown model 'resnet21'" in failing["resnet21 x2"][1]
    assert "not finite" in failing["crash x2"][1]
    assert failing["hang x2"][1] == "timed out after 6 s"
    assert [
        (row["count"], row["change"]) for row in rows if row["stage"] == "finished" and row["section"] == "stage"
    ] == [(1, -2)]
    assert [row["date"] for row in rows if row["case"] == "good x2"] == ["2026-03-01", "2026-03-02"]
    assert analyze("runs", "out", "--where", "case=good x2")[0]["tags"] == ["owner=a, b"]
    assert analyze("compare", "out/2026-03-02", "--baseline", "out", "--gate", 5, status=3)["verdict"] == "regression"


@pytest.mark.parametrize(("suite", "cases"), [("daily", 10), ("monthly", 306)])
def test_the_shipped_suites_list_their_cases(suite, cases):
    done = run(ROOT / "scripts/sweep", "--suite", suite, "--launcher", "no-such-launcher", status=2)
    assert f"[1/{cases}]" in done.stderr
    assert "cannot run 'no-such-launcher'" in done.stderr


def test_ab_stops_at_a_clear_regression_and_names_its_phase():
    slowdown = [
        "--target-set",
        "inject.phase=opt_step",
        "--target-set",
        "inject.delay_ms=200",
        "--target-set",
        "inject.rank=1",
    ]
    done = run(ROOT / "scripts/ab", "--baseline", "resnet.yaml", *flags({}), *slowdown, "--format", "json", status=3)
    result = json.loads(done.stdout)
    assert (result["verdict"], result["gate"]["phase"], result["cases"][0]["design"]) == (
        "regression",
        "opt_step",
        "paired",
    )
    assert result["pairs"] < 20
