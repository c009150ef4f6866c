"""Run by scripts/test --gpu, against the CUDA build."""

import json
import os

import numpy as np
import pytest

from support.programs import PHASES, analyze, harness, mpirun, run, train

GPU = {"device": "cuda", "model": "resnet20", "train.batch_size": 16, "data.synthetic_train_samples": 1280}


def count_gpus():
    try:
        return run("nvidia-smi", "--list-gpus", status=None).stdout.count("UUID: GPU-")
    except FileNotFoundError:
        return 0


GPUS = count_gpus()
METHODS = [row["name"] for row in json.loads(run("harness", "--list", "aggregations", "--format", "json").stdout)]
needs_gpu = pytest.mark.skipif(GPUS < 1, reason="there is no GPU")
NCCL_RANKS = [
    pytest.param(1, marks=needs_gpu),
    pytest.param(2, marks=pytest.mark.skipif(GPUS < 2, reason="there are not two GPUs")),
]


def test_the_cuda_build_has_nccl_and_trains_on_the_cpu_with_two_ranks():
    assert {"name": "nccl", "compiled": True} in json.loads(
        run("harness", "--list", "backends", "--format", "json").stdout
    )
    for backend in ("gloo", "mpi"):
        archive = train(2, {"backend": backend, "aggregation.method": "overlap"})
        assert len(archive.fingerprints()) == 1


def test_without_a_gpu_auto_says_so_and_cuda_is_refused():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "cpu over gloo (there is no GPU)" in run(*harness({"device": "auto"}), env=hidden).stderr
    assert "cuda cannot work on" in run(*harness({"device": "cuda"}), env=hidden, status=2).stderr


@needs_gpu
@pytest.mark.parametrize("phase", PHASES)
def test_a_device_delay_lands_in_its_phase_and_phases_sum_to_the_step(phase):
    archive = train(1, GPU | {"model": "mlp", "inject.phase": phase, "inject.delay_ms": 100, "train.max_steps": 12})
    steps = archive.table()
    assert steps[phase].min() >= 0.099
    assert max(PHASES, key=lambda name: np.median(steps[name])) == phase
    assert sum(steps[name].sum() for name in PHASES) == pytest.approx(archive.events("train")[0]["wall_s"], rel=0.01)
    assert np.median(steps[f"host_{phase}"]) < 0.1


@needs_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("tf32", 2e-2), ("bf16", 5e-2), ("fp16", 5e-2)])
def test_results_agree_with_the_cpus(precision, tolerance):
    settings = GPU | {"train.max_steps": 5, "augment.cutout": 8, "optimizer.learning_rate": 1e-3}
    np.testing.assert_allclose(
        train(1, settings | {"precision": precision}).losses(),
        train(1, settings | {"device": "cpu"}).losses(),
        rtol=tolerance,
    )


@pytest.mark.parametrize("workers", NCCL_RANKS)
@pytest.mark.parametrize("method", METHODS)
def test_nccl_trains_without_synchronising_within_a_step(method, workers, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_FORBID_SYNC", "1")
    archive = train(workers, GPU | {"aggregation.method": method, "precision": "fp16", "optimizer.learning_rate": 2e-3})
    environment = archive.events("start")[0]["environment"]
    assert archive.manifest["config"]["backend"] == "nccl"
    assert len(archive.fingerprints()) == 1
    assert all(environment[key] for key in ("gpu", "gpu_uuid", "cuda", "cudnn", "nccl"))
    assert archive.events("finish")[0]["peak_gpu_bytes"] > 0


@pytest.mark.parametrize("workers", NCCL_RANKS)
def test_nccls_collectives_give_the_right_values(workers):
    archive = train(
        workers,
        {"device": "cuda", "collectives.max_elements": 1000, "collectives.links": True},
        config="collectives.yaml",
    )
    assert len({row["op"] for row in analyze("collectives", archive.path)}) == 5


@needs_gpu
@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_host_backends_stage_gpu_tensors_and_that_does_synchronise(backend):
    settings = GPU | {"backend": backend, "train.max_steps": 8}
    assert len(train(2, settings).fingerprints()) == 1
    assert (
        "synchroniz"
        in run(*mpirun(2), *harness(settings), env=os.environ | {"LOCKSTEP_FORBID_SYNC": "1"}, status=1).stderr
    )


@needs_gpu
def test_running_out_of_gpu_memory_gives_a_remedy_and_a_failed_run():
    huge = {"model": "resnext29-16-64", "train.batch_size": 30_000, "data.synthetic_train_samples": 30_000}
    assert "out of GPU memory" in run(*harness(GPU | huge), status=1).stderr
    assert analyze("runs", "out")[0]["status"] == "failed"
