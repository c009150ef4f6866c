import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

import torch
from support.datasets import patterned_images, write_image_folders
from support.programs import ENDLESS, ROOT, SMALL, analyze, flags, has_steps, run, wait_until

SWEEP = [ROOT / "scripts/sweep", "--config", "resnet.yaml", "--output", "out"]


def test_a_sweep_holds_samples_equal_combines_repeats_and_skips_what_is_done():
    words = [*SWEEP, "--workers", "1,2", "--backends", "gloo,mpi", "--repeats", 2, *flags({"train.max_steps": 5})]
    run(*words)
    runs = analyze("runs", "out")
    assert {(row["samples"], row["config"]["threads"]) for row in runs} == {(40, 1)}
    assert sorted(row["seed"] for row in runs) == [1] * 4 + [2] * 4
    rows = analyze("speedup", "out")
    assert [(row["backend"], row["workers"], row["repeats"]) for row in rows] == [
        ("gloo", 1, 2),
        ("gloo", 2, 2),
        ("mpi", 1, 2),
        ("mpi", 2, 2),
    ]
    Path("out/metrics_mpi-2.zip").unlink()
    assert run(*words).stderr.count("skipped") == 7
    assert len(analyze("runs", "out")) == 8


def test_a_sweep_goes_on_past_a_failure_and_no_shell_sees_its_values():
    done = run(*SWEEP, "--workers", 1, "--vary", "model=$(touch hacked),mlp", *flags({}), status=1)
    assert "1 of 2 cases finished" in done.stderr
    assert sorted(row["status"] for row in analyze("runs", "out")) == ["complete", "failed"]
    assert not list(Path().rglob("hacked"))
    assert "did you mean 'seed'" in run(*SWEEP, "--workers", 1, "--vary", "sed=1,2", status=2).stderr


@pytest.mark.timed
@pytest.mark.exhaustive
def test_a_suite_with_a_bad_a_crashing_and_a_hanging_case_finishes_and_shows_them():
    def run_suite(date, cases, status):
        Path("nightly.yaml").write_text(
            json.dumps({"set": SMALL, "workers": [2], "tags": {"owner": "a, b"}, "cases": cases})
        )
        run(ROOT / "scripts/sweep", "--suite", "nightly.yaml", "--date", date, "--output", "out", status=status)

    run_suite("2026-03-01", [{"name": name} for name in ("crash", "hang", "good")], 0)
    crash = {"name": "crash", "set": {"model": "mlp", "optimizer.learning_rate": 1e12}}
    hang = {"name": "hang", "time_limit_s": 6, "set": {"inject.delay_ms": 1e8}}
    run_suite("2026-03-02", [{"models": ["resnet21"]}, crash, hang, {"name": "good"}], 1)
    rows = analyze("history", "out")
    failing = {row["case"]: (row["stage"], row["error"]) for row in rows if row["section"] == "newly_failing"}
    assert {case: stage for case, (stage, _) in failing.items()} == {
        "resnet21 x2": "listed",
        "crash x2": "first step",
        "hang x2": "model built",
    }
    assert "unknown model 'resnet21'" in failing["resnet21 x2"][1]
    assert "not finite" in failing["crash x2"][1]
    assert failing["hang x2"][1] == "timed out after 6 s"
    assert [
        (row["count"], row["change"]) for row in rows if row["stage"] == "finished" and row["section"] == "stage"
    ] == [(1, -2)]
    assert [row["date"] for row in rows if row["case"] == "good x2"] == ["2026-03-01", "2026-03-02"]
    assert analyze("runs", "out", "--where", "case=good x2")[0]["tags"] == ["owner=a, b"]
    assert analyze("compare", "out/2026-03-02", "--baseline", "out", "--gate", 5, status=3)["verdict"] == "regression"


@pytest.mark.parametrize(("suite", "cases"), [("daily", 30), ("monthly", 306)])
def test_the_shipped_suites_list_their_cases(suite, cases):
    done = run(ROOT / "scripts/sweep", "--suite", suite, "--launcher", "no-such-launcher", status=2)
    assert f"[1/{cases}]" in done.stderr
    assert "cannot run 'no-such-launcher'" in done.stderr


@pytest.mark.timed
def test_ab_stops_at_a_clear_regression_and_names_its_phase():
    slowdown = [
        "--target-set",
        "inject.phase=opt_step",
        "--target-set",
        "inject.delay_ms=200",
        "--target-set",
        "inject.rank=1",
    ]
    done = run(ROOT / "scripts/ab", "--baseline", "resnet.yaml", *flags({}), *slowdown, "--format", "json", status=3)
    result = json.loads(done.stdout)
    assert (result["verdict"], result["gate"]["phase"], result["cases"][0]["design"]) == (
        "regression",
        "opt_step",
        "paired",
    )
    assert result["pairs"] < 20


def replace_keeping_size_and_time(path, content):
    before = path.stat()
    assert len(content) == before.st_size
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_case_runs_again_when_its_model_or_its_data_has_changed():
    for seed in (1, 2):
        torch.manual_seed(seed)
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 2))
        torch.jit.script(network).save(f"{seed}.pt")
    shutil.copy("1.pt", "my.pt")
    write_image_folders("images", patterned_images(8), [0, 1] * 4)
    words = [*SWEEP[:-1], "images/out", "--workers", 1, "--data", "images", *flags({"model": "my.pt"})]
    run(*words)
    assert "finished before, skipped" in run(*words).stderr, "results that lie within the data are no change"
    Path("my.pt").write_bytes(Path("my.pt").read_bytes())
    assert "finished before, skipped" in run(*words).stderr

    shutil.copy2("2.pt", "my.pt")
    assert "runs again, since the contents of its model" in run(*words).stderr
    Path("images/train/class00/0000.png").rename("images/train/class01/0000.png")
    assert "runs again, since the contents of its data.path changed" in run(*words).stderr
    rows = analyze("speedup", "images/out")
    assert [len({row[key] for row in rows}) for key in ("model_id", "data_id")] == [2, 2]
    assert [row["repeats"] for row in rows] == [1, 1, 1]


def test_a_case_runs_again_unless_its_record_shows_that_nothing_has_changed():
    write_image_folders("images", patterned_images(8), [0, 1] * 4)
    words = [*SWEEP, "--workers", 1, "--data", "images", *flags({"model": "mlp"})]
    run(*words)
    (path,) = Path("out").glob("case_*.json")
    record = json.loads(path.read_text())

    def reason():
        said = run(*words, status=None).stderr
        record.update(json.loads(path.read_text()))
        return said

    path.write_text(json.dumps({key: value for key, value in record.items() if key != "circumstances"}))
    assert "the build has changed" in reason(), "an earlier release wrote such a record"
    archive = Path("out", record["archive"])
    archive.write_bytes(archive.read_bytes()[:100])
    assert "its archive is missing, damaged" in reason()
    image = Path("images/test/class00/0000.png")
    replace_keeping_size_and_time(image, image.read_bytes()[::-1])
    assert "the contents of its data.path changed" in reason()


def test_a_case_whose_data_only_other_hosts_have_is_never_skipped():
    Path("node").mkdir()
    write_image_folders("node/images", patterned_images(8), [0, 1] * 4)
    words = [*SWEEP[:-1], Path("out").absolute(), "--workers", 1, "--data", "images", *flags({"model": "mlp"})]
    words += ["--launcher", "env --chdir=node WORLD_SIZE={n} RANK=0"]
    run(*words)
    assert "this host cannot read its data.path" in run(*words).stderr


def test_every_key_that_the_first_release_lacked_is_unset_by_default():
    """Or a new run would never be a repeat of an older one, whose archive reads as having the key unset."""
    run("harness", "--config", "resnet.yaml", "--output", "out", *flags({"model": "mlp"}))
    (older,) = analyze("runs", ROOT / "tests/fixtures/format-1/training/metrics_gloo-1.zip")
    (newer,) = analyze("runs", "out")
    assert {
        key: value for key, value in newer["config"].items() if key not in older["config"] and value is not None
    } == {}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("number", "launcher"),
    [
        (signal.SIGUSR1, []),
        (signal.SIGKILL, []),
        (signal.SIGKILL, ["--launcher", """sh -c 'mpirun --bind-to none "$@"; exit $?' sh -n {n}"""]),
    ],
    ids=["usr1", "kill", "kill-with-a-script"],
)
def test_nothing_trains_on_after_a_signal_to_the_sweep(number, launcher, start):
    sweep = start([*SWEEP, "--workers", 2, "--repeats", 2, *launcher, *flags(ENDLESS | {"model": "mlp"})])
    wait_until(lambda: has_steps("out", 2))
    family = sweep.children(recursive=True)
    assert [each.name() for each in family].count("harness") == 2
    try:
        sweep.send_signal(number)
        wait_until(lambda: all(is_gone(each) for each in [sweep, *family]))
    finally:
        for each in family:
            if not is_gone(each):
                each.kill()
    if number == signal.SIGUSR1:
        assert sweep.wait() == 128 + number
        assert Path("out/checkpoint_gloo-2.ckpt").exists()
    assert [(row["status"], row["case"]) for row in analyze("runs", "out")] == [("incomplete", "2 workers")]


def test_cases_whose_names_are_not_ascii_or_differ_only_in_punctuation_each_have_a_folder():
    names = ["基线", "大批", "a b", "a/b"]
    suite = {"name": "夜间", "set": SMALL | {"model": "mlp"}, "cases": [{"name": name} for name in names]}
    Path("suite.yaml").write_text(json.dumps(suite, ensure_ascii=False))
    words = [ROOT / "scripts/sweep", "--suite", "suite.yaml", "--date", "2026-03-01"]
    run(*words)
    assert {row["case"]: Path(row["path"]).parent for row in analyze("runs", "results")} == {
        f"{name} x1": Path("results/夜间/2026-03-01", folder)
        for name, folder in zip(names, ["基线_x1", "大批_x1", "a_b_x1", "a_b_x1-2"], strict=True)
    }
    assert run(*words).stderr.count("skipped") == 4
    Path("suite.yaml").write_text(json.dumps(suite | {"cases": [{"name": "基线"}] * 2}, ensure_ascii=False))
    assert "an earlier case is also called '基线 x1'" in run(*words, status=2).stderr


def test_a_sweep_gives_every_worker_count_the_users_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    run("lockstep-sweep", "--config", "mlp", "--workers", 1, "--output", "out", *flags({"threads": "null"}))
    assert json.loads(Path("out/case_auto-1.json").read_text())["settings"]["threads"] == 3
