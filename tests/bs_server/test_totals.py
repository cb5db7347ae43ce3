import pytest

from bs_server.recording.totals import Totals
from bs_server.rounds.reception import Reading
from protocol.device import MeterInfo, Telemetry
from tests.cell_on_a_bench import Bench

PLUG = MeterInfo(kind="shelly", covers="board", identity="strip", resolution_s=60, idle_w=2)


def test_a_shared_meter_is_counted_once_and_across_a_clients_restart():
    """It draws 5 W. The first client restarts after 10 s, which resets its counter and clock."""
    totals = Totals(Bench().plan)
    for second in range(60):
        lives = {"both": ("first", 3600) if second <= 10 else ("second", -11), "only-a": ("one", 7)}
        for client, (instance, offset_s) in lives.items():
            telemetry = Telemetry(clock_s=second + offset_s, energy_j=5 * (second + offset_s))
            totals.add_reading(Reading(client, instance, second, telemetry, PLUG))
    (meter,) = totals.summary("completed")["meters"]
    assert meter["clients"] == ["both", "only-a"]
    assert meter["window_s"] >= 57
    assert meter["total_j"] == pytest.approx(5 * meter["window_s"])
    assert meter["above_idle_j"] == pytest.approx(3 * meter["window_s"])


def test_waiting_for_a_core_is_unknown_unless_clients_can_tell():
    bench = Bench(rounds=1)
    for client in bench.clients.values():
        device = client._plan.device.model_copy(update={"speed": "own"})
        client._plan = client._plan.model_copy(update={"device": device})
    for run, expected in ((bench.run(), None), (Bench(rounds=1).run(), pytest.approx(0))):
        totals = Totals(run.plan)
        totals.add_beyond_rows(run.finished[0])
        assert totals._trust(None)["core_wait"] == expected
