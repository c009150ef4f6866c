"""Plans against real PyTorch: the collectives of its parallelism, and the models of the transformers library."""

import json
from collections import Counter
from pathlib import Path

import pytest

from jobs.launching import HERE, python, recorder
from support.programs import Archive, analyze, train

SHAPE = {"num_hidden_layers": 4, "hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48, "vocab_size": 64}
JOB = {"train.batch_size": 2, "train.accumulate": 4, "train.sequence_length": 16, "precision": "fp32"}
MESSAGE = 5
NORM_BYTES = 4 * SHAPE["hidden_size"]


def calls_of(archive, rank):
    """What the rank does in one step, and with whom. A plan's exchange is a send and a receive."""
    table, groups = archive.table("collectives", rank), archive.worker(rank)["schema"]["groups"]
    calls = Counter()
    for row in (table["step"] == 3).nonzero()[0]:
        size = int(table["bytes"][row])
        if table["op"][row] == MESSAGE:
            calls.update((way, int(table[way][row]), size) for way in ("to", "from") if table[way][row] >= 0)
        else:
            ranks = groups[int(table["group"][row])].get("ranks") or archive.ranks
            calls[int(table["op"][row]), tuple(ranks), size] += 1
    return calls


@pytest.mark.parametrize(
    ("tp", "pp", "vpp", "sequence_parallel"),
    [(2, 1, 1, False), (2, 1, 1, True), (1, 4, 1, False), (1, 2, 2, False), (2, 2, 1, True)],
)
def test_a_layouts_collectives_and_their_bytes_are_those_of_pytorch(tp, pp, vpp, sequence_parallel):
    words = ["--tp", tp, "--pp", pp, "--vpp", vpp, *(["--sequence-parallel"] if sequence_parallel else [])]
    python(*recorder("real"), HERE / "transformer.py", *words, workers=tp * pp)
    real = Archive(next(Path("real").rglob("*.zip")))
    Path("config.json").write_text(json.dumps({"model_type": "llama"} | SHAPE))
    layout = {"model": "config.json", "tp": tp, "pp": pp, "vpp": vpp, "sequence_parallel": sequence_parallel}
    settings = {f"rehearse.{key}": value for key, value in layout.items()} | JOB
    planned = train(tp * pp, settings, config="rehearsal-layout.yaml")
    for rank in real.ranks:
        expected, seen = calls_of(planned, rank), calls_of(real, rank)
        assert expected.total() > 4
        # The script does not clip its gradients, and a plan leaves out the norms' few parameters.
        assert expected - seen == {(0, tuple(real.ranks), 4): 1}
        assert {size for *_, size in seen - expected} == ({NORM_BYTES} if sequence_parallel else set())


MODEL_TYPES = """llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe olmo olmo2 olmo3 olmoe phi3 phimoe granite
granitemoe glm4 glm4_moe gpt_oss deepseek_v3 smollm3 cohere gemma gemma2 gemma3_text gpt_neox gptj phi nemotron
starcoder2 gpt2 opt"""
SAVE_MODELS = """
import json, sys, torch, transformers
counts, lacking = {}, {"nemotron": {"num_key_value_heads": 8}, "glm4_moe": {"head_dim": 128}}
for name in sys.argv[1:]:
    config = transformers.AutoConfig.for_model(name, **lacking.get(name, {}))
    config.save_pretrained(name)
    with torch.device("meta"):
        counts[name] = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
json.dump(counts, open("counts.json", "w"))
"""


@pytest.mark.exhaustive
def test_a_config_json_has_the_parameters_that_transformers_builds_from_it():
    Path("save.py").write_text(SAVE_MODELS)
    python("save.py", *MODEL_TYPES.split())
    Path("case.csv").write_text("workers\n1\n")
    built = json.loads(Path("counts.json").read_text())
    read = {name: analyze("predict", "--at", "case.csv", "--gpu", "H100", "--model", name)[0] for name in built}
    assert {name: row["parameters"] for name, row in read.items()} == pytest.approx(built, rel=0.001)
