"""Every analyzer command in two builds, on the same inputs."""

import base64
import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .common import Words, output_of, print_table, say
from .differences import Difference, differences

ROOT = Path(__file__).resolve().parents[2]
SWEEP = ROOT / "tests/fixtures/format-1-sweep"
FIXTURES = ROOT / "tests/fixtures/format-1"
EXPORTS = ("dawnbench-run", "dawnbench-entry", "fairchem", "mllog")
JSON = ("--format", "json")
# Each is a result and its baseline. The foreign ones lie under LOCKSTEP_TEST_DATA.
OWN_PAIRS = (
    (SWEEP / "repeat-3", SWEEP / "repeat-2"),
    (FIXTURES / "training", SWEEP),
    (FIXTURES / "training", FIXTURES / "training"),
    (FIXTURES / "journals", FIXTURES / "training/metrics_gloo-2.zip"),
    (FIXTURES / "collectives", FIXTURES / "collectives"),
)
FOREIGN_PAIRS = (
    ("fairchem/target.json", "fairchem/baseline.json"),
    ("launch-bound/one-host-3-percent-slower", "launch-bound/equal-hosts"),
    ("dawnbench/run/resnet20/1500003600", "dawnbench/run/resnet20/1500000000"),
    (
        "mlbench/cifar10-resnet20-all-reduce/metrics_nccl-4.zip",
        "mlbench/cifar10-resnet20-all-reduce/metrics_gloo-4.zip",
    ),
)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir())


def calls_on(folder: Path, tables: list[str]) -> Iterator[Words]:
    yield from ([table, folder, *JSON] for table in tables)
    yield ["runs", folder, "--target", 50, *JSON]
    yield ["speedup", folder, "--baseline-workers", 2, *JSON]
    yield ["shares", folder, "--phases", "fwd_pass,backprop,agg", *JSON]
    yield ["predict", folder, "--workers", "2,4,...,64", "--bandwidth-gbps", "1,10", "--latency-us", 50, *JSON]
    yield ["predict", folder, "--held-out", *JSON]
    yield ["report", folder, "--output", "report.html"]
    yield from (["export", folder, "--to", name, "--output", name] for name in EXPORTS)
    # A trace is of one run. The last archive by name has several workers wherever any has.
    yield ["trace", max(folder.glob("*.zip"), default=folder), "--steps", 4, "--output", "trace.json"]


def all_calls(analyzer: Path, data: Path | None) -> Iterator[Words]:
    """The commands are those that this analyzer lists."""
    listed = re.findall(r"(?m)^  (\w+) ", output_of([analyzer, "--help"]).partition("Options:")[0])
    tables = [name for name in listed if name not in ("compare", "report", "plot", "trace", "export")]
    folders, pairs = (
        [
            SWEEP,
            *subfolders(FIXTURES),
            *subfolders(FIXTURES.with_name("format-2")),
            *subfolders(ROOT / "results/reference"),
        ],
        list(OWN_PAIRS),
    )
    if data:
        folders += [folder for kind in subfolders(data) for folder in subfolders(kind) or [kind]]
        pairs += [(data / result, data / baseline) for result, baseline in FOREIGN_PAIRS]
    for folder in folders:
        yield from calls_on(folder, tables)
    for result, baseline in pairs:
        yield from (["compare", result, "--baseline", baseline, *more, *JSON] for more in ([], ["--gate", "5"]))
    fitted = [FIXTURES / "training", FIXTURES / "collectives"]
    yield ["predict", *fitted, "--workers", "2,4,...,64", "--aggregation", "allreduce,overlap,fp16", *JSON]
    yield ["plot", FIXTURES / "training", "--format", "svg", "--output", "figures"]


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def contents_of(file: Path) -> Any:
    """As JSON, so that numbers are compared as numbers."""
    if file.suffix == ".svg":
        return "a figure"  # The report has the data of the charts.
    text = file.read_text()
    if file.suffix == ".html":
        (packed,) = re.findall(r'<script id="data"[^>]*>([^<]*)', text)
        return json.loads(zlib.decompress(base64.b64decode(packed + "==")))
    if file.suffix in (".csv", ".tsv"):
        rows = csv.DictReader(text.splitlines(), delimiter="," if file.suffix == ".csv" else "\t")
        return [{name: parsed(cell) for name, cell in row.items()} for row in rows]
    if file.suffix == ".json":
        return json.loads(text)
    return [parsed(line.removeprefix(":::MLLOG ")) for line in text.splitlines()]


def outcome_of(analyzer: Path, words: Words, scratch: Path) -> tuple[int, Any]:
    """The exit status, and what the command wrote or else printed."""
    scratch.mkdir()
    done = subprocess.run([analyzer, *map(str, words)], cwd=scratch, capture_output=True, text=True, check=False)
    files = sorted(path for path in scratch.rglob("*") if path.is_file())
    written = [{"file": str(file.relative_to(scratch)), "data": contents_of(file)} for file in files]
    shutil.rmtree(scratch)
    return done.returncode, written or parsed(done.stdout)


def brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False).replace("|", "\\|")
    return text if len(text) <= 50 else text[:47] + "..."


def print_differences(found: dict[tuple[str, str, str], list[tuple[str, Difference]]]) -> None:
    rows = []
    for (command, column, kind), cases in sorted(found.items()):
        first = cases[0][1]
        rows.append([command, column, kind, len(cases), len(dict(cases)), brief(first.old), brief(first.new)])
    print_table(["command", "column", "difference", "times", "calls", "first: other build", "this build"], rows)


def compare_outputs(folder: Path, this: Path, other: Path) -> None:
    variable = os.environ.get("LOCKSTEP_TEST_DATA")
    if not variable:
        say("LOCKSTEP_TEST_DATA is not set, so other tools' results are left out.\n")
    elif not Path(variable).is_dir():
        raise SystemExit(f"LOCKSTEP_TEST_DATA names {variable}, which is not a folder")
    calls: Counter[str] = Counter()
    answered: Counter[str] = Counter()
    found: dict[tuple[str, str, str], list[tuple[str, Difference]]] = defaultdict(list)
    for words in all_calls(other / "analyzer", Path(variable).resolve() if variable else None):
        command, call = str(words[0]), shlex.join(map(str, words))
        old_status, old = outcome_of(other / "analyzer", words, folder / "scratch")
        new_status, new = outcome_of(this / "analyzer", words, folder / "scratch")
        calls[command] += 1
        answered[command] += bool(old and new)
        changes = [Difference("changed exit status", "", old_status, new_status)] if old_status != new_status else []
        for change in [*changes, *differences(old, new)]:
            found[command, change.column, change.kind].append((call, change))

    differing = Counter(command for command, _ in {(key[0], call) for key in found for call, _ in found[key]})
    head = ["command", "calls", "with output in both", "that differ"]
    print_table(head, [[command, count, answered[command], differing[command]] for command, count in calls.items()])
    if found:
        print_differences(found)
        lines = (json.dumps({"call": call} | asdict(change)) + "\n" for key in found for call, change in found[key])
        (folder / "differences.jsonl").write_text("".join(lines))
        say("With --output, release/differences.jsonl has each difference and its call.\n")
