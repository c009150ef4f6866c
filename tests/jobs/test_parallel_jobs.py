"""Real jobs over Gloo that split their model, recorded and traced."""

import pytest

from jobs.parallel_trials import LAYOUTS, WAYS, launch, own_step_s
from support.programs import Archive, analyze, page_data, run

STEPS, BATCH_SIZE, WIDTH = 7, 16, 32
QUICK = ["--steps", STEPS, "--work-s", 0]
BLOCK_PARAMETERS = 4 * WIDTH * WIDTH + 3 * WIDTH
BLOCK_FLOPS = 8 * WIDTH * WIDTH
BLOCKS = {"tp": 2, "tp_fsdp": 2, "hsdp": 2, "gpipe": 4, "1f1b": 4, "interleaved": 8, "1f1b_replicas": 2, "experts": 2}


def layout_of(row):
    return [row[name] for name in ("dp", "tp", "pp", "cp", "ep")]


def causes(path="out"):
    return {row["cause"]: row["seconds"] / row["total_s"] for row in analyze("explain", path)}


def named(path="out"):
    return {row["rank"]: row["cost_s"] for row in analyze("workers", path) if row["straggler"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_recorded_job_has_its_layout_its_samples_its_whole_model_and_its_own_results(layout):
    recorded = launch(layout, "recorded", *QUICK)
    assert recorded.losses == launch(layout, "plain", *QUICK).losses
    assert not recorded.warnings
    (row,) = analyze("runs", "out")
    assert layout_of(row) == LAYOUTS[layout][1]
    assert row["warnings"] == ""
    assert row["samples"] == STEPS * BATCH_SIZE * row["dp"]
    assert row["parameters"] == (None if layout == "experts" else BLOCKS[layout] * BLOCK_PARAMETERS)
    assert row["forward_flops"] == BLOCKS[layout] * BLOCK_FLOPS
    for rank in analyze("workers", "out"):
        axes = [axis for axis in ("dp", "tp", "pp", "ep") if row[axis] > 1 and layout != "hsdp"]
        assert rank["transfer_s"] > 0
        assert not axes or sum(rank[f"{axis}_transfer_s"] for axis in axes) == pytest.approx(rank["transfer_s"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_traced_job_has_its_layout_its_samples_and_its_waiting(layout):
    launch(layout, "traced", "--steps", 13, "--work-s", 0.001)
    (row,) = analyze("runs", "out")
    assert (layout_of(row), row["warnings"]) == (LAYOUTS[layout][1], "profiler_overhead")
    assert row["samples_per_s"] * row["step_s"] == pytest.approx(BATCH_SIZE * row["dp"])
    assert all(rank["wait_s"] is not None for rank in analyze("workers", "out"))


@pytest.mark.parametrize("way", WAYS)
def test_groups_without_names_are_known_by_their_collectives(way):
    launch("tp_by_hand", way, "--steps", 13, "--work-s", 0.001, workers=4)
    assert layout_of(analyze("runs", "out")[0]) == [2, 2, 1, 1, 1]


@pytest.mark.parametrize("way", WAYS)
def test_replicas_that_reduce_activations_do_not_split_their_layers(way):
    launch("reducing_replicas", way, *QUICK, workers=2)
    (row,) = analyze("runs", "out")
    assert layout_of(row) == [2, 1, 1, 1, 1]
    assert row["samples_per_s"] * row["step_s"] == pytest.approx(2 * BATCH_SIZE)


@pytest.mark.parametrize("way", WAYS)
def test_all_to_alls_between_ranks_with_the_same_weights_are_not_taken_for_experts(way):
    launch("ulysses", way, *QUICK, workers=2)
    (row,) = analyze("runs", "out")
    assert ("unknown_layout" in row["warnings"], row["samples_per_s"]) == (True, None)
    (row,) = analyze("runs", "out", "--layout", "cp=2")
    assert row["samples_per_s"] * row["step_s"] == pytest.approx(BATCH_SIZE)


def test_both_halves_of_a_zero_bubble_backward_pass_are_backprop():
    recorded = launch("zero_bubble", "recorded", "--steps", STEPS, "--no-loader", workers=2)
    assert recorded.losses == launch("zero_bubble", "plain", *QUICK, "--no-loader", workers=2).losses
    (row,) = analyze("runs", "out")
    assert (row["pp"], row["samples"], row["warnings"]) == (2, STEPS * BATCH_SIZE, "loader_unseen")
    archive = Archive(row["path"])
    slept_s = 4 * 2 * 0.005  # In the backward passes of a rank's four micro-batches.
    assert all(min(archive.table(rank=rank)["backprop"]) >= slept_s for rank in (0, 1))


def test_a_batch_of_functional_messages_has_its_peers():
    launch("ddp", "recorded", *QUICK, "--pass-on", workers=3)
    sent = Archive(analyze("runs", "out")[0]["path"]).table("collectives", rank=1)
    assert {(to, origin) for to, origin in zip(sent["to"], sent["from"], strict=True)} == {(-1, -1), (2, -1), (-1, 0)}


@pytest.mark.parametrize("layout", ["gpipe", "interleaved"])
def test_stages_without_a_loader_begin_their_step_by_receiving(layout):
    launch(layout, "recorded", *QUICK, "--no-loader")
    steps = [row["samples"] for row in analyze("epochs", "out")]
    assert sum(steps) == STEPS * BATCH_SIZE
    assert all(rank["wait_s"] is not None for rank in analyze("workers", "out"))


def test_collectives_in_a_compiled_graph_are_seen():
    assert launch("tp", "recorded", *QUICK, "--compile").losses == launch("tp", "plain", *QUICK, "--compile").losses
    assert analyze("runs", "out")[0]["warnings"] == ""
    assert all(rank["tp_transfer_s"] > 0 for rank in analyze("workers", "out"))


def test_any_worker_count_of_ddp_can_be_the_baseline():
    for workers in (2, 4):
        launch("ddp", "recorded", *QUICK, workers=workers)
    small, large = analyze("speedup", "out", "--baseline-workers", 2)
    assert large["speedup"] == pytest.approx(large["samples_per_s"] / small["samples_per_s"])


def test_the_report_draws_the_schedule_and_the_mesh_and_calls_the_job_by_its_script_and_layout():
    launch("1f1b_replicas", "recorded", *QUICK)
    run("analyzer", "report", "out", "--output", "report.html")
    charts = {each["name"].split("_")[0]: each["spec"] for each in page_data("report.html")["galleries"][0]["charts"]}
    assert charts["mesh"]["title"]["text"] == "The mesh: parallel.py with 4 workers (dp 2, pp 2)"
    assert [(cell["row"], cell["column"]) for cell in charts["mesh"]["data"]["values"]] == [
        (f"pp {stage}", f"dp {replica}") for stage in (0, 1) for replica in (0, 1)
    ]
    backward = [bar["stage"] for bar in charts["schedule"]["data"]["values"] if bar["kind"] == "backward"]
    assert set(backward) == {"stage 0 (rank 0)", "stage 1 (rank 2)"}


@pytest.mark.timed
@pytest.mark.parametrize("way", WAYS)
def test_a_pipeline_has_the_bubble_of_the_textbooks_and_a_heavy_stage_is_no_host(way):
    launch("1f1b", way, "--work-s", 0.01)
    assert causes()["pipeline_bubble"] == pytest.approx(3 / 7, abs=0.08)
    launch("1f1b", way, "--work-s", 0.01, "--heavy-stage", 3, output="heavy")
    assert causes("heavy")["stage_imbalance"] > 0.1
    assert not named("heavy")
    assert "stage 3 computes" in run("analyzer", "workers", "heavy").stdout


@pytest.mark.timed
@pytest.mark.parametrize(
    ("layout", "flag", "way"),
    [
        ("ddp", "--uneven-sequences", "recorded"),
        ("experts", "--popular-expert", "recorded"),
        *(("ddp", "--longer-on=2", way) for way in WAYS),
    ],
)
def test_unequal_work_is_no_host(layout, flag, way):
    launch(layout, way, flag, "--steps", 23, workers=4)
    shares = causes()
    assert max(shares, key=shares.get) == "work_imbalance"
    assert not named()


@pytest.mark.timed
@pytest.mark.parametrize(
    ("layout", "way"), [("tp_fsdp", "recorded"), ("interleaved", "recorded"), ("1f1b_replicas", "traced")]
)
def test_a_slow_rank_is_named_with_its_price(layout, way):
    healthy = launch(layout, way, output="healthy")
    slow = launch(layout, way, "--slow-rank", 2, "--delay-s", 0.1)
    assert named() == {2: pytest.approx(own_step_s(slow) - own_step_s(healthy), rel=0.35)}
