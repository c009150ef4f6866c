"""Turns the wheel that pip built here into a manylinux wheel: make_portable.py WHEEL OUTPUT_FOLDER.

It must run in the conda environment that the wheel was built in, whose libraries it copies into the wheel.

This is auditwheel's job, but auditwheel always leaves libstdc++ to the system, and the one of a manylinux_2_28
system is too old for C++20. Here it is copied under its own name, so that LibTorch uses that same one.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = Path(sys.prefix)
NEWEST_GLIBC = (2, 28)  # As for PyTorch's own wheels.
PLATFORM = "manylinux_{}_{}_x86_64".format(*NEWEST_GLIBC)
MOST_BYTES = 25_000_000
FROM_GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread|util|resolv)|ld-linux-x86-64)\.so\.\d")
# One process must not hold two OpenMP runtimes, so libgomp is PyTorch's too.
FROM_PYTORCH = re.compile(r"lib(torch\w*|c10\w*|cudart|nccl|gomp)\.so[.\d]*")
# The other copies get names of their own, or a plugin of NCCL that wants the system's libcrypto would get ours.
CXX_RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


def patchelf(*words: str | Path) -> str:
    return output_of(PREFIX / "bin/patchelf", *words)


def binutil(name: str) -> Path:
    return PREFIX / "bin" / f"x86_64-conda-linux-gnu-{name}"


def copy_libraries(package: Path) -> list[str]:
    """Copies all that the programs need, but for glibc and PyTorch. Gives the libraries' names."""
    (package / "lib").mkdir()
    waiting, copied = list((package / "bin").iterdir()), []
    while waiting:
        binary = waiting.pop()
        is_library = binary.parent.name == "lib"
        output_of(binutil("strip"), "--strip-unneeded", binary)
        # Unlike a RUNPATH, an RPATH goes before LD_LIBRARY_PATH, where a cluster's modules put older libraries.
        patchelf("--force-rpath", "--set-rpath", "$ORIGIN" if is_library else "$ORIGIN/../lib", binary)
        if is_library:
            patchelf("--set-soname", binary.name, binary)
        check_glibc_version(binary)
        for name in patchelf("--print-needed", binary).split():
            if FROM_GLIBC.fullmatch(name) or FROM_PYTORCH.fullmatch(name):
                continue
            copy = package / "lib" / (name if name in CXX_RUNTIME else name.replace(".so", "-lockstep.so"))
            patchelf("--replace-needed", name, copy.name, binary)
            if name not in copied:
                copied.append(name)
                waiting.append(Path(shutil.copy(PREFIX / "lib" / name, copy)))
    return copied


def check_glibc_version(binary: Path) -> None:
    needs = output_of(binutil("readelf"), "--version-info", "--wide", binary).partition("Version needs section")[2]
    for version in re.findall(r"Name: GLIBC_(\S+)", needs):
        if not version[0].isdigit() or tuple(map(int, version.split("."))) > NEWEST_GLIBC:
            sys.exit(f"error: {binary.name} needs GLIBC_{version}, which {PLATFORM} does not allow")


def copy_licences(libraries: list[str], folder: Path) -> None:
    for record in (PREFIX / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if not any(f"lib/{name}" in package["files"] for name in libraries):
            continue
        target = folder / package["name"]
        target.mkdir(parents=True)
        (target / "PACKAGE").write_text(f"{package['name']} {package['version']}: {package['license']}\n")
        texts = Path(package.get("extracted_package_dir", PREFIX)) / "info/licenses"
        if texts.is_dir():
            shutil.copytree(texts, target, dirs_exist_ok=True)


def set_platform(unpacked: Path) -> None:
    (tags,) = unpacked.glob("*.dist-info/WHEEL")
    tags.write_text(tags.read_text().replace("linux_x86_64", PLATFORM))


def add_pytorch_to_version(unpacked: Path, record: Path) -> None:
    """0.1.0 becomes 0.1.0+torch2.11.0.cu130, so that wheels for different PyTorch builds have different names."""
    label = "+torch" + re.sub(r"[^a-z0-9]+", ".", json.loads(record.read_text())["version"].lower())
    (metadata,) = unpacked.glob("*.dist-info/METADATA")
    metadata.write_text(re.sub(r"(?m)^Version: .*", rf"\g<0>{label}", metadata.read_text(), count=1))
    for folder in [*unpacked.glob("*.dist-info"), *unpacked.glob("*.data")]:
        folder.rename(folder.with_name(folder.stem + label + folder.suffix))


def main() -> None:
    built, output = Path(sys.argv[1]), Path(sys.argv[2])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        output_of(sys.executable, "-m", "wheel", "unpack", built, "--dest", scratch)
        (unpacked,) = scratch.iterdir()
        package = unpacked / "lockstep_bench"
        copy_licences(copy_libraries(package), package / "lib/licenses")
        set_platform(unpacked)
        if (package / "bin/harness").exists():
            add_pytorch_to_version(unpacked, package / "pytorch.json")
        output_of(sys.executable, "-m", "wheel", "pack", unpacked, "--dest-dir", scratch)
        (wheel,) = scratch.glob("*.whl")
        if wheel.stat().st_size > MOST_BYTES:
            sys.exit(f"error: the wheel has {wheel.stat().st_size} bytes, and may have {MOST_BYTES} at most")
        output.mkdir(parents=True, exist_ok=True)
        print(shutil.move(wheel, output / wheel.name))


if __name__ == "__main__":
    main()
