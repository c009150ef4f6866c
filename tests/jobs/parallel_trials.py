"""Launches parallel.py. As a program, it makes the trials of `scripts/benchmark parallel` in the working folder."""

import json
import random
import statistics
import sys

from jobs.launching import HERE, python, recorder
from support.programs import analyze

# Each layout's workers, and its dp, tp, pp, cp and ep.
LAYOUTS = {
    "tp": (2, [1, 2, 1, 1, 1]),
    "tp_fsdp": (4, [2, 2, 1, 1, 1]),
    "hsdp": (4, [4, 1, 1, 1, 1]),
    "gpipe": (4, [1, 1, 4, 1, 1]),
    "1f1b": (4, [1, 1, 4, 1, 1]),
    "interleaved": (4, [1, 1, 4, 1, 1]),
    "1f1b_replicas": (4, [2, 1, 2, 1, 1]),
    "experts": (4, [4, 1, 1, 1, 4]),
}
WAYS = ["recorded", "traced"]


def launch(layout, way, *flags, output="out", workers=None):
    script = [HERE / "parallel.py", layout, *flags]
    words = {"plain": script, "recorded": [*recorder(output), *script], "traced": [*script, "--profile", output]}[way]
    return python(*words, workers=workers or LAYOUTS[layout][0], variables={"GLOO_SOCKET_IFNAME": "lo"})


def own_step_s(ended):
    return statistics.mean(report["step_s"] for report in ended.reports)


def gain_within_a_launch(layout, *flags):
    """Two launches differ by a good part of the delay, so here blocks of steps with and without it take turns."""
    length, pairs = 4, 5
    blocks = 2 * pairs + 1  # The first is warm-up, and so is each block's first step.
    ends_s = launch(layout, "plain", *flags, "--alternate", length, "--steps", blocks * length).reports[0]["ends_s"]
    steps_s = [(ends_s[first + length - 1] - ends_s[first]) / (length - 1) for first in range(0, len(ends_s), length)]
    return statistics.median(slow - healthy for healthy, slow in zip(steps_s[1::2], steps_s[2::2], strict=True))


def trial(seed):
    """Three launches: healthy, with a random rank delayed by 30 to 60 ms in each step, and with both in turn."""
    layout, way = list(LAYOUTS)[seed // 2 % len(LAYOUTS)], WAYS[seed % 2]
    chance = random.Random(seed)
    rank, delay_s = chance.randrange(LAYOUTS[layout][0]), chance.uniform(0.03, 0.06)
    common = ["--steps", 23, "--work-s", 0.008]
    healthy = launch(layout, way, *common, output=f"{seed}/healthy")
    delayed = [*common, "--slow-rank", rank, "--delay-s", delay_s]
    slow = launch(layout, way, *delayed, output=f"{seed}/slow")
    (row,) = analyze("runs", f"{seed}/healthy")
    own_rate = min(report["samples_per_s"] for report in healthy.reports)
    named = {each["rank"]: each["cost_s"] for each in analyze("workers", f"{seed}/slow") if each["straggler"]}
    return {
        "layout": layout,
        "way": way,
        "rank": rank,
        "rate_error": row["samples_per_s"] / own_rate - 1,
        "blames_healthy": any(each["straggler"] for each in analyze("workers", f"{seed}/healthy")),
        "named": list(named) == [rank],
        "price_s": named.get(rank),
        "gain_s": gain_within_a_launch(layout, *delayed),
        "gain_between_launches_s": own_step_s(slow) - own_step_s(healthy),
    }


if __name__ == "__main__":
    for each in range(*map(int, sys.argv[1:])):
        print(json.dumps(trial(each)), flush=True)
