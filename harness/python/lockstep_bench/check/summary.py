"""The table and the verdict that lockstep-check prints last."""

import textwrap

from .machine import Machine
from .runner import Result

WIDTH = 100
EXIT_FAILED, EXIT_UNDECIDED = 3, 4


def exit_status(results: list[Result]) -> int:
    statuses = {result.status for result in results}
    if "failed" in statuses:
        return EXIT_FAILED
    return EXIT_UNDECIDED if "not run" in statuses else 0


def group_rows(group: str, results: list[Result]) -> list[tuple[str, str, str]]:
    """One row for the cases that passed, and one for those that share each other outcome."""
    if len(results) == 1:
        return [(results[0].name, results[0].status, results[0].detail)]
    outcomes: dict[tuple[str, str], list[str]] = {}
    for result in results:
        detail = "" if result.status == "passed" else result.detail
        outcomes.setdefault((result.status, detail), []).append(result.name.partition(".")[2])
    rows = []
    for (status, detail), cases in outcomes.items():
        which = f"all {len(cases)}" if len(cases) == len(results) and detail else ", ".join(cases)
        rows.append((group, status, f"{which}: {detail}" if detail else which))
    return rows


def verdict(results: list[Result], machine: Machine) -> str:
    def count(status: str) -> int:
        return sum(result.status == status for result in results)

    counts = ", ".join(
        f"{count(status)} {status}" for status in ("passed", "failed", "skipped", "not run") if count(status)
    )
    if count("failed"):
        return f"FAIL ({counts}). Do not rely on Lockstep here for what the failed checks cover."
    if count("not run"):
        return f"CANNOT TELL ({counts}). Nothing failed, but some checks did not run."
    gpus = len(machine.gpus)
    where = f"a machine with {gpus} GPU{'s' * (gpus > 1)}" if gpus else "the CPU. Nothing was checked on a GPU"
    return f"PASS ({counts}). The checks that ran passed on {where}."


def summary(results: list[Result], machine: Machine) -> str:
    rows = [("check", "result", "what was found")]
    for group in dict.fromkeys(result.group for result in results):
        rows += group_rows(group, [result for result in results if result.group == group])
    name_width = max(len(name) for name, _, _ in rows)
    lines = []
    for name, status, detail in rows:
        start = f"{name:{name_width}}  {status.upper() if status == 'failed' else status:7}  "
        text = "".join(letter if letter.isprintable() else " " for letter in detail)
        lines.append(textwrap.fill(text, WIDTH, initial_indent=start, subsequent_indent=" " * len(start), max_lines=6))
    return "\n".join([*lines, "", verdict(results, machine), ""])
