"""The outputs and operation counts of users' TorchScript models, and the files that are refused."""

import copy
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from safetensors.torch import save_file

import torch
from support.own_models import (
    CLASSES,
    Small,
    Task,
    around,
    assert_trains_as_in_pytorch,
    classifier_loss,
    model_facts,
    pytorch_flops,
    warnings_of,
)
from support.programs import harness, run, train
from torch import Tensor, nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


@pytest.fixture
def task():
    torch.manual_seed(0)
    return Task(CLASSES)


class Named(NamedTuple):
    early: Tensor
    logits: Tensor


class ReturnsNamedTuple(Small):
    def __init__(self):
        super().__init__()
        self.early = nn.Linear(16, CLASSES)

    def forward(self, x):
        return Named(self.early(self.features(x)), self.head(self.features(x)))


class ReturnsTuple(Small):
    def forward(self, x):
        scores = self.head(self.features(x))
        return self.features(x), scores, scores.softmax(1)


class ReturnsDict(Small):
    def forward(self, x):
        scores = self.head(self.features(x))
        return {"probabilities": scores.softmax(1), "logits": scores}


class ReturnsList(Small):
    def forward(self, x, temperature: float = 2.0):
        return [self.head(self.features(x)) / temperature]


@pytest.mark.parametrize(
    ("kind", "scores_of", "said"),
    [
        (
            ReturnsNamedTuple,
            lambda output: (output.logits, output.early),
            "0.3 times the cross-entropy of output.early",
        ),
        (ReturnsTuple, lambda output: output[1], "output[1] is taken as its scores; the loss leaves out output[0], "),
        (ReturnsDict, lambda output: output["logits"], "output['logits'] is taken as its scores"),
        (ReturnsList, lambda output: output[0], None),
    ],
)
def test_the_scores_are_found_among_several_outputs(kind, scores_of, said, task):
    archive = assert_trains_as_in_pytorch(
        task, kind(), loss_of=lambda output, labels: classifier_loss(scores_of(output), labels)
    )
    assert said in warnings_of(archive)["several_outputs"] if said else not warnings_of(archive)


def halve(module, inputs: tuple[Tensor], output: Tensor):
    return output / 2


def test_a_forward_hook_runs(task):
    model = Small()
    model.register_forward_hook(halve)
    assert_trains_as_in_pytorch(task, model)


def test_a_head_with_another_number_of_classes(task):
    archive = assert_trains_as_in_pytorch(task, Small(1000))
    assert "scores 1000 classes and the data has 4" in warnings_of(archive)["extra_classes"]
    assert "[2, 3], but the data has 4 classes" in task.refusal(torch.jit.script(Small(3)))


class Squeezes(Small):
    def forward(self, x):
        return self.head(self.features(x).squeeze())


def test_a_model_that_needs_two_images_is_evaluated_on_a_last_batch_of_one(task):
    model = Squeezes()
    archive = task.train(torch.jit.script(model), 2, {"train.batch_size": 2, "train.scaling": "weak"}, workers=2)
    assert model_facts(archive)["forward_flops"] == pytorch_flops(Small(), task.images[:1])
    synthetic = {"model": "model.pt", "data.image_size": 8, "data.synthetic_test_samples": 33}
    torch.jit.script(Squeezes(10)).save("model.pt")
    assert train(1, synthetic).events("evaluation")[0]["samples"] == 33


class OverTokens(nn.Module):
    """Gives a layer the image as twelve tokens of sixteen values."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.head = nn.Linear(16, CLASSES)

    def forward(self, x):
        return self.head(self.layer(x.reshape(x.size(0), 12, 16)).mean(1))


class FusedAttention(nn.Module):
    def forward(self, x):
        heads = x.view(x.size(0), 12, 2, 8).transpose(1, 2)
        attended = nn.functional.scaled_dot_product_attention(heads, heads[:, :, :5], heads[:, :, :5])
        return attended.transpose(1, 2).flatten(2)


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.lstm = nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(16, 16, batch_first=True)
        self.up = nn.ConvTranspose1d(12, 12, 3, padding=1, groups=2)

    def forward(self, x):
        x = self.up(self.gru(self.lstm(self.attention(x, x, x)[0])[0])[0])
        return torch.baddbmm(x, torch.einsum("bik,bjk->bij", x, x), x) / 100


def encoder_layer():
    return nn.TransformerEncoderLayer(16, 2, 24, dropout=0.0, batch_first=True)


@pytest.mark.parametrize("saving", ["scripted", "traced"])
@pytest.mark.parametrize("layer", [FusedAttention, Products, encoder_layer])
def test_fused_operators_count_as_the_products_in_them(layer, saving, task):
    model = OverTokens(layer())
    saved = torch.jit.script(model) if saving == "scripted" else torch.jit.trace(model, task.images)
    assert model_facts(task.train(saved, 1))["forward_flops"] == pytorch_flops(model.eval(), task.images[:1])


def test_a_trace_of_the_inference_fast_path_is_counted_or_refused(task):
    model = OverTokens(encoder_layer())
    model.layer.eval()
    with torch.no_grad():
        traced = torch.jit.trace(copy.deepcopy(model), task.images)
        model.layer.requires_grad_(False)
        backbone_frozen = torch.jit.trace(model, task.images)
    assert "_transformer_encoder_layer_fwd" in str(traced.inlined_graph)
    assert "trace it with gradients on" in task.refusal(traced)
    assert model_facts(task.train(backbone_frozen, 1))["forward_flops"] == pytorch_flops(model.eval(), task.images[:1])


class KeepsItsBatchSize(Small):
    def forward(self, x):
        return self.head(self.conv(x).reshape(len(x), -1))


class Ambiguous(Small):
    def forward(self, x):
        return self.features(x), self.head(self.features(x))


class Detached(Small):
    def forward(self, x):
        return self.head(self.features(x)).detach()


def test_a_model_that_cannot_train_is_refused_with_the_cause(task):
    for saved, said in [
        (torch.jit.script(around(nn.MaxPool2d(2))), "cannot be multiplied (2x4 and 16x4). The model must take any"),
        (torch.jit.trace(KeepsItsBatchSize(), task.images[:2]), "evaluation on images of shape [3, 3, 8, 8] failed"),
        (torch.jit.script(Ambiguous(10)), "name them 'logits'"),
        (torch.jit.script(Detached()), "depend on no parameter"),
        (torch.jit.script(Small().half()), "conv.weight is not float32"),
        (torch.jit.freeze(torch.jit.script(Small().eval())), "without torch.jit.freeze"),
    ]:
        message = task.refusal(saved)
        assert "'model.pt': " in message
        assert said in message


def test_another_kind_of_file_is_named_with_what_works(task):
    model = Small()
    torch.export.save(torch.export.export(model, (task.images,)), "exported.pt2")
    Path("renamed.pt").write_bytes(Path("exported.pt2").read_bytes())
    torch.save(model.state_dict(), "state.pt")
    torch.save(model, "legacy.pth", _use_new_zipfile_serialization=False)
    save_file(model.state_dict(), "model.safetensors")
    Path("empty.pt").touch()
    zipfile.ZipFile("other.zip", "w").close()
    for name, said in {
        "exported.pt2": "is a torch.export archive",
        "renamed.pt": "is a torch.export archive",
        "state.pt": "was written by torch.save",
        "legacy.pth": "was written by torch.save",
        "model.safetensors": "is a safetensors file",
        "empty.pt": "is empty",
        "other.zip": "is not a TorchScript file",
    }.items():
        message = run(*harness({"model": name}), status=2).stderr
        assert f"'{name}' {said}" in message
        assert "torch.jit.script(model).save" in message
    Path("cut.pt").write_bytes(torch.jit.script(model).save_to_buffer()[:-200])
    assert "is TorchScript, but this LibTorch cannot load it" in run(*harness({"model": "cut.pt"}), status=2).stderr
