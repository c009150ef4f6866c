"""Under the usual training libraries, an evaluation is no part of a step."""

import pytest

from jobs.launching import HERE, python, recorder
from support.programs import analyze, run

pytestmark = pytest.mark.parametrize("library", ["trainer", "lightning", "accelerate"])
EVALUATION_S = 10 * 0.05


def test_a_recorded_job(library):
    python(*recorder(), HERE / "evaluating.py", library)
    (row,) = analyze("runs", "out")
    assert row["samples"] == 12 * 4
    assert row["evaluation_s"] >= 3 * EVALUATION_S
    assert not row["warnings"]
    assert "evaluations have no score" in run("analyzer", "epochs", "out").stdout


def test_a_traced_job(library):
    python(HERE / "evaluating.py", library, "trace.json")
    (row,) = analyze("runs", "trace.json")
    assert "evaluation" in row["warnings"].split()
    assert row["step_s"] < 2 * EVALUATION_S / 11  # The least that it would be with the two that were traced.
