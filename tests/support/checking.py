"""Reads what lockstep-check leaves."""

import json
import tarfile
from pathlib import Path


def packed_files(folder):
    """The files of the one archive that must be all there is in the folder."""
    (path,) = Path(folder).iterdir()
    assert path.stat().st_size < 15_000_000
    with tarfile.open(path) as archive:
        return {member.name.partition("/")[2]: archive.extractfile(member).read() for member in archive}


def results_in(folder):
    return {result["name"]: result for result in json.loads(packed_files(folder)["results.json"])}
