"""acceptance.yaml on test hosts and on the stand-in, with planted faults."""

import os
import shlex
from pathlib import Path

import pytest

from benchmarks import acceptance as planting
from support.programs import NETNS, Archive, analyze, harness, mpirun, need_namespaces, run
from support.stand_in import planted

BRIEF = {"collectives.link_mb": 0.25, "collectives.link_s": 0.05, "collectives.max_elements": 1}
LINKS_ONLY = BRIEF | {"collectives.compute": "false"}
IN_SAMPLE = {"killed host", "host dead from the start", "flapping card", "split fabric", "worker that slows"}


def on_hosts(hosts, workers, settings, *options, before="true", prefix=()):
    need_namespaces()
    ranks = [str(NETNS), "launch", str(workers), *prefix, *harness(settings, config="acceptance.yaml")]
    return run(NETNS, "--hosts", hosts, *options, "bash", "-c", f"{before} && {shlex.join(ranks)}")


def links(*words, status=0):
    return run("analyzer", "links", "out", *words, status=status).stdout


@pytest.mark.timed
@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=[] if name in IN_SAMPLE else pytest.mark.exhaustive) for name in planting.PLANTS]
)
def test_a_planted_fault_fails_and_is_named(fault, monkeypatch):
    need_namespaces()
    # A busy machine may slow a sound link or worker too. The benchmark counts that as wrong, and this does not.
    limit = ["--min-gbps", "0.07"] if fault == "split fabric" else []
    monkeypatch.setenv("STUTTER_S", "0.03")  # Far more than a busy spell takes from a worker.
    status, answer = planting.answer_to(fault, Path("cluster"), *limit)
    plant = planting.PLANTS[fault]
    named = "Rank 2 on host2" if fault == "slow worker" else plant.named  # It may also seem to slow down.
    assert (status, named in answer) == (3, True), answer
    hosts = analyze("links", "cluster/out", "--by", "host", "--expect-hosts", "host[0-3]", status=3)
    assert {plant.drain} <= {"", *(row["host"] for row in hosts if row["drain"])}, answer


@pytest.mark.timed
def test_a_card_that_came_up_at_a_low_rate_is_named_whatever_the_limit():
    on_hosts(4, 4, LINKS_ONLY | {"collectives.link_s": 0.2}, "--rate", "100mbit", "--throttle", "2=20mbit")
    rows = analyze("links", "out", "--min-gbps", 0.03, status=3)
    assert [row["slow"] for row in rows] == ["host2" in (row["host_a"], row["host_b"]) for row in rows]
    assert {row["expected_gbps"] for row in rows} == {0.1}
    assert "host2 has 0.02 on eth0" in links(status=3)
    assert "Accepted, but below half of the usual rate" in links("--min-gbps", 0.001)


@pytest.mark.timed
@pytest.mark.parametrize("workers", [3, 5])
def test_the_throttled_card_of_a_host_that_has_two_is_named(workers):
    on_hosts(3, workers, LINKS_ONLY, "--cards", 2, "--throttle", "1:eth1=10mbit")
    # The sound links are copies in memory, whose rates differ severalfold on a busy machine. Hence the limit.
    rows = analyze("links", "out", "--min-gbps", 0.015, status=3)
    assert [(row["host_a"], row["host_b"], row["slow"], row["links"]) for row in rows] == [
        ("host0", "host1", True, 2),
        ("host0", "host2", False, 2),
        ("host1", "host2", True, 2),
    ]
    assert (rows[0]["card_b"], rows[0]["rank_b"]) == ("eth1", 4 if workers == 5 else 1)
    assert max(rows[0]["gbps_a_to_b"], rows[0]["gbps_b_to_a"]) < 0.015
    said = links("--min-gbps", 0.015, status=3)
    assert "host1 at one end; check its network card eth1," in said
    assert "no link went through" not in said
    assert ("all_reduce within a host" in said) == (workers == 5)
    run("analyzer", "plot", "out", "--format", "svg")
    assert ">eth1 → eth1<" in next(Path("graphs").glob("links_*.svg")).read_text()


def test_a_card_without_a_cable_fails_acceptance_and_does_not_hang_it():
    on_hosts(3, 3, LINKS_ONLY, "--cards", 2, before="ip link set port2-1 down")
    said = links("--min-gbps", 0.001, status=3)
    assert "no connection" in said
    assert "host2 at one end; check its network card eth1," in said


def test_a_card_that_went_untested_is_no_pass_unless_training_will_not_use_it():
    on_hosts(2, 2, LINKS_ONLY | {"interface": "eth1"}, "--cards", 3)
    assert "no link went through eth0, eth2 on host0, host1" in links("--min-gbps", 0.001, status=4)
    Path("out/metrics_gloo-2.zip").unlink()
    on_hosts(2, 2, LINKS_ONLY | {"interface": "eth1", "collectives.cards": "[eth1]"}, "--cards", 3)
    assert "network cards other than eth1" in links("--min-gbps", 0.001, "--expect-hosts", 2)
    assert "only 2 of the 4 expected hosts" in links("--min-gbps", 0.001, "--expect-hosts", 4, status=3)


def test_a_second_card_on_the_first_ones_subnet_is_not_taken_for_tested():
    readdress = 'ip address flush dev eth1 && ip address add "10.77.0.10$RANK/24" dev eth1 && exec "$@"'
    on_hosts(2, 2, LINKS_ONLY, "--cards", 2, prefix=["sh", "-c", readdress, "sh"])
    assert "no link went through eth1 on host0, host1" in links("--min-gbps", 0.001, status=4)


def test_a_message_grows_beyond_a_size_that_shows_only_latency():
    on_hosts(2, 2, LINKS_ONLY | {"collectives.link_mb": 0.001})
    trials = Archive("out/metrics_gloo-2.zip").events("trial")
    for kind in ("link", "collective"):
        assert max(trial["bytes"] for trial in trials if trial["kind"] == kind) >= 2**18


def on_stand_in(settings, variables):
    """Two GPUs, of which the second gets the variables."""
    soak = {"device": "cuda", "collectives.soak_s": 0.1, "collectives.links": "false"}
    words = ["harness-stand-in", *harness(BRIEF | soak | settings, config="acceptance.yaml")[1:]]
    second = ["env", *(f"{name}={value}" for name, value in variables.items()), *words]
    run(*mpirun(1), *words, ":", "-n", 1, *second, env=os.environ | {"LOCKSTEP_STAND_IN_GPUS": "2"})
    return run("analyzer", "links", "out", status=None)


def test_two_sound_gpus_agree_in_every_test():
    said = on_stand_in({"collectives.links": "true"}, {}).stdout
    assert {row["test"] for row in analyze("links", "out", "--by", "figure", status=None)} == {
        *("fp32 product", "bf16 product", "memory bandwidth", "copy to the GPU", "copy to the host"),
        *("link", "all_reduce within a host"),
    }
    archive = Archive("out/metrics_nccl-2.zip")
    checksums = [checksum for rank in (0, 1) for checksum in archive.events("soak", rank)[0]["checksums"]]
    assert (len(checksums), len(set(checksums))) == (24, 1)
    assert "NVML" not in said
    (host,) = analyze("links", "out", "--by", "host", status=None)
    assert (host["gpus"], host["power_limit_w"], host["nvlinks"]) == ("2", "700", "18")
    assert "short of the 8 GPUs expected on each host" in links("--expect-gpus", 8, status=3)


@pytest.mark.parametrize(
    ("settings", "variables", "named"),
    [
        ({"inject.rank": 1, "inject.flip_bit": "true"}, {}, "wrong bits on rank 1"),
        ({}, {"LOCKSTEP_FAKE_NVML": "hot"}, "throttling (thermal, by hardware) for rank 1"),
        pytest.param(
            {}, {"LOCKSTEP_FAKE_NVML": "ecc"}, "2 uncorrected ECC errors for rank 1", marks=pytest.mark.exhaustive
        ),
        pytest.param({}, {"LOCKSTEP_FAKE_NVML": "remap"}, "waits for a reset for rank 1", marks=pytest.mark.exhaustive),
        pytest.param({"inject.rank": 1, "inject.delay_ms": 100}, {}, "Rank 1 on", marks=pytest.mark.exhaustive),
    ],
)
def test_a_faulty_gpu_is_named(settings, variables, named):
    done = on_stand_in(settings, variables)
    assert (done.returncode, named in done.stdout) == (3, True), done.stdout


def test_a_gpu_without_bf16_is_tested_in_fp16_and_one_without_nvml_is_named():
    for fault, named in [("old_gpu", "fp16 product"), ("no_nvml", "NVML could not be read")]:
        words = harness(BRIEF | {"device": "cuda", "collectives.soak_s": 0.1}, fault, "acceptance.yaml")[1:]
        run("harness-stand-in", *words, env=os.environ | planted(fault))
        done = run("analyzer", "links", fault, status=None)
        # A lone GPU of unknown kind cannot pass. On a busy machine, so brief a soak may also seem to slow down.
        assert done.returncode in {3, 4}, done.stdout
        assert (named in done.stdout, "a figure has no rating and no peer" in done.stdout) == (True, True), done.stdout
