"""The study as a Flower app. This runs in Flower's environment; flower.py starts it.

The folder named by BENCH_STUDY holds the study, and gets a line as each round closes.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

Weights = dict[str, np.ndarray]
FOLDER = Path(os.environ["BENCH_STUDY"])
STUDY = json.loads((FOLDER / "study.json").read_text())


@cache
def learner() -> Any:
    from workloads.blueprint import Blueprint
    from workloads.learner import Learner
    from workloads.settings import TrainingSettings

    return Learner(Blueprint.model_validate(STUDY["blueprint"]), TrainingSettings())


@cache
def shard(name: int | str) -> Any:
    from workloads.shard import Shard

    return Shard.load(FOLDER / f"{name}.shard")


@cache
def trainer(index: int) -> Callable[[Weights], tuple[Weights, int]]:
    """Return a client's round: from the model to the submodels it trained, and its samples."""
    import torch

    torch.set_num_threads(1)
    if STUDY["weights"]:
        held = _tensor()
        return lambda model: (
            {"payload": held.copy_(torch.from_numpy(model["payload"])).numpy()},
            1,
        )
    own, trains = shard(index), learner()

    def train(model: Weights) -> tuple[Weights, int]:
        given = {name: model[name] for name in own.modalities}
        change = trains.train(given, own, np.random.default_rng())
        return {name: given[name] + change[name] for name in given}, own.samples

    return train


@cache
def _tensor() -> Any:
    import torch

    return torch.zeros(STUDY["weights"])


def first_model() -> Weights:
    if STUDY["weights"]:
        return {"payload": np.random.default_rng(0).random(STUDY["weights"], np.float32)}
    return learner().initial_weights(0)


def averaged(updates: Sequence[tuple[Weights, int]]) -> Weights:
    """FedAvg for each submodel over the clients that hold it, in place."""
    model: Weights = {}
    for name in STUDY["modalities"]:
        held = [(weights[name], samples) for weights, samples in updates if name in weights]
        total = sum(samples for _, samples in held)
        model[name] = np.zeros_like(held[0][0])
        for vector, samples in held:
            model[name] += np.multiply(vector, samples / total, out=vector)
    return model


def close_round(model: Weights) -> None:
    scores = None if STUDY["weights"] else learner().evaluate(model, shard("test"))
    row = {"closed_s": time.monotonic(), "accuracy": scores and scores.accuracy["fused"]}
    with (FOLDER / "rounds.jsonl").open("a") as rows:
        print(json.dumps(row), file=rows)


def _packed(weights: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(vector) for name, vector in weights.items()})


def _unpacked(message: Message) -> Weights:
    return {name: array.numpy() for name, array in message.content["model"].items()}


client_app = ClientApp()
server_app = ServerApp()


@client_app.train()
def fit(message: Message, context: Context) -> Message:
    trained, samples = trainer(int(context.node_config["partition-id"]))(_unpacked(message))
    content = {"model": _packed(trained), "about": MetricRecord({"samples": samples})}
    return Message(RecordDict(content), reply_to=message)


@server_app.main()
def serve(grid: Grid, _: Context) -> None:
    """Polls faster than `Grid.send_and_receive`, whose pauses would be most of a short round."""
    model = first_model()
    while len(nodes := list(grid.get_node_ids())) < STUDY["clients"]:
        time.sleep(STUDY["poll_s"])
    while True:
        content = RecordDict({"model": _packed(model)})
        awaited = set(grid.push_messages([Message(content, node, "train") for node in nodes]))
        updates = []
        while awaited:
            time.sleep(STUDY["poll_s"])
            for reply in grid.pull_messages(awaited):
                if reply.has_error():
                    raise RuntimeError(reply.error.reason)
                awaited.remove(reply.metadata.reply_to_message_id)
                updates.append((_unpacked(reply), reply.content["about"]["samples"]))
        model = averaged(updates)
        close_round(model)
