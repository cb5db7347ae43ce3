"""The built-in policies by name. Importing this module loads none of them."""

from typing import TYPE_CHECKING

from mfl_base.plugins import load_plugin

if TYPE_CHECKING:
    from bs_server.policies.seam import Policy

BUILT_IN = {
    "jcsba": "bs_server.policies.jcsba:Jcsba",
    "jcsba-immune": "bs_server.policies.jcsba:JcsbaImmune",
    "frugal": "bs_server.policies.frugal:Frugal",
    "greedy": "bs_server.policies.greedy:Greedy",
    "max-utility": "bs_server.policies.greedy:MaxUtility",
    "max-clients": "bs_server.policies.greedy:MaxClients",
    "all": "bs_server.policies.baselines:Everyone",
    "random": "bs_server.policies.baselines:Random",
    "random-feasible": "bs_server.policies.baselines:RandomFeasible",
    "round-robin": "bs_server.policies.baselines:RoundRobin",
    "selection": "bs_server.policies.baselines:Selection",
    "dropout": "bs_server.policies.baselines:Dropout",
    "fedavg": "bs_server.policies.baselines:FedAvg",
}


def policy_class(name: str) -> "type[Policy]":
    from bs_server.policies.seam import Policy

    return load_plugin(name, Policy, BUILT_IN)  # type: ignore[type-abstract]
