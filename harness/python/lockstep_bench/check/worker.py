"""The process of one check: python -m lockstep_bench.check.worker NAME, in the check's own folder."""

import json
import sys
import traceback
from pathlib import Path

from .catalog import first_checks, later_checks
from .launching import CheckFailedError, CheckSkippedError
from .machine import Machine


def main() -> None:
    machine = Machine.load(Path(".."))
    (check,) = (check for check in first_checks(machine) + later_checks(machine) if check.name == sys.argv[1])
    try:
        outcome = ["passed", check.run()]
    except CheckSkippedError as reason:
        outcome = ["skipped", str(reason)]
    except CheckFailedError as problem:
        outcome = ["failed", str(problem)]
    except Exception as error:  # Such as an archive that lacks what the check reads.
        traceback.print_exc()
        outcome = ["failed", f"{type(error).__name__}: {error}"]
    print(*outcome, sep=": ")
    Path("outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main()
