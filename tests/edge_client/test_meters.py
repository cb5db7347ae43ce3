import math
import os
import shlex
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from edge_client.meters import feed
from edge_client.meters import plugs as plug_meters
from edge_client.meters.finding import BUILT_IN, find_meter, open_meter
from edge_client.meters.health import Health
from edge_client.meters.monitor import Monitor
from edge_client.meters.settings import WITH_SECRETS, MeterSettings
from edge_client.meters.tally import Tally
from mfl_base.errors import InputError
from mfl_base.settings import validated
from tests.edge_client import meter_rigs as rigs
from tests.support import wait_until

OWN_METER = """
from pathlib import Path
from edge_client.meters.seam import Meter

class Own(Meter):
    def watts(self):
        return float(Path(self.settings.options["file"]).read_text().split()[0]) / 1000
"""
RIGS = {
    "rapl": (rigs.rapl, {"name": "rapl"}),
    "ina219": (rigs.ina219, {"name": "ina219", "shunt_ohms": 0.1}),
    "ina226": (rigs.ina226, {"name": "INA226"}),
    "ina3221": (rigs.ina3221, {"name": "ina3221"}),
    "orin-nano": (rigs.orin_nano, {"name": "jetson"}),
    "agx-orin": (rigs.agx_orin, {"name": "jetson"}),
    "jetpack4": (rigs.jetpack4, {"name": "jetson"}),
    "pi5": (rigs.pi5, {"name": "pi5-pmic"}),
    "once": (rigs.printed, {"name": "command", "command": "cat {}", "resolution_s": 0.01}),
    "stream": (
        rigs.printed,
        {"name": "command", "command": "echo Power; while cat {}; do sleep 0.01; done"},
    ),
    "own": (rigs.printed, {}),
    "gen1": (None, {"name": "shelly", "topic": "gen1"}),
    "gen2": (None, {"name": "shelly", "topic": "gen2"}),
    "tasmota": (None, {"name": "tasmota", "topic": "desk"}),
    "strip": (None, {"name": "tasmota", "topic": "strip", "channel": 2}),
}


@pytest.fixture(scope="module")
def plugs(tmp_path_factory):
    with rigs.mosquitto(tmp_path_factory.mktemp("broker")) as port, closing(rigs.Plugs(port)) as on:
        yield on


@pytest.fixture
def rig(request, tmp_path, monkeypatch):
    """Give the settings of a meter that reads 3 W, and the way to show it another power."""
    write, settings = RIGS[request.param]
    settings = settings | {"sysfs": str(tmp_path)}
    if write is rigs.pi5:
        rigs.install_vcgencmd(tmp_path, monkeypatch)
    if "command" in settings:
        settings["command"] = settings["command"].format(shlex.quote(str(tmp_path / "watts")))
    if "name" not in settings:
        (tmp_path / "own.py").write_text(OWN_METER)
        settings |= {"name": f"{tmp_path}/own.py:Own", "options": {"file": f"{tmp_path}/watts"}}
    if not write:
        monkeypatch.setattr(plug_meters._Plug, "poll_s", 0.005)
        plugs = request.getfixturevalue("plugs")
        settings |= plugs.login

    def show(watts, joules=0.0):
        write(tmp_path, watts, joules) if write else setattr(plugs, "watts", watts)

    show(3.0)
    return SimpleNamespace(settings=MeterSettings(**settings), show=show, root=tmp_path)


def opened(**settings):
    return closing(open_meter(settings["name"], MeterSettings(**settings)))


def curve(x):
    """Return the power at x in [0, 1] and its integral: a swell, with a burst on top."""
    watts = 3 + 2 * (1 - math.cos(7 * x)) + 2 * (0.31 < x < 0.77)
    return watts, 5 * x - 2 / 7 * math.sin(7 * x) + 2 * (min(max(x, 0.31), 0.77) - 0.31)


def test_the_contract_covers_every_built_in_meter():
    assert {settings.get("name", "").lower() for _, settings in RIGS.values()} >= set(BUILT_IN)


@pytest.mark.parametrize("rig", RIGS, indirect=True)
def test_every_meter_integrates_a_known_curve_and_leaves_nothing_running(rig):
    """The clock is ours, and ticks at the monitor's rate of five samples per resolution."""
    children, ticks = set(psutil.Process().children(recursive=True)), 30
    with closing(open_meter(rig.settings.name, rig.settings)) as meter:
        now = SimpleNamespace(s=0.0)
        tally = Tally(meter, lambda: now.s)
        length_s = 3.0 if tally.counts else ticks * meter.resolution_s / 5
        for tick in range(1, ticks + 1):
            watts, integral = curve(tick / ticks)
            rig.show(watts, integral * length_s)
            if isinstance(meter, feed.Feed):
                wait_until(lambda watts=watts: abs(meter.watts() - watts) < 0.06)
            now.s = tick / ticks * length_s
            tally.sample()
        assert tally.total.energy_j == pytest.approx(curve(1)[1] * length_s, rel=0.02)
        with closing(open_meter(rig.settings.name, rig.settings)) as same:
            assert same.identity() == meter.identity()
    meter.close()
    assert set(psutil.Process().children(recursive=True)) <= children


@pytest.mark.parametrize(
    "rig", ["rapl", "ina219", "ina226", "ina3221", "orin-nano", "jetpack4", "pi5"], indirect=True
)
def test_auto_finds_what_the_device_has(rig):
    name, meter, note = find_meter(rig.settings.model_copy(update={"name": "auto"}))
    assert (name, note) == (rig.settings.kind, None)
    assert meter.covers == ("processor" if name in ("rapl", "pi5-pmic") else "board")


def test_without_a_meter_energy_is_unknown_and_health_is_still_told(tmp_path):
    rigs.put(tmp_path / "class/thermal/thermal_zone0", type="CPU-therm", temp=51_500)
    rigs.put(tmp_path / "class/thermal/thermal_zone1", type="PMIC-Die", temp=100_000)
    rigs.ina219(tmp_path, 3.0, 0)
    with Monitor(MeterSettings(sysfs=str(tmp_path))) as monitor:
        assert (monitor.info, monitor.energy_j()) == (None, None)
        assert "shunt_ohms" in monitor.note
        wait_until(lambda: monitor.telemetry().cpu_load is not None)
        told = monitor.telemetry()
    assert (told.temperature_c, told.energy_j, told.power_w) == (51.5, None, None)


@pytest.mark.parametrize("rig", ["ina226", "pi5"], indirect=True)
def test_the_monitor_follows_the_wall_clock(rig):
    with Monitor(rig.settings.model_copy(update={"idle_w": 2.5})) as monitor:
        outer_s, start_j, inner_s = time.monotonic(), monitor.energy_j(), time.monotonic()
        time.sleep(0.3)
        inner_s, end_j = time.monotonic() - inner_s, monitor.energy_j()
        assert 2.99 * inner_s <= end_j - start_j <= 3.01 * (time.monotonic() - outer_s)
        assert monitor.telemetry().power_w == pytest.approx(3)
    assert (monitor.info.kind, monitor.info.idle_w) == (rig.settings.kind, 2.5)


@pytest.mark.parametrize("rig", ["ina226"], indirect=True)
def test_a_failing_meter_is_unknown_until_it_is_back(rig):
    with Monitor(rig.settings) as monitor:
        assert monitor.info.idle_w == pytest.approx(3, rel=0.1)
        before_j = monitor.energy_j()
        rigs.hwmon(rig.root, 0, power1_input="")
        assert (monitor.energy_j(), monitor.telemetry().energy_j) == (None, None)
        rig.show(3.0)
        assert monitor.energy_j() > before_j
        assert monitor.telemetry().bridged_s > 0


def test_throttling_between_two_readings_is_seen_once(tmp_path, monkeypatch):
    rigs.install_vcgencmd(tmp_path, monkeypatch)
    rigs.put(tmp_path, get_throttled="throttled=0x20000")
    health = Health(str(tmp_path))
    assert health.read()["throttled"] == []
    rigs.put(tmp_path, get_throttled="throttled=0xb0008")
    assert health.read()["throttled"] == ["undervoltage", "soft-temperature-limit"]
    assert health.read()["throttled"] == ["soft-temperature-limit"]


def test_an_unreadable_counter_says_how_to_allow_it():
    with tempfile.TemporaryDirectory() as folder:
        root, user = Path(folder), os.geteuid()
        root.chmod(0o755)
        rigs.rapl(root, 0, 0)
        (root / "class/powercap/intel-rapl:0/energy_uj").chmod(0)
        settings = MeterSettings(name="rapl", sysfs=folder)
        os.seteuid(user or 65534)
        try:
            with pytest.raises(InputError, match=r"sudo chmod a\+r .*intel-rapl:0/energy_uj"):
                open_meter("rapl", settings)
        finally:
            os.seteuid(user)


def test_of_several_chips_or_inputs_the_user_must_choose(tmp_path):
    for number, address in enumerate(["1-0040", "1-0041"]):
        rigs.rails(tmp_path, number, 3.0 + number, one=1, two=2)
        (tmp_path / address).mkdir()
        (tmp_path / f"class/hwmon/hwmon{number}/device").symlink_to(tmp_path / address)
    settings = {"name": "ina3221", "sysfs": str(tmp_path)}
    with pytest.raises(InputError, match="device to one of: 1-0040, 1-0041"):
        opened(**settings)
    settings["device"] = "1-0041"
    with pytest.raises(InputError, match=r"channel .* one of: 1, 2"):
        opened(**settings)
    with opened(**settings, channel=1) as one, opened(**settings, channel=2) as two:
        assert (one.watts(), two.watts()) == pytest.approx((4, 8), rel=0.01)
        assert one.identity() != two.identity()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("rapl", "no RAPL package"),
        ("ina226", "Bind its driver"),
        ("jetson", "no input rail"),
        ("ina216", "Did you mean 'ina2"),
        ("edge_client.meters.seam:Meter", "must define watts"),
        ("shelly", "needs broker and topic"),
        ({"command": "echo 4"}, "also give the meter's name"),
        ({"name": "command", "command": "echo no sensor; exit 3"}, "status 3.*'no sensor'"),
        ({"name": "command", "command": "echo 5.1 V"}, "prints no watts.*'5.1 V'"),
        ({"name": "command", "command": "echo nan"}, "prints no watts"),
        ({"name": "command", "command": r"printf '40 W\n50 W\n'"}, "2 numbers at once"),
        ({"name": "tasmota", "broker": "http://127.0.0.1", "topic": "a"}, "mqtt://host:port"),
    ],
)
def test_a_named_meter_that_cannot_work_says_why(tmp_path, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        chosen = validated(MeterSettings, settings, "meter")
        find_meter(chosen.model_copy(update={"sysfs": str(tmp_path)}))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"name": "shelly", "topic": "gen2", "password": "wrong horse"}, "username and password"),
        ({"name": "shelly", "topic": "gen2", "channel": 3}, "no power for switch 3"),
        ({"name": "tasmota", "topic": "strip"}, "from 1 to 2"),
    ],
)
def test_a_plug_that_cannot_work_says_why(plugs, settings, complaint):
    with pytest.raises(InputError, match=complaint) as raised:
        opened(**plugs.login | settings)
    assert "horse" not in str(raised.value)


def test_a_retained_reading_is_not_believed(plugs, monkeypatch):
    monkeypatch.setattr(feed.Feed, "patience_s", 0.3)
    with pytest.raises(InputError, match="No plug answered as 'shellies/silent'"):
        opened(name="shelly", topic="shellies/silent", **plugs.login)


def test_a_tasmota_gets_its_decimals_back_and_silence_is_noticed(plugs, monkeypatch):
    plugs.watts = 3.4
    with opened(name="tasmota", topic="desk", **plugs.login) as meter:
        wait_until(lambda: meter.watts() == 3.4)
    wait_until(lambda: plugs.decimals == 0)
    monkeypatch.setattr(feed, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    with pytest.raises(InputError, match="s old"):
        meter.watts()


def test_a_password_is_shown_only_on_request():
    given = {"name": "shelly", "broker": "127.0.0.1", "topic": "a", "password": "horse"}
    settings = MeterSettings(**given)
    assert "horse" not in f"{settings!r} {settings.model_dump()} {settings.model_dump_json()}"
    assert MeterSettings(**settings.model_dump(context=WITH_SECRETS)) == settings
    with pytest.raises(InputError, match="not in its address") as raised:
        validated(MeterSettings, given | {"broker": "mqtt://me:horse@127.0.0.1"}, "meter")
    assert "horse" not in str(raised.value)
