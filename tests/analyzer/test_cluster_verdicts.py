"""`links` on constructed acceptance runs of GPU clusters, with planted faults."""

from pathlib import Path

import pytest

from support.clusters import WORKER_TRIALS, Cluster
from support.programs import analyze, run


def answer(cluster, *words, status=3):
    return run("analyzer", "links", cluster.write(), *words, status=status).stdout


def drained(text):
    last = text.splitlines()[-1]
    return "" if last.startswith("No host to drain") else last.removeprefix("Hosts to drain: ")


def changed(hosts=4, **attributes):
    cluster = Cluster(hosts)
    vars(cluster).update(attributes)
    return cluster


def edited(change, ranks=range(16, 24), hosts=4):
    return changed(hosts, edit=lambda rank, events: change(events) if rank in ranks else None)


def test_a_healthy_cluster_passes_against_its_ratings():
    assert "peers alone" not in answer(Cluster(), "--expect-hosts", 4, "--expect-gpus", 8, status=0)
    shares = {
        row["test"]: (row["against"], row["share"]) for row in analyze("links", "metrics_nccl.zip", "--by", "figure")
    }
    assert shares == {
        "link": ("card rate", pytest.approx(360 / 400, rel=0.02)),
        "fp32 product": ("data sheet", pytest.approx(50 / 66.9, rel=0.02)),
        "bf16 product": ("data sheet", pytest.approx(660 / 989.4, rel=0.02)),
        "memory bandwidth": ("data sheet", pytest.approx(2900 / 3350, rel=0.02)),
        "copy to the GPU": ("PCIe", pytest.approx(54 / 63, rel=0.02)),
        "all_reduce within a host": ("NVLink", pytest.approx(460 / 450, rel=0.02)),
        "all_reduce across hosts": ("links", pytest.approx(41 / 45 * 31 / 32, rel=0.03)),
    }


def test_an_unknown_gpu_is_judged_by_its_peers_and_the_verdict_says_so():
    cluster = edited(lambda events: events["start"]["environment"].update(gpu="X9"), range(32))
    cluster.worker_share = lambda rank, test, window: 0.1 if test == "bf16" else 1
    assert "the workers, so they were judged by their peers alone" in answer(cluster, status=0).splitlines()[0]


def test_gpus_that_multiply_in_fp16_are_judged_by_that_product(monkeypatch):
    monkeypatch.setitem(WORKER_TRIALS["bf16"][0], "dtype", "fp16")
    said = answer(Cluster(), status=0)
    assert ("fp16 product" in said, "bf16" in said) == (True, False), said
    slow = changed(worker_share=lambda rank, test, window: 0.8 if (rank, test) == (19, "bf16") else 1)
    assert drained(answer(slow)) == "gpu003"


def test_a_worker_with_a_head_start_fails_only_if_it_ends_below_its_peers():
    def ending_at(end):
        shares = [1.3] * 3 + [1] * 6 + [end] * 3
        return changed(worker_share=lambda rank, test, window: shares[window] if rank == 19 else 1)

    assert answer(ending_at(1), status=0).startswith("PASS")
    said = answer(ending_at(0.8))
    assert ("Rank 19 on gpu003 slows down" in said, drained(said)) == (True, "gpu003"), said


def test_a_lone_unknown_gpu_does_not_pass_on_its_copies():
    cluster = Cluster(1, 1)
    cluster.edit = lambda rank, events: (events["start"]["environment"].update(gpu="X9"), events.pop("cards"))
    assert "no rating and no peer" in answer(cluster, status=4).splitlines()[0]
    assert "whether the bf16 product or memory bandwidth is fast" in answer(cluster, "--min-gflops", 1, status=0)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"link_share": lambda a, b, card: 0.5}, "Every link is slow"),
        ({"worker_share": lambda rank, test, window: 0.6 if test == "bf16" else 1}, "expected from the data sheet"),
        ({"worker_share": lambda rank, test, window: 0.45 if test == "to_device" else 1}, "expected from the PCIe"),
        ({"worker_share": lambda rank, test, window: 0.8 if window > 5 else 1}, "slows down during the soak"),
        ({"host_share": lambda host: 0.1}, "expected from the NVLink"),
        ({"all_reduce_share": 0.4}, "the all_reduce across hosts is slow"),
        ({"link_share": lambda a, b, card: 0.5 if card == 5 else 1}, "mlx5_5:1 is slow on every host"),
        ({"link_share": lambda a, b, card: 0.5 if (a < 2) != (b < 2) else 1}, "(gpu001, gpu002) and (gpu003, gpu004)"),
        ({"link_share": lambda a, b, card: 0.5 if (a, b, card) == (0, 3, 1) else 1}, "No one host is to blame"),
    ],
)
def test_a_fault_that_is_no_one_hosts_fails_with_no_flag_and_drains_none(fault, named):
    said = answer(changed(**fault))
    assert (named in said, drained(said)) == (True, ""), said


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"link_share": lambda a, b, card: 0.5 if card == 5 and 2 in (a, b) else 1}, "its network card mlx5_5:1,"),
        (
            {"worker_share": lambda rank, test, window: 0.8 if (rank, test) == (19, "bf16") else 1},
            "Rank 19 on gpu003 is",
        ),
        (
            {"worker_share": lambda rank, test, window: 0.8 if rank == 19 and window > 8 else 1},
            "Rank 19 on gpu003 slows",
        ),
        ({"host_share": lambda host: 0.75 if host == 2 else 1}, "Host gpu003 is slow: its all_reduce within a host"),
    ],
)
def test_a_slow_part_drains_its_host(fault, named):
    said = answer(changed(**fault))
    assert (named in said, drained(said)) == (True, "gpu003"), said


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda events: events["start"]["environment"].update(driver="575.2"), "driver: gpu003 has 575.2"),
        (lambda events: events["start"]["environment"].update(cuda="12.8"), "CUDA: gpu003 has 12.8"),
        (lambda events: events["start"]["environment"].update(nccl="2.27.1"), "NCCL: gpu003 has 2.27.1"),
        (lambda events: events["start"]["environment"].update(gpu="NVIDIA H200"), "GPU model: gpu003 has NVIDIA H200"),
        (lambda events: events["hosts"].update(gpus=7), "GPU count: gpu003 has 7"),
        (lambda events: events["soak"]["health"].update(power_limit_w=500), "gpu003 has 500 on rank 16"),
        (lambda events: events["soak"]["health"].update(nvlinks=17), "NVLinks up: gpu003 has 17"),
        (lambda events: events["cards"]["details"]["mlx5_1:1"].update(gbps=200), "gpu003 has 200 on mlx5_1:1"),
        (lambda events: events["cards"]["details"]["mlx5_1:1"].update(mtu=2044), "gpu003 has 2044 on mlx5_1:1"),
        (lambda events: events["cards"]["cards"].pop(), "network cards up: gpu003 has 7"),
        (lambda events: events["soak"].update(checksums=["00000000"] * 12), "wrong bits on rank 16 on gpu003"),
        (lambda events: events["soak"]["health"].update(remap_failed=True), "a failed row remapping"),
    ],
)
def test_the_odd_host_out_is_named(change, named):
    said = answer(edited(change))
    assert (named in said, drained(said)) == (True, "gpu003"), said


@pytest.mark.parametrize("limit", [360, 1000])
def test_a_limit_that_sound_links_miss_too_does_not_hide_the_slow_host(limit):
    said = answer(changed(link_share=lambda a, b, card: 0.2 if 2 in (a, b) else 1), "--min-gbps", limit)
    assert ("24 of 48 links" in said, drained(said)) == (False, "gpu003"), said


def test_of_two_that_disagree_neither_is_drained():
    cluster = Cluster(2, 1)
    cluster.edit = lambda rank, events: events["soak"].update(checksums=[str(rank)] * 12)
    said = answer(cluster)
    assert ("different bits on rank 0 on gpu001; rank 1 on gpu002" in said, drained(said)) == (True, "")


def test_causes_are_found_among_few_pairs_of_many_hosts():
    cluster = Cluster(40, 1)
    cluster.pairs = [
        (a, b) for a in range(40) for b in range(a + 1, 40) if b == a + 1 or (a + b) % 40 in {0, 9, 18, 24, 33}
    ]
    cluster.link_share = lambda a, b, card: 0.2 if {a, b} & {30, 31, 35} else 0.5 if (a < 8) != (b < 8) else 1
    said = answer(cluster)
    assert f"between ({', '.join(cluster.hosts[:8])}) and (gpu009," in said
    assert drained(said) == "gpu[031-032,036]"
    assert f"Not tested: {780 - len(cluster.pairs)} of the 780 pairs" in said


def test_what_was_expected_and_not_tested_is_no_pass():
    Path("hostfile").write_text("gpu[001-003].example.org slots=8\nGPU004\ngpu007:8\n")
    assert drained(answer(Cluster(), "--expect-hosts", "hostfile")) == "gpu007"
    answer(Cluster(), "--expect-gpus", 32, status=0)
    assert "only 32 of the 40 expected GPUs" in answer(Cluster(), "--expect-gpus", 40)
    assert "short of the 8 GPUs" in answer(Cluster(2, 4), "--expect-gpus", 8)
    assert "not every GPU of" in answer(edited(lambda events: events["hosts"].update(gpus=9), range(32)), status=4)
    assert "NVML could not be read on gpu003" in answer(edited(lambda events: events["soak"].pop("health")), status=4)
    unused = edited(lambda events: events["cards"].update(tested=[]), [17])
    assert "no link went through mlx5_1:1 on gpu003" in answer(unused, status=4)
    Path("metrics_gloo-4.zip").write_bytes(b"PK\3\4 cut short")
    Cluster().write()
    assert "1 file could not be read" in run("analyzer", "links", ".", status=4).stdout


@pytest.mark.parametrize("names", [[], ["gpu001"] * 2])
def test_a_lost_rank_is_named_however_short_the_list_of_hosts(names):
    def lose(events):
        events["hosts"]["names"] = names
        events["finish"] = {"status": "incomplete", "error": "no sign of rank 31", "lost_rank": 31}

    said = answer(edited(lose, [0]))
    assert ("gpu004 died" in said, "Only one host's records say so" in said) == (True, True)


def test_one_tcp_connection_that_cannot_fill_a_fast_card_proves_nothing():
    def over_tcp(events):
        for card in events["cards"]["details"].values():
            card["rdma"] = False

    cluster = edited(over_tcp, range(32))
    cluster.link_share = lambda a, b, card: 0.05
    assert "one TCP connection reached" in answer(cluster, status=4)
    answer(cluster, "--min-gbps", 15, status=0)
    cluster.link_share = lambda a, b, card: 0.01
    answer(cluster)


def test_a_name_cannot_break_out_of_the_list_to_drain():
    cluster = changed(link_share=lambda a, b, card: 0.5 if 2 in (a, b) else 1)
    cluster.hosts[2] = "x;$(reboot)"
    assert drained(answer(cluster)) == "x___reboot_"


def test_the_gate_judges_our_own_collectives_and_links():
    def gate(cluster, status):
        cluster.edit = lambda rank, events: events["start"].update(run_id="b" * 16, unix_s=1.9e9)
        words = ["compare", cluster.write("new.zip"), "--baseline", Cluster().write("old.zip"), "--gate", 5]
        return analyze(*words, status=status)["gate"]["reason"]

    assert "a message between two hosts takes 25" in gate(changed(link_share=lambda a, b, card: 0.8), 3)
    assert "on gpu001 and gpu002, unlike" in gate(changed(link_share=lambda a, b, card: 0.5 if a + b == 1 else 1), 3)
    assert "all_reduce in fp32 at 4294967296 bytes" in gate(changed(all_reduce_share=0.5), 4)
