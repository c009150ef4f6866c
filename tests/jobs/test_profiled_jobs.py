"""A delay in a real two-rank job is found in the traces of PyTorch's own profiler."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from jobs.launching import python
from support.programs import analyze, run

STEPS = 19
PROFILED = STEPS - 3
DELAY_MS = 80

# A launch's imports take longer than its training, so each script is run twice in one.
TWICE = """
import runpy, sys, torch.distributed
script, common = sys.argv[1], sys.argv[2:]
sys.path.insert(0, script.rpartition("/")[0])
torch.distributed.init_process_group("gloo")
torch.distributed.init_process_group = torch.distributed.destroy_process_group = lambda *_, **__: None
for rank, place in (("1", "loader"), ("0", "model")):
    sys.argv = [script, *common, "--slow-rank", rank, "--slow-in", place, "--profile", place]
    runpy.run_path(script, run_name="__main__")
"""


@pytest.mark.timed
@pytest.mark.parametrize("script", ["ddp", "fsdp2", "hf_trainer"])
@pytest.mark.exhaustive
def test_a_planted_delay_is_traced_to_its_rank_and_phase(script):
    Path("twice.py").write_text(TWICE)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    job = [Path(__file__).with_name(f"{script}.py"), "--steps", STEPS, "--delay-ms", DELAY_MS]
    run(*launcher, "--nproc-per-node", 2, "twice.py", *job, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})

    for place, slow_rank, phase in (("loader", 1, "batch_load"), ("model", 0, "fwd_pass")):
        rows = analyze("workers", place)
        named = [(row["rank"], row["slow_phase"], row["excess_ms"]) for row in rows if row["straggler"]]
        assert named == [(slow_rank, phase, pytest.approx(DELAY_MS, rel=0.25))]
        waited_ms = 1000 * (rows[1 - slow_rank]["wait_s"] - rows[slow_rank]["wait_s"])
        assert waited_ms == pytest.approx(DELAY_MS, rel=0.25)
        assert f"rank {slow_rank} on " in run("analyzer", "explain", place).stdout
    assert [row["warnings"] for row in analyze("runs", ".")] == ["profiler_overhead"] * 2

    run("analyzer", "trace", "loader", "--output", "timeline.json")
    sent = Counter()
    for event in json.loads(Path("timeline.json").read_text())["traceEvents"]:
        if event.get("cat") == "collectives" and event["pid"] == 0:
            sent[event["name"]] += event["args"]["bytes"]
    gradient_bytes = 4 * (2 * (64 * 64 + 64) + 64 * 10 + 10)
    if script == "ddp":
        assert sent == {"all_reduce": PROFILED * gradient_bytes}
    if script == "fsdp2":
        assert set(sent) == {"all_gather", "reduce_scatter"}
        assert sent["reduce_scatter"] == PROFILED * gradient_bytes < sent["all_gather"]


VALIDATING = """
import time, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
batches = torch.utils.data.DataLoader(torch.ones(5, 4))
schedule = torch.profiler.schedule(wait=0, warmup=1, active=14, repeat=1)
save = lambda profiler: profiler.export_chrome_trace("trace.json")
with torch.profiler.profile(schedule=schedule, on_trace_ready=save) as profiler:
    for epoch in range(3):
        for inputs in batches:
            time.sleep(0.02)
            model(inputs).sum().backward()
            optimizer.step()
            profiler.step()
        for inputs in batches if epoch == 0 else []:
            time.sleep(0.2)
"""


@pytest.mark.timed
def test_a_validation_between_epochs_is_no_part_of_the_steady_steps():
    run(sys.executable, "-c", VALIDATING)
    (row,) = analyze("runs", "trace.json")
    assert row["step_s"] == pytest.approx(0.02, rel=0.5)
    assert "evaluation: 1 step fetched batches" in run("analyzer", "shares", "trace.json").stdout


ACCUMULATING = """
import torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for name, batch, passes in (("plain", 8, 1), ("again", 8, 1), ("larger", 16, 1), ("accumulated", 8, 3)):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=4, repeat=1)
    save = lambda profiler: profiler.export_chrome_trace(f"{name}.json")
    with torch.profiler.profile(schedule=schedule, on_trace_ready=save, record_shapes=True) as profiler:
        for _ in range(5):
            for _ in range(passes):
                model(torch.ones(batch, 4)).sum().backward()
            optimizer.step()
            profiler.step()
"""


def test_another_batch_size_or_accumulation_is_other_work():
    Path("job.py").write_text(ACCUMULATING)
    python("job.py")
    for name in ("again", "larger", "accumulated"):
        said = run("analyzer", "compare", f"{name}.json", "--baseline", "plain.json").stdout
        assert ("not of the same work" in said) == (name != "again")
