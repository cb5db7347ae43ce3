"""Stand-ins that show a chosen power in each meter's documented format."""

import json
import os
import shlex
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from mfl_base.files import write_whole
from tests.support import wait_until

USER, PASSWORD = "plugs", "correct horse"


def put(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        write_whole(folder / name, f"{round(value) if isinstance(value, float) else value}\n")


def rapl(root, watts, joules):
    """Two packages whose counters wrap every 1 and 0.7 J, beside zones that must not count."""
    for zone, name, share, range_uj in [
        ("intel-rapl:0", "package-0", 0.6, 1_000_000),
        ("intel-rapl:1", "package-1", 0.4, 700_000),
        ("intel-rapl:0:0", "core", 0.5, 1_000_000),
        ("intel-rapl:2", "psys", 1.5, 1_000_000),
        ("intel-rapl-mmio:0", "package-0", 0.6, 1_000_000),
    ]:
        energy_uj = (650_000 + round(share * joules * 1e6)) % range_uj
        folder = root / "class/powercap" / zone
        put(folder, name=name, max_energy_range_uj=range_uj, energy_uj=energy_uj)


def hwmon(root, number, **files):
    put(root / f"class/hwmon/hwmon{number}", **files)


def ina219(root, watts, joules):
    """A 0.1 ohm board under the driver's default shunt, in the chip's steps of 20 mW."""
    hwmon(root, 0, name="cpu_thermal")
    hwmon(root, 1, name="ina219", shunt_resistor=10_000, power1_input=round(watts * 500) * 20_000)


def ina226(root, watts, joules):
    hwmon(root, 0, name="ina226", shunt_resistor=2000, update_interval=35, power1_input=watts * 1e6)


def rails(root, number, watts, **shares):
    files = {"name": "ina3221", "in7_label": "sum of shunt voltages", "in7_input": 9000}
    for channel, (label, share) in enumerate(shares.items(), 1):
        files |= {
            f"in{channel}_label": label,
            f"in{channel}_input": 5080,
            f"curr{channel}_input": watts * share / 5.08e-3,
            f"shunt{channel}_resistor": 5000,
        }
    hwmon(root, number, **files)


def ina3221(root, watts, joules):
    rails(root, 0, watts, unused=0, board=1, spare=0)


def orin_nano(root, watts, joules):
    rails(root, 1, watts, VDD_IN=1, VDD_CPU_GPU_CV=0.4, VDD_SOC=0.3)


def agx_orin(root, watts, joules):
    rails(root, 1, watts, VDD_GPU_SOC=0.4, VDD_CPU_CV=0.25, VIN_SYS_5V0=0.35)
    rails(root, 2, watts, NC=0, VDDQ_VDD2_1V8AO=0.1)


def jetpack4(root, watts, joules):
    for number, (label, share) in enumerate({"POM_5V_IN": 1, "POM_5V_CPU": 0.4}.items()):
        files = {f"rail_name_{number}": label, f"in_power{number}_input": watts * share * 1e3}
        put(root / "bus/i2c/drivers/ina3221x/6-0040/iio:device0", **files)


def pi5(root, watts, joules):
    lines = [
        f"   3V3_SYS_A current(1)={0.25 * watts / 3.3:.8f}A",
        f"  VDD_CORE_A current(7)={0.75 * watts / 0.9:.8f}A",
        "  VDD_CORE_V volt(15)=0.90000000V",
        "   3V3_SYS_V volt(9)=3.30000000V",
        "     EXT5V_V volt(24)=5.06788000V",
    ]
    put(root, pmic_read_adc="\n".join(lines), get_throttled="throttled=0x0")


def printed(root, watts, joules):
    put(root, watts=f"{watts * 1000:.3f} mW")


def install_vcgencmd(root, monkeypatch):
    """Put one on the path that answers each request with the file of that name in `root`."""
    put(root / "bin", vcgencmd=f'#!/bin/sh\nexec cat {shlex.quote(str(root))}/"$1"')
    (root / "bin/vcgencmd").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def mosquitto(folder):
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        pytest.skip("needs mosquitto")
    port, passwords = free_port(), folder / "passwords"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, USER, PASSWORD], check=True)
    lines = [f"listener {port} 127.0.0.1", f"password_file {passwords}", "set_tcp_nodelay true"]
    put(folder, conf="\n".join([*lines, "user root"]))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-c", folder / "conf"], stderr=subprocess.DEVNULL) as broker:
        try:
            wait_until(listening)
            yield port
        finally:
            broker.kill()


class Plugs:
    """A Shelly of each generation and two Tasmotas, which answer only when they are asked."""

    def __init__(self, port):
        self.watts, self.decimals, subscribed = 3.0, 0, []
        self.login = {"broker": f"127.0.0.1:{port}", "username": USER, "password": PASSWORD}
        self.client = client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(USER, PASSWORD)
        client.on_message = lambda _, __, message: self._answer(message.topic, message.payload)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.publish("shellies/silent/relay/0/power", "99", retain=True)
        client.subscribe([(topic, 0) for topic in ("shellies/gen1/command", "gen2/rpc", "cmnd/#")])
        client.loop_start()
        wait_until(lambda: subscribed)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()

    def _answer(self, topic, payload):
        publish = self.client.publish
        if (topic, payload) == ("shellies/gen1/command", b"update"):
            publish("shellies/gen1/relay/0/power", f"{self.watts:.2f}")
            publish("shellies/gen1/relay/0/energy", "5012")
        elif topic == "gen2/rpc":
            call = json.loads(payload)
            status = {"id": 0, "apower": round(self.watts, 1), "aenergy": {"total": 11.679}}
            known = (call["method"], call["params"]) == ("Switch.GetStatus", {"id": 0})
            answer = {"result": status} if known else {"error": {"code": -105}}
            publish("gen2/events/rpc", json.dumps({"params": {"sys": {"ram_free": 1}}}))
            publish(f"{call['src']}/rpc", json.dumps({"id": call["id"], "src": "gen2"} | answer))
        elif topic == "cmnd/desk/WattRes":
            self.decimals = int(payload)
        elif (topic, payload) == ("cmnd/desk/Status", b"10"):
            energy = {"Total": 0.052, "Power": round(self.watts, self.decimals or None)}
            publish("tele/desk/SENSOR", "not JSON")
            publish("stat/desk/STATUS10", json.dumps({"StatusSNS": {"ENERGY": energy}}))
        elif (topic, payload) == ("cmnd/strip/Status", b"10"):
            energy = {"Power": [60.5, self.watts]}
            publish("stat/strip/STATUS10", json.dumps({"StatusSNS": {"ENERGY": energy}}))
