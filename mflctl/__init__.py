"""Federated learning on wireless edge devices, and what it costs in seconds and joules.

Everything that users import is here. Each name is loaded when first used, so that the command
starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

from mfl_base.packages import claim_names

if TYPE_CHECKING:
    from bs_server.aggregation import Aggregator as Aggregator
    from bs_server.aggregation import Memory as Memory
    from bs_server.aggregation import Update as Update
    from bs_server.aggregation import weighted_mean as weighted_mean
    from bs_server.policies.demand import least_hz as least_hz
    from bs_server.policies.seam import Decision as Decision
    from bs_server.policies.seam import Grant as Grant
    from bs_server.policies.seam import Policy as Policy
    from bs_server.policies.seam import State as State
    from bs_server.policies.seam import View as View
    from edge_client.meters.seam import Meter as Meter
    from edge_client.meters.settings import MeterSettings as MeterSettings
    from mfl_base.errors import InputError as InputError
    from mfl_base.errors import RunError as RunError
    from mflctl.comparison.results import Comparison as Comparison
    from mflctl.comparison.results import load_comparison as load_comparison
    from mflctl.comparison.running import compare as compare
    from mflctl.report.write import write_report as write_report
    from mflctl.running import deploy as deploy
    from mflctl.running import resume as resume
    from mflctl.running import simulate as simulate
    from mflctl.runs import Run as Run
    from mflctl.runs import load_run as load_run
    from protocol.tensors import Vector as Vector
    from workloads.dataset import Dataset as Dataset
    from workloads.task import Task as Task
    from workloads.task import read_data as read_data

_NAMES_BY_MODULE = {
    "bs_server.aggregation": ("Aggregator", "Memory", "Update", "weighted_mean"),
    "bs_server.policies.demand": ("least_hz",),
    "bs_server.policies.seam": ("Decision", "Grant", "Policy", "State", "View"),
    "edge_client.meters.seam": ("Meter",),
    "edge_client.meters.settings": ("MeterSettings",),
    "mfl_base.errors": ("InputError", "RunError"),
    "mflctl.comparison.results": ("Comparison", "load_comparison"),
    "mflctl.comparison.running": ("compare",),
    "mflctl.report.write": ("write_report",),
    "mflctl.running": ("deploy", "resume", "simulate"),
    "mflctl.runs": ("Run", "load_run"),
    "protocol.tensors": ("Vector",),
    "workloads.dataset": ("Dataset",),
    "workloads.task": ("Task", "read_data"),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'mflctl' has no attribute '{name}'")
        claim_names()
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
