"""A base station and boards, each in a network namespace, on a bridge that leads nowhere else."""

import contextlib
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mfl_base.packages import PACKAGES
from tests.support import CHECKOUT, MFLCTL, wait_until

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
STATION = "10.77.0.1"


def shell(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


class Lab:
    def __init__(self, folder):
        if os.geteuid() or not (SSHD and shutil.which("ip")):
            pytest.skip("needs root, sshd and iproute2")
        self.folder, self._prefix = folder, f"mfl{secrets.token_hex(3)}"
        self.addresses, self._servers, self._children = {}, {}, []
        self.environment = os.environ | {"PYTHONPATH": str(folder / "source")}
        self._names = []

    def __enter__(self):
        try:
            self._add_namespace("station")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a network namespace: {error.stderr}")
        self.ip("station", "link add lab type bridge", f"addr add {STATION}/24 dev lab")
        self.ip("station", "link set lab up")
        (self.folder / "homes").mkdir()
        shell(f"mount -t tmpfs homes {self.folder}/homes")  # three torches are slow to delete
        for package in PACKAGES:  # so that an edit meanwhile is no new version to send
            shutil.copytree(CHECKOUT / package, self.folder / "source" / package)
        Path("/run/sshd").mkdir(exist_ok=True)
        for key in ("host_key", "user_key", "other_key"):
            shell(f"ssh-keygen -q -t ed25519 -N '' -f {self.folder}/{key}")
        (self.folder / "bin").mkdir()
        (self.folder / "bin/python3").symlink_to(os.path.realpath(sys.executable))
        for name, key in (("known_hosts", "host_key"), ("wrong_hosts", "other_key")):
            (self.folder / name).write_text(f"10.77.0.* {(self.folder / f'{key}.pub').read_text()}")
        self.ssh_config("ssh_config")
        return self

    def __exit__(self, *_):
        for name in self._names:
            self.kill_all(name)
            shell(f"ip netns delete {self._prefix}-{name}")
        for child in self._children:
            child.communicate()
        shell(f"umount --lazy {self.folder}/homes")

    def ssh_config(self, name, key="user_key", hosts="known_hosts"):
        (self.folder / name).write_text(
            f"Host alias-of-one\n HostName 10.77.0.2\nHost *\n User root\n IdentitiesOnly yes\n"
            f" IdentityFile {self.folder / key}\n UserKnownHostsFile {self.folder / hosts}\n"
        )
        return str(self.folder / name)

    def add_board(self, name, disk=None, variables="", tunnels="yes"):
        """Its home is empty, and its login prints a greeting, as many do."""
        number = len(self.addresses) + 2
        address = self.addresses[name] = f"10.77.0.{number}"
        self._add_namespace(name)
        peer = f"peer name eth0 netns {self._prefix}-{name}"
        self.ip("station", f"link add to{number} type veth {peer}")
        self.ip("station", f"link set to{number} master lab up")
        self.ip(name, f"addr add {address}/24 dev eth0", "link set eth0 up")
        self.home(name).mkdir(parents=True)
        (self.folder / f"{name}.conf").write_text(
            f"HostKey {self.folder}/host_key\nAuthorizedKeysFile {self.folder}/user_key.pub\n"
            f"StrictModes no\nUsePAM no\nPidFile none\nAllowTcpForwarding {tunnels}\n"
            f"SetEnv HOME={self.home(name)} PATH={self.folder}/bin:/usr/bin:/bin {variables}\n"
            'ForceCommand printf Welcome; cd; eval "$SSH_ORIGINAL_COMMAND"\n'
        )
        self.boot(name, disk)

    def boot(self, name, disk=None):
        mount = f"mount -t tmpfs -o size={disk} disk {self.home(name)} && " if disk else ""
        log = self.folder / f"{name}.sshd.log"
        log.write_text("")
        line = f"{mount}exec {SSHD} -D -f {self.folder}/{name}.conf -E {log}"
        self._servers[name] = self.start(name, ["sh", "-c", line])
        wait_until(lambda: "listening" in log.read_text())

    def home(self, name):
        return self.folder / "homes" / name

    def logins(self, name):
        return (self.folder / f"{name}.sshd.log").read_text().count("Accepted publickey")

    def ip(self, name, *commands):
        for command in commands:
            shell(f"ip -n {self._prefix}-{name} {command}")

    def inside(self, name, argv):
        return ["ip", "netns", "exec", f"{self._prefix}-{name}", *map(str, argv)]

    def start(self, name, argv, **options):
        options = {"env": self.environment, "text": True} | options
        self._children.append(subprocess.Popen(self.inside(name, argv), **options))
        return self._children[-1]

    def mflctl(self, *arguments, status=0):
        argv = self.inside("station", [*MFLCTL, *arguments])
        options = {"env": self.environment, "stdin": subprocess.DEVNULL, "timeout": 600}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr + done.stdout
        assert "Traceback" not in done.stderr
        return done

    def processes(self, name):
        """Return the command lines of all that runs there, by process number, but for sshd."""
        found = {}
        for pid in map(int, shell(f"ip netns pids {self._prefix}-{name}").split()):
            with contextlib.suppress(OSError):
                line = shlex.join(Path(f"/proc/{pid}/cmdline").read_text().split("\0"))
                found[pid] = line
        found.pop(self._servers[name].pid if name in self._servers else None, None)
        return found

    def kill_all(self, name):
        for pid in map(int, shell(f"ip netns pids {self._prefix}-{name}").split()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def is_clean(self):
        """No process is left anywhere, and no board holds a run's secrets."""
        left = [line for name in self._names for line in self.processes(name).values()]
        return not left and not list(self.folder.glob("homes/*/.cache/mflctl/board/runs/*/*"))

    def _add_namespace(self, name):
        shell(f"ip netns add {self._prefix}-{name}")
        self._names.append(name)
        self.ip(name, "link set lo up")
