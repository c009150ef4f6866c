"""The recorder never changes how a script starts or ends, and its journals outlive the script."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from jobs.incident_trials import ending_in, wait_for_end
from jobs.launching import HERE, python, recorder, started
from support.programs import ROOT, Archive, analyze, run, wait_until

HABITS = HERE / "habits.py"
VARIABLES = {"PYTHONPATH": str(ROOT / "harness/python")}
PROBE = """
import atexit, json, sys
seen = {name: repr(globals().get(name)) for name in ("__name__", "__file__", "__package__", "__cached__")}
seen |= {"spec": __spec__ and __spec__.name, "argv": sys.argv, "path": sys.path, "torch": "torch" in sys.modules}
seen["input"] = sys.stdin.read()
atexit.register(lambda: print(json.dumps(seen | {"main": sys.modules["__main__"].seen is seen})))
sys.exit("it ends badly")
"""


@pytest.mark.parametrize("how", [["link.py"], ["-m", "job.probe"], ["job"]], ids=["script", "module", "folder"])
def test_a_script_sees_what_python_would_show_it(how):
    Path("job").mkdir()
    for name in ("probe", "__main__"):
        Path(f"job/{name}.py").write_text(PROBE)
    Path("link.py").symlink_to("job/probe.py")
    words = [*how, "--output", "theirs", "--", "-m", "--help", "two words"]
    plain, recorded = (
        run(sys.executable, *ours, *words, env=os.environ | VARIABLES, status=1, input="typed")
        for ours in ([], recorder())
    )
    assert json.loads(recorded.stdout) == json.loads(plain.stdout)
    assert recorded.stderr == plain.stderr == "it ends badly\n"


@pytest.mark.parametrize(("words", "message"), [([], "name the training script"), (["absent.py"], "no such file")])
def test_bad_arguments_are_refused(words, message):
    assert message in run(sys.executable, *recorder(), *words, env=os.environ | VARIABLES, status=2).stderr


@pytest.mark.parametrize(
    ("how", "exit_status", "status", "error"),
    [
        ("raise", 1, "failed", "ValueError in habits.py, line "),
        ("exit", 7, "failed", "status 7"),
        ("handled", 0, "complete", ""),
    ],
)
def test_the_exit_status_is_the_scripts(how, exit_status, status, error):
    ended = python(*recorder(), HABITS, "ending", how, status=exit_status)
    archive = Archive("out/metrics_none-1.zip")
    assert archive.manifest["status"] == status and error in archive.manifest["warnings"].get("failed", "")
    assert len(archive.table()["step"]) == 8
    assert not ended.warnings


@pytest.mark.parametrize(("how", "number"), [("term", signal.SIGTERM), ("kill", signal.SIGKILL)])
def test_a_killed_script_leaves_readable_journals(how, number):
    python(*recorder(), HABITS, "ending", how, workers=2, status=-number)
    wait_until(lambda: all(row["step_s"] for row in analyze("workers", "out")), 10)
    wait_until(lambda: analyze("runs", "out")[0]["status"] != "running", 10)
    assert [(row["status"], row["workers"]) for row in analyze("runs", "out")] == [("incomplete", 2)]
    run("harness", "--collect", "out")
    assert len(Archive("out/metrics_gloo-2.zip").table(rank=1)["step"]) >= 5


def test_hosts_without_a_shared_folder_keep_journals_of_one_run():
    for host in ("a", "b"):
        Path(host).mkdir()
    ended = python(*recorder(), HABITS, "own_collectives", workers=2, folders=["a", "b"])
    assert "harness --collect" in ended.text
    assert "missing_ranks" in analyze("runs", "a")[0]["warnings"]
    shutil.copytree("b/out", "a/out", dirs_exist_ok=True)
    assert [(row["status"], row["workers"]) for row in analyze("runs", "a")] == [("complete", 2)]


def test_a_rerun_overwrites_nothing():
    for _ in range(3):
        python(*recorder(), HABITS, "plain")
    assert sorted(str(path) for path in Path("out").rglob("*") if path.is_file()) == [
        f"out/{folder}metrics_none-1.zip" for folder in ("2/", "3/", "")
    ]
    assert len(analyze("runs", "out")) == 3


def test_one_ranks_unwritable_folder_costs_one_warning_and_holds_nobody_up():
    for host in ("a", "b"):
        Path(host).mkdir()
    Path("a/out").write_text("a file is in the way")
    words = [HABITS, "hooked", "fp16"]
    ended = python(*recorder(), *words, workers=2, folders=["a", "b"])
    (warning,) = ended.warnings
    assert "a/out" in warning and "the script is not affected" in warning
    assert ended.losses == python(*words, workers=2).losses
    assert [row["rank"] for row in analyze("workers", "b")] == [1]


def test_a_missing_writer_costs_one_warning():
    ended = python(*recorder(), HABITS, "annotated", variables={"PATH": "/nowhere"})
    assert len(ended.losses[0]) == 10
    assert ["lockstep-journal was not found" in line for line in ended.warnings] == [True]


def test_a_script_that_never_trains_is_told_so():
    Path("idle.py").write_text("import torch\ntorch.nn.Linear(2, 2)(torch.ones(2))\n")
    assert ["nothing was recorded" in line for line in python(*recorder(), "idle.py").warnings] == [True]
    assert not Path("out").exists()


OUTLIVES_RANK_0 = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.Linear(2, 1)
dist.barrier()
if dist.get_rank() == 0:
    sys.exit()
try:
    while dist.distributed_c10d._get_default_store().num_keys():
        pass
except RuntimeError:
    model(torch.ones(2)).sum().backward()
try:
    dist.all_reduce(torch.ones(1))
finally:
    if "destroy" in sys.argv:
        dist.destroy_process_group()
"""


@pytest.mark.parametrize("habit", ["plain", "destroy"])
def test_a_rank_whose_store_went_with_rank_0_is_still_a_victim(habit):
    Path("job.py").write_text(OUTLIVES_RANK_0)
    with started(*recorder(), "job.py", habit, workers=2) as job:
        ended = job.wait()
    assert ended.statuses == [0, 1] and "recorder has stopped" not in ended.text
    wait_for_end("out")
    assert [row["workers"] for row in analyze("runs", "out")] == [2]
    assert ending_in("out")["ranks"] == "0"


TRAINS_AND_THEN = """
import os, pathlib, torch
from lockstep_bench import record
from support.programs import analyze, wait_until
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters())
for step in range(6):
    model(torch.ones(2, 2)).sum().backward()
    optimizer.step()
wait_until(lambda: any(journal.stat().st_size for journal in pathlib.Path().rglob("*.lsj")))
"""
ENDS_OF_A_RECORDING = {
    "too many names": "for number in range(300): record.metric(f'metric_{number}', 1)",
    "a closed socket": "os.closerange(3, 256)\nwait_until(lambda: analyze('runs', 'out')[0]['status'] != 'running')",
}


@pytest.mark.parametrize("how", ENDS_OF_A_RECORDING)
def test_a_recording_that_ends_early_is_no_crash_of_its_script(how):
    Path("job.py").write_text(TRAINS_AND_THEN + ENDS_OF_A_RECORDING[how])
    variables = {"PYTHONPATH": f"{VARIABLES['PYTHONPATH']}:{HERE.parent}"}
    assert "recorder has stopped" in run(sys.executable, *recorder(), "job.py", env=os.environ | variables).stderr
    wait_for_end("out")
    assert run("analyzer", "diagnose", "out").stdout.startswith("Some ranks' records end without saying why")


RANK_1_IS_AHEAD = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters())
for step in range(2):
    model(torch.ones(2, 2)).sum().backward()
    for rank in (1, 0):
        if rank == dist.get_rank():
            optimizer.step()
        dist.barrier()
if dist.get_rank() == 1:
    os.kill(os.getpid(), 9)
dist.barrier()
"""


def test_a_rank_that_is_killed_before_its_journal_opens_is_placed_by_the_others():
    Path("job.py").write_text(RANK_1_IS_AHEAD)
    with started(*recorder(), "job.py", workers=2) as job:
        job.wait()
    wait_for_end("out")
    ending = ending_in("out")
    assert (ending["kind"], ending["ranks"], ending["first_step"]) == ("crash", "1", 2)
