"""Small datasets in each format that the harness reads."""

import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from support.programs import Archive, harness, run


def patterned_images(count, side=32):
    """As (image, row, column, colour). Whole-number arithmetic, so they are the same everywhere."""
    places = np.arange(count * side * side * 3, dtype=np.uint64)
    return (places * places * 2654435761 >> 13).astype(np.uint8).reshape(count, side, side, 3)


def planes(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)).reshape(len(images), -1)


def write_cifar10(folder, images, labels):
    """The images are dealt to the five training files, and are the test set too."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    records = np.column_stack([np.asarray(labels, np.uint8), planes(images)])
    for number, part in enumerate(np.array_split(records, 5), 1):
        (folder / f"data_batch_{number}.bin").write_bytes(part.tobytes())
    (folder / "test_batch.bin").write_bytes(records.tobytes())
    return folder


def write_image_folders(folder, images, labels, test="test"):
    for split in ("train", test):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = Path(folder) / split / f"class{label:02}" / f"{index:04}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return Path(folder)


def dataset_id(train, test):
    """The harness's id of two lists of (image, label): their counts, and a checksum of every pixel and label."""
    checksum = 0
    for split in (train, test):
        for image, _ in split:
            checksum = zlib.crc32(np.asarray(image).tobytes(), checksum)
        checksum = zlib.crc32(np.array([label for _, label in split], "<i8").tobytes(), checksum)
    return f"{len(train)}+{len(test)}-{checksum:08x}"


def one_step(path, settings=None):
    """The words that train for one step on a dataset."""
    small = {"model": "mlp", "train.max_steps": 1, "train.batch_size": 1, "augment.pad": 0, "data.path": path}
    return harness(small | (settings or {}), output=tempfile.mkdtemp(prefix="out", dir="."))


def loaded(path, settings=None):
    """What the archive says of a dataset, with its warnings by name."""
    words = one_step(path, settings)
    run(*words)
    archive = Archive(Path(words[words.index("--output") + 1], "metrics_gloo-1.zip"))
    warnings = {event["name"]: event["text"] for event in archive.events("warning")}
    return archive.events("setup")[0]["data"] | {"warnings": warnings}


def refusal(path, settings=None):
    return run(*one_step(path, settings), status=2).stderr
