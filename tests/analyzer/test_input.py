import json
import os
import zipfile
from pathlib import Path

import pytest

from benchmarks.constructed import Constructed
from reference import analyzer_commands
from support.programs import analyze, run

ENTRY = "epoch\thours\ttop1Accuracy\n1\t0.25\t93.5\n2\t0.5\t94.00\n"


def repack(source, target, rename=lambda name: name, edit=lambda _, data: data):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            if rename(name):
                new.writestr(rename(name), edit(name, old.read(name)))
        new.writestr("__MACOSX/._x", "litter")


def write_mlbench(path):
    with zipfile.ZipFile(path, "w") as archive:
        for metric, value in {
            "global_cum_CumulativeTrainTimeEpoch": "8.5",
            "global_cum_agg": "tensor(2.5, device='cuda:0')",
        }.items():
            archive.writestr(
                f"result_{metric} @ 0.json", json.dumps([{"date": "", "value": value, "cumulative": False}])
            )
    return path


@pytest.mark.parametrize("make", [lambda: Constructed(2).write(Path()), lambda: write_mlbench("metrics_gloo-2.zip")])
def test_a_zip_that_was_renamed_repacked_or_unpacked_reads_the_same(make):
    def figures(path):
        return [(row["backend"], row["workers"], row["seconds"]) for row in analyze("shares", path)]

    source = make()
    Path("mes résultats").mkdir()
    repack(source, "mes résultats/metrics_gloo-2 (1).zip", lambda name: f"top/{name}")
    with zipfile.ZipFile(source) as archive:
        archive.extractall("unpacked/metrics_gloo-2")
    assert figures("mes résultats") == figures("unpacked") == figures(source) != []


@pytest.mark.parametrize(
    "data",
    [
        ENTRY.encode("utf-8-sig"),
        ENTRY.encode("utf-16"),
        ENTRY.replace("\n", "\r\n\r\n").upper().encode(),
        ("Our entry;;\n" + ENTRY.replace("\t", ";").replace(".", ",")).encode(),
        ENTRY.replace("0.5", '"5e-1"').encode(),
    ],
)
def test_an_untidy_entry_reads_the_same(data):
    Path("entry.tsv").write_bytes(data)
    Path("entry.json").write_bytes(json.dumps({"Model": "x", "CostPerHour": "3"}).encode("utf-16"))
    (row,) = analyze("runs", ".")
    assert (row["model"], row["time_to_target_s"], row["cost_usd"]) == ("x", 1800, 1.5)


def test_one_damaged_file_is_named_and_skipped_unless_strict():
    Constructed(1).write(Path())
    damaged = Constructed(2).write(Path())
    damaged.write_bytes(damaged.read_bytes()[:5000])
    Path("notes.txt").write_text("not a result")
    os.mkfifo("pipe")
    Path("loop").symlink_to(".")
    done = run("analyzer", "runs", ".", "--format", "json")
    assert len(json.loads(done.stdout)) == 1
    assert done.stderr.count("skipped") == 1
    assert "metrics_gloo-2.zip" in done.stderr
    assert "metrics_gloo-2.zip" in run("analyzer", "runs", ".", "--strict", status=2).stderr
    assert "notes.txt" in run("analyzer", "runs", "notes.txt", status=2).stderr


def test_a_missing_rank_is_flagged():
    repack(Constructed(2).write(Path("a")), "b.zip", lambda name: None if name.startswith("workers/1/") else name)
    (row,) = analyze("runs", "b.zip")
    assert (row["status"], row["samples_per_s"]) == ("incomplete", None)
    assert "missing_ranks" in row["warnings"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (b'{"format_version": 99}', "upgrade Lockstep"),
        (b"[" * 100_000, "limit"),
        (b" " * 70_000_000, "limit"),
        (b"[" + b"0," * 9_000_000 + b"0]", "limit"),
    ],
    ids=["newer", "deep", "large", "many"],
)
def test_what_is_newer_or_beyond_the_limits_is_refused_within_a_memory_cap(manifest, message):
    repack(
        Constructed(1).write(Path("a")), "b.zip", edit=lambda name, data: manifest if name == "lockstep.json" else data
    )
    # The sanitizers reserve more address space than any cap allows.
    cap = [] if "ASAN_OPTIONS" in os.environ else ["prlimit", "--data=500000000"]
    assert message in run(*cap, "analyzer", "runs", "b.zip", status=2).stderr


def test_help_has_examples_for_every_command():
    commands = analyzer_commands()
    assert len(commands) == 19
    for command in commands:
        assert run("analyzer", command, "--help").stdout.count(f"analyzer {command} ") >= 2
    assert "0." in run("analyzer", "--version").stdout
