"""The transformers against Hugging Face's, which also shows that each library reads the other's files."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

import torch
from support.language import (
    GPT,
    LLAMA,
    final_loss,
    random_tokens,
    setup_of,
    train_language,
    weights_file,
    write_tokens,
)
from support.programs import analyze, run, train
from support.stand_in import FORBID_SYNC, train_on_stand_in

VOCABULARY, LENGTH, BATCH = 50, 24, 6
RATE, BETAS, DECAY, CLIP = 3e-3, (0.9, 0.99), 2.0, 0.5
SIZES = {"transformer.vocabulary": VOCABULARY, "train.sequence_length": LENGTH, "train.batch_size": BATCH}


def reference_gpt2(attention="sdpa"):
    dropouts = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    sizes = {"vocab_size": VOCABULARY, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 4}
    return GPT2LMHeadModel(GPT2Config(**sizes, **dropouts, attn_implementation=attention))


def reference_llama(attention="sdpa"):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 176, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, **heads, rms_norm_eps=1e-5, attn_implementation=attention))


FAMILIES = {
    "gpt2": (reference_gpt2, SIZES | {"model": "gpt2", "transformer.heads": 4, "transformer.positions": 32}),
    "llama": (reference_llama, SIZES | {"model": "llama-tiny"}),
}


def mean_loss(model, tokens, length=LENGTH):
    """Over all tokens but the first, in consecutive sequences, of which the last may be short."""
    tokens = torch.tensor(tokens)
    logits = [model(piece[None]).logits[0] for piece in tokens[:-1].split(length)]
    return torch.nn.functional.cross_entropy(torch.cat(logits), tokens[1:])


@pytest.mark.parametrize("family", FAMILIES)
def test_ten_steps_equal_those_of_transformers(family):
    make, sizes = FAMILIES[family]
    torch.manual_seed(0)
    model = make()
    for tensor in model.parameters():
        tensor.data.add_(torch.randn_like(tensor), alpha=0.05)  # So that no bias is 0, and no norm's weight 1.
    model.save_pretrained("initial")
    # Each batch is the whole training set, so its order does not matter.
    tokens, test_tokens = random_tokens(BATCH * LENGTH + 1), random_tokens(3 * LENGTH + 8, seed=1)
    groups = [[tensor for tensor in model.parameters() if tensor.dim() == rank] for rank in (1, 2)]
    optimizer = torch.optim.AdamW(
        [{"params": groups[0], "weight_decay": 0}, {"params": groups[1]}], RATE, BETAS, 1e-4, DECAY
    )
    losses, norms = [], []
    for _ in range(10):
        optimizer.zero_grad()
        loss = mean_loss(model, tokens)
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP).item())
        optimizer.step()
        losses.append(loss.item())
    assert min(norms) > CLIP
    assert losses[-1] < losses[0] - 0.5
    expected_test_loss = mean_loss(model, test_tokens).item()

    settings = sizes | {
        "data.path": write_tokens("tokens", tokens, test_tokens),
        "initial_weights": "initial/model.safetensors",
        "save_weights": True,
        "train.scaling": "strong",
        "train.epochs": 10,
        "train.evaluate_every": 10,
        "optimizer.learning_rate": RATE,
        "optimizer.weight_decay": DECAY,
        "optimizer.clip_norm": CLIP,
        "optimizer.epsilon": 1e-4,  # Or Adam would blow up the rounding errors of gradients that are zero.
    }
    for workers, changes in (
        (1, {"kernels": "stock"}),
        (1, {"kernels": "tuned", "threads": 2}),
        (3, {"train.activation_checkpointing": True, "aggregation.overlap": True, "aggregation.bucket_mb": 0.05}),
    ):
        archive = train_language(settings | changes, workers=workers)
        np.testing.assert_allclose(archive.losses(), losses, rtol=1e-5)
        assert final_loss(archive) == pytest.approx(expected_test_loss, rel=1e-5)
        trained = load_file(weights_file(archive))
        torch.testing.assert_close(trained, dict(model.named_parameters()), atol=2e-5, rtol=0)

    weights_file(archive).replace("initial/model.safetensors")
    loaded, report = type(model).from_pretrained("initial", output_loading_info=True)
    assert not any(report.values())
    assert mean_loss(loaded, test_tokens).item() == pytest.approx(expected_test_loss, rel=1e-5)

    with FlopCounterMode(display=False) as counter:
        make("eager")(torch.zeros(1, LENGTH, dtype=torch.long))
    rotary_table = 2 * LENGTH * 8 if family == "llama" else 0  # Transformers makes it by a matrix product.
    described = setup_of(archive)["model"]
    assert described["forward_flops"] == pytest.approx(counter.get_total_flops(), abs=rotary_table)
    assert (described["family"], described["parameters"]) == (family, model.num_parameters())


@pytest.mark.exhaustive
def test_gpt2s_published_weights_give_its_loss(real_data):
    try:
        weights = hf_hub_download("openai-community/gpt2", "model.safetensors")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"openai-community/gpt2 cannot be downloaded: {error}")
    tokens = write_tokens("tokens", np.fromfile(real_data / "text/gpt2-tokens.bin", "<u2"))
    # One step with a learning rate of 0, as docs/models.md advises.
    settings = {
        "model": "gpt2",
        "initial_weights": weights,
        "train.sequence_length": 128,
        "train.batch_size": 1,
        "train.max_steps": 1,
        "optimizer.learning_rate": 0,
    }
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    run("harness", "--config", "gpt.yaml", "--data", tokens, "--output", "out", *flags)
    assert analyze("runs", "out")[0]["final_loss"] == pytest.approx(4.71315, abs=1e-4)


def test_first_weights_have_gpt2s_deviations_and_depend_on_the_seed():
    settings = {"model": "gpt2", "transformer.heads": 4, "transformer.vocabulary": 500, "transformer.layers": 8}
    settings |= {"train.max_steps": 1, "optimizer.learning_rate": 0, "save_weights": True}
    first, other = (load_file(weights_file(train_language(settings | {"seed": seed}))) for seed in (1, 2))
    for name, values in first.items():
        if values.dim() == 1:
            assert (values == name.endswith("weight")).all(), name
        else:
            assert values.std().item() == pytest.approx(0.005 if "c_proj" in name else 0.02, rel=0.05), name
            assert not values.equal(other[name])
    assert len({values.flatten()[0].item() for values in first.values() if values.dim() == 2}) == 2 + 8 * 4


@pytest.mark.parametrize(("sizes", "precision"), [(GPT, "bf16"), (LLAMA, "fp16")])
def test_mixed_precision_stays_near_fp32_and_checkpointing_changes_no_bit(sizes, precision):
    sizes = sizes | {"train.max_steps": 6, "train.accumulate": 2}
    exact = train_language(sizes)
    mixed, checkpointed = (
        train_language(sizes | {"precision": precision, "train.activation_checkpointing": on}) for on in (False, True)
    )
    assert 0 < np.abs(mixed.losses() - exact.losses()).max() < 0.02
    assert checkpointed.fingerprints() == mixed.fingerprints()


@pytest.mark.parametrize(
    "sizes",
    [GPT | {"precision": "bf16"}, LLAMA | {"train.activation_checkpointing": True, "train.accumulate": 2}],
    ids=["gpt", "llama"],
)
def test_on_a_device_no_step_waits_and_graphs_train_alike(sizes):
    # A graph reads the rate as float32, which holds this one exactly.
    settings = sizes | {"train.max_steps": 3, "train.warmup_steps": 0, "optimizer.learning_rate": 2**-4}
    settings |= {"optimizer.clip_norm": 1, "data.synthetic_test_samples": 4}
    eager, replayed = (
        train_on_stand_in(1, settings | {"cuda_graphs": graphs}, variables=FORBID_SYNC) for graphs in (False, True)
    )
    assert replayed.fingerprints() == eager.fingerprints()
    assert replayed.losses().tolist() == eager.losses().tolist()
    on_cpu = train_language(
        settings | {"optimizer.name": "sgd", "optimizer.decay": "all", "optimizer.weight_decay": 1e-4}
    )
    np.testing.assert_allclose(eager.losses(), on_cpu.losses(), rtol=1e-5 if "precision" not in sizes else 1e-2)


def test_on_a_device_the_padded_head_changes_no_weight_and_no_loss():
    settings = GPT | {"train.max_steps": 3, "train.label_smoothing": 0.1}
    on_device = train_on_stand_in(1, settings)
    on_cpu = train(1, settings | {"save_weights": True})
    assert [setup_of(each)["model"]["padded_vocabulary"] for each in (on_device, on_cpu)] == [128, 65]
    np.testing.assert_allclose(on_device.flat_weights(), on_cpu.flat_weights(), atol=1e-6)
    assert final_loss(on_device) == pytest.approx(final_loss(on_cpu), rel=1e-6)


def test_the_loss_holds_only_part_of_the_logits_in_float32():
    settings = GPT | {"precision": "bf16", "transformer.vocabulary": 20_001, "transformer.width": 8}
    archive = train_on_stand_in(1, settings | {"train.batch_size": 16, "train.max_steps": 2})
    logits = 16 * 16 * 20_001
    peak = archive.events("finish")[0]["peak_gpu_bytes"]
    assert peak < setup_of(archive)["gradient_bytes"] * 4 + (2 + 2.5) * logits  # Themselves, and two quarters.
    assert setup_of(archive)["memory_estimate_bytes"] == pytest.approx(peak, rel=0.1)


def test_memory_is_as_estimated_and_no_pass_keeps_its_logits():
    def peak_bytes(archive):
        setup = setup_of(archive)
        taken = archive.events("finish")[0]["peak_memory_bytes"] - setup["idle_memory_bytes"]
        assert setup["memory_estimate_bytes"] == pytest.approx(taken, rel=0.2), archive.manifest["config"]
        return taken

    long = {"train.sequence_length": 64, "train.batch_size": 96, "train.max_steps": 2, "transformer.layers": 6}
    long |= {"data.synthetic_train_samples": 192}
    kept = peak_bytes(train_language(long))
    assert peak_bytes(train_language(long | {"train.activation_checkpointing": True})) < kept / 2
    peak_bytes(train_language(LLAMA | long | {"kernels": "stock"}))
    # A pass's logits take 20 MB here, so those of all eight would more than double the peak.
    peak_bytes(
        train_language(
            {
                "transformer.vocabulary": 10_000,
                "train.batch_size": 32,
                "train.accumulate": 8,
                "data.synthetic_train_samples": 256,
            }
        )
    )
    peak_bytes(train(1, {"model": "resnet20", "train.batch_size": 128, "data.synthetic_train_samples": 256}))
