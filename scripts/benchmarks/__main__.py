import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import (
    acceptance,
    accuracy,
    diagnosis,
    footprint,
    growth,
    incidents,
    kernels,
    language,
    layouts,
    network,
    nights,
    parallel,
    peers,
    predictions,
    queues,
    recorder,
    release,
    report,
    traces,
)
from .common import say

TRIALS: dict[str, Callable[..., None]] = {
    "peers": peers.run,
    "language": language.run,
    "sharding-memory": language.run_memory,
    "kernels": kernels.run,
    "accuracy": accuracy.run,
    "footprint": footprint.run,
    "analyzer": footprint.run_analyzer,
    "traces": traces.run,
    "growth": growth.run,
    "report": report.run,
    "stragglers": diagnosis.run_stragglers,
    "parallel": parallel.run,
    "faults": incidents.run_faults,
    "spells": incidents.run_spells,
    "dumps": incidents.run_dumps,
    "queues": queues.run,
    "recorder": recorder.run,
    "unchanged": diagnosis.run_unchanged,
    "slowdown": diagnosis.run_slowdown,
    "nights": nights.run_nights,
    "busy": nights.run_busy,
    "cluster-faults": acceptance.run_faults,
    "cluster-healthy": acceptance.run_healthy,
    "cluster-growth": acceptance.run_growth,
    "link": network.run_link,
    "methods": network.run_methods,
    "predict": predictions.run,
    "layouts": layouts.run,
    "rehearsals": layouts.run_rehearsals,
    "release": release.run,
}


def main() -> None:
    listing = "\n".join(f"  {name:<15} {trial.__doc__}" for name, trial in TRIALS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=f"Prints its results as Markdown. The trials:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help="default: peers, footprint and analyzer")
    parser.add_argument(
        "--output", type=lambda text: Path(text).expanduser(), metavar="DIR", help="keeps the runs there"
    )
    parser.add_argument(
        "--against", type=lambda text: Path(text).expanduser(), metavar="BIN", help="for release: another build's bin"
    )
    parser.add_argument(
        "--part", action="append", choices=release.PARTS, help="for release: only this part (repeatable)"
    )
    arguments = parser.parse_args()
    if "release" not in arguments.trials and (arguments.against or arguments.part):
        parser.error("--against and --part belong to the trial release")
    if "release" in arguments.trials and not (arguments.against and (arguments.against / "analyzer").is_file()):
        parser.error("release needs --against with the folder that holds another build's analyzer and harness")
    options = {"release": (arguments.against, arguments.part or list(release.PARTS))}
    if unknown := set(arguments.trials) - set(TRIALS):
        parser.error(f"unknown trial {min(unknown)!r}; choose from {', '.join(TRIALS)}")
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "unknown")
    say(f"{processor}, {len(os.sched_getaffinity(0))} processors, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.trials or ["peers", "footprint", "analyzer"]:
            folder = (arguments.output or Path(scratch)) / name
            if folder.exists():
                parser.error(f"{folder} holds an earlier trial; choose another --output")
            folder.mkdir(parents=True)
            say(f"\n## {name}\n")
            TRIALS[name](folder, *options.get(name, ()))


main()
