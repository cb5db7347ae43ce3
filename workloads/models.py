"""Small, cheap encoders for each kind of sample."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.shapes import Shape, channel_axis, kind


def build_submodel(model: str, modality: str, shape: Shape, classes: int) -> nn.Module:
    if model != "auto":
        from workloads.paper_models import paper_submodel

        return paper_submodel(model, modality, shape, classes)
    encoder = {"vector": VectorEncoder, "sequence": SequenceEncoder, "image": ImageEncoder}
    return encoder[kind(shape)](shape, classes)


def time_first(batch: Tensor, shape: Shape) -> Tensor:
    """Return sequences as batch × time × channels."""
    return batch.transpose(1, 2) if channel_axis(shape) == 0 else batch


def sequence_sizes(shape: Shape) -> tuple[int, int]:
    """Return the steps and the channels."""
    return (shape[1], shape[0]) if channel_axis(shape) == 0 else (shape[0], shape[1])


def image_sizes(shape: Shape) -> tuple[int, int, int]:
    """Return the channels, the height and the width."""
    if len(shape) == 2:
        return 1, shape[0], shape[1]
    first, second, third = shape[-3:]
    return (third, first, second) if channel_axis(shape) == len(shape) - 1 else shape[-3:]  # type: ignore[return-value]


def frames(batch: Tensor, shape: Shape) -> Tensor:
    """Return images, or all frames of clips, as frames × channels × height × width."""
    if channel_axis(shape) == len(shape) - 1:
        batch = batch.movedim(-1, -3)
    return batch.reshape(-1, *image_sizes(shape))


def mean_over_frames(features: Tensor, shape: Shape) -> Tensor:
    if len(shape) <= 3:
        return features
    return features.unflatten(0, (-1, math.prod(shape[:-3]))).mean(1)


def _hidden(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return layer


class VectorEncoder(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.first = _hidden(math.prod(shape), 96)
        self.second = _hidden(96, 96)
        self.output = nn.Linear(96, classes)

    def forward(self, batch: Tensor) -> Tensor:
        logits: Tensor = self.output(self.second(self.first(batch.flatten(1)).relu()).relu())
        return logits


class SequenceEncoder(nn.Module):
    """Two strided convolutions over time, pooled, and a small head.

    Each stride equals its kernel, so a convolution is a reshape and one matrix product, which at
    these sizes takes a fraction of Conv1d's time.
    """

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.shape = shape
        steps, channels = sequence_sizes(shape)
        self.patch = max(1, min(steps // 16, 32 // channels, 8), steps // 128)
        self.group = min(4, steps)
        self.padding = -steps % (self.patch * self.group)
        self.first = _hidden(self.patch * channels, 32)
        self.second = _hidden(self.group * 32, 64)
        self.head = _hidden(128, 56)
        self.output = nn.Linear(56, classes)

    def forward(self, batch: Tensor) -> Tensor:
        batch = time_first(batch, self.shape)
        if self.padding:
            batch = functional.pad(batch, (0, 0, 0, self.padding))
        groups = batch.shape[1] // (self.patch * self.group)
        patches = self.first(batch.reshape(-1, self.first.in_features)).relu()
        features = self.second(patches.view(-1, self.second.in_features)).relu()
        features = features.view(-1, groups, self.second.out_features)
        pooled = torch.cat([features.mean(1), features.amax(1)], dim=1)
        logits: Tensor = self.output(self.head(pooled).relu())
        return logits


class ImageEncoder(nn.Module):
    """Strided convolutions down to at most 4 × 4, and a small head."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.shape = shape
        channels, height, width = image_sizes(shape)
        layers: list[nn.Module] = []
        while not layers or height * width > 16:
            filters = min(8 << len(layers) // 2, 32)
            layers += [nn.Conv2d(channels, filters, 3, stride=2, padding=1), nn.ReLU()]
            nn.init.kaiming_uniform_(layers[-2].get_parameter("weight"), nonlinearity="relu")
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        self.convolutions = nn.Sequential(*layers, nn.Flatten())
        self.head = _hidden(channels * height * width, 32)
        self.output = nn.Linear(32, classes)

    def forward(self, batch: Tensor) -> Tensor:
        features = mean_over_frames(self.convolutions(frames(batch, self.shape)), self.shape)
        logits: Tensor = self.output(self.head(features).relu())
        return logits
