"""An answer claims no more than its evidence, and ranks only what is alike."""

import json
from pathlib import Path

import pytest

from benchmarks.constructed import Constructed
from benchmarks.simulated_traces import SimulatedJob, write_trace
from support.nccl_logs import Log, write
from support.programs import ROOT, analyze, run


def first_line(*words, status=0):
    return run("analyzer", *words, status=status).stdout.partition("\n")[0]


class Starved(Constructed):
    """Its passes had a processor for a third of their time."""

    def tables(self, rank, last_arrival):
        tables = super().tables(rank, last_arrival)
        for phase in ("fwd_pass", "backprop"):
            tables["steps"][f"cpu_{phase}"] = tables["steps"][phase] / 3
        return tables


@pytest.mark.usefixtures("minding_disturbance")
def test_a_disturbed_launch_decides_nothing_and_gives_way_to_a_quiet_one():
    Constructed(1, config={"backend": "mpi"}).write(Path("runs"))
    Constructed(2).write(Path("runs"))
    Starved(2, slowdown=3, config={"backend": "mpi"}).write(Path("runs"))
    assert "cannot tell which to choose" in first_line("choose", "runs")
    assert not any(row["chosen"] for row in analyze("choose", "runs", "--where", "workers=2"))
    for command in ("shares", "workers", "explain"):
        said = first_line(command, "runs", "--where", "backend=mpi")
        assert said.startswith("Cannot tell: ") and "other processes took" in said
    Constructed(2, seed=2, config={"backend": "mpi"}).write(Path("runs/2"))
    assert "no clear difference" in first_line("choose", "runs")
    assert "is left out: other processes disturbed it" in run("analyzer", "speedup", "runs").stdout


@pytest.mark.usefixtures("minding_disturbance")
@pytest.mark.parametrize(("target", "baseline"), [("busy", "quiet"), ("quiet", "busy")])
def test_a_gate_neither_passes_nor_fails_on_disturbed_launches(target, baseline):
    for seed in range(3):
        Constructed(1, seed=seed).write(Path("quiet", str(seed)))
        Starved(1, seed=seed, slowdown=3, unix_s=1.9e9).write(Path("busy", str(seed)))
    assert "disturbed" in analyze("compare", target, "--baseline", baseline, "--gate", 5, status=4)["gate"]["reason"]


def test_the_report_on_the_reference_results_chooses_no_length():
    said = run("analyzer", "report", ROOT / "results/reference", "--output", "report.html").stderr
    assert said.startswith("With 2 workers, there is no clear difference between mpi and gloo")


def test_runs_that_differ_only_in_length_are_not_ranked_or_given_as_the_best():
    Constructed(1, config={"train.epochs": 1}).write(Path("short"))
    Constructed(2, config={"train.epochs": 1}).write(Path("short"))
    Constructed(2, slowdown=0.6, config={"train.epochs": 9}).write(Path("long"))
    assert [row["verdict"] for row in analyze("choose", ".", "--where", "workers=2")] == ["reference"]
    assert " 1.9 times" in first_line("speedup", ".")


def test_jobs_of_an_unknown_size_are_not_ranked():
    for name, kernel in (("a", 1000), ("b", 4000)):
        (trace,) = SimulatedJob(1, kernel=kernel, first_process=kernel).traces()
        trace["distributedInfo"] = {"backend": "nccl" if name == "a" else "gloo", "rank": 0}
        write_trace(Path("traces", name, "trace.json"), trace)
    assert "unknown how many workers" in first_line("choose", "traces")
    assert "0 workers" not in run("analyzer", "report", "traces", "--output", "report.html").stderr


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("agg iters: 1", "agg iters: 8"),
        ("graph: 0", "graph: 10"),
        (
            "# Using devices",
            "# Blocking Enabled: wait for completion and barrier after each collective\n# Using devices",
        ),
    ],
)
def test_logs_of_nccl_tests_in_other_modes_are_not_compared(usual, other):
    write("old/a.log", Log(rate=20).text())
    write("same/a.log", Log(rate=10).text())
    write("other/a.log", Log(rate=10).text().replace(usual, other))
    assert analyze("compare", "same", "--baseline", "old", "--gate", 5, status=3)["verdict"] == "regression"
    assert analyze("compare", "other", "--baseline", "old", "--gate", 5, status=4)["verdict"] == "inconclusive"


def test_the_text_and_the_json_of_one_nccl_test_count_once():
    write("logs/a.log", Log().text())
    write("logs/a.json", Log().json())
    write("logs/b.log", Log(rate=20.1).text())
    assert sorted(Path(row["path"]).name for row in analyze("runs", "logs")) == ["a.json", "b.log"]


@pytest.mark.parametrize("control", ["\x1b[2J", "\x9b2J", "\x9d0;title\x9c", "\u202e", "\x85"])
@pytest.mark.parametrize("form", ["table", "markdown", "csv", "json"])
def test_no_control_character_reaches_the_terminal(control, form):
    Constructed(1, config={"model": f"m{control}x"}).write(Path(f"a{control}b"))
    done = run("analyzer", "runs", ".", "--format", form, "--wide")
    if form == "json":
        assert json.loads(done.stdout)[0]["model"].endswith("x")
    assert control[0] not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("cp1252", "entry.tsv:4: the byte 0xe9 at offset "),
        ("gbk", "entry.tsv:4: the byte 0xa8"),
        ("utf-16-le", "entry.tsv:"),
    ],
)
def test_a_table_in_an_undeclared_encoding_is_refused_with_the_place(encoding, message):
    Path("entry.tsv").write_text(
        "epoch\thours\ttop1Accuracy\tnote\n1\t1\t90\ta\n2\t2\t93\tb\n3\t3\t95\tcafé\n", encoding
    )
    Path("entry.json").write_text("{}")
    said = run("analyzer", "runs", "entry.tsv", status=2).stderr
    assert message in said and "UTF-8" in said
