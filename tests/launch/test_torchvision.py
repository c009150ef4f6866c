"""Each of torchvision's classification families, in a small configuration, against PyTorch."""

import copy
from collections import OrderedDict

import pytest
from torchvision import models, ops
from torchvision.models import convnext, efficientnet, mobilenetv3, regnet, swin_transformer, vgg

import torch
from support.own_models import Task, model_facts, pytorch_flops, saved_state, warnings_of
from torch import nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore:Scripted",
    "ignore:The TorchScript type system",
)

CLASSES = 3
HEAD = {"num_classes": CLASSES}


def with_narrow_head(model, features):
    """Nearly all of AlexNet's and VGG's parameters are in their two layers of 4,096."""
    model.classifier = nn.Sequential(nn.Dropout(), nn.Linear(features, 32), nn.ReLU(True), nn.Linear(32, CLASSES))
    return model


def small_inception():
    """Without the blocks that repeat the one before them."""
    model = models.inception_v3(init_weights=False, **HEAD)
    for name in ("5d", "6c", "6d", "6e", "7c"):
        setattr(model, f"Mixed_{name}", nn.Identity())
    return model


def small_mnasnet():
    """With one block in each stack."""
    model = models.mnasnet0_5(**HEAD)
    for layer in model.layers:
        if isinstance(layer, nn.Sequential):
            del layer[1:]
    return model


def small_efficientnet():
    blocks = [efficientnet.FusedMBConvConfig(2, 3, 2, 16, 16, 2), efficientnet.MBConvConfig(4, 5, 2, 16, 24, 2)]
    return models.EfficientNet(blocks, dropout=0.2, **HEAD)


def small_mobilenet_v3():
    block = mobilenetv3.InvertedResidualConfig
    blocks = [block(16, 3, 16, 16, True, "RE", 2, 1, 1), block(16, 5, 48, 16, True, "HS", 1, 1, 1)]
    return models.MobileNetV3(blocks, last_channel=32, **HEAD)


def small_swin(**version):
    return models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4], **HEAD, **version)


# Each has the side of its images. A name starts with the family's module in torchvision.
FAMILIES = {
    "alexnet": (64, lambda: with_narrow_head(models.alexnet(), 256 * 6 * 6)),
    "convnext": (
        32,
        lambda: models.ConvNeXt(
            [convnext.CNBlockConfig(16, 32, 1), convnext.CNBlockConfig(32, None, 2)], 0.1, 1, **HEAD
        ),
    ),
    "densenet": (32, lambda: models.DenseNet(8, (2, 2), 16, **HEAD)),
    "efficientnet": (32, small_efficientnet),
    "googlenet": (64, lambda: models.googlenet(init_weights=False, **HEAD)),
    "inception": (299, small_inception),
    "maxvit": (32, lambda: models.MaxVit((32, 32), 16, 4, [16, 32], [1, 1], 8, 0.2, **HEAD)),
    "mnasnet": (64, small_mnasnet),
    "mobilenetv2": (32, lambda: models.MobileNetV2(inverted_residual_setting=[[1, 16, 1, 1], [6, 24, 2, 2]], **HEAD)),
    "mobilenetv3": (32, small_mobilenet_v3),
    "regnet": (32, lambda: models.RegNet(regnet.BlockParams.from_init_params(3, 16, 16, 2, 8, se_ratio=0.25), **HEAD)),
    "resnet": (64, lambda: models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], **HEAD)),
    "resnet-resnext": (
        64,
        lambda: models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], groups=4, width_per_group=4, **HEAD),
    ),
    "shufflenetv2": (64, lambda: models.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64], **HEAD)),
    "squeezenet": (64, lambda: models.squeezenet1_1(**HEAD)),
    "swin_transformer": (32, small_swin),
    "swin_transformer-v2": (
        32,
        lambda: small_swin(
            block=swin_transformer.SwinTransformerBlockV2, downsample_layer=swin_transformer.PatchMergingV2
        ),
    ),
    "vgg": (
        32,
        lambda: with_narrow_head(models.VGG(vgg.make_layers([8, "M", 16, "M"], True), init_weights=False), 16 * 7 * 7),
    ),
    "vision_transformer": (32, lambda: models.VisionTransformer(32, 8, 2, 2, 16, 32, **HEAD)),
}


def test_no_family_is_left_out():
    modules = {models.get_model_builder(name).__module__.split(".")[-1] for name in models.list_models(models)}
    assert modules == {name.split("-")[0] for name in FAMILIES}


def without_randomness(model):
    for layer in model.modules():
        if isinstance(layer, nn.Dropout | ops.StochasticDepth):
            layer.p = 0.0
        if isinstance(layer, nn.Linear) and not layer.weight.any():
            layer.reset_parameters()  # A head of zeros would leave the layers before it without a gradient.
    return model


def flattened(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize("saving", ["scripted", "traced"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_and_counts_as_in_pytorch(family, saving):
    torch.manual_seed(0)
    side, build = FAMILIES[family]
    task, model = Task(CLASSES, side), without_randomness(build())
    if saving == "scripted":
        saved = torch.jit.script(model)
    else:
        saved = torch.jit.trace(copy.deepcopy(model), task.images[:2], check_trace=False)
    archive = task.train(saved, 1, {"optimizer.weight_decay": 0})
    expected, losses = task.train_in_pytorch(model, 1, lambda parameters: torch.optim.SGD(parameters, 0.01))

    assert archive.losses() == pytest.approx(losses, rel=1e-3)
    start = flattened(model)
    state = OrderedDict(saved_state(archive))
    if family == "mnasnet":
        state._metadata = model.state_dict()._metadata  # It demands a version, which no safetensors file holds.
    model.load_state_dict(state, strict=True)
    update, expected_update = flattened(model) - start, flattened(expected) - start
    # Batch norm over three images magnifies rounding, and the more so the deeper the model is.
    assert (update - expected_update).norm() < 0.05 * expected_update.norm()

    facts = model_facts(archive)
    assert facts["parameters"] == len(start)
    # The FLOPs are those of evaluation, and a trace of training keeps its auxiliary classifiers there.
    model.eval()
    model.training = saving == "traced" and family in ("googlenet", "inception")
    assert facts["forward_flops"] == pytorch_flops(model, task.images[:1])

    assert ("traced_mode" in warnings_of(archive)) == (saving == "traced")
    assert set(warnings_of(archive)) - {"traced_mode"} == (
        {"several_outputs"} if family in ("googlenet", "inception") else set()
    )
