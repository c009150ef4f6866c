"""`task: rehearse`, and predictions from runs that really ran."""

from pathlib import Path

import pytest

from support.programs import NETNS, analyze, harness, need_namespaces, run, train

BRIEF = {"rehearse.compute_ms": 60, "rehearse.gradient_mb": 0.4, "rehearse.layers": 4, "train.max_steps": 8}
SLOW_LINK = ["--workers", 8, "--bandwidth-gbps", 0.01, "--latency-us", 0]


def rehearse(workers, settings=None, output=None):
    return train(workers, BRIEF | (settings or {}), output=output, config="rehearsal.yaml")


def collectives_of(archive):
    table = archive.table("collectives")
    step = table["step"] == 1
    return [tuple(row) for row in zip(*(table[name][step] for name in ("op", "bytes", "group")), strict=True)]


def exposed_s(*words):
    """What a link of 10 Mbit/s adds to a step on 8 workers, row by row."""
    slow = analyze("predict", *words, *SLOW_LINK)
    quick = analyze("predict", *words, "--workers", 8, "--bandwidth-gbps", 1e6, "--latency-us", 0)
    return [one["step_s"] - other["step_s"] for one, other in zip(slow, quick, strict=True)]


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregation.method": "fp16", "aggregation.overlap": True, "aggregation.bucket_mb": 0.05},
        {"aggregation.method": "topk"},
        {"aggregation.method": "gossip", "backend": "mpi"},
        {"sharding.mode": "full", "sharding.group_size": 2, "train.accumulate": 2},
    ],
)
def test_a_rehearsal_of_an_archive_runs_the_collectives_that_training_does(settings):
    source = train(1, {"train.accumulate": settings.get("train.accumulate", 1), "train.batch_size": 2})
    trained = train(4, settings | {"train.batch_size": 2})
    rehearsed = rehearse(4, settings | {"rehearse.from": source.path})
    assert collectives_of(rehearsed) == collectives_of(trained) != []


@pytest.mark.timed
def test_a_rehearsal_takes_its_stated_time_and_is_never_mixed_with_training():
    train(1, output="runs/trained")
    lone = rehearse(1, output="runs/lone")
    rehearse(2, {"rehearse.from": lone.path}, output="runs/pair")
    (row,) = analyze("runs", lone.path)
    assert row["step_s"] == pytest.approx(0.06, rel=0.1)
    assert "rehearsal" in row["warnings"]
    assert [row["speedup"] for row in analyze("speedup", "runs") if row["workers"] == 2] == [None]
    assert "is a rehearsal" in run("analyzer", "export", lone.path, "--to", "mllog", "--output", "x", status=2).stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rehearse.from": "missing.zip"}, "rehearse.from"),
        ({"rehearse.compute_ms": "null"}, "rehearse needs"),
        ({"task": "train"}, "would ignore the rehearse keys"),
        ({"rehearse.gradient_mb": 9e6}, "the largest collective needs"),
    ],
)
def test_a_rehearsal_that_cannot_run_says_why(settings, message):
    assert message in run(*harness(settings, config="rehearsal.yaml"), status=2).stderr


@pytest.mark.timed
@pytest.mark.exhaustive
def test_rehearsals_on_two_and_four_shaped_hosts_predict_eight():
    need_namespaces()
    for hosts in (2, 4, 8):
        words = harness(BRIEF, f"runs/{hosts}", "rehearsal.yaml")
        run(NETNS, "--hosts", hosts, "--rate", "20mbit", NETNS, "launch", hosts, *words)
    judged = analyze("predict", "runs", "--where", "workers=2,4", "--held-out")[-1]
    assert (judged["workers"], judged["error"]) == (8, pytest.approx(0, abs=0.15))


@pytest.mark.parametrize(("method", "copies"), [("gossip", 2), ("local_sgd", 2 * 7 / 8 / 100)])
def test_a_lone_worker_of_a_local_method_is_predicted_to_communicate(method, copies):
    archive = train(1, {"aggregation.method": method, "aggregation.period": 100})
    gradient_bytes = archive.events("setup")[0]["gradient_bytes"]
    assert exposed_s(archive.path) == pytest.approx([copies * gradient_bytes * 8e-7], rel=0.01)


def test_under_accumulation_overlap_is_predicted_to_hide_only_behind_the_last_pass():
    archive = train(1, {"train.accumulate": 8, "train.batch_size": 1, "aggregation.bucket_mb": 0.01})
    plain_s, overlapped_s = exposed_s(archive.path, "--aggregation", "allreduce,overlap")
    (backward,) = analyze("shares", archive.path, "--where", "phase=backprop")
    assert 0 < plain_s - overlapped_s < 1.5 * backward["step_ms"] / 1000 / 8


@pytest.mark.timed
def test_a_run_in_fp16_with_overlap_is_reproduced():
    settings = {"precision": "fp16", "aggregation.method": "overlap", "aggregation.bucket_mb": 0.05}
    need_namespaces()
    run(NETNS, "--hosts", 2, "--rate", "20mbit", NETNS, "launch", 2, *harness(settings))
    (row,) = analyze("predict", "out", "--workers", 2)
    assert row["step_s"] == pytest.approx(analyze("runs", "out")[0]["step_s"], rel=0.15)


def test_a_predicted_bucket_never_splits_a_tensor():
    tiny_buckets = {"aggregation.bucket_mb": 0.001}
    plain, overlapped = (train(1, tiny_buckets | {"aggregation.method": method}) for method in ("allreduce", "overlap"))
    # With a latency of 1,000 s for each of a pair's two hops, a step's time counts its buckets.
    link = ["--workers", 2, "--bandwidth-gbps", 1e6, "--latency-us", 1e9]
    (row,) = analyze("predict", plain.path, "--aggregation", "overlap", *link)
    assert round(row["step_s"] / 2000) == len(collectives_of(overlapped))


def test_each_topk_fraction_has_a_row_of_its_own():
    for fraction in (0.01, 0.1):
        train(
            1, {"aggregation.method": "topk", "aggregation.topk_fraction": fraction}, output=Path("runs", str(fraction))
        )
    assert [row["aggregation.topk_fraction"] for row in analyze("predict", "runs", *SLOW_LINK)] == [0.01, 0.1]
    few_s, many_s = exposed_s("runs")
    assert many_s / few_s == pytest.approx(10, rel=0.01)


LAYOUT = {"rehearse.compute_ms": 20, "train.max_steps": 4, "train.sequence_length": 16, "train.batch_size": 1}


def rehearse_layout(workers, settings):
    return train(workers, LAYOUT | settings, config="rehearsal-layout.yaml")


@pytest.mark.parametrize(
    ("workers", "settings", "layout"),
    [
        (3, {"rehearse.pp": 3, "rehearse.vpp": 2, "train.accumulate": 3, "rehearse.model": "gpt-tiny"}, [1, 1, 3, 1]),
        (4, {"rehearse.cp": 2, "rehearse.recompute": "full", "sharding.mode": "optimizer"}, [2, 1, 1, 2]),
        (4, {"sharding.mode": "full", "sharding.group_size": 2}, [4, 1, 1, 1]),
        (4, {"rehearse.tp": 2, "rehearse.pp": 2, "backend": "mpi"}, [1, 2, 2, 1]),
        (4, {"rehearse.tp": 2, "rehearse.ep": 4, "rehearse.model": "experts.json"}, [2, 2, 1, 1]),
    ],
)
def test_a_rehearsed_layout_has_its_mesh_its_tokens_and_a_plan_to_be_set_against(workers, settings, layout):
    sizes = (
        '"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 8, "intermediate_size": 8, "vocab_size": 9'
    )
    Path("experts.json").write_text(
        f'{{"model_type": "mixtral", {sizes}, "num_local_experts": 4, "num_experts_per_tok": 2}}'
    )
    archive = rehearse_layout(workers, settings).path
    (row,) = analyze("runs", archive)
    assert [row.get(axis, workers if axis == "dp" else 1) for axis in ("dp", "tp", "pp", "cp")] == layout
    assert row["tokens_per_s"] * row["step_s"] == pytest.approx(16 * settings.get("train.accumulate", 4) * layout[0])
    assert analyze("workers", archive)
    assert "nothing else shows its links" in run("analyzer", "predict", archive, "--held-out").stdout
    (expected,) = analyze("predict", archive, "--held-out", "--local-gbps", 1e6)
    assert 0.02 <= expected["predicted_s"] <= row["step_s"] * 1.01
    assert run("analyzer", "plan", archive, "--gpu", "H100", "--local-gbps", 1e6).stdout.startswith("The rehearsal ")


def test_the_command_that_plan_prints_rehearses_its_layout():
    job = ["plan", "--model", "llama-tiny", "--gpu", "H100", "--workers", 2, "--global-batch", 8]
    best = analyze(*job)[0]
    run(*run("analyzer", *job).stdout.splitlines()[-1].split(), "--output", "out", "--set", "device=cpu")
    (row,) = analyze("predict", "out", "--held-out", "--local-gbps", 1)
    columns = ("tp", "pp", "vpp", "batch_size", "accumulate", "sharding", "recompute", "sequence_length")
    assert [row[column] for column in columns] == [best[column] for column in columns]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rehearse.tp": 2}, "does not divide 1 worker"),
        ({"rehearse.model": "nothing"}, "unknown model 'nothing'"),
        ({"rehearse.gradient_mb": 1}, "gives the sizes itself"),
        ({"aggregation.method": "topk"}, "unset the aggregation keys"),
    ],
)
def test_a_layout_that_cannot_be_rehearsed_is_refused(settings, words):
    assert words in run(*harness(LAYOUT | settings, config="rehearsal-layout.yaml"), status=2).stderr
