"""Every check, the most basic first. A new feature adds a function that checks it, and a line here.

A check returns a short phrase with what it found, and calls require() on what must hold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..archive import PHASES
from . import basics, communication, graphs, language, recorder, scaling, sharding, soak, speed, timing, training
from .launching import Settings
from .machine import Machine


@dataclass(frozen=True)
class Check:
    name: str  # "group" or "group.case". A group is one row of the table.
    run: Callable[[], str]
    launches: float = 1  # Roughly how long it takes, in short launches of the harness.
    lacking: str = ""  # Why it cannot run on this machine, if so.
    cold: bool = False  # Whether it is the first to load a large library, which a slow disk makes slow.

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]


def first_checks(machine: Machine) -> list[Check]:
    """These find out what the machine has, so they always run."""
    return [
        Check("start", partial(basics.programs_start, machine), 2, cold=True),
        Check("devices", partial(basics.gpus_are_usable, machine)),
    ]


def later_checks(machine: Machine) -> list[Check]:
    gpus = len(machine.gpus)
    no_gpu = "" if gpus else "there is no usable GPU"
    one_gpu = no_gpu or ("" if gpus > 1 else "there is only one GPU")
    no_mpi = "" if "mpi" in machine.backends else "this build has no MPI"
    exclusive = "the GPU takes only one process at a time" if machine.exclusive else ""
    crowded = exclusive if gpus == 1 else ""  # Several workers would have to share the one GPU.
    no_pair = no_gpu or crowded
    collectives, nccl_collectives = communication.collectives_are_right, communication.nccl_collectives_are_right
    several = 3 if gpus else 1.5  # NCCL takes seconds to connect.
    small_resnet: Settings = {"model": "preact8", "data.image_size": 8}
    no_sync_cases = [(name, small_resnet | {"aggregation.method": name}, "resnet.yaml") for name in machine.methods]
    for mode in ("optimizer", "full"):  # This config clips the gradients, which could read a value back too.
        no_sync_cases.append((f"sharding-{mode}", {"sharding.mode": mode}, language.CONFIG))
    return [
        Check("cpu", partial(basics.trains, "cpu")),
        Check("gpu", partial(basics.trains, "cuda"), 3, no_gpu, cold=True),
        Check("hidden-gpu", basics.hidden_gpus_are_not_used),
        Check("phase-sum", partial(timing.phases_sum_to_the_step, machine), 2, cold=gpus > 0),
        *(Check(f"delay.{phase}", partial(timing.delay_lands_in, phase, machine)) for phase in PHASES),
        *(
            Check(
                f"precision.{name}",
                partial(training.precision_agrees_with_cpu, name, machine),
                2,
                no_gpu if name == "tf32" else "",
            )
            for name in training.PRECISION_TOLERANCE
        ),
        Check("gloo", partial(collectives, "cpu", "gloo", 2), 1.5),
        Check("mpi", partial(communication.mpi_collectives_are_right, machine), 1.5, no_mpi or crowded),
        Check("nccl-one-rank", partial(collectives, "cuda", "nccl", 1), 1, no_gpu, cold=True),
        Check("nccl-two-ranks", partial(nccl_collectives, 2, machine), several + 2, no_pair, cold=True),
        Check("nccl-every-gpu", partial(nccl_collectives, gpus, machine), several + gpus, one_gpu, cold=True),
        Check("shared-gpu", communication.ranks_share_a_gpu, 2, no_gpu or exclusive),
        Check("no-sync.guard", timing.waiting_is_noticed, 2, no_pair),
        *(
            Check(f"no-sync.{name}", partial(timing.step_never_waits, keys, machine, config), several, no_pair)
            for name, keys, config in no_sync_cases
        ),
        *(
            Check(f"method.{name}", partial(training.method_trains, name, machine), several, crowded)
            for name in machine.methods
        ),
        Check("resume", partial(training.resume_continues, machine), 3 * several),
        Check("straggler", partial(timing.slow_rank_is_named, machine), 2 + several, crowded),
        Check("soak", partial(soak.workers_are_tested, machine), 2 * several, cold=gpus > 0),
        Check("flipped-bit", partial(soak.flipped_bit_is_found, machine), several),
        Check("out-of-memory", basics.out_of_memory_is_explained, 3, no_gpu),
        Check("graphs", partial(graphs.replays_equal_eager_steps, 1, machine), 2 * several, no_gpu),
        Check("graphs-nccl", partial(graphs.replays_equal_eager_steps, 2, machine), 3 * several, no_pair),
        *(
            Check(f"language.{name}", partial(language.model_learns, f"{name}-tiny", machine), 3)
            for name in ("gpt", "llama")
        ),
        *(
            Check(
                f"sharding.{case}",
                partial(sharding.reaches_replicated_weights, case, machine),
                2 + workers * several,
                exclusive if gpus < workers else "",
            )
            for case, (workers, _) in sharding.CASES.items()
        ),
        *(
            Check(f"memory.{mode}", partial(sharding.memory_is_as_estimated, mode, machine), 4 * several, crowded)
            for mode in sharding.MODES
        ),
        Check("sweep", partial(scaling.sweep_is_analysed, machine), 6 * several),
        Check("recorder", partial(recorder.script_is_recorded, machine), 8 * several, crowded, cold=True),
        Check("ddp", partial(speed.runs_beside_ddp, machine), 12 * several, exclusive, cold=True),
        *(
            Check(name, partial(language.runs_beside_peer, variant, machine), 16 * several, exclusive, cold=True)
            for name, variant in [("language-ddp", "tuned"), ("language-fsdp2", "fsdp2")]
        ),
        *(
            Check(name, partial(language.runs_beside_peer, variant, machine), 80, no_gpu or exclusive, cold=True)
            for name, variant in [("language-compile", "compiled"), ("language-fsdp2-compile", "fsdp2-compiled")]
        ),
        Check("graphs-eager", partial(graphs.runs_beside_eager_steps, machine), 8 * several, no_gpu),
        *(
            Check(name, partial(graphs.runs_beside_ddp, variant, machine), launches, no_gpu or exclusive)
            for name, variant, launches in [
                ("graphs-ddp", "tuned", 12 * several),
                ("graphs-compile", "reduce-overhead", 60),
            ]
        ),
    ]
