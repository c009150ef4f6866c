import gzip
import os
import pickle
import shutil
import struct
import tarfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import MNIST
from torchvision.transforms import Resize

from support.datasets import dataset_id, loaded, patterned_images, planes, refusal, write_cifar10, write_image_folders
from support.programs import harness, run, train

IMAGES, LABELS = patterned_images(20), np.arange(20) // 2


def described(path):
    return train(1, {"model": "mlp", "train.max_steps": 1}, "--data", path).events("setup")[0]


def id_of(images, labels):
    """The checksum of every decoded pixel and label, of a set that is its own test set."""
    split = list(zip(images, labels, strict=True))
    return dataset_id(split, split)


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


@pytest.mark.parametrize("protocol", range(6))
def test_cifar_reads_however_python_3_pickled_it_again(protocol):
    rows, cubes = planes(IMAGES), np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2))
    batches = [
        {b"data": rows[:4], b"labels": LABELS[:4].tolist(), b"note": b"", b"mean": 0.5, b"big": 2**40},
        {"data": np.asfortranarray(rows[4:8]), "labels": LABELS[4:8], "filenames": np.array(["é"], object)},
        OrderedDict(data=cubes[8:12], labels=list(LABELS[8:12])),
        {"data": IMAGES[12:16], "labels": LABELS[12:16].astype(">i2")[:, None]},
        {"data": cubes[16:].transpose(0, 2, 3, 1), "labels": tuple(LABELS[16:].astype("u1"))},
        {b"data": rows, b"labels": LABELS.tolist()},
    ]
    Path("d").mkdir()
    for name, batch in zip([f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"], batches, strict=True):
        Path("d", name).write_bytes(pickle.dumps(batch, protocol))
    assert loaded("d")["id"] == id_of(IMAGES, LABELS)


def test_cifar_reads_from_a_zip_and_takes_an_image_size():
    shutil.make_archive("cifar", "zip", write_cifar10("d", IMAGES, LABELS))
    resized = [Resize(48)(Image.fromarray(image)) for image in IMAGES]
    assert loaded("cifar.zip", {"data.image_size": 48})["id"] == id_of(resized, LABELS)
    assert "name the folder that holds them all" in refusal("d/data_batch_1.bin")


def test_a_cifar_file_that_is_cut_between_records_is_warned_of():
    write_cifar10("d", IMAGES, LABELS)
    for name, count in {"data_batch_1.bin": 10_000, "data_batch_3.bin": 3}.items():
        os.truncate(f"d/{name}", count * 3073)
    text = loaded("d", {"data.image_size": 8})["warnings"]["cifar_image_count"]
    assert "data_batch_3.bin has 3 instead of 10000" in text
    assert "data_batch_1.bin" not in text


def test_a_second_dataset_in_the_folder_is_named():
    cifar = write_cifar10("d/cifar", IMAGES, LABELS)
    assert not {"other_data", "files_left_out"} & set(loaded("d")["warnings"])
    data = loaded(write_image_folders("d", IMAGES, LABELS))
    assert data["name"] == "images"
    assert "6 in cifar/, which is neither" in data["warnings"]["files_left_out"]
    for file in cifar.iterdir():
        file.rename(Path("d", file.name))
    shutil.copy("d/data_batch_1.bin", "d/data_batch_6.bin")
    data = loaded("d")
    assert data["name"] == "cifar10"
    assert "leaves out 40 files of other data (test/class00/0000.png, " in data["warnings"]["other_data"]
    assert "(data_batch_6.bin)" in data["warnings"]["files_left_out"]
    assert "Left out 41 files" in loaded(shutil.make_archive("both", "zip", "d"))["warnings"]["files_left_out"]


def test_mnist_reads_as_torchvision_reads_it():
    raw = Path("data/MNIST/raw")
    raw.mkdir(parents=True)
    for split, rows in (("train", slice(20)), ("t10k", slice(3, 9))):
        grey, labels = IMAGES[rows, :28, :28, 0], LABELS[rows].astype("u1")
        (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *grey.shape) + grey.tobytes())
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, len(labels)) + labels.tobytes())
    expected = dataset_id(*(list(MNIST("data", train, lambda image: image.convert("RGB"))) for train in (True, False)))
    assert loaded("data")["id"] == expected
    for path in list(raw.iterdir()):
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert loaded(raw)["id"] == expected
    (raw / "t10k-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 6, 28, 28))
    assert "t10k-images-idx3-ubyte: is not a whole IDX file" in refusal(raw)


def test_other_formats_are_named_for_what_they_are():
    Path("hub/plain_text").mkdir(parents=True)
    Path("hub/README.md").write_text("# CIFAR-10")
    Path("hub/plain_text/train-00000-of-00001.parquet").write_bytes(b"PAR1\x15\x04PAR1")
    np.savez("arrays.npz", IMAGES)
    shutil.make_archive("packed/images", "gztar", write_image_folders("images", IMAGES, LABELS))
    for path, cause in {
        "hub/plain_text/train-00000-of-00001.parquet": "is a Parquet file",
        "hub": "train-00000-of-00001.parquet: is a Parquet file",
        "hub/README.md": "is not a dataset that the harness knows",
        "arrays.npz": "is a NumPy archive",
        "packed": "images.tar.gz: is a gzip archive",
    }.items():
        stderr = refusal(path)
        assert cause in stderr
        assert "download" not in stderr


def test_the_synthetic_images_take_a_size_and_keep_their_id_without_one():
    assert loaded("")["id"] == loaded("", {"data.image_size": 32})["id"] == "48+10-c5f8a523"
    small, large = (
        train(1, {"model": "resnet20", "train.max_steps": 1, "data.image_size": side}).events("setup")[0]
        for side in (32, 224)
    )
    assert large["model"]["forward_flops"] == pytest.approx(49 * small["model"]["forward_flops"], rel=1e-3)
    huge = {"data.image_size": 1024, "data.synthetic_train_samples": 2_000_000}
    assert "2000010 images of 1024x1024 pixels take 5859 GiB" in refusal("", huge)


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
