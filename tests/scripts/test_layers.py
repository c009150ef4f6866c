"""The build lets each layer include only the layers below it. These use the build's own compile commands."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from support.programs import ROOT, run


@pytest.fixture(scope="module")
def build():
    return Path(shutil.which("harness")).parents[1]


def preprocess(build, target, header):
    """Preprocesses a file that includes the header, as if it were one of the target's."""
    units = json.loads((build / "compile_commands.json").read_text())
    unit = next(unit for unit in units if f"CMakeFiles/{target}.dir/" in unit["command"])
    words = shlex.split(unit["command"])
    source = Path("probe.cpp").resolve()
    source.write_text(f'#include "{header}"\n')
    return run(*words[: words.index("-o")], "-M", source, cwd=unit["directory"], status=None)


def header_in(folder):
    return min((ROOT / "harness" / folder).glob("*.hpp")).relative_to(ROOT / "harness")


@pytest.mark.parametrize(
    ("target", "allowed", "forbidden"),
    [
        ("core", "core", "record"),
        ("catalog", "core", "record"),
        ("record", "catalog", "analyzer/analysis"),
        ("record", "record", "trainer/config"),
        ("formats", "record", "analyzer/analysis"),
        ("analysis", "record", "analyzer/report"),
        ("analysis", "record", "analyzer/formats"),
        ("report", "analyzer/analysis", "analyzer/commands"),
        ("commands", "analyzer/report", "trainer/config"),
        ("config", "record", "analyzer/analysis"),
        ("comm", "trainer/device", "trainer/strategies"),
        ("strategies", "trainer/comm", "analyzer/analysis"),
        ("tasks", "trainer/strategies", "analyzer/formats"),
        ("job", "trainer/comm", "analyzer/report"),
    ],
)
def test_a_layer_finds_the_headers_below_it_and_no_others(target, allowed, forbidden, build):
    right = preprocess(build, target, header_in(allowed))
    assert right.returncode == 0, right.stderr
    wrong = preprocess(build, target, header_in(forbidden))
    assert wrong.returncode != 0
    assert re.search(rf"probe\.cpp:1:\d+: fatal error: .?{header_in(forbidden)}", wrong.stderr)


@pytest.mark.parametrize("header", ["ATen/core/Tensor.h", "c10/core/Device.h", "torch/csrc/distributed/c10d/Store.hpp"])
def test_only_the_layers_that_ask_for_libtorch_get_it(header, build):
    assert preprocess(build, "comm", header).returncode == 0
    for target in ("core", "record", "analysis"):
        done = preprocess(build, target, header)
        assert done.returncode != 0
        assert "must build without LibTorch" in done.stderr


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ('#include "../record/run.hpp"', 1),
        ('#include "core/../record/run.hpp"', 1),
        ("  #  include <core/../record/run.hpp>", 1),
        ('#include "record/run.hpp"  // Not "../run.hpp".', 0),
    ],
)
def test_lint_refuses_an_include_through_a_parent_folder(line, status):
    Path("file.cpp").write_text(f"#include <string>\n{line}\n")
    script = 'source "$0" && refuse_parent_includes file.cpp'
    message = run("bash", "-c", script, ROOT / "scripts/lib/includes.sh", status=status).stderr
    assert ("file.cpp:2:" in message) == bool(status)


@pytest.mark.parametrize("program", ["harness", "analyzer", "lockstep-sweep", "lockstep-ab"])
def test_no_program_holds_the_full_path_of_a_source_file(program, build):
    folders = [ROOT, build, (build / ".prefix").read_text().strip()]
    pattern = "(?:{})/[\\w/.+-]*\\.(?:cpp|cxx|hpp|h)\\b".format("|".join(re.escape(str(each)) for each in folders))
    assert re.findall(pattern.encode(), (build / "bin" / program).read_bytes()) == []
