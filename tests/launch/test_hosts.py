"""Hosts in network namespaces, without a shared folder."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.datasets import patterned_images, write_image_folders
from support.programs import ENDLESS, NETNS, Archive, analyze, harness, need_namespaces, run, train

WAIT_FOR_STEPS = "until [ $(grep -rla Csteps disk | wc -l) = 2 ]; do sleep 0.1; done"


@pytest.fixture(autouse=True)
def _namespaces():
    need_namespaces()


def launch(workers, words):
    return shlex.join([str(NETNS), "launch", str(workers), *words])


def on_hosts(hosts, script, *options, status=0):
    return run(NETNS, "--hosts", hosts, "--private", "disk", *options, "bash", "-c", script, status=status)


def test_only_rank_0s_host_gets_the_archive_with_every_rank_in_it():
    on_hosts(2, launch(4, harness(output="disk/out")))
    assert [str(path) for path in Path("disk").rglob("metrics_*")] == ["disk/host0/out/metrics_gloo-4.zip"]
    archive = Archive("disk/host0/out/metrics_gloo-4.zip")
    assert [archive.events("start", rank)[0]["host"] for rank in archive.ranks] == ["host0", "host1"] * 2
    assert archive.events("start", 1)[0]["environment"]["interface"] == "eth0"


def test_loopback_is_not_offered_to_another_host():
    assert "eth0 (10.77.0.1)" in on_hosts(2, launch(2, harness({"interface": "lo"})), status=2).stderr


@pytest.mark.skipif(not Path("/proc/net/if_inet6").exists(), reason="this kernel has no IPv6")
@pytest.mark.parametrize("interface", [{}, {"interface": "eth0"}])
def test_hosts_that_have_only_ipv6(interface):
    readdress = 'ip -4 address flush dev eth0 && ip address add "fd77::$((RANK + 1))/64" dev eth0 nodad && exec "$@"'
    on_hosts(2, launch(2, ["sh", "-c", readdress, "sh", "env", "MASTER_ADDR=[fd77::1]", *harness(interface)]))
    archive = Archive("out/metrics_gloo-2.zip")
    assert (archive.manifest["status"], len(archive.fingerprints())) == ("complete", 1)


def test_another_dataset_on_one_host_is_named():
    for host in range(3):
        write_image_folders(f"disk/host{host}/data", patterned_images(12, 8) + (host == 1), np.arange(12) % 2)
    assert (
        "rank 1 on host1 has another dataset"
        in on_hosts(3, launch(3, harness({"data.path": "disk/data"})), status=2).stderr
    )


def test_a_host_that_is_cut_off_ends_all_and_its_journal_can_be_collected():
    training = launch(2, harness(ENDLESS | {"timeout_s": 4}, "disk/out"))
    done = on_hosts(2, f'{training} & {WAIT_FOR_STEPS}; ip link set port1 down; SECONDS=0; wait $!; echo "$? $SECONDS"')
    status, seconds = map(int, done.stdout.split())
    assert status != 0
    assert seconds <= 14
    assert "rank 1 on host1" in done.stderr
    assert "missing_ranks" in analyze("runs", "disk/host0")[0]["warnings"]
    on_hosts(2, launch(2, ["harness", "--collect", "disk/out"]))
    (row,) = analyze("runs", "disk/host0")
    assert (row["status"], Archive(row["path"]).ranks) == ("incomplete", [0, 1])


def test_resume_sends_the_checkpoint_from_whichever_host_has_it():
    first = train(2, {"checkpoint.every_epochs": 1})
    Path("disk/host1/out").mkdir(parents=True)
    shutil.copy(first.path.with_name("checkpoint_gloo-2.ckpt"), "disk/host1/out")
    on_hosts(2, launch(2, [*harness({"train.epochs": 2}, "disk/out"), "--resume"]))
    assert Archive("disk/host0/out/metrics_gloo-2.zip").fingerprints() == train(2, {"train.epochs": 2}).fingerprints()


@pytest.mark.parametrize(
    ("method", "workers"), [("allreduce", 2), ("allreduce", 3), ("fp16", 3), ("topk", 3), ("gossip", 3)]
)
def test_recorded_bytes_agree_with_the_interfaces_counter(method, workers):
    settings = {
        "model": "mlp",
        "aggregation.method": method,
        "aggregation.topk_fraction": 0.2,
        "data.synthetic_train_samples": 200 * workers,
        "optimizer.learning_rate": 1e-3,
    }
    counter = f"{shlex.quote(str(NETNS))} on 1 cat /sys/class/net/eth0/statistics/tx_bytes"
    counted = int(on_hosts(workers, f"{launch(workers, harness(settings))} >/dev/null && {counter}").stdout)
    assert Archive(f"out/metrics_gloo-{workers}.zip").table(rank=1)["sent_bytes"].sum() == pytest.approx(
        counted, rel=0.1
    )


@pytest.mark.timed
def test_a_trace_of_hosts_with_skewed_clocks_lines_up():
    # Rank 1's clock is an hour ahead, and its time zero a second later than rank 0's.
    skew = ["sh", "-c", 'sleep "$RANK"; exec unshare --time --monotonic $((RANK * 3600)) --fork "$@"', "sh"]
    on_hosts(2, launch(2, skew + harness({"inject.rank": 1, "inject.delay_ms": 100})))
    assert Archive("out/metrics_gloo-2.zip").events("clock", 1)[0]["offset_s"] > 0.5
    run("analyzer", "trace", "out", "--output", "trace.json")
    slices = [
        event
        for event in json.loads(Path("trace.json").read_text())["traceEvents"]
        if event.get("cat") == "collectives"
    ]
    ends = [np.array([event["ts"] + event["dur"] for event in slices if event["pid"] == rank]) for rank in (0, 1)]
    assert np.median(np.abs(ends[0] - ends[1])) < 30_000
