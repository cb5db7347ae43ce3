"""What the base station relies on, for every built-in policy under both rate laws."""

import json

import numpy as np
import pytest

from bs_server.policies.registry import BUILT_IN, policy_class
from mfl_base.errors import InputError
from tests.policies.views import LAWS, cell, columns, decide

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PLANNERS = {"jcsba", "jcsba-immune", "greedy", "max-utility", "max-clients", "random-feasible"}
ODD = np.arange(10) % 2 == 1
BLANK = {"zeta": np.zeros(2), "delta": np.zeros((10, 2)), "drift": np.full((10, 2), np.inf)}
CELLS = {
    "usual": {},
    "one client": {"clients": 1},
    "one modality": {"modalities": 1},
    "five modalities": {"clients": 30, "modalities": 5},
    "a thousand clients": {"clients": 1000, "bandwidth_hz": 1e8},
    "half offline": {"online": ODD},
    "zero gains": {"gain": ODD * 1e-10},
    "a modality nobody holds": {"holds": np.tile([True, False], (10, 1))},
    "low batteries": {"battery_j": np.linspace(0, 0.03, 10)},
    "nothing heard yet": BLANK,
    "no deadline": {"deadline_s": np.inf},
    "no energy budget": {"energy_budget_j": np.inf},
    "hopeless: offline": {"online": np.zeros(10, bool)},
    "hopeless: deadline": {"deadline_s": 1e-3},
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("name", BUILT_IN)
def test_decisions_are_legal_and_repeatable(name, law):
    for label, fields in CELLS.items():
        view, state = cell(law=law, **fields), {}
        for _ in range(2):
            decision = decide(name, view, state)
            assert decision == decide(name, view, state), label
            state = json.loads(json.dumps(decision.state, allow_nan=False))
            clients, hertz, watts, seconds = columns(view, decision)
            assert len(set(clients)) == len(clients) and view.online[clients].all(), label
            assert (hertz > 0).all() and hertz.sum() <= view.bandwidth_hz * (1 + 1e-9), label
            assert (watts <= view.max_power_w).all(), label
            if name in PLANNERS:
                assert (seconds <= view.upload_window_s[clients] * (1 + 1e-9)).all(), label
                busy_s = view.compute_s[clients].sum(axis=1) + view.margin_s[clients]
                energy_j = busy_s * 0.008 / 0.003 + watts * seconds
                assert (energy_j <= view.battery_j[clients]).all(), label
            if name in PLANNERS - {"jcsba-immune"}:
                assert bool(len(clients)) != label.startswith("hopeless"), label


def test_a_misspelt_policy_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'round-robin'"):
        policy_class("roundrobin")
