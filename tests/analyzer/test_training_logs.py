"""The output of Megatron-LM and torchtitan as runs."""

import random
from pathlib import Path

import pytest

from support.programs import analyze, page_data, run
from support.training_logs import SECRET, cancelled, megatron, torchtitan, write

TRACEBACK = "Traceback (most recent call last):"


def noisy(seconds, count=100, seed=0):
    chance = random.Random(seed)
    return [seconds * chance.gauss(1, 0.005) for _ in range(count)]


def incidents(*paths):
    return [(row["kind"], row["ranks"], row["first_step"], row["last_step"]) for row in analyze("diagnose", *paths)]


@pytest.mark.parametrize(
    ("name", "layout", "step_s", "ending"),
    [
        ("16-gpus", (16, 4, 4), 1.38, "Slurm cancelled it"),
        ("256-gpus", (256, 4, 64), 6.72, "Slurm cancelled it at its time limit"),
        ("deepspeed-64-gpus", (64, 4, 16), 137, "its log ends without saying why, so it may still be running"),
    ],
)
def test_bigsciences_logs(name, layout, step_s, ending, real_data):
    log = real_data / f"training-logs/megatron-{name}.out"
    (row,) = analyze("runs", log)
    assert (row["workers"], row["tp"], row["pp"]) == layout
    assert (row["step_s"], row["error"]) == (pytest.approx(step_s, rel=0.005), ending)
    assert incidents(log) == []
    assert ending in run("analyzer", "diagnose", log).stdout


@pytest.mark.parametrize("framework", [megatron, torchtitan])
def test_a_log_that_was_copied_from_a_web_page_reads_the_same(framework):
    clean = write("clean.out", framework([30, *[4] * 40], finishes=True))
    Path("copied.out").write_text(Path(clean).read_text().replace(" ", "\u00a0"))
    (expected,), (row,) = analyze("runs", clean), analyze("runs", "copied.out")
    assert expected["samples"] > 0
    assert row == expected | {"path": row["path"]}


@pytest.mark.parametrize("damaged", [0, 1, -1])
def test_a_line_with_a_damaged_batch_size_still_counts_its_samples(damaged):
    clean = write("clean.out", megatron([30, *[4] * 40]))
    lines = [line for line in Path(clean).read_text().splitlines() if "global_batch_size" not in line]
    place = [at for at, line in enumerate(lines) if "global batch size:" in line][damaged]
    lines[place] = lines[place].replace("global batch size:", "global ba[rank3] hello")
    Path("damaged.out").write_text("\n".join(lines) + "\n")
    (expected,), (row,) = analyze("runs", clean), analyze("runs", "damaged.out")
    assert (row["samples"], row["samples_per_s"]) == (expected["samples"], expected["samples_per_s"])


def test_megatrons_model_is_counted_from_its_arguments():
    (row,) = analyze("runs", write("a.out", megatron([30, *[4] * 20], finishes=True)))
    assert (row["parameters"], row["dp"], row["tp"], row["status"]) == (8_030_261_248, 8, 2, "complete")
    assert row["tokens_per_s"] == pytest.approx(128 * 8192 / 4)


@pytest.mark.parametrize(
    "mesh",
    [
        "Building 2-D device mesh with ['dp_shard', 'tp'], [4, 2]",
        "Building 2-D device mesh with ['dp', 'tp'], [4, 2]",
        "Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard=4, cp=1, tp=2, ep=1, etp=1",
    ],
)
@pytest.mark.parametrize("ranks", [1, 3])
def test_torchtitan_agrees_with_its_own_mfu(mesh, ranks):
    (row,) = analyze("runs", write("a.log", torchtitan([9, *[1.2] * 49], mesh, ranks)))
    assert (row["model"], row["workers"], row["dp"], row["tp"], row["status"]) == ("llama3 8B", 8, 4, 2, "complete")
    assert (row["step_s"], row["mfu"]) == pytest.approx((1.2, 0.3997), rel=0.002)
    assert row["peak_gpu_mb"] == pytest.approx(49.5 * 2**30 / 1e6)


def test_a_spell_and_a_pause_are_found_and_a_checkpoint_is_neither():
    steps_s = noisy(4)
    steps_s[39:59] = noisy(6, 20)
    steps_s[79] += 15
    log = write("a.out", megatron(steps_s, save_every=25, finishes=True))
    assert incidents(log) == [("slow_spell", None, 40, 59), ("pause", None, 80, 80)]
    parts = {row["part"]: row["seconds"] for row in analyze("diagnose", log, "--by", "part")}
    assert [parts[name] for name in ("useful_steps", "incidents", "start_up")] == pytest.approx([400, 55, 60], rel=0.04)
    assert parts["checkpoints"] == pytest.approx(80, abs=3)
    run("analyzer", "report", log, "--output", "report.html")
    assert "steps 40 to 59" in str(page_data("report.html")["galleries"][0]["findings"])


@pytest.mark.parametrize(
    ("ending", "kind", "ranks", "words"),
    [
        (
            [
                f"[rank2]: {TRACEBACK}",
                "[rank2]: RuntimeError: Connection closed by peer",
                f"[rank9]: {TRACEBACK}",
                "[rank9]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
            ],
            "crash",
            "9",
            "a GPU ran out of memory",
        ),
        ([f"[rank3]: {TRACEBACK}", f"[rank3]: KeyError: '{SECRET}'"], "crash", "3", "the script raised KeyError"),
        (["[rank4]:[E301] [Rank 4] Watchdog caught collective operation timeout: WorkNCCL"], "hang", None, "watchdog"),
        (
            ["Root Cause (first observed failure):", "  host      : gpu07", "  rank      : 5", "  exitcode  : -9"],
            "crash",
            "5",
            "killed by signal 9, on rank 5 on gpu07",
        ),
        (["srun: error: gpu07: task 1: Segmentation fault (core dumped)", cancelled(141)], "crash", None, "on gpu07"),
        ([cancelled(4000, "DUE TO TIME LIMIT ")], "hang", None, "after its last step"),
    ],
)
def test_the_ending_is_the_first_cause_and_never_a_victims(ending, kind, ranks, words):
    (row,) = analyze("diagnose", write("a.out", megatron(noisy(4, 20)), ending))
    assert (row["kind"], row["ranks"], row["first_step"]) == (kind, ranks, 21)
    assert words in row["description"]


def test_a_timeout_costs_its_wait():
    timeout = "[Rank 4] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9) ran for 600012 milliseconds"
    (row,) = analyze("diagnose", write("a.out", megatron([4] * 20), timeout))
    assert row["lost_s"] == pytest.approx(600.012)


def test_tasks_that_slurm_kills_at_the_time_limit_did_not_crash():
    killed = "srun: error: gpu07: tasks 0-7: Killed"
    assert incidents(write("a.out", megatron([4] * 20), killed, cancelled(141, "DUE TO TIME LIMIT "))) == []


@pytest.mark.parametrize("names", [("1.out", "2.out"), ("requeued.out",)])
def test_attempts_are_joined(names):
    first = [*megatron([4] * 70, save_every=50), cancelled(361, "DUE TO PREEMPTION ")]
    second = list(megatron([4] * 50, began_s=1000, first=51, finishes=True))
    for name, lines in zip(names, [first, second] if len(names) == 2 else [first + second], strict=True):
        write(f"logs/{name}", lines)
    assert incidents("logs") == [("restart", None, 51, 70)]
    parts = {row["part"]: row["seconds"] for row in analyze("diagnose", "logs", "--by", "part") if row["seconds"]}
    expected = {"useful_steps": 400, "repeated_steps": 80, "start_up": 120, "checkpoints": 20, "downtime": 639}
    assert parts == pytest.approx(expected | {"other": 1})
    assert [row["goodput"] for row in analyze("runs", "logs")] == pytest.approx([400 / 1260] * 2)


@pytest.mark.parametrize(("step_s", "status"), [(4, 0), (4.6, 3)])
def test_logs_are_gated(step_s, status):
    for launch in range(3):
        write(f"before/{launch}.out", megatron(noisy(4, seed=launch), began_s=1000 * launch))
        write(f"after/{launch}.out", megatron(noisy(step_s, seed=3 + launch), began_s=9000 + 1000 * launch))
    run("analyzer", "compare", "after", "--baseline", "before", "--gate", 5, status=status)


def test_logs_predict_other_sizes():
    for workers in (8, 16, 32, 64):
        write(f"logs/{workers}.out", megatron(noisy(4 + 0.5 * (1 - 8 / workers), 20), workers))
    (row,) = analyze("predict", "logs", "--workers", 128)
    assert row["step_s"] == pytest.approx(4.47, rel=0.03)


def test_nothing_but_figures_and_known_words_is_taken():
    write("logs/a.out", megatron(noisy(4)), f"export HF_TOKEN={SECRET}", TRACEBACK, f"ValueError: {SECRET}")
    write("logs/b.out", torchtitan(noisy(1)))
    run("analyzer", "report", "logs", "--output", "report.html")
    shown = str([page_data("report.html"), analyze("runs", "logs"), analyze("diagnose", "logs")])
    assert "Step time over the run" in shown and "the script raised ValueError" in shown
    assert SECRET not in shown + Path("report.html").read_text()


def test_a_line_that_was_cut_off_is_left_out():
    text = Path(write("a.out", megatron([4] * 20))).read_text()
    Path("a.out").write_text(text[: text.rindex("4000.0") + 2])
    (row,) = analyze("runs", "a.out")
    assert (row["step_s"], row["samples"]) == (4, 19 * 128)
