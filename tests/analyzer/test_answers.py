"""What the commands open with, and how they fit a terminal."""

import re
from pathlib import Path

import pytest

from benchmarks.constructed import Constructed
from support.nights import Nights, date_of
from support.programs import ROOT, analyze, page_data, run
from support.terminal import on_terminal

HERE = Path()
SWEEP = ROOT / "tests/fixtures/format-1-sweep"
TABLES = ["runs", "speedup", "choose", "shares", "epochs", "workers", "explain", "predict", "history"]


def answer(*words, status=0):
    return run("analyzer", *words, status=status).stdout.partition("\n\n")[0]


def check_fit(*words):
    lines = on_terminal("analyzer", *words, status=None)
    assert [line for line in lines if len(line) > 80] == []
    assert re.findall(r"\de[-+]\d\d\b", "\n".join(lines)) == []
    return lines


@pytest.mark.parametrize("command", TABLES)
def test_a_command_opens_with_a_sentence_and_fits_80_columns(command):
    assert answer(command, SWEEP).endswith(".")
    for path in (SWEEP, ROOT / "results/reference", "--help"):
        check_fit(command, path)


def test_the_page_calls_a_traced_job_by_its_folder(real_data):
    folders = ["dlrm-8-ranks", "sampled-2-of-128"]
    run("analyzer", "report", *(real_data / "traces" / folder for folder in folders))
    assert [gallery["name"].split(",")[0] for gallery in page_data("report.html")["galleries"]] == folders


def test_other_tools_results_fit_80_columns(real_data):
    for command, place in [
        *((command, "mlbench") for command in ("runs", "speedup", "choose", "shares", "explain")),
        *((command, "traces/dlrm-8-ranks") for command in ("kernels", "workers", "explain")),
        ("runs", "dawnbench"),
        ("collectives", "nccl-tests/old-format"),
    ]:
        assert len(check_fit(command, real_data / place)) > 10


def test_a_narrow_terminal_names_every_column_and_wide_shows_what_a_pipe_does():
    piped = run("analyzer", "speedup", SWEEP).stdout.splitlines()
    assert on_terminal("analyzer", "speedup", SWEEP, "--wide") == piped
    narrow = "\n".join(check_fit("speedup", SWEEP))
    left_out = re.search(r"Not shown: (.*?)\.\s", narrow, re.DOTALL)[1].replace(",", " ").split()
    head = next(line.split() for line in piped if line.startswith("backend"))
    assert set(left_out) < set(head) - {"backend", "workers", "speedup", "efficiency"}
    for row in analyze("speedup", SWEEP):
        assert re.search(rf"^{row['backend']} +{row['workers']} .* {row['speedup']:.2f} ", narrow, re.MULTILINE)
    csv = ["analyzer", "speedup", SWEEP, "--format", "csv"]
    assert set(run(*csv).stdout.splitlines()) <= set(on_terminal(*csv))


def test_long_and_wide_names_fit_too():
    for number in range(3):
        config = {"model": "模型" * 30 + str(number), "tags": ["x" * 200 + str(number)]}
        Constructed(2, config=config).write(Path("p" * 120, str(number) * 90))
    for command in ("runs", "shares", "workers"):
        lines = on_terminal("analyzer", command, ".", columns=60)
        assert max(len(line) + line.count("模") + line.count("型") for line in lines) <= 60


def test_a_slowdown_is_called_one_and_hours_are_hours():
    Constructed(1, noise=0, slowdown=1000).write(HERE)
    Constructed(2, noise=0, slowdown=1000, transfer_s=1900).write(HERE)
    assert answer("speedup", ".").startswith("resnet20 with 2 workers on 2 hosts is 10 times slower than one worker")
    assert "took 33.3 h where ideal scaling gives 1.67 h" in answer("explain", ".")


def test_explain_combines_repeats_and_leaves_one_worker_out():
    Constructed(1, noise=0).write(HERE)
    Constructed(1, noise=0, encode_s=0.01, config={"aggregation.method": "fp16"}).write(Path("fp16"))
    for seed, transfer_s in enumerate((0.01, 0.02, 0.09)):
        Constructed(2, noise=0, seed=seed, transfer_s=transfer_s).write(Path(str(seed)))
    rows = analyze("explain", ".")
    assert {(row["workers"], row["repeats"]) for row in rows} == {(2, 3)}
    assert [row["seconds"] for row in rows if row["cause"] == "transfer"] == pytest.approx([60 * 0.02])
    assert sum(row["seconds"] for row in rows) == pytest.approx(rows[0]["gap_s"])


def test_a_straggler_that_moves_between_repeats_is_no_hosts_fault():
    Constructed(1).write(HERE)
    for rank in (1, 2, 3):
        Constructed(4, seed=rank, delays_s={(rank, "init"): 0.05}).write(Path(str(rank)))
    assert "no one host is at fault" in answer("explain", ".")
    assert "Check that host" in answer("explain", "metrics_gloo-1.zip", "1")


def test_a_job_that_did_not_finish_is_sent_to_diagnose():
    Constructed(2, status="failed").write(HERE)
    assert "none of these runs has finished. `analyzer diagnose`" in run("analyzer", "explain", ".").stdout


def test_the_page_asks_for_no_baseline_of_runs_that_have_one_size():
    Constructed(2).write(HERE)
    run("analyzer", "report", ".")
    assert "no speedup" not in str(page_data("report.html")["galleries"][0]["warnings"])
    Constructed(4).write(HERE)
    run("analyzer", "report", ".")
    assert "no speedup" in str(page_data("report.html")["galleries"][0]["warnings"])


def test_a_missed_goal_comes_before_the_causes():
    for workers, accuracy in ((1, 0.9), (2, 0.5)):
        Constructed(workers, accuracies=(accuracy,), config={"train.target_accuracy": 80}).write(HERE)
    assert answer("explain", ".").startswith("resnet20 with 2 workers on 2 hosts missed the goal")


def test_a_loss_that_a_gain_offsets_is_named():
    Constructed(1, noise=0).write(HERE)
    Constructed(2, noise=0, transfer_s=0.02, phase_s={"backprop": 0.04}).write(HERE)
    said = answer("explain", ".")
    assert "only because a gain offsets what it loses to network transfer" in said
    assert "offset by a gain of 1.2 s in compute" in said


def test_mlbenchs_odd_baseline_is_pointed_out(real_data):
    said = answer("explain", real_data / "mlbench/cifar10-resnet20-all-reduce")
    assert re.search(r"The baseline, .* is odd: it spends 2\d% of its time in comp_metrics", said)
    assert "is odd" not in run("analyzer", "explain", SWEEP).stdout


def test_history_gives_each_dates_verdict_as_the_gate_does():
    nights = Nights()
    slowdowns = {1: 1, 2: 1.004, 3: 0.998, 4: 1.002, 5: 3, 6: 1.1, 7: 0.5}
    for day, slowdown in slowdowns.items():
        nights.run([day], slowdown=slowdown)
    rows = [row for row in analyze("history", "nightly", "--gate", 10) if row["section"] == "throughput"]
    assert [row["verdict"] for row in rows] == [None, *(nights.gate(day)[1]["verdict"] for day in range(2, 8))]
    assert rows[4]["step_change"] == pytest.approx(2, rel=0.01)
    assert answer("history", "nightly", "--date", date_of(4)).startswith("Verdict for 2026-03-04: pass")
    assert answer("history", "nightly", "--date", date_of(1)).startswith("No verdict for 2026-03-01")
    rates = next(line for line in run("analyzer", "history", "nightly").stdout.splitlines() if " ! " in line)
    assert re.findall(r"[!?+]", rates) == ["!", "!", "+"]


def test_a_slowdown_that_the_gate_cannot_judge_is_still_marked():
    nights = Nights()
    nights.run([1], repeats=1)
    nights.run([2], repeats=1, slowdown=3)
    said = answer("history", "nightly")
    assert said.startswith("Verdict for 2026-03-02: cannot tell")
    assert "a: a step took 3.0 times as long, but it needs at least 2 more launches" in said
    assert " ? " in run("analyzer", "history", "nightly").stdout


def test_a_limit_on_what_was_not_measured_is_no_pass():
    Constructed(2).write(HERE)
    done = run("analyzer", "report", ".", "--min-gbps", 1, "--output", "report.html")
    assert (done.stdout, done.stderr[:33]) == ("report.html\n", "CANNOT TELL: no link was measured")
