"""A language model's data, its goal, and the keys that it refuses."""

import gzip
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from support.language import (
    LLAMA,
    final_loss,
    language_command,
    language_error,
    random_tokens,
    setup_of,
    train_language,
    write_tokens,
)
from support.programs import analyze, harness, run

TEXT = "To be, or not to be — naïve 😀\nthat is the question.\n" * 9


def test_the_synthetic_stream_is_learnt_down_to_a_target_loss():
    settings = {"train.batch_size": 16, "data.synthetic_train_samples": 320, "data.synthetic_test_samples": 64}
    settings |= {"train.epochs": 20, "train.target_loss": 1.6, "optimizer.learning_rate": 0.005}
    losses = [event["loss"] for event in train_language(settings, output="out").events("evaluation")]
    assert min(losses[:-1]) > 1.6 >= losses[-1] > 1.2  # The stream's entropy, which only a leak could beat.
    (row,) = analyze("runs", "out")
    assert row["time_to_target_s"] == pytest.approx(row["total_s"])
    assert row["tokens_per_s"] == pytest.approx(16 * row["samples_per_s"])


def test_a_text_trains_as_the_token_files_that_nanogpt_makes_of_it():
    characters = sorted(set(TEXT))
    tokens = [characters.index(character) for character in TEXT]
    cut = int(len(tokens) * 0.9)
    write_tokens("tokens", tokens[:cut], tokens[cut:])
    meta = {"vocab_size": len(characters), "itos": dict(enumerate(characters))}
    Path("tokens/meta.pkl").write_bytes(pickle.dumps(meta))
    Path("unix.txt").write_text(TEXT, "utf-8")
    Path("windows.txt").write_text(TEXT, "utf-16", newline="\r\n")
    expected, *texts = (train_language({"data.path": path}) for path in ("tokens", "unix.txt", "windows.txt"))
    for text in texts:
        assert (text.fingerprints(), final_loss(text)) == (expected.fingerprints(), final_loss(expected))
    assert setup_of(texts[0])["data"] == setup_of(texts[1])["data"]
    assert setup_of(expected)["model"]["vocabulary"] == len(characters)
    halves = setup_of(train_language({"data.path": "unix.txt", "data.test_fraction": 0.5}))["data"]
    assert halves["train_tokens"] == len(TEXT) // 2 == len(TEXT) - halves["test_tokens"]


def test_the_test_loss_is_the_same_with_more_workers_than_test_sequences():
    settings = {"data.path": write_tokens("tokens", random_tokens(400), random_tokens(22, seed=1))}
    settings |= LLAMA | {"transformer.vocabulary": 50, "optimizer.learning_rate": 0, "train.max_steps": 1}
    one, three = (train_language(settings, workers=workers) for workers in (1, 3))
    assert final_loss(three) == pytest.approx(final_loss(one), rel=1e-6)
    assert three.events("evaluation")[0]["samples"] == 21 / 16


def test_data_that_differs_in_one_token_is_another_workload():
    tokens = random_tokens(400)
    write_tokens("first", tokens)
    write_tokens("copy", tokens)
    tokens[200] += 1
    write_tokens("other", tokens)
    for workers, name in enumerate(("first", "copy", "other"), 1):
        settings = {"data.path": name, "transformer.vocabulary": 64, "train.batch_size": 1}
        train_language(settings, workers=workers, output=f"out/{name}")
    compared = {row["workers"] for row in analyze("speedup", "out") if row["throughput_speedup"] is not None}
    assert compared == {1, 2}


def sparse_tokens(name, size):
    write_tokens("tokens", random_tokens(400))
    os.truncate(f"tokens/{name}", size)
    return {"data.path": "tokens", "transformer.vocabulary": 50, "train.max_steps": 20}


def test_a_file_far_larger_than_memory_takes_none():
    archive = train_language(sparse_tokens("train.bin", 2**41))
    assert setup_of(archive)["data"]["train_tokens"] == 2**40
    assert archive.events("finish")[0]["peak_memory_bytes"] < 500e6


def test_a_bad_token_that_only_training_finds_ends_every_rank_with_its_place():
    settings = sparse_tokens("val.bin", 2**27)
    with Path("tokens/val.bin").open("r+b") as file:
        file.seek(2 * 2100)  # Just after the first of the pieces that are checked at the start.
        file.write(b"\x32\x00")
    message = language_error(settings | {"train.max_steps": 1, "train.batch_size": 4}, workers=2)
    assert "tokens/val.bin: the token 50 at position 2100 (byte 4200) is out of range" in message


GOOD = np.asarray(random_tokens(400), "<u2").tobytes()
BAD_TOKEN_FILES = {
    "out of range": ("train.bin", GOOD + b"\xff\xff", "the token 65535 at position 400 (byte 800) is out of range"),
    "out of range for testing": ("val.bin", b"\x51\xc4" + GOOD, "the token 50257 at position 0"),
    "odd": ("val.bin", GOOD + b"\1", "has an odd length of 801 bytes"),
    "short": ("train.bin", GOOD[:32], "it has 16 tokens for training, and one sequence takes 17"),
    "empty": ("val.bin", b"", "it has 0 tokens for testing"),
    "floats": ("train.bin", b"\x93NUMPY\1\0\x10\0{'descr': '<f4'}" + GOOD, "is a NumPy array of '<f4'"),
    "text": ("train.bin", b"First Citizen:\n" * 40, "is text"),
    "meta": ("meta.pkl", b"\x80\x04}", "set transformer.vocabulary"),
}


@pytest.mark.parametrize("case", BAD_TOKEN_FILES)
def test_bad_token_files_are_refused(case):
    name, content, expected = BAD_TOKEN_FILES[case]
    Path(write_tokens("tokens", random_tokens(400)), name).write_bytes(content)
    message = language_error({"data.path": "tokens"})
    assert f"tokens/{name}: " in message
    assert expected in message
    assert not list(Path().rglob("metrics_*"))


@pytest.mark.parametrize(
    ("name", "content", "settings", "expected"),
    [
        ("short.txt", b"To be, or not", {}, "is too short"),
        ("empty.txt", b"", {}, "has 0 different characters"),
        ("text.gz", gzip.compress(TEXT.encode()), {}, "a gzip archive (unpack it first)"),
        ("train.bin", GOOD, {}, "name their folder"),
        ("noise", np.random.default_rng(0).bytes(4001), {}, "is not UTF-8"),
        (
            "stray.txt",
            TEXT.encode() + b"\x92",
            {},
            f"stray.txt:19: the byte 0x92 at offset {len(TEXT.encode())} is not",
        ),
        ("cut.txt", TEXT.encode() + "山".encode()[:2], {}, "cut.txt:19: the byte 0xe5"),
        ("wide.txt", TEXT.encode(), {"transformer.vocabulary": 10}, "raise transformer.vocabulary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_texts_are_refused(name, content, settings, expected):
    Path(name).write_bytes(content)
    assert expected in language_error(settings | {"data.path": name})


def test_data_for_the_other_kind_of_model_is_refused():
    Path("images/train/cat").mkdir(parents=True)
    assert "has no file train.bin" in language_error({"data.path": "images"})
    Path("input.txt").write_text(TEXT, "utf-8")
    for path in (write_tokens("tokens", random_tokens(400)), "input.txt"):
        assert "--config gpt.yaml" in run(*harness({"data.path": path}), status=2).stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"train.target_accuracy": 50}, "train.target_accuracy: is for image models"),
        ({"data.image_size": 32}, "data.image_size: is for image models"),
        ({"augment.cutout": 8}, "augment.cutout: is for image models"),
        ({"data.test_fraction": 0.1}, "data.test_fraction: splits a text file"),
        ({"transformer.heads": 5}, "the width, 64, must be a multiple of the number of heads, 5"),
        ({"transformer.kv_heads": 2}, "gpt-tiny has no grouped queries"),
        ({"transformer.positions": 8}, "16 is more than the 8 positions of gpt-tiny"),
        (LLAMA | {"transformer.kv_heads": 3}, "3 must divide the number of heads, 4"),
        (LLAMA | {"transformer.width": 12}, "a head's width must be even"),
        (LLAMA | {"transformer.positions": 64}, "has rotary positions"),
        ({"model": "gpt-2"}, "did you mean 'gpt2'"),
        ({"model": "resnet20"}, "transformer.layers: is for language models"),
        ({"train.target_loss": 2, "train.epochs": "null"}, "train.target_loss: may never be reached"),
    ],
    ids=str,
)
def test_keys_that_cannot_apply_are_refused(settings, expected):
    assert expected in language_error(settings)


def test_an_image_config_trains_a_language_model_and_a_printed_config_reads_back():
    run(*harness({"model": "gpt-tiny", "train.max_steps": 1}))
    printed = run(*language_command({}, "out"), "--print-config").stdout
    Path("printed.yaml").write_text(printed)
    assert run("harness", "--config", "printed.yaml", "--print-config").stdout == printed
