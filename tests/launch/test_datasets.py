import os
import pickle
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.datasets import patterned_images, planes, write_cifar10, write_image_folders
from support.programs import harness, run, train

IMAGES, LABELS = patterned_images(20), np.arange(20) // 2


def described(path):
    return train(1, {"model": "mlp", "train.max_steps": 1}, "--data", path).events("setup")[0]


def id_of(images, labels):
    """The checksum of every decoded pixel and label, of a set that is its own test set."""
    split = images.tobytes() + np.asarray(labels, "<i8").tobytes()
    return f"{len(images)}+{len(images)}-{zlib.crc32(2 * split):08x}"


def write_pickle(path, rows, key, protocol):
    path.parent.mkdir(exist_ok=True)
    batch = {
        b"batch_label": b"x",
        b"data": planes(IMAGES[rows]),
        key: LABELS[rows].tolist(),
        b"filenames": [b"a.png"] * 4,
    }
    path.write_bytes(pickle.dumps(batch, protocol))


def test_every_format_decodes_to_the_known_pixels():
    write_cifar10("mes données/cifar-10-batches-bin", IMAGES, LABELS)
    with tarfile.open("c.tar.gz", "w:gz") as archive:
        archive.add("mes données/cifar-10-batches-bin", "cifar-10-batches-bin")
    for number in range(5):
        write_pickle(
            Path(f"cifar-10-batches-py/data_batch_{number + 1}"),
            slice(4 * number, 4 * number + 4),
            b"labels",
            3 + number % 2,
        )
    write_pickle(Path("cifar-10-batches-py/test_batch"), slice(None), b"labels", 4)
    folders = write_image_folders("images", IMAGES, LABELS, test="val")
    for stray in ("train/.DS_Store", "train/class00/Thumbs.db", "train/class01/._0002.png", "train/notes.txt"):
        (folders / stray).write_text("not an image")
    for path in ("mes données", "c.tar.gz", "cifar-10-batches-py", "images"):
        assert described(path)["data"]["id"] == id_of(IMAGES, LABELS), path


def test_the_class_count_follows_the_dataset():
    for name in ("train", "test"):
        write_pickle(Path("cifar-100-python") / name, slice(None), b"fine_labels", 4)
    setup = described("cifar-100-python")
    assert (setup["data"]["classes"], setup["data"]["id"]) == (100, id_of(IMAGES, LABELS))
    assert setup["model"]["parameters"] == 1_841_162 + 90 * 513
    assert (
        train(
            2, {"model": "resnet20"}, "--data", write_image_folders("odd", patterned_images(16, 13), np.arange(16) % 3)
        ).events("setup")[0]["data"]["classes"]
        == 3
    )


def test_jpegs_decode_as_pillow_decodes_them():
    folder = write_image_folders("images", IMAGES, LABELS)
    for path in folder.rglob("*.png"):
        Image.open(path).save(path.with_suffix(".JPG"), "JPEG", subsampling=0)
        path.unlink()
    decoded = np.array([np.asarray(Image.open(path)) for path in sorted(folder.glob("train/*/*"))])
    assert described(folder)["data"]["id"] == id_of(decoded, LABELS)


def test_a_pickle_that_would_run_code_is_refused_unrun():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("data").mkdir()
    for name in ("train", "test"):
        Path("data", name).write_bytes(pickle.dumps({b"data": Trap()}, 2))
    assert "not a CIFAR pickle" in run(*harness(), "--data", "data", status=2).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"), [(lambda data: data[:-1], "cut short"), (lambda _: b"<!DOCTYPE html><p>Log in", "web page")]
)
def test_a_damaged_file_is_named(damage, message):
    path = write_cifar10("data", IMAGES, LABELS) / "data_batch_3.bin"
    path.write_bytes(damage(path.read_bytes()))
    stderr = run(*harness(), "--data", "data", status=2).stderr
    assert "data_batch_3.bin" in stderr
    assert message in stderr
