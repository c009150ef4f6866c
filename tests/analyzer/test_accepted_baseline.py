"""The gate's baseline moves only when a case gets faster, or a person accepts a slowdown."""

from pathlib import Path

import pytest

from benchmarks.nights import NOISES, PASS, REGRESSION, creep_when_caught, healthy_nights, slowed_nights
from support.nights import Nights, date_of, left_out
from support.programs import analyze, run


@pytest.fixture
def nights():
    return Nights()


def baseline_days(result, case=0):
    return [int(date[-2:]) for date in result["cases"][case]["baseline_dates"]]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("seed", "noise"), list(enumerate(NOISES)))
def test_sixty_noisy_nights_fail_when_they_creep_or_stay_slow_and_seldom_otherwise(seed, noise):
    assert creep_when_caught(Path("creep"), seed, noise) < 0.15
    assert PASS not in slowed_nights(Path("slowed"), seed, noise)
    healthy = healthy_nights(Path("healthy"), seed, noise)
    assert healthy.count(REGRESSION) <= 0.02 * len(healthy) < healthy.count(PASS)


def test_a_slowdown_fails_with_its_whole_size_until_it_is_accepted(nights):
    nights.run([1, 2, 3, 4])
    nights.run(range(5, 21), slowdown=2.54)
    for day in (5, 8, 20):
        _, result = nights.gate(day, status=3)
        assert (result["gate"]["change"], baseline_days(result)) == (pytest.approx(1.54, abs=0.02), [1, 2, 3, 4])
    assert left_out(result, "has not moved") == [date_of(day) for day in range(5, 20)]
    words = ["analyzer", "compare", f"nightly/{date_of(20)}", "--baseline", "nightly", "--gate", 10]
    assert "put a file named ACCEPTED" in run(*words, status=3).stdout

    Path("nightly", date_of(18), "ACCEPTED").touch()
    assert [nights.gate(day)[0] for day in (17, 18, 19, 20)] == [3, 0, 0, 0]
    assert baseline_days(nights.gate(20)[1]) == [18, 19]
    assert "pass, since it is marked ACCEPTED" in run("analyzer", "history", "nightly", "--date", date_of(18)).stdout
    words[2] = f"nightly/{date_of(18)}"
    assert "it is marked ACCEPTED" in run(*words).stdout.partition("\n\n")[0]
    assert "Verdict for 2026-03-20: pass" in run("analyzer", "history", "nightly").stdout


def test_pinned_dates_replace_the_accepted_ones(nights):
    nights.run([1, 2, 3, 4])
    nights.run([5, 6], slowdown=2)
    assert baseline_days(nights.gate(6, "--pin", date_of(5), status=0)[1]) == [5]
    assert baseline_days(nights.gate(6, "--window", 2, status=3)[1]) == [1, 2]
    assert "no run on '2026-03-06'" in nights.gate(6, "--pin", date_of(6), status=2)[1]
    assert "does not go with" in nights.gate(6, "--pin", date_of(1), "--window", 2, status=2)[1]


def test_accepting_one_case_accepts_no_other_and_no_failure(nights):
    nights.run([1, 2, 3], ["a", "b", "c"])
    nights.run([4], ["a", "b"], slowdown=2)
    nights.run([4], ["c"], status="failed")
    for case in "ac":
        (nights.place(4, case) / "ACCEPTED").touch()
    verdicts = {row["case"]: row["verdict"] for row in nights.gate(4, status=3)[1]["cases"]}
    assert verdicts == {"a": "pass", "b": "regression", "c": "regression"}


def test_a_speedup_that_lasts_is_guarded_and_one_lucky_night_is_not(nights):
    nights.run([1, 2, 3, 4, 6, 7])
    nights.run([5, 8, 9, 10], slowdown=0.5)
    nights.run([11])
    assert baseline_days(nights.gate(7, status=0)[1]) == [1, 2, 3, 4, 6]
    assert baseline_days(nights.gate(11, status=3)[1]) == [8, 9, 10]


@pytest.mark.parametrize(
    "change",
    [
        {"config": {"threads": 4}},
        {"config": {"train.activation_checkpointing": True}},
        {"config": {"a.later_key": 1}},
        {"environment": {"cpu": "Slow CPU"}},
    ],
    ids=str,
)
def test_a_slowdown_that_came_with_a_new_setting_fails_until_it_is_accepted(change, nights):
    nights.run([1, 2, 3])
    nights.run(range(4, 16), slowdown=1.5, **change)
    assert [nights.gate(day)[0] for day in (4, 5, 15)] == [3, 3, 3]
    Path("nightly", date_of(14), "ACCEPTED").touch()
    nights.gate(15, status=0)


def test_machines_that_take_turns_each_keep_their_own_baseline(nights):
    for day in range(1, 10):
        nights.run([day], slowdown=1 + day % 2, environment={"cpu": f"CPU {day % 2}"})
    assert baseline_days(nights.gate(9, status=0)[1]) == [1, 3, 5, 7]


def test_another_build_or_tuning_variable_is_no_repeat(nights):
    unlike = [{}, {"commit": "b"}, {"build": "debug"}, {"variables": {"NCCL_ALGO": "Tree"}}]
    for day, environment in enumerate(unlike, 1):
        nights.run([day], environment=environment)
    assert [row["repeats"] for row in analyze("speedup", "nightly")] == [2] * 4
