import os
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.constructed import Constructed
from support.programs import run


@pytest.fixture(autouse=True)
def _runs(_in_a_scratch_folder):
    for workers in (1, 2):
        Constructed(workers).write(Path("runs"))


def test_mlbenchs_figures_under_their_names_at_300_dpi():
    run("analyzer", "plot", "runs", "--mlbench")
    names = {"step_times", "step_shares_GLOO", "losses_GLOO", "total_speedups", "compute_speedups"}
    assert {path.name for path in Path("graphs").iterdir()} == {f"{name}.png" for name in names}
    assert Image.open("graphs/step_times.png").info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_svg_holds_the_tables_figures_and_ours_are_beside_them():
    run("analyzer", "plot", "runs", "--format", "svg", "--output", "figures")
    assert ">2.00</text>" in Path("figures/compute_speedups.svg").read_text()
    assert {"scaling.svg", "phase_shares.svg", "accuracy_by_time.svg"} <= {
        path.name for path in Path("figures").iterdir()
    }


def test_without_the_renderer_it_says_how_to_get_it():
    without = os.environ | {"LOCKSTEP_PYTHON": "no-such-python"}
    assert "pip install vl-convert-python" in run("analyzer", "plot", "runs", env=without, status=1).stderr
    run("analyzer", "report", "runs", env=without)
