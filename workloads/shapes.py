"""What the shape of one sample says about it: its kind, and where its channels are."""

from typing import Literal

Shape = tuple[int, ...]
Kind = Literal["vector", "sequence", "image"]

_MOST_LEADING_CHANNELS = 16
_SMALLEST_IMAGE = 8


def kind(shape: Shape) -> Kind:
    """Take a square or anything with more than two axes for an image, or a stack of them."""
    if sum(size > 1 for size in shape) <= 1 and len(shape) != 2:
        return "vector"
    if len(shape) == 2:
        return "image" if shape[0] == shape[1] >= _SMALLEST_IMAGE else "sequence"
    return "image"


def channel_axis(shape: Shape) -> int | None:
    """Return the axis whose entries are different quantities, or None for a grey image."""
    if kind(shape) == "vector":
        return shape.index(max(shape))
    if kind(shape) == "sequence":
        return 0 if shape[0] <= _MOST_LEADING_CHANNELS and shape[0] < shape[1] else 1
    if len(shape) == 2:
        return None
    return len(shape) - (3 if shape[-3] < shape[-1] else 1)


def sequence_sizes(shape: Shape) -> tuple[int, int]:
    """Return the steps and the channels; a vector has one step."""
    if kind(shape) == "vector":
        return 1, max(shape)
    return (shape[1], shape[0]) if channel_axis(shape) == 0 else (shape[0], shape[1])


def image_sizes(shape: Shape) -> tuple[int, int, int]:
    """Return the channels, the height and the width."""
    first, second, third = (1, *shape)[-3:]
    channels_last = channel_axis(shape) == len(shape) - 1
    return (third, first, second) if channels_last else (first, second, third)
