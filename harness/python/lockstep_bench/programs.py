"""The wheel's commands. Each prepares the environment, and then becomes the C++ program of its name."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .pytorch import PyTorchBuild, build_of, find_pytorch, library_folders

PACKAGE = Path(__file__).parent
BAD_INPUT = 2


def refuse(program: str, message: str) -> NoReturn:
    sys.stderr.write(f"{program}: error: {message}\n")  # In one piece, since several ranks may share the stream.
    sys.exit(BAD_INPUT)


def binary_of(program: str) -> Path:
    path = PACKAGE / "bin" / program
    if not path.is_file():
        refuse(
            program,
            "this installation has only the analyzer and the recorder. For the harness, install the wheel that "
            "`scripts/wheel --torch VERSION` builds in a checkout of Lockstep",
        )
    return path


def become(program: str) -> NoReturn:
    # Python ignores these two, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(binary_of(program), [program, *sys.argv[1:]])


def prepend_to(variable: str, folders: list[Path]) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def describe_mismatch(wanted: PyTorchBuild, found: PyTorchBuild | None) -> str:
    release = wanted.version.partition("+")[0]
    install = f"pip install torch=={release}, from the package index that has its build {wanted.version}"
    if found is None:
        return f"PyTorch is not installed for {sys.executable}. This Lockstep needs {wanted}: {install}"
    return (
        f"this Lockstep was built for {wanted}, but {found} is installed, and their C++ interfaces differ.\n"
        f"  To get the wheel for this PyTorch, run in a checkout of Lockstep: scripts/wheel --torch {found.version}\n"
        "  For a PyTorch that no index has, such as a vendor's container's, run there: pip install .\n"
        f"  Or change PyTorch: {install}"
    )


def check_libraries(binary: Path) -> None:
    """Asks the dynamic loader what it would load, as ldd does, so that a missing library is explained."""
    listing = subprocess.run(
        [binary], env=os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}, capture_output=True, text=True, check=False
    )
    missing = sorted({line.split()[0] for line in listing.stdout.splitlines() if line.endswith("=> not found")})
    if missing:
        refuse(
            "harness",
            f"cannot find {', '.join(missing)}. Lockstep takes CUDA and NCCL from PyTorch's own packages; "
            "install PyTorch again with its dependencies (without --no-deps)",
        )


def harness() -> NoReturn:
    binary = binary_of("harness")
    record = PACKAGE / "pytorch.json"
    if record.exists():  # A build against a LibTorch outside Python has none, and finds that by itself.
        wanted = PyTorchBuild(**json.loads(record.read_text()))
        folder = find_pytorch()
        found = build_of(folder) if folder else None
        if folder is None or found != wanted:
            refuse("harness", describe_mismatch(wanted, found))
        prepend_to("LD_LIBRARY_PATH", library_folders(folder))
        check_libraries(binary)
    become("harness")


def analyzer() -> NoReturn:
    if importlib.util.find_spec("vl_convert"):
        os.environ.setdefault("LOCKSTEP_PYTHON", sys.executable)
    become("analyzer")


def use_sibling_commands() -> None:
    """Makes `harness` and `torchrun` this installation's, also where its environment was never activated."""
    commands = Path(sys.argv[0]).resolve().parent
    prepend_to("PATH", [commands])
    # Each rank must go through harness() above, on its own host.
    os.environ["LOCKSTEP_HARNESS"] = str(commands / "harness")


def sweep() -> NoReturn:
    use_sibling_commands()
    become("lockstep-sweep")


def ab() -> NoReturn:
    use_sibling_commands()
    become("lockstep-ab")


def check() -> NoReturn:
    from .check.main import main  # The other commands should not pay for importing it.

    binary_of("harness")
    use_sibling_commands()
    sys.exit(main())
