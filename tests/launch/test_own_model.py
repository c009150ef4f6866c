"""The layout, modes, parameters and buffers of users' TorchScript models, against the same modules in PyTorch."""

import pytest
from torchvision.ops import StochasticDepth

import torch
from support.own_models import (
    CLASSES,
    Small,
    Task,
    around,
    assert_same_state,
    assert_trains_as_in_pytorch,
    model_facts,
    plain_sgd,
    saved_state,
    warnings_of,
)
from support.programs import analyze, harness, run, train
from torch import nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)

OPTIMIZERS = {
    "sgd": plain_sgd,
    "adam": lambda parameters: torch.optim.Adam(parameters, 0.01, weight_decay=0.1),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.01, weight_decay=0.1),
}


@pytest.fixture
def task():
    torch.manual_seed(0)
    return Task(CLASSES)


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


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("batch norm", nn.BatchNorm2d(4)),
        ("dropout", nn.Dropout2d(0.2)),
        ("stochastic depth", StochasticDepth(0.2, "row")),
    ],
)
def test_a_trace_gives_no_figure_of_the_mode_that_it_lacks(name, layer, task):
    traced = torch.jit.trace(around(layer).train(), task.images, check_trace=False)
    archive = task.train(traced, 1)
    assert name in warnings_of(archive)["traced_mode"]
    assert analyze("runs", archive.path)[0]["final_accuracy"] is None
    assert "needs an evaluation" in task.refusal(traced, {"train.target_accuracy": 50})
    assert f"{name} in evaluation mode" in task.refusal(torch.jit.trace(around(layer).eval(), task.images)).replace(
        "any `if self.training` and ", ""
    )


class NoisyInTraining(Small):
    def forward(self, x):
        return self.head(self.features(x + torch.randn_like(x) if self.training else x))


def test_a_trace_may_have_frozen_a_branch_of_the_users_own(task):
    model = NoisyInTraining()
    assert "any `if self.training` in evaluation mode" in task.refusal(torch.jit.trace(model.eval(), task.images))
    for saved, is_scored in (
        (torch.jit.trace(model.train(), task.images, check_trace=False), False),
        (torch.jit.script(model), True),
    ):
        assert (analyze("runs", task.train(saved, 1).path)[0]["final_accuracy"] is not None) == is_scored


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


def test_parameters_that_only_share_memory_are_refused(task):
    model = TiedAndFrozen()
    model.second.weight = nn.Parameter(model.first.weight.t())
    assert "second.weight with first.weight" in task.refusal(torch.jit.script(model))


@pytest.mark.parametrize("kind", ["buffer", "attribute", "frozen", "slice"])
def test_any_tensor_within_a_parameters_memory_is_refused(kind, task):
    model = Small()
    part = model.head.weight.detach()[2:]
    if kind == "buffer":
        model.register_buffer("alias", part)
    else:
        model.alias = part if kind == "attribute" else nn.Parameter(part, requires_grad=kind == "slice")
    assert "alias with head.weight" in task.refusal(torch.jit.script(model))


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


def test_a_sharded_optimizer_leaves_skipped_layers_alone_too_and_full_sharding_is_refused(task):
    model = CountsInAList()
    settings = {"sharding.mode": "optimizer", "optimizer.name": "adamw", "aggregation.method": "overlap"}
    sharded = task.train(torch.jit.script(model), 3, settings, workers=2)
    assert_same_state(sharded, task.train_in_pytorch(model, 3, OPTIMIZERS["adamw"])[0])
    assert "a TorchScript file runs as a whole" in task.refusal(torch.jit.script(model), {"sharding.mode": "full"})


class PartlyFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


def test_layers_that_were_saved_frozen_stay_so(task):
    assert_trains_as_in_pytorch(task, PartlyFrozen(nn.BatchNorm2d(3), nn.BatchNorm2d(3), Small()).train())


def test_state_that_no_checkpoint_holds_forbids_a_resume(task):
    torch.jit.script(CountsInAList()).save("model.pt")
    settings = task.settings | {"checkpoint.every_epochs": 1}
    run(*harness(settings))
    assert (
        "lacks the model's attribute 'seen'"
        in run(*harness(settings | {"train.epochs": 2}), "--resume", status=2).stderr
    )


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
