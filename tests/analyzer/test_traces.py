"""What profiler traces say: other people's real ones, and simulated ones whose true times are known."""

import gzip
import json
from pathlib import Path

import pytest

from benchmarks.simulated_traces import BUCKET_ELEMENTS, SimulatedJob, write_trace
from support.programs import analyze, page_data, run


def step_ms(path):
    return {row["phase"]: row["step_ms"] for row in analyze("shares", path)}


def warnings_of(path):
    (row,) = analyze("runs", path)
    return set(row["warnings"].split())


def collectives_in(path):
    run("analyzer", "trace", path, "--output", "timeline.json")
    events = json.loads(Path("timeline.json").read_text())["traceEvents"]
    return [event for event in events if event.get("cat") == "collectives"]


def stragglers(path):
    return [(row["rank"], row["slow_phase"], row["excess_ms"]) for row in analyze("workers", path) if row["straggler"]]


@pytest.mark.parametrize("name", ["dlrm-8-ranks", "sampled-2-of-128"])
def test_kernels_gives_the_figures_of_holistic_trace_analysis(name, real_data):
    expected = json.loads((real_data / "traces/expected.json").read_text())[name]
    rows = analyze("kernels", real_data / "traces" / name)
    assert len(rows) == len(expected)
    for row, wanted in zip(rows, expected, strict=True):
        assert round(row["overlap"], 4) == wanted.pop("overlap")
        assert {key: row[key] for key in wanted} == pytest.approx(wanted, abs=1e-9)


def test_every_real_trace_is_read_and_says_what_it_lacks(real_data):
    rows = analyze("runs", real_data / "traces", "--strict")
    found = {Path(row["path"]).name[:7]: (row["workers"], set(row["warnings"].split())) for row in rows}
    usual = {"few_steps", "profiler_overhead"}
    assert found == {
        "dlrm-8-": (8, usual | {"launch_bound"}),
        "nccl_da": (2, usual | {"launch_bound", "missing_ranks"}),
        "sampled": (128, usual | {"launch_bound", "missing_ranks", "unmatched_collectives"}),
        "mi250_m": (1, usual | {"launch_bound"}),
        "rank-34": (300, usual | {"missing_ranks", "no_passes"}),
        "distrib": (None, usual | {"unknown_rank", "no_gpu_events"}),
    }
    samples = {Path(row["path"]).name[:7]: row["samples_per_s"] * row["step_s"] for row in rows if row["samples_per_s"]}
    assert samples == pytest.approx({"dlrm-8-": 8 * 16, "mi250_m": 5})  # The others lack ranks or shapes.
    run("analyzer", "report", real_data / "traces", "--output", "report.html")
    assert len(page_data("report.html")["runs"]) == 6


def test_a_real_ddp_trace_has_the_phases_that_its_script_annotated(real_data):
    """The reader needs none of the script's own labels, so they are an independent answer."""
    trace = json.loads(gzip.decompress((real_data / "traces/ddp-1-of-2/nccl_data.json.gz").read_bytes()))
    host = [event for event in trace["traceEvents"] if event.get("cat") == "user_annotation"]

    def mean_ms(start):
        return sum(event["dur"] for event in host if event["name"].startswith(start)) / 3000

    trace["traceEvents"] = [event for event in trace["traceEvents"] if not event["name"].startswith("##")]
    write_trace(Path("job/rank0.json"), trace)
    phases = step_ms("job")
    assert phases["batch_load"] is None
    assert sum(filter(None, phases.values())) == pytest.approx(mean_ms("ProfilerStep"), rel=0.001)
    assert phases["fwd_pass"] == pytest.approx(mean_ms("## forward"), rel=0.02)
    assert phases["backprop"] == pytest.approx(mean_ms("## backward"), rel=0.02)
    assert phases["opt_step"] == pytest.approx(mean_ms("## optimizer") + mean_ms("Optimizer.zero_grad"), rel=0.01)
    # ResNet-50 has 25,557,032 parameters.
    reduced = [call["args"]["bytes"] for call in collectives_in("job") if call["name"] == "all_reduce"]
    assert sum(reduced) == 3 * 4 * 25_557_032


def test_real_ranks_split_their_collectives_into_waiting_and_transfer(real_data):
    folder = real_data / "traces/dlrm-8-ranks"
    rows = analyze("workers", folder)
    for row, gpu in zip(rows, analyze("kernels", folder), strict=True):
        assert row["wait_s"] + row["transfer_s"] + row["hidden_s"] == pytest.approx(gpu["comm_s"], rel=0.02)
    by_wait = [row["rank"] for row in sorted(rows, key=lambda row: row["wait_s"])]
    assert (by_wait[0], by_wait[-1]) == (7, 1)
    assert rows[0]["transfer_s"] > 0
    first_rank = [(call["name"], call["args"]["bytes"]) for call in collectives_in(folder) if call["pid"] == 0]
    assert len(first_rank) == 8
    assert {("all_to_all", 4 * 6144), ("all_reduce", 4 * 394241)} <= set(first_rank)
    # One step cannot show a straggler, and the table must not claim that there is none.
    assert "No rank was found" not in run("analyzer", "workers", folder).stdout


@pytest.mark.parametrize("old_format", [False, True])
def test_phases_are_on_the_gpus_clock_and_only_the_last_bucket_holds_up_the_step(old_format):
    folder = SimulatedJob(old_format=old_format).write("job", "worker{}.pt.trace.json.gz")
    expected = {"batch_load": 0.2, "fwd_pass": 8.05, "backprop": 16, "agg": 0.5, "opt_step": 1, "other": 0}
    assert step_ms(folder) == pytest.approx(expected, abs=1e-6)
    for row in analyze("workers", folder):
        assert [row[key] for key in ("wait_s", "transfer_s", "hidden_s")] == pytest.approx([0, 5e-4, 5e-4], abs=1e-9)
    assert {call["args"]["bytes"] for call in collectives_in(folder)} == {4 * BUCKET_ELEMENTS}
    assert warnings_of(folder) == {"profiler_overhead"}
    assert [row["overlap"] for row in analyze("kernels", folder)] == [0.5, 0.5]


def test_a_host_that_runs_far_ahead_does_not_shorten_the_step():
    phases = step_ms(SimulatedJob(synchronises=False).write("job"))
    assert phases == pytest.approx(
        {"batch_load": 0, "fwd_pass": 8, "backprop": 16, "agg": 0.5, "opt_step": 1, "other": 0}, abs=0.02
    )


@pytest.mark.parametrize(
    ("place", "delay_us", "phase", "excess_ms"),
    [("loader", 6000, "batch_load", 6), ("forward", 6000, "fwd_pass", 6), ("kernel", 250, "backprop", 6)],
)
def test_a_slow_rank_is_named_and_the_others_wait_for_it(place, delay_us, phase, excess_ms):
    folder = SimulatedJob(workers=4, slow={(2, place): delay_us}).write("job")
    assert stragglers(folder) == [(2, phase, pytest.approx(excess_ms))]
    assert [1000 * row["wait_s"] for row in analyze("workers", folder)] == pytest.approx([6, 6, 0, 6], abs=1e-6)
    causes = {row["cause"]: row["seconds"] / 12 * 1000 for row in analyze("explain", folder)}
    assert (causes["waiting_straggler"], causes["transfer"]) == pytest.approx((4.5, 0.5))


@pytest.mark.parametrize("synchronises", [True, False])
def test_in_a_launch_bound_job_ranks_are_judged_by_their_hosts(synchronises):
    """A fast host runs ahead while its GPU waits in a collective, so that GPU's phases shrink."""
    job = SimulatedJob(kernel=100, launch=1000, transfer=50, slow={(1, "loader"): 3000}, synchronises=synchronises)
    folder = job.write("job")
    assert "launch_bound" in warnings_of(folder)
    assert stragglers(folder) == [(1, "batch_load", pytest.approx(3))]


def test_a_collective_that_nothing_waits_for_is_not_blamed():
    folder = SimulatedJob(kernel=100, launch=1000).write("job")
    assert step_ms(folder)["agg"] == 0
    rows = analyze("explain", folder)
    assert max(rows, key=lambda row: row["seconds"])["cause"] == "launch_bound"
    assert rows[0]["ideal_s"] == pytest.approx(12 * 25 * 100e-6, rel=0.01)
    assert sum(row["seconds"] for row in rows) == pytest.approx(rows[0]["gap_s"])


def test_three_steps_can_show_a_straggler():
    folder = SimulatedJob(steps=range(2, 5), slow={(0, "loader"): 4000}).write("job")
    assert stragglers(folder) == [(0, "batch_load", pytest.approx(4))]


def test_waiting_is_found_within_each_group():
    folder = SimulatedJob(workers=4, group_size=2, slow={(3, "loader"): 4000}).write("job")
    assert [1000 * row["wait_s"] for row in analyze("workers", folder)] == pytest.approx([0, 0, 4, 0], abs=1e-6)


def test_without_the_groups_waiting_is_unknown_and_not_guessed():
    for rank, trace in enumerate(SimulatedJob(workers=4, group_size=2, old_format=True).traces()):
        trace["distributedInfo"]["pg_config"] = [{"pg_name": "1", "pg_size": 2, "ranks": [rank & 2, rank | 1]}]
        write_trace(Path(f"job/{rank}.json"), trace)
    assert "unknown_groups" in warnings_of("job")
    assert [row["wait_s"] for row in analyze("workers", "job")] == [None] * 4


def test_explain_uses_a_one_worker_baseline_if_there_is_one():
    SimulatedJob(workers=1, transfer=0, steps=range(1, 30), batch_size=32).write("jobs/one")
    SimulatedJob(workers=4, transfer=2000, batch_size=32).write("jobs/four")
    rows = [row for row in analyze("explain", "jobs") if row["workers"] == 4]
    assert {row["basis"] for row in rows} == {"throughput"}
    assert {row["cause"]: row["seconds"] for row in rows if abs(row["seconds"]) > 1e-6} == pytest.approx(
        {"transfer": 12 * 0.002}
    )


def test_compare_finds_the_phase_that_grew():
    SimulatedJob().write("before")
    SimulatedJob(transfer=3000, start=1.71e15).write("after")
    changes = json.loads(run("analyzer", "compare", "after", "--baseline", "before", "--json").stdout)
    grown = {
        row["measurement"]: row["value"] - row["baseline_value"]
        for row in changes["measurements"]["increased"]
        if (row["metric"], row["stat"]) == ("cuda_time_sec", "mean") and row["relative_change"] > 1e-6
    }
    assert grown == pytest.approx({"agg": 0.0025, "step": 0.0025})


def test_the_heaviest_kernels_are_summed_over_ranks():
    folder = SimulatedJob().write("job")
    rows = analyze("kernels", folder, "--by", "kernel", "--top", 2)
    assert [(row["kernel"], row["calls"], row["seconds"]) for row in rows] == [
        ("void mm_kernel<float>(float*)", 192, pytest.approx(0.384)),
        ("void linear_kernel<float>(float*)", 192, pytest.approx(0.192)),
    ]
    assert " mm_kernel<float>\n" in run("analyzer", "kernels", folder).stdout


def test_a_prediction_from_traces_gives_their_step_and_says_that_they_were_profiled():
    folder = SimulatedJob().write("job")
    same, more = analyze("predict", folder, "--workers", "2,64", "--bandwidth-gbps", 1e-3)
    assert more["step_s"] > same["step_s"]
    (row,) = analyze("predict", folder, "--workers", 2)
    assert row["step_s"] == pytest.approx(analyze("runs", folder)[0]["step_s"], rel=0.03)
    assert "a profiler slowed these steps down" in run("analyzer", "predict", folder).stdout
