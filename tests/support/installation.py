"""Installs Lockstep as a user does, with nothing of the checkout on any path."""

import json
import os
from pathlib import Path

from support.programs import run

PYTHON = os.environ.get("LOCKSTEP_TEST_WHEEL_PYTHON", "")


class Installation:
    """A new virtual environment with what pip makes of `package`, and with hard links to the packages of `beside`."""

    def __init__(self, folder, *package, beside=None):
        self.folder = folder
        run(PYTHON, "-m", "venv", "--without-pip", folder)
        (self.packages,) = folder.glob("lib/python*/site-packages")
        if beside:
            run("cp", "--archive", "--link", beside / self.packages.relative_to(folder), self.packages.parent)
            torchrun = folder / "bin/torchrun"  # The one that pip wrote names the other environment's Python.
            torchrun.write_text('#!/bin/sh\nexec "${0%/*}/python" -m torch.distributed.run "$@"\n')
            torchrun.chmod(0o755)
        run(PYTHON, "-m", "pip", "--python", folder / "bin/python", "install", *package, timeout=1800)

    def run(self, program, *words, variables=None, **options):
        """The environment is not activated, and PATH has no launcher."""
        variables = {"PATH": "/nowhere", "HOME": str(Path.cwd()), "LOCKSTEP_KEEP_DISTURBED": "1"} | (variables or {})
        return run(self.folder / "bin" / program, *words, env=variables, **options)

    def analyze(self, *words):
        return json.loads(self.run("analyzer", *words, "--format", "json").stdout)
