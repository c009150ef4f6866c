"""The command python -m lockstep_bench.record."""

import argparse
import math
import re
import sys
import traceback
from pathlib import Path

from . import annotations
from .description import Description
from .recording import Recording
from .script import AfterImport, run_as_main

EXAMPLE = """example:
  torchrun --nproc-per-node 8 -m lockstep_bench.record --output runs train.py --epochs 3
  analyzer shares runs
"""


LIBRARY = re.compile(r"(torch|lockstep_bench)(\.|$)")
# What Gloo, NCCL and the store say when another rank has gone, or has not come in time.
LOST_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|Socket (closed|Timeout)|Read error|pair closure|remote process exited"
    r"|Timed out waiting|ncclRemoteError|communicator was aborted|Watchdog caught|failed to pass monitoredBarrier"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m lockstep_bench.record",
        usage="%(prog)s [--output DIR] [--tag TEXT]... [--warmup-steps N] [--peak-tflops X] [-m] SCRIPT [ARG]...",
        description="Runs a PyTorch training script unchanged, and records its steps for the analyzer.",
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="where the archive goes (default: results/SCRIPT)")
    parser.add_argument(
        "--tag", action="append", metavar="TEXT", help="labels the run in the analyzer's tables (repeatable)"
    )
    parser.add_argument(
        "--warmup-steps", type=int, default=3, metavar="N", help="first steps that are not steady (default: 3)"
    )
    parser.add_argument(
        "--peak-tflops", type=float, metavar="X", help="of one worker, for the MFU (default: the GPU's data sheet)"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module's name, as for python -m")
    # torch.distributed.launch puts this first, and means it for the script.
    parser.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG]...", help="what Python would run")
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("name the training script to run")
    if arguments.warmup_steps < 0:
        parser.error("--warmup-steps must not be negative")
    if arguments.peak_tflops is not None and not 0 < arguments.peak_tflops < math.inf:
        parser.error("--peak-tflops must be a positive number")
    if not arguments.is_module and not Path(arguments.command[0]).exists():
        parser.error(f"{arguments.command[0]}: no such file; for a module, put -m before its name")
    return arguments


def outcome_of(ending: BaseException) -> tuple[str, str]:
    """The run's status and error."""
    if isinstance(ending, KeyboardInterrupt):
        return "incomplete", "the script was interrupted"
    if not isinstance(ending, SystemExit):
        # An exception's text may hold anything that the script has seen, so only its kind and place are kept.
        frames = list(traceback.walk_tb(ending.__traceback__))
        own = [each for each in frames if not LIBRARY.match(str(each[0].f_globals.get("__name__")))]
        frame, line = (own or frames)[-1]
        return (
            "failed",
            f"the script raised {type(ending).__name__} in {Path(frame.f_code.co_filename).name}, line {line}",
        )
    if ending.code in (None, 0):
        return "complete", ""
    return "failed", f"the script exited with status {ending.code if isinstance(ending.code, int) else 1}"


def lost_a_peer(ending: BaseException) -> bool:
    """A script's own download may lose its connection too, but raises an OSError."""
    return isinstance(ending, RuntimeError) and any(
        LOST_PEER.search(each) for each in ending.args if isinstance(each, str)
    )


def main() -> None:
    arguments = parse_arguments()
    script, *words = arguments.command
    output = arguments.output or Path("results", Path(script).name.removesuffix(".py"))
    recording = Recording(
        output, Description(script, words, arguments.warmup_steps, arguments.tag, arguments.peak_tflops)
    )
    annotations.current = named = annotations.Annotations(recording)

    def install_hooks() -> None:
        try:
            from .hooks import install

            install(named)
        except Exception as error:
            version = getattr(sys.modules["torch"], "__version__", "of an unknown version")
            recording.fail(f"it cannot follow PyTorch {version} ({type(error).__name__}: {error})")

    recording.start()
    if recording.active:
        AfterImport("torch", install_hooks).install()
    if arguments.local_rank is not None:
        words = [next(word for word in sys.argv if word.startswith("--local")), *words]
    outcome = "complete", "", False
    try:
        run_as_main(script, words, is_module=arguments.is_module)
    except BaseException as ending:
        outcome = *outcome_of(ending), lost_a_peer(ending)
        raise
    finally:
        recording.finish(*outcome)
