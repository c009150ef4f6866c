import json
import shutil
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.datasets import patterned_images, write_image_folders
from support.programs import ENDLESS, ROOT, Archive, analyze, harness, has_steps, mpirun, run, train, wait_until

LONG = {
    "train.epochs": 6,
    "data.synthetic_train_samples": 80,
    "inject.delay_ms": 40,
    "schedule.name": "plateau",
    "schedule.threshold": 9,
}


@pytest.mark.parametrize(
    ("number", "settings"),
    [
        (
            signal.SIGUSR1,
            {
                "backend": "gloo",
                "aggregation.method": "powersgd",
                "optimizer.name": "adam",
                "optimizer.learning_rate": 1e-3,
            },
        ),
        (signal.SIGTERM, {"backend": "mpi", "aggregation.method": "topk", "model": "stochastic56"}),
        (
            signal.SIGTERM,
            {
                "backend": "gloo",
                "aggregation.method": "local_sgd",
                "precision": "fp16",
                "model": "mlp",
                "optimizer.learning_rate": 1e-3,
            },
        ),
    ],
)
def test_a_signal_to_one_rank_stops_all_and_resuming_matches_an_unbroken_run(number, settings, start):
    launcher = start(mpirun(2) + harness(LONG | settings))
    wait_until(lambda: has_steps("out", 2))
    launcher.children()[-1].send_signal(number)
    assert launcher.wait(60) == 128 + number
    (stopped,) = analyze("runs", "out")
    assert stopped["status"] == "incomplete"
    assert 0 < stopped["samples"] < 480
    assert stopped["samples"] % 8 == 0

    resumed, unbroken = (
        train(2, LONG | settings, "--resume", output="out"),
        train(2, LONG | settings | {"inject.delay_ms": 0}),
    )
    assert resumed.fingerprints() == unbroken.fingerprints()
    assert np.array_equal(resumed.losses(), unbroken.losses())
    assert (np.diff(resumed.table()["start_s"]) > 0).all()
    assert [event["loss"] for event in resumed.events("evaluation")] == [
        event["loss"] for event in unbroken.events("evaluation")
    ]
    assert [row["status"] for row in analyze("runs", "out")] == ["complete"]


def test_a_finished_run_resumes_only_with_a_later_end_and_the_same_settings():
    settings = {"checkpoint.every_epochs": 1}
    first = train(2, settings, output="out")
    assert "nothing to resume" in run(*mpirun(2), *harness(settings), "--resume").stderr
    assert "seed: is 2" in run(*mpirun(2), *harness(settings | {"seed": 2}), "--resume", status=2).stderr
    longer = train(2, settings | {"train.epochs": 2}, "--resume", output="out")
    assert longer.path != first.path
    assert longer.fingerprints() == train(2, {"train.epochs": 2}).fingerprints()


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_format_still_resumes(version):
    frozen = ROOT / f"tests/fixtures/format-{version}"
    shutil.copytree(frozen / "checkpoint", "out")
    write_image_folders("data", patterned_images(16, 8), np.arange(16) % 4)
    settings = {
        "data.path": "data",
        "kernels": "stock",
        "train.epochs": 2,
        "checkpoint.every_epochs": 1,
        "optimizer.learning_rate": 0.002,
    }
    resumed = train(2, settings, "--resume", output="out", config=frozen / "config.yaml")
    assert (len(resumed.events("start")), resumed.manifest["format_version"]) == (2, 3)
    np.testing.assert_allclose(resumed.losses(), train(2, settings, config=frozen / "config.yaml").losses(), rtol=1e-3)
    # Steps from before the resume lack the newer columns, and still count.
    run("analyzer", "trace", resumed.path, "--output", "trace.json")
    slices = [each for each in json.loads(Path("trace.json").read_text())["traceEvents"] if each["name"] == "backprop"]
    assert len(slices) == 2 * len(resumed.losses())


EVERY_EPOCH = {"checkpoint.every_epochs": 1}
TINY_EPOCHS = EVERY_EPOCH | {"model": "preact8", "data.synthetic_train_samples": 8, "data.synthetic_test_samples": 2}


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def refusal_of(settings):
    """A refused resume must leave every file as it was."""
    before = files_in("out")
    message = run(*harness(settings), "--resume", status=2).stderr
    assert files_in("out") == before
    return message


def stop_early(start, settings):
    known = set(Path().rglob("*.lsj"))
    process = start(harness(settings))
    wait_until(lambda: any(b"Csteps\0" in path.read_bytes() for path in set(Path().rglob("*.lsj")) - known))
    process.send_signal(signal.SIGUSR1)
    assert process.wait(60) == 128 + signal.SIGUSR1


def test_a_resume_is_refused_while_the_first_launch_runs_and_takes_nothing_from_it(start):
    settings = ENDLESS | TINY_EPOCHS
    first = start(mpirun(2) + harness(settings))
    wait_until(Path("out/checkpoint_gloo-2.ckpt").exists)
    assert "this run is still going" in run(*mpirun(2), *harness(settings), "--resume", status=2).stderr
    first.children()[0].send_signal(signal.SIGUSR1)
    assert first.wait(60) == 128 + signal.SIGUSR1
    steps = int(analyze("runs", "out")[0]["samples"]) // 8 + 1
    resumed = train(2, settings | {"train.max_steps": steps}, "--resume", output="out")
    assert [list(resumed.table(rank=rank)["step"]) for rank in (0, 1)] == [list(range(steps))] * 2


def test_without_locks_a_heartbeat_shows_whether_the_first_launch_runs(start):
    settings = ENDLESS | TINY_EPOCHS
    first = start(harness(settings))
    wait_until(Path("out/checkpoint_gloo-1.ckpt").exists)
    # As another host sees it: the journal has no lock, and the heartbeat is not of this boot.
    (journal,) = Path("out").rglob("*.lsj")
    Path(shutil.copy(journal, "unlocked")).replace(journal)
    (heartbeat,) = Path("out").rglob(".*.running")
    heartbeat.write_text("another host")
    assert "this run is still going" in run(*harness(settings), "--resume", status=2).stderr
    first.kill()
    first.wait()
    Path("out/.checkpoint_gloo-1.ckpt.0a1b2c3d.partial").touch()  # As a kill during a checkpoint leaves it.
    with zipfile.ZipFile("out/checkpoint_gloo-1.ckpt") as checkpoint:
        steps = json.loads(checkpoint.read("checkpoint.json"))["position"]["step"] + 1
    run(*harness(settings | {"train.max_steps": steps}), "--resume")
    assert not list(Path("out").rglob(".*"))


@pytest.mark.parametrize(
    ("first", "change", "message"),
    [
        ({"schedule.name": "cosine"}, {"train.epochs": 6}, "would make the learning rate jump"),
        ({}, {"train.epochs": 2}, "is at step 6 (epoch 3), but these settings end the run at step 4"),
        ({}, {"train.max_steps": 5}, "end the run at step 5"),
        ({}, {"train.max_samples": 4}, "end the run at step 1"),
        ({"data.synthetic_test_samples": 100}, {"train.target_accuracy": 1}, "at step 2 and trained on"),
        ({"schedule.name": "plateau", "train.evaluate_every": 2}, {"train.epochs": 6}, "plateau schedule would differ"),
    ],
)
def test_a_resume_that_no_unbroken_run_would_equal_is_refused(first, change, message):
    settings = TINY_EPOCHS | {"train.epochs": 3} | first
    run(*harness(settings))
    assert message in refusal_of(settings | change)


def test_a_cosine_schedule_may_be_lengthened_within_its_warm_up():
    settings = TINY_EPOCHS | {"schedule.name": "cosine", "schedule.warmup": 2}
    train(1, settings | {"train.epochs": 2}, output="out")
    longer = settings | {"train.epochs": 5}
    assert train(1, longer, "--resume", output="out").fingerprints() == train(1, longer).fingerprints()


def test_a_goal_that_the_checkpoint_meets_ends_the_run_there():
    settings = TINY_EPOCHS | {"data.synthetic_test_samples": 100}
    train(1, settings, output="out")
    resumed = train(1, settings | {"train.epochs": 5, "train.target_accuracy": 1}, "--resume", output="out")
    assert len(resumed.losses()) == 2


def test_each_run_that_was_stopped_in_one_folder_can_be_resumed(start):
    slow = {"train.epochs": 4, "inject.delay_ms": 30}
    for seed in (1, 2):
        stop_early(start, slow | {"seed": seed})
    assert "end the run at step 1" in refusal_of(slow | {"train.max_steps": 1})
    for seed, folder in ((1, "out"), (2, "out/2")):
        run(*harness(slow | {"seed": seed}), "--resume")
        unbroken = train(1, {"train.epochs": 4, "seed": seed})
        assert Archive(f"{folder}/metrics_gloo-1.zip").fingerprints() == unbroken.fingerprints()
    assert "nothing to resume" in run(*harness(slow | {"timeout_s": 77}), "--resume").stderr
    assert len(analyze("runs", "out")) == 2


def test_checkpoints_do_not_grow_with_the_run_and_a_killed_one_resumes_whole(start):
    settings = ENDLESS | TINY_EPOCHS
    launcher = start(mpirun(2) + harness(settings))
    path = Path("out/checkpoint_gloo-2.ckpt")

    def saved():
        with zipfile.ZipFile(path) as checkpoint:
            step = json.loads(checkpoint.read("checkpoint.json"))["position"]["step"]
            return step, sum(member.file_size for member in checkpoint.infolist())

    wait_until(path.exists)
    first_step, first_bytes = saved()
    wait_until(lambda: saved()[0] > first_step + 40)
    launcher.children()[0].kill()
    launcher.wait(60)
    step, size = saved()
    assert size < first_bytes + 100
    # Each byte of the journals is copied once.
    (history,) = Path("out").glob("*.history")
    assert history.stat().st_size < 1.1 * sum(journal.stat().st_size for journal in Path("out").rglob("*.lsj"))

    longer = settings | {"train.max_steps": step + 2}
    whole = history.read_bytes()
    history.write_bytes(whole[:99] + bytes([whole[99] ^ 1]) + whole[100:])
    assert "is damaged" in run(*mpirun(2), *harness(longer), "--resume", status=2).stderr
    history.write_bytes(whole + b"half of a later checkpoint")
    resumed, unbroken = train(2, longer, "--resume", output="out"), train(2, longer)
    assert np.array_equal(resumed.losses(), unbroken.losses())
    assert sorted(file.name for file in Path("out").iterdir()) == ["checkpoint_gloo-2.ckpt", "metrics_gloo-2.zip"]


@pytest.mark.parametrize("flags", [["--resume"], []])
def test_half_written_files_of_a_killed_launch_are_cleared(flags, start):
    slow = {"train.epochs": 2, "inject.delay_ms": 40}
    stop_early(start, slow)
    abandoned = [".checkpoint_gloo-1.ckpt.0a1b2c3d", ".metrics_gloo-1.zip.77", "metrics_gloo-1.journal/.rank-0.lsj.1"]
    for name in [*abandoned, ".checkpoint_gloo-16.ckpt.0a1b2c3d"]:
        Path("out", f"{name}.partial").touch()
    run(*harness(slow), *flags)
    assert [path.name for path in Path("out").rglob(".*")] == [".checkpoint_gloo-16.ckpt.0a1b2c3d.partial"]
