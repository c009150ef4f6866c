"""Writes archives with known, made-up times, from docs/archive-format.md alone."""

import json
import uuid
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]
PHASE_S = {
    "batch_load": 0.002,
    "init": 0.001,
    "fwd_pass": 0.03,
    "comp_loss": 0.001,
    "backprop": 0.06,
    "agg": 0.0005,
    "opt_step": 0.004,
    "comp_metrics": 0.001,
    "end": 0.0005,
}
BEFORE_AGG = list(PHASE_S)[:5]
WARMUP_STEPS = 2
GRADIENT_BYTES = 1_000_000


@dataclass
class Constructed:
    workers: int
    steps: int = 60
    seed: int = 1
    hosts: int = 0  # By default, one for each worker.
    noise: float = 0.01
    transfer_s: float = 0.005
    encode_s: float = 0.0
    # A phase's seconds on all ranks, where they are not PHASE_S's; and a rank's extra seconds in a phase.
    phase_s: dict[str, float] = field(default_factory=dict)
    delays_s: dict[tuple[int, str], float] = field(default_factory=dict)
    slowdown: float = 1.0
    accuracies: tuple[float, ...] = (0.5,)  # One for each epoch.
    unix_s: float = 1.8e9
    parameters: int = 250_000
    memory_mb: float = 300
    family: str = "made-up"
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    config: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    status: str = "complete"

    def settings(self) -> dict[str, Any]:
        usual = {
            "name": "constructed",
            "task": "train",
            "model": "resnet20",
            "backend": "gloo",
            "device": "cpu",
            "precision": "fp32",
            "kernels": "stock",
            "seed": self.seed,
            "threads": 1,
            "tags": [],
        }
        return (
            usual
            | {
                "train.batch_size": 32,
                "train.scaling": "weak",
                "aggregation.method": "allreduce",
                "aggregation.bucket_mb": 0.25,
            }
            | self.config
        )

    def own_work(self, rank: int) -> dict[str, Column]:
        random = np.random.default_rng([self.seed, self.workers, rank])
        usual = {
            phase: self.slowdown * seconds + self.delays_s.get((rank, phase), 0)
            for phase, seconds in (PHASE_S | self.phase_s).items()
        }
        return {phase: seconds * random.lognormal(0, self.noise, self.steps) for phase, seconds in usual.items()}

    def arrivals(self, own: dict[str, Column]) -> Column:
        """From the end of one collective to a rank's arrival at the next."""
        before = np.sum([own[phase] for phase in [*BEFORE_AGG, "agg"]], axis=0) + self.encode_s
        after = np.sum([own[phase] for phase in list(PHASE_S)[6:]], axis=0)
        return np.asarray(before + np.append(0, after[:-1]))

    def tables(self, rank: int, last_arrival: Column) -> dict[str, dict[str, Column]]:
        own = self.own_work(rank)
        transfer_s = self.transfer_s if self.workers > 1 else 0
        collective = last_arrival - self.arrivals(own) + transfer_s
        own["agg"] = own["agg"] + self.encode_s + collective
        seconds = np.sum(list(own.values()), axis=0)
        step, ones = np.arange(self.steps, dtype=float), np.ones(self.steps)
        end_s = np.cumsum(last_arrival + transfer_s)
        steps = own | {f"cpu_{phase}": values for phase, values in own.items()}
        steps |= {
            "step": step,
            "epoch": step * len(self.accuracies) // self.steps + 1,
            "samples": 32 * ones,
            "start_s": np.cumsum(seconds) - seconds,
            "warmup": (step < WARMUP_STEPS) * ones,
        }
        steps |= {
            "loss": 2 / (1 + step / 50),
            "top1": 16 * ones,
            "top5": 30 * ones,
            "encode": self.encode_s * ones,
            "collective": collective,
            "decode": 0 * ones,
            "hidden": 0 * ones,
        }
        steps["sent_bytes"] = 2 * (self.workers - 1) / self.workers * GRADIENT_BYTES * ones
        calls = {
            "step": step,
            "sequence": step,
            "op": 0 * ones,
            "bucket": 0 * ones,
            "bytes": GRADIENT_BYTES * ones,
            "hidden": 0 * ones,
        }
        return {
            "steps": steps,
            "collectives": calls | {"enqueue_s": end_s - collective, "start_s": end_s - collective, "end_s": end_s},
        }

    def events(self, rank: int) -> list[dict[str, Any]]:
        start = {
            "run_id": self.run_id,
            "rank": rank,
            "workers": self.workers,
            "hosts": self.hosts or self.workers,
            "host": f"node{rank % (self.hosts or self.workers)}",
            "unix_s": self.unix_s,
        }
        model = {"family": self.family, "parameters": self.parameters, "forward_flops": 8e7}
        scores = [
            {
                "epoch": epoch,
                "samples": 1000,
                "top1": 1000 * accuracy,
                "top5": 1000,
                "loss": 2 - 2 * accuracy,
                "seconds": 0.1,
            }
            for epoch, accuracy in enumerate(self.accuracies, 1)
        ]
        return [
            {
                "event": "start",
                **start,
                "config": self.settings(),
                "environment": {"cpu": "Made-up CPU"} | self.environment,
            },
            {
                "event": "setup",
                "seconds": 1,
                "model": model,
                "data": {"name": "constructed", "id": "0"},
                "gradient_bytes": GRADIENT_BYTES,
            },
            *({"event": "warning", "name": name, "text": text} for name, text in self.warnings.items()),
            *({"event": "evaluation", **score} for score in scores),
            {"event": "finish", "status": self.status, "peak_memory_bytes": 1e6 * self.memory_mb},
        ]

    def write_record(self, folder: Path, suite: str, date: str, case: str, error: str | None = None) -> None:
        """What a suite records of this launch."""
        record = {
            "lockstep_case": 1,
            "suite": suite,
            "date": date,
            "case": case,
            "unix_s": self.unix_s - 1,
            "backend": self.settings()["backend"],
            "workers": self.workers,
            "run_id": self.run_id,
            "status": self.status,
            "stage": "finished" if self.status == "complete" else "first step",
            "error": error,
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"case_{record['backend']}-{self.workers}.json").write_text(json.dumps(record))

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"metrics_{self.settings()['backend']}-{self.workers}.zip"
        last_arrival = np.zeros(self.steps)
        for rank in range(self.workers):
            last_arrival = np.maximum(last_arrival, self.arrivals(self.own_work(rank)))
        with zipfile.ZipFile(path, "w") as archive:
            for rank in range(self.workers):
                tables = self.tables(rank, last_arrival)
                declared = {
                    name: write_table(archive, f"workers/{rank}/{name}", table) for name, table in tables.items()
                }
                summary = {"events": self.events(rank), "totals": totals(tables["steps"]), "tables": declared}
                archive.writestr(f"workers/{rank}/worker.json", json.dumps(summary))
            archive.writestr("lockstep.json", json.dumps({"format_version": 1, "ranks": list(range(self.workers))}))
        return path


def write_table(archive: zipfile.ZipFile, place: str, table: dict[str, Column]) -> dict[str, Any]:
    """For tables of one piece: up to 65,536 rows."""
    types = {name: "f64" if name.endswith("_s") or name == "step" else "f32" for name in table}
    for name, kind in types.items():
        archive.writestr(f"{place}/{name}.0.{kind}", table[name].astype("<f8" if kind == "f64" else "<f4").tobytes())
    return {"rows": len(table["step"]), "columns": types}


def totals(steps: dict[str, Column]) -> dict[str, Any]:
    def over(rows: NDArray[np.bool_]) -> dict[str, float]:
        sums = {
            name: float(values[rows].sum())
            for name, values in steps.items()
            if name not in ("step", "epoch", "start_s", "warmup")
        }
        return sums | {
            "steps": int(rows.sum()),
            "seconds": sum(sums[phase] for phase in PHASE_S),
            "loss": 32 * sums["loss"],
        }

    epochs = [over(steps["epoch"] == epoch) | {"epoch": epoch} for epoch in np.unique(steps["epoch"])]
    return {"warmup": over(steps["warmup"] == 1), "steady": over(steps["warmup"] == 0), "epochs": epochs}
