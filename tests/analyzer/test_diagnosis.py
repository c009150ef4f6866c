"""On constructed archives, whose causes are known."""

import random
from pathlib import Path

import numpy as np
import pytest

from benchmarks.constructed import PHASE_S, Constructed
from support.programs import analyze, page_data, run

STEP_S = sum(PHASE_S.values())
HERE = Path()


def stragglers(path):
    return [row for row in analyze("workers", path) if row["straggler"]]


@pytest.mark.parametrize("workers", [2, 8])
@pytest.mark.parametrize("phase", PHASE_S)
def test_a_delay_of_a_tenth_of_a_step_is_traced(phase, workers):
    (slow,) = stragglers(Constructed(workers, noise=0.03, delays_s={(1, phase): STEP_S / 10}).write(HERE))
    assert (slow["rank"], slow["host"], slow["slow_phase"]) == (1, "node1", phase)
    assert slow["excess_ms"] == pytest.approx(100 * STEP_S, rel=0.15)


def test_a_rank_that_is_slower_in_every_phase_is_a_straggler():
    (slow,) = stragglers(
        Constructed(4, delays_s={(2, phase): 0.15 * seconds for phase, seconds in PHASE_S.items()}).write(HERE)
    )
    assert (slow["rank"], slow["uniform"], slow["excess_ms"]) == (2, True, pytest.approx(150 * STEP_S, rel=0.1))


@pytest.mark.exhaustive
def test_healthy_runs_raise_few_alarms():
    choice = random.Random(1)
    for seed in range(200):
        Constructed(
            choice.choice([2, 3, 8]), choice.choice([8, 20, 100]), seed, noise=choice.choice([0.01, 0.1, 0.3])
        ).write(Path(str(seed)))
    assert len({row["run"] for row in stragglers(".")}) <= 10


def test_waiting_is_told_from_transfer():
    fast, slow = analyze(
        "workers", Constructed(2, noise=0, transfer_s=0.004, delays_s={(1, "backprop"): 0.02}).write(HERE)
    )
    assert [fast["transfer_s"], fast["wait_s"], slow["transfer_s"], slow["wait_s"]] == pytest.approx(
        [0.004, 0.02, 0.004, 0], abs=1e-6
    )


@pytest.mark.parametrize("seed", range(25))
def test_causes_sum_to_the_gap_with_next_to_no_residual(seed):
    choice = random.Random(seed)
    workers, steps, lone_steps = choice.randint(2, 9), choice.randint(30, 90), choice.randint(30, 200)
    goal = {"train.target_accuracy": 50} if seed % 2 else {}
    Constructed(1, lone_steps, seed, config=goal).write(HERE)
    delays = {(choice.randrange(workers), choice.choice(list(PHASE_S))): choice.uniform(0, 0.05)}
    Constructed(
        workers,
        steps,
        seed,
        choice.uniform(0, 0.2),
        choice.uniform(0, 0.05),
        choice.uniform(0, 0.01),
        delays_s=delays,
        slowdown=choice.uniform(0.9, 1.5),
        config=goal,
    ).write(HERE)
    lone, many = analyze("runs", ".")
    ideal_s = lone["total_s"] / workers * (1 if goal else many["samples"] / lone["samples"])
    causes = {row["cause"]: row["seconds"] for row in analyze("explain", ".")}
    assert sum(causes.values()) == pytest.approx(many["total_s"] - ideal_s)
    assert abs(causes["residual"]) < 0.01 * many["total_s"]


@pytest.mark.parametrize(
    ("cause", "planted", "step_s", "evidence"),
    [
        ("compute", {"phase_s": {"backprop": 0.08}}, 0.02, "1.22 times as long"),
        ("data_loading", {"phase_s": {"batch_load": 0.022}}, 0.02, "data loading"),
        ("fixed_cost", {"phase_s": {"opt_step": 0.024}}, 0.02, "fixed cost"),
        ("transfer", {"transfer_s": 0.02}, 0.02, "is transfer"),
        ("encoding", {"encode_s": 0.02}, 0.02, "encoding"),
        # The slow rank's own 40 ms are a quarter of the mean rank's compute; the other three wait.
        ("waiting_straggler", {"delays_s": {(3, "fwd_pass"): 0.04}}, 0.03, "rank 3 on node3"),
        ("waiting_jitter", {"noise": 0.2}, 0.015, "the network is not at fault"),
        (
            "extra_epochs",
            {"steps": 300, "accuracies": (0.3, 0.4, 0.5)},
            STEP_S / 3,
            "it took 3 to reach the goal, and the baseline 2",
        ),
    ],
)
def test_a_planted_cause_is_recovered(cause, planted, step_s, evidence):
    usual = {"noise": 0.001, "transfer_s": 0, "accuracies": (0.3, 0.5), "config": {"train.target_accuracy": 50}}
    Constructed(1, 800, **usual).write(HERE)
    case = Constructed(4, **usual | {"steps": 200} | planted)
    case.write(HERE)
    largest = max(analyze("explain", "."), key=lambda row: row["seconds"])
    assert (largest["cause"], largest["seconds"]) == (cause, pytest.approx(case.steps * step_s, rel=0.15))
    assert evidence in run("analyzer", "explain", ".").stdout


@pytest.mark.parametrize(("delay_s", "named"), [(0.01, False), (0.09, False), (0.13, True)])
def test_a_straggler_costs_a_twentieth_of_the_whole_step_however_much_of_it_is_waiting(delay_s, named):
    path = Constructed(8, transfer_s=1.9, delays_s={(3, "batch_load"): delay_s}).write(HERE)
    assert [row["rank"] for row in stragglers(path)] == [3] * named


def test_an_excess_that_is_spread_over_phases_is_given_whole():
    delays = {(1, phase): 0.03 * STEP_S for phase in ("batch_load", "init", "opt_step")}
    (slow,) = stragglers(Constructed(2, delays_s=delays).write(HERE))
    assert slow["excess_ms"] == pytest.approx(90 * STEP_S, rel=0.1)


def test_a_spell_of_slow_transfers_blames_no_rank_and_is_among_the_reports_findings():
    transfer_s = np.full(200, 0.005)
    transfer_s[80:120] += 0.1
    Constructed(4, steps=200, transfer_s=transfer_s).write(Path("run"))
    (spell,) = analyze("diagnose", "run")
    assert (spell["kind"], spell["cause"], spell["first_step"], spell["last_step"]) == (
        "slow_spell",
        "network",
        80,
        119,
    )
    assert not spell["ranks"] and not stragglers("run")
    assert spell["lost_s"] == pytest.approx(4, rel=0.02)
    run("analyzer", "report", "run", "--output", "report.html")
    assert "the collectives themselves were slow" in str(page_data("report.html")["galleries"][0]["findings"])
