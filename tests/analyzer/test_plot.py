import os
from pathlib import Path
from xml.etree import ElementTree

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


def texts(folder, *more):
    """The texts of each figure."""
    run("analyzer", "plot", folder, *more, "--format", "svg", "--output", f"{folder}-figures")
    return {
        path.stem: [
            each.text for each in ElementTree.parse(path).iter() if each.tag.endswith(("text", "tspan")) and each.text
        ]
        for path in Path(f"{folder}-figures").iterdir()
    }


def test_a_speedup_figure_says_what_it_divides_and_what_is_amiss():
    goal = {"train.target_accuracy": 40}
    Constructed(1, config=goal | {"threads": 2}).write(Path("a"))
    Constructed(2, config=goal).write(Path("a"))
    Constructed(4, config=goal, accuracies=(0.3,)).write(Path("a"))
    assert {
        "resnet20, constructed",
        "In time to the goal.",
        "Left out for a missed goal: 1 case.",
        "Not from the workers alone: a baseline differs in threads.",
    } <= set(texts("a", "--mlbench")["total_speedups"])


def test_a_segment_too_thin_for_its_label_has_it_above_the_bar():
    Constructed(1, steps=1600, noise=0).write(Path("a"))
    Constructed(16, steps=100, noise=0, transfer_s=0).write(Path("a"))
    labels = [text for text in texts("a", "--mlbench")["step_shares_GLOO"] if text.endswith("%")]
    assert sorted(labels) == ["30%", "4%", "60%", "60%", "fwd_pass 30%", "opt_step 4%"]


def test_figures_of_one_run_are_of_the_repeat_with_the_middle_time():
    Constructed(1, noise=0).write(Path("a"))
    for seed, slowdown in enumerate((3, 2, 1)):
        Constructed(2, seed=seed, noise=0, transfer_s=0, slowdown=slowdown, unix_s=seed).write(Path(f"a/{seed}"))
    (waterfall,) = (lines for name, lines in texts("a").items() if name.startswith("lost_speedup"))
    assert {"6 s", "12 s"} <= set(waterfall)


def test_one_worker_count_on_different_numbers_of_hosts_makes_different_lines():
    Constructed(1).write(Path("a"))
    Constructed(2).write(Path("a/apart"))
    Constructed(2, hosts=1).write(Path("a/together"))
    assert {"gloo on 1 host", "gloo on 2 hosts"} <= set(texts("a", "--mlbench")["total_speedups"])


def test_learning_curves_are_of_the_first_repeat_whatever_its_time():
    for seed, (slowdown, accuracy) in enumerate(((3, 0.2), (2, 0.9), (1, 0.9))):
        accuracies = (accuracy - 0.1, accuracy)
        Constructed(1, seed=seed, slowdown=slowdown, accuracies=accuracies, unix_s=seed).write(Path(f"a/{seed}"))
    assert {"10%", "20%"} <= set(texts("a")["accuracy_by_epoch"])
