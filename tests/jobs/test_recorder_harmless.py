"""A script that works alone works recorded, whatever it does with its classes, files and processes."""

import os
import sys
from pathlib import Path

import pytest

from jobs.launching import python, recorder
from support.programs import ROOT, analyze, run

WITH_LOCKSTEP = os.environ | {"PYTHONPATH": str(ROOT / "harness/python")}
TRAINING = """
import copy, importlib, multiprocessing, os, pickle, subprocess, sys, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def forward(self, x):
        return self.layer(x)

class Halving(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data /= 2

def train(net, steps=6):
    optimizer = Halving(net.parameters())
    for _ in range(steps):
        net(torch.ones(2, 2)).sum().backward()
        optimizer.step()
    return net, optimizer
"""
HABITS = {
    "reads its classes": "before = dict(vars(Net)); net, _ = train(Net()); assert dict(vars(Net)) == before",
    "compares modules": "Net.__eq__ = lambda *_: 1 / 0; Net.__hash__ = lambda self: 7; train(Net())",
    "pickles a bound call": "net, _ = train(Net()); pickle.loads(pickle.dumps(net.__call__))(torch.ones(2))",
    "copies": "copy.deepcopy(train(Net()))[0](torch.ones(2))",
    "changes its folder": "os.mkdir('in'); os.chdir('in'); train(Net())",
    "waits for its children": "train(Net()); child = subprocess.Popen(['true']); assert os.wait()[0] == child.pid\n"
    "try: os.wait()\nexcept ChildProcessError: pass",
    "uses a pool": "net, _ = train(Net())\nwith multiprocessing.Pool(1) as pool: assert pool.map(abs, [-1]) == [1]",
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_works_as_it_does_alone(habit):
    Path("job.py").write_text(TRAINING + HABITS[habit])
    assert not python(*recorder(), "job.py").warnings
    assert [(row["status"], row["samples"]) for row in analyze("runs", "out")] == [("complete", 12)]


@pytest.mark.parametrize("saving", ["cloudpickle.dumps(trained)", "dill.dumps(trained, recurse=True)"])
def test_a_model_and_an_optimizer_that_are_saved_with_their_classes_load_without_lockstep(saving):
    Path("job.py").write_text(
        f"{TRAINING}import cloudpickle, dill\ntrained = train(Net())\nopen('saved', 'wb').write({saving})"
    )
    run(sys.executable, *recorder(), "job.py", env=WITH_LOCKSTEP)
    loading = (
        "import pickle, torch; net, optimizer = pickle.load(open('saved', 'rb')); before = net.layer.bias.item()\n"
    )
    loading += "optimizer.step(); assert net(torch.zeros(2)).item() == before / 2"
    run(sys.executable, "-c", loading, env=os.environ | {"PYTHONPATH": ""})


def test_a_script_that_closes_every_descriptor_keeps_its_files_to_itself():
    closing = "train(Net()); os.closerange(3, 256)\nfiles = [open(f'{n}.txt', 'w') for n in range(20)]\ntrain(Net())\n"
    Path("job.py").write_text(TRAINING + closing + "for file in files: file.write('mine'); file.close()")
    run(sys.executable, *recorder(), "job.py", env=WITH_LOCKSTEP)
    assert {path.read_text() for path in Path().glob("*.txt")} == {"mine"}
