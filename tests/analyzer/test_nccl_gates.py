"""`links` and `compare --gate` on made-up logs of nccl-tests, with planted faults."""

import gzip
import itertools
import random
from pathlib import Path

import pytest

from support.nccl_logs import Log, write
from support.programs import analyze, run

PAIRS = list(itertools.combinations("abcdef", 2))


def survey(folder="pairs", rates=None, path="{folder}/{a}-{b}.log", seed=0):
    """Every pair of six hosts, at about 20 GB/s but for those in `rates`."""
    noise = random.Random(seed)
    for a, b in PAIRS:
        rate = (rates or {}).get(a + b, 20) * noise.gauss(1, 0.005)
        write(path.format(folder=folder, a=a, b=b), Log("sendrecv", (b, a), rate).text())
    return folder


def slow_pairs(*words, status):
    return [row["host_a"] + row["host_b"] for row in analyze("links", *words, status=status) if row["slow"]]


@pytest.mark.parametrize("path", ["{folder}/{a}-{b}.log", "{folder}/{a}-{b}/stdout", "{folder}/{a}/{b}.log"])
def test_a_link_a_quarter_slower_than_steady_peers_is_named_however_the_logs_lie(path):
    assert slow_pairs(survey(rates={"ef": 15, "ab": 18.5}, path=path), status=3) == ["ef"]


def test_the_host_of_all_slow_links_is_named():
    text = run("analyzer", "links", survey(rates={a + b: 12 for a, b in PAIRS if "c" in (a, b)}), status=3).stdout
    assert "Every slow link has c at one end" in text


def test_two_surveys_of_one_cluster_are_judged_apart():
    survey("all/before", rates={a + b: 8 for a, b in PAIRS})
    survey("all/after")
    assert [row["slow"] for row in analyze("links", "all")] == [False] * 30


def cut_after(log, size):
    return log.text()[: log.text().index(f"{4 * size:12}")]


def test_a_log_that_stopped_early_is_held_to_what_its_peers_had_reached():
    survey()
    write("pairs/a-b.log", cut_after(Log("sendrecv", "ab"), 2**20))
    row = analyze("links", "pairs", status=4)[0]
    assert (row["gbps"], row["slow"], row["status"]) == (None, None, "incomplete")
    assert slow_pairs("pairs", "--min-gbps", 150, status=4) == []
    write("pairs/a-b.log", cut_after(Log("sendrecv", "ab", rate=5), 2**20))
    assert slow_pairs("pairs", status=3) == ["ab"]
    write("pairs/a-b.log", Log("sendrecv", "ab", sizes=Log().sizes[:7]).text())
    assert slow_pairs("pairs", status=4) == []


def test_wrong_values_fail_a_link_that_is_fast():
    survey()
    write("pairs/a-b.log", Log("sendrecv", "ab", wrong=1).text())
    assert "wrong values on 1 pair: a and b" in run("analyzer", "links", "pairs", status=3).stdout


def test_what_links_could_not_judge_is_said():
    write("few/1.log", Log(hosts="ab").text())
    write("few/2.log", Log(hosts="cd").text())
    write("few/3.log", Log(hosts="abcd").text())
    assert "no log of 4 of the 6 pairs" in run("analyzer", "links", "few", status=4).stdout
    for alone in ("few/1.log", "few/3.log"):
        assert "no rating and no peer" in run("analyzer", "links", alone, status=4).stdout
        run("analyzer", "links", alone, "--min-gbps", 150)
        run("analyzer", "links", alone, "--min-gbps", 250, status=3)


def launches(folder, count, slowdown=lambda size: 1.0, noise=0.005):
    """Each launch has hosts of its own, as under a scheduler."""
    draw = random.Random(folder)
    for number in range(count):
        level = draw.gauss(1, noise)
        hosts = [f"{folder}{number}-{host}" for host in range(4)]
        log = Log(hosts=hosts, slowdown=lambda size, level=level: level * draw.gauss(1, 0.003) * slowdown(size))
        write(f"{folder}/{number}.log", log.text())
    return folder


def gate(target, baseline, status):
    return analyze("compare", target, "--baseline", baseline, "--gate", 5, status=status)


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (1, 5), (4, 4)])
def test_the_gate_finds_a_slowdown_of_latency_or_of_bandwidth_alone(ours, theirs):
    baseline = launches("old", theirs)
    assert gate(launches("same", ours), baseline, 0)["cases"][0]["launches"] == ours
    for name, applies in {"small": lambda size: size < 2**16, "large": lambda size: size >= 2**24}.items():
        target = launches(name, ours, lambda size, applies=applies: 1.15 if applies(size) else 1)
        verdict = gate(target, baseline, 3)["gate"]
        assert verdict["change"] == pytest.approx(0.15, abs=0.02)
        assert ("256 to 16384 bytes" if name == "small" else "16777216 to 1073741824 bytes") in verdict["reason"]


def test_the_gate_says_what_it_cannot_tell():
    assert "vary too much" in gate(launches("new", 3, noise=0.1), launches("old", 3, noise=0.1), 4)["gate"]["reason"]
    said = run("analyzer", "compare", "new/0.log", "--baseline", "old/0.log", "--gate", 90).stdout
    assert "leaves out that between launches" in said
    other = write("other.log", Log("all_gather").text())
    assert "in common" in gate(other, "old", 4)["gate"]["reason"]


def test_a_target_without_the_large_sizes_does_not_pass():
    small = write("small.log", Log(sizes=Log().sizes[:3]).text())
    assert "none of the baseline's sizes from 65536" in gate(small, launches("old", 1), 4)["gate"]["reason"]


def test_a_compressed_log_is_named():
    Path(survey(), "a-z.log.gz").write_bytes(gzip.compress(Log("sendrecv", "az").text().encode()))
    assert "a-z.log.gz: is a compressed log" in run("analyzer", "links", "pairs", status=4).stderr


def test_a_faulty_target_fails_the_gate():
    baseline = write("old.log", Log(rate=19.9).text())
    assert "wrong values" in gate(write("wrong.log", Log(wrong=1).text()), baseline, 3)["gate"]["reason"]
    assert "cut short" in gate(write("cut.log", cut_after(Log(), 2**20)), baseline, 3)["gate"]["reason"]


def test_one_pair_that_slowed_down_fails_the_gate():
    survey("old")
    gate(survey("same", seed=1), "old", 0)
    assert "on b and d, unlike" in gate(survey("new", {"bd": 15}, seed=2), "old", 3)["gate"]["reason"]


def test_compare_lists_each_size():
    target, baseline = Log(rate=10), Log()
    changes = analyze("compare", write("new.log", target.text()), "--baseline", write("old.log", baseline.text()))
    rows = {row["measurement"]: row for row in changes["measurements"]["increased"] if row["stat"] == "mean"}
    assert rows[f"all_reduce fp32 {2**30} B"]["relative_change"] == pytest.approx(1, abs=0.001)
    assert changes["cases"][0]["baseline_peak_busbw"] == pytest.approx(30, abs=0.02)
