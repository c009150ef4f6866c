"""Trains a PyTorch module both in the harness, as TorchScript, and in PyTorch itself."""

import copy
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import torch
from support.datasets import write_image_folders
from support.programs import Archive, harness, run, train
from torch import nn

AUXILIARY_WEIGHT = 0.3
CLASSES = 4


class Task:
    """A few images, each of its own class. Every step trains on all of them, so their order does not matter."""

    def __init__(self, count, side=8):
        pixels = np.random.default_rng(0).integers(0, 128, (count, side, side, 3), np.uint8)
        pixels[::2] += 128  # Bright and dark by turns, for the models that branch on an image.
        self.labels = torch.arange(count)
        self.images = (torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.25
        self.settings = {
            "data.path": write_image_folders("images", pixels, range(count)),
            "data.mean": "[0.5, 0.5, 0.5]",
            "data.deviation": "[0.25, 0.25, 0.25]",
            "augment.pad": 0,
            "augment.flip": False,
            "model": "model.pt",
            "save_weights": True,
            "train.scaling": "strong",
            "train.batch_size": count,
            "train.evaluate_every": 100,
            "optimizer.learning_rate": 0.01,
            "optimizer.weight_decay": 0.1,
        }

    def train(self, scripted, steps, settings=None, workers=1):
        scripted.save("model.pt")
        settings = self.settings | {"train.epochs": steps} | (settings or {})
        if workers > 1:
            return train(workers, settings)
        output = Path(f"out{len(list(Path().iterdir()))}")
        run(*harness(settings, output))
        return Archive(output / "metrics_gloo-1.zip")

    def refusal(self, scripted, settings=None):
        scripted.save("model.pt")
        return run(*harness(self.settings | (settings or {})), status=2).stderr

    def train_in_pytorch(self, module, steps, make_optimizer=None, loss_of=None, workers=1):
        """Gives the trained copy and its losses. Each worker's pass starts from the same buffers, as under DDP."""
        module = copy.deepcopy(module).train()
        optimizer = (make_optimizer or plain_sgd)(module.parameters())
        losses = []
        for _ in range(steps):
            optimizer.zero_grad(set_to_none=True)
            before = {name: buffer.clone() for name, buffer in module.named_buffers()}
            losses.append(0.0)
            for images, labels in zip(self.images.chunk(workers), self.labels.chunk(workers), strict=True):
                if workers > 1:
                    module.load_state_dict(before, strict=False)
                loss = (loss_of or classifier_loss)(module(images), labels) / workers
                loss.backward()
                losses[-1] += loss.item()
            optimizer.step()
        return module, losses


def plain_sgd(parameters):
    return torch.optim.SGD(parameters, 0.01, 0.9, weight_decay=0.1)


def classifier_loss(output, labels):
    """Of the scores alone, or of the scores followed by those of auxiliary classifiers."""
    scores, *auxiliary = output if isinstance(output, tuple) else [output]
    return torch.nn.functional.cross_entropy(scores, labels) + AUXILIARY_WEIGHT * sum(
        torch.nn.functional.cross_entropy(each, labels) for each in auxiliary
    )


def pytorch_flops(module, image):
    """PyTorch's counter has no formula for the CPU's fused attention or LSTM, so they run as plain products."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            FlopCounterMode(display=False) as counter,
        ):
            module(image)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    return counter.get_total_flops()


def saved_state(archive):
    return load_file(archive.path.with_name(archive.path.stem.replace("metrics", "weights") + ".safetensors"))


def model_facts(archive):
    return archive.events("setup")[0]["model"]


def warnings_of(archive):
    """By name, without those that depend on the machine."""
    return {event["name"]: event["text"] for event in archive.events("warning") if event["name"] in MODEL_WARNINGS}


MODEL_WARNINGS = {
    "contiguous_input",
    "extra_classes",
    "several_outputs",
    "traced_mode",
    "unused_parameters",
}


def assert_same_state(archive, expected):
    torch.testing.assert_close(saved_state(archive), dict(expected.state_dict()), rtol=1e-4, atol=2e-5)


def assert_trains_as_in_pytorch(task, model, **reference):
    archive = task.train(torch.jit.script(model), 3)
    expected, losses = task.train_in_pytorch(model, 3, **reference)
    assert archive.losses() == pytest.approx(losses, rel=1e-4)
    assert_same_state(archive, expected)
    return archive


class Small(nn.Module):
    def __init__(self, classes=CLASSES):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 4, 4)
        self.head = nn.Linear(16, classes)

    def features(self, x):
        return self.conv(x).tanh().flatten(1)

    def forward(self, x):
        return self.head(self.features(x))


def around(layer):
    return nn.Sequential(nn.Conv2d(3, 4, 4, 4), layer, nn.Flatten(), nn.Linear(16, CLASSES))
