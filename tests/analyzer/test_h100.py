"""Real records of a GPU and of NCCL. tests/fixtures/h100/README.md says how they were made."""

import json

import pytest

from support.programs import ROOT, analyze, run

JOBS = ROOT / "tests/fixtures/h100"
OWN_RATES = json.loads((JOBS / "own_samples_per_s.json").read_text())
LAYOUTS = {
    "alone": {},
    "ddp-slow": {"dp": 2},
    "fsdp": {"dp": 2},
    "tp": {"tp": 2},
    "tp-compiled": {"tp": 2},
    "tp_fsdp": {"dp": 2, "tp": 2},
    "1f1b": {"pp": 2},
    "experts": {"dp": 2, "ep": 2},
}


@pytest.mark.parametrize("job", OWN_RATES)
def test_a_job_has_its_layout_its_own_rate_and_its_waiting(job):
    """Each trace opens with kernels that were launched before it began."""
    (row,) = analyze("runs", JOBS / job)
    assert {axis: row[axis] for axis in ("dp", "tp", "pp", "cp", "ep") if row[axis] != 1} == LAYOUTS[job.split("/")[1]]
    assert row["samples_per_s"] == pytest.approx(OWN_RATES[job], rel=0.005)
    assert set(row["warnings"].split()) <= {"profiler_overhead", "few_steps"}
    ranks = analyze("workers", JOBS / job)
    assert all(rank["wait_s"] is not None for rank in ranks)
    assert [rank["rank"] for rank in ranks if rank["straggler"]] == [1] * job.endswith("slow")


def test_a_trace_and_a_recording_of_one_job_agree_on_its_phases():
    traced, recorded = (
        {row["phase"]: row["share"] for row in analyze("shares", JOBS / way / "alone")}
        for way in ("traced", "recorded")
    )
    assert traced == pytest.approx(recorded, abs=0.01)


def test_a_slow_loader_is_no_slow_gpu():
    assert "(waiting for the next batch), and its host is the slow part" in " ".join(
        run("analyzer", "workers", JOBS / "recorded/ddp-slow").stdout.split()
    )


def test_a_pipeline_over_nccl_has_the_bubble_of_the_textbooks():
    """Two stages and four micro-batches idle for a fifth of a step."""
    (row,) = analyze("runs", JOBS / "recorded/1f1b")
    (bubble,) = (each for each in analyze("explain", JOBS / "recorded/1f1b") if each["cause"] == "pipeline_bubble")
    assert bubble["seconds"] / (13 * row["step_s"]) == pytest.approx(0.2, abs=0.04)


def test_only_the_eager_resnet20_waits_for_its_host():
    rows = analyze("runs", ROOT / "results/h100/runs")
    assert [row["path"].split("/")[-2] for row in rows if "launch_bound" in row["warnings"]] == ["resnet20"]
