"""Reading the output of nccl-tests: other people's real logs, and made-up ones for what those lack."""

import re
import tarfile
from pathlib import Path

import pytest

from support.nccl_logs import PROGRAMS, Log, write
from support.programs import analyze, page_data, run


@pytest.fixture(scope="module")
def logs(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nccl-tests")
    for archive in (real_data / "nccl-tests").glob("*.tar.xz"):
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
    (folder / "old-format").symlink_to(real_data / "nccl-tests/old-format")
    return folder


def printed_rows(log):
    """The size and the three figures out of place, as text, of each row that moved bytes."""
    rows = [
        line.split(": ")[-1].split() for line in log.read_text().splitlines() if re.search(" (float|double) ", line)
    ]
    return [(int(row[0]), *row[-8:-5]) for row in rows if row[0] != "0"]


def assert_same_figures(rows, log):
    assert [row["bytes"] for row in rows] == list(log.sizes)
    for row in rows:
        figures = (row["time_us"], row["algbw"], row["busbw"])
        assert figures == pytest.approx(log.figures(row["bytes"]), rel=1e-3)


@pytest.mark.parametrize("name", ["old-format", "pairs-10-hosts", "pairs-17-hosts", "up-to-2048-gpus"])
def test_every_row_agrees_with_its_log(logs, name):
    by_log = {}
    for row in analyze("collectives", logs / name, "--strict"):
        by_log.setdefault(row["run"], []).append(row)
    files = [path for path in (logs / name).rglob("*") if path.is_file()]
    assert len(files) >= 6
    for path in files:
        rows = by_log.get(str(path), [])
        assert not any(re.search("inconsistent|damaged", row["warnings"] or "") for row in rows)
        for row, (size, time_us, algbw, busbw) in zip(rows, printed_rows(path), strict=True):
            assert row["bytes"] == size
            if "e" in time_us:
                assert f"{row['time_us']:.1e}" == time_us
            else:
                assert row["time_us"] == pytest.approx(float(time_us))
            for ours, theirs in ((row["algbw"], float(algbw)), (row["busbw"], float(busbw))):
                assert abs(ours - theirs) <= 0.0076 + 5e-4 * theirs, (path, size)


def test_old_logs_tell_their_operation_without_their_names(logs):
    expected = {"allreduce": "all_reduce", "reducescatter": "reduce_scatter", "reduce": "reduce"}
    for theirs, ours in (expected | {"broadcast": "broadcast"}).items():
        write("x.log", (logs / f"old-format/nccl_{theirs}.log").read_text())
        assert {(row["op"], row["workers"]) for row in analyze("collectives", "x.log")} == {(ours, 8)}


def test_an_operation_that_cannot_be_told_is_asked_for(logs):
    write("x.log", (logs / "old-format/nccl_allgather.log").read_text())
    assert re.search("all_gather or all_to_all.*--op", run("analyzer", "collectives", "x.log", status=2).stderr)
    assert {row["op"] for row in analyze("collectives", "x.log", "--op", "allgather")} == {"all_gather"}
    assert "but not all_reduce" in run("analyzer", "collectives", "x.log", "--op", "all_reduce", status=2).stderr
    assert "all_gather" in run("analyzer", "collectives", "x.log", "--op", "all_gahter", status=2).stderr


def test_the_real_logs_with_wrong_values_are_flagged(logs):
    folder = logs / "up-to-2048-gpus"
    failed = {str(path) for path in folder.rglob("*.out") if "FAILED" in path.read_text()}
    assert len(failed) == 8
    assert {row["path"] for row in analyze("runs", folder) if "wrong_values" in (row["warnings"] or "")} == failed
    assert "Take care: runs here had wrong values" in run("analyzer", "collectives", folder).stdout.split("\n\n")[0]


def test_links_names_the_eight_slow_pairs_of_17_hosts_and_none_of_10(logs, real_data):
    expected = (real_data / "nccl-tests/slow-pairs.expected.json").read_text()
    slow = set(re.findall(r'\["(\S+)", "(\S+)"\]', expected))
    assert len(slow) == 8
    for folders, pairs in ((["pairs-17-hosts"], 136), (["pairs-17-hosts", "pairs-10-hosts"], 181)):
        rows = analyze("links", *(logs / folder for folder in folders), status=3)
        assert len(rows) == pairs
        assert {(row["host_a"], row["host_b"]) for row in rows if row["slow"]} == slow
    unfinished = {(row["host_a"][-3:], row["host_b"][-3:]): row for row in rows if row["status"] != "complete"}
    assert {pair: (row["status"], row["gbps"] is None) for pair, row in unfinished.items()} == {
        ("002", "008"): ("incomplete", False),
        ("003", "008"): ("incomplete", False),
        ("008", "009"): ("incomplete", False),
        ("005", "016"): ("failed", True),
        ("007", "016"): ("failed", True),
    }
    said = run("analyzer", "links", logs / "pairs-17-hosts", status=3).stdout
    assert "Of those logs, cnode2-008 is in 3; cnode2-016 is in 2." in said
    assert "Run the missing sendrecv on cnode2-002 and cnode2-008;" in said
    assert [row["slow"] for row in analyze("links", logs / "pairs-10-hosts")] == [False] * 45
    assert all(row["slow"] for row in analyze("links", logs / "pairs-10-hosts", "--min-gbps", 400, status=3))


def test_two_real_launches_of_one_job_are_not_taken_for_a_regression(logs):
    old, new = (logs / "up-to-2048-gpus" / plugin for plugin in ("plugin-1.9.2", "plugin-1.13.0"))
    for target, baseline in ((old, new), (new, old)):
        cases = analyze("compare", target, "--baseline", baseline, "--gate", 5, status=3)["cases"]
        assert len(cases) == 10
        assert ["wrong values" in case["reason"] for case in cases if case["verdict"] == "regression"] == [True] * 4


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("hosts", ["ab", "aaaabbbb"])
def test_each_operation_is_told_by_its_name_or_its_columns(program, hosts):
    ours = program.replace("alltoall", "all_to_all")
    log = Log(program, hosts)
    write("all/named.log", log.text())
    write("all/written.json", log.json(gpus_per_process=len(hosts) // 2))
    log.named = False
    write("all/unnamed.log", log.text())
    rooted_parts = program in ("gather", "scatter")
    if rooted_parts:
        assert "gather or scatter" in run("analyzer", "collectives", "all/unnamed.log", status=2).stderr
    for path in Path("all").iterdir():
        rows = analyze("collectives", path, *(["--op", program] if rooted_parts else []))
        assert {(row["op"], row["workers"], row["warnings"]) for row in rows} == {(ours, len(hosts), None)}
        assert_same_figures(rows, log)


def test_a_command_in_the_log_names_the_test_after_it():
    tests = [f"+ srun ./build/{name}_perf -b 8\n" + Log(name, named=False).text() for name in ("scatter", "gather")]
    rows = analyze("collectives", write("job.out", "".join(tests)))
    assert {row["op"] for row in rows} == {"gather", "scatter"}


def with_prefix(prefix, text):
    return "".join(prefix.format(number % 60) + line for number, line in enumerate(text.splitlines(True)))


INFO = "a:77:78 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P\n"
UNTIDY = {
    "srun": lambda text: with_prefix("  0: ", text),
    "open mpi": lambda text: with_prefix("[1,0]<stdout>:", text),
    "open mpi within rows": lambda text: with_prefix("[1,0]<stdout>:", text).replace(" -1", " -1[1,0]<stdout>:"),
    "mpich": lambda text: with_prefix("[0] ", text),
    "timestamps": lambda text: with_prefix("2026-03-01T10:00:{:02}.5Z stdout F ", text),
    "colours": lambda text: with_prefix("\x1b[36m(head, pid=12)\x1b[0m ", text),
    "no-break spaces": lambda text: text.replace("  ", " \u00a0"),
    "no hashes": lambda text: re.sub("(?m)^#", "", text),
    "debug output within rows": lambda text: text.replace(" -1", " -1" + INFO + INFO),
    "the same under srun": lambda text: with_prefix("0: ", text.replace(" -1", " -1" + INFO)),
    "a long preamble": lambda text: "cpu-bind=MASK - node, task 0: mask set\n" * 20_000 + text,
    "more columns": lambda text: re.sub(
        r"(?m)^( +\d+ .*) 0(  .*) 0$", r"\1 0 7.5\2 0 7.5 2026-03-01 10:00:00", text
    ).replace("#wrong time algbw busbw #wrong", "#wrong i_max time algbw busbw #wrong i_max timestamp"),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_logs_read_as_clean_ones(kind):
    log = Log(named=False)
    assert UNTIDY[kind](log.text()) != log.text()
    rows = analyze("collectives", write("job.out", UNTIDY[kind](log.text())))
    assert {(row["op"], row["workers"], row["warnings"]) for row in rows} == {("all_reduce", 4, None)}
    assert_same_figures(rows, log)


def test_tests_that_ran_side_by_side_are_told_apart_by_their_labels():
    tests = {"a": Log(hosts="aa", rate=10), "b": Log(hosts="bbbb", rate=30)}
    lines = [with_prefix(f"{host}: ", log.text()).splitlines(True) for host, log in tests.items()]
    mixed = sorted((number, line) for own in lines for number, line in enumerate(own))
    rows = analyze("collectives", write("pdsh.log", "".join(line for _, line in mixed)))
    for log in tests.values():
        assert_same_figures([row for row in rows if row["workers"] == len(log.hosts)], log)


def test_split_communicators_count_their_own_ranks():
    log = Log(hosts="aaaabbbb", groups=4, named=False)
    rows = analyze("collectives", write("split.log", log.text()))
    assert {(row["op"], row["workers"]) for row in rows} == {("all_reduce", 2)}
    assert_same_figures(rows, log)


@pytest.mark.parametrize("program", ["all_reduce", "reduce_scatter"])
@pytest.mark.parametrize("left_out", [r".*Rank.*\n", r".*Rank +([2-9]|1\d) .*\n"])
def test_an_excerpt_shows_its_ranks_by_its_columns(program, left_out):
    log = Log(program, "a" * 8 + "b" * 8, named=False)
    rows = analyze("collectives", write("excerpt.txt", re.sub(left_out, "", log.text())))
    assert {(row["op"], row["workers"], row["warnings"]) for row in rows} == {(program, 16, "missing_ranks")}
    assert_same_figures(rows, log)


def test_cpu_time_is_not_taken_for_the_collectives():
    log = Log(sizes=[2**8, 2**28])
    text = re.sub(r"-1 +\S+", "-1 3.00", log.text()).replace(" time ", " cputime ")
    (row,) = analyze("collectives", write("cpu.log", text))
    assert row["time_us"] == pytest.approx(log.figures(2**28)[0], rel=1e-3)
    assert row["warnings"] == "untimed_rows"


def test_a_log_that_is_cut_short_keeps_only_whole_figures():
    log = Log()
    last_row = log.text().index(f"{log.sizes[-1]:12}")
    for length in range(last_row, log.text().index("# Out")):
        write(f"cut/{length}.log", log.text()[:length])
    rows = analyze("collectives", "cut")
    assert {row["status"] for row in rows} == {"incomplete"}
    assert {row["bytes"] for row in rows} == set(log.sizes)
    assert all(row["busbw"] == pytest.approx(log.figures(row["bytes"])[2], rel=1e-3) for row in rows)
    said = run("analyzer", "collectives", f"cut/{last_row}.log").stdout
    assert f"the log of all_reduce is cut short after {log.sizes[-2]} bytes" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (Log().json()[:900], "is cut short"),
        (Log().json()[:120], "is cut short"),
        (re.sub(r"Rank +\d", "Rank  0", Log().text()), "MPI=1"),
        (re.sub(r".*Rank.*\n", "", Log("broadcast").text()), "does not list its ranks"),
        (Log().text().replace("Rank  3", "Rank 70000"), "limit of 65536"),
        ("# Collective test starting: reduce_perf\n" * 10_001, "more than 10000 tests"),
    ],
    ids=["cut json", "json cut early", "no mpi", "no ranks", "too many ranks", "too many tests"],
)
def test_an_unusable_log_is_refused_with_its_cause(text, message):
    said = run("analyzer", "collectives", write("bad.log", text), status=2).stderr
    assert "bad.log" in said
    assert message in said


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (Log(wrong=3).text(), "wrong_values"),
        (Log(wrong=3).json(), "wrong_values"),
        (Log().text().replace("0 OK", "2 FAILED"), "wrong_values"),
        (re.sub(r"(?m)^( +1073741824 .*? -1) +\S+", r"\1 999.0", Log().text()), "inconsistent"),
        (re.sub(r"(?m)^( +1073741824 .*? -1) +\S+", r"\1 ???", Log().text()), "damaged_rows"),
        (Log(hosts="a").text(), "one_rank"),
    ],
    ids=["wrong", "wrong json", "failed check", "inconsistent", "damaged", "one rank"],
)
def test_a_doubtful_log_is_flagged(text, warning):
    assert {row["warnings"] for row in analyze("collectives", write("job.out", text))} == {warning}


def test_only_nccls_variables_reach_the_report():
    run("analyzer", "report", write("out.json", Log().json()), "--output", "report.html")
    assert page_data("report.html")["runs"][0]["environment"] == {"nccl_version": "22807", "NCCL_ALGO": "Ring"}
