"""Planted delays in real jobs that split their model."""

from pathlib import Path

from .common import Row, job_trials, print_table

TRIALS = 40
PRICE_TOLERANCE = 0.15


def summary(name: str, trials: list[Row]) -> list[object]:
    errors = [abs(each["price_s"] / each["gain_s"] - 1) for each in trials if each["price_s"] is not None]
    return [
        name,
        len(trials),
        f"{max(abs(each['rate_error']) for each in trials):.1%}",
        sum(each["named"] for each in trials),
        sum(error <= PRICE_TOLERANCE for error in errors),
        f"{max(errors):.0%}" if errors else "",
        sum(each["blames_healthy"] for each in trials),
    ]


def run(folder: Path) -> None:
    """a delay on a random rank of tensor-, pipeline- and expert-parallel jobs: is it named, and at its true price?"""
    trials = job_trials("parallel_trials", [TRIALS], folder)
    rows = [
        summary(name, [each for each in trials if each[key] == name])
        for key in ("layout", "way")
        for name in dict.fromkeys(each[key] for each in trials)
    ]
    print_table(
        ["jobs", "trials", "worst error of the rate", "named", "priced within 15%", "worst price", "healthy blamed"],
        [*rows, summary("all", trials)],
    )
