"""Small, cheap encoders for each kind of sample."""

import math
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.shapes import Shape, channel_axis, image_sizes, kind, sequence_sizes

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def default_submodel(shape: Shape, classes: int) -> nn.Module:
    encoder = {"vector": vector_encoder, "sequence": SequenceEncoder, "image": image_encoder}
    return encoder[kind(shape)](shape, classes)


def time_first(batch: Tensor, shape: Shape) -> Tensor:
    """Return sequences as batch × time × channels; a vector has one step."""
    if kind(shape) == "vector":
        return batch.flatten(1)[:, None]
    return batch.transpose(1, 2) if channel_axis(shape) == 0 else batch


def dense(*sizes: int) -> nn.Sequential:
    """Stack fully connected layers, with ReLU after all but the last."""
    hidden = [for_relu(nn.Linear(*pair)) for pair in pairwise(sizes[:-1])]
    layers = [part for layer in hidden for part in (layer, nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


def for_relu(layer: Layer) -> Layer:
    """Give a layer He's starting weights; from torch's smaller ones, plain SGD starts slowly."""
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return layer


def vector_encoder(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), *dense(math.prod(shape), 96, 96, classes))


class SequenceEncoder(nn.Module):
    """Two strided convolutions over time, pooled, and a head that also sees mean and spread.

    Each stride equals its kernel, so a convolution is a reshape and one matrix product, which at
    these sizes takes a fraction of Conv1d's time.
    """

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.shape = shape
        steps, channels = sequence_sizes(shape)
        patch = max(1, min(steps // 16, 32 // channels, 8), steps // 128)
        group = min(4, steps)
        self.padding = -steps % (patch * group)
        self.groups = (steps + self.padding) // (patch * group)
        self.first = for_relu(nn.Linear(patch * channels, 32))
        self.second = for_relu(nn.Linear(group * 32, 64))
        self.head = dense(128 + 2 * channels, 56, classes)

    def forward(self, batch: Tensor) -> Tensor:
        batch = time_first(batch, self.shape)
        signals = batch.transpose(1, 2).contiguous()
        level = signals.mean(2)
        spread = ((signals - level[..., None]).square().mean(2) + 0.01).log() / 2
        if self.padding:
            batch = functional.pad(batch, (0, 0, 0, self.padding))
        patches = self.first(batch.reshape(-1, self.first.in_features)).relu()
        features = self.second(patches.view(-1, self.second.in_features)).relu()
        features = features.view(-1, self.groups, self.second.out_features)
        logits: Tensor = self.head(
            torch.cat([features.mean(1), features.amax(1), level, spread], 1)
        )
        return logits


class WornSensorEncoder(SequenceEncoder):
    """Trains on randomly scaled and shifted channels, as a watch sits differently on each wrist."""

    def forward(self, batch: Tensor) -> Tensor:
        if self.training:
            scale, shift = torch.randn(2, len(batch), 1, batch.shape[2])
            batch = torch.addcmul(0.3 * shift, batch, 1 + 0.2 * scale)
        return super().forward(batch)


class ImageNetwork(nn.Module):
    """Convolutions over an image or each frame of a clip, and dense layers over their mean."""

    def __init__(self, shape: Shape, layers: list[nn.Module], head_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.image = image_sizes(shape)
        self.frames = math.prod(shape) // math.prod(self.image)
        self.channels_last = channel_axis(shape) == len(shape) - 1
        self.convolutions = nn.Sequential(*layers, nn.Flatten())
        self.head = dense(self.convolutions(torch.zeros(1, *self.image)).shape[1], *head_sizes)

    def forward(self, batch: Tensor) -> Tensor:
        batch = batch.movedim(-1, -3) if self.channels_last else batch
        features = self.convolutions(batch.reshape(-1, *self.image))
        logits: Tensor = self.head(features.unflatten(0, (-1, self.frames)).mean(1))
        return logits


def image_encoder(shape: Shape, classes: int) -> nn.Module:
    """Halve the image with strided convolutions until at most 16 positions are left."""
    channels, height, width = image_sizes(shape)
    layers: list[nn.Module] = []
    while not layers or height * width > 16:
        filters = min(2 * channels, 32) if layers else 8
        layers += [for_relu(nn.Conv2d(channels, filters, 3, stride=2, padding=1)), nn.ReLU()]
        channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
    return ImageNetwork(shape, layers, (32, classes))
