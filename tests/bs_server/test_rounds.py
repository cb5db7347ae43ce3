"""The station and its clients, joined in memory."""

import math

import numpy as np
import pytest

from bs_server.rounds.spool import Spool
from mfl_base.errors import InputError, RunError
from protocol.device import MeterInfo
from protocol.messages import Packet, Update, frame
from tests.cell_on_a_bench import FIRST, FLEET, PROFILE, Bench, Faults, ToyLearner
from tests.fault_campaign import campaign, check


def outcomes(bench, client):
    return [row["outcome"] for row in bench.rows if row["client"] == client]


def test_a_short_fault_campaign_finds_no_hang_double_count_or_lost_update():
    assert campaign(range(400)).keys() == {"ok", "late", "lost"}


@pytest.mark.parametrize("seed", range(10))
def test_lost_and_repeated_messages_cost_nothing_without_a_deadline(seed):
    disturbed, calm = Bench(seed, Faults(drop=0.2, repeat=0.3, delay_s=0.3)).run(), Bench().run()
    assert {row["outcome"] for row in disturbed.rows} == {"ok"}
    for modality, vector in calm.weights.items():
        assert disturbed.weights[modality].tobytes() == vector.tobytes()


def test_an_upload_takes_its_bits_over_its_rate_and_as_long_as_predicted():
    for row in Bench(policy={"name": "jcsba"}, radio={"deadline_s": 0.2}).run().rows:
        assert row["outcome"] == "ok"
        assert row["uplink_s"] == pytest.approx(row["bits"] / row["rate_bps"])
        assert row["latency_s"] == pytest.approx(row["predicted_s"])
        assert row["compute_j"] == pytest.approx(row["compute_s"] * PROFILE.busy_w)


def test_a_late_upload_is_dropped_and_still_costs_its_energy():
    bench = Bench(radio={"deadline_s": 0.06}).run()
    check(bench)
    late = [row for row in bench.rows if row["outcome"] == "late"]
    assert late
    for row in late:
        assert row["compute_s"] + row["uplink_s"] == pytest.approx(0.06)
        assert row["radio_j"] == pytest.approx(row["power_w"] * row["uplink_s"])
        assert row["radio_j"] > 0


@pytest.mark.parametrize("skew_s", [-3600.0, 3600.0])
def test_clocks_an_hour_apart_change_no_duration(skew_s):
    for skewed, level in zip(Bench(skew_s=skew_s).run().rows, Bench().run().rows, strict=True):
        for field in ("compute_s", "uplink_s", "latency_s"):
            assert skewed[field] == pytest.approx(level[field])


def test_the_download_delays_training():
    bench = Bench(radio={"downlink_bps": 1e5}).run()
    row, finished = bench.rows[0], bench.finished[0]
    assert finished.download_s == finished.download_bits / 1e5 > 0.25
    assert row["latency_s"] == pytest.approx(row["download_s"] + row["compute_s"] + row["uplink_s"])


def changed(update, **changes):
    return update.model_copy(update=changes)


def resized(update, by_bytes):
    return changed(
        update, part=changed(update.part, total_bytes=update.part.total_bytes + by_bytes)
    )


BAD_UPDATES = {
    "malformed": lambda update, pieces: b"\x05\0\0\0nonsense",
    "oversized": lambda update, pieces: frame(Packet(resized(update, 10**12), pieces)),
    "wrong shape": lambda update, pieces: frame(Packet(resized(update, -4), pieces)),
    "not finite": lambda update, pieces: frame(
        Packet(update, [*pieces[:-1], memoryview(b"\xff" * len(pieces[-1]))])
    ),
    "wrong tensors": lambda update, pieces: frame(Packet(update, pieces)).replace(b"F32", b"I32"),
    "claims 99 samples": lambda update, pieces: frame(
        Packet(changed(update, report=update.report and changed(update.report, samples=99)), pieces)
    ),
}


@pytest.mark.parametrize("reason", BAD_UPDATES)
def test_a_bad_update_is_rejected_with_its_reason_and_touches_nothing(reason):
    def tamper(name, packet):
        spoil = name != "only-a" and isinstance(packet.message, Update) and packet.pieces
        return BAD_UPDATES[reason](packet.message, packet.pieces) if spoil else frame(packet)

    bench = Bench()
    bench.tamper = tamper
    check(bench.run())
    spoiled = [row for row in bench.rows if row["client"] != "only-a"]
    assert all(row["outcome"] == "rejected" and reason in row["reason"] for row in spoiled)
    assert outcomes(bench, "only-a") == ["ok"] * 3
    assert bench.weights["b"].tobytes() == FIRST["b"].tobytes()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"run": "other"}, "another run"),
        ({"round": 99}, "not granted"),
        ({"round": 1}, "old round"),
    ],
)
def test_a_stray_update_is_recorded_and_leaves_the_open_grant_alone(change, reason):
    def tamper(name, packet):
        if isinstance(packet.message, Update) and packet.message.round == 3:
            bench.to_station(name, frame(Packet(changed(packet.message, **change), packet.pieces)))
        return frame(packet)

    bench = Bench()
    bench.tamper = tamper
    check(bench.run())
    assert {row["outcome"] for row in bench.rows} == {"ok"}
    assert sorted(row["client"] for row in bench.rejections) == sorted(FLEET)
    assert all(reason in row["reason"] for row in bench.rejections)


@pytest.mark.parametrize("will", [True, False])
def test_a_client_that_dies_in_mid_upload_is_lost_and_rejoins(will):
    bench = Bench(rounds=3, radio={"bandwidth_hz": 1e3})
    bench.at(1.5, bench.kill_client, "both", will)
    bench.at(2.0, bench.start_client, "both")
    check(bench.run())
    assert outcomes(bench, "both")[0] == "lost"
    assert outcomes(bench, "both")[-1] == "ok"


def test_a_board_that_is_gone_is_charged_no_idle_power():
    bench = Bench(profile=PROFILE.model_copy(update={"idle_w": 3.0}), radio={"bandwidth_hz": 1e3})
    bench.at(1.5, bench.kill_client, "both", True)
    np.testing.assert_array_equal(bench.run().finished[-1].idle_w, [np.nan, 3, 3])


def test_a_client_that_cannot_start_again_is_told_of_and_costs_only_its_own_rounds():
    def reboot():
        bench.start_client("both")
        bench.clients["both"].fail("Traceback\nThe meter may not be read.", bench.client_s)
        for packet in bench.clients.pop("both").outbox[-1:]:
            bench.to_station("both", frame(packet))

    bench = Bench(radio={"bandwidth_hz": 1e3})
    bench.at(1.5, reboot)
    assert outcomes(bench.run(), "only-a") == ["ok"] * 3
    assert "both cannot start again: The meter may not be read." in bench.station.notes


def test_a_client_does_not_blame_the_station_for_its_own_freeze():
    client = Bench().clients["both"]
    for second in range(3600, 3661):
        client.check_station(second)
    with pytest.raises(RunError, match="silent for 60 s"):
        client.check_station(3661)


def test_a_late_upload_that_the_kernel_paced_costs_its_energy_too():
    def untimed(name, packet):
        if report := getattr(packet.message, "report", None):
            update = changed(packet.message, report=changed(report, uplink_s=None))
            return frame(Packet(update, packet.pieces))
        return frame(packet)

    paced, shaped = (Bench(radio={"deadline_s": 0.06}) for _ in range(2))
    shaped.tamper = untimed
    late_j = [
        [row["radio_j"] for row in bench.run().rows if row["outcome"] == "late"]
        for bench in (paced, shaped)
    ]
    assert late_j[1] == pytest.approx(late_j[0], rel=1e-3)


def test_band_is_soon_withheld_from_a_client_that_has_gone_quiet():
    bench = Bench(rounds=30, radio={"deadline_s": 0.5})
    bench.at(0.3, bench.kill_client, "both", False)
    assert 1 <= outcomes(bench.run(), "both").count("lost") <= 6


def test_a_slow_client_is_not_taken_for_dead():
    slow = PROFILE.model_copy(update={"seconds_per_sample": {"a": 3.0, "b": 3.0}})
    bench = Bench(profile=slow, rounds=1).run()
    assert [row["outcome"] for row in bench.rows] == ["ok"] * 3
    assert bench.finished[0].round_s > 4 * bench.study.station.silence_s


def test_no_wait_is_unbounded_without_a_deadline():
    stuck = PROFILE.model_copy(update={"seconds_per_sample": {"a": 1e6, "b": 0.001}})
    bench = Bench(profile=stuck, rounds=1, station={"patience_s": 100}).run()
    assert [row["outcome"] for row in bench.rows] == ["late", "late", "ok"]


def test_the_second_client_of_a_name_is_told_so():
    bench = Bench(rounds=200)
    bench.at(0.5, bench.start_client, "both", "twin")
    with pytest.raises(RunError, match="Two clients are called both"):
        bench.run()
    assert set(outcomes(bench, "both")) == {"ok"}
    assert any("Two clients" in note for note in bench.station.notes)


@pytest.mark.parametrize("allowed", [False, True])
def test_missing_clients_are_named(allowed):
    bench = Bench(station={"join_timeout_s": 5, "allow_missing": allowed})
    del bench.clients["only-b"]
    if allowed:
        check(bench.run())
        assert "Starting without only-b." in bench.station.notes
    else:
        with pytest.raises(RunError, match="missing: only-b"):
            bench.run()


def test_a_scenario_that_nobody_can_meet_is_refused():
    with pytest.raises(InputError, match="Nobody can ever meet the deadline of 1 ms"):
        Bench(radio={"deadline_s": "1 ms"}).run()


def test_a_tight_deadline_is_not_given_a_useless_band():
    cautious = PROFILE.model_copy(update={"margin_s": 0.05})
    bench = Bench(profile=cautious, radio={"deadline_s": 0.06, "bandwidth_hz": None}).run()
    assert outcomes(bench, "both") == ["ok"] * 3


def test_calibration_ignores_the_policy_and_lets_some_but_not_all_fit():
    open_radio = {"deadline_s": None, "bandwidth_hz": None}
    runs = [
        Bench(policy={"name": name}, rounds=20, radio=open_radio).run()
        for name in ("max-clients", "random")
    ]
    assert runs[0].station.limits == runs[1].station.limits
    assert 20 <= len(runs[0].rows) < 60
    assert Bench(radio={"deadline_s": 0.7}).run().station.limits.deadline_s == 0.7


@pytest.mark.parametrize("policy", ["all", "jcsba", "greedy"])
def test_a_battery_is_a_hard_limit(policy):
    settings = {"policy": {"name": policy}, "energy": {"battery_j": 0.3, "budget_j": 1}}
    bench = Bench(rounds=15, radio={"deadline_s": 0.3}, **settings).run()
    for name in FLEET:
        rows = [row for row in bench.rows if row["client"] == name]
        assert 0.15 < sum(row["compute_j"] + row["radio_j"] for row in rows) <= 0.3


def test_a_restored_station_decides_as_if_nothing_had_happened():
    settings = {"policy": {"name": "jcsba"}, "aggregator": {"name": "fedadam"}, "rounds": 8}
    settings |= {"station": {"refresh_profiles": False}, "radio": {"deadline_s": 0.1}}
    calm, crashed = Bench(**settings).run(), Bench(**settings)
    crashed.at(0.33, crashed.start_station)
    crashed.run()
    assert [row["client"] for row in crashed.rows] == [row["client"] for row in calm.rows]
    assert crashed.weights["a"].tobytes() == calm.weights["a"].tobytes()


def test_profiles_follow_what_clients_report():
    bench = Bench(rounds=12, radio={"deadline_s": 0.5})
    boast = PROFILE.model_copy(update={"seconds_per_sample": {"a": 0.001, "b": 0.0005}})
    bench.tamper = lambda name, packet: frame(
        Packet(changed(packet.message, profile=boast)) if packet.message.kind == "hello" else packet
    )
    rows = [row for row in bench.run().rows if row["client"] == "only-b"]
    assert rows[0]["latency_s"] - rows[0]["predicted_s"] == pytest.approx(0.02)
    assert rows[-1]["predicted_s"] == pytest.approx(rows[-1]["latency_s"], abs=1e-3)


def test_only_a_fast_meter_of_ones_own_measures_a_round():
    def meter(identity, resolution_s=0.001):
        return MeterInfo(
            kind="toy", covers="board", identity=identity, resolution_s=resolution_s, idle_w=2
        )

    def sources(meters):
        return [row["energy_source"] for row in Bench(meters=meters, rounds=1).run().rows]

    shared = {"both": meter("own"), "only-a": meter("shared"), "only-b": meter("shared")}
    assert sources(shared) == ["measured", "modelled", "modelled"]
    assert sources({"both": meter("slow", resolution_s=10)}) == ["modelled"] * 3


def test_error_feedback_sends_later_what_quantising_left_out(monkeypatch):
    step = {name: np.sin(np.arange(len(v), dtype=np.float32)) / 10 for name, v in FIRST.items()}
    monkeypatch.setattr(
        ToyLearner, "train", lambda _, weights, *__: {name: step[name].copy() for name in weights}
    )
    once, often = (Bench(rounds=n, radio={"bits_per_weight": 2}).run() for n in (1, 25))
    first_error = np.linalg.norm(once.weights["b"] - FIRST["b"] - step["b"])
    assert np.linalg.norm(often.weights["b"] - FIRST["b"] - 25 * step["b"]) < 3 * first_error
    assert often.rows[-1]["bits"] < 0.3 * 32 * len(step["b"])


def test_updates_beyond_the_memory_budget_wait_on_disk(monkeypatch):
    expected = Bench().run().weights
    monkeypatch.setattr(Spool.__init__, "__defaults__", (2000,))
    spilled = Bench().run()
    assert spilled.station._spool._file is not None
    assert all(spilled.weights[name].tobytes() == expected[name].tobytes() for name in expected)


@pytest.mark.parametrize(
    ("grants", "rule"),
    [
        ("Grant(0, view.bandwidth_hz), Grant(1, 1.0)", "Hz of a band of"),
        ("Grant(0, 1.0), Grant(0, 1.0)", "twice"),
        ("Grant(0, 1.0, power_w=9)", "power"),
        ("Grant(0, float('nan'))", "bandwidth"),
        ("Grant(-1, 1.0)", "online"),
        ("Grant(1, 1.0, modalities=[1])", "held"),
        ("Grant(0, 1.0, clock=0.5)", "clock"),
        ("Grant(0, 1.0, work=2)", "work"),
    ],
)
def test_no_policy_can_cheat(tmp_path, grants, rule):
    (tmp_path / "cheat.py").write_text(
        "from mflctl import Decision, Grant, Policy\n"
        "class Cheat(Policy):\n"
        f"    def decide(self, view, state, rng): return Decision([{grants}])\n"
    )
    with pytest.raises(RunError, match=f"broke a rule in round 1.*{rule}"):
        Bench(policy={"name": f"{tmp_path}/cheat.py:Cheat"}, radio={"deadline_s": math.inf}).run()
