"""Run by scripts/test --wheel: the wheel as a user installs it, with nothing of the checkout on any path."""

import json
import os
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from support.checking import packed_files, results_in
from support.installation import PYTHON, Installation
from support.programs import ROOT, Archive, flags, harness, run

WHEEL = Path(os.environ.get("LOCKSTEP_TEST_WHEEL", ""))
pytestmark = pytest.mark.skipif(not PYTHON, reason="run these with scripts/test --wheel")


def built_for():
    with zipfile.ZipFile(WHEEL) as wheel:
        return json.loads(wheel.read("lockstep_bench/pytorch.json"))


@pytest.fixture(scope="module")
def installed():
    pytorch = Path(os.environ["LOCKSTEP_TEST_PYTORCH"])
    with tempfile.TemporaryDirectory(prefix="with PyTorch", dir=pytorch.parent) as folder:  # On its file system.
        yield Installation(Path(folder), "--no-index", WHEEL, beside=pytorch)


@pytest.fixture
def alone(tmp_path):
    return Installation(tmp_path / "venv", "--no-index", WHEEL)


def test_it_is_small_and_holds_nothing_of_pytorch_or_mpi():
    assert re.fullmatch(r"lockstep_bench-[\d.]+\+torch[\w.]+-py3-none-manylinux_2_28_x86_64\.whl", WHEEL.name)
    assert WHEEL.stat().st_size <= 25_000_000
    with zipfile.ZipFile(WHEEL) as wheel:
        assert not [name for name in wheel.namelist() if re.search(r"/lib(torch|c10|cu|nccl|mpi|gomp)", name)]


def test_it_loads_only_its_own_libraries_pytorchs_and_glibcs(installed):
    # The loader reports each library that it starts, here of a process that has become the harness.
    report = installed.run("harness", "--version", variables={"LD_DEBUG": "libs"}).stderr
    started = re.findall(r"calling init: (.*)", report.rpartition("calling init: /lib64/ld-linux")[2])
    outside = {Path(path).name.partition(".")[0] for path in started if not path.startswith(str(installed.folder))}
    assert any("libtorch_cpu" in path for path in started)
    assert outside <= {"libc", "libm", "libdl", "librt", "libpthread", "libutil", "libresolv"}


def test_the_analyzer_works_without_pytorch(alone):
    assert [row["workers"] for row in alone.analyze("speedup", ROOT / "tests/fixtures/format-1/training")] == [1, 2]
    alone.run("analyzer", "report", ROOT / "tests/fixtures/format-1/training", "--output", "report.html")
    assert Path("report.html").stat().st_size > 800_000, "it lacks the charts' JavaScript"
    assert "PyTorch is not installed" in alone.run("harness", "--version", status=2).stderr


@pytest.mark.parametrize("change", [{"version": "2.10.0+cu128"}, {"cuda": ""}, {"commit": "0123456789"}, {}])
def test_another_pytorch_is_refused_with_the_remedy(change, alone):
    found = built_for() | change
    (alone.packages / "torch").mkdir()
    (alone.packages / "torch/__init__.py").touch()
    (alone.packages / "torch/version.py").write_text(
        "__version__ = {version!r}\ncuda = {cuda!r}\ngit_version = {commit!r}\n".format(**found)
    )
    message = alone.run(*harness(), status=2).stderr
    assert (f"scripts/wheel --torch {found['version']}" if change else "cannot find libc10.so") in message


def test_a_failure_of_pytorchs_own_nccl_shows_its_cause(installed):
    tests = ROOT / "build/bin/torch-tests"
    if not tests.exists():
        pytest.skip("this needs the build of scripts/test")
    library = {"LOCKSTEP_TEST_NCCL": str(installed.packages / "nvidia/nccl/lib/libnccl.so.2")}
    assert "[  PASSED  ] 1 test." in run(tests, "--gtest_filter=*RealLibrary*", env=os.environ | library).stdout


def test_mpi_is_a_clear_error(installed):
    listed = json.loads(installed.run("harness", "--list", "backends", "--format", "json").stdout)
    assert {row["name"]: row["compiled"] for row in listed} == {"gloo": True, "mpi": False, "nccl": True}
    assert "made without MPI" in installed.run(*harness({"backend": "mpi"}), status=2).stderr


@pytest.mark.parametrize("launcher", ["mpiexec.hydra", ROOT / "build/bin/mpirun"], ids=["mpich", "openmpi"])
def test_an_mpirun_launches_it_all_the_same(launcher, installed):
    if not shutil.which(launcher):
        pytest.skip("this launcher is not installed")
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    run(launcher, "-n", 2, installed.folder / "bin/harness", *harness()[1:], env=os.environ | as_root)
    assert len(Archive("out/metrics_gloo-2.zip").fingerprints()) == 1


@pytest.mark.skipif(not Path("/usr/sbin/slurmctld").exists() or os.geteuid() != 0, reason="this needs Slurm and root")
def test_the_sweep_takes_srun_in_a_job_of_several_nodes(installed):
    sweep = [installed.folder / "bin/lockstep-sweep", "--config", "resnet", "--workers", 2, "--output", "out"]
    run(ROOT / "tests/support/with_slurm", 2, "salloc", "--nodes=2", "--ntasks-per-node=1", *sweep, *flags({}))
    assert [rank["host"] for rank in installed.analyze("workers", "out")] == ["node0", "node1"]


def test_the_recorder_follows_ddp(installed):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    script = [ROOT / "tests/jobs/ddp.py", "--steps", 10]
    installed.run("python", *torchrun, "-m", "lockstep_bench.record", "--output", "out", *script)
    archive = Archive("out/metrics_gloo-2.zip")
    assert (archive.manifest["status"], archive.manifest["warnings"]) == ("complete", {})
    assert archive.table("collectives", rank=1)["step"].tolist() == list(range(10))
    assert [row["rank"] for row in installed.analyze("workers", "out")] == [0, 1]


@pytest.mark.timed
def test_lockstep_check_passes(installed):
    done = installed.run("lockstep-check", "--output", "out", timeout=500)
    print(done.stdout)
    results = results_in("out")
    assert {results[name]["status"] for name in ("delay.agg", "method.powersgd", "resume", "sweep", "ddp")} == {
        "passed"
    }
    assert {"report.html", "tables.txt", "summary.txt", "cpu/log.txt", "cpu/run/metrics_gloo-1.zip"} <= set(
        packed_files("out")
    )


def test_a_sweep_trains_on_cifar_10(installed, real_data):
    sweep = ["--config", "resnet.yaml", "--workers", "1,2", "--set", "train.max_steps=100", "--output", "out"]
    installed.run("lockstep-sweep", *sweep, "--data", real_data / "cifar10-jpeg.tar.xz", timeout=900)
    assert (
        Archive(next(Path("out").glob("metrics_*-2.zip"))).events("start")[0]["environment"]["launcher"] == "torchrun"
    )
    assert all(row["final_accuracy"] > 0.2 for row in installed.analyze("runs", "out"))
    for table in ("speedup", "shares", "explain"):
        print(installed.run("analyzer", table, "out").stdout)


def test_a_sweep_trains_on_shakespeare(installed, real_data):
    short = ["--set", "train.max_steps=150", "--set", "train.evaluate_every_steps=150", "--set", "threads=1"]
    sweep = ["--config", "shakespeare.yaml", "--workers", "1,2", *short, "--output", "out"]
    installed.run("lockstep-sweep", *sweep, "--data", real_data / "text/shakespeare.txt", timeout=900)
    alone, pair = (Archive(path).losses() for path in sorted(Path("out").glob("metrics_*.zip")))
    assert pair == pytest.approx(alone, abs=0.01), "the two workers split the same batches"
    assert alone[-10:].mean() < 2.7, "the characters' frequencies alone give 3.3"
    assert [row["workers"] for row in installed.analyze("speedup", "out")] == [1, 2]
    for table in ("speedup", "shares", "explain"):
        print(installed.run("analyzer", table, "out").stdout)
