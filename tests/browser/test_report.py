import csv
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

from benchmarks.constructed import Constructed
from support.programs import ROOT, page_data, run, wait_until
from support.speech_job import SpeechJob

HOSTILE = "</script><img src=x onerror=document.title='hacked'>"
NAMES = "#runs tbody td:first-child"
MARKS = "[data-chart=leaderboard] .role-mark > path"
COLLISIONS = """
return [...document.querySelectorAll("figure svg")].flatMap((chart) => {
  const level = [...chart.querySelectorAll("text")].filter(
    (text) => text.textContent && text.getAttribute("opacity") !== "0" && Math.abs(text.getCTM().b) < 0.01);
  const boxes = level.map((text) => text.getBoundingClientRect());
  const meet = (a, b) =>
    Math.min(a.right, b.right) > Math.max(a.left, b.left) && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 2;
  const covering = level.filter((_, at) => boxes.slice(0, at).some((box) => meet(box, boxes[at])));
  return covering.map((text) => text.textContent);
});
"""
CUT_OFF = """
const sticksOut = (text) => text.getBoundingClientRect().right > text.closest("svg").getBoundingClientRect().right + 1;
return [...document.querySelectorAll(".role-legend-label text, .role-axis-label text")]
  .filter((text) => text.textContent.endsWith("…") || (text.closest(".role-legend") && sticksOut(text)))
  .map((text) => text.textContent);
"""
RUNS = {
    "alpha": {"workers": 1},
    "beta": {"workers": 2, "accuracies": (0.9,), "memory_mb": 100, "delays_s": {(1, "init"): 0.02}},
    "gamma": {"workers": 2, "config": {"backend": "mpi", "tags": ["owner=x"]}, "environment": {"cpu": "Other CPU"}},
    "=1+1": {"workers": 4, "config": {"aggregation.method": "fp16"}, "warnings": {"synthetic": HOSTILE}},
    HOSTILE: {"workers": 1, "family": "odd", "config": {"precision": "bf16", "model": "<b>odd"}},
}


def write_report(folder, *more):
    run("analyzer", "report", folder, *more, "--output", folder / "report.html")
    return folder / "report.html"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for number, (name, options) in enumerate(RUNS.items()):
        Constructed(**options | {"config": options.get("config", {}) | {"name": name}}).write(folder / str(number))
    return write_report(
        folder, ROOT / "tests/fixtures/format-1/collectives", "--where", "status=complete", "--title", HOSTILE
    )


@pytest.fixture(scope="module")
def suite_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    cases = [
        ("daily", date, backend, date != "2026-03-03" or backend == "gloo")
        for date in ("2026-03-01", "2026-03-02", "2026-03-03")
        for backend in ("gloo", "mpi")
    ]
    for suite, date, backend, passes in [*cases, ("monthly", "2026-03-01", "gloo", True)]:
        place = folder / suite / date / backend
        case = Constructed(
            2,
            noise=0,
            transfer_s=0.1 if backend == "gloo" else 0,
            config={"backend": backend},
            status="complete" if passes else "failed",
        )
        case.write(place)
        case.write_record(place, suite, date, backend, None if passes else "it broke")
    return write_report(folder)


def shown(page):
    names = page.texts(NAMES)
    assert len(page.texts(MARKS)) == len(set(names) & set(RUNS))
    return set(names) & set(RUNS)


def test_it_opens_on_findings_and_warnings_and_hostile_text_stays_text(page, report):
    page.open(report)
    assert any("rank 1 on node1" in line for line in page.texts("main li"))
    assert any(HOSTILE in line for line in page.texts(".warnings li"))
    assert page.texts("nav a") == ["Findings", "Scaling", "Training", "Workers", "Network", "Leaderboard"]
    page.find("#view-leaderboard").click()
    assert HOSTILE in page.texts(NAMES)
    assert (page.driver.title, page.find("img, main b")) == (HOSTILE, None)


@pytest.mark.parametrize(("view", "charts"), [("scaling", 6), ("training", 6), ("workers", 2), ("network", 3)])
def test_every_chart_draws_marks_and_clear_labels_in_both_themes_and_fits_a_phone(view, charts, page, report):
    page.open(report, f"view={view}&theme=light")
    assert len(page.texts("figure:has(.role-mark > *)")) == len(page.texts("figure")) == charts
    assert page.script(COLLISIONS) == []
    page.driver.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    )
    page.find("#theme").click()
    assert (
        page.script("return getComputedStyle(document.querySelector('figure svg')).backgroundColor")
        == "rgb(28, 34, 44)"
    )
    assert page.script("return document.documentElement.scrollWidth") <= 375
    assert page.script(CUT_OFF) == []
    assert page.script(COLLISIONS) == []


def test_a_calm_script_goes_by_its_name_and_its_step_times_have_axes(page, tmp_path):
    run("analyzer", "report", ROOT / "tests/fixtures/h100/recorded/1f1b", "--output", tmp_path / "report.html")
    page.open(tmp_path / "report.html", "view=workers")
    assert page.texts("[data-chart^=incidents] .role-axis-title") == ["Step", "Step time (ms)"]
    assert page_data(tmp_path / "report.html")["galleries"][0]["name"] == "on_gpu.py"


def test_the_workload_and_run_choosers(page, report):
    page.open(report, "view=workers")
    for name in page.texts("#choose-run option"):
        page.choose("#choose-run", name)
        assert len(page.texts("[data-chart^=ranks] .mark-rect.role-mark > path")) == 9 * (
            4 if "4 workers" in name else 2
        )
    page.open(report, "view=training")
    page.choose("#choose-workload", page.texts("#choose-workload option")[-1])
    assert len(page.texts("[data-chart=accuracy_by_epoch] .mark-symbol.role-mark > path")) == 1


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("machine", "Other CPU", {"gamma"}),
        ("backend", "mpi", {"gamma"}),
        ("precision", "bf16", {HOSTILE}),
        ("aggregation", "fp16", {"=1+1"}),
        ("workers", "2", {"beta", "gamma"}),
        ("family", "odd", {HOSTILE}),
        ("tags", "owner=x", {"gamma"}),
    ],
)
def test_each_filter_narrows_rows_and_marks_and_can_be_linked(key, value, expected, page, report):
    page.open(report, "view=leaderboard")
    assert shown(page) == set(RUNS)
    page.choose(f"#filter-{key}", value)
    assert shown(page) == expected
    page.open(report, page.driver.current_url.partition("#")[2])
    assert shown(page) == expected


def test_search_and_sliders_by_keyboard(page, report):
    page.open(report, "view=leaderboard")
    page.find("#search").send_keys("GAM mpi")
    assert shown(page) == {"gamma"}
    page.open(report, "view=leaderboard")
    page.find("#filter-accuracy").send_keys(Keys.PAGE_UP * 6)
    assert shown(page) == {"beta"}
    page.open(report, "view=leaderboard")
    page.find("#filter-memory").send_keys(Keys.ARROW_LEFT)
    assert shown(page) == {"beta"}


def test_sorting_columns_details_and_the_download(page, report, tmp_path):
    page.open(report, "view=leaderboard&search=made-up")
    page.find("#sort-workers").send_keys(Keys.ENTER)
    assert page.texts("#runs td:nth-child(4)") == ["1", "1", "2", "2", "4"]
    ActionChains(page.driver).send_keys(Keys.ENTER).perform()
    assert page.texts(NAMES)[0] == "=1+1"

    page.find("section summary").click()
    page.find("#column-machine").click()
    page.find("#column-model").click()
    assert {"Machine", "Model"} & set(page.texts("#runs th")) == {"Machine"}

    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.find("#download").click()
    wait_until(lambda: Path("leaderboard.csv").exists() and Path("leaderboard.csv").stat().st_size)
    rows = list(csv.DictReader(Path("leaderboard.csv").read_text().splitlines()))
    assert (len(rows), rows[0]["name"], rows[0]["workers"], "model" in rows[0]) == (5, "'=1+1", "4", False)

    page.find(f"{NAMES} button").click()
    assert {"aggregation.methodfp16", "cpuMade-up CPU"} <= set(page.texts("dialog[open] tr"))


def test_progress_follows_the_suite_date_and_baseline(page, suite_report):
    page.open(suite_report, "view=progress")
    assert page.texts("[data-stage=finished]") == ["finished1−1"]
    assert "it broke" in page.texts("section td")
    assert len(page.texts("[data-chart=parameters] .role-mark > path")) == 2
    page.choose("#choose-date", "2026-03-02")
    assert page.texts("[data-stage=finished]") == ["finished2no change"]
    assert page.texts("section:last-child td:last-child") == ["1.00", "2.00"]
    page.choose("#choose-baseline", "backend mpi")
    assert page.texts("section:last-child td:last-child") == ["1.00", "0.50"]
    page.choose("#choose-suite", "monthly")
    assert page.texts("[data-stage=finished]") == ["finished1"]


def test_the_warnings_on_a_speedup_and_a_missed_goal_reach_the_page(page, tmp_path):
    goal = {"train.target_accuracy": 40}
    Constructed(1, config=goal | {"threads": 2}, noise=0).write(tmp_path)
    Constructed(2, config=goal, accuracies=(0.3,), noise=0, transfer_s=0).write(tmp_path)
    page.open(write_report(tmp_path))
    findings = page.texts("main")[0]
    assert "works through samples 2.0 times as fast as one worker, but has no speedup" in findings
    assert "reached the goal of 40% after 6 s" in findings
    assert "1 of 2 finished runs missed the goal of 40%" in findings
    page.find("#view-scaling").click()
    assert "its baseline has 2, so the speedup is not from the workers alone" in page.texts(".warnings li")[0]
    assert page.find("[data-chart=efficiency]") is None


def test_the_training_loss_is_the_mean_of_stretches_of_steps(page, tmp_path):
    Constructed(2, steps=200, noise=0, transfer_s=0, accuracies=(0.4, 0.5)).write(tmp_path)
    page.open(write_report(tmp_path), "view=training")
    points = page.script(
        "return document.querySelector('[data-chart=train_loss_by_time] .role-mark > path').__data__.mark.items"
        ".map(({datum}) => [datum.epoch, datum.train_s, datum.loss])"
    )
    assert len(points) == 100
    assert points[0] == pytest.approx([0.02, 0.2, (2 + 2 / 1.02) / 2], rel=1e-6)
    assert points[-1][:2] == pytest.approx([2, 20], rel=1e-6)


def test_results_without_steps_are_ranked_and_drawn_by_their_time(page, tmp_path):
    for name, hours in (("a-slow", 2), ("b-quick", 1)):
        (tmp_path / f"{name}.tsv").write_text(f"epoch\thours\ttop1Accuracy\n1\t{hours / 2}\t80\n2\t{hours}\t95\n")
    page.open(write_report(tmp_path))
    assert "b-quick reached the goal of 94% soonest, after 1 h of training." in page.texts(".answer p")
    page.find("#view-leaderboard").click()
    assert (page.texts(NAMES), len(page.texts(MARKS))) == (["b-quick", "a-slow"], 2)


def test_a_gpu_is_set_against_a_cpu_and_the_other_kernels_are_named(page, tmp_path):
    for machine, slowdown, config in (("cpu", 4, {"kernels": "tuned"}), ("gpu", 1, {"device": "cuda"})):
        case = Constructed(1, noise=0, slowdown=slowdown, config=config, environment={machine: machine.upper()})
        case.write(tmp_path / machine)
        case.write_record(tmp_path / machine, "s", "2026-03-01", "c")
    page.open(write_report(tmp_path), "view=progress&baseline=machine CPU")
    cells = page.texts("section:last-child tbody tr:last-child td")
    assert (cells[1], cells[-1]) == ("GPU (stock kernels)", "4.00")
    page.find("#view-leaderboard").click()
    assert {"Kernels", "Device", "Batch"} & set(page.texts("#runs th")) == {"Kernels", "Device"}


def test_a_series_has_one_colour_in_every_chart(page, tmp_path):
    for backend, accuracies in (("gloo", (0.5,)), ("mpi", (0.4, 0.5))):
        for workers in (1, 2):
            Constructed(workers, accuracies=accuracies, config={"backend": backend}).write(tmp_path)
    colours = set()
    for view in ("scaling", "training"):
        page.open(write_report(tmp_path), f"view={view}")
        colours |= set(
            page.script(
                "return [...document.querySelectorAll('.mark-line.role-mark > path')]"
                ".filter((line) => line.__data__.datum.kind !== 'ideal')"
                ".map((line) => line.__data__.datum.series + line.getAttribute('stroke'))"
            )
        )
    assert colours == {"gloo#0072B2", "mpi#E69F00"}


def test_a_baseline_with_another_optimizer_is_flagged_beside_every_figure(page, tmp_path):
    Constructed(1, slowdown=10, config={"optimizer.name": "sgd"}).write(tmp_path)
    Constructed(2, config={"optimizer.name": "adam"}).write(tmp_path)
    page.open(write_report(tmp_path))
    figures = [line for line in page.texts(".answer p, .answer dd, main li") if "ideal scaling" in line]
    assert len(figures) == 2
    assert all("Its baseline differs in the setting optimizer.name" in line for line in figures)
    page.find("#view-scaling").click()
    for chart in ("scaling", "predictions", "lost_speedup"):
        assert "optimizer.name" in page.texts(f"[data-chart^={chart}]")[0]


def test_progress_names_a_case_whose_workload_changed(page, tmp_path):
    for date, batch in (("2026-03-01", 4096), ("2026-03-02", 128)):
        case = Constructed(1, config={"train.batch_size": batch})
        case.write(tmp_path / date)
        case.write_record(tmp_path / date, "s", date, "c")
    page.open(write_report(tmp_path), "view=progress")
    (warning,) = page.texts(".warnings li")
    assert "train.batch_size 128 against 4096" in warning


def test_runs_without_an_accuracy_are_shown_by_their_own_metric(page, tmp_path):
    for workers in (1, 2):
        SpeechJob(workers, goal=0.1).write(tmp_path)
    report = write_report(tmp_path)
    page.open(report, "view=leaderboard")
    headings = page.texts("#runs th")
    assert {"Word error rate", "Frames/s"} <= set(headings)
    assert "Accuracy" not in headings
    assert page.texts(f"#runs td:nth-child({headings.index('Word error rate') + 1})") == ["6.0%", "6.0%"]
    assert len(page.texts(MARKS)) == 2
    page.open(report, "view=training")
    assert page.texts("figcaption") == ["Test word error rate by epoch", "Test word error rate by time"]
