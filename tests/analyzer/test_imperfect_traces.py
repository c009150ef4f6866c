"""Simulated traces with the faults that real profilers leave, and with work that must not be taken for other work."""

from pathlib import Path

import pytest

from benchmarks.simulated_traces import SimulatedJob, write_trace
from support.programs import analyze, run


def edited(folder, edit, job=None):
    """`edit` changes a rank's list of events in place."""
    for rank, trace in enumerate((job or SimulatedJob()).traces()):
        edit(trace["traceEvents"])
        write_trace(Path(folder, f"rank{rank}.json"), trace)
    return folder


def kernels_in(events):
    return [event for event in events if event["cat"] == "kernel"]


def step_ms(folder):
    return {row["phase"]: row["step_ms"] for row in analyze("shares", folder)}


def answer(command, folder):
    return run("analyzer", command, folder).stdout.partition("\n\n")[0]


@pytest.mark.parametrize(("place", "microseconds"), [(70, 3.4e6), (70, 7.4e15), (-1, 1e9)])
def test_a_kernel_that_cannot_have_lasted_so_long_is_left_out_and_counted(place, microseconds):
    clean = SimulatedJob().write("clean")
    edited("long", lambda events: kernels_in(events)[place].update(dur=microseconds))
    assert step_ms("long") == pytest.approx(step_ms(clean), rel=0.01)
    assert analyze("kernels", "long")[0]["span_s"] == pytest.approx(analyze("kernels", clean)[0]["span_s"], rel=0.01)
    assert "badly_timed_events" in analyze("runs", "long")[0]["warnings"]


def lose(which):
    def edit(events):
        lost = {id(event) for event in kernels_in(events)[which]}
        events[:] = [event for event in events if id(event) not in lost]

    return edit


def test_steps_that_lost_kernels_are_left_out():
    edited("lost", lose(slice(100)))
    assert step_ms("lost") == pytest.approx(step_ms(SimulatedJob().write("clean")), rel=0.01)
    warnings = analyze("runs", "lost")[0]["warnings"].split()
    assert "lost_events" in warnings and "launch_bound" not in warnings
    assert answer("kernels", "lost").startswith("Cannot tell: the profiler lost or mistimed 200 kernels")


@pytest.mark.parametrize("command", ["shares", "workers", "explain", "kernels"])
def test_without_a_whole_step_the_first_sentence_cannot_tell(command):
    edited("lost", lose(slice(None, None, 2)))
    assert answer(command, "lost").startswith("Cannot tell: the profiler lost")
    assert "launch_bound" not in analyze("runs", "lost")[0]["warnings"]


@pytest.mark.parametrize(
    ("name", "communicates"),
    [
        ("void deep_ep::intranode::dispatch<8, 768>(int4*)", True),
        ("void multimem_all_reduce_kernel<float, 16>(float*)", True),
        ("void vllm::cross_device_reduce_1stage<half, 8>(half*)", True),
        ("void tensorrt_llm::kernels::twoShotAllReduceKernel<half>(Params)", True),
        ("triton_poi_fused_all_reduce_add_3", False),
        ("void at::native::reduce_kernel<512, 1>(ReduceOp<float>)", False),
    ],
)
def test_communication_is_known_whichever_library_does_it(name, communicates):
    def rename(events):
        for event in kernels_in(events):
            if event["name"].startswith("nccl"):
                event.update(name=name, args={key: event["args"][key] for key in ("device", "stream", "correlation")})

    comm_s = analyze("kernels", edited("traces", rename))[0]["comm_s"]
    assert comm_s == pytest.approx(12 * 2 * 500e-6 * communicates)


def test_a_gpu_that_waits_for_the_loader_does_not_set_the_pace():
    assert "Compute sets the pace" in answer("kernels", SimulatedJob().write("busy"))
    assert "wait for the data loader in 3" in answer("kernels", SimulatedJob(loader=12_000).write("idle"))


def launches(folder, kernel, operator="linear", **shapes):
    def rename(events):
        for event in events:
            event["name"] = event["name"].replace("linear", operator)

    for launch, name in enumerate("abc"):
        job = SimulatedJob(kernel=kernel + launch, start=1.7e15 + 1e9 * launch + 1e5 * kernel, **shapes)
        edited(f"{folder}/{name}", rename, job)
    return folder


@pytest.mark.parametrize(
    ("old", "change", "status"),
    [
        ({"batch_size": 32}, {}, 3),
        ({"batch_size": 32}, {"batch_size": 64}, 4),
        ({"batch_size": 32}, {"width": 128}, 4),
        ({}, {}, 4),
        ({}, {"operator": "conv2d"}, 4),
    ],
    ids=str,
)
def test_traced_jobs_are_compared_only_if_they_do_the_same_work(old, change, status):
    words = [launches("new", 2000, **old | change), "--baseline", launches("old", 1000, **old)]
    run("analyzer", "compare", *words, "--gate", 5, status=status)


@pytest.mark.parametrize(("alone", "together"), [(64, 32), (None, None)])
def test_one_worker_is_no_baseline_unless_its_batch_is_known_to_be_the_same(alone, together):
    SimulatedJob(1, transfer=0, batch_size=alone).write("traces/one")
    SimulatedJob(batch_size=together).write("traces/two")
    assert {row["basis"] for row in analyze("explain", "traces", "--where", "workers=2")} == {"own_work"}
    assert "is not known to do the same work" in run("analyzer", "explain", "traces").stdout


def test_a_traced_job_is_predicted_to_take_what_it_took():
    SimulatedJob(8, transfer=5000).write("traces")
    words = ["--workers", 8, "--workers-per-host", 8, "--bandwidth-gbps", 100, "--latency-us", 10]
    (row,) = analyze("predict", "traces", *words)
    assert row["step_s"] == pytest.approx(analyze("runs", "traces")[0]["step_s"], rel=0.05)
