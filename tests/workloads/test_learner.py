import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from mfl_base.errors import InputError
from tests.support import shared
from tests.workloads.samples import arrays, federate, from_arrays, odd_task
from workloads.blueprint import Blueprint
from workloads.learner import Learner
from workloads.prepare import prepare
from workloads.settings import DataSettings, TaskSettings, TrainingSettings
from workloads.task import Task

rng = np.random.default_rng


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return prepare(odd_task(tmp_path_factory.mktemp("task")), DataSettings(missing=0), 2, 0)


def started(prepared, **training):
    learner = Learner(prepared.blueprint, TrainingSettings(**training))
    weights = learner.initial_weights(0)
    for vector in weights.values():
        vector.flags.writeable = False
    return learner, weights


@pytest.mark.parametrize("seed", [0, 1])
def test_default_task_fuses_to_more_than_either_modality(seed):
    prepared = prepare(TaskSettings(), DataSettings(), 10, seed)
    learner, weights = federate(prepared, 40, seed)
    accuracy = learner.evaluate(weights, prepared.test).accuracy
    assert accuracy["fused"] > max(0.7, accuracy["acc"], accuracy["gyro"])


def test_hapt_as_a_users_file_reaches_85_percent():
    prepared = prepare(TaskSettings(name=str(shared("data/hapt/hapt.npz"))), DataSettings(), 10, 0)
    learner, weights = federate(prepared, 15)
    assert prepared.test.samples == 2996
    assert learner.evaluate(weights, prepared.test).accuracy["fused"] >= 0.85


@pytest.mark.parametrize("gaps", [False, True])
def test_a_full_batch_step_follows_the_gradient_of_the_papers_loss(tmp_path, gaps):
    given = arrays(60)
    if gaps:
        given["a"][::3], given["b"][1::3] = np.nan, np.nan
    given["b"] = np.tile(given["b"], (1, 200, 1))  # Large enough to be summed in pieces.
    prepared = from_arrays(tmp_path, given, clients=1)
    learner, weights = started(prepared, batch_size="full", clip_norm=0, unimodal_weight=0.7)
    shard, modules, inputs = prepared.shards[0], {}, {}
    for name, submodel in learner.submodels.items():
        submodel.load(weights[name])
        modules[name] = copy.deepcopy(submodel.module)
        scaling = prepared.blueprint.normalisation[name]
        inputs[name] = torch.tensor((shard.inputs[name] - scaling.mean) / scaling.std).float()
    loss = 0
    for row, label in enumerate(torch.tensor(shard.label)):
        own = [modules[m](x[[row]])[0] for m, x in inputs.items() if not x[row].isnan().all()]
        loss += cross_entropy(sum(own) / len(own), label)
        loss += 0.7 * sum(cross_entropy(logits, label) for logits in own)
    found = learner.train(weights, shard, rng(0))
    for name, module in modules.items():
        gradient = torch.autograd.grad(
            loss / shard.samples, [*module.parameters()], retain_graph=True
        )
        step = -learner.training.learning_rate * torch.cat([one.ravel() for one in gradient])
        np.testing.assert_allclose(found[name], step, atol=2e-5)


def test_training_depends_on_its_arguments_alone(odd):
    learner, weights = started(odd)
    users_stream = torch.get_rng_state()
    first = learner.train(weights, odd.shards[0], rng(1))
    assert torch.equal(torch.get_rng_state(), users_stream)
    moved = {name: weights[name] + first[name] for name in weights}
    learner.train(moved, odd.shards[1], rng(2))
    learner.evaluate(moved, odd.test)
    elsewhere = Learner(
        Blueprint.model_validate_json(odd.blueprint.model_dump_json()), learner.training
    )
    assert elsewhere.layouts == learner.layouts
    for one in (learner, elsewhere):
        np.testing.assert_equal(one.train(weights, odd.shards[0], rng(1)), first)
    assert not np.array_equal(
        learner.train(weights, odd.shards[0], rng(3))["words"], first["words"]
    )
    assert not np.array_equal(learner.initial_weights(1)["words"], weights["words"])


def test_buffers_travel_and_frozen_weights_stay(odd):
    learner, weights = started(odd)
    shard = odd.shards[0]
    difference = learner.train(weights, shard, rng(0))
    before = learner.named_tensors(weights)
    after = learner.named_tensors({name: weights[name] + difference[name] for name in weights})
    assert after["level.1.seen"] == shard.present["level.1"].sum()
    assert after["level.1.seen"].dtype == np.int64
    assert after["level.1.flags"].tolist() == [[True, False]]
    assert after["level.1.rest.0.running_mean"].any()
    assert "level.1.tied.weight" not in after
    for name in ("level.1.frozen.weight", "level.1.unused"):
        np.testing.assert_array_equal(after[name], before[name])
    assert learner.layouts["level.1"].parameters == 3 + (16 + 4 + 4) + 16 + 27
    assert all(np.isfinite(vector).all() for vector in difference.values())


def test_work_scales_the_samples_visited_and_stopping_gives_nothing(odd):
    learner, weights = started(odd, epochs=2, batch_size=8)
    visited = []
    learner.submodels["words"].module.register_forward_hook(
        lambda *call: visited.append(len(call[2]))
    )
    words, shard = {"words": weights["words"]}, odd.shards[0]
    assert list(learner.train(words, shard, rng(0), work=0.75)) == ["words"]
    assert sum(visited) == round(1.5 * shard.samples)
    visited.clear()
    assert learner.train(words, shard, rng(0), should_stop=lambda: len(visited) == 2) is None
    assert len(visited) == 2


def test_batch_normalisation_copes_with_single_samples(odd):
    learner, weights = started(odd, batch_size=1)
    difference = learner.train(weights, odd.shards[0], rng(0), work=0.2)["level.1"]
    assert np.isfinite(difference).all() and difference.any()


def test_fedprox_keeps_a_client_nearer_the_global_model(odd):
    def distance(mu):
        learner, weights = started(odd, proximal_mu=mu, epochs=3)
        return np.linalg.norm(learner.train(weights, odd.shards[0], rng(0))["sound"])

    assert distance(0) > distance(1) > distance(100) > 0


def test_evaluation_follows_the_weights_and_skips_absent_modalities(odd):
    learner, weights = federate(odd, rounds=8)
    scores = learner.evaluate(weights, odd.test)
    assert scores.accuracy["fused"] > 0.8
    mixed = weights | {"words": learner.initial_weights(0)["words"]}
    fresh = Learner(odd.blueprint, learner.training)
    assert learner.evaluate(mixed, odd.test) == fresh.evaluate(mixed, odd.test) != scores
    has = odd.test.present["level.1"]
    guess = learner.submodels["level.1"].logits(odd.test.inputs["level.1"][has]).argmax(1).numpy()
    assert scores.accuracy["level.1"] == (guess == odd.test.label[has]).mean()


@pytest.mark.parametrize("model", ["auto", "jcsba-paper"])
@pytest.mark.parametrize(
    "shape",
    [(), (7,), (3, 50), (51, 3), (1, 9), (9, 1), (12, 12), (3, 9, 11), (9, 11, 3), (2, 9, 9, 3)],
)
def test_every_shape_gets_an_encoder_that_trains(tmp_path, model, shape):
    values = rng(0).integers(256, size=(12, *shape), dtype=np.uint8)
    np.savez(tmp_path / "x.npz", x=values, label=np.arange(12) % 2)
    prepared = prepare(
        TaskSettings(name=str(tmp_path / "x.npz"), model=model), DataSettings(), 1, 0
    )
    learner, weights = started(prepared)
    assert 0 < np.linalg.norm(learner.train(weights, prepared.shards[0], rng(0))["x"]) < 0.31
    assert learner.flops_per_sample()["x"] > learner.layouts["x"].size


@pytest.mark.parametrize(
    ("model", "modality", "shape", "classes", "weights"),
    [
        ("greedy-paper", "image", (1, 28, 28), 10, 431_080),
        ("jcsba-paper", "audio", (96, 11), 6, 35_856),
    ],
)
def test_the_papers_networks_have_their_described_sizes(model, modality, shape, classes, weights):
    module = Task(TaskSettings(model=model)).submodel(modality, shape, classes)
    assert sum(one.numel() for one in module.parameters()) == weights


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Linear(15, classes)", "Linear(15, 9)", r"'words' must .* \(2, 3\), but it gave \(2, 9\)"),
        ("return Network(classes)", "return vars(self).setdefault('n', Network(3))", "in use"),
        ("return Network(classes)", "return None", "must be a torch.nn.Module"),
        ("def load", "def lode", "has no load"),
        ('("words",)', '("word",)', "Did you mean 'words'"),
    ],
)
def test_a_mistake_in_a_task_is_named(tmp_path, old, new, cause):
    task = odd_task(tmp_path)
    code = tmp_path / "odd.py"
    code.write_text(code.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        started(prepare(task, DataSettings(), 2, 0))


def test_payload_moves_its_weights_and_learns_nothing():
    prepared = prepare(TaskSettings(name="payload", params=1000), DataSettings(), 3, 0)
    learner, weights = started(prepared)
    difference = learner.train(weights, prepared.shards[2], rng(0))["payload"]
    np.testing.assert_array_equal(difference, np.zeros(1000, np.float32), strict=True)
    assert learner.layouts["payload"].size == 1000
    assert learner.evaluate(weights, prepared.test).accuracy == {"fused": None, "payload": None}


@pytest.mark.parametrize("shape", [(128, 3), (1, 8, 8), (5,)])
def test_the_greedy_papers_model_leaves_what_its_cnn_cannot_take_to_ours(shape):
    papers, ours = (Task(TaskSettings(model=model)) for model in ("greedy-paper", "auto"))
    assert str(papers.submodel("x", shape, 3)) == str(ours.submodel("x", shape, 3))
