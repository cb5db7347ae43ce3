import pytest

from deploy.ssh.inventory import load_inventory
from edge_client.meters.settings import WITH_SECRETS
from mfl_base.errors import InputError
from tests.support import CHECKOUT, mflctl

CLEAN = """
[[device]]
name = "a"
ssh = "pi@a"
meter = { name = "ina219", shunt_ohms = 0.1 }
[[device]]
name = "7"
data = "my data.npz"
install = false
"""
SAME = {
    "windows.toml": "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
    "case.TOML": CLEAN.replace("device", "Devices").replace("ssh", "SSH").replace('"7"', "7"),
    "plain.csv": "name,ssh,meter,meter.shunt_ohms,data,install,Remarks\na,pi@a,ina219,0.1,,,new\n"
    "7,,,NA,my data.npz,false\n",
    "sheet.CSV": "\ufeffOur boards;;\r\n\r\nName;SSH;Meter;Meter shunt ohms;Data;Install\r\n"
    " a ;pi@a;ina219;0,1;;\r\n;;;;;\r\n7;;;;my data.npz;FALSE\r\n",
    "tabs.txt": "ssh\tname\tmeter_name\tmeter_shunt_ohms\tdata\tinstall\npi@a\ta\tina219\t.1\n"
    "\t7\t\t\tmy data.npz\tno\n",
}


def load(folder, text, name="boards.toml"):
    (folder / name).write_bytes(text.encode())
    return load_inventory(folder / name)


def with_ssh(destination):
    return f"[[device]]\nname = 'a'\nssh = '{destination}'"


@pytest.mark.parametrize("name", SAME)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name):
    assert load(tmp_path, SAME[name], name) == load(tmp_path, CLEAN)


def test_the_example_is_an_inventory():
    entries = load_inventory(CHECKOUT / "examples/boards.toml")
    assert [entry.ssh is None for entry in entries] == [False, False, False, True]
    assert entries[0].device("Raspberry Pi 5 Model B Rev 1.0").profile.name == "pi5"
    assert entries[3].device().profile.name == "pi3"


def test_keys_at_the_top_hold_for_all_and_paths_start_at_the_file(tmp_path):
    (tmp_path / "config").touch()
    (tmp_path / "m.py").touch()
    text = 'SSH-config = "config"\nmeter = "m.py:Mine"\n' + CLEAN
    first, second = load(tmp_path, text)
    assert first.ssh_config == second.ssh_config == str(tmp_path / "config")
    assert (first.meter.name, second.meter.name) == ("ina219", f"{tmp_path}/m.py:Mine")


@pytest.mark.parametrize(
    "destination",
    ["alias", "pi@a.local", "me@corp@a", "pi@fe80::1%eth0", "::1", "ssh://pi@[::1]:22", "ssh://a"],
)
def test_what_ssh_takes_as_a_destination_is_kept(tmp_path, destination):
    assert load(tmp_path, with_ssh(destination))[0].ssh == destination


@pytest.mark.parametrize(
    "destination",
    ["-oPort=1", "pi@-F", "ssh://-F", "ssh pi@a", "a -p 22", "pi@a:22", "a;b", "ssh://u:hunter2@a"],
)
def test_a_destination_is_never_an_option_a_command_or_a_password(tmp_path, destination):
    with pytest.raises(InputError, match="user@host or ssh://user@host:port") as caught:
        load(tmp_path, with_ssh(destination))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.toml", "", "lists no device"),
        ("b.toml", "device = ['pi@a']", "lists no device"),
        ("b.toml", "[[device]]\nssh = 'a'", "device 1: name"),
        ("b.toml", "[[device]]\nname = 'Station'", "taken by a part of the run"),
        ("b.toml", "[[device]]\nname = '../a'", "cannot be a name"),
        ("b.toml", "[[device]]\nname = 'a'\nmeter = 'ina21'", "Did you mean 'ina219'"),
        ("b.toml", "[[device]]\nname = 'a'\nprofile = 'pi6'", "Unknown profile 'pi6'"),
        ("b.toml", "[[device]]\nname = 'a'\nssh_config = 'gone'", "no file"),
        ("b.csv", "name,shh\na,pi@a", "line 2: Unknown key 'shh'. Did you mean 'ssh'"),
        ("b.csv", "name,ssh\na,x\nA,y", "line 3: two devices are called 'A'"),
        ("b.csv", "name,ssh\na,x\nTotal,", "line 3.*row of totals"),
        ("b.csv", "a,pi@a\nb,pi@b", "no header row"),
        ("b.csv", "name,station\na,x\nb,y", "several addresses"),
        ("b.csv", "name\n" + "a\n" * 1001, "the limit is 1,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, text, name)


def test_a_plugs_password_reaches_only_the_devices_own_plan(tmp_path):
    text = "name,meter,meter.broker,meter.topic,meter.password\na,shelly,plugs,t,hunter2"
    device = load(tmp_path, text, "b.csv")[0].device()
    assert "hunter2" in device.model_dump_json(context=WITH_SECRETS)
    assert "hunter2" not in device.model_dump_json() + repr(device)


def test_fewer_clients_than_devices_is_refused(tmp_path):
    load(tmp_path, "name\na\nb", "b.csv")
    done = mflctl("deploy", "--inventory", "b.csv", "--clients", 1, status=2, cwd=tmp_path)
    assert "lists 2 devices" in done.stderr
