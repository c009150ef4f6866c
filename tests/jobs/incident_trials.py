"""Launches unlucky.py. As a program, it makes the trials of `scripts/benchmark incidents` in the working folder."""

import itertools
import json
import os
import random
import statistics
import sys
import time
from pathlib import Path

from jobs.launching import HERE, Ended, recorder, started
from support.programs import ROOT, analyze, run, wait_until

FAULTS = ["sleep", "lock", "stop", "kill", "skip", "size"]
SLOW_PHASES = {"loader": "batch_load", "first": "fwd_pass", "second": "fwd_pass"}
VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"}


def words_for(settings):
    words = [*recorder(), HERE / "unlucky.py"]
    for name, value in settings.items():
        words += ["--" + name.replace("_", "-"), *(value if isinstance(value, list | range) else [value])]
    return words


def unlucky(folder=".", **settings):
    Path(folder).mkdir(exist_ok=True)
    return started(*words_for(settings), workers=4, folders=[folder] * 4, variables=VARIABLES)


def wait_for_end(folder):
    """The journals' writers outlive a killed script by a moment."""
    wait_until(lambda: all(row["status"] not in ("running", "stalled") for row in analyze("runs", folder)), 30, 0.1)


def finished(folder=".", **settings):
    with unlucky(folder, **settings) as job:
        ended = job.wait()
    assert ended.statuses == [0] * 4, ended.text[-3000:]
    return ended


def ending_in(path):
    endings = [row for row in analyze("diagnose", path) if row["kind"] in ("hang", "crash", "mismatch")]
    return endings[0] if endings else dict.fromkeys(("kind", "ranks", "first_step"))


def fault_trial(seed):
    """The analyzer is asked 7 s after the fault, and again once the others have timed out and all are killed."""
    chance, folder, fault = random.Random(seed), Path(str(seed)), FAULTS[seed % len(FAULTS)]
    places = ["first", "second", "loss", "once" if fault == "skip" else "loss" if fault == "size" else "loader"]
    planted = {"fault": fault, "rank": chance.randrange(4), "at": chance.randrange(5, 50)}
    planted["place"] = chance.choice(places)
    with unlucky(folder, **planted, timeout_s=8, dumps="dumps") as job:
        wait_until(lambda: "fault now" in job.text())
        is_over = lambda: not any(rank.is_alive() for rank in job.ranks)  # noqa: E731
        asked_s = time.monotonic() + 7
        wait_until(lambda: is_over() or time.monotonic() > asked_s)
        live = None if is_over() else ending_in(folder / "out")
        job.wait(3)
    wait_for_end(folder / "out")
    dumps = ending_in(folder / "dumps") if (folder / "dumps").exists() else None
    return planted | {"seed": seed, "live": live, "after": ending_in(folder / "out"), "dumps": dumps}


def step_times(ended):
    ends_s = {report["step"]: report["unix_s"] for report in ended.reports}
    return {step: ends_s[step] - ends_s[step - 1] for step in list(ends_s)[1:]}


def spell_trial(seed):
    """The true price is what rank 0's own clock shows for those steps, beyond its other steps."""
    chance = random.Random(seed)
    first, length = chance.randrange(10, 90), chance.randrange(15, 50)
    planted = {"rank": chance.randrange(4), "place": chance.choice(list(SLOW_PHASES))}
    spell = range(first, first + length)
    ended = finished(str(seed), steps=150, fault="slow", at=spell, delay_s=chance.uniform(0.04, 0.08), **planted)
    times = step_times(ended)
    usual_s = statistics.mean(seconds for step, seconds in times.items() if step not in spell)
    truth = {"first_step": first, "last_step": spell[-1], "lost_s": sum(times[step] - usual_s for step in spell)}
    return planted | truth | {"found": analyze("diagnose", f"{seed}/out")}


def healthy_trial(seed):
    finished(str(seed), steps=200, work_s=random.Random(seed).uniform(0.005, 0.04))
    return {"found": analyze("diagnose", f"{seed}/out")}


def torchrun(folder, status=0, **settings):
    Path(folder).mkdir(exist_ok=True)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 4]
    variables = os.environ | VARIABLES | {"PYTHONPATH": str(ROOT / "harness/python")}
    return Ended([], run(*launcher, *words_for(settings), status=status, cwd=folder, env=variables).stdout)


def restart_trial(seed, steps=800):
    """A rank is killed, and the job goes on from its checkpoint after a while. The truth is by outside clocks."""
    chance, folder, period = random.Random(seed), str(seed), steps // 4 + 2
    common = {"steps": steps, "work_s": 0.05, "save_every": period, "save_s": 0.5}
    killed_at, pause_s = chance.randrange(period + 5, 3 * period), chance.uniform(1, 4)
    began_s = time.time()
    first = torchrun(folder, 1, **common, fault="kill", rank=chance.randrange(4), at=killed_at)
    time.sleep(pause_s)
    second = torchrun(folder, **common)
    wall_s = time.time() - began_s
    steps_s = itertools.chain(step_times(first).items(), step_times(second).items())
    step_s = statistics.mean(seconds for step, seconds in steps_s if step % period)
    truth = {"useful_steps": steps * step_s, "repeated_steps": killed_at % period * step_s, "checkpoints": 1.5}
    truth |= {"downtime": pause_s, "wall_s": wall_s, "to_last_step_s": second.reports[-1]["unix_s"] - began_s}
    parts = {row["part"]: row["seconds"] for row in analyze("diagnose", f"{folder}/out", "--by", "part")}
    return {"killed_at": killed_at, "truth": truth, "parts": parts}


if __name__ == "__main__":
    trial = globals()[f"{sys.argv[1]}_trial"]
    for each in range(*map(int, sys.argv[2:])):
        print(json.dumps(trial(each)), flush=True)
