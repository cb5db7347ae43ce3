"""One modality's network as a flat float32 vector, the form in which it is sent and averaged."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from mfl_base.errors import InputError
from protocol.tensors import Layout
from workloads.blueprint import Blueprint
from workloads.dataset import Array
from workloads.settings import MAX_WEIGHTS
from workloads.shapes import channel_axis
from workloads.task import Task


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix torch's random stream for a while, and give the caller's own back afterwards."""
    before = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(before)


class Normaliser(nn.Module):
    """Standardises each channel, and puts the mean where a value is unknown."""

    mean: Tensor
    std: Tensor

    def __init__(self, blueprint: Blueprint, modality: str) -> None:
        super().__init__()
        shape = blueprint.shapes[modality]
        self.whole_numbers = modality in blueprint.whole_numbers
        self.dtype = torch.int64 if self.whole_numbers else torch.float32
        given = blueprint.normalisation.get(modality)
        axes = [-1 if axis == channel_axis(shape) else 1 for axis in range(len(shape))]
        mean, std = (given.mean, given.std) if given else ((0.0,), (1.0,))
        # Spread over the whole sample, because broadcasting a few channels does not vectorise.
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values).view(axes).expand(shape).contiguous())

    def forward(self, batch: Tensor) -> Tensor:
        batch = batch.to(self.dtype)
        return batch if self.whole_numbers else (batch - self.mean).div_(self.std).nan_to_num_()


class Submodel:
    """A task's module, with its trainable parameters and their gradients as views of two vectors.

    Frozen parameters travel with the buffers. A buffer that starts with infinities, such as an
    attention mask, is a constant of the architecture and does not travel.
    """

    def __init__(self, task: Task, blueprint: Blueprint, modality: str, seed: int = 0) -> None:
        self.normaliser = Normaliser(blueprint, modality)
        self.example = torch.zeros(2, *blueprint.shapes[modality], dtype=self.normaliser.dtype)
        with seeded(seed):
            self.module = _built(task, modality, self.example, len(blueprint.class_names))
        trainable = {name: one for name, one in self.module.named_parameters() if one.requires_grad}
        others = {
            name: one
            for name, one in (*self.module.named_parameters(), *self.module.named_buffers())
            if name not in trainable and one.isfinite().all()
        }
        tensors = trainable | others
        self._specs = {name: (tuple(one.shape), one.dtype) for name, one in tensors.items()}
        sizes = [one.numel() for one in tensors.values()]
        if not trainable or sum(sizes) > MAX_WEIGHTS:
            raise InputError(
                f"The submodel for '{modality}' has {sum(sizes[: len(trainable)]):,} trainable "
                f"weights; it needs at least one, and at most {MAX_WEIGHTS:,} with its buffers."
            )
        ends = np.cumsum(sizes).tolist()
        self._spans = {
            name: slice(end - size, end)
            for name, size, end in zip(tensors, sizes, ends, strict=True)
        }
        # Looked up afresh at each use, since a module may replace a buffer as it runs.
        self._others = [
            (self.module.get_submodule(path), attribute, self._spans[name])
            for name in others
            for path, _, attribute in [name.rpartition(".")]
        ]
        self.parameters = torch.cat([one.detach().reshape(-1) for one in trainable.values()])
        self.gradient = torch.zeros_like(self.parameters)
        for name, one in trainable.items():
            one.data = self.parameters[self._spans[name]].view(one.shape)
            one.grad = self.gradient[self._spans[name]].view(one.shape)
        count = len(self.parameters)
        self.layout = Layout(count, sum(sizes) - count, fingerprint(self._specs))

    def load(self, vector: Array) -> None:
        np.copyto(self.parameters.numpy(), vector[: self.layout.parameters])
        for owner, attribute, span in self._others:
            tensor: Tensor = getattr(owner, attribute)
            tensor.data = _typed(vector[span], tuple(tensor.shape), tensor.dtype)

    def vector(self) -> Array:
        others = [getattr(owner, name).detach().float().ravel() for owner, name, _ in self._others]
        # torch's aligned blocks never fit the holes that they leave, so the heap would grow.
        return np.concatenate([part.numpy() for part in (self.parameters, *others)])

    def named(self, vector: Array) -> dict[str, Array]:
        return {
            name: _typed(vector[self._spans[name]], shape, dtype).numpy()
            for name, (shape, dtype) in self._specs.items()
        }

    def unnamed(self, tensors: dict[str, Array], prefix: str) -> Array:
        """Gather the vector from tensors that are named as by `named`, after `prefix`."""
        for name, (shape, _) in self._specs.items():
            if prefix + name not in tensors or tensors[prefix + name].shape != shape:
                raise InputError(
                    f"The saved model has no tensor '{prefix}{name}' of shape {shape}. "
                    "Put the task's code back as it was during the run."
                )
        parts = [tensors[prefix + name].ravel() for name in self._specs]
        return np.concatenate(parts, dtype=np.float32)

    def logits(self, batch: Array, *, training: bool = False) -> Tensor:
        # Batch normalisation cannot take statistics from one sample, so it uses its running ones.
        training = training and len(batch) > 1
        if self.module.training != training:
            self.module.train(training)
        logits: Tensor = self.module(self.normaliser.forward(torch.from_numpy(batch)))
        return logits

    def flops_per_sample(self) -> float:
        """Count two operations per use of a weight, and twice as many again going backwards."""
        uses = 0.0

        def count(layer: nn.Module, _: object, output: object) -> None:
            nonlocal uses
            result = output[0] if isinstance(output, tuple) else output
            own = [one for one in layer.parameters(recurse=False) if one.dim() > 1]
            if own and isinstance(result, Tensor) and not isinstance(layer, nn.Embedding):
                width = getattr(layer, "out_channels", result.shape[-1])
                uses += sum(one.numel() for one in own) * result.numel() / width

        hooks = [layer.register_forward_hook(count) for layer in self.module.modules()]
        with torch.no_grad():
            self.module.eval()(self.example)
        for hook in hooks:
            hook.remove()
        return 6 * (uses / len(self.example) or self.layout.parameters)


def fingerprint(specs: dict[str, tuple[tuple[int, ...], torch.dtype]]) -> str:
    return hashlib.sha256(repr(specs).encode()).hexdigest()[:16]


def _typed(values: Array, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    tensor = torch.tensor(values).view(shape)
    return (tensor if dtype.is_floating_point else tensor.round()).to(dtype)


def _built(task: Task, modality: str, example: Tensor, classes: int) -> nn.Module:
    """Build the module and run it once, which sizes lazy layers and finds mistakes early."""
    shape = tuple(example.shape[1:])
    module = task.submodel(modality, shape, classes)
    source = f"{task.settings.name}: the submodel for '{modality}'"
    if not isinstance(module, nn.Module):
        raise InputError(f"{source} must be a torch.nn.Module, not {type(module).__name__}.")
    if any(one.grad is not None for one in module.parameters()):
        raise InputError(f"{source} is in use already. Build new layers in each submodel() call.")
    try:
        with torch.no_grad():
            output = module.float().eval()(example)
    except Exception as error:
        error.add_note(f"{source} was given a batch of shape {tuple(example.shape)}.")
        raise
    if not isinstance(output, Tensor) or output.shape != (len(example), classes):
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"{source} must turn a batch of shape {tuple(example.shape)} into logits of shape "
            f"{(len(example), classes)}, but it gave {got}."
        )
    return module
