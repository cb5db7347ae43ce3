import math

import numpy as np
import pytest

from bs_server.radio.cell import Cell
from bs_server.radio.settings import RadioSettings
from mfl_base.errors import InputError
from mfl_base.settings import validated


def cell(clients, seed=0, **settings):
    return Cell(RadioSettings(**settings), seed, [f"client-{k}" for k in range(clients)])


def distances_m(one, round_index=1):
    return np.hypot(*one.positions_m(round_index).T)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"bandwidth_hz": 10}, '"10 MHz"'),
        ({"max_power_w": 23}, '"23 dBm"'),
        ({"noise_psd_w_per_hz": -174}, '"-174 dBm/Hz"'),
        ({"noise_power_w": -109}, '"-109 dBm"'),
        ({"downlink_bps": 50}, '"50 Mbit/s"'),
        ({"cell_radius_m": 0.5}, '"0.5 km"'),
        ({"deadline_s": 0}, "greater than 0"),
        ({"deadline_s": math.nan}, "greater than 0"),
        ({"stay_rounds": math.nan}, "stay_rounds"),
        ({"speed_m_per_s": math.inf}, "speed_m_per_s"),
        ({"away_share": 20}, "less than 1"),
        ({"min_distance_m": 400}, "at most half"),
        ({"bits_per_weight": 16}, "2, 4, 8 or 32"),
        ({"fading": "raleigh"}, "Did you mean 'rayleigh'"),
        ({"trace": "a.csv", "speed_m_per_s": 1}, "drop speed_m_per_s"),
    ],
)
def test_wrong_settings_are_refused_with_the_fix(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        validated(RadioSettings, settings, "radio")


def test_settings_survive_json_with_an_endless_deadline():
    settings = RadioSettings(deadline_s="inf", bits_per_weight="8", bandwidth_hz="10 MHz")
    again = RadioSettings.model_validate_json(settings.model_dump_json())
    assert (again.deadline_s, again.bits_per_weight, again.bandwidth_hz) == (math.inf, 8, 1e7)


def test_path_loss_is_the_macro_cell_formula():
    one = cell(50, fading="none")
    loss_db = 128.1 + 37.6 * np.log10(distances_m(one) / 1000)
    assert -10 * np.log10(one.gains(7)) == pytest.approx(loss_db)


def test_the_greedy_papers_cell_has_32_db_at_400_m():
    one = cell(
        2000,
        rate_law="noise-power",
        cell_shape="square",
        path_loss_1km_db=103.2,
        path_loss_per_decade_db=27.3,
        fading="none",
    )
    gain = one.gains(1)[np.abs(distances_m(one) - 400).argmin()]
    snr = 2 ** (one.uplink.rate_bps(1e6, 10**-1.5, gain) / 1e6) - 1
    assert 10 * np.log10(snr) == pytest.approx(31.7, abs=0.1)
    assert np.abs(one.positions_m(1)).max() <= 500 < distances_m(one).max()


def test_placement_is_uniform_over_the_ring():
    distances = distances_m(cell(20_000, min_distance_m=100))
    assert 100 <= distances.min() < distances.max() <= 500
    assert np.mean(distances < 300) == pytest.approx(1 / 3, abs=0.015)


def test_fading_is_exponential_in_power_and_new_each_round():
    mean, one = cell(20_000, fading="none").gains(1), cell(20_000)
    first, second = one.gains(1) / mean, one.gains(2) / mean
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert np.mean(first < 0.1) == pytest.approx(1 - math.exp(-0.1), abs=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize("shape", ["disc", "square"])
def test_a_clients_draws_depend_on_neither_the_fleet_nor_earlier_rounds(shape):
    settings = {"cell_shape": shape, "speed_m_per_s": 20, "away_share": 0.4, "min_distance_m": 250}
    large = cell(300, **settings)
    for round_index in (900, 1, 37, 2):
        for count in (1, 7):
            small = cell(count, **settings)
            assert small.gains(round_index) == pytest.approx(
                large.gains(round_index)[:count], rel=1e-12, abs=0
            )
            assert np.array_equal(small.present(round_index), large.present(round_index)[:count])
    assert not np.array_equal(large.gains(1), cell(300, seed=1, **settings).gains(1))


@pytest.mark.parametrize(("shape", "norm"), [("disc", 2), ("square", np.inf)])
def test_clients_move_at_their_speed_and_stay_spread_over_the_cell(shape, norm):
    one = cell(2000, cell_shape=shape, speed_m_per_s="36 km/h", move_s_per_round=2)
    paths = np.array([one.positions_m(round_index) for round_index in range(1, 200)])
    assert paths[0] == pytest.approx(cell(2000, cell_shape=shape).positions_m(1))
    steps_m = np.linalg.norm(np.diff(paths, axis=0), axis=2)
    assert steps_m.max() == pytest.approx(20)
    assert np.median(steps_m) == pytest.approx(20)
    reach_m = np.linalg.norm(paths, norm, axis=2)
    assert reach_m.max() <= 500 + 1e-9
    assert np.mean(reach_m[-1] < 250) == pytest.approx(1 / 4, abs=0.03)


def test_clients_are_away_and_stay_as_long_as_asked():
    one = cell(200, away_share="30%", stay_rounds=8)
    present = np.array([one.present(round_index) for round_index in range(1, 600)])
    departures = (present[:-1] & ~present[1:]).sum()
    assert present.mean() == pytest.approx(0.7, abs=0.01)
    assert present.sum() / departures == pytest.approx(8, rel=0.05)
    assert present.mean(axis=1).min() > 0.55
    assert cell(200).present(5).all()
