"""What logs of nccl-tests prove of a cluster, and what they do not."""

import itertools
import re
import tarfile
from pathlib import Path

import pytest

from support.nccl_logs import Log, write
from support.programs import analyze, run

HOSTS = [f"node-{number}" for number in range(1, 7)]
PAIRS = list(itertools.combinations(HOSTS, 2))


def survey(text_of, path="pairs/{a}-{b}.log"):
    for a, b in PAIRS:
        text = text_of(a, b)
        write(path.format(a=a, b=b), Log("sendrecv", (a, b)).text() if text is None else text)


def links(*words, status):
    return run("analyzer", "links", *words, status=status).stdout


@pytest.mark.parametrize("path", ["pairs/{a}-{b}.log", "pairs/job_{b}_{a}/stdout"])
@pytest.mark.parametrize(
    "text", ["", "srun: error: task 1: Exited with exit code 1\n", "# Collective test starting: sendrecv_perf\n"]
)
def test_a_host_whose_logs_hold_no_test_is_dead(path, text):
    survey(lambda a, b: text if "node-3" in (a, b) else None, path)
    write("pairs/README", "Failed links are listed by the vendor.\n")
    said = links("pairs", "--min-gbps", 80, status=3)
    assert said.startswith("FAIL: node-3 is dead.")
    assert said.endswith("Hosts to drain: node-3\n")
    assert path.format(a="node-1", b="node-3") in said
    assert ("Exited with exit code 1" in said) == text.startswith("srun")


def test_one_dead_log_is_no_pass_whatever_its_name():
    survey(lambda a, b: None)
    write("pairs/node-1-node-2.err", "")
    write("pairs/hosts.txt", "\n".join(HOSTS))
    links("pairs", "--expect-hosts", "pairs/hosts.txt", status=0)
    write("pairs/17.log", "export TOKEN=hunter2-error\n")
    write("pairs/17.err", "ssh: connect to host node-7: No route to host\n")
    said = links("pairs", status=4)
    assert "node-7: No route to host" in said
    assert "hunter2" not in said
    links(*Path("pairs").glob("*.log"), status=4)


SRUN_ERROR = "srun: error: node-3: task 1: Exited with exit code 1\n"


@pytest.mark.parametrize("moved", ["pairs/failed/{}.log", "pairs/{}.err", "pairs/{}.log.failed", "pairs/{}.o123"])
def test_a_dead_hosts_errors_count_wherever_they_are_kept(moved):
    survey(lambda a, b: None)
    for log in Path("pairs").glob("*node-3*"):
        log.unlink()
        write(moved.format(log.stem), SRUN_ERROR)
    assert links("pairs", status=3).startswith("FAIL: node-3 is dead.")


@pytest.mark.parametrize(
    "form", ["{test}" + SRUN_ERROR, SRUN_ERROR + "{test}", "{test}n: Test CUDA failure common.cu:9\n"]
)
def test_an_error_beside_a_finished_test_is_no_pass(form):
    survey(lambda a, b: form.format(test=Log("sendrecv", (a, b)).text()) if "node-3" in (a, b) else None)
    assert "an error outside its tests" in links("pairs", status=4)


@pytest.mark.parametrize("path", ["pairs/node-1-node-2.log", "pairs/launcher.txt"])
def test_an_error_with_a_variable_counts_but_its_value_is_not_quoted(path):
    survey(lambda a, b: None)
    with Path(path).open("a") as log:
        log.write("bash: TOKEN=hunter2: command not found\n")
    said = links("pairs", status=4)
    assert ("bash: TOKEN=..." in said, "hunter2" in said) == (True, False)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("was unable to find any relevant network interfaces:", 0),
        ("PMIx was unable to find a usable compression library", 0),
        ("slurmstepd: error: couldn't chdir to `/w': No such file or directory: going to /tmp instead", 0),
        ("/usr/bin/ssh: /opt/lib/libcrypto.so.3: no version information available", 0),
        ("/home/u/.bashrc: line 9: conda: command not found", 0),
        ("job.sh: line 9: mpirun: command not found", 4),
        ("mpirun was unable to launch the specified application as it could not", 4),
        ("There are not enough slots available in the system to satisfy the 16", 4),
        ("=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES", 4),
        ("u@node-7: Permission denied (publickey).", 4),
    ],
)
def test_a_launchers_errors_count_and_its_notices_do_not(line, status):
    survey(lambda a, b: f"{line}\n{Log('sendrecv', (a, b)).text()}", "within/{a}-{b}.log")
    links("within", status=status)
    survey(lambda a, b: None, "beside/{a}-{b}.log")
    write("beside/node-1-node-2.err", line + "\n")
    links("beside", status=status)


def test_other_files_beside_healthy_logs_are_no_tests():
    survey(lambda a, b: None, "pairs/{a}-{b}/stdout")
    survey(lambda a, b: "", "pairs/{a}-{b}/stderr")
    write("pairs/node-1-node-2/summary", "15 pairs run, 0 failed, 0 errors\n")
    links("pairs", status=0)


def test_no_host_is_dead_if_most_logs_are_empty():
    survey(lambda a, b: None if a == "node-1" and b != "node-6" else "")
    links("pairs", status=4)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_slow_hosts_are_drained_however_many_links_they_have(count):
    survey(lambda a, b: Log("sendrecv", (a, b), 12).text() if a in HOSTS[:count] else None)
    assert links("pairs", status=3).endswith(f"Hosts to drain: node-[1-{count}]\n")


def test_a_fast_minority_of_links_under_each_switch_fails_nothing():
    survey(
        lambda a, b: None if (a, b) in zip(HOSTS[::2], HOSTS[1::2], strict=True) else Log("sendrecv", (a, b), 13).text()
    )
    links("pairs", status=0)


def test_the_host_of_all_wrong_values_is_drained():
    survey(lambda a, b: Log("sendrecv", (a, b), wrong=int("node-3" in (a, b))).text())
    assert links("pairs", status=3).endswith("Hosts to drain: node-3\n")


def test_links_are_judged_at_large_sizes_even_if_all_collapse():
    survey(lambda a, b: Log("sendrecv", (a, b), slowdown=lambda size: 4 if size > 2**26 else 1).text())
    assert "The rate collapses at large sizes on 15 slow links" in links("pairs", status=3)
    assert {round(row["gbps"]) for row in analyze("links", "pairs", "--min-gbps", 30)} == {40}


def test_cycles_are_judged_by_their_sustained_rate():
    turns = itertools.cycle([1, 1, 3, 1, 3, 1, 3, 1, 1, 3])
    write("cycles.log", Log("sendrecv", "ab", sizes=[2**30] * 10, slowdown=lambda size: next(turns)).text())
    assert "The rate flaps" in links("cycles.log", status=3)
    assert analyze("links", "cycles.log", "--min-gbps", 150, status=3)[0]["gbps"] == pytest.approx(160 / 1.8, rel=0.01)


def test_an_all_reduce_of_two_hosts_proves_only_what_must_have_crossed():
    log = Log(hosts="a" * 8 + "b" * 8, rate=12)
    write("tree.log", log.text())
    for limit, status in [(90, 0), (160, 4), (190, 3)]:
        assert analyze("links", "tree.log", "--min-gbps", limit, status=status)[0]["gbps"] == pytest.approx(
            96, rel=0.01
        )
    assert analyze("links", write("ring.json", log.json()), "--min-gbps", 160)[0]["gbps"] == pytest.approx(
        180, rel=0.01
    )


def test_one_rails_rate_is_called_that():
    write("split.log", Log(hosts="aaaabbbb", groups=4).text())
    assert "(all_reduce, one rail)" in links("split.log", "--min-gbps", 100, status=0).splitlines()[0]


def test_small_sizes_neither_fail_a_link_nor_pass_it():
    survey(lambda a, b: Log("sendrecv", (a, b), sizes=Log().sizes[:5]).text())
    for limit in ([], ["--min-gbps", 150]):
        assert "still rising" in links("pairs", *limit, status=4)
    survey(lambda a, b: None, "pairs/large-{a}-{b}.log")
    links("pairs", "--min-gbps", 150, status=0)


def test_a_pair_with_tests_of_several_shapes_is_one_link():
    survey(lambda a, b: Log("sendrecv", (a, b), 8 if (a, b) == PAIRS[0] else 20).text())
    survey(
        lambda a, b: Log(hosts=[a] * 8 + [b] * 8, rate=20 if "node-4" in (a, b) else 90).text(), "pairs/8-{a}-{b}.log"
    )
    said = links("pairs", status=3)
    assert said.startswith("FAIL: 6 of 15 links")
    assert ("No one host" in said, said.splitlines()[-1]) == (False, "Hosts to drain: node-4")
    assert "short of the 8 GPUs" not in links("pairs", "--expect-gpus", 8, status=3)


def test_one_good_link_does_not_hide_a_split():
    hosts = "abcdefgh"
    for a, b in itertools.combinations(hosts, 2):
        write(f"pairs/{a}_{b}.log", Log("sendrecv", (a, b), 5 if a < "d" <= b and a + b != "ad" else 20).text())
    assert "between (a, b, c) and (d, e, f, g, h)" in links("pairs", status=3)


def test_a_collective_of_all_hosts_is_held_to_their_links():
    survey(lambda a, b: Log(hosts=(a, b)).text())
    assert "a collective of all the hosts" in links("pairs", status=0)
    write("pairs/all.log", Log(hosts=HOSTS, rate=11).text())
    assert "a collective of all the hosts" not in links("pairs", status=0)
    write("pairs/all.log", Log(hosts=HOSTS, rate=4).text())
    assert links("pairs", status=3).startswith("FAIL: the all_reduce across hosts is slow")


def test_a_test_within_a_host_is_held_to_its_nvlink(real_data):
    log = real_data / "nccl-tests/old-format/nccl_allreduce.log"
    (row,) = analyze("links", log, "--by", "figure")
    assert (row["against"], row["share"]) == ("NVLink", pytest.approx(0.78, abs=0.01))
    links(write("as_b200.log", log.read_text().replace("A100-SXM4-40GB", "NVIDIA B200")), status=3)


@pytest.mark.parametrize("limit", [[], ["--min-gbps", 95]])
def test_the_real_split_fabric_is_named(real_data, limit):
    with tarfile.open(real_data / "misjudged/pairs-split-fabric.tar.xz") as packed:
        packed.extractall("split", filter="data")
    slow = [row["gbps"] for row in analyze("links", "split", *limit, status=3) if row["slow"]]
    assert (len(slow), round(min(slow)), round(max(slow))) == (67, 41, 59)
    groups = re.search(
        r"The fabric is split.* between \((.*)\) and \((.*)\)", links("split", *limit, status=3)
    ).groups()
    assert [re.findall(r"-0(\d\d)", group) for group in groups] == [
        ["01", "02", "03", "04", "06", "09", "12", "16", "17"],
        ["05", "07", "08", "10", "11", "13", "14", "15"],
    ]


@pytest.mark.parametrize("program", ["all_reduce", "all_gather", "alltoall"])
@pytest.mark.parametrize("gpus", [1, 4])
def test_a_collective_of_all_hosts_is_held_to_pairs_of_another_operation(program, gpus):
    survey(lambda a, b: None)
    # Each host has one card, which the ranks of an all-to-all share.
    rate = 15 / gpus if program == "alltoall" else 15
    write("pairs/all.log", Log(program, sorted(HOSTS * gpus), rate).text())
    said = links("pairs", status=0)
    assert ("15 links and 1 collective" in said, "more than one card" in said) == (True, gpus > 1)
    write("pairs/all.log", Log(program, sorted(HOSTS * gpus), rate / 4).text())
    assert "across hosts is slow" in links("pairs", status=3)


@pytest.mark.parametrize("name", ["all.log", "all.err"])
def test_an_unknown_error_in_place_of_a_test_is_no_pass(name):
    survey(lambda a, b: None)
    write("pairs/run.sh", '#!/bin/sh\nsrun true || echo "srun: error: failed"\n')
    write("pairs/notes.log", "Rack 7, second survey.\n")
    links("pairs", status=0)
    write(f"pairs/{name}", "launcher 3: could not reach the agent\n")
    assert name in links("pairs", status=4)


@pytest.mark.parametrize("name", ["{a}-{b}.try1", "{a}-{b}_2", "old_{a}-{b}"])
def test_an_addition_to_a_logs_name_makes_no_dead_host(name):
    survey(lambda a, b: None)
    survey(lambda a, b: SRUN_ERROR, f"pairs/{name}.log")
    assert "drain" not in links("pairs", status=4)


def test_two_sound_hosts_show_that_all_the_others_are_slow():
    hosts = "abcdefghij"
    for a, b in itertools.combinations(hosts, 2):
        write(f"pairs/{a}_{b}.log", Log("sendrecv", (a, b), 20 if b == "b" else 10).text())
    for host in hosts:
        write(f"alone/{host}.log", Log(hosts=host * 8, rate=20 if host < "c" else 10).text())
    for folder in ("pairs", "alone"):
        assert links(folder, status=3).endswith("Hosts to drain: c,d,e,f,g,h,i,j\n")


def test_a_host_whose_pairs_were_tested_otherwise_is_not_its_own_peer():
    survey(lambda a, b: Log("all_gather", (a, b), 2).text() if "node-3" in (a, b) else None)
    assert "5 pairs were not judged by the sendrecv in fp32 on 2 ranks" in links("pairs", status=4)
    links("pairs", "--min-gbps", 1, status=0)
    survey(
        lambda a, b: Log("all_gather", (a, b)).text() + ("" if "node-3" in (a, b) else Log("sendrecv", (a, b)).text())
    )
    assert "on node-1 and node-3; node-2 and node-3;" in links("pairs", status=4)


def test_a_host_is_short_of_gpus_only_if_a_log_shows_it():
    survey(lambda a, b: None)
    for host in HOSTS[1:]:
        write(f"pairs/{host}.log", Log(hosts=[host] * 8).text())
    assert "1 host was not judged by the all_reduce in fp32 on 8 ranks" in links("pairs", "--expect-gpus", 8, status=4)
    write("pairs/node-1.log", Log(hosts=["node-1"] * 7).text())
    links("pairs", status=4)
    assert links("pairs", "--expect-gpus", 8, status=3).endswith("Hosts to drain: node-1\n")


def test_logs_of_single_hosts_name_an_odd_nccl_and_claim_no_network():
    for host in HOSTS:
        version = f"# nccl-tests version 2.17.8 nccl-library={22105 if host == 'node-3' else 22902}\n"
        write(f"alone/{host}.log", version + Log(hosts=[host] * 8).text())
    said = links("alone", status=0)
    assert "The network between the hosts was not tested" in said.splitlines()[0]
    assert "differ in NCCL: node-3 has 22105" in said


def test_a_log_that_cannot_be_placed_is_no_pass():
    survey(lambda a, b: None)
    write("pairs/all.log", re.sub(r"#  Rank  [1-5].*\n", "", Log(hosts=HOSTS, rate=1).text()))
    assert "all.log does not list all its ranks" in links("pairs", status=4)
