"""Step tables as evidence, and sweeps of collectives extrapolated."""

from pathlib import Path

import pytest

from support.nccl_logs import Log, write
from support.programs import analyze, run

HEAD = "workers,hosts,batch_size,step_s"


def true_s(workers, batch):
    return 0.05 + 0.002 * batch + 0.2 * (workers - 1) / workers


def write_table(path, counts, seconds=true_s):
    rows = [f"{workers},{workers},{batch},{seconds(workers, batch)}" for workers in counts for batch in (8, 32, 128)]
    Path(path).write_text("\n".join([HEAD, *rows]))


def test_a_file_of_cases_in_the_folder_is_judged_and_not_fitted():
    write_table("fit.csv", (1, 2, 3, 4))
    write_table("judge.csv", (16, 8), lambda workers, batch: 2 * true_s(workers, batch))
    rows = analyze("predict", ".", "--at", "judge.csv")
    assert [row["workers"] for row in rows] == [16] * 3 + [8] * 3
    assert [row["error"] for row in rows] == pytest.approx([-0.5] * 6, abs=0.03)
    assert "error" not in analyze("predict", "fit.csv", "--at", "fit.csv")[0]


def test_two_tables_are_two_workloads():
    write_table("a.csv", (1, 2))
    write_table("b.csv", (1, 2))
    assert len(analyze("predict", ".", "--workers", 8, "--batch-size", 32)) == 2
    Path("cases.txt").write_text("workers,batch_size\n8,32")
    assert "name only one of them" in run("analyzer", "predict", ".", "--at", "cases.txt", status=2).stderr


def test_a_table_that_no_job_would_give_is_not_extrapolated_from():
    write_table("odd.csv", (1, 2, 4), lambda workers, batch: 10 / batch)
    assert run("analyzer", "predict", "odd.csv", status=2).stdout.startswith("The simulator cannot reproduce")


@pytest.mark.parametrize("row", ["0,1,8,1", "2,3,8,1", "2,1,8,0", "2,1,8,", "2,1,-8,1", "2,1,8,fast"])
def test_a_row_that_cannot_be_true_is_refused_by_its_line(row):
    Path("steps.csv").write_text(f"{HEAD}\n1,1,8,1\n{row}\n")
    assert "steps.csv:3" in run("analyzer", "predict", "steps.csv", status=2).stderr.replace(": line ", ":")


def test_a_step_table_is_only_for_predictions_and_these_never_read_their_own_output():
    write_table("steps.csv", (1, 2, 4))
    assert "`analyzer predict` and `analyzer plan` read" in run("analyzer", "speedup", "steps.csv", status=2).stderr
    first = run("analyzer", "predict", ".", "--format", "csv").stdout
    Path("predicted.csv").write_text(first)
    assert run("analyzer", "predict", ".", "--format", "csv").stdout == first
    assert "records no bytes" in run("analyzer", "predict", ".", "--bandwidth-gbps", 1, status=2).stderr


def test_a_sweep_is_not_predicted_from_itself():
    for hosts, rate in (("ab", 20), ("abcd", 20), ("abcdefgh", 2)):
        write(f"all_reduce-{len(hosts)}.log", Log(hosts=hosts, rate=rate).text())
    rows = [row for row in analyze("collectives", ".", "--predict", 8) if row["workers"] == 8]
    largest = {row["kind"]: row for row in rows}
    assert largest["predicted"]["time_us"] < largest["measured"]["time_us"] / 5
    assert all(row["time_us_low"] < row["time_us"] < row["time_us_high"] for row in rows if row["kind"] == "predicted")
    text = run("analyzer", "collectives", ".", "--predict", 64, status=2).stdout
    assert text.startswith("The simulator cannot reproduce its inputs")


def test_a_table_without_one_worker_gives_steps_but_no_speedup():
    write_table("steps.csv", (2, 3, 4))
    (row,) = analyze("predict", "steps.csv", "--workers", 8, "--batch-size", 32)
    assert row["step_s"] == pytest.approx(true_s(8, 32), rel=0.1)
    assert (row["speedup"], row["efficiency"], row["efficiency_limit_workers"]) == (None, None, None)
    text = run("analyzer", "predict", "steps.csv").stdout
    assert "no row with one worker" in text
    assert "efficiency falls" not in text
    assert "efficiency stays" not in text


def test_rows_of_two_methods_are_two_jobs_and_other_columns_are_named():
    rows = [
        f"{workers},{workers},{batch},{0.05 + 0.002 * batch + cost * (workers - 1) / workers},{method},a"
        for method, cost in (("allreduce", 0.2), ("fp16", 0.1))
        for workers in (1, 2, 3, 4)
        for batch in (8, 32)
    ]
    Path("steps.csv").write_text("\n".join([f"{HEAD},aggregation,Rack", *rows]))
    predicted = analyze("predict", "steps.csv", "--workers", 4, "--batch-size", 32)
    assert {row["aggregation"]: row["step_s"] for row in predicted} == pytest.approx(
        {"allreduce": 0.264, "fp16": 0.189}, rel=0.03
    )
    assert "the columns Rack are not read" in run("analyzer", "predict", "steps.csv").stdout


def test_a_column_that_the_times_go_by_tells_jobs_apart():
    rows = [
        f"{workers},{workers},32,{seconds * (2 - 1 / workers) + 0.001 * repeat},{gpu},{repeat}"
        for gpu, seconds in (("A100", 0.2), ("H100", 0.1))
        for workers in (1, 2, 3, 4)
        for repeat in (1, 2)
    ]
    Path("steps.csv").write_text("\n".join([f"{HEAD},gpu,repeat", *rows]))
    predicted = {row["workload.gpu"]: row["step_s"] for row in analyze("predict", "steps.csv", "--workers", 4)}
    assert predicted == pytest.approx({"A100": 0.35, "H100": 0.175}, rel=0.05)
