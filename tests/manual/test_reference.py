"""The manual's tables and links, and the surface that they describe."""

import re
from pathlib import Path

import pytest

import reference
from benchmarks.constructed import Constructed
from support.programs import ROOT, analyze, page_data, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SWEEP = ROOT / "tests/fixtures/format-1-sweep"
H100 = ROOT / "tests/fixtures/h100"
COLLECTIVES = ROOT / "tests/fixtures/format-2/collectives"


def source_text(*patterns):
    files = [
        path for folder in ("harness", "models") for pattern in patterns for path in (ROOT / folder).rglob(pattern)
    ]
    return "\n".join(path.read_text() for path in files)


def test_no_generated_table_is_stale():
    text = "".join(page.read_text() for page in PAGES)
    assert sorted(name for _, name, _ in reference.GENERATED.findall(text)) == sorted(reference.TABLES)
    assert reference.refreshed(text) == text, "run: scripts/env python3 scripts/reference.py"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_every_pointer_in_the_code_leads_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    pointers = set(re.findall(r"docs/[\w-]+\.md", source_text("*.?pp", "*.py", "*.def")))
    assert broken + [name for name in pointers if not (ROOT / name).exists()] == []


def test_the_readme_indexes_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_help_lists_every_command_under_a_question():
    known = re.search(r"valid: (.*)\)", run("analyzer", "zzzzzzzz", status=2).stderr)[1]
    assert sorted(reference.analyzer_commands()) == sorted(known.split(", "))


def test_a_flag_means_the_same_in_every_command():
    meanings = {}
    for command in reference.analyzer_commands():
        for flag, meaning in reference.flags_of("analyzer", command).items():
            meanings.setdefault(flag.split()[0], set()).add(meaning)
    # Each command has rows and files of its own, and plot's formats are those of images.
    assert {flag for flag, texts in meanings.items() if len(texts) > 1} == {"--by", "--output", "--format"}
    assert reference.flags_of("lockstep-ab")["--gate PERCENT"] in meanings["--gate"]


@pytest.mark.parametrize(("steps", "expected"), [("8-11", 4), ("10", 10), ("8-", 5)])
def test_steps_are_chosen_alike_for_a_table_and_for_a_trace(steps, expected):
    archive = H100 / "recorded/ddp-slow"
    said = run("analyzer", "trace", archive, "--steps", steps).stderr
    assert f"holds {expected} of 13 steps" in said
    as_range = "0-9" if steps == "10" else steps
    assert analyze("workers", archive, "--steps", steps) == analyze("workers", archive, "--steps", as_range)
    assert analyze("workers", archive, "--steps", steps) != analyze("workers", archive)


def test_every_column_is_defined_for_its_command(real_data):
    keys = {row.split(",")[0] for row in run("harness", "--list", "keys", "--format", "csv").stdout.splitlines()}
    for words in [
        *([command, SWEEP] for command in ("runs", "speedup", "choose", "shares", "epochs", "explain", "history")),
        ["runs", ROOT / "results/reference/shakespeare"],
        ["workers", H100 / "recorded/1f1b"],
        ["diagnose", H100 / "dumps/skip"],
        ["diagnose", H100 / "recorded/fsdp", "--by", "part"],
        ["predict", SWEEP],
        ["predict", SWEEP, "--held-out"],
        ["predict", "--at", real_data / "layouts/torchtitan.csv"],
        ["plan", "--model", "deepseek-v3", "--gpu", "B200", "--workers", 256, "--global-batch", 256],
        ["compare", SWEEP / "repeat-2", "--baseline", SWEEP / "repeat-3"],
        ["collectives", COLLECTIVES, "--predict", 4],
        ["links", COLLECTIVES, "--max-latency-us", 1],
        ["links", real_data / "nccl-tests/old-format"],
        *(["links", COLLECTIVES, "--by", row] for row in ("figure", "host")),
        *(["kernels", H100 / "traced/tp", "--by", row] for row in ("rank", "kernel")),
    ]:
        head = run("analyzer", *words, "--format", "csv", status=None).stdout.partition("\n")[0].split(",")
        defined = {name for owners, names, _ in reference.column_notes() if words[0] in owners for name in names}
        assert len(head) > 4
        assert set(head) - defined - {key for key in keys if "." in key} == set(), words


def test_no_column_or_warning_is_defined_that_the_code_lacks():
    source = source_text("*.cpp", "*.py")
    columns = {name for _, names, _ in reference.column_notes() for name in names}
    made_of_parts = re.compile(r".p_(wait|transfer)_s|\w+_(low|high|min|max)|final_loss")
    assert {name for name in columns if f'"{name}"' not in source and not made_of_parts.fullmatch(name)} == set()
    warnings = {name for named in reference.warnings_by_action().values() for name in named}
    in_python = set(re.findall(r'\.warn\(\s*"(\w+)"', source_text("*.py")))
    assert len(in_python) > 3
    assert in_python <= warnings
    assert {name for name in warnings if not re.search(rf'Flaw::{name}\b|"{name}"', source)} == set()


def test_warnings_with_one_action_are_printed_as_one():
    warnings = {"synthetic": "made up", "injected": "delayed", "debug": "slow", "of_a_later_release": "new"}
    Constructed(2, warnings=warnings).write(Path("run"))
    lines = [line for line in run("analyzer", "runs", "run").stdout.splitlines() if line.startswith("warning: ")]
    assert lines == [
        "warning: debug: slow",
        "warning: injected: delayed. Also synthetic: made up",
        "warning: of_a_later_release: new",
    ]
    assert analyze("runs", "run")[0]["warnings"].split() == sorted(warnings)


def users_inputs(real_data):
    return {
        "on_gpu.py": H100 / "recorded/fsdp",
        "job in ddp-slow": H100 / "traced/ddp-slow",
        "job in cifar10-resnet20-all-reduce": real_data / "mlbench/cifar10-resnet20-all-reduce",
        "resnet20": ROOT / "results/reference/one-epoch",
    }


@pytest.mark.parametrize("command", ["speedup", "shares", "workers", "explain"])
def test_a_job_is_called_what_its_owner_calls_it(command, real_data):
    for name, path in users_inputs(real_data).items():
        said = run("analyzer", command, path).stdout
        assert name in said
        assert not re.search(r"(gloo|nccl|mpi) (with|has) ", said)


def test_a_sharded_job_is_not_asked_to_run_on_one_worker():
    assert "run one" in run("analyzer", "speedup", H100 / "recorded/ddp-slow").stdout
    assert "run it with two counts that it fits" in run("analyzer", "speedup", H100 / "recorded/fsdp").stdout
    assert "run one" not in run("analyzer", "speedup", H100 / "recorded/fsdp").stdout


def test_the_smallest_run_is_offered_as_the_baseline(real_data):
    archives = sorted((real_data / "mlbench/cifar10-resnet20-all-reduce").glob("*nccl-[48].zip"))
    assert "--baseline-workers 4 sets it against its smallest run" in run("analyzer", "speedup", *archives).stdout
    assert analyze("speedup", *archives, "--baseline-workers", 4)[1]["speedup"] > 1


def test_the_page_names_no_flag_that_report_lacks(real_data):
    known = {flag.split()[0] for flag in reference.flags_of("analyzer", "report")}
    for path in [*users_inputs(real_data).values(), H100, SWEEP, COLLECTIVES, real_data / "training-logs"]:
        run("analyzer", "report", path)
        data = page_data("report.html")
        said = str(
            [data["answers"], data["warnings"], [(each["findings"], each["warnings"]) for each in data["galleries"]]]
        )
        advice = re.sub(r"`analyzer [^`]*`|script arguments [^),]*", "", said)
        assert set(re.findall(r"--[a-z][a-z-]+", advice)) <= known, path
