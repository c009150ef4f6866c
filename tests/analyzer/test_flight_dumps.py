"""`diagnose` on the dumps of PyTorch's flight recorder."""

import json
import os
import pickle
import random
import shutil
from pathlib import Path

import pytest

from benchmarks.constructed_dumps import Dumps
from support.programs import ROOT, analyze, run

H100 = ROOT / "tests/fixtures/h100/dumps"


def blamed(*paths):
    return [(row["kind"], row["ranks"]) for row in analyze("diagnose", *paths)]


def said(*paths):
    done = run("analyzer", "diagnose", *paths)
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(("name", "ranks"), [("gpu-error", "12,14"), ("stuck-host", "9,14")])
def test_nvidias_faults_are_traced_to_their_ranks(name, ranks, real_data):
    assert blamed(real_data / "hangs" / name) == [("hang", ranks)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sleep", [("hang", "1")]),
        ("skip", [("mismatch", "1")]),
        ("1f1b-skip", [("mismatch", "0")]),
        ("healthy", []),
        ("healthy-json", []),
    ],
)
def test_real_nccl_jobs(name, expected):
    assert blamed(H100 / name) == expected


def test_the_answer_has_the_call_and_the_stacks():
    text = said(H100 / "sleep")
    assert "rank 1 never reached all_reduce of 1048576 Float values (call 16 among all ranks)" in text
    assert "of ranks 0 and 2: distributed_c10d.py:3068 in all_reduce < on_gpu.py:133 in misbehave" in text


@pytest.mark.parametrize("keeps_finished", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_waits_are_followed_across_groups(seed, keeps_finished):
    stuck = random.Random(seed).randrange(24)
    assert blamed(Dumps(24, tp=4, stuck=stuck, keeps_finished=keeps_finished).write("d")) == [("hang", str(stuck))]


@pytest.mark.parametrize("stuck", [0, 5, 7])
def test_a_rank_without_a_file_is_a_suspect(stuck):
    (Dumps(8, tp=4, stuck=stuck).write("d") / f"rank_{stuck}").unlink()
    assert blamed("d") == [("hang", str(stuck))]
    assert f"has no file of rank {stuck}" in said("d")


def test_a_missing_file_is_no_hang():
    (Dumps(8, tp=4).write("d") / "rank_3").unlink()
    assert blamed("d") == []


def test_a_victims_damaged_file_is_named_and_the_culprit_is_still_found():
    victim = Dumps(8, tp=4, stuck=5).write("d") / "rank_2"
    victim.write_bytes(victim.read_bytes()[:9000])
    assert "5" in blamed("d")[0][1].split(",")
    assert "rank_2: not a whole dump of the flight recorder" in said("d")


def test_a_victims_missing_file_does_not_hide_the_culprit_under_gloo():
    for rank in (0, 1):
        dump = pickle.loads((H100 / f"sleep/nccl_trace_rank_{rank}").read_bytes()) | {"pg_config": {}}
        for entry in dump["entries"]:
            entry |= {"profiling_name": entry["profiling_name"].replace("nccl", "gloo"), "state": "scheduled"}
        Path(f"rank_{2 * rank}").write_bytes(pickle.dumps(dump))
    assert blamed(".") == [("hang", "1,2")]
    assert "rank 2 never reached all_reduce" in said(".")


def test_a_wrong_size_is_outvoted():
    dumps = Dumps(8, tp=4)
    odd = dumps.dump_of(6)
    odd["entries"][50]["input_sizes"] = [[17]]
    (dumps.write("d") / "rank_6").write_bytes(pickle.dumps(odd))
    assert blamed("d") == [("mismatch", "6")]
    assert "rank 6 called all_reduce of 17 BFloat16 values where rank 4 called all_reduce of 4194304" in said("d")


def test_json_gives_what_pickles_give():
    for file in (H100 / "sleep").iterdir():
        Path(f"{file.name}.json").write_text(json.dumps(pickle.loads(file.read_bytes()), indent=1))
    assert said(".") == said(H100 / "sleep")


def test_each_host_may_have_a_folder_and_two_jobs_stay_apart():
    for rank, file in enumerate(sorted((H100 / "sleep").iterdir())):
        Path(f"one/host{rank // 2}").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, f"one/host{rank // 2}")
    assert blamed("one") == [("hang", "1")]
    for stuck in (1, 6):
        Dumps(8, tp=4, stuck=stuck).write(f"two/{stuck}")
    assert blamed("two") == [("hang", "1"), ("hang", "6")]


def test_the_report_opens_with_the_hang():
    assert "rank 1 never reached" in run("analyzer", "report", H100 / "sleep", "--output", "report.html").stderr


def test_a_pickle_runs_no_code():
    class Attack:
        def __reduce__(self):
            return os.mkdir, ("attacked",)

    Path("rank_0").write_bytes(pickle.dumps(Dumps(8).dump_of(0) | {"extra": Attack()}))
    assert "a call of posix.mkdir" in run("analyzer", "diagnose", "rank_0", status=2).stderr
    assert not Path("attacked").exists()


def test_a_name_without_a_rank_is_refused():
    shutil.copy(H100 / "sleep/nccl_trace_rank_0", "dump")
    assert "its name must end with that" in run("analyzer", "diagnose", "dump", status=2).stderr
