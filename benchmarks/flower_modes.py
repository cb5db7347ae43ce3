"""Starts Flower in one of its modes, in Flower's environment, until it is killed.

    python flower_modes.py grpc|superlink|simulation CLIENTS

The ports are fixed, because flower.py gives it a network of its own.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HOST, PORT = "127.0.0.1", 8000
ADDRESS = f"{HOST}:{PORT}"
_PROJECT = """[project]
name = "study"
version = "1.0.0"
description = "A benchmark"
license = "MIT"
dependencies = []
[tool.flwr.app]
publisher = "bench"
[tool.flwr.app.components]
serverapp = "flower_app:server_app"
clientapp = "flower_app:client_app"
"""


def _await_server() -> None:
    """Flower's own retries back off for seconds, which would count against its launch."""
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, PORT)) == 0:
                return
        time.sleep(0.05)


def grpc(clients: int) -> None:
    for index in range(clients):
        subprocess.Popen([sys.executable, __file__, "grpc_client", str(index)])
    import flower_app as app
    from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    class Strategy(FedAvg):
        def aggregate_fit(self, index: int, results: Any, failures: Any) -> Any:
            if failures or len(results) < clients:
                raise RuntimeError(f"clients failed: {failures}")
            if app.STUDY["weights"]:
                aggregate = super().aggregate_fit(index, results, failures)
                app.close_round({})
                return aggregate
            model = app.averaged([unpacked(result) for _, result in results])
            app.close_round(model)
            return ndarrays_to_parameters(list(model.values())), {}

    def unpacked(result: Any) -> tuple[app.Weights, int]:
        names, arrays = result.metrics["held"].split(), parameters_to_ndarrays(result.parameters)
        return dict(zip(names, arrays, strict=True)), result.num_examples

    strategy = Strategy(
        fraction_evaluate=0.0,
        min_fit_clients=clients,
        min_evaluate_clients=0,
        min_available_clients=clients,
        initial_parameters=ndarrays_to_parameters(list(app.first_model().values())),
    )
    start_server(server_address=ADDRESS, config=ServerConfig(10**6), strategy=strategy)


def grpc_client(index: int) -> None:
    import flower_app as app
    from flwr.client import NumPyClient, start_client

    train = app.trainer(index)

    class Client(NumPyClient):
        def fit(self, parameters: Any, config: Any) -> Any:
            trained, samples = train(dict(zip(app.STUDY["modalities"], parameters, strict=True)))
            return list(trained.values()), samples, {"held": " ".join(trained)}

    _await_server()
    start_client(server_address=ADDRESS, client=Client().to_client(), insecure=True)


def superlink(clients: int) -> None:
    (project := Path("study")).mkdir()
    (project / "pyproject.toml").write_text(_PROJECT)
    shutil.copy(Path(__file__).with_name("flower_app.py"), project)
    (home := Path(os.environ["FLWR_HOME"])).mkdir(exist_ok=True)
    (home / "config.toml").write_text(f'[superlink.here]\naddress = "{ADDRESS}"\ninsecure = true\n')
    local = ["--insecure", "--host", HOST, "--port"]
    link = subprocess.Popen(["flower-superlink", *local, str(PORT)])
    _await_server()
    for index in range(clients):
        node = ["--superlink", ADDRESS, "--node-config", f"partition-id={index}"]
        subprocess.Popen(["flower-supernode", *local, str(PORT + 1 + index), *node])
    subprocess.run(["flwr", "run", str(project), "here"], check=True)
    link.wait()


def simulation(clients: int) -> None:
    from flower_app import client_app, server_app
    from flwr.simulation import run_simulation

    ray = {
        "num_cpus": len(os.sched_getaffinity(0)),
        "include_dashboard": False,
        "log_to_driver": False,
        "_node_ip_address": HOST,
    }
    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0.0}, "init_args": ray}
    run_simulation(server_app, client_app, clients, backend_config=backend)


if __name__ == "__main__":
    modes = {each.__name__: each for each in (grpc, grpc_client, superlink, simulation)}
    modes[sys.argv[1]](int(sys.argv[2]))
