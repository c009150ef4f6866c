import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("LOCKSTEP_TEST_DATA", ""))
    if not (folder / "mlbench").is_dir():
        pytest.skip("LOCKSTEP_TEST_DATA does not name the folder of other tools' real results")
    return folder
