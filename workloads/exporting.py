"""A run's model as one file that needs torch alone: a `torch.export` program."""

import io
import json
import warnings
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor, nn

from mfl_base.errors import InputError, RunError
from mfl_base.files import read_json, write_whole
from mfl_base.settings import validated
from workloads.blueprint import Blueprint
from workloads.submodel import Submodel
from workloads.task import make_task

ABOUT = "about.json"


class FusedModel(nn.Module):
    """From raw samples to class probabilities, fused over the modalities that each sample has."""

    def __init__(self, submodels: dict[str, Submodel]) -> None:
        super().__init__()
        self.modalities = list(submodels)
        self.normalisers = nn.ModuleList(one.normaliser for one in submodels.values())
        self.submodels = nn.ModuleList(one.module for one in submodels.values())

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        logits, present = [], []
        for index, name in enumerate(self.modalities):
            has = ~inputs[name].isnan().flatten(1).all(1, keepdim=True)
            logits.append(
                self.submodels[index](self.normalisers[index](inputs[name])).where(has, 0)
            )
            present.append(has)
        fused = torch.stack(logits).sum(0) / torch.stack(present).sum(0)
        return fused.softmax(1)


def export_model(blueprint_path: Path, weights_path: Path, out: Path) -> dict[str, object]:
    """Write the program to `out`, and return the description that is stored inside it."""
    blueprint = validated(Blueprint, read_json(blueprint_path), str(blueprint_path))
    if blueprint.task.is_payload:
        raise InputError("The payload task trains nothing, so this run has no model to export.")
    submodels = _trained(blueprint, weights_path)
    model = FusedModel(submodels).eval()
    examples = {name: one.example for name, one in submodels.items()}
    about: dict[str, object] = {
        "classes": list(blueprint.class_names),
        "inputs": {
            name: {
                "shape": list(example.shape[1:]),
                "dtype": str(example.dtype).removeprefix("torch."),
                "columns": blueprint.columns.get(name),
            }
            for name, example in examples.items()
        },
    }
    content = io.BytesIO()
    torch.export.save(_program(model, examples), content, extra_files={ABOUT: json.dumps(about)})
    write_whole(out, content.getvalue())
    return about


def _trained(blueprint: Blueprint, path: Path) -> dict[str, Submodel]:
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the model {path}: {error}.") from None
    task = make_task(blueprint.task)
    submodels = {name: Submodel(task, blueprint, name) for name in blueprint.modalities}
    for name, submodel in submodels.items():
        submodel.load(submodel.unnamed(tensors, f"{name}."))
        for parameter in submodel.module.parameters():
            parameter.data, parameter.grad = parameter.data.clone(), None
    return submodels


def _program(model: FusedModel, examples: dict[str, Tensor]) -> torch.export.ExportedProgram:
    sizes = {name: {0: torch.export.Dim.DYNAMIC} for name in examples}
    trace = partial(torch.export.export, model, (examples,), dynamic_shapes=(sizes,))
    try:
        # When tracing fails, torch prints all of the graph that it had so far.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            try:
                program = trace()
            except Exception:  # Tracing the bytecode also follows len(batch) and NumPy calls.
                program = trace(strict=True)
    except Exception as error:
        raise RunError(
            f"torch.export cannot trace the model: {str(error).strip().splitlines()[0]}\n"
            "A submodel must not branch on its inputs' values or on the batch size. "
            "The run's model.safetensors still holds every tensor by name."
        ) from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    return program
