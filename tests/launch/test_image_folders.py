"""Holds the image reader to torchvision's ImageFolder and to Pillow."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from PIL import Image
from torchvision.datasets import Food101, ImageFolder
from torchvision.datasets.folder import IMG_EXTENSIONS, pil_loader
from torchvision.transforms import CenterCrop, Compose, Resize

from support.datasets import dataset_id, loaded, one_step, refusal
from support.image_files import FORMATS, bmp, noise, picture, saved, tiff
from support.programs import analyze, mpirun, run

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")


def write(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)


def images(*names):
    """A different picture under each name, so that their order shows."""
    return {name: saved(Image.fromarray((noise(8, 8, 3) + n).astype("u1")), "PNG") for n, name in enumerate(names)}


def samples(folder, *files):
    return [(pil_loader(Path(folder, name)), label) for name, label in files]


def torchvision_id(folder, transform=None, train="train", test="test"):
    return dataset_id(*(list(ImageFolder(Path(folder, split), transform)) for split in (train, test)))


def read_differently(files):
    """Halves the files until those are left that the harness and torchvision disagree on."""
    folder = tempfile.mkdtemp(dir=".")
    for split in ("train", "test"):
        write(folder, {f"{split}/{n % 2}/{name}": content for n, (name, content) in enumerate(files)})
    if loaded(folder)["id"] == torchvision_id(folder):
        return []
    if len(files) == 1:
        return [files[0][0]]
    return read_differently(files[::2]) + read_differently(files[1::2]) or ["their order or labels"]


@pytest.mark.parametrize("kind", FORMATS)
def test_every_mode_and_chunk_gives_pillows_pixels(kind):
    assert read_differently(list(FORMATS[kind]().items())) == []


def test_those_files_have_every_extension_that_image_folder_takes():
    assert {Path(name).suffix.lower() for files in FORMATS.values() for name in files()} == set(IMG_EXTENSIONS)


@pytest.mark.parametrize("side", [7, 32, 224])
def test_image_size_is_resize_and_center_crop(side):
    sizes = [(500, 375), (333, 500), (1300, 40), (3, 2), (1, 1), (9, 1000), (side, side)]
    sizes += [(side + more, side) for more in (1, 2, 3)] + [(side, side + more) for more in (1, 3)]
    for split in ("train", "test"):
        write(split, {f"{n % 2}/{n}.bmp": saved(picture(size=size), "BMP") for n, size in enumerate(sizes)})
    assert loaded(".", {"data.image_size": side, "model": "preact8"})["id"] == torchvision_id(
        ".", Compose([Resize(side), CenterCrop(side)])
    )


def test_mixed_or_huge_sizes_name_the_key():
    write("mixed", images("train/a/0.png", "test/a/0.png") | {"train/a/1.png": saved(picture(), "PNG")})
    assert "mixed/train/a/1.png: is 21x19, but mixed/train/a/0.png is 8x8; set data.image_size" in refusal("mixed")
    write("huge", dict.fromkeys(["train/a/0.png", "test/a/0.png"], saved(picture(size=(1025, 2)), "PNG")))
    assert "is 1025x2, and 1024 pixels a side is the limit; set data.image_size" in refusal("huge")


def test_subfolders_links_and_odd_names_come_in_image_folders_order():
    names = ["a/z.png", "a/B.png", "a/b/c/1.png", "a/b-c/1.png", "a/b/2.png", "a/.dot.png", "Z/10.png", "Z/9.png"]
    names += ["é 猫/x y.PNG", "10/1.png", "9/dir.png/1.png"]
    write(".", images(*(f"d/{split}/{name}" for split in ("train", "test") for name in names), "else/1.png"))
    for split in ("train", "test"):
        for link in ("linked", "a/linked"):
            Path("d", split, link).symlink_to(Path("else").resolve())
        Path("d", split, "Z/link.png").symlink_to(Path("else/1.png").resolve())
    data = loaded("d")
    assert (data["id"], data["classes"]) == (torchvision_id("d"), 6)
    assert "files_left_out" not in data["warnings"]
    Path("d/train/a/b/loop").symlink_to("..")
    assert "d/train/a/b/loop: links back" in refusal("d")


def test_whatever_is_left_out_is_counted_and_named():
    write("d", images("train/a/0.png", "train/b/0.png", "test/a/0.png", "test/b/0.png"))
    expected = torchvision_id("d")
    strays = ["train/a/1.gif", "train/a/deep/2.avif", "train/b/README", "train/loose.png", "test/a/._0.png"]
    strays += ["train/.ipynb_checkpoints/0.png", "train/a/.ipynb_checkpoints/0.png", "val/a/0.png"]
    write("d", images(*strays, *(f"test/b/{n}.txt" for n in range(7))))
    data = loaded("d")
    text = data["warnings"]["files_left_out"]
    assert (data["id"], data["classes"]) == (expected, 2)
    assert text.startswith("Left out 15 files: 7 ending in .txt (test/b/0.txt, ")
    assert "test/b/4.txt and 2 more" in text
    assert [name for name in strays if name not in text] == []
    assert "files_left_out" in analyze("runs", ".")[0]["warnings"]


def test_doubtful_images_and_classes_are_warned_of():
    files = {"train/a/wide.png": saved(picture("I;16"), "PNG"), "train/b/1.gif": b"GIF89a"}
    write("d", files | {f"test/a/{name}": FORMATS["jpeg"]()[name] for name in ("ends-early.jpg", "padded.jpg")})
    warnings = loaded("d")["warnings"]
    assert warnings["clipped_images"].endswith("(train/a/wide.png)")
    assert warnings["damaged_images"].endswith("(test/a/ends-early.jpg)")
    assert warnings["empty_classes"].endswith("1 of the 2 classes (b)")
    shutil.rmtree("d/train/b")
    assert "the only class is 'a'" in loaded("d")["warnings"]["one_class"]


def test_files_that_cannot_be_read_alike_are_refused_together_by_name():
    bad = {
        "avif.jpg": (b"\0\0\0\x1cftypavif", "is an AVIF image"),
        "jp2.jpg": (saved(picture(), "JPEG2000"), "is a JPEG 2000 image"),
        "lab.tif": (
            tiff(8, 8, 3),
            "cannot be read as a TIFF image: it has 3 samples of 8 bits (sample format 1) in Lab",
        ),
        "bands.tif": (tiff(1, 16, 4), "cannot be read as a TIFF image: it has 4 samples"),
        "odd.bmp": (bmp(4, runs=bytes([0, 3, 0x12, 0x30, 0, 1])), "cannot be read as a BMP image: it has 4-bit runs"),
        "page.jpg": (b"<html>Not found", "is a web page"),
        "empty.jpg": (b"", "is an empty file"),
        "pointer.png": (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        "bomb.ppm": (b"P6 90000 90000 255\n", "cannot be read as a Netpbm image: 90000x90000 is more than"),
    }
    write("d", images("test/a/0.png") | {f"train/a/{name}": content for name, (content, _) in bad.items()})
    Path("d/train/a/link.png").symlink_to("nowhere")
    stderr = refusal("d", {"data.image_size": 8})
    assert [name for name, (_, cause) in bad.items() if f"d/train/a/{name}: {cause}" not in stderr] == []
    assert "link.png: is a broken link" in stderr


def test_a_file_that_is_cut_short_is_refused_as_pillow_refuses_it():
    kinds = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF")
    write("d", images("test/a/0.png") | {f"train/a/{kind}.jpg": saved(picture(), kind)[:-100] for kind in kinds})
    stderr = refusal("d", {"data.image_size": 8})
    for kind in kinds:
        assert f"{kind}.jpg: cannot be read" in stderr
        with pytest.raises(OSError, match=r"truncated|decoder"):
            pil_loader(f"d/train/a/{kind}.jpg")


def test_tiny_imagenet_as_downloaded_and_with_val_sorted():
    root = Path("tiny-imagenet-200")
    val = {"val_0.JPEG": "n02", "val_1.JPEG": "n01", "val_10.JPEG": "n02", "val_2.JPEG": "n01"}
    train = [f"train/{name}/images/{name}_{n}.JPEG" for name in ("n01", "n02") for n in range(2)]
    write(root, images(*train, *(f"val/images/{name}" for name in val), "test/images/test_0.JPEG"))
    write(root, {"val/val_annotations.txt": "".join(f"{name}\t{label}\t0\t3\t7\t7\n" for name, label in val.items())})
    write(root, {"train/n01/n01_boxes.txt": "", "wnids.txt": "n02\nn01\n"})
    data = loaded(".")
    assert "1 in test/, which has no labelled images (test/images/test_0.JPEG)" in data["warnings"]["files_left_out"]
    assert "val_annotations.txt" not in data["warnings"]["files_left_out"]
    for name, label in val.items():
        os.renames(root / "val/images" / name, root / "val" / label / "images" / name)
    assert data["id"] == loaded(root)["id"] == torchvision_id(root, test="val")


def test_imagenet_as_kaggle_has_it():
    folder = "imagenet/ILSVRC/Data/CLS-LOC"
    write(
        folder,
        images("train/n01/a.JPEG", "train/n02/b.JPEG", "val/v1.JPEG", "val/v2.JPEG", "val/v3.JPEG", "test/t.JPEG"),
    )
    write("imagenet", {"ILSVRC/Annotations/CLS-LOC/train/n01/a.xml": ""})
    assert "has no labelled test images" in refusal("imagenet")
    write("imagenet", {"LOC_val_solution.csv": "n01,v2\n"})
    assert "LOC_val_solution.csv: labels no image" in refusal("imagenet")
    write(
        "imagenet",
        {"LOC_val_solution.csv": "ImageId,PredictionString\r\nv2;n01 1 2 3 4\r\nv1,n02 1 2 3 4\r\nv4,n02 1 2 3 4\r\n"},
    )
    data = loaded("imagenet")
    train = samples(folder, ("train/n01/a.JPEG", 0), ("train/n02/b.JPEG", 1))
    assert data["id"] == dataset_id(train, samples(folder, ("val/v2.JPEG", 0), ("val/v1.JPEG", 1)))
    assert "1 not listed in LOC_val_solution.csv (val/v3.JPEG)" in data["warnings"]["files_left_out"]
    assert "1 listed in LOC_val_solution.csv but missing (v4)" in data["warnings"]["files_left_out"]


def test_datasets_that_list_their_split():
    names = ["pho/1", "pho/2", "pie/3", "pie/4"]
    write("food-101/images", images(*(f"{name}.jpg" for name in names)))
    for split, (first, second) in {"train": names[::2], "test": names[1::2]}.items():
        lists = {
            f"{split}.txt": f"{first}\n{second}\n",
            f"{split}.json": f'{{"pho": ["{first}"], "pie": ["{second}"]}}',
        }
        write("food-101/meta", lists)
    expected = dataset_id(*(list(Food101(".", split)) for split in ("train", "test")))
    assert loaded("food-101")["id"] == expected

    shutil.copytree("food-101/images", "CUB_200_2011/images")
    lines = "".join(f"{n} {name}.jpg\n" for n, name in enumerate(names, 1))
    write("CUB_200_2011", {"images.txt": lines, "train_test_split.txt": "1 1\n2 0\n3 1\n4 0\n"})
    assert loaded("CUB_200_2011")["id"] == expected


def test_an_image_that_is_listed_in_two_ways_is_refused():
    write("food", images("images/a/1.jpg", "images/a/2.jpg") | {"meta/train.txt": "a/1\na/2\n", "meta/test.txt": "a/2"})
    assert "meta/ lists 1 image in more than one way (images/a/2.jpg as test and train)" in refusal("food")
    write("cub", images("images/a/1.jpg", "images/a/2.jpg") | {"images.txt": "1 a/1.jpg\n2 a/2.jpg\n"})
    write("cub", {"train_test_split.txt": "1 1\n2 0\n2 1\n"})
    assert "(images/a/2.jpg as test and train)" in refusal("cub")
    write("tiny", images("train/a/0.png", "train/b/0.png", "val/images/v.png"))
    write("tiny", {"val/val_annotations.txt": "v.png\ta\nv.png\tb\n"})
    assert "(val/images/v.png as a and b)" in refusal("tiny")
    write("tiny", {"val/val_annotations.txt": "v.png\tb\t0\nv.png\tb\t5\n"})  # Two boxes of one class.
    assert "files_left_out" not in loaded("tiny")["warnings"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set/training_set", "test_set/test_set"),
        ("train_images", "val_images"),
        ("TrainData", "val2017"),
        ("train", "dev"),
    ],
)
def test_other_names_for_the_splits(train, test):
    write("d/unpacked/inner", images(*(f"{split}/{name}/0.png" for split in (train, test) for name in "ab")))
    assert loaded("d")["id"] == torchvision_id("d/unpacked/inner", train=train, test=test)


def test_a_variant_of_a_splits_name_does_not_hide_the_dataset_within_it():
    write("d", images(*(f"train_data/{split}/{name}/0.png" for split in ("train", "test") for name in "ab")))
    write("d", images("test_data/a/0.png"))
    data = loaded("d")
    assert data["id"] == torchvision_id("d/train_data")
    assert (
        "from train_data/, which leaves out 1 file of other data (test_data/a/0.png)" in data["warnings"]["other_data"]
    )


@pytest.mark.parametrize(("train", "test"), [("train", "eval"), ("training_set", "test_set")])
def test_a_test_fraction_names_the_split_that_it_replaces(train, test):
    write("d", images(*(f"{split}/{name}/{n}.png" for split in (train, test) for name in "ab" for n in range(2))))
    data, every = loaded("d", {"data.test_fraction": 0.5}), list(ImageFolder(f"d/{train}"))
    assert data["id"] == dataset_id(every[::2], every[1::2])
    assert f"4 in {test}/, since data.test_fraction" in data["warnings"]["files_left_out"]


def test_images_beside_the_splits_are_named():
    write("d", images("train/a/0.png", "train/b/0.png", "test/a/0.png", "extra/a/0.png", "cover.png", "docs/x.txt"))
    Path("d/extra/loop").symlink_to("..")
    write("d", images("store/linked.png"))
    Path("d/train/a/1.png").symlink_to("../../store/linked.png")
    data = loaded("d/")
    assert data["id"] == torchvision_id("d")
    assert data["warnings"]["files_left_out"] == (
        "Left out 2 files: 1 in extra/, which is neither the training set nor the test set (extra/a/0.png); "
        "1 outside any class folder (cover.png)"
    )
    assert not {"doubtful_classes", "other_data"} & set(data["warnings"])


@pytest.mark.parametrize(
    ("folders", "doubt"),
    [
        ("learn/a learn/b learn/c exam/a exam/b", "(exam, learn) all hold the same subfolders (a, b)"),
        ("train/day/a train/day/b train/night/a train/night/b", "(day, night) all hold the same subfolders (a, b)"),
        ("airplane/s1 train/s1 train/s2 truck/s1", "If train/ is itself a class, as airplane/ may be"),
        ("2750/a 2750/b preview", "only 2750/ has several subfolders (a, b)"),
        ("train_images test_images masks", "named as splits (train_images, test_images)"),
        ("a/images b/images", ""),
        ("train/airplane/s1 train/train/s1 train/train/s2", ""),
    ],
)
def test_folders_that_may_not_be_classes_are_warned_of(folders, doubt):
    write("d", images(*(f"{folder}/{n}.png" for folder in folders.split() for n in range(2))))
    text = loaded("d", {"data.test_fraction": 0.5})["warnings"].get("doubtful_classes", "")
    assert doubt in text if doubt else not text


def test_splits_without_class_folders_do_not_become_the_classes():
    write("d", images("train_images/0.png", "train_images/1.png", "test_images/0.png"))
    assert "(train_images, test_images) are splits, not classes" in refusal("d", {"data.test_fraction": 0.5})


def test_test_labels_follow_the_training_classes():
    write("d", images("train/a/0.png", "train/b/0.png", "test/b/0.png"))
    assert loaded("d")["id"] == dataset_id(list(ImageFolder("d/train")), samples("d", ("test/b/0.png", 1)))
    assert "has its own test set" in refusal("d", {"data.test_fraction": 0.5})
    write("d", images("test/c/0.png"))
    assert "d/test/c: this class has no folder of training images" in refusal("d")


def test_classes_without_a_split_need_a_test_fraction():
    write("eurosat/2750", images(*(f"{name}/{n}.png" for name in ("road", "train") for n in range(4))))
    assert "data.test_fraction=0.1" in refusal("eurosat")
    every = list(ImageFolder("eurosat/2750"))
    assert loaded("eurosat", {"data.test_fraction": 0.25})["id"] == dataset_id(every[:3] + every[4:7], every[3::4])


def test_images_beyond_memory_are_refused_before_they_are_decoded():
    write("d", {"train/a/0.png": saved(Image.new("L", (1024, 1024)), "PNG"), "test/a/0.png": b"never read"})
    for number in range(1, 8191):
        Path(f"d/train/a/{number}.png").touch()
    stderr = run("prlimit", f"--as={16 << 30}", *one_step("d"), status=2).stderr
    assert "does not fit in memory: its 8192 images of 1024x1024 pixels take 24 GiB" in stderr
    assert "batch_size" not in stderr


def test_one_rank_reports_the_decoding():
    write("d", images("train/a/0.png", "train/b/0.png", "test/a/0.png"))
    assert run(*mpirun(2), *one_step("d")).stderr.count("Decoding 3 images to 8x8 pixels") == 1


@pytest.mark.parametrize("kind", ["zip", "xztar"])
def test_a_packed_folder_reads_as_the_folder_and_leaves_no_copy(kind, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    write("d/pets", images(*(f"{split}/{name}/0.png" for split in ("train", "test") for name in ("猫", "chien é"))))
    assert loaded(shutil.make_archive("pets", kind, "d"))["id"] == torchvision_id("d/pets")
    held_out = {"data.test_fraction": 0.5}
    write("e/pets", images("a/0.png", "a/1.png", "b/0.png", "b/1.png"))
    assert loaded(shutil.make_archive("unsplit", kind, "e"), held_out) == loaded("e/pets", held_out)
    write("d/pets", {"train/猫/1.png": "no image"})
    packed = shutil.make_archive("broken", kind, "d")
    assert f"{packed}/pets/train/猫/1.png" in refusal(packed)
    assert not list(Path("scratch").glob("lockstep-*"))


def test_a_packed_folder_writes_nothing_outside_its_copy(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    with tarfile.open("odd.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("train/../../outside"))
    assert "'../outside' is a link, comes twice or lies outside it" in refusal("odd.tar")
    assert not Path("scratch/outside").exists()
