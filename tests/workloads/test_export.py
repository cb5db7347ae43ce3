import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from mfl_base.errors import InputError
from mflctl.export import export_run
from tests.support import mflctl
from tests.workloads.samples import federate, odd_task
from workloads.prepare import prepare
from workloads.settings import DataSettings, TaskSettings

WITHOUT_US = """
import json, sys
sys.modules.update(dict.fromkeys(["mflctl", "workloads", "protocol", "mfl_base", "pydantic"]))
import numpy as np, torch

def score(folder):
    files = {"about.json": ""}
    model = torch.export.load(folder + "/model.pt2", extra_files=files).module()
    classes = json.loads(files["about.json"])["classes"]
    inputs = {name: torch.tensor(one) for name, one in np.load(folder + "/test.npz").items()}
    label = inputs.pop("label")
    inputs = {k: v if v.is_floating_point() else v.long() for k, v in reversed(inputs.items())}
    def accuracy(given):
        return (model(given).argmax(1) == label).double().mean().item()
    whole, one = model(inputs), model({k: v[:1] for k, v in inputs.items()})
    torch.testing.assert_close(one, whole[:1])
    alone = inputs | {k: inputs[k] * torch.nan for k in inputs.keys() & {"gyro"}}
    return {"fused": accuracy(inputs), "without gyro": accuracy(alone), "classes": classes}

print(json.dumps([score(folder) for folder in sys.argv[1:]]))
"""


def saved_run(folder, task):
    prepared = prepare(task, DataSettings(), 4, seed=0)
    learner, weights = federate(prepared, rounds=3)
    (folder / "model.json").write_text(prepared.blueprint.model_dump_json())
    save_file(learner.named_tensors(weights), folder / "model.safetensors")
    np.savez(folder / "test.npz", **prepared.test.inputs, label=prepared.test.label)
    return learner.evaluate(weights, prepared.test).accuracy, prepared.blueprint.class_names


def test_exported_models_give_the_runs_accuracy_without_our_packages(tmp_path):
    default, own = tmp_path / "a: dé", tmp_path / "own"
    default.mkdir(), own.mkdir()
    expected = [
        saved_run(default, TaskSettings()),
        saved_run(own, odd_task(own, model="jcsba-paper")),
    ]
    for folder in (default, own):
        assert export_run(folder)[0] == folder / "model.pt2"
    (own / "odd.py").unlink()
    command = [sys.executable, "-I", "-c", WITHOUT_US, default, own]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    scores = json.loads(done.stdout)
    for score, (accuracy, classes) in zip(scores, expected, strict=True):
        assert score["fused"] == pytest.approx(accuracy["fused"])
        assert score["classes"] == list(classes)
    assert scores[0]["without gyro"] == pytest.approx(expected[0][0]["acc"])
    assert b"exporting.py" not in (default / "model.pt2").read_bytes()
    with pytest.raises(InputError, match="exists"):
        export_run(own, default / "model.pt2")


def test_a_changed_task_is_noticed(tmp_path):
    saved_run(tmp_path, odd_task(tmp_path))
    code = tmp_path / "odd.py"
    code.write_text(code.read_text().replace("torch.ones(3)", "torch.ones(4)"))
    with pytest.raises(InputError, match=r"no tensor 'level\.1\.unused'"):
        export_run(tmp_path)


def test_a_folder_without_a_model_is_bad_input(tmp_path):
    assert "model.json" in mflctl("export", tmp_path, status=2).stderr


def test_a_submodel_that_cannot_take_its_input_is_named_with_the_shape(tmp_path):
    task = odd_task(tmp_path)
    code = tmp_path / "odd.py"
    code.write_text(code.read_text().replace("nn.Linear(15,", "nn.Linear(16,"))
    with pytest.raises(RuntimeError, match=r"'words' was given a batch of shape \(\d+, 5\)"):
        saved_run(tmp_path, task)
