"""Random histories of a suite, gated and checked against what the generator knows that it did."""

import random
from dataclasses import dataclass, field

import pytest

from support.nights import Nights, date_of
from support.programs import analyze

GATE = 0.1
BATCHES = (32, 64, 4096)


@dataclass
class History:
    choice: random.Random
    nights: Nights = field(default_factory=Nights)
    batches: dict = field(default_factory=lambda: {"a": 32, "b": 32})  # The cases that the suite lists now.
    # By day, case and repeat: the batch size of the last attempt, or None if that did not finish.
    outcomes: dict = field(default_factory=dict)

    def edit_suite(self, day):
        case, luck = self.choice.choice(sorted(self.batches)), self.choice.random()
        if luck < 0.15 and len(self.batches) > 1:
            del self.batches[case]
        elif luck < 0.3:
            self.batches[f"new{day}"] = 32
        elif luck < 0.5:
            self.batches[case] = self.choice.choice(BATCHES)

    def attempt(self, day, case, repeat, fate, slowdown):
        batch = self.batches[case]
        options = {"slowdown": slowdown * batch / 32, "config": {"model": case, "train.batch_size": batch}}
        if fate == "killed":
            self.nights.interrupt(day, case, repeat, **options)
        else:
            self.nights.launch(day, case, repeat, status=fate, **options)
        self.outcomes.setdefault(day, {}).setdefault(case, {})[repeat] = batch if fate == "complete" else None

    def run_night(self, day, repeats, trouble, slow_case=None):
        drift = self.choice.lognormvariate(0, 0.002)
        for repeat in range(1, repeats + 1):
            for case in self.batches:
                slowdown = drift * (1 + 2 * GATE if case == slow_case else 1)
                while self.choice.random() < trouble:
                    fate = self.choice.choice(["failed", "incomplete", "killed"])
                    self.attempt(day, case, repeat, fate, slowdown)
                    if self.choice.random() < 0.75:
                        continue  # The suite is run again.
                    if fate == "killed":
                        return
                    break
                else:
                    self.attempt(day, case, repeat, "complete", slowdown)

    def baseline_days(self, case, before):
        """Those on which the case finished with the batch size that it has now."""
        return [
            day
            for day, cases in self.outcomes.items()
            if day < before and self.batches[case] in cases.get(case, {}).values()
        ]


def check_history(seed):
    """Gives the exit status, and whether a slowdown was planted."""
    choice = random.Random(seed)
    history = History(choice, Nights(f"history{seed}"))
    *earlier, today = sorted(choice.sample(range(1, 29), choice.choice([1, 2, 3, 4, 5, 6, 10])))
    repeats, trouble = choice.randint(1, 2), choice.choice([0, 0.1, 0.3])
    for day in earlier:
        history.run_night(day, repeats, trouble)
        history.edit_suite(day)
    slow_case = choice.choice(sorted(history.batches)) if seed % 2 else None
    history.run_night(today, repeats, trouble, slow_case)
    status, result = history.nights.gate(today)
    if not earlier:
        assert status == 2
        return status, slow_case

    rows = {row["case"]: row for row in result["cases"]}
    tonight, last_night = history.outcomes[today], history.outcomes[earlier[-1]]
    assert set(rows) == set(tonight) | set(last_night), "a case that did not exist, or one that was lost"
    shown = {row["case"] for row in analyze("history", history.nights.folder) if row["section"] == "failing"}
    assert shown == {case for case, batches in tonight.items() if None in batches.values()}

    for case, row in rows.items():
        verdict = row.get("verdict")
        if case not in tonight:
            assert verdict == "regression"
            continue
        finished, days = None not in tonight[case].values(), history.baseline_days(case, today)
        is_new = all(case not in history.outcomes[day] for day in earlier)
        if verdict == "pass":
            assert finished
            assert days, "a pass without a valid baseline"
            assert case != slow_case, "a planted slowdown passed"
            assert row["baseline_dates"] == [date_of(day) for day in days[:7]]
        if verdict is None:
            assert is_new
        if finished and case != slow_case:
            assert verdict != "regression", "a false alarm"
        if finished and len(days) >= 3:
            assert verdict == ("regression" if case == slow_case else "pass")
    verdicts = {row.get("verdict") for row in rows.values()} - {None}
    assert status == (3 if "regression" in verdicts else 0 if verdicts == {"pass"} else 4)
    return status, slow_case


@pytest.mark.exhaustive
@pytest.mark.parametrize("first_seed", [0, 40, 80])
def test_no_history_gets_a_false_verdict(first_seed):
    seen = set()
    for seed in range(first_seed, first_seed + 40):
        print("seed", seed)
        status, slow_case = check_history(seed)
        seen.add((status, slow_case is not None))
    # A gate that never passed, or a generator that never reached some verdict, would prove nothing.
    assert seen >= {(0, False), (2, False), (3, True), (3, False), (4, False)}
