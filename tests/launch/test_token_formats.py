"""Tokens as nanoGPT, NumPy, llm.c and Megatron write them all train alike."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

from support.language import language_command, language_error, random_tokens, setup_of, train_language, write_tokens
from support.programs import run

WIDE = {"transformer.vocabulary": 128_256, "transformer.width": 8, "transformer.heads": 1, "train.max_steps": 3}
NARROW = WIDE | {"transformer.vocabulary": 50_257}


def tokens_for(settings, count=600):
    """Small ones are the commonest, as in a real text."""
    return (settings["transformer.vocabulary"] ** np.random.default_rng(count).random(count)).astype(int)


def raw(path, tokens):
    tokens.tofile(f"{path}.bin")


def numpy_file(path, tokens):
    np.save(path, tokens.reshape(2, -1))


def llm_c(path, tokens):
    header = [20240520, 1] if tokens.itemsize == 2 else [20240801, 7]
    Path(f"{path}.bin").write_bytes(struct.pack("<3i", *header, len(tokens)).ljust(1024, b"\0") + tokens.tobytes())


def megatron(path, tokens):
    raw(path, tokens)
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8 if tokens.itemsize == 2 else 4, 2, 3)
    Path(f"{path}.idx").write_bytes(
        index + struct.pack("<2i5q", 10, len(tokens) - 10, 0, 10 * tokens.itemsize, 0, 1, 2)
    )


def trained_on(folder, settings):
    archive = train_language(settings | {"data.path": folder})
    data = setup_of(archive)["data"]
    return data["train_tokens"], data["test_tokens"], archive.fingerprints()


def saved(folder, writer, kind, settings, parts=None):
    Path(folder).mkdir()
    for name, tokens in (parts or {"train": tokens_for(settings), "val": tokens_for(settings, 40)}).items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        writer(f"{folder}/{name}", tokens.astype(kind))
    return folder


@pytest.mark.parametrize(
    ("writer", "kind"),
    [
        (raw, "<u2"),
        (raw, "<u4"),
        (raw, "<i8"),
        (numpy_file, "<u2"),
        (llm_c, "<u2"),
        (llm_c, "<u4"),
        (megatron, "<u2"),
        (megatron, "<i4"),
    ],
)
def test_each_format_gives_the_same_training(writer, kind):
    settings = NARROW if kind == "<u2" else WIDE
    expected = trained_on(saved("plain", numpy_file, "<i8", settings), settings)
    assert expected[:2] == (600, 40)
    assert trained_on(saved("theirs", writer, kind, settings), settings) == expected


@pytest.mark.parametrize("name", ["fineweb_train_{}", "train/part-{}"])
def test_shards_are_read_whole_in_the_order_of_their_numbers(name):
    shards = {name.format(number): part for number, part in enumerate(np.split(tokens_for(WIDE), 12))}
    folder = saved("shards", llm_c, "<u4", WIDE, shards | {"fineweb_val_0": tokens_for(WIDE, 40)})
    assert trained_on(folder, WIDE) == trained_on(saved("whole", raw, "<u4", WIDE), WIDE)


@pytest.mark.parametrize("writer", [numpy_file, llm_c, megatron])
def test_a_copy_that_was_cut_short_is_refused(writer):
    (path,) = Path(saved("tokens", writer, "<u2", NARROW)).glob("train.[bn]*")
    os.truncate(path, path.stat().st_size - 100)
    assert "should hold 600 tokens" in language_error(NARROW | {"data.path": "tokens"})


def test_a_doubtful_width_and_a_file_of_unknown_use_are_refused():
    few = {"train": np.arange(400) % 50 // 49, "val": np.arange(40) // 39}
    assert "whether each takes 16, 32 or 64 bits" in language_error(
        WIDE | {"data.path": saved("few", raw, "<u4", WIDE, few)}
    )
    raw(saved("tokens", raw, "<u2", NARROW) + "/more", tokens_for(NARROW))
    assert "more.bin: its name has neither train nor val" in language_error(NARROW | {"data.path": "tokens"})


@pytest.mark.parametrize("size", [2**27, 2**41])
def test_a_large_file_that_changes_anywhere_is_other_data(size, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_CACHE", "cache")
    write_tokens("tokens", random_tokens(400))
    os.truncate("tokens/train.bin", size)
    settings = {"data.path": "tokens", "transformer.vocabulary": 50, "checkpoint.every_steps": 1}
    run(*language_command(settings | {"train.max_steps": 1}, "out"))
    run(*language_command(settings | {"train.max_steps": 2}, "out"), "--resume")
    with Path("tokens/train.bin").open("r+b") as file:
        file.seek(10_000)  # Between two of the pieces that are sampled.
        file.write(b"\1")
    refused = run(*language_command(settings | {"train.max_steps": 3}, "out"), "--resume", status=2)
    assert "was trained on other data" in refused.stderr
