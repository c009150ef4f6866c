"""Run by scripts/test --analyzer-wheel: the wheel without LibTorch, built by pip from the last commit."""

import os
import re
import tempfile
import zipfile
from pathlib import Path

import pytest

from support.installation import PYTHON, Installation
from support.programs import ROOT, run

URL = f"git+{ROOT.as_uri()}#subdirectory=packaging/analyzer"
pytestmark = pytest.mark.skipif(not PYTHON, reason="run these with scripts/test --analyzer-wheel")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(PYTHON, "-m", "pip", "wheel", URL, "-C", "unoptimised=1", "--wheel-dir", folder, timeout=1800)
    (built,) = folder.glob("*.whl")
    return built


def test_it_is_for_no_pytorch_in_particular(wheel):
    assert re.fullmatch(r"lockstep_bench-[\d.]+-py3-none-manylinux_2_28_x86_64\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as files:
        programs = {Path(name).name for name in files.namelist() if re.match(r"lockstep_bench/bin/.", name)}
    assert programs == {"analyzer", "lockstep-journal"}


def test_without_pytorch_it_reads_a_trace_and_plans_a_run(wheel, tmp_path):
    alone = Installation(tmp_path / "venv", "--no-index", wheel)
    ranks = alone.analyze("workers", ROOT / "tests/fixtures/h100/traced/ddp-slow")
    assert [rank["slow_phase"] for rank in ranks] == [None, "batch_load"]
    layouts = alone.analyze("plan", "--model", "llama3-8b", "--gpu", "H100", "--workers", 8, "--global-batch", 64)
    assert 0.3 < layouts[0]["mfu"] < 0.7
    for program in ("harness", "lockstep-sweep", "lockstep-check"):
        assert "only the analyzer and the recorder" in alone.run(program, "--help", status=2).stderr


def test_beside_a_pytorch_it_records_a_script(wheel):
    pytorch = Path(os.environ["LOCKSTEP_TEST_PYTORCH"])
    with tempfile.TemporaryDirectory(dir=pytorch.parent) as folder:  # On its file system.
        installed = Installation(Path(folder), "--no-index", wheel, beside=pytorch)
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
        installed.run("python", *torchrun, "-m", "lockstep_bench.record", "--output", "out", ROOT / "tests/jobs/ddp.py")
        (recorded,) = installed.analyze("runs", "out")
    assert (recorded["status"], recorded["samples"]) == ("complete", 2 * 8 * 20)
