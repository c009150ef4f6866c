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


def test_a_pipeline_is_not_predicted_as_if_it_were_data_parallel():
    done = run("analyzer", "predict", write_archive("job", *pipeline([[0.1, 0.1]] * 2)), "--workers", 8, status=None)
    assert done.returncode != 0
    assert "its ranks split the model" in done.stdout + done.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize("job", ["heavy-stage", "slow-worker", "uneven-sequences"])
def test_replays_of_real_pipelines_agree_with_their_clocks_and_with_their_authors(real_data, job):
    expected = json.loads((real_data / "what-if/expected.json").read_text())[job]
    path = archive_of(real_data / f"what-if/{job}.csv.xz", job)
    unchanged_s, even_s = replayed_s(path)
    assert unchanged_s == pytest.approx(analyze("runs", path)[0]["step_s"], rel=0.03)
    assert even_s == pytest.approx(expected["step_s_if_even"], rel=0.05)
    assert [row["rank"] for row in analyze("workers", path) if row["straggler"]] == [0] * (job == "slow-worker")
