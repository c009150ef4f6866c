"""Real jobs of 4 ranks with sub-groups, in which something goes wrong."""

from pathlib import Path

import pytest

from jobs.incident_trials import (
    FAULTS,
    SLOW_PHASES,
    ending_in,
    fault_trial,
    finished,
    restart_trial,
    spell_trial,
    torchrun,
    unlucky,
    wait_for_end,
)
from support.programs import analyze, page_data, run, wait_until

pytestmark = pytest.mark.timed  # A stall and a spell are matters of time.
LAYOUT = ("--layout", "dp=2,tp=2")


def said(*words):
    return " ".join(run("analyzer", *words).stdout.split())


def status_of(folder):
    done = run("analyzer", "runs", folder, "--format", "csv", status=None)
    return next((each for each in ("running", "stalled") if f",{each}," in done.stdout), None)


@pytest.mark.parametrize("seed", range(60, 66), ids=FAULTS)
def test_a_fault_is_laid_on_its_rank(seed):
    trial = fault_trial(seed)
    kind = {"kill": "crash", "skip": "mismatch", "size": "mismatch"}.get(trial["fault"], "hang")
    for answer in filter(None, (trial["live"], trial["after"])):
        assert (answer["kind"], answer["ranks"]) == (kind, str(trial["rank"]))
        assert answer["first_step"] - trial["at"] in ((0, 1) if kind == "mismatch" else (0,))
    if kind != "mismatch":  # For that, Gloo aborts the rank that receives too much, which leaves no dump.
        assert trial["dumps"]["ranks"] == str(trial["rank"])
    if kind == "hang":
        assert trial["after"]["lost_s"] == pytest.approx(10, abs=1.5)


def test_a_live_job_is_running_then_stalled_and_is_left_to_go_on():
    with unlucky(steps=250, fault="slow", rank=2, at=100, place="second", delay_s=9) as job:
        wait_until(lambda: status_of("out") == "running")
        assert "The job is running" in said("diagnose", "out")
        wait_until(lambda: "Stack of ranks 0 and 1" in said("diagnose", "out") and status_of("out") == "stalled", 20)
        wait_until(lambda: "Stack of rank 2: unlucky.py" in said("diagnose", "out"), 2)
        text = said("diagnose", "out")
        assert job.wait().statuses == [0] * 4
    assert (
        "stalled in step 100" in text and "never reached all_reduce of 256 bytes (call 202 among ranks 2 and 3)" in text
    )
    row = analyze("diagnose", "out")[0]
    assert (row["kind"], row["ranks"], row["first_step"], row["phase"]) == ("pause", "2", 100, "fwd_pass")
    assert row["lost_s"] == pytest.approx(9, rel=0.05)


@pytest.mark.parametrize(("fault", "kind"), [("sleep", "hang"), ("raise", "crash"), ("kill", "crash")])
def test_the_first_step_is_watched_too(fault, kind):
    with unlucky(fault=fault, rank=1, at=0, place="first", timeout_s=7) as job:
        job.wait(10)
    wait_for_end("out")
    row = ending_in("out")
    assert (row["kind"], row["ranks"], row["first_step"]) == (kind, "1", 0)


def test_a_long_first_step_leaves_the_usual_record():
    finished(fault="slow", rank=1, at=0, place="first", delay_s=7)
    assert [str(path) for path in Path("out").rglob("*")] == ["out/metrics_gloo-4.zip"]
    assert analyze("runs", "out", *LAYOUT)[0]["samples"] == 60 * 2 * 4


def test_torchrun_ends_the_others_and_they_are_not_blamed():
    torchrun(".", 1, fault="raise", rank=3, at=20)
    wait_for_end("out")
    assert "rank 3 on" in ending_in("out")["description"] and ending_in("out")["ranks"] == "3"
    assert "ValueError" in analyze("runs", "out")[0]["error"]


def test_a_spell_is_placed_and_priced_and_can_be_looked_at_alone():
    trial = spell_trial(100)
    found = trial["found"][0]
    assert (found["kind"], found["ranks"], found["phase"]) == (
        "slow_spell",
        str(trial["rank"]),
        SLOW_PHASES[trial["place"]],
    )
    assert (found["first_step"], found["last_step"]) == pytest.approx((trial["first_step"], trial["last_step"]), abs=2)
    assert found["lost_s"] == pytest.approx(trial["lost_s"], rel=0.15)
    during = f"{trial['first_step']}-{trial['last_step']}"
    assert [row["rank"] for row in analyze("workers", "100", *LAYOUT, "--steps", during) if row["straggler"]] == [
        trial["rank"]
    ]
    assert not any(
        row["straggler"] for row in analyze("workers", "100", *LAYOUT, "--steps", f"{trial['last_step'] + 2}-")
    )
    causes = {row["cause"]: row["seconds"] for row in analyze("explain", "100", *LAYOUT, "--steps", during)}
    assert max(causes, key=causes.get) == "waiting_straggler"
    assert "its steps are 0 to 149" in run("analyzer", "workers", "100", "--steps", "500-", status=2).stderr
    run("analyzer", "report", "100", "--output", "report.html")
    assert "slow spell" in str(page_data("report.html"))


@pytest.mark.parametrize(
    ("settings", "ranks", "cause"),
    [
        ({"fault": "gc", "rank": 3}, "3", "garbage_collection"),
        ({"fault": "slow", "rank": 2, "place": "loader"}, "2", "loading"),
        ({"fault": "evaluate", "rank": 0}, "0", "evaluation"),
        ({"save_every": 21, "save_s": 0.6}, "0", "checkpoint"),
    ],
)
def test_pauses_are_told_apart(settings, ranks, cause):
    finished(at=[20, 41], delay_s=0.6, **settings)
    rows = analyze("diagnose", "out")[:2]
    assert [(row["kind"], row["ranks"], row["cause"]) for row in rows] == [("pause", ranks, cause)] * 2
    assert sorted(row["first_step"] for row in rows) == pytest.approx([20, 41], abs=1)
    assert [row["lost_s"] for row in rows] == pytest.approx([0.6, 0.6], rel=0.15)
    causes = {row["cause"]: row["seconds"] for row in analyze("explain", "out", *LAYOUT)}
    assert causes["checkpoints" if cause == "checkpoint" else "incidents"] > 0.8


@pytest.mark.parametrize(
    ("settings", "cause", "words"),
    [
        ({"fault": "slow", "rank": 2, "at": list(range(4, 74, 6)), "delay_s": 0.4}, "incidents", "spells and pauses"),
        ({"save_every": 6, "save_s": 0.4}, "checkpoints", "saving checkpoints"),
    ],
)
def test_frequent_pauses_of_one_rank_are_not_put_down_to_its_host(settings, cause, words):
    finished(steps=74, **settings)
    rows = analyze("explain", "out", *LAYOUT)
    assert {row["cause"]: row["seconds"] for row in rows}[cause] == pytest.approx(12 * 0.4, rel=0.15)
    assert rows[0]["ideal_s"] > 0.8 * 74 * 0.02  # The script sleeps that long, so no pause was taken off twice.
    assert f"{words}." in run("analyzer", "explain", "out", *LAYOUT).stdout.splitlines()[0]
    answer = said("workers", "out", *LAYOUT)
    assert "stalls that come now and then" in answer and "run without it" not in answer


def test_a_restart_costs_its_downtime_and_its_repeated_steps():
    trial = restart_trial(100, steps=150)
    truth, parts = trial["truth"], trial["parts"]
    assert sum(parts.values()) - parts["other"] == pytest.approx(truth.pop("to_last_step_s"), rel=0.03)
    assert sum(parts.values()) < truth.pop("wall_s")
    assert 0 <= parts["downtime"] - truth.pop("downtime") < 3
    assert {part: parts[part] for part in truth} == pytest.approx(truth, rel=0.05, abs=0.4)
    assert {"crash", "restart"} <= {row["kind"] for row in analyze("diagnose", "100/out")}
    causes = {row["cause"]: row["seconds"] for row in analyze("explain", "100/out", *LAYOUT)}
    assert causes["restarts"] > parts["downtime"] + parts["repeated_steps"]


def test_an_attempt_that_fails_in_its_start_up_belongs_to_its_job():
    for at in (30, 20):
        with unlucky(fault="raise", rank=1, at=at, place="loader", save_every=20) as job:
            job.wait()
        wait_for_end("out")
    finished(save_every=20)
    assert said("diagnose", "out").startswith("The job finished.") and "in 3 attempts" in said("diagnose", "out")
    restarts = [row["description"] for row in analyze("diagnose", "out") if row["kind"] == "restart"]
    assert len(restarts) == 2 and any("10 steps done again" in each for each in restarts)
