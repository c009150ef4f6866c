"""`plan`, and `predict` for layouts."""

import json
import re
import shlex
import statistics
import tarfile
from pathlib import Path

import pytest

from benchmarks import layouts
from support.programs import ROOT, analyze, run
from support.training_logs import megatron, torchtitan, write

LLAMA_70B = ["--model", "llama3-70b", "--gpu", "H100", "--global-batch", 512]
LLAMA_8B = ["--model", "llama3-8b", "--gpu", "H100", "--global-batch", 128]
CASE = {
    "model": "llama3-8b",
    "gpu": "H100",
    "workers": 16,
    "tp": 2,
    "batch_size": 1,
    "accumulate": 16,
    "sharding": "optimizer",
}
CONFIG = {"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32}
CONFIG |= {"num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256, "max_position_embeddings": 8192}


def table(name, *rows):
    columns = dict.fromkeys(column for row in rows for column in row)
    return layouts.write_lines(Path(name), [dict.fromkeys(columns, "") | row for row in rows])


def at(*changes, evidence=()):
    return analyze("predict", *evidence, "--at", table("cases.csv", *(CASE | change for change in changes)))


def said(*words, status=0):
    done = run("analyzer", *words, status=status)
    return done.stdout + done.stderr


def width(row):
    return row["step_s_high"] / row["step_s_low"]


def test_every_row_is_a_layout_of_the_job_that_fits_with_its_days_and_dollars():
    rows = analyze("plan", *LLAMA_70B, "--workers", "128,256", "--tokens", "15e12", "--gpu-hour-usd", 2.5)
    assert [row["step_s"] for row in rows] == sorted(row["step_s"] for row in rows)
    assert {row["workers"] for row in rows} == {128, 256}
    for row in rows:
        dp, rest = divmod(row["workers"], row["tp"] * row["pp"] * row["cp"])
        assert (rest, dp * row["batch_size"] * row["accumulate"]) == (0, 512)
        assert row["memory_gib"] <= 79.1
        assert row["step_s_low"] < row["step_s"] < row["step_s_high"]
        assert row["tokens_per_s"] == pytest.approx(512 * 8192 / row["step_s"])
        assert row["days"] == pytest.approx(15e12 / row["tokens_per_s"] / 86400)
        assert row["cost_usd"] == pytest.approx(row["days"] * 24 * row["workers"] * 2.5)
    # As torchtitan counts: six FLOPs for each parameter but the embedding's, and attention without its mask.
    flops_per_token = 6 * (rows[0]["parameters"] - 128256 * 8192) + 12 * 80 * 8192 * 8192
    assert rows[0]["mfu"] == pytest.approx(flops_per_token * rows[0]["tokens_per_s"] / 256 / 989.4e12, rel=1e-3)


@pytest.mark.parametrize("model", ["llama3-70b", "deepseek-v3"])
def test_predict_gives_a_plans_rows_their_own_figures(model):
    planned = analyze("plan", *LLAMA_70B[2:], "--model", model, "--workers", 512)[::97]
    again = analyze("predict", "--at", table("plan.csv", *(row | {"model": "mine"} for row in planned)))
    for column in ("step_s", "step_s_high", "memory_gib"):
        assert [row[column] for row in again] == pytest.approx([row[column] for row in planned])
    assert "error" not in again[0]


def test_the_answer_opens_with_the_fastest_layout_and_ends_with_its_settings():
    best = analyze("plan", *LLAMA_70B, "--workers", 256)[0]
    text = said("plan", *LLAMA_70B, "--workers", 256)
    assert text.startswith("Predicted, not measured")
    assert f"the fastest layout is tp {best['tp']}" in text.splitlines()[0]
    for words in (
        "a margin of",
        "cannot be told from it",
        "would narrow the interval most",
        "No training step was measured",
    ):
        assert words in text
    assert f"config.parallelism.tensor_parallel_degree = {best['tp']}" in text
    words = shlex.split(next(line for line in text.splitlines() if line.startswith("--tensor-model-parallel-size")))
    assert words[words.index("--global-batch-size") + 1] == "512"
    assert "selective" not in words


def test_a_path_stays_one_word_in_the_rehearsals_command():
    path = write("it's $(here)/config.json", json.dumps(CONFIG))
    command = said("plan", *LLAMA_8B[2:], "--model", path, "--workers", 8).splitlines()[-1]
    assert run("bash", "-c", f"printf '%s\\n' {command}").stdout.count(f"\nrehearse.model={path}\n") == 1


def test_if_nothing_fits_it_says_what_would():
    text = said("plan", *LLAMA_70B, "--workers", 8, status=2)
    assert "No layout of llama3-70b" in text
    enough = int(text.partition("It would fit on ")[2].split()[0])
    assert analyze("plan", *LLAMA_70B, "--workers", enough)
    assert analyze("plan", *LLAMA_70B, "--workers", enough - 8, status=2) == []
    assert "dp divides the global batch of 512" in said("plan", *LLAMA_70B, "--workers", 101, status=2)


def test_time_against_cost_is_drawn():
    said("plan", *LLAMA_8B, "--workers", "8,16,32", "--tokens", "1e12", "--gpu-hour-usd", 2, "--chart", "cost.svg")
    assert all(words in Path("cost.svg").read_text() for words in ("8 GPUs", "32 GPUs", "US dollars", "Predicted"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tp": 3}, "does not divide 16 workers"),
        ({"workers": 48, "tp": 3}, "does not divide the 32 heads"),
        ({"workers": 128, "pp": 64}, "too many chunks for 32 layers"),
        ({"dp": 16}, "which is 8"),
        ({"vpp": 2}, "needs a pipeline"),
        ({"pp": 8, "vpp": 2, "accumulate": 4}, "at least pp = 8 micro-batches"),
        ({"cp": 2, "sequence_length": 1026}, "sequence length 1026"),
        ({"ep": 2}, "needs a model with experts"),
        ({"model": "mixtral-8x7b", "ep": 16}, "does not divide the 8 experts"),
        ({"batch_size": 0.5}, "batch_size is '0.5'"),
        ({"recompute": "some"}, "none, selective or full"),
        ({"precision": "int3"}, "unknown precision"),
        ({"model": "lama3-8b"}, "did you mean 'llama3-8b'"),
        ({"gpu": "H900"}, "unknown GPU 'H900'"),
        ({"gpu": "A100", "precision": "fp8"}, "A100-80GB has no peak for fp8"),
    ],
)
def test_an_impossible_case_is_refused_with_its_cause(change, words):
    assert words in said("predict", "--at", table("cases.csv", CASE, CASE | change), status=2)


def test_a_case_that_does_not_fit_has_a_time_and_is_named_first():
    large, small = at({"model": "llama3-70b"}, {})
    assert (large["fits"], small["fits"]) == (False, True)
    assert large["step_s"] > small["step_s"]
    assert said("predict", "--at", "cases.csv").startswith("1 of 2 cases does not fit in memory")


def test_a_stated_job_that_does_not_fit_says_so_before_its_efficiency():
    job = ["predict", "--compute-ms", 900, "--gradient-mb", 282_215, "--bandwidth-gbps", 3200, "--workers", 256]
    first = said(*job).splitlines()[0]
    assert first.startswith("This does not fit in memory")
    assert "1,051 GiB" in first
    assert analyze(*job)[0]["fits"] is False
    assert "fit in memory" not in said(*job, "--sharding", "full", "--gpu", "H100")
    job[4] = 28_000
    assert said(*job).startswith("This may not fit")
    assert said(*job, "--gpu", "H100").startswith("This does not fit")


def test_each_way_to_save_memory_saves_some_and_costs_what_it_should():
    plain, selective, full, unsharded, gathered, fp8 = at(
        {},
        {"recompute": "selective"},
        {"recompute": "full"},
        {"sharding": "none"},
        {"sharding": "full"},
        {"precision": "fp8"},
    )
    assert full["memory_gib"] < selective["memory_gib"] < plain["memory_gib"] < unsharded["memory_gib"]
    assert gathered["memory_gib"] < plain["memory_gib"]
    assert fp8["step_s"] < plain["step_s"] < selective["step_s"] < full["step_s"] < 4 / 3 * plain["step_s"]


def test_a_gpu_and_a_model_from_files_equal_the_built_in_ones():
    gpu = {"name": "Mine", "tflops": {"bf16": 989.4}, "memory_gib": 79.1, "memory_gb_per_s": 3350}
    Path("gpu.json").write_text(json.dumps(gpu | {"nvlink_gb_per_s": 450, "network_gbps": 400}))
    write("model/config.json", json.dumps(CONFIG))
    own = analyze("plan", "--model", "model", "--gpu", "gpu.json", "--global-batch", 128, "--workers", 16)
    assert [row["step_s"] for row in own] == [row["step_s"] for row in analyze("plan", *LLAMA_8B, "--workers", 16)]
    Path("gpu.json").write_text(json.dumps(gpu | {"nvlink_gbps": 450}))
    assert "unknown key 'nvlink_gbps'" in said("plan", "--gpu", "gpu.json", status=2)
    write("model/config.json", json.dumps(CONFIG | {"model_type": "jamba"}))
    assert "its model_type is 'jamba'" in said("plan", "--model", "model", status=2)


def test_one_measurement_moves_and_narrows_its_neighbours_and_an_outlier_does_not():
    before = at({}, {"workers": 64})
    slow = CASE | {"hosts": 2, "step_s": 1.25 * before[0]["step_s"]}
    same, larger = at({}, {"workers": 64}, evidence=[table("steps.csv", slow)])
    assert same["step_s"] == pytest.approx(slow["step_s"], rel=0.01)
    assert larger["step_s"] == pytest.approx(1.25 * before[1]["step_s"], rel=0.02)
    assert width(larger) < 1.3 < 1.5 < width(before[1])
    steps = table("steps.csv", slow, slow, slow, slow | {"step_s": 3 * slow["step_s"]})
    assert at({}, evidence=[steps])[0]["step_s"] == pytest.approx(slow["step_s"], rel=0.01)
    assert width(at({"gpu": "B200"}, evidence=[steps])[0]) > 1.4


def test_a_lone_slow_job_slows_every_layout_and_is_given_no_cause():
    before = at({}, {"tp": 4})
    steps = table("steps.csv", CASE | {"hosts": 2, "step_s": 8 * before[0]["step_s"]})
    assert 5 < at({"tp": 4}, evidence=[steps])[0]["step_s"] / before[1]["step_s"] < 10
    text = said("plan", steps)
    assert text.startswith("Take care: the measured steps take 8")
    assert "without its cause" in text.partition("Its step is ")[2][:70]
    assert "without FlashAttention" not in text


def test_a_step_beyond_the_peak_is_refused():
    steps = table("steps.csv", CASE | {"hosts": 2, "batch_size": 128, "step_s": 7})
    assert "cannot have taken 7" in said("plan", steps, status=2)


def test_a_length_that_is_only_the_models_limit_is_pointed_out():
    write("model/config.json", json.dumps(CONFIG | {"max_position_embeddings": 131072}))
    question = ["plan", "--model", "model", "--gpu", "H100", "--global-batch", 128, "--workers", 64]
    assert said(*question).startswith("This takes every sequence to have 131,072 tokens")
    assert "--sequence-length" not in said(*question, "--sequence-length", 4096)
    assert "--sequence-length" not in said("plan", *LLAMA_8B, "--workers", 16)


def test_the_flags_for_a_safer_layout_make_it_the_pick():
    question = ["plan", "--model", "llama3-8b", "--gpu", "H100", "--global-batch", 512, "--workers", 16]
    layout, flags = re.search(r"margin of 10% is (.*) \(.*; for its settings, add (.*)\.", said(*question)).groups()
    assert f"the fastest layout is {layout}, on 16" in said(*question, *flags.split())


def test_where_narrows_the_search_and_so_the_answer_but_keeps_the_evidence():
    steps = table("steps.csv", CASE | {"hosts": 2, "step_s": 7})
    assert {row["tp"] for row in analyze("plan", steps, "--where", "tp=4,8")} == {4, 8}
    text = said("plan", steps, "--where", "tp=8")
    assert "the fastest layout is tp 8" in text
    assert "fitted to 1 measured job" in text
    assert "matches --where" in said("plan", steps, "--where", "tp=5", status=2)
    assert "thousands" in said("plan", steps, "--workers", "1,024", status=2)


def test_what_was_seen_to_fit_or_not_corrects_the_memory():
    near = {"sequence_length": 14336}
    (before,) = at(near)
    assert before["fits"]
    failed = table("steps.csv", CASE | near | {"hosts": 2, "status": "out_of_memory", "step_s": ""})
    assert [
        row["fits"] for row in at(near, near | {"accumulate": 8}, {"sequence_length": 8192}, evidence=[failed])
    ] == [False, False, True]


@pytest.mark.parametrize(("step_s", "verdict"), [(6.5, "within the expected range"), (13, "slower than expected")])
def test_a_logged_job_is_judged_without_its_own_measurement(step_s, verdict):
    log = write("a.out", megatron([30, *[step_s] * 20], finishes=True))
    first = said("plan", log, "--gpu", "H100").splitlines()[0]
    assert first.startswith(f"Measured: a.out takes {step_s:g}")
    assert verdict in first
    own = analyze("plan", log, "--gpu", "H100", "--where", "sharding=optimizer")
    assert {(row["workers"], row["layers"], row["batch_size"] * row["accumulate"] * row["dp"]) for row in own} == {
        (16, 32, 128)
    }
    assert "give --gpu" in said("plan", log, status=2)


def test_torchtitans_model_is_known_by_its_parameters():
    text = said("plan", write("a.out", torchtitan([30, *[1.5] * 40])))
    assert "on 8 x H100-80GB (bf16, tp 2, dp 4, micro-batch 2, fully sharded)" in text.splitlines()[0]
    assert "for llama3-8b" in text


def test_a_script_that_was_recorded_on_one_gpu_is_evidence():
    config = {"model_type": "gpt_neox", "num_hidden_layers": 4, "hidden_size": 2048, "num_attention_heads": 32}
    config |= {"intermediate_size": 8192, "vocab_size": 8192, "tie_word_embeddings": False}
    Path("config.json").write_text(json.dumps(config))
    job = [ROOT / "tests/fixtures/h100/recorded/alone", "--model", "config.json", "--sequence-length", 1024]
    first = said("plan", *job).splitlines()[0]
    assert first.startswith("Measured:")
    assert "21.1 ms" in first
    own = analyze("plan", *job, "--where", "batch_size=8", "--where", "recompute=none")[0]
    assert own["step_s"] == pytest.approx(0.0211, rel=0.03)


def test_the_harness_on_a_real_h100_is_as_fast_as_expected():
    first = said("plan", ROOT / "results/h100/runs/gpt2").splitlines()[0]
    assert "53.5 ms" in first
    assert "within the expected range" in first


def test_cases_take_their_model_from_a_log():
    log = write("a.out", megatron([30, *[6.5] * 20], finishes=True))
    cases = table("cases.csv", {"workers": 16, "tp": 2, "batch_size": 1, "accumulate": 16, "sequence_parallel": False})
    assert analyze("predict", log, "--at", cases, "--gpu", "H100")[0]["step_s"] == pytest.approx(6.5, rel=0.01)


def test_a_slow_network_changes_the_pick():
    best = analyze("plan", *LLAMA_70B, "--workers", 64, "--bandwidth-gbps", 25)[0]
    assert best["tp"] * best["pp"] * best["cp"] == 64 or best["tp"] * best["cp"] * best["dp"] <= 8


def test_nccl_tests_give_the_links(real_data):
    with tarfile.open(real_data / "nccl-tests/up-to-2048-gpus.tar.xz") as archive:
        archive.extractall(filter="data")
    logs = min(Path("up-to-2048-gpus").iterdir())
    rates = [8 * row["busbw"] for row in analyze("collectives", logs) if row["bytes"] >= 2**28 and row["workers"] >= 16]
    text = said("plan", logs, "--model", "llama3-8b", "--gpu", "GH200", "--global-batch", 128, "--workers", 64)
    between = text.partition("within a host, and ")[2].split()
    assert between[2] == "(measured)"
    assert min(rates) <= float(between[0].replace(",", "")) <= 1.2 * max(rates)


@pytest.mark.parametrize("name", layouts.TRIAL_FILES)
def test_published_layouts_are_predicted_from_twelve(name, real_data):
    lines = layouts.read_lines(real_data / f"layouts/{name}.csv")
    places = layouts.fitted_places(lines)
    rows = layouts.predicted(Path(), lines, [lines[place] for place in places])
    median, mean, held = layouts.figures([row for place, row in enumerate(rows) if place not in places])
    assert median <= 0.04
    assert mean <= 0.08
    assert held >= 0.8
    assert statistics.mean(layouts.regrets(rows) or [0]) <= 0.05
    assert layouts.figures(layouts.predicted(Path(), lines))[0] <= 0.2


def test_the_runs_that_ran_out_of_memory_are_told(real_data):
    lines = layouts.read_lines(real_data / "layouts/ultra-scale.csv")
    rows = layouts.predicted(Path(), lines)
    assert (
        statistics.mean(row["fits"] == (line["status"] == "complete") for row, line in zip(rows, lines, strict=True))
        >= 0.96
    )


def test_a_table_can_be_tested_on_itself(real_data):
    rows = analyze("predict", real_data / "layouts/dgxc.csv", "--held-out")
    assert len(rows) == 68
    assert 0.001 < statistics.median(abs(row["error"]) for row in rows) < 0.02
