"""Lets pip build the wheel without LibTorch through scripts/wheel, which fetches its own compiler and libraries."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    """`-C unoptimised=1` gives the quicker build that the tests use."""
    command = [str(ROOT / "scripts/wheel"), "--torch", "none"]
    if "unoptimised" in (config_settings or {}):
        command.append("--unoptimised")
    # pip isolates a build with these, and they would hide the toolchain's own packages from its Python.
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "_PYPROJECT"))}
    built = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    return Path(shutil.copy(built, wheel_directory)).name
