from collections import Counter

import numpy as np
import pytest

from bs_server.policies.demand import least_hz
from tests.policies.views import cell, columns, decide


def rounds(name, view, how_many, **knobs):
    state = {}
    for seed in range(how_many):
        decision = decide(name, view, state, seed, **knobs)
        state = decision.state
        yield decision.grants


def test_all_shares_the_band_equally_among_the_online():
    view = cell(online=np.arange(10) < 4)
    clients, hertz, *_ = columns(view, decide("all", view))
    assert clients.tolist() == [0, 1, 2, 3] and hertz == pytest.approx(2.5e6)


@pytest.mark.parametrize(("name", "shares"), [("random", 4), ("fedavg", 1)])
def test_only_random_draws_the_shares_too(name, shares):
    _, hertz, *_ = columns(cell(), decide(name, cell(), count=4))
    assert len(set(hertz)) == shares and hertz.sum() == pytest.approx(1e7)


@pytest.mark.parametrize("band_hz", [1e7, 1e8, 1e9])
def test_the_default_count_is_the_most_at_which_half_the_fleet_is_in_time(band_hz):
    view = cell(1000, bandwidth_hz=band_hz)
    count, need_hz = len(decide("fedavg", view).grants), least_hz(view)
    assert np.mean(need_hz <= band_hz / count) >= 0.5 >= np.mean(need_hz <= band_hz / (count + 1))


def test_random_feasible_leaves_out_nobody_who_would_fit():
    view = cell(30)
    need_hz, seen = least_hz(view), set()
    for grants in rounds("random-feasible", view, 60):
        clients = [grant.client for grant in grants]
        assert np.delete(need_hz, clients).min() > 1e7 - need_hz[clients].sum()
        assert sum(grant.bandwidth_hz for grant in grants) == pytest.approx(1e7)
        seen.update(clients)
    assert len(seen) == 30


def test_round_robin_gives_the_online_equal_turns():
    view = cell(online=np.arange(10) != 4)
    turns = Counter(g.client for grants in rounds("round-robin", view, 9, count=4) for g in grants)
    assert turns == dict.fromkeys({*range(10)} - {4}, 4)


def test_selection_keeps_each_combination_s_ratio_and_takes_the_furthest():
    holds = np.repeat([[True, True], [True, False], [False, True]], [6, 3, 1], axis=0)
    view = cell(holds=holds, drift=holds * np.arange(10.0)[:, None])
    turns = Counter(g.client for grants in rounds("selection", view, 10, count=2) for g in grants)
    assert turns == {5: 10, 4: 2, 8: 6, 9: 2}


def test_dropout_leaves_one_modality_out_at_the_set_rate():
    view = cell(holds=np.repeat([[True, True], [True, False]], 5, axis=0))
    granted = rounds("dropout", view, 100, count=10, drop_probability="30%")
    dropped = [g for grants in granted for g in grants if g.modalities is not None]
    assert len(dropped) / 500 == pytest.approx(0.3, abs=0.06)
    assert {tuple(grant.modalities) for grant in dropped} == {(0,), (1,)}
    assert max(grant.client for grant in dropped) < 5
