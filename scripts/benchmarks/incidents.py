"""Planted faults, spells and restarts in real jobs, and the speed of reading the flight recorder's dumps."""

import pickle
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from .common import Row, analyze, job_trials, print_table, say, spread
from .constructed_dumps import Dumps
from .footprint import seconds_and_megabytes

FAULT_TRIALS, SPELL_TRIALS, HEALTHY_TRIALS, RESTART_TRIALS = 50, 20, 20, 3
UNLUCKY_GROUPS = {"1": [0, 1, 2, 3], "2": [0, 1], "3": [2, 3], "4": [0, 2], "5": [1, 3]}  # Of tests/jobs/unlucky.py.
DUMP_ROUNDS = 3


def trials_of(folder: Path, kind: str, count: int) -> list[Row]:
    return job_trials("incident_trials", [kind, count], folder / kind)


def torchfrtrace(dumps: Path) -> list[object]:
    return [Path(sys.executable).with_name("torchfrtrace"), dumps, "--prefix", "rank_", "--allow-incomplete-ranks"]


def blamed_by_torchfrtrace(dumps: Path) -> str:
    """The ranks in its first finding, whether as culprits or as ranks that left no dump."""
    done = subprocess.run(list(map(str, torchfrtrace(dumps))), capture_output=True, text=True, check=False)
    pattern = r"(?:missing ranks: |dumps from ranks \()\{([\d, ]+)\}|Culprit rank (\d+)"
    found = re.search(pattern, done.stdout + done.stderr)
    return (found[1] or found[2]).replace(" ", "") if found else ""


def with_members_listed(dumps: Path) -> Path:
    """Gloo leaves the groups' members out of its dumps, and torchfrtrace cannot go without them."""
    listed = shutil.copytree(dumps, dumps.with_name("listed"))
    for file in listed.iterdir():
        rank = int(file.name.removeprefix("rank_"))
        own = {name: ranks for name, ranks in UNLUCKY_GROUPS.items() if rank in ranks}
        config = {name: {"name": name, "desc": "undefined", "ranks": str(ranks)} for name, ranks in own.items()}
        config["0"] = {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"}
        file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes()) | {"pg_config": config}))
    return listed


def run_faults(folder: Path) -> None:
    """a fault on a random rank of a job with sub-groups: who names exactly that rank?"""
    trials = trials_of(folder, "fault", FAULT_TRIALS)
    for each in trials:
        dumps = folder / "fault" / str(each["seed"]) / "dumps"
        each["answers"] = [(each[key] or {}).get("ranks") for key in ("after", "live", "dumps")]
        if dumps.exists():
            each["answers"] += [blamed_by_torchfrtrace(dumps), blamed_by_torchfrtrace(with_members_listed(dumps))]

    def summary(name: str, some: list[Row]) -> list[object]:
        right = [sum(each["answers"][at : at + 1] == [str(each["rank"])] for each in some) for at in range(5)]
        return [name, len(some), right[0], f"{right[1]} of {sum(bool(each['live']) for each in some)}", *right[2:]]

    faults = dict.fromkeys(each["fault"] for each in trials)
    print_table(
        ["fault", "trials", "journals", "while alive", "dumps", "torchfrtrace", "torchfrtrace, given the groups"],
        [
            *(summary(name, [each for each in trials if each["fault"] == name]) for name in faults),
            summary("all", trials),
        ],
    )


def run_spells(folder: Path) -> None:
    """planted slow spells and restarts against the script's own clock, and healthy runs"""
    spells = trials_of(folder, "spell", SPELL_TRIALS)
    pairs = [(each, each["found"][0]) for each in spells if each["found"]]
    offsets = [max(abs(found[end] - each[end]) for end in ("first_step", "last_step")) for each, found in pairs]
    errors = [abs(found["lost_s"] / each["lost_s"] - 1) for each, found in pairs]
    named = sum(found["ranks"] == str(each["rank"]) for each, found in pairs)
    say(f"Of {len(spells)} spells, {named} name their rank, and {sum(offset <= 2 for offset in offsets)} are placed")
    say(f"within 2 steps (worst {max(offsets)}). {sum(error <= 0.15 for error in errors)} are priced within 15%")
    say(f"(worst {max(errors):.1%}). Further incidents: {sum(len(each['found']) for each in spells) - len(pairs)}.\n")
    healthy = trials_of(folder, "healthy", HEALTHY_TRIALS)
    say(f"Incidents in {len(healthy)} healthy runs: {sum(len(each['found']) for each in healthy)}.\n")
    rows = []
    for each in trials_of(folder, "restart", RESTART_TRIALS):
        truth, parts = each["truth"], each["parts"]
        named_s = sum(parts.values()) - parts["other"]
        compared = [f"{parts[part]:.2f} / {truth[part]:.2f}" for part in truth if part in parts]
        errors_of_sum = [f"{named_s / truth[timer] - 1:+.1%}" for timer in ("to_last_step_s", "wall_s")]
        rows.append([*compared, f"{named_s:.2f}", *errors_of_sum])
    say("Seconds, as diagnosed / by outside clocks:\n")
    head = ["useful", "repeated", "checkpoints", "downtime", "all but other"]
    print_table([*head, "against a timer to the last step", "against one to torchrun's exit"], rows)


def run_dumps(folder: Path) -> None:
    """`diagnose` and torchfrtrace on made-up dumps of 104 and 1,024 ranks, with 2,000 entries each"""
    sets = {workers: Dumps(workers, 1999, stuck=77).write(folder / str(workers)) for workers in (104, 1024)}
    if any([row["ranks"] for row in analyze("diagnose", dumps)] != ["77"] for dumps in sets.values()):
        raise SystemExit("diagnose names the wrong rank")
    commands = {f"diagnose, {workers} ranks": ["analyzer", "diagnose", dumps] for workers, dumps in sets.items()}
    commands["torchfrtrace, 1024 ranks"] = torchfrtrace(sets[1024])
    rounds = [[seconds_and_megabytes(words) for words in commands.values()] for _ in range(DUMP_ROUNDS)]
    columns = zip(commands, zip(*rounds, strict=True), strict=True)
    rows = [[name, spread([each[0] for each in own]), f"{max(each[1] for each in own):.0f}"] for name, own in columns]
    print_table(["command", "seconds", "MB"], rows)
    say(f"Share of torchfrtrace's time: {spread([ours[0] / theirs[0] for _, ours, theirs in rounds], 3)}")
    growth = statistics.median(large[0] / small[0] for small, large, _ in rounds)
    say(f"9.8 times the ranks take {growth:.1f} times as long")
