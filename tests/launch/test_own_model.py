"""What users' own TorchScript models do, each against the same module in PyTorch."""

import copy
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from safetensors.torch import save_file
from torchvision.ops import StochasticDepth

import torch
from support.own_models import (
    Task,
    classifier_loss,
    model_facts,
    plain_sgd,
    pytorch_flops,
    saved_state,
    warnings_of,
)
from support.programs import analyze, harness, run, train
from torch import Tensor, nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)

CLASSES = 4
OPTIMIZERS = {
    "sgd": plain_sgd,
    "adam": lambda parameters: torch.optim.Adam(parameters, 0.01, weight_decay=0.1),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.01, weight_decay=0.1),
}


@pytest.fixture
def task():
    torch.manual_seed(0)
    return Task(CLASSES)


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


class ViewsFeatures(Small):
    def forward(self, x):
        return self.head(self.conv(x).view(x.size(0), -1))


class ViewsWeights(Small):
    def forward(self, x):
        return self.head(self.features(x)) / self.conv.weight.view(4, -1).std(1)


class ViewsOnlyInEvaluation(Small):
    def forward(self, x):
        return self.head(self.features(x) if self.training else self.conv(x).view(x.size(0), -1))


class ReadsStrides(Small):
    def forward(self, x):
        return self.head(self.conv(x).as_strided([x.size(0), 16], [16, 1]))


@pytest.mark.parametrize("kind", [Small, ViewsFeatures, ViewsWeights, ViewsOnlyInEvaluation, ReadsStrides])
def test_a_model_that_cannot_take_channels_last_gets_contiguous_tensors(kind, task):
    archive = assert_trains_as_in_pytorch(task, kind())
    assert model_facts(archive)["memory_format"] == ("channels_last" if kind is Small else "contiguous")
    assert set(warnings_of(archive)) == (set() if kind is Small else {"contiguous_input"})


def around(layer):
    return nn.Sequential(nn.Conv2d(3, 4, 4, 4), layer, nn.Flatten(), nn.Linear(16, CLASSES))


@pytest.mark.parametrize("mode", ["training", "evaluation"])
@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("batch norm", nn.BatchNorm2d(4)),
        ("dropout", nn.Dropout2d(0.2)),
        ("stochastic depth", StochasticDepth(0.2, "row")),
    ],
)
def test_a_trace_is_named_with_the_mode_that_it_keeps(name, layer, mode, task):
    model = around(layer).train(mode == "training")
    archive = task.train(torch.jit.trace(model, task.images, check_trace=False), 1)
    assert f"traced, and the trace keeps {name} in {mode} mode" in warnings_of(archive)["traced_mode"]
    assert "traced_mode" in analyze("runs", archive.path)[0]["warnings"]


def test_only_layers_that_a_trace_has_fixed_are_warned_of(task):
    scripted = torch.jit.script(around(nn.Sequential(nn.BatchNorm2d(4), nn.Dropout(), StochasticDepth(0.2, "row"))))
    assert not warnings_of(task.train(scripted.eval(), 1))
    one_mode = nn.Sequential(nn.BatchNorm2d(4, track_running_stats=False), nn.Dropout(0.0))
    assert not warnings_of(task.train(torch.jit.trace(around(one_mode), task.images), 1))
    # Neither eval() after tracing nor a script around the trace changes what was recorded.
    part = torch.jit.trace(nn.Dropout(), task.images, check_trace=False)
    assert "in training mode" in warnings_of(task.train(torch.jit.script(around(part)).eval(), 1))["traced_mode"]


def test_a_trace_of_training_keeps_test_images_out_of_its_statistics(task):
    model = around(nn.BatchNorm2d(4))
    traced = torch.jit.trace(model, task.images, check_trace=False)
    archive = task.train(traced, 2, {"train.evaluate_every": 1})
    assert_same_state(archive, task.train_in_pytorch(model, 2)[0])
    assert "train.freeze_norm cannot" in task.refusal(traced, {"train.freeze_norm": True})


class TiedAndFrozen(Small):
    def __init__(self):
        super().__init__()
        self.conv.requires_grad_(False)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.second.weight = self.first.weight
        self.again = self.first
        self.empty = nn.Parameter(torch.zeros(0))

    def forward(self, x):
        return self.head(self.again(self.second(self.first(self.features(x)).tanh())))


def test_frozen_and_tied_parameters_are_trained_counted_and_saved_as_in_pytorch(task):
    model = TiedAndFrozen()
    archive = assert_trains_as_in_pytorch(task, model)
    model.load_state_dict(saved_state(archive), strict=True)
    facts = model_facts(archive)
    assert facts["parameters"] == sum(each.numel() for each in model.parameters())
    assert facts["trainable_parameters"] == sum(each.numel() for each in model.parameters() if each.requires_grad)
    assert not warnings_of(archive)


def test_parameters_that_only_share_memory_are_warned_of(task):
    model = TiedAndFrozen()
    model.second.weight = nn.Parameter(model.first.weight.t())
    archive = task.train(torch.jit.script(model), 1)
    assert "second.weight with first.weight" in warnings_of(archive)["untied_parameters"]


@pytest.mark.parametrize("kind", ["buffer", "attribute", "frozen", "slice"])
def test_any_tensor_within_a_parameters_memory_is_warned_of(kind, task):
    model = Small()
    part = model.head.weight.detach()[2:]
    if kind == "buffer":
        model.register_buffer("alias", part)
    else:
        model.alias = part if kind == "attribute" else nn.Parameter(part, requires_grad=kind == "slice")
    archive = task.train(torch.jit.script(model), 1)
    assert "alias with head.weight" in warnings_of(archive)["untied_parameters"]


class CountsInAList(Small):
    seen: list[int]

    def __init__(self):
        super().__init__()
        self.early = nn.Linear(16, CLASSES)
        self.seen = []

    def forward(self, x):
        features = self.features(x)
        self.seen.append(1)
        return self.head(features) + self.early(features) if len(self.seen) < 2 else self.head(features)


def test_a_branch_on_state_in_a_list_leaves_the_skipped_layer_alone(task):
    assert_trains_as_in_pytorch(task, CountsInAList())


def test_batch_norm_that_was_saved_frozen_is_warned_of(task):
    model = nn.Sequential(nn.BatchNorm2d(3), Small())
    model[0].eval()
    assert "0 was saved in evaluation mode" in warnings_of(task.train(torch.jit.script(model), 1))["unfrozen_norm"]


class Buffers(Small):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(16)
        self.register_buffer("keep", torch.arange(3) > 0)
        self.register_buffer("order", torch.arange(16).flip(0))
        self.register_buffer("ones", torch.ones(1).expand(16))
        self.register_buffer("assigned", torch.zeros(16))
        self.register_buffer("brightest", torch.zeros((), dtype=torch.int32))
        self.register_buffer("scale", torch.tensor(2.0, dtype=torch.float64), persistent=False)

    def forward(self, x):
        features = self.norm(self.features(x))[:, self.order] * self.ones * self.scale
        if self.training:
            self.assigned = 0.5 * self.assigned + features.detach().abs().mean(0)
            self.brightest.add_((1000 * x.sum()).int())
        return self.head(features - self.assigned)


def test_buffers_of_every_kind_are_saved_as_they_stand_at_the_end(task):
    model = Buffers()
    archive = task.train(torch.jit.script(model), 3)
    expected, _ = task.train_in_pytorch(model, 3)
    state = saved_state(archive)
    # TorchScript does not record persistent=False, so its own state_dict() has that buffer too.
    assert state.keys() == torch.jit.load("model.pt").state_dict().keys()
    assert state.pop("scale") == 2
    assert state["norm.num_batches_tracked"] == 3
    assert state.pop("brightest") == pytest.approx(int(expected.brightest), abs=6)
    torch.testing.assert_close(state, {name: expected.state_dict()[name] for name in state}, rtol=1e-3, atol=1e-4)


def test_batch_norm_in_a_file_is_explained_under_strong_scaling(task):
    archive = task.train(torch.jit.script(around(nn.BatchNorm2d(4))), 1, workers=2)
    assert "batch_norm" in archive.manifest["warnings"]


class Experts(Small):
    """Bright and dark images take different layers, one layer runs every third step, and one never does."""

    def __init__(self, passes=1):
        super().__init__()
        self.bright, self.dark, self.seldom, self.never = (nn.Linear(16, 16) for _ in range(4))
        self.passes = passes
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        features = self.features(x)
        features = self.bright(features) if x.mean() > 0 else self.dark(features)
        if self.training:
            if int(self.calls) // self.passes % 3 == 1:
                features = self.seldom(features)
            self.calls.add_(1)
        return self.head(features)


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        ("sgd", {}),
        ("adam", {"backend": "mpi"}),
        ("adamw", {"aggregation.method": "overlap", "aggregation.bucket_mb": 0.001}),
    ],
)
def test_a_parameter_is_stepped_only_when_some_rank_uses_it(optimizer, settings):
    torch.manual_seed(0)
    task, model = Task(2), Experts()
    archive = task.train(torch.jit.script(model), 6, {"optimizer.name": optimizer} | settings, workers=2)
    assert len(archive.fingerprints()) == 1
    assert_same_state(archive, task.train_in_pytorch(model, 6, OPTIMIZERS[optimizer], workers=2)[0])
    assert "branches on values" in warnings_of(archive)["unused_parameters"]


def test_a_parameter_that_any_pass_of_a_step_uses_is_stepped():
    torch.manual_seed(0)
    task, model = Task(2), Experts(passes=2)
    archive = task.train(torch.jit.script(model), 6, {"train.batch_size": 1, "train.accumulate": 2})
    model.passes = 1
    expected, _ = task.train_in_pytorch(model, 6, workers=2)
    expected.calls *= 2
    assert_same_state(archive, expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregation.method": "signsgd"},
        {"aggregation.method": "gossip"},
        {"optimizer.name": "adam", "precision": "fp16"},
        {"aggregation.method": "overlap", "aggregation.bucket_mb": 0.0001},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_parameter_that_is_never_used_keeps_its_bits(settings, task):
    model = Small()
    model.spare = nn.Linear(4, 4)
    archive = task.train(torch.jit.script(model), 6, settings, workers=2)
    state = saved_state(archive)
    assert torch.equal(state["spare.weight"], model.spare.weight)
    assert not torch.equal(state["head.weight"], model.head.weight)
    assert len(archive.fingerprints()) == 1
    assert "no gradient reaches spare.weight, spare.bias" in warnings_of(archive)["unused_parameters"]
    if settings.get("aggregation.method") == "overlap":
        # The unused layer is in the first bucket, and must not hold the others back until backprop is over.
        steps, calls = archive.table(), archive.table("collectives")
        agg_s = steps["start_s"] + sum(
            steps[name] for name in ("batch_load", "init", "fwd_pass", "comp_loss", "backprop")
        )
        early = calls["bucket"] == 1
        assert (calls["enqueue_s"][early] < agg_s[calls["step"][early].astype(int)]).all()


@pytest.mark.parametrize("kind", [Experts, Buffers, ViewsFeatures])
def test_resuming_reaches_the_bits_of_an_unbroken_run(kind, task):
    scripted = torch.jit.script(kind())
    settings = {"optimizer.name": "adam", "checkpoint.every_epochs": 1, "train.evaluate_every": 1}
    unbroken = task.train(scripted, 5, settings, workers=2)
    settings = task.settings | settings
    train(2, settings | {"train.epochs": 2}, output="parts")
    resumed = train(2, settings | {"train.epochs": 5}, "--resume", output="parts")
    torch.testing.assert_close(saved_state(resumed), saved_state(unbroken), rtol=0, atol=0)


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
    model = OverTokens(encoder_layer()).eval()
    with torch.no_grad():
        traced = torch.jit.trace(copy.deepcopy(model), task.images)
        model.layer.requires_grad_(False)
        backbone_frozen = torch.jit.trace(model, task.images)
    assert "_transformer_encoder_layer_fwd" in str(traced.inlined_graph)
    assert "trace it with gradients on" in task.refusal(traced)
    assert model_facts(task.train(backbone_frozen, 1))["forward_flops"] == pytorch_flops(model, task.images[:1])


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
