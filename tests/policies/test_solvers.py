from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import lambertw

from bs_server.policies.demand import least_hz, needed_bps
from bs_server.policies.greedy import MaxUtility
from bs_server.policies.jcsba import Jcsba
from bs_server.policies.problem import exact_search
from bs_server.policies.search import local_search
from bs_server.policies.settings import PolicySettings
from bs_server.uplink import LN2, Uplink
from tests.policies.views import LAWS, cell, columns, decide

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("uplink", LAWS.values())
def test_least_bandwidth_and_power_invert_the_rate(uplink):
    hertz, gain = np.logspace(0, 12, 50)[:, None], np.logspace(-16, -3, 20)
    rate_bps = uplink.rate_bps(hertz, 0.2, gain)
    found_hz = uplink.min_bandwidth_hz(rate_bps, 0.2, gain)
    assert found_hz == pytest.approx(hertz + 0 * gain, rel=1e-6)
    assert uplink.rate_bps(found_hz, 0.2, gain) == pytest.approx(rate_bps, rel=1e-13)
    assert uplink.min_power_w(rate_bps, hertz, gain) == pytest.approx(0.2, rel=1e-12)
    assert np.isinf(uplink.min_bandwidth_hz([1e6, np.inf], 0.2, [0, 1e-9])).all()
    assert np.isinf(uplink.min_power_w(1e6, [1e6, 0], [0, 1e-9])).all()


def test_least_bandwidth_is_lambert_w_and_stays_accurate_at_its_branch_point():
    def snr(load):
        return 1 / Uplink(noise_psd_w_per_hz=1).min_bandwidth_hz(load / LN2, 1, 1)

    load, gap = np.linspace(0.01, 0.99, 20), np.logspace(-9, -4, 20)
    assert snr(load) == pytest.approx(-lambertw(-load * np.exp(-load), -1).real / load - 1)
    assert snr(1 - gap) == pytest.approx(2 * gap + 8 * gap**2 / 3, rel=1e-5)
    assert snr(1 + 1e-12) == 0


def problems(view):
    settings = PolicySettings(cost_per_hz_w=1e-3)
    queue_j = np.maximum(view.last_energy_j - 0.005, 0)
    return Jcsba(settings).problem(view, queue_j), MaxUtility(settings).problem(view)


@pytest.mark.parametrize("band_hz", [1.2e7, 3e7, 1e9])
@pytest.mark.parametrize("law", LAWS)
def test_the_priced_split_is_as_cheap_as_a_general_optimiser_finds(law, band_hz):
    for problem in problems(cell(4, law=law, bandwidth_hz=band_hz, deadline_s=0.08)):
        curves = problem.curves
        split_hz = curves.split_hz(np.ones((1, 4), bool), band_hz)[0]
        cost = curves.cost(split_hz).sum()
        general = minimize(
            lambda shares, curves, cost: curves.cost(shares * band_hz).sum() / cost,
            curves.least_hz / curves.least_hz.sum(),
            (curves, cost),
            bounds=[(least / band_hz, 1) for least in curves.least_hz],
            constraints={"type": "ineq", "fun": lambda shares: 1 - shares.sum()},
            tol=1e-13,
        )
        assert general.fun == pytest.approx(1, abs=1e-8)
        assert split_hz.sum() <= band_hz * (1 + 1e-12) and (split_hz >= curves.least_hz).all()


@pytest.mark.parametrize("law", LAWS)
def test_bounds_never_prune_the_optimum(law):
    for seed in range(10):
        for problem in problems(cell(8, 3, law, seed)):
            chosen = np.arange(256)[:, None] >> np.arange(len(problem.clients)) & 1 == 1
            fitting = chosen[chosen @ problem.curves.least_hz <= problem.band_hz]
            optimum = problem.best_of(fitting).objective
            assert exact_search(problem, 256).objective == pytest.approx(optimum, rel=1e-9)


@pytest.mark.parametrize("law", LAWS)
def test_local_search_is_within_a_percent_of_the_optimum(law):
    for seed in range(15):
        for problem in problems(cell(17, 2 + seed % 3, law, seed, bandwidth_hz=1.5e7)):
            optimum = exact_search(problem, 2**17).objective
            assert local_search(problem).objective == pytest.approx(optimum, rel=0.01)


def test_fourteen_clients_who_all_fit_are_searched_exactly():
    problem, _ = problems(cell(14, bandwidth_hz=1e9))
    assert len(problem.clients) == 14
    assert exact_search(problem, PolicySettings().exact_subsets)
    assert exact_search(problem, 2**14 - 1) is None


def test_the_immune_search_often_finds_the_optimum_but_not_always():
    views = [cell(seed=seed) for seed in range(20)]
    hits = [
        set(columns(view, decide("jcsba", view))[0])
        == set(columns(view, decide("jcsba-immune", view))[0])
        for view in views
    ]
    assert 5 <= sum(hits) < 20


def test_queues_hold_every_client_to_its_budget_in_the_long_run():
    view, state, spent_j = cell(energy_budget_j=0.005, last_energy_j=np.zeros(10)), {}, 0
    for _ in range(300):
        decision = decide("jcsba", view, state, v=0.1)
        clients, _, watts, seconds = columns(view, decision)
        energy_j = np.bincount(clients, view.compute_j[clients].sum(axis=1) + watts * seconds, 10)
        view, state = replace(view, last_energy_j=energy_j), decision.state
        spent_j += energy_j
    assert 0.9 < spent_j.max() / (300 * 0.005) < 1.1


def test_v_means_the_same_when_every_energy_is_a_thousand_times_larger():
    small = cell(last_energy_j=np.linspace(0, 2, 10))
    large = replace(
        small,
        max_power_w=200,
        gain=small.gain / 1000,
        compute_j=small.compute_j * 1000,
        last_energy_j=small.last_energy_j * 1000,
        energy_budget_j=10,
    )
    clients, hertz, *_ = columns(small, decide("jcsba", small))
    assert columns(large, decide("jcsba", large))[1] == pytest.approx(hertz)
    assert set(clients) != set(columns(small, decide("jcsba", small, v=1e6))[0])


def test_the_guard_ends_a_stall_and_the_first_round_never_stalls():
    converged = cell(zeta=np.full(2, 0.01))
    assert not decide("jcsba", converged, guard=False).grants
    assert decide("jcsba", converged).grants
    unheard = replace(converged, drift=np.full((10, 2), np.inf))
    assert decide("jcsba", unheard, guard=False).grants


def test_iteration_17_reaches_its_fixed_point_in_milliwatts():
    view = cell(law="power")
    clients, _, watts, seconds = columns(view, decide("greedy", view, power="iteration-17"))
    snr = watts * view.gain[clients] / view.uplink.noise_power_w
    assert len(clients) and watts * 1e3 == pytest.approx((1 + 1 / snr) * np.log1p(snr))
    assert seconds == pytest.approx(view.upload_window_s[clients])


def test_no_policy_fits_more_than_max_clients():
    view = cell(20)
    most = len(decide("max-clients", view).grants)
    assert np.sort(least_hz(view))[: most + 1].sum() > view.bandwidth_hz


def test_quantising_shortens_the_window_only_below_32_bits():
    view = cell(encode_s=np.full((10, 2), 0.004))
    sizes = {8: view.bits_by_precision[32] / 4}
    coarse = replace(view, bits_per_weight=8, bits_by_precision=sizes)
    assert coarse.upload_window_s == pytest.approx(view.upload_window_s - 0.008)
    assert needed_bps(coarse) == pytest.approx(view.upload_bits / 4 / coarse.upload_window_s)
