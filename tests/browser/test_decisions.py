"""The four jobs that users bring, on measured runs: the decision is in the first five lines, and atop the page."""

import json
import os
import re
from pathlib import Path

import pytest

from support.nights import date_of
from support.programs import NETNS, ROOT, SMALL, flags, need_namespaces, run
from support.terminal import on_terminal

pytestmark = pytest.mark.timed

IN_FIRST_SCREEN = "return document.querySelector('.decision').getBoundingClientRect().bottom < 500"


def first_five_lines(*words, status=0):
    return " ".join(" ".join(on_terminal("analyzer", *words, status=status)[:5]).split())


def open_report(page, folder, *more):
    run("analyzer", "report", folder, *more, "--output", "report.html")
    page.open(Path("report.html").resolve())
    assert page.script(IN_FIRST_SCREEN)
    return page.texts(".decision")


@pytest.fixture(scope="module")
def slow_link(tmp_path_factory):
    """A small ResNet on two test hosts with a link of 10 Mbit/s, with and without fp16 aggregation."""
    need_namespaces()
    folder = tmp_path_factory.mktemp("slow link")
    sweep = ["lockstep-sweep", "--config", "resnet.yaml", "--workers", "1,2", "--repeats", 2, "--output", "sweep"]
    sweep += flags({"train.warmup_steps": 2, "data.synthetic_train_samples": 80})
    sweep += ["--vary", "aggregation.method=allreduce,fp16", "--launcher", f"{NETNS} launch {{n}}"]
    run(NETNS, "--hosts", 2, "--rate", "10mbit", *sweep, cwd=folder)
    run("analyzer", "report", "sweep", cwd=folder)
    return folder


@pytest.mark.exhaustive
def test_which_setting(slow_link, page):
    decision = r"With 2 workers, choose fp16 aggregation: it is (1\.[3-9]|2\.\d) times as fast as plain all-reduce"
    assert re.match(decision, first_five_lines("choose", slow_link / "sweep"))
    assert re.match(decision, first_five_lines("choose", slow_link / "sweep", "--where", "workers=2"))
    page.open(slow_link / "report.html")
    assert page.script(IN_FIRST_SCREEN)
    assert re.match(decision, page.texts(".decision")[0])


def test_why_was_scaling_lost(slow_link, page):
    decision = r"preact8 with 2 workers on 2 hosts( \(allreduce\))? loses \d\d% of its time, mostly to network trans"
    assert re.match(decision, first_five_lines("explain", slow_link / "sweep"))
    assert "times slower than one worker" in first_five_lines("speedup", slow_link / "sweep")
    assert re.match(decision, open_report(page, slow_link / "sweep", "--where", "aggregation=allreduce")[0])
    advice = re.findall(r"Try [^.;]*", run("analyzer", "explain", slow_link / "sweep").stdout + page.texts("main")[0])
    assert advice
    assert [sentence for sentence in advice if "fp16" in sentence] == []
    assert "These runs measured fp16 aggregation to be" in page.texts(".answer")[0]


def test_is_this_cluster_good(page):
    need_namespaces()
    small = ["--set", "collectives.link_mb=1", "--set", "collectives.max_elements=100"]
    small += ["--set", "collectives.link_s=0.2", "--set", "collectives.soak_s=2"]
    test = [NETNS, "launch", 3, "harness", "--config", "acceptance.yaml", *small]
    network = [NETNS, "--hosts", 3, "--rate", "200mbit", "--throttle", "2=40mbit"]
    run(*network, *test, "--output", "cluster")
    # The machine's noise may fail a worker, so what must pass has none.
    run(*network, *test, "--set", "collectives.compute=false", "--output", "network")

    said = first_five_lines("links", "cluster", "--min-gbps", 0.06, status=3)
    assert said.startswith("FAIL: 2 of 3 links are below the required 0.06 Gbit/s")
    assert "Every slow link has host2 at one end" in said
    assert first_five_lines("links", "network", "--min-gbps", 0.02).startswith("PASS: ")
    assert first_five_lines("links", "cluster", "--min-gbps", 0.02, "--max-latency-us", 0.1, status=3).startswith(
        "FAIL: the latency is above 0.1 µs on 3 pairs"
    )
    assert first_five_lines("links", "cluster", "--min-gbps", 0.02, "--min-gflops", 1e6, status=3).startswith(
        "FAIL: the compute of 3 workers is below"
    )

    assert open_report(page, "network", "--min-gbps", 0.02)[0].startswith("PASS: ")
    assert "slow" not in page.texts(".answer svg text")
    assert open_report(page, "cluster", "--min-gbps", 0.06)[0].startswith("FAIL: 2 of 3 links")
    required, date, hosts, tested, drain = page.texts(".facts dd")
    assert (required, hosts) == ("at least 0.06 Gbit/s on every link", "host0, host1, host2")
    assert "2" in drain
    assert tested.startswith("3 links, 3 workers")
    assert [title.split()[-1] for title in page.texts(".evidence h3")] == [
        "expected",
        "tested",
        "Inventory",
        "expected",
    ]
    assert {"link", "bf16 product", "card rate", "MTU", "0.04"} <= set(page.texts(".evidence td"))
    assert re.fullmatch(r"20\d\d-\d\d-\d\d \d\d:\d\d UTC", date)
    assert page.texts(".answer svg text").count("slow") == 4

    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    shown = [
        page.find(selector).is_displayed() for selector in ("nav", "#theme", ".decision", ".answer svg", ".evidence")
    ]
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert shown == [False, False, True, True, True]


def test_did_last_night_get_slower(page):
    guide = (ROOT / "docs/nightly.md").read_text()
    Path("nightly.sh").write_text(re.search(r"```sh\n(#!/usr/bin/env bash.*?)```", guide, re.DOTALL)[1])
    gated, statuses = os.environ | {"GATE": "25"}, []
    # A wait sets the pace of every step, so that the machine's noise cannot decide the verdict.
    for day, delay_ms in enumerate((60, 60, 60, 190), 1):
        paced = {"model": "mlp", "inject.phase": "backprop", "inject.delay_ms": delay_ms}
        Path("nightly.yaml").write_text(json.dumps({"set": SMALL, "cases": [{"name": "mlp", "set": paced}]}))
        done = run("bash", "nightly.sh", "nightly.yaml", "nightly", date_of(day), status=None, env=gated)
        statuses.append(done.returncode)
    assert statuses == [0, 0, 0, 3], "the first night has no baseline, and the second cannot tell"
    assert "Verdict: regression" in Path("verdict.md").read_text()

    said = first_five_lines("history", "nightly")
    assert said.startswith(f"Verdict for {date_of(4)}: regression in 1 of 1 case")
    assert re.search(r"mlp x1: a step takes [23]\.\d times as long, most of it in backprop", said)
    assert re.search(r"^mlp .* ! [\d.]+$", run("analyzer", "history", "nightly").stdout, re.MULTILINE)
    gate = ["compare", f"nightly/{date_of(4)}", "--baseline", "nightly", "--gate", 5]
    assert first_five_lines(*gate, status=3).startswith("Verdict: regression")
    assert "regression" not in first_five_lines("history", "nightly", "--date", date_of(3), "--gate", 50)

    assert open_report(page, "nightly")[0].startswith(f"Verdict for {date_of(4)}: regression")
    page.find("#view-progress").click()
    assert page.texts(".decision")[0].startswith(f"Verdict for {date_of(4)}: regression")
    marks = "return [...document.querySelectorAll('[data-chart=trend] .mark-symbol.role-mark > path')]"
    assert [date_of(4), "slower"] in page.script(f"{marks}.map(({{__data__: {{datum}}}}) => [datum.date, datum.mark])")
