"""Finds the installed PyTorch without importing it, which would take seconds.

The build runs this file as a script, and keeps what it prints as the record of the PyTorch that it built against.
"""

import importlib.util
import json
import runpy
from pathlib import Path
from typing import NamedTuple


class PyTorchBuild(NamedTuple):
    """What identifies a build of PyTorch. Its C++ interface differs between any two."""

    version: str  # Such as "2.11.0+cu130".
    cuda: str  # Empty for a build without CUDA.
    commit: str

    def __str__(self) -> str:
        return f"PyTorch {self.version} ({f'CUDA {self.cuda}' if self.cuda else 'no CUDA'}, commit {self.commit[:7]})"


def find_pytorch() -> Path | None:
    """The folder of the `torch` package."""
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    return folder if folder and (folder / "version.py").is_file() else None


def build_of(folder: Path) -> PyTorchBuild:
    facts = runpy.run_path(str(folder / "version.py"))
    return PyTorchBuild(facts["__version__"], facts.get("cuda") or "", facts.get("git_version") or "")


def library_folders(folder: Path) -> list[Path]:
    """Where LibTorch is, and the CUDA and NCCL libraries that pip installed with it."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = [folder.parent / "nvidia", *map(Path, nvidia and nvidia.submodule_search_locations or [])]
    return [folder / "lib", *(path for root in dict.fromkeys(roots) for path in sorted(root.glob("*/lib")))]


if __name__ == "__main__":
    if (found := find_pytorch()) is None:
        raise SystemExit("PyTorch is not installed")
    print(json.dumps({"folder": str(found), "build": build_of(found)._asdict()}))
