"""Each check fails when its fault is planted. tests/wheel and test_gpu_checks.py run them on sound programs."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from lockstep_bench.check import packing
from support.checking import packed_files, results_in
from support.planting import CHECK, check, planted
from support.programs import run, wait_until

OTHER_WEIGHTS = {"rank": 1, "replace": ['"parameters_crc32":"', '"parameters_crc32":"x']}
FAULTS = [
    ("start", {"program": "analyzer", "replace": ["Lockstep 0", "Lockstep 9"]}, "the analyzer is Lockstep 9"),
    ("devices", {"when": "devices", "replace": ["true", "false"]}, "cannot be used"),
    ("cpu", {"set": {"optimizer.learning_rate": 0}}, "the loss did not fall"),
    ("hidden-gpu", {"when": "device=cuda", "set": {"device": "cpu"}}, "was not refused"),
    ("phase-sum", {"scale": {"backprop": 0}}, "the wall clock read"),
    ("delay.backprop", {"set": {"inject.phase": "agg"}}, "landed in agg"),
    ("delay.agg", {"scale": {"agg": 2}}, "a delay of 100 ms was timed as 2"),
    ("precision.fp32", {"when": "precision=", "set": {"seed": 2}}, "the loss of step"),
    ("precision.bf16", {"when": "precision=", "set": {"optimizer.learning_rate": 2e-3}}, "its update differs"),
    ("precision.fp32", {"when": "precision=", "set": {"precision": "fp16"}}, "its update differs"),
    ("precision.fp16", {"set": {"precision": "fp32"}}, "too little for fp16"),
    ("gloo", {"set": {"collectives.ops": "[all_reduce, broadcast]"}}, "no time for all_gather"),
    ("method.overlap", {"when": "method=", "set": {"optimizer.learning_rate": 5e-5}}, "its update differs by 49.9"),
    ("method.topk", {"when": "method=", "set": {"seed": 2}}, "a cosine of"),
    ("method.powersgd", {"when": "method=", "set": {"optimizer.learning_rate": 4e-4}}, "times as long"),
    ("method.local_sgd", {"set": {"aggregation.period": 8}}, "did not mix"),
    ("method.fp16", OTHER_WEIGHTS, "different parameters"),
    ("resume", {"drop": "--resume"}, "began again"),
    ("resume", {"when": "unbroken", "set": {"optimizer.momentum": 0.8}}, "differ from an unbroken run's"),
    ("straggler", {"set": {"inject.rank": 0}}, "it named rank 0"),
    ("soak", {"replace": ['"op":"memory"', '"op":"to_host"']}, "no figure for memory bandwidth"),
    ("soak", {"set": {"inject.rank": 0, "inject.flip_bit": "true"}}, "gave different bits"),
    ("flipped-bit", {"set": {"inject.flip_bit": "false"}}, "was not found"),
    ("sweep", {"program": "analyzer", "when": "runs runs", "replace": ['("samples_per_s": *)', r"\g<1>9"]}, "images/s"),
    ("recorder", {"program": "analyzer", "when": "workers", "replace": ["batch_load", "agg"]}, "named rank 1 in agg"),
    ("ddp", {"set": {"model": "preact8"}}, "parameters"),
    ("language.gpt", {"set": {"train.max_steps": 2}}, "it did not learn"),
    (
        "language.llama",
        {"set": {"train.max_steps": 2}, "replace": [r'"loss":[\d.]+', '"loss":0.1']},
        "sees its targets",
    ),
    ("sharding.optimizer", {"set": {"sharding.mode": "none"}}, "were not sharded"),
    ("sharding.full", {"when": "sharding.mode", "set": {"optimizer.clip_norm": "null"}}, "its update differs"),
    (
        "memory.full",
        {"set": {"transformer.layers": 1}, "replace": ['("memory_estimate_bytes":)', r"\g<1>9"]},
        "the estimate was",
    ),
    ("language-ddp", {"set": {"transformer.layers": 1}}, "parameters, DDP's 804096"),
    ("language-fsdp2", {"set": {"sharding.mode": "none"}}, "not sharded as FSDP2 is"),
    # The checks of a GPU, on the stand-in.
    ("soak", {"gpus": 1, "stand_in": "no_nvml"}, "NVML could not be read"),
    ("soak", {"gpus": 1, "replace": ['"gpu":"stand-in[^"]*"', '"gpu":"NVIDIA H200"']}, "the least accepted"),
    ("gpu", {"gpus": 1, "replace": ['"cudnn":"stand-in"', '"cudnn":null']}, "does not record 'cudnn'"),
    ("nccl-one-rank", {"gpus": 1, "replace": ['"nccl":"stand-in"', '"nccl":null']}, "does not record NCCL's version"),
    ("resume", {"gpus": 1, "when": "resumed", "set": {"optimizer.momentum": 0.8}}, "its update differs"),
    ("shared-gpu", {"gpus": 2, **OTHER_WEIGHTS}, "different parameters"),
    ("nccl-every-gpu", {"gpus": 2, "set": {"collectives.ops": "[all_reduce]"}}, "no time for"),
    ("nccl-two-ranks", {"gpus": 1, "set": {"backend": "gloo"}}, "not on cuda over nccl"),
    ("no-sync.guard", {"gpus": 2, "set": {"backend": "nccl"}}, "was not stopped"),
    ("no-sync.allreduce", {"gpus": 1, "set": {"backend": "gloo"}}, "synchronizing"),
    ("no-sync.local_sgd", {"gpus": 1, "set": {"train.warmup_steps": 20}}, "sent anything"),
    ("no-sync.sharding-full", {"gpus": 1, "when": "fp16", "do": "crash"}, "killed by signal 9"),
    (
        "sharding.full-bf16",
        {"gpus": 1, "when": "bf16", "set": {"optimizer.learning_rate": 13e-4}},
        "its update differs",
    ),
    ("out-of-memory", {"gpus": 1, "drop": "memory_limit_gb=100000"}, "does not fit in memory"),
    ("out-of-memory", {"gpus": 1, "set": {"model": "mlp", "train.batch_size": 8, "train.max_steps": 1}}, "status 0"),
    ("graphs", {"gpus": 1, "stand_in": "constant_rate"}, "20 replayed steps differs"),
    (
        "graphs-nccl",
        {"gpus": 1, "when": "cuda_graphs", "set": {"optimizer.momentum": 0.5}},
        "20 replayed steps differs",
    ),
    ("graphs", {"gpus": 1, "set": {"cuda_graphs": "false"}}, "captured only nothing"),
]


def fault_case(name, plant, message):
    judges_time = name.startswith(("phase-sum", "delay.", "straggler", "sweep", "recorder", "method.overlap"))
    return pytest.param(name, plant, message, id=name, marks=[pytest.mark.timed] if judges_time else [])


@pytest.mark.parametrize(("name", "plant", "message"), [fault_case(*fault) for fault in FAULTS])
def test_a_planted_fault_fails_its_check(name, plant, message):
    table, results = check(name, plant, status=3)
    assert [result["name"] for result in results.values() if result["status"] != "passed"] == [name]
    assert message in results[name]["detail"]
    assert "FAILED" in table


@pytest.mark.exhaustive
@pytest.mark.timed  # On a busy machine, a sound check may outlast its limit too.
def test_a_hang_is_ended_with_all_it_started_and_hides_nothing_else():
    plant = {"when": "phase=init", "do": "hang", "pid_file": str(Path("pid").resolve())}
    _, results = check("cpu,delay.init,delay.end,gloo", plant, status=3)
    assert "it hung" in results["delay.init"]["detail"]
    assert [results[name]["status"] for name in ("gloo", "delay.end")] == ["passed"] * 2, results
    assert list(results)[-1] == "delay.end"
    assert not psutil.pid_exists(int(Path("pid").read_text()))


def test_checks_that_the_budget_cuts_off_are_no_pass():
    table, results = check("delay", {}, "--budget-s", 5, status=4)
    assert "CANNOT TELL" in table
    assert "failed" not in {result["status"] for result in results.values()}


def test_a_signal_ends_the_ranks_and_still_leaves_the_archive():
    plant = {"when": "--config", "do": "hang", "pid_file": str(Path("pid").resolve())}
    with subprocess.Popen(CHECK, env=planted(plant)) as process:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert results_in("out")["sweep"]["status"] == "not run"
    assert not psutil.pid_exists(int(Path("pid").read_text()))


def test_the_builds_own_command_checks_mpi_and_says_what_it_skipped():
    done = run("lockstep-check", "--only", "mpi,no-sync", "--output", "out", env=os.environ | {"SLURM_PROCID": "3"})
    assert results_in("out")["mpi"]["status"] == "passed"
    assert "there is no usable GPU" in done.stdout
    assert "Nothing was checked on a GPU" in done.stdout


@pytest.mark.parametrize("words", [["--only", "nccl"], ["--budget-s", "nan"], ["--output", "/dev/null/x"]])
def test_bad_input_exits_2_and_leaves_nothing(words):
    assert words[0] in run("lockstep-check", *words, status=2).stderr
    assert not list(Path().glob("results/check/*"))


def test_the_archive_stays_small_and_lists_what_it_leaves_out():
    Path("work").mkdir()
    Path("out").mkdir()
    Path("work/log.txt").write_bytes(b"first\n" + os.urandom(20_000_000) + b"last\n")
    Path("work/core").write_bytes(os.urandom(20_000_000))
    packing.pack(Path("work"), Path("out/check.tar.gz"))
    files = packed_files("out")
    assert files["log.txt"].startswith(b"first\n") and files["log.txt"].endswith(b"last\n")
    assert files["left-out.txt"] == b"core\n"
