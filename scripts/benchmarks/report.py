"""The size and speed of a large report."""

import itertools
import shutil
import time
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

from .common import output_of, print_table, say, spread
from .constructed import Constructed

ATTEMPTS = 5
VIEWS = ("findings", "scaling", "training", "workers", "leaderboard", "progress")


def write_suite(folder: Path) -> None:
    """Five dates of ten models, two back ends and five worker counts."""
    cases = itertools.product(range(5), range(10), ("gloo", "mpi"), (1, 2, 4, 8, 16))
    for seed, (day, model, backend, workers) in enumerate(cases):
        date, name = f"2026-03-0{day + 1}", f"net{model}-{backend}-{workers}"
        failed = seed % 29 == 28
        case = Constructed(
            workers,
            steps=120,
            seed=seed,
            slowdown=1 + model,
            transfer_s=(0.01 if backend == "gloo" else 0.004) * workers**0.5,
            delays_s={(1, "batch_load"): 0.02} if (model, workers) == (0, 16) else {},
            accuracies=tuple(0.4 + 0.03 * model + 0.05 * epoch - 0.002 * workers for epoch in range(3)),
            unix_s=1.8e9 + 86_400 * day + seed,
            parameters=200_000 * 2**model,
            memory_mb=200 + 60 * model,
            family=f"family{model % 3}",
            config={"name": name, "model": f"net{model}", "backend": backend},
            status="failed" if failed else "complete",
        )
        case.write(folder / date / name)
        case.write_record(folder / date / name, "nightly", date, name, "a made-up failure" if failed else None)


def seconds_to_draw(browser: webdriver.Chrome, address: str) -> float:
    browser.get("about:blank")
    began = time.perf_counter()
    browser.get(address)
    WebDriverWait(browser, 60, 0.02).until_not(lambda page: page.find_elements(By.CSS_SELECTOR, "[aria-busy]"))
    return time.perf_counter() - began


def run(folder: Path) -> None:
    """the report of 500 constructed runs: its size, and the time until headless Chromium has drawn each view"""
    driver = shutil.which("chromedriver")
    if not driver:
        raise SystemExit("this trial needs Chromium and its chromedriver")
    write_suite(folder / "runs")
    page = folder.resolve() / "report.html"
    began = time.perf_counter()
    output_of(["analyzer", "report", folder / "runs", "--output", page])
    say(f"{page.stat().st_size / 1e6:.1f} MB, written in {time.perf_counter() - began:.1f} s\n")
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--window-size=1300,900", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        rounds = [[seconds_to_draw(browser, f"{page.as_uri()}#view={view}") for view in VIEWS] for _ in range(ATTEMPTS)]
    print_table(["view", "seconds"], [[view, spread(times)] for view, *times in zip(VIEWS, *rounds, strict=True)])
