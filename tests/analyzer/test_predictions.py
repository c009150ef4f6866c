"""Predictions from constructed runs, whose right answers are known, and from stated numbers."""

import json
from pathlib import Path

import pytest

from benchmarks.constructed import GRADIENT_BYTES, PHASE_S, Constructed
from support.nccl_logs import Log, write
from support.programs import analyze, page_data, run

STEP_S = sum(PHASE_S.values())
HERE = Path()
STATED = ["predict", "--compute-ms", 90, "--gradient-mb", 100]


def said(*words, status=0):
    return run("analyzer", *words, status=status).stdout


def ring_s(workers, gbps, latency_s=0.0, size=GRADIENT_BYTES):
    return 2 * (workers - 1) * (latency_s + size / workers * 8e-9 / gbps)


def test_predictions_recover_a_known_network_and_are_marked():
    for workers in (1, 2, 4, 8):
        Constructed(workers, noise=0, transfer_s=ring_s(workers, 1, 2e-4)).write(HERE)
    rows = analyze("predict", ".", "--workers", "2,4,...,1024")
    assert [row["step_s"] for row in rows] == pytest.approx(
        [STEP_S + ring_s(2**power, 1, 2e-4) for power in range(1, 11)], rel=1e-3
    )
    assert all(row["kind"] == "predicted" and row["step_s_low"] < row["step_s"] < row["step_s_high"] for row in rows)
    assert (rows[0]["bandwidth_gbps"], rows[0]["latency_us"]) == pytest.approx((1, 200), rel=1e-3)
    assert rows[0]["efficiency_limit_workers"] == next(
        n for n in range(2, 999) if STEP_S / (STEP_S + ring_s(n, 1, 2e-4)) < 0.7
    )
    assert [row["error"] for row in analyze("predict", ".", "--held-out")] == pytest.approx([0] * 3, abs=0.01)


def test_predictions_cover_overlap_compression_hosts_and_jitter():
    Constructed(1, noise=0).write(HERE)
    scenario = ["predict", ".", "--workers", 4, "--bandwidth-gbps", 0.5, "--latency-us", 0]
    plain, overlapped, half = analyze(*scenario, "--aggregation", "allreduce,overlap,fp16")
    whole_s = ring_s(4, 0.5)
    # Sixteen equal layers make buckets of 5, 5, 5 and 1, and the third is ready a layer before the end.
    exposed_s = 6 / 16 * whole_s - PHASE_S["backprop"] / 16
    assert [row["step_s"] - STEP_S for row in (plain, overlapped, half)] == pytest.approx(
        [whole_s, exposed_s, whole_s / 2], rel=1e-3
    )
    assert (plain["note"], half["note"]) == (None, "convergence untested")
    assert analyze(*scenario, "--workers-per-host", 4)[0]["step_s"] == pytest.approx(STEP_S)

    for workers in (1, 2, 32):
        Constructed(workers, 500, noise=0.1, transfer_s=0).write(Path("noisy"))
    (row,) = analyze(
        "predict", "noisy", "--where", "workers=1,2", "--workers", 32, "--bandwidth-gbps", 1e5, "--latency-us", 0
    )
    assert row["step_s"] == pytest.approx(analyze("runs", "noisy")[-1]["step_s"], rel=0.03)
    assert row["step_s"] > 1.1 * STEP_S


def test_oversubscribed_runs_are_not_extrapolated_from():
    Constructed(8, warnings={"oversubscribed": "too many"}).write(HERE)
    assert (
        "is not extrapolated from (it has more workers than processors)"
        in run("analyzer", "predict", ".", "--workers", 16, status=2).stdout
    )


def test_stated_numbers_need_no_file():
    rows = analyze(*STATED, "--bandwidth-gbps", 10, "--latency-us", 5, "--backend", "gloo", "--workers", "2,1000")
    assert [row["step_s"] for row in rows] == pytest.approx([0.09 + ring_s(n, 10, 5e-6, 1e8) for n in (2, 1000)])
    assert "The link between hosts is as stated" in said(*STATED, "--bandwidth-gbps", 10)
    assert "no run says anything of the network" in said(*STATED, status=2)
    assert "--gradient-mb" in run("analyzer", "predict", "--compute-ms", 90, status=2).stderr


def test_a_log_of_nccl_tests_supplies_the_link_of_a_stated_job():
    write("all_reduce.log", Log(hosts="abcd", rate=10).text())
    (row,) = analyze(*STATED, "all_reduce.log", "--workers", 4)
    assert row["step_s"] == pytest.approx(0.09 + 20e-6 + 0.01, rel=1e-3)
    assert "between hosts is from all_reduce.log" in said(*STATED, "all_reduce.log")


def test_a_row_shows_the_link_that_was_used():
    for workers in (1, 2):
        Constructed(workers, hosts=1, noise=0, transfer_s=ring_s(workers, 400)).write(HERE)
    rows = analyze("predict", ".", "--bandwidth-gbps", 100, "--workers-per-host", 8, "--workers", "8,16")
    assert [row["bandwidth_gbps"] for row in rows] == pytest.approx([400, 100], rel=1e-3)
    rows = analyze("predict", ".", "--bandwidth-gbps", 800, "--workers-per-host", 8, "--workers", 16)
    assert rows[0]["bandwidth_gbps"] == pytest.approx(400, rel=1e-3), "a ring moves at the pace of its slowest link"


def test_the_interval_widens_with_the_distance_from_the_evidence():
    for workers in (1, 2, 4, 8):
        Constructed(workers, noise=0, transfer_s=ring_s(workers, 0.1)).write(HERE)
    widths = [row["step_s_high"] / row["step_s_low"] for row in analyze("predict", ".", "--workers", "8,16,64,1024")]
    assert widths == sorted(set(widths))
    assert "run a collective sweep with 1024 workers on 1024 hosts" in said("predict", ".", "--workers", 1024)


def test_a_judged_run_shapes_neither_its_prediction_nor_its_interval():
    answers = []
    for folder, slowdown in (("usual", 1), ("odd", 5)):
        for workers in (1, 2, 4, 8):
            transfer_s = ring_s(workers, 0.1) * (slowdown if workers == 8 else 1)
            Constructed(workers, transfer_s=transfer_s).write(Path(folder))
        held_out = analyze("predict", folder, "--held-out")[-1]
        (row,) = analyze("predict", folder, "--where", "workers=1,2,4", "--workers", 8)
        answers.append([held_out[f"predicted_s{end}"] for end in ("", "_low", "_high")])
        answers.append([row[f"step_s{end}"] for end in ("", "_low", "_high")])
    assert answers[1:] == [pytest.approx(answers[0])] * 3


def test_compute_has_a_fixed_and_a_per_sample_part():
    for batch in (16, 64):
        phase_s = {"fwd_pass": 0.02 + 0.001 * batch}
        Constructed(1, noise=0, phase_s=phase_s, config={"train.batch_size": batch}).write(Path(str(batch)))
    rows = analyze("predict", ".", "--workers", 1, "--batch-size", "4,256")
    rest_s = STEP_S - PHASE_S["fwd_pass"]
    assert [row["step_s"] for row in rows] == pytest.approx([rest_s + 0.024, rest_s + 0.276], rel=1e-3)


def test_contention_within_a_host_is_named_and_is_no_law_of_scale():
    Constructed(1, hosts=1, noise=0).write(HERE)
    Constructed(2, hosts=1, noise=0, slowdown=2.4, transfer_s=0.001).write(HERE)
    words = ["predict", ".", "--workers", 16, "--bandwidth-gbps", 100]
    (apart,) = analyze(*words, "--workers-per-host", 1)
    assert apart["efficiency"] > 0.9
    assert apart["step_s_high"] > 2 * STEP_S
    assert analyze(*words)[0]["efficiency"] == pytest.approx(1 / 2.4, rel=0.1)
    assert "computed 2.40 times as slowly as alone. That is contention within a host" in said(*words)


@pytest.mark.parametrize("delay_s", [0, 0.06])
def test_the_answer_says_when_it_rests_on_a_run_with_a_straggler(delay_s):
    Constructed(1).write(HERE)
    Constructed(4, transfer_s=0.001, delays_s={(1, "batch_load"): delay_s}).write(HERE)
    opening = said("predict", ".", "--workers", 16).split("\n\n")[0]
    assert ("is steadily slower than the others" in opening) == (delay_s > 0)


def test_a_sweep_from_another_machine_is_named():
    Constructed(1, config={"backend": "nccl", "device": "cuda"}).write(HERE)
    write("all_reduce.log", Log(hosts="abcd").text())
    assert "a collective sweep from another machine" in said("predict", ".", "--workers", 8)


@pytest.mark.parametrize("method", ["gossip", "local_sgd"])
def test_a_lone_worker_of_an_archive_without_a_plan_still_communicates(method):
    Constructed(1, noise=0, config={"aggregation.method": method, "aggregation.period": 4}).write(HERE)
    (row,) = analyze("predict", ".", "--workers", 8, "--bandwidth-gbps", 0.1, "--latency-us", 0)
    assert row["step_s"] - STEP_S == pytest.approx(0.16 if method == "gossip" else ring_s(8, 0.1) / 4, rel=1e-3)


def test_runs_on_two_links_are_not_extrapolated_from_and_the_chart_says_so_first():
    Constructed(1).write(HERE)
    for seed, transfer_s in enumerate((0.01, 0.5)):
        Constructed(2, seed=seed, transfer_s=transfer_s).write(Path(str(seed)))
    assert said("predict", ".", status=2).startswith("The simulator cannot reproduce its inputs")
    assert analyze("predict", ".", status=2) == []
    run("analyzer", "report", ".", "--output", "report.html")
    page = json.dumps(page_data("report.html"))
    assert '"subtitle": ["The simulator cannot reproduce the runs of resnet20' in page
    assert '"kind": "predicted"' not in page


def test_a_cliff_at_the_most_hosts_stops_the_extrapolation():
    for workers in (1, 2, 4, 8):
        Constructed(workers, transfer_s=ring_s(workers, 0.1 if workers < 8 else 0.02)).write(HERE)
    assert "from fewer hosts it misses ./metrics_gloo-8.zip on 8 hosts" in said("predict", ".", status=2)


def test_a_list_of_cases_is_answered_in_its_order():
    for workers in (1, 2, 4, 8):
        Constructed(workers, noise=0, transfer_s=ring_s(workers, 1)).write(Path("runs"))
    Path("cases.csv").write_text("workers,aggregation,bandwidth_gbps\n64,,\n2,fp16,\n64,,0.5\n64,,\n")
    rows = analyze("predict", "runs", "--at", "cases.csv")
    expected_s = [ring_s(64, 1), ring_s(2, 1) / 2, ring_s(64, 0.5), ring_s(64, 1)]
    assert [row["step_s"] - STEP_S for row in rows] == pytest.approx(expected_s, rel=1e-2)
    assert [(row["hosts"], row["batch_size"]) for row in rows] == [(64, 32), (2, 32), (64, 32), (64, 32)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workers,hosts\n4,8\n", "from 1 to 4"),
        ("workers\n2.5\n", "whole number"),
        ("workers,batch_size\n4,0\n", "batch_size"),
        ("workers,aggregation\n4,fp8\n", "is not one of"),
        ("workers,hosts\n", "no rows"),
        ("gpus\n4\n", "workers"),
    ],
)
def test_a_case_that_cannot_be_is_refused(text, message):
    Path("cases.csv").write_text(text)
    assert message in run("analyzer", *STATED, "--bandwidth-gbps", 1, "--at", "cases.csv", status=2).stderr


def test_workers_that_the_shards_groups_do_not_divide_are_named():
    words = [*STATED, "--bandwidth-gbps", 10, "--sharding", "full", "--shard-group-size", 4, "--workers", "6,8"]
    assert [row["workers"] for row in analyze(*words)] == [8]
    assert "6 workers cannot shard in groups of 4" in said(*words)


def test_messages_far_larger_than_the_measured_ones_get_a_wide_interval_and_a_warning():
    for workers in (1, 2, 4):
        Constructed(workers, noise=0, transfer_s=ring_s(workers, 1)).write(HERE)
    words = ["predict", ".", "--workers", 4]
    (near,), (far,) = (analyze(*words, "--gradient-mb", size) for size in (1.5, 500))
    assert near["step_s_high"] < 1.2 * near["step_s"]
    assert far["step_s_high"] > 3 * far["step_s"]
    assert "far larger than any that was measured" in said(*words, "--gradient-mb", 500)
    assert "far larger" not in said(*words, "--gradient-mb", 500, "--bandwidth-gbps", 1)


def test_one_worker_is_predicted_from_the_lone_run_and_has_no_speedup_over_itself():
    Constructed(1, noise=0).write(HERE)
    Constructed(2, noise=0, slowdown=1.1).write(HERE)
    (row,) = analyze("predict", ".", "--workers", 1)
    assert (row["step_s"], row["speedup"]) == (pytest.approx(STEP_S, rel=1e-3), 1)


def test_a_global_batch_is_not_split_into_fractions_of_a_sample():
    Constructed(1, noise=0, config={"train.scaling": "strong"}).write(HERE)
    words = ["predict", ".", "--bandwidth-gbps", 100, "--workers", "32,64"]
    assert [row["workers"] for row in analyze(*words)] == [32]
    assert "a batch of 32 cannot be split among 64 workers" in said(*words)


def test_the_efficiency_limit_is_no_later_than_the_first_row_below_it():
    words = [*STATED, "--bandwidth-gbps", 5, "--local-gbps", 2000, "--workers-per-host", 8, "--sharding", "full"]
    rows = analyze(*words, "--workers", "2,3,...,24")
    assert rows[0]["efficiency_limit_workers"] == next(row["workers"] for row in rows if row["efficiency"] < 0.7)


def test_flags_and_columns_that_would_have_no_effect_are_not_passed_over():
    words = ["analyzer", *STATED, "--bandwidth-gbps", 10]
    assert "no effect without sharding" in run(*words, "--shard-group-size", 4, status=2).stderr
    Path("cases.csv").write_text("workers,aggregation,GPU type\n4,fp16,H100\n")
    assert "does not read the columns GPU type" in run(*words, "--at", "cases.csv").stderr
    assert "--aggregation has no effect" in run(*words, "--at", "cases.csv", "--aggregation", "bf16", status=2).stderr
    assert [row["workers"] for row in analyze(*words[1:], "--where", "workers=8")] == [8]


def test_the_interval_holds_every_log_that_disagrees():
    words = [*STATED, "logs", "--workers", 4, "--workers-per-host", 1]
    alone = {}
    for rate in (20, 2):
        write("logs/only.log", Log(hosts="abcd", rate=rate).text())
        alone[rate] = analyze(*words)[0]["step_s"]
    for rate in (19.9, 20, 20.1):
        write(f"logs/{rate}.log", Log(hosts="abcd", rate=rate).text())
    (row,) = analyze(*words)
    assert row["step_s_low"] < alone[20] < 0.7 * alone[2] < 0.99 * alone[2] < row["step_s_high"]


def test_a_host_has_as_many_workers_as_were_measured():
    for workers, hosts in ((1, 1), (8, 1), (16, 2)):
        Constructed(workers, hosts=hosts, steps=10).write(HERE)
    assert analyze("predict", ".", "--workers", 64)[0]["hosts"] == 8
    assert analyze("predict", ".", "--workers", 64, "--workers-per-host", 4)[0]["hosts"] == 16
