"""`frugal`'s uploads arrive, its rounds keep to their shares, and its levers follow the device."""

from dataclasses import replace

import numpy as np
import pytest

import mflctl
from tests.policies.views import LAWS, cell, decide

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fleet(clients=10, **fields):
    """A cell as `frugal` usually meets it: two bits a weight, and a clock that can be set."""
    view = cell(clients, **{"round": 2, "min_clock": np.full(clients, 0.4)} | fields)
    full_bits = view.bits_by_precision[32]
    sizes = {32: full_bits, 2: full_bits / 15}
    return replace(view, bits_per_weight=2, bits_by_precision=sizes, encode_s=view.holds * 1e-4)


def costs(view, decision):
    """Return each grant's seconds and joules, worked out apart from the policy."""
    rows = []
    for grant in decision.grants:
        k = grant.client
        sent = np.flatnonzero(view.holds[k]) if grant.modalities is None else list(grant.modalities)
        train_s, train_j = view.compute_s[k, sent].sum(), view.compute_j[k, sent].sum()
        encode_s = view.encode_s[k, sent].sum()
        rate_bps = view.uplink.rate_bps(grant.bandwidth_hz, grant.power_w, view.gain[k])
        uplink_s = view.bits_by_precision[2][sent].sum() / rate_bps
        seconds = view.overhead_s[k] + train_s * grant.work / grant.clock + encode_s + uplink_s
        joules = train_j * (grant.work * grant.clock ** view.clock_exponent[k] + encode_s / train_s)
        rows.append((seconds, joules + grant.power_w * uplink_s))
    return np.array(rows).T


def each(decision, field):
    return np.array([getattr(grant, field) for grant in decision.grants])


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("clients", "band_hz"), [(1, 1e7), (10, 1e7), (1000, 1e7), (1000, 1e9)])
def test_every_upload_ends_a_margin_before_a_shortened_deadline(law, clients, band_hz):
    view = fleet(clients, law=law, bandwidth_hz=band_hz)
    decision = decide("frugal", view)
    seconds, _ = costs(view, decision)
    assert (seconds + view.margin_s[each(decision, "client")] <= decision.deadline_s).all()
    assert decision.deadline_s < view.deadline_s / 2
    assert each(decision, "bandwidth_hz").sum() <= band_hz * (1 + 1e-9)
    assert each(decision, "power_w").max() <= view.max_power_w


@pytest.mark.parametrize("law", LAWS)
def test_smaller_shares_buy_shorter_and_cheaper_rounds(law):
    view = fleet(law=law)
    usual_s, usual_j = costs(view, decide("frugal", view))
    assert costs(view, decide("frugal", view, time_share=0.1))[0].max() < 0.6 * usual_s.max()
    assert costs(view, decide("frugal", view, energy_share=0.05))[1].sum() < 0.5 * usual_j.sum()


@pytest.mark.parametrize("fields", [{"min_clock": np.ones(10)}, {"clock_exponent": np.zeros(10)}])
def test_the_clock_is_slowed_only_where_that_can_be_done_and_saves_energy(fields):
    assert each(decide("frugal", fleet()), "clock").mean() < 0.8
    assert (each(decide("frugal", fleet(**fields)), "clock") == 1).all()


def test_a_fixed_clock_stays_full_in_a_mixed_fleet():
    decision = decide("frugal", fleet(min_clock=np.tile([1.0, 0.4], 5)))
    is_fixed = each(decision, "client") % 2 == 0
    assert set(each(decision, "clock")[is_fixed]) == {1}
    assert each(decision, "clock")[~is_fixed].min() < 1


def test_high_idle_power_makes_it_finish_early():
    generous = {"time_share": 0.6, "energy_share": 1.0}
    calm = decide("frugal", fleet(), **generous)
    hurried = decide("frugal", fleet(idle_w=np.full(10, 3.0)), **generous)
    assert hurried.deadline_s < calm.deadline_s
    assert each(hurried, "clock").mean() > each(calm, "clock").mean()


@pytest.mark.parametrize("law", LAWS)
def test_low_batteries_get_less_work_and_are_never_overdrawn(law):
    view = fleet(law=law, battery_j=np.linspace(0, 0.003, 10))
    decision = decide("frugal", view)
    assert (costs(view, decision)[1] <= view.battery_j[each(decision, "client")]).all()
    assert 0 < each(decision, "work").min() < 1


def test_a_client_that_has_waited_long_gets_its_turn():
    view = fleet(40, bandwidth_hz=3e6, gain=np.full(40, 1e-10))
    left_out = min(set(range(40)) - set(each(decide("frugal", view), "client")))
    age = np.ones((40, 2))
    age[left_out] = 20
    assert left_out in each(decide("frugal", replace(view, age=age)), "client")


def test_a_client_never_heard_from_is_given_the_whole_deadline():
    view = fleet(round=1)
    assert decide("frugal", view).deadline_s == view.deadline_s


def test_shares_that_admit_nobody_are_raised():
    assert decide("frugal", fleet(), time_share=1e-6, energy_share=1e-6).grants


def test_where_the_shares_buy_too_little_the_round_is_lengthened():
    """One client is near enough to send float32 in a fifth of the time, but that teaches little."""
    gain = np.append(1e-7, np.full(9, 1e-10))
    view = cell(modalities=1, gain=gain, samples=np.full(10, 100.0), bandwidth_hz=2e7)
    assert len(decide("frugal", view).grants) >= 0.45 * len(decide("max-clients", view).grants) > 3


def test_a_run_matches_jcsba_at_a_fraction_of_its_cost(tmp_path):
    jcsba, frugal = (
        mflctl.simulate(policy=name, rounds=8, out=tmp_path / name, progress=False)
        for name in ("jcsba", "frugal")
    )
    assert frugal.summary["accuracy"]["fused"] >= jcsba.summary["accuracy"]["fused"] - 0.01
    assert frugal.summary["energy_j"] <= jcsba.summary["energy_j"] / 3
    assert frugal.summary["elapsed_s"] <= jcsba.summary["elapsed_s"] / 4
    assert {row["outcome"] for row in frugal.clients} == {"ok"}
    assert (
        max(row["bits"] for row in frugal.clients) < min(row["bits"] for row in jcsba.clients) / 4
    )


def test_a_run_spends_its_batteries_and_no_more(tmp_path):
    settings = {"energy.battery_j": 0.004}
    run = mflctl.simulate(
        policy="frugal", rounds=5, out=tmp_path / "run", settings=settings, progress=False
    )
    spent_j = [row["compute_j"] + row["radio_j"] for row in run.summary["per_client"]]
    assert 0.003 < np.median(spent_j) <= max(spent_j) <= 0.004
