"""Makes up the archive of an acceptance run on hosts of eight H100s, as docs/archive-format.md describes it."""

import itertools
import json
import random
import zipfile
from array import array

GIB = 2**30
WORKER_TRIALS = {
    "fp32": ({"kind": "compute", "op": "matmul", "dtype": "fp32", "flops": 1e12}, 1 / 50),
    "bf16": ({"kind": "compute", "op": "matmul", "dtype": "bf16", "flops": 1e12}, 1 / 660),
    "memory": ({"kind": "copy", "op": "memory", "bytes": 1e9}, 1 / 2900),
    "to_device": ({"kind": "copy", "op": "to_device", "bytes": 1e9}, 1 / 54),
}


class Cluster:
    """Healthy until a test changes it. A function gives the share of the healthy rate."""

    def __init__(self, hosts=4, gpus=8):
        self.hosts = [f"gpu{number + 1:03}" for number in range(hosts)]
        self.gpus = gpus
        self.pairs = list(itertools.combinations(range(hosts), 2))
        self.link_share = lambda a, b, card: 1
        self.worker_share = lambda rank, test, window: 1
        self.host_share = lambda host: 1
        self.all_reduce_share = 1
        self.edit = lambda rank, events: None  # Gets the rank's events by kind.

    def trials_of(self, rank):
        host, card = divmod(rank, self.gpus)
        for test, (trial, seconds) in WORKER_TRIALS.items():
            yield trial, [seconds / self.worker_share(rank, test, window) for window in range(12)]
        for a, b in (pair for pair in self.pairs if host in pair):
            name = f"mlx5_{card}:1"
            link = {"kind": "link", "peer": (a + b - host) * self.gpus + card, "card": name, "peer_card": name}
            yield link | {"bytes": 1}, [2e-5] * 5
            yield link | {"bytes": 2**28}, [2**28 * 8 / 360e9 / self.link_share(a, b, card)] * 10
        all_reduce = {"op": "all_reduce", "dtype": "fp32", "bytes": 4 * GIB}
        if card == 0 and self.gpus > 1:
            yield all_reduce | {"kind": "host_collective"}, [7 * GIB / 460e9 / self.host_share(host)] * 3
        if rank == 0:
            yield all_reduce | {"kind": "collective"}, [8 * GIB / (41e9 * self.gpus) / self.all_reduce_share] * 3

    def events_of(self, rank):
        host, card = divmod(rank, self.gpus)
        environment = {"gpu": "NVIDIA H100 80GB HBM3", "gpu_uuid": f"GPU-{rank}", "driver": "580.1", "cuda": "13.0"}
        cards = {f"mlx5_{each}:1": {"gbps": 400, "mtu": 4092, "rdma": True} for each in range(self.gpus)}
        health = {"uncorrected_errors": 0, "power_limit_w": 700, "nvlinks": 18, "pcie_gb_per_s": 63}
        events = {
            "start": {
                "run_id": "a" * 16,
                "rank": rank,
                "workers": len(self.hosts) * self.gpus,
                "hosts": len(self.hosts),
                "host": self.hosts[host],
                "unix_s": 1.8e9,
                "config": {"task": "collectives", "backend": "nccl", "device": "cuda"},
                "environment": environment | {"nccl": "2.28.9"},
            },
            "hosts": {"gpus": self.gpus},
            "cards": {"cards": list(cards), "tested": [f"mlx5_{card}:1"], "known": True, "details": cards},
            "soak": {"seconds": 60, "checksums": ["1234abcd"] * 12, "health": health | {"throttled_by": ["power cap"]}},
            "finish": {"status": "complete"},
        }
        self.edit(rank, events)
        return [fields | {"event": kind} for kind, fields in events.items()]

    def write(self, path="metrics_nccl.zip"):
        noise = random.Random(0)
        ranks = range(len(self.hosts) * self.gpus)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("lockstep.json", json.dumps({"format_version": 2, "ranks": list(ranks)}))
            for rank in ranks:
                events, columns = self.events_of(rank), {"trial": array("d"), "seconds": array("d")}
                for number, (trial, seconds) in enumerate(self.trials_of(rank), 1000 * rank):
                    events.append(trial | {"event": "trial", "trial": number, "rank": rank, "device": "cuda"})
                    columns["trial"].extend([number] * len(seconds))
                    columns["seconds"].extend(each * noise.gauss(1, 0.01) for each in seconds)
                for name, values in columns.items():
                    archive.writestr(f"workers/{rank}/trials/{name}.0.f64", values.tobytes())
                tables = {"trials": {"rows": len(columns["trial"]), "columns": dict.fromkeys(columns, "f64")}}
                archive.writestr(
                    f"workers/{rank}/worker.json", json.dumps({"events": events, "totals": {}, "tables": tables})
                )
        return path
