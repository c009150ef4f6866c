"""Runs whose ranks do different work: made-up pipelines, and three real ones."""

import json
import re

import pytest

from support.operation_archive import BATCH, Operation, Rank, write_archive
from support.programs import analyze, run
from support.what_if import archive_of

SEND_S = 0.001


def replica_of(ranks, stages_s, micro_batches):
    """Each rank's operations in forward passes alone, with sends that block."""
    own = [[] for _ in ranks]
    now_s = [0] * len(ranks)
    for batch in range(micro_batches):
        for stage, seconds in enumerate(stages_s):
            if stage:
                end_s = max(now_s[stage - 1 : stage + 1]) + SEND_S
                own[stage - 1].append(Operation("exchange", now_s[stage - 1], end_s, to=ranks[stage]))
                own[stage].append(Operation("exchange", now_s[stage], end_s, source=ranks[stage - 1]))
                now_s[stage - 1] = now_s[stage] = end_s
            own[stage].append(Operation("forward", now_s[stage], now_s[stage] + seconds, micro_batch=batch))
            now_s[stage] += seconds
    return own


def pipeline(replicas_s, micro_batches=4):
    """The ranks of a job in which each replica has these times for its stages, and then all meet."""
    stages, ranks = len(replicas_s[0]), []
    for replica, stages_s in enumerate(replicas_s):
        numbers = range(replica * stages, (replica + 1) * stages)
        for stage, operations in enumerate(replica_of(numbers, stages_s, micro_batches)):
            ranks.append(Rank({"replicate": replica, "pipeline": stage}, steps=[operations] * 12))
    end_s = max(rank.steps[0][-1].end_s for rank in ranks) + SEND_S
    for rank in ranks:
        rank.steps[0].append(Operation("all_reduce", rank.steps[0][-1].end_s, end_s))
    return {"replicate": len(replicas_s), "pipeline": stages}, ranks


def replayed_s(path):
    """The unchanged step, and the even one."""
    said = run("analyzer", "workers", path, "--format", "csv").stderr
    found = re.search(r"a replay of its steps takes ([\d,.]+) ms a step, and ([\d,.]+) ms", said)
    return [float(text.replace(",", "")) / 1000 for text in found.groups()]


def test_samples_count_once_for_each_replica():
    (row,) = analyze("runs", write_archive("job", *pipeline([[0.1] * 3] * 2)))
    assert row["samples_per_s"] == pytest.approx(2 * BATCH / row["step_s"])


def test_messages_within_a_larger_group_are_split_into_waiting_and_transfer():
    rows = analyze("workers", write_archive("job", *pipeline([[0.1] * 3])))
    assert [row["stage"] for row in rows] == [0, 1, 2]
    assert [row["transfer_s"] for row in rows] == pytest.approx([5 * SEND_S, 9 * SEND_S, 5 * SEND_S])
    assert [row["wait_s"] + row["transfer_s"] for row in rows] == pytest.approx([rows[0]["step_s"] - 0.4] * 3)


def test_a_heavy_stage_is_no_straggler_and_the_replay_evens_it():
    path = write_archive("job", *pipeline([[0.1, 0.1, 0.4]] * 3))
    assert not any(row["straggler"] for row in analyze("workers", path))
    (even,) = analyze("runs", write_archive("even", *pipeline([[0.2] * 3] * 3)))
    assert replayed_s(path) == pytest.approx([analyze("runs", path)[0]["step_s"], even["step_s"]], rel=0.005)


def test_a_rank_that_is_slower_than_its_peers_costs_what_the_job_gains_without_it():
    healthy = [[0.1, 0.1, 0.15]] * 3
    slow = write_archive("slow", *pipeline([*healthy[:2], [0.1, 0.18, 0.15]]))
    (before,), (after,) = analyze("runs", slow), analyze("runs", write_archive("healthy", *pipeline(healthy)))
    costs = {row["rank"]: row["cost_s"] for row in analyze("workers", slow) if row["straggler"]}
    assert costs == {7: pytest.approx(before["step_s"] - after["step_s"], rel=1e-3)}


@pytest.mark.parametrize(
    ("mesh", "place", "message"),
    [
        ({"pipeline": 3}, {"pipeline": 1}, "mesh"),
        ({"pipeline": 2}, {"pipeline": 2}, "place"),
        ({"pipeline": 2}, {"pipeline": 0}, "the same place"),
        ({"pipeline": 2, "depth": 1}, {"pipeline": 1}, "depth"),
    ],
)
def test_a_mesh_that_contradicts_itself_is_refused(mesh, place, message):
    _, ranks = pipeline([[0.1, 0.1]])
    ranks[1].place = place
    assert message in run("analyzer", "runs", write_archive("job", mesh, ranks), status=2).stderr


def causes_in_a_step(path):
    return {row["cause"]: row["seconds"] / 12 for row in analyze("explain", path)}


def test_even_stages_lose_only_the_bubble_and_the_transfers():
    causes = causes_in_a_step(write_archive("job", *pipeline([[0.1] * 3] * 2)))
    assert causes.pop("pipeline_bubble") == pytest.approx(0.2, abs=1e-3)
    assert causes.pop("transfer") < 0.02
    assert list(causes.values()) == pytest.approx([0] * len(causes), abs=1e-4)


def test_uneven_stages_cost_what_the_job_gains_with_even_ones():
    path = write_archive("job", *pipeline([[0.1, 0.1, 0.4]] * 2))
    (uneven,), (even,) = analyze("runs", path), analyze("runs", write_archive("even", *pipeline([[0.2] * 3] * 2)))
    assert causes_in_a_step(path)["stage_imbalance"] == pytest.approx(uneven["step_s"] - even["step_s"], rel=1e-3)
    assert "stage 2 computes 4.00 times as long" in run("analyzer", "workers", path).stdout


def test_a_slow_rank_that_costs_more_than_the_bubble_is_the_headline():
    path = write_archive("job", *pipeline([[0.1, 0.1], [0.132, 0.1]]))
    causes = causes_in_a_step(path)
    (cost_s,) = (row["cost_s"] for row in analyze("workers", path) if row["straggler"])
    assert causes["waiting_straggler"] < causes["pipeline_bubble"] < cost_s
    assert "to a straggler." in run("analyzer", "explain", path).stdout.splitlines()[0]


@pytest.mark.parametrize("healthy", [[[0.1]] * 2, [[0.1]] * 5, [[0.1, 0.15]] * 3])
def test_a_slow_ranks_extra_compute_is_lost_time_and_no_part_of_the_ideal(healthy):
    slow = write_archive("slow", *pipeline([*healthy[1:], [*healthy[0][:-1], 0.6]]))
    before, after = analyze("explain", slow), analyze("explain", write_archive("healthy", *pipeline(healthy)))
    assert before[0]["ideal_s"] == pytest.approx(after[0]["ideal_s"], rel=1e-3)
    extra_s = 4 * (0.6 - healthy[0][-1]) / (len(healthy) * len(healthy[0]))
    causes = causes_in_a_step(slow)
    assert (causes["compute"], causes["residual"]) == pytest.approx((extra_s, 0), abs=1e-3)
    stated_s = float(re.search(r"The largest cause, at ([\d.]+) s", run("analyzer", "explain", slow).stdout)[1])
    assert stated_s == pytest.approx(before[0]["total_s"] - after[0]["total_s"], rel=0.01)


def test_a_slow_rank_that_differs_between_launches_costs_its_whole_delay():
    for launch, replicas_s in enumerate([[[0.6], [0.1]], [[0.1], [0.6]]]):
        write_archive(f"launch{launch}", *pipeline(replicas_s))
    said = " ".join(run("analyzer", "explain", ".").stdout.split())
    assert f"at {12 * 4 * 0.5:.0f} s, is waiting for a straggler, but not the same one in most launches" in said


def test_a_slow_rank_that_costs_nothing_is_no_headline():
    healthy = [[0.4, 0.1]] * 2
    mesh, ranks = pipeline([*healthy, [0.4, 0.1]])
    for rank in ranks[1::2]:  # The second stages update while they would wait for their first message.
        first = rank.steps[0][0]
        first.start_s = 0.3 if rank is ranks[5] else 0.01
        rank.steps[0].insert(0, Operation("update", 0, first.start_s))
    path = write_archive("job", mesh, ranks)
    assert {row["rank"]: row["cost_s"] for row in analyze("workers", path) if row["straggler"]} == {
        5: pytest.approx(0, abs=1e-6)
    }
    said = run("analyzer", "workers", path).stdout
    assert said.startswith("No slow rank lengthens the step")
    assert "run without it" not in said


def test_one_long_pause_does_not_hide_a_steady_straggler():
    def steps_of(rank):
        for step in range(16):
            work_s = [0.1 + 0.001 * (step % 3) + (step == 5), 0.14 + 0.001 * (step % 4)]
            yield [Operation("forward", 0, work_s[rank]), Operation("all_reduce", work_s[rank], max(work_s) + SEND_S)]

    path = write_archive("job", None, [Rank({}, steps=list(steps_of(rank))) for rank in range(2)])
    assert [row["straggler"] for row in analyze("workers", path)] == [False, True]


def test_the_order_of_the_stages_is_found_from_the_messages():
    _, ranks = pipeline([[0.1] * 3] * 2)
    for rank in ranks:
        for message in (each for each in rank.steps[0] if each.name == "exchange"):
            message.to, message.source = (5 - peer if peer >= 0 else peer for peer in (message.to, message.source))
    path = write_archive("job", None, ranks[::-1])
    assert [row["stage"] for row in analyze("workers", path)] == [2, 1, 0] * 2
    assert [analyze("runs", path)[0][name] for name in ("dp", "pp", "samples")] == [2, 3, 2 * 12 * BATCH]


def ring(workers):
    def step(rank):
        work_s = 0.2 if rank == 1 else 0.1
        return [
            Operation("forward", 0, work_s),
            Operation("exchange", work_s, 0.21, to=(rank + 1) % workers),
            Operation("exchange", work_s, 0.21, source=(rank - 1) % workers),
        ]

    return write_archive("ring", None, [Rank({}, steps=[step(rank)] * 12) for rank in range(workers)])


def test_an_unknown_layout_gives_no_throughput_and_no_blame_until_it_is_given():
    path = ring(4)
    (row,) = analyze("runs", path)
    assert (row["samples_per_s"], row["dp"], row["warnings"]) == (None, None, "unknown_layout")
    assert not any(row["straggler"] for row in analyze("workers", path))
    assert not analyze("explain", path)
    assert "--layout" in run("analyzer", "workers", path).stdout.split("\n\n")[0]

    for layout, replicas in (("cp=4", 1), ("dp=4", 4), ("cp=2, dp=2", 2)):
        assert analyze("runs", path, "--layout", layout)[0]["samples_per_s"] == pytest.approx(replicas * BATCH / 0.21)
    assert [row["rank"] for row in analyze("workers", path, "--layout", "cp=4") if row["straggler"]] == [1]


@pytest.mark.parametrize(
    "layout", ["tp=3", "dp=2", "tp=0", "tp=two", "zp=2", "tp", "tp=16384,pp=16384,cp=16384", "ep=8"]
)
def test_a_layout_that_cannot_be_is_refused(layout):
    assert "--layout" in run("analyzer", "runs", ring(4), "--layout", layout, status=2).stderr


def test_a_prediction_keeps_the_bubble_and_adds_only_whole_replicas():
    mesh, ranks = pipeline([[0.1] * 3] * 2)
    for rank in ranks:
        for each in rank.steps[0]:
            each.bytes = 1e6 * (each.name == "exchange") + 100
    path = write_archive("job", mesh, ranks)
    (measured,) = analyze("runs", path)
    quick, slow = (
        analyze("predict", path, "--workers", "6,8,12", "--bandwidth-gbps", gbps, "--latency-us", 0)
        for gbps in (8, 0.8)
    )
    assert [(row["workers"], row["speedup"]) for row in quick] == [(6, None), (12, None)]
    assert [row["step_s"] for row in quick] == pytest.approx([measured["step_s"]] * 2, rel=0.005)
    # A megabyte takes 10 ms in place of 1, and so many messages follow each other.
    messages = round((measured["step_s"] - 0.6) / SEND_S) - 1
    assert slow[0]["step_s"] == pytest.approx(measured["step_s"] + messages * 0.009, rel=0.01)


def test_a_prediction_keeps_shards_within_their_host_and_replicas_across_hosts():
    def rank_of(number):
        replica, shard = divmod(number, 2)
        groups = {"world": [], "shards": [2 * replica, 2 * replica + 1], "replicas": [shard, shard + 2]}
        step = [
            Operation("backward", 0, 0.1),
            Operation("reduce_scatter", 0.1, 0.101, "shards", bytes=2e7),
            Operation("all_reduce", 0.101, 0.121, "replicas", bytes=1e7),
        ]
        return Rank({"replicate": replica, "shard": shard}, groups, [step] * 12, f"host{replica}")

    path = write_archive("job", {"replicate": 2, "shard": 2}, [rank_of(number) for number in range(4)])
    rows = analyze("predict", path, "--workers", "4,16", "--bandwidth-gbps", 0.8, "--latency-us", 0)
    # Two groups share each host's link, and a ring of N sends 2 (N - 1) / N of its bytes.
    assert [row["step_s"] for row in rows] == pytest.approx([0.101 + 0.2 * 2 * (n - 1) / n for n in (2, 8)], rel=0.01)


@pytest.mark.exhaustive
@pytest.mark.parametrize("job", ["heavy-stage", "slow-worker", "uneven-sequences"])
def test_replays_of_real_pipelines_agree_with_their_clocks_and_with_their_authors(real_data, job):
    expected = json.loads((real_data / "what-if/expected.json").read_text())[job]
    path = archive_of(real_data / f"what-if/{job}.csv.xz", job)
    unchanged_s, even_s = replayed_s(path)
    assert unchanged_s == pytest.approx(analyze("runs", path)[0]["step_s"], rel=0.03)
    assert even_s == pytest.approx(expected["step_s_if_even"], rel=0.05)
    assert [row["rank"] for row in analyze("workers", path) if row["straggler"]] == [0] * (job == "slow-worker")

    said = run("analyzer", "workers", path, "--format", "csv").stderr
    mended = {
        "heavy-stage": (r"stage 3 computes .* with even stages, ", "step_s_with_last_stage_mended"),
        "slow-worker": (r"rank 0 on .* as fast as they are, ", "step_s_with_slowest_workers_mended"),
        "uneven-sequences": (r"stage 1 computes .* on top of equal work, ", "step_s_if_even"),
    }
    price = re.search(mended[job][0] + r"a step would take ([\d,]+) ms", said)[1]
    assert float(price.replace(",", "")) / 1000 == pytest.approx(expected[mended[job][1]], rel=0.1)
    faults = {row["cause"] for row in analyze("explain", path) if row["seconds"] > 0.05 * row["total_s"]}
    assert (
        faults - {"pipeline_bubble", "transfer"}
        == {
            "heavy-stage": {"stage_imbalance"},
            "slow-worker": {"waiting_straggler"},
            "uneven-sequences": {"stage_imbalance", "work_imbalance"},
        }[job]
    )
