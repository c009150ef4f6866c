import math
import os
import random
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest

# .ci/run sets it. There, a test that cannot run has failed.
SKIPS_FAIL = bool(os.environ.get("LOCKSTEP_TEST_NO_SKIPS"))


def pytest_addoption(parser):
    parser.addoption(
        "--sample", action="store_true", help="run a fixed sixth of each test's cases, and no exhaustive one"
    )


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["LOCKSTEP_KEEP_DISTURBED"] = "1"  # Tests run beside each other.


def sample_of(items):
    cases = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("exhaustive"):
            cases[item.path, item.originalname].append(item)
    for (path, name), group in cases.items():
        is_quick = path.parent.name in ("analyzer", "scripts", "manual")  # These launch no ranks.
        yield from group if is_quick else random.Random(name).sample(group, math.ceil(len(group) / 6))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("sample"):
        kept = set(sample_of(items))
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def failed_if_skipped(report):
    if SKIPS_FAIL and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped under LOCKSTEP_TEST_NO_SKIPS. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return failed_if_skipped((yield))


def pytest_collection_finish():
    # Beside a build, OpenMP's threads spin for each other, and a reference in PyTorch takes far longer.
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def minding_disturbance(monkeypatch):
    monkeypatch.delenv("LOCKSTEP_KEEP_DISTURBED")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("LOCKSTEP_TEST_DATA", ""))
    if not (folder / "mlbench").is_dir():
        pytest.skip("LOCKSTEP_TEST_DATA does not name the folder of other tools' real results")
    return folder
