"""Lockstep's models as PyTorch users write them, with their tensors in the same order."""

from collections.abc import Callable

from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def activation(width: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def unit(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(conv(inputs, outputs, 3, stride), activation(outputs))


class Basic(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(unit(inputs, width, stride), conv(width, width), nn.BatchNorm2d(width))
        self.shortcut = nn.Sequential(*([conv(inputs, width, 1, stride), nn.BatchNorm2d(width)] if stride > 1 else []))

    def forward(self, images: Tensor) -> Tensor:
        change: Tensor = self.branch(images)
        return change.add_(self.shortcut(images)).relu_()


class Preactivated(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.activate = activation(inputs)
        self.branch = nn.Sequential(unit(inputs, width, stride), conv(width, width))
        self.projection = conv(inputs, width, 1, stride) if stride > 1 else None

    def forward(self, images: Tensor) -> Tensor:
        active = self.activate(images)
        change: Tensor = self.branch(active)
        return change.add_(images if self.projection is None else self.projection(active))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(unit(width, width), unit(width, width))

    def forward(self, images: Tensor) -> Tensor:
        return images.add(self.branch(images))


class Damp(nn.Module):
    def forward(self, scores: Tensor) -> Tensor:
        return scores * 0.125


def stages(block: Callable[[int, int, int], nn.Module]) -> list[nn.Module]:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return [block(inputs, width, width // inputs) for inputs, width in zip(widths, widths[1:], strict=False)]


def build(name: str) -> nn.Module:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    if name == "resnet20":
        return nn.Sequential(unit(3, 16), *stages(Basic), *head)
    if name == "preact20":
        return nn.Sequential(conv(3, 16), *stages(Preactivated), activation(64), *head)
    body = [unit(3, 64), unit(64, 128), nn.MaxPool2d(2), Residual(128), unit(128, 256), nn.MaxPool2d(2)]
    body += [unit(256, 512), nn.MaxPool2d(2), Residual(512), nn.MaxPool2d(4)]
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(512, 10, bias=False), Damp())
