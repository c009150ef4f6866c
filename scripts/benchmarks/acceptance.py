"""The acceptance test on test hosts: planted faults, healthy launches, and how its time grows with the hosts."""

import shlex
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from .common import NETNS, say

# The shipped config, but for shorter watches.
BRIEF = {"soak_s": 3, "link_s": 0.3, "link_mb": 0.5, "max_elements": 1000}
RATE = "200mbit"

# Shell functions for the plants. They run where the switch is, so a host cannot see what they do to its port.
TOOLS = """
shape() { tc qdisc replace dev "$1" root tbf rate "$2" burst 32kb latency 200ms; }
until_said() { until grep -qs "$1" log; do sleep 0.05; done; }
stutter() {
  until grep -qs "the links" log; do
    kill -STOP "$(<pid2)"; sleep "${STUTTER_S:-0.004}"; kill -CONT "$(<pid2)"; sleep 0.001
  done
}
"""
SPLIT = """
ip link add other type bridge && ip link add trunk0 type veth peer name trunk1
ip link set trunk0 master switch0 up && ip link set trunk1 master other up && ip link set other up
ip link set port2 master other && ip link set port3 master other && shape trunk0 60mbit && shape trunk1 60mbit
"""
FLAP = "while sleep 0.2; do shape port2 5mbit; sleep 0.1; shape port2 200mbit; done"


class Plant(NamedTuple):
    named: str  # What the answer must say.
    drain: str = "host2"
    before: str = ""
    beside: str = ""
    settings: tuple[str, ...] = ()
    workers: int = 4


SHORT_WAIT = ("timeout_s=4",)
PLANTS = {
    "killed host": Plant("host2 died", beside='until_said "the links"; kill -KILL "$(<pid2)"', settings=SHORT_WAIT),
    "host cut off": Plant("host2 died", beside='until_said "the links"; ip link set port2 down', settings=SHORT_WAIT),
    "host dead from the start": Plant("host2 is missing", before="ip link set port2 down", settings=SHORT_WAIT),
    "missing host": Plant("host3 is missing", "host3", workers=3),
    "slow card": Plant("check its network card eth0", before="shape port2 120mbit"),
    "flapping card": Plant("The rate flaps", beside=FLAP),
    "split fabric": Plant("between (host0, host1) and (host2, host3)", "", before=SPLIT),
    "slow worker": Plant("Rank 2 on host2 is slow", beside='until_said "collectives:"; stutter'),
    "worker that slows": Plant("Rank 2 on host2 slows down", beside='until_said "each worker"; sleep 2.5; stutter'),
    "flipped bit": Plant("wrong bits on rank 2 on host2", settings=("inject.rank=2", "inject.flip_bit=true")),
    "unequal MTU": Plant("host2 has 1400 on eth0", before="ip -n host2 link set eth0 mtu 1400"),
    "port that drops large packets": Plant(
        "check eth0 on host2 and", "", before="ip link set port2 mtu 1000", settings=SHORT_WAIT
    ),
    "every card slow": Plant("Every link is slow", "", before="for n in 0 1 2 3; do shape port$n 100mbit; done"),
}
HEALTHY_NETWORKS = [
    (4, ["--hosts", "4", "--rate", "1gbit"]),
    (4, ["--hosts", "4"]),
    (6, ["--hosts", "3", "--cards", "2", "--rate", "500mbit"]),
    (4, ["--hosts", "2", "--rate", "1gbit"]),
]


def launch(folder: Path, network: list[str], plant: Plant) -> None:
    folder.mkdir(parents=True)
    harness = ["harness", "--config", "acceptance.yaml", "--output", "out"]
    harness += [word for setting in plant.settings for word in ("--set", setting)]
    ranks = [str(NETNS), "launch", str(plant.workers), "sh", "-c", 'echo $$ >"pid$RANK"; exec "$@"', "sh", *harness]
    script = f"{TOOLS}\n{plant.before}\n({plant.beside or 'true'}) &\n{shlex.join(ranks)} >log 2>&1 || true"
    subprocess.run([NETNS, *network, "bash", "-ec", script], cwd=folder, check=True, timeout=900)


def judge(folder: Path, *flags: str) -> tuple[int, str]:
    done = subprocess.run(["analyzer", "links", "out", *flags], cwd=folder, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def answer_to(name: str, folder: Path, *flags: str) -> tuple[int, str]:
    """The exit status and the words of `analyzer links` on four hosts with that fault."""
    plant = PLANTS[name]
    brief = tuple(f"collectives.{key}={value}" for key, value in BRIEF.items())
    launch(folder, ["--hosts", "4", "--rate", RATE], plant._replace(settings=brief + plant.settings))
    return judge(folder, "--expect-hosts", "host[0-3]", *flags)


def is_right(name: str, status: int, answer: str) -> bool:
    plant = PLANTS[name]
    closing = f"Hosts to drain: {plant.drain}" if plant.drain else "No host to drain"
    return status == 3 and plant.named in answer and answer.splitlines()[-1].partition(": the fault")[0] == closing


def run_faults(folder: Path) -> None:
    """Whether the acceptance test fails and names each planted fault, in three launches of each."""
    say("| fault | right | first line of the last answer |\n| --- | --- | --- |")
    for name in PLANTS:
        answers = [answer_to(name, folder / f"{name}-{attempt}") for attempt in range(3)]
        right = sum(is_right(name, *answer) for answer in answers)
        say(f"| {name} | {right} of {len(answers)} | {answers[-1][1].splitlines()[0]} |")


def run_healthy(folder: Path) -> None:
    """How often the shipped acceptance test does not pass healthy test hosts, in 20 launches."""
    passed = 0
    for number in range(20):
        workers, network = HEALTHY_NETWORKS[number % len(HEALTHY_NETWORKS)]
        launch(folder / str(number), network, Plant("", workers=workers))
        status, answer = judge(folder / str(number))
        passed += status == 0
        if status != 0:
            say(f"- {' '.join(network)}: {answer.splitlines()[0]}")
    say(f"{passed} of 20 passed")


def run_growth(folder: Path) -> None:
    """The time of the acceptance test's links on 8, 16 and 32 test hosts."""
    say("| hosts | seconds | verdict |\n| --- | --- | --- |")
    settings = ("collectives.compute=false", "collectives.link_mb=0.25", "collectives.max_elements=1")
    for hosts in (8, 16, 32):
        start = time.monotonic()
        launch(
            folder / str(hosts),
            ["--hosts", str(hosts), "--rate", "50mbit"],
            Plant("", settings=settings, workers=hosts),
        )
        say(f"| {hosts} | {time.monotonic() - start:.0f} | {judge(folder / str(hosts))[1].splitlines()[0]} |")
