"""How often `workers` and the gate are right about real runs."""

import json
import random
import statistics
from pathlib import Path

from .common import Row, analyze, launch, mpirun, output_of, print_table, say, settings_flags

# Model, batch and method.
WORKLOADS = [
    ("resnet20", 16, "allreduce"),
    ("preact20", 32, "overlap"),
    ("mlp", 64, "allreduce"),
    ("resnet32", 8, "fp16"),
    ("preact8", 64, "per_layer"),
]
PHASES = ["batch_load", "init", "fwd_pass", "comp_loss", "backprop", "agg", "opt_step", "comp_metrics", "end"]
GATE_TRIALS = 5
GATE_COLUMNS = ["delay in", "pairs", "verdict", "change", "phase named"]
GATED = {
    "train.batch_size": 8,
    "train.max_steps": 40,
    "data.synthetic_train_samples": 1024,
    "data.synthetic_test_samples": 8,
}


def named_rank(output: Path) -> Row | None:
    return next((rank for rank in analyze("workers", output) if rank["straggler"]), None)


def run_stragglers(folder: Path) -> None:
    """whether injected delays are traced to their rank and phase, in 20 varied runs"""
    choice = random.Random(1)
    rows = []
    alarms = 0
    for number, (model, batch, method) in enumerate(WORKLOADS):
        settings = {
            "model": model,
            "train.batch_size": batch,
            "aggregation.method": method,
            "aggregation.bucket_mb": 0.25,
            "train.max_steps": 51,
        }
        healthy = [
            launch(mpirun(2), folder / f"healthy{number}{backend}", settings | {"backend": backend})
            for backend in ("gloo", "mpi")
        ]
        alarms += sum(named_rank(run) is not None for run in healthy)
        ranks = analyze("workers", *healthy)
        # With two ranks, the mean wait is half the mean distance between their times in a step.
        spread_ms = 2000 * statistics.mean(rank["wait_s"] for rank in ranks)
        for trial, spreads in enumerate((3, 3, 4, 6)):
            rank, phase, delay_ms = choice.randrange(2), choice.choice(PHASES), round(spreads * spread_ms, 2)
            backend = ("gloo", "mpi")[trial % 2]
            injection = {"backend": backend, "inject.rank": rank, "inject.phase": phase, "inject.delay_ms": delay_ms}
            found = named_rank(launch(mpirun(2), folder / f"{number}-{trial}", settings | injection))
            right = (
                found is not None
                and (found["rank"], found["slow_phase"]) == (rank, phase)
                and abs(found["excess_ms"] / delay_ms - 1) <= 0.25
            )
            said = f"{found['rank']} {found['slow_phase']} {found['excess_ms']:.2f}" if found else "nobody"
            rows.append(
                [
                    f"{model} {method} {backend}",
                    f"{1000 * ranks[0]['step_s']:.0f}",
                    f"{rank} {phase} {delay_ms}",
                    said,
                    "yes" if right else "no",
                ]
            )
    print_table(["run", "step ms", "injected: rank, phase, ms", "found", "right"], rows)
    say(f"Right in {sum(row[-1] == 'yes' for row in rows)} of {len(rows)}.")
    say(f"A rank was named in {alarms} of {2 * len(WORKLOADS)} healthy runs.")


def judge(folder: Path, slowdown: dict[str, object]) -> list[object]:
    changes = [word for key, value in slowdown.items() for word in ("--target-set", f"{key}={value}")]
    words = ["lockstep-ab", "--baseline", "resnet.yaml", *settings_flags(GATED), *changes, "--max-pairs", 9]
    result = json.loads(output_of([*words, "--output", folder, "--format", "json"], allowed=(0, 3, 4)))
    gate = result["gate"]
    interval = f"{gate['change']:+.1%} ({gate['low']:+.1%} to {gate['high']:+.1%})"
    return [slowdown.get("inject.phase", "none"), result["pairs"], result["verdict"], interval, gate["phase"] or ""]


def run_unchanged(folder: Path) -> None:
    """lockstep-ab on a config against itself"""
    print_table(GATE_COLUMNS, [judge(folder, {}) for _ in range(GATE_TRIALS)])


def run_slowdown(folder: Path) -> None:
    """lockstep-ab against a delay of 30% of a step"""
    for _ in range(GATE_TRIALS):
        launch(mpirun(2), folder / "pace", GATED)
    delay_ms = round(300 * statistics.median(run["step_s"] for run in analyze("runs", folder / "pace")), 2)
    say(f"The delay is {delay_ms} ms.\n")
    slowdowns = [{"inject.phase": phase, "inject.delay_ms": delay_ms} for phase in PHASES[::2]]
    print_table(GATE_COLUMNS, [judge(folder, slowdown) for slowdown in slowdowns])
