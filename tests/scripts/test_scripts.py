import functools
import hashlib
import http.server
import os
import shutil
import threading
from pathlib import Path

import pytest

from support.programs import ROOT, analyze, flags, run


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_fetch_data_follows_a_redirect_and_keeps_a_file_with_the_right_hash(server):
    Path("served/moved").mkdir()
    Path("served/moved/index.html").write_bytes(b"images")
    words = [
        ROOT / "scripts/fetch-data",
        "--url",
        f"{server}/moved",
        "--sha256",
        hashlib.sha256(b"images").hexdigest(),
        "--output",
        "my data",
    ]
    assert Path(run(*words).stdout.strip()).read_bytes() == b"images"
    assert "Downloading" not in run(*words).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<!DOCTYPE html>", "web page"), (b"short", "expected 170052171"), (None, "download failed")],
)
def test_fetch_data_keeps_nothing_else(content, message, server):
    if content:
        Path("served/file").write_bytes(content)
    assert message in run(ROOT / "scripts/fetch-data", "--url", f"{server}/file", status=1).stderr
    assert list(Path("data").iterdir()) == []


def test_a_fetched_micromamba_with_the_wrong_hash_is_never_run(server, tmp_path):
    Path("served/micromamba").write_text("#!/bin/sh\ntouch ran\n")
    Path("bin").mkdir()
    for tool in (
        "bash",
        "dirname",
        "grep",
        "sha256sum",
        "cut",
        "uname",
        "mkdir",
        "flock",
        "curl",
        "wget",
        "wc",
        "head",
        "rm",
        "tail",
    ):
        if shutil.which(tool):
            Path("bin", tool).symlink_to(shutil.which(tool))
    variables = {
        "PATH": str(tmp_path / "bin"),
        "LOCKSTEP_CACHE": str(tmp_path / "cache"),
        "LOCKSTEP_MICROMAMBA_URL": f"{server}/micromamba",
        "no_proxy": "127.0.0.1",
    }
    assert "SHA-256" in run(ROOT / "scripts/build", env=variables, status=1).stderr
    assert not Path("ran").exists()


def test_an_installed_prefix_runs_from_anywhere(tmp_path):
    build = Path(shutil.which("harness")).parents[1]
    tools = Path((build / ".prefix").read_text().strip()) / "bin"
    run(tools / "cmake", "--install", build, "--prefix", "first")
    Path("first").rename("moved here")
    variables = {"PATH": f"{tmp_path}/moved here/bin:{tools}:/usr/bin:/bin"} | {
        name: value for name, value in os.environ.items() if name.startswith(("OMPI_ALLOW", "HOME", "LOCKSTEP_KEEP"))
    }
    run("lockstep-sweep", "--config", "mlp", "--workers", "1,2", *flags({}), env=variables)
    assert [row["status"] for row in analyze("runs", "results/mlp")] == ["complete"] * 2


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("analyzer sp", "speedup"),
        ("analyzer compare --ga", "--gate"),
        ("harness --config mlbench-", "mlbench-light.yaml"),
        ("harness --set train.ep", "train.epochs"),
    ],
)
def test_completion(line, expected):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _lockstep; echo "${COMPREPLY[@]}"'
    assert run("bash", "-c", script, ROOT / "scripts/completion.bash", *line.split()).stdout.split() == [expected]
