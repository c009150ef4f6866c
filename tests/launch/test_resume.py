import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from support.datasets import patterned_images, write_image_folders
from support.programs import ROOT, analyze, harness, has_steps, mpirun, run, train, wait_until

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


def test_a_checkpoint_of_format_1_still_resumes():
    shutil.copytree(ROOT / "tests/fixtures/format-1/checkpoint", "out")
    write_image_folders("data", patterned_images(16, 8), np.arange(16) % 4)
    settings = {
        "data.path": "data",
        "kernels": "stock",
        "train.epochs": 2,
        "checkpoint.every_epochs": 1,
        "optimizer.learning_rate": 0.002,
    }
    resumed = train(2, settings, "--resume", output="out", config=Path(ROOT / "tests/fixtures/format-1/config.yaml"))
    assert len(resumed.events("start")) == 2
    np.testing.assert_allclose(
        resumed.losses(), train(2, settings, config=ROOT / "tests/fixtures/format-1/config.yaml").losses(), rtol=1e-3
    )
