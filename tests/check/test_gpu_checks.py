"""No check is first run on a user's GPU: each runs its own commands on the stand-in, or the manual says why not."""

import contextlib
import re

import pytest

from lockstep_bench.check import catalog, graphs, language, speed
from lockstep_bench.check.launching import harness_words
from lockstep_bench.check.machine import Machine
from lockstep_bench.peers.ddp import running_ddp
from lockstep_bench.peers.language import harness_settings
from support.checking import packed_files
from support.planting import check, planted
from support.programs import ROOT, analyze, run

in_full, timed = pytest.mark.exhaustive, pytest.mark.timed
SHORT = {"set": {"train.batch_size": 2, "train.max_steps": 8, "data.synthetic_train_samples": 64}}
# The checks, the machine and what is changed in their commands, and the marks.
ON_STAND_IN = [
    ("gpu,hidden-gpu,nccl-one-rank,nccl-two-ranks,shared-gpu,mpi,resume,graphs,graphs-nccl", {"gpus": 1}, []),
    ("out-of-memory", {"gpus": 1, "memory_gb": 1}, []),
    ("soak,flipped-bit", {"gpus": 1}, []),
    ("no-sync", {"gpus": 1}, [in_full]),
    ("method", {"gpus": 1}, [in_full]),
    ("precision,language,sharding", {"gpus": 1}, [in_full]),
    ("memory", {"gpus": 1}, [in_full]),
    ("nccl-every-gpu,shared-gpu,resume,method.gossip,sharding.groups", {"gpus": 3}, [in_full]),
    ("sweep", {"gpus": 2, **SHORT}, [in_full]),
    ("phase-sum,delay,straggler", {"gpus": 1}, [in_full, timed]),
]
WITH_PEERS = ["ddp", "graphs-eager", "graphs-ddp", "graphs-compile"]
WITH_PEERS += ["language-ddp", "language-fsdp2", "language-compile", "language-fsdp2-compile"]
H100 = Machine(gpus=["GPU-0"], gpu_memory_bytes=85e9)


def test_every_check_of_a_gpu_runs_here_or_the_manual_says_why_not():
    machine = Machine(backends=["mpi"], methods=["allreduce"], gpus=["GPU-0", "GPU-1"])
    groups = {each.group for each in catalog.later_checks(machine)} - {"cpu", "gloo"}
    unchanged = {name for names, plant, _ in ON_STAND_IN if "set" not in plant for name in names.split(",")}
    section = (ROOT / "docs/testing.md").read_text().partition("## The stand-in GPU")[2]
    assert groups - unchanged == {*WITH_PEERS, "sweep", "recorder"} <= set(re.findall(r"`([\w-]+)`", section))


@pytest.mark.parametrize(
    ("names", "plant"),
    [pytest.param(names, plant, marks=marks, id=names.split(",")[0]) for names, plant, marks in ON_STAND_IN],
)
def test_they_pass_on_the_stand_in(names, plant):
    table, results = check(names, plant, status=0)
    assert {result["status"] for result in results.values()} == {"passed"}, table
    assert f"a machine with {plant['gpus']} GPU" in table


@in_full
def test_no_time_of_ranks_that_share_a_gpu_is_kept():
    table, results = check("no-sync.sharding-full,nccl-one-rank", {"gpus": 1}, status=0)
    assert results["no-sync.sharding-full"]["status"] == "passed"
    assert {name.partition("/")[0] for name in packed_files("out") if "/" in name} == {
        "start",
        "devices",
        "nccl-one-rank",
    }


def test_if_nccl_refuses_a_shared_gpu_those_checks_are_skipped_with_its_reason():
    names = ["nccl-two-ranks", "method.topk", "sharding.groups", "graphs-nccl"]
    _, results = check(",".join([*names, "nccl-one-rank"]), {"gpus": 1, "stand_in": "ignores_host_id"}, status=0)
    assert results["nccl-one-rank"]["status"] == "passed"
    for name in names:
        assert results[name]["status"] == "skipped" and "Duplicate GPU detected" in results[name]["detail"]


def test_a_precision_that_the_gpu_lacks_is_skipped():
    _, results = check("precision.tf32,language.gpt,sharding.full-bf16", {"gpus": 1, "stand_in": "old_gpu"}, status=0)
    assert ["compute capability" in result["detail"] for result in results.values()] == [False] * 2 + [True] * 3


@pytest.mark.parametrize(("memory_gb", "sequences"), [(85, 16), (42, 8), (16, 2)])
def test_gpt2s_peers_do_the_work_of_the_shipped_config_if_it_fits(memory_gb, sequences):
    job = language.peer_job("compiled", Machine(gpus=["GPU-0"], gpu_memory_bytes=memory_gb * 1e9))
    assert (job.batch_size, job.sequence_length) == (sequences, 1024)  # The model's own, as in the config.
    keys = r"^ *(?:model|precision|method|bucket_mb): .*"
    ours = run(*harness_words("out", harness_settings(job, 20), language.CONFIG), "--print-config").stdout
    shipped = run("harness", "--config", "gpt2-gpu.yaml", "--print-config").stdout
    assert re.findall(keys, ours, re.MULTILINE) == re.findall(keys, shipped, re.MULTILINE) != []


@pytest.fixture
def small_comparisons(monkeypatch):
    """The harness trains on the stand-in and PyTorch on the CPU, a few small steps each."""
    for name, value in planted({"gpus": 1}).items():
        monkeypatch.setenv(name, value)
    rates = []

    @contextlib.contextmanager
    def on_cpu(job):
        with running_ddp(job._replace(device="cpu")) as train:
            yield lambda steps: rates.append(train(steps)) or rates[-1]

    real_job = language.peer_job
    small = {"model": "gpt-tiny", "batch_size": 2, "sequence_length": 8}
    monkeypatch.setattr(language, "peer_job", lambda *args: real_job(*args)._replace(**small))
    monkeypatch.setattr(speed.Load, "suiting", lambda _machine: speed.Load(2, 2, 1))
    monkeypatch.setattr(graphs, "launch_bound_load", speed.Load.suiting)
    monkeypatch.setattr(speed, "running_ddp", on_cpu)
    monkeypatch.setattr(speed, "ROUNDS", 1)
    for module in (speed, graphs, language):
        monkeypatch.setattr(module, "require_pytorch", lambda _machine: None)
    # Dynamo and AOTAutograd trace each peer, but Inductor would take minutes to write kernels for the CPU.
    monkeypatch.setenv("TORCH_BISECT_BACKEND", "aot_eager")
    return rates


@in_full
@pytest.mark.parametrize("name", WITH_PEERS)
def test_each_comparison_gives_the_ratio_of_its_two_sides(name, small_comparisons):
    found = next(each for each in catalog.later_checks(H100) if each.name == name).run()
    (ours,) = analyze("runs", "graphs" if name == "graphs-eager" else "round-1")
    (theirs,) = analyze("runs", "eager") if name == "graphs-eager" else small_comparisons
    ratio = float(re.search(r"([\d.]+) times as fast", found)[1])
    assert ratio == pytest.approx(ours["samples_per_s"] / theirs["samples_per_s"], abs=0.006)
    assert bool(ours["config"].get("cuda_graphs")) == name.startswith("graphs")
    target = {"graphs-ddp": "2", "graphs-compile": "1", "language-ddp": "1.2", "language-compile": "0.9"}.get(name, "")
    assert found.partition("the target on an H100 is ")[2] == target
