import json

import numpy as np
import pytest

from mfl_base.errors import InputError, RunError
from mflctl.allocation import MAX_CLIENTS, allocate
from tests.policies.reference import brute_force, checked_objective, greedy_problem, jcsba_problem
from tests.support import mflctl, shared

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def cases(method):
    return json.loads(shared(f"cases/{method}.json").read_text())


@pytest.mark.parametrize(("method", "sign"), [("jcsba", 1), ("greedy", -1)])
def test_reference_cases_are_feasible_and_optimal(method, sign):
    for case in cases(method):
        answer, expected = allocate(case["problem"]), case["expected"]
        optimum = pytest.approx(expected["objective"], rel=1e-8, abs=1e-12)
        assert sign * checked_objective(case["problem"], answer) == optimum, case["name"]
        assert answer["objective"] == optimum, case["name"]
        if expected["unique_selection"]:
            assert answer["selected"] == expected["selected"], case["name"]
            for key in answer.keys() - {"objective", "selected"}:
                assert answer[key] == pytest.approx(expected[key], rel=1e-5), case["name"]


def test_the_greedy_heuristic_matches_its_reference():
    for case in cases("greedy"):
        answer, expected = allocate(case["problem"], "greedy"), case["expected"]["fixed_power"]
        assert set(answer["selected"]) == set(expected["greedy_selected"]), case["name"]
        utility = -checked_objective(case["problem"], answer)
        assert utility == pytest.approx(expected["greedy_objective"], rel=1e-9)


def check_against_brute_force(problem):
    answer = allocate(problem)
    found = checked_objective(problem, answer)
    assert found == pytest.approx(brute_force(problem), rel=1e-7, abs=1e-15)
    assert abs(answer["objective"]) == pytest.approx(abs(found), rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("seed", range(60))
def test_jcsba_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    check_against_brute_force(jcsba_problem(rng, 1 + seed % 8, 1 + seed % 5, wild=seed > 10))


@pytest.mark.parametrize("seed", range(60))
def test_max_utility_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    check_against_brute_force(greedy_problem(rng, 1 + seed % 8, wild=seed > 10))


def test_sixteen_clients_equal_brute_force():
    check_against_brute_force(jcsba_problem(np.random.default_rng(0), 16, 4))


@pytest.mark.parametrize("draw", [jcsba_problem, greedy_problem])
@pytest.mark.parametrize("clients", [0, 1000])
def test_fleets_of_any_size_get_a_feasible_answer(draw, clients):
    problem = draw(np.random.default_rng(0), clients)
    answer = allocate(problem)
    assert abs(answer["objective"]) == pytest.approx(abs(checked_objective(problem, answer)))
    assert bool(answer["selected"]) == bool(clients)


def test_a_baseline_is_told_apart_by_its_late_grants():
    problem = greedy_problem(np.random.default_rng(0), 20)
    assert allocate(problem, "all")["late"]
    assert "late" not in allocate(problem, "max-clients")
    with pytest.raises(InputError, match="needs gradient statistics"):
        allocate(problem, "jcsba")


def test_a_decision_outside_the_problem_is_refused(tmp_path):
    problem, path = jcsba_problem(np.random.default_rng(0), 20), tmp_path / "mine.py"
    path.write_text(
        "from bs_server.policies.seam import Decision, Grant, Policy\n"
        "class Mine(Policy):\n"
        "    def decide(self, view, state, rng):\n"
        "        return Decision([Grant(0, 2 * view.bandwidth_hz)])\n"
    )
    with pytest.raises(RunError, match="within the band"):
        allocate(problem, f"{path}:Mine")
    with pytest.raises(InputError, match="changes what clients train"):
        allocate(problem | {"total_bandwidth_hz": "1 GHz"}, "dropout")


def test_the_command_reads_units_in_any_letter_case_and_refuses_a_list(tmp_path):
    problem, path = jcsba_problem(np.random.default_rng(0), 6), tmp_path / "a problem.json"
    typed = problem | {"total_bandwidth_hz": "10 MHz", "deadline_s": "50 ms", "method": "JCSBA"}
    path.write_text(json.dumps({key.upper(): typed[key] for key in typed}), encoding="utf-8-sig")
    assert json.loads(mflctl("allocate", path).stdout) == allocate(problem)
    path.write_text(json.dumps([{"problem": problem}]))
    assert "is a list" in mflctl("allocate", path, status=2).stderr


@pytest.mark.parametrize(
    ("top", "client", "message"),
    [
        ({"method": "jcsab"}, {}, "Did you mean 'jcsba'"),
        ({"deadline_s": "10 MHz"}, {}, "deadline_s = 10 MHz: expected .* ms"),
        ({"total_bandwidth_hz": 0}, {}, "greater than 0"),
        ({"cpu_hz": 1e200}, {}, "between"),
        ({"v": float("nan")}, {}, "v = nan"),
        ({"clients": [{}] * (MAX_CLIENTS + 1)}, {}, "limit of 20000 clients"),
        ({}, {"id": "c1"}, "client 'c1' appears 2 times"),
        ({}, {"delta": {}}, "client 'c0' holds 'm.'; add it to its delta"),
        ({}, {"modalities": ["video"]}, "Unknown modality 'video'"),
        ({}, {"channel_gain": -95}, "not decibels"),
        ({}, {"samples": True}, "takes a number"),
    ],
)
def test_a_wrong_problem_is_refused_with_its_cause(top, client, message):
    problem = jcsba_problem(np.random.default_rng(0), 3)
    problem["clients"][0] |= client
    with pytest.raises(InputError, match=message):
        allocate(problem | top)
