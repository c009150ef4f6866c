"""The config.json beside Hugging Face's weights is obeyed, or refused by its key."""

import json
from pathlib import Path

import pytest
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

import torch
from support.language import final_loss, language_error, random_tokens, train_language, write_tokens
from support.programs import run

SMALL_LLAMA = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
SMALL_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.5}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64, "rope_theta": 1e3}
EVALUATING = {
    "model": "llama-tiny",
    "transformer.layers": "null",
    "transformer.width": "null",
    "initial_weights": "saved",
    "data.path": "tokens",
    "train.sequence_length": 32,
    "train.max_steps": 1,
    "optimizer.learning_rate": 0,
}


def save(model):
    """Gives its loss on the tokens."""
    model.eval().save_pretrained("saved")
    tokens = torch.tensor(random_tokens(4 * 32 + 1))
    write_tokens("tokens", tokens)
    return torch.nn.functional.cross_entropy(model(tokens[:-1].view(4, 32)).logits.flatten(0, 1), tokens[1:]).item()


def edit_config(**changes):
    path = Path("saved/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"rms_norm_eps": 0.1},
        {"tie_word_embeddings": True},
        {"num_attention_heads": 8, "num_key_value_heads": 4},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}},
        {"rope_parameters": LLAMA3},
    ],
    ids=lambda changes: str(changes)[:50],
)
def test_a_llama_has_the_loss_that_transformers_gives_it(changes):
    expected = save(LlamaForCausalLM(LlamaConfig(**SMALL_LLAMA | changes)))
    assert final_loss(train_language(EVALUATING)) == pytest.approx(expected, rel=1e-4)


def test_the_keys_of_transformers_4_are_read_too():
    expected = save(LlamaForCausalLM(LlamaConfig(**SMALL_LLAMA, rope_parameters=LLAMA3)))
    scaling = {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    edit_config(rope_parameters=None, rope_scaling=scaling, rope_theta=LLAMA3["rope_theta"])
    assert final_loss(train_language(EVALUATING)) == pytest.approx(expected, rel=1e-4)


def test_a_gpt2_takes_its_sizes_from_there():
    sizes = {"vocab_size": 50, "n_positions": 40, "n_embd": 32, "n_layer": 1, "n_head": 8, "n_inner": 24}
    expected = save(GPT2LMHeadModel(GPT2Config(**sizes, layer_norm_epsilon=0.1, initializer_range=0.5)))
    assert final_loss(train_language(EVALUATING | {"model": "gpt2"})) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"model_type": "qwen2"}, "model_type"),
        ({"sliding_window": 8}, "sliding_window"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2}}, "the type in rope_parameters"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_its_key(changes, named):
    save(LlamaForCausalLM(LlamaConfig(**SMALL_LLAMA)))
    assert "has num_attention_heads 4; unset it" in language_error(EVALUATING | {"transformer.heads": 2})
    edit_config(**changes)
    assert f"config.json: {named} is " in language_error(EVALUATING)


def llama3_refusal(*settings):
    """Of gpt2-gpu.yaml with another model, on the CPU."""
    settings = ["model=llama3-8b", "sharding.mode=full", "device=cpu", "memory_limit_gb=80", *settings]
    return run("harness", "--config", "gpt2-gpu.yaml", *(f"--set={each}" for each in settings), status=2).stderr


def test_llama_3_has_its_own_sequence_length_and_is_told_what_fits():
    told = llama3_refusal("train.batch_size=1")
    assert told == llama3_refusal("train.batch_size=1", "train.sequence_length=8192")
    assert told != llama3_refusal("train.batch_size=1", "train.sequence_length=1024")
    assert "It would fit with" in told and "train.activation_checkpointing: true" in told
