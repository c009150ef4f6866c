"""Writes the manual's tables of keys, flags, columns and warnings from the code that defines them.

Run it as `scripts/env python3 scripts/reference.py`. A test fails while a table is stale.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PYTHON_PROGRAMS = {"the recorder": [sys.executable, "-m", "lockstep_bench.record"]}


def output_of(*words: str) -> str:
    # Without a terminal, the C++ programs put each flag on one line; argparse does if the line is long enough.
    variables = os.environ | {"COLUMNS": "1000", "PYTHONPATH": str(ROOT / "harness/python")}
    return subprocess.run(words, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def prose(text: str) -> str:
    return text.replace("<", "&lt;")


def analyzer_commands() -> list[str]:
    return re.findall(r"^  ([a-z]+)  ", output_of("analyzer", "--help"), re.MULTILINE)


def flags_of(*program: str) -> dict[str, str]:
    """Each flag with its value's name, and what it means."""
    options = re.split(r"^[Oo]ptions:$", output_of(*program, "--help"), flags=re.MULTILINE)[1]
    found = re.findall(r"^  (--?[a-z][a-z-]*(?: [A-Z]\S*| tp=\S+)?)\s+(\S.*)$", options, re.MULTILINE)
    return {flag: meaning for flag, meaning in found if flag not in ("--help", "--version")}


def shared_rows(by_owner: dict[str, dict[str, str]]) -> list[list[str]]:
    """A row for each flag and meaning, with those that take it. The most widely taken come first."""
    owners: dict[tuple[str, str], list[str]] = {}
    for owner, flags in by_owner.items():
        for entry in flags.items():
            owners.setdefault(entry, []).append(owner)

    def named(names: list[str]) -> str:
        others = [owner for owner in by_owner if owner not in names]
        if not others:
            return "all"
        return f"all but {', '.join(others)}" if len(others) < len(names) else ", ".join(names)

    ordered = sorted(owners.items(), key=lambda each: (2 * len(each[1]) < len(by_owner), len(each[1]) == 1))
    return [[f"`{flag}`", named(names), prose(meaning)] for (flag, meaning), names in ordered]


def analyzer_flags() -> str:
    by_command = {command: flags_of("analyzer", command) for command in analyzer_commands()}
    return table(["flag", "commands", "meaning"], shared_rows(by_command))


def program_flags() -> str:
    programs = {name: [name] for name in ("harness", "lockstep-sweep", "lockstep-ab", "lockstep-check")}
    sections = []
    for name, words in (programs | PYTHON_PROGRAMS).items():
        rows = [[f"`{flag}`", prose(meaning)] for flag, meaning in flags_of(*words).items()]
        sections.append(table([name, "meaning"], rows))
    return "\n".join(sections)


def commands() -> str:
    groups = re.findall(r"^(\S.*[?:])\n((?:  [a-z]+  .*\n)+)", output_of("analyzer", "--help"), re.MULTILINE)
    rows = []
    for question, lines in groups:
        for place, line in enumerate(lines.splitlines()):
            name, summary = line.split(maxsplit=1)
            rows.append([question.rstrip(":") if place == 0 else "", f"`{name}`", summary.rstrip(".")])
    return table(["question", "command", "gives"], rows)


def keys() -> str:
    rows = []
    for key in json.loads(output_of("harness", "--list", "keys", "--format", "json")):
        choices = f": {code(key['choices'].split(', '))}" if key["choices"] else ""
        default = "" if key["default"] is None else f"`{key['default']}`"
        rows.append([f"`{key['name']}`", default, prose(key["meaning"]) + choices])
    return table(["key", "default", "meaning"], rows)


def column_notes() -> list[tuple[list[str], list[str], str]]:
    """The commands, the names and the meaning of each entry."""
    text = (ROOT / "harness/analyzer/commands/columns.def").read_text()
    found = re.findall(r'^COLUMN\("(.*?)", "(.*?)", "(.*)"\)$', text, re.MULTILINE)
    return [(owners.split(), names.split(), meaning) for owners, names, meaning in found]


def columns() -> str:
    sections: dict[str, list[list[str]]] = {}
    for owners, names, meaning in column_notes():
        sections.setdefault(owners[0] if len(owners) == 1 else "In several tables", []).append([code(names), meaning])
    return "\n".join(f"### {title}\n\n{table(['columns', 'meaning'], rows)}" for title, rows in sections.items())


def warnings_by_action() -> dict[str, dict[str, str]]:
    text = (ROOT / "harness/record/warnings.def").read_text()
    blocks = re.findall(r'^WHAT_TO_DO\("(.*)"\)\n((?:WARNING.*\n)+)', text, re.MULTILINE)
    return {action: dict(re.findall(r'WARNING\((\w+), "(.*)"\)', lines)) for action, lines in blocks}


def warnings() -> str:
    rows = [
        ["; ".join(f"{words} (`{name}`)" for name, words in named.items()), action]
        for action, named in warnings_by_action().items()
    ]
    return table(["the run had", "what to do"], rows)


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (commands, analyzer_flags, program_flags, keys, columns, warnings)
}


def refreshed(page: str) -> str:
    return GENERATED.sub(lambda found: found[1] + TABLES[found[2]]() + found[3], page)


if __name__ == "__main__":
    for path in sorted((ROOT / "docs").glob("*.md")):
        path.write_text(refreshed(path.read_text()))
