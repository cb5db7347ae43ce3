"""A pod's first process: fetches the bundle, runs the participant, and sends back what it writes.

`python -m deploy.kubernetes.pod KEEPER_HOST NAME_IN_CERTIFICATE PLAN_FILE`. It imports little,
since it stays in memory beside every client.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bs_server import records
from deploy.kubernetes import layout, mirror
from deploy.kubernetes.keeper import State
from deploy.kubernetes.layout import TERMINATED
from deploy.kubernetes.mirror import ANY_FILE, RUN_FILE, Stream, hear, say
from mfl_base.process import DONE, FAILED, INTERRUPTED

_DIAL_S, _SILENCE_S = 2, 60
_PAUSE_S = 0.2
_LOG_BYTES = 2**16
_END_PATIENCE_S = 60


class Pod:
    def __init__(self, host: str, server_name: str, plan_file: str) -> None:
        self._host, self._server_name, self._plan_file = host, server_name, plan_file
        self.name, self._password = (layout.SECRETS / layout.LOGIN).read_text().split()
        self._tls = ssl.create_default_context(cafile=layout.SECRETS / layout.AUTHORITY)
        home = layout.SCRATCH / "mflctl"
        shutil.rmtree(home, ignore_errors=True)  # a restarted container keeps its emptyDir
        home.mkdir()
        self._bundle, self._run, self._log = home / "bundle", home / "run", home / "log"
        self._holder = os.urandom(8).hex()
        self._child: subprocess.Popen[bytes] | None = None
        self._terminated = False
        self._owes_keeper = False
        """Whether the participant may have written something that has yet to be sent."""
        self._printed = self._shipped = 0
        self._trouble = ""
        signal.signal(signal.SIGTERM, self._terminate)

    def be_client(self) -> int:
        """Only the end of the run counts as success, so the Job replaces a pod that ends sooner."""
        if not self._insist(self._fetch_bundle):
            return DONE
        child = self._start("edge_client", self._bundle)
        while (code := child.poll()) is None:
            self._pass_log_on()
            time.sleep(_PAUSE_S)
        self._pass_log_on()
        if self._terminated or code != DONE:
            return TERMINATED if self._terminated else _exit_status(code)
        self._owes_keeper = False
        give_up_s = time.monotonic() + _END_PATIENCE_S
        while time.monotonic() < give_up_s:
            with contextlib.suppress(OSError), self._ask("state") as (_, state):
                if state["code"] is not None:
                    return DONE
            time.sleep(1)
        return FAILED

    def be_station(self) -> int:
        """A Deployment starts again whatever ends, so this stays until the run is removed."""
        while not self._insist(self._fetch_bundle):
            time.sleep(1)
        self._insist(self._claim)
        child, stopping = self._start("bs_server", self._bundle, self._run), False
        while True:
            started_s, code = time.monotonic(), child.poll()
            # After SIGTERM or a kill, another station takes over and the run has not ended.
            leaving = code is not None and code != DONE and (self._terminated or code < 0)
            if stopping and code is not None:
                code, leaving = DONE if code == DONE else INTERRUPTED, False
            self._pass_log_on()
            state = self._push(None if leaving else code)
            self._owes_keeper = state is None or state["code"] is None
            if code is not None and (leaving or self._terminated):
                return TERMINATED if self._terminated else _exit_status(code)
            if state and state["holder"] != self._holder:
                child.kill()
                while not self._terminated:
                    time.sleep(_PAUSE_S)
                return TERMINATED
            if state and state["stop"] and not stopping:
                stopping = True
                child.send_signal(signal.SIGINT)
            # Half the time is left to the rounds' own traffic, however large the checkpoint.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(max(time.monotonic() - started_s, _PAUSE_S))
            time.sleep(0 if code is None else 1)

    def _terminate(self, *_: object) -> None:
        self._terminated = True
        if self._child is None or not self._owes_keeper:
            os._exit(TERMINATED)
        self._child.terminate()

    def _start(self, package: str, *arguments: Path) -> "subprocess.Popen[bytes]":
        """Complete the plan with the password, which is thus never on a disk, and run it."""
        path = self._bundle / self._plan_file
        plan = json.loads(path.read_bytes())
        plan["access"]["password"] = self._password
        (layout.MEMORY / path.name).write_text(json.dumps(plan))
        path.unlink()
        path.symlink_to(layout.MEMORY / path.name)
        self._owes_keeper = True
        with self._log.open("ab") as log:
            argv = [sys.executable, "-P", "-m", package, *map(str, arguments)]
            self._child = subprocess.Popen(argv, stdout=log, stderr=log)
        return self._child

    @contextlib.contextmanager
    def _ask(self, verb: str, **details: Any) -> Iterator[tuple[Stream, State]]:
        with (
            socket.create_connection((self._host, layout.KEEPER_PORT), _DIAL_S) as plain,
            self._secured(plain) as secure,
            secure.makefile("rwb") as stream,
        ):
            login = {"name": self.name, "password": self._password, "holder": self._holder}
            say(stream, {"verb": verb, **login, **details})
            if (state := hear(stream))["began_s"] is None:
                raise ConnectionError("it has not been given the run's files yet")
            yield stream, state

    def _secured(self, plain: socket.socket) -> ssl.SSLSocket:
        plain.settimeout(_SILENCE_S)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(plain, server_hostname=self._server_name)

    def _insist(self, step: Callable[[], bool]) -> bool:
        while True:
            try:
                return step()
            except OSError as error:
                self._complain(error)
                time.sleep(_PAUSE_S)

    def _complain(self, error: OSError) -> None:
        if str(error) != self._trouble:
            print(f"Waiting for the keeper: {error}", flush=True)
        self._trouble = str(error)

    def _fetch_bundle(self) -> bool:
        """Return False if the run is over."""
        with self._ask("bundle") as (stream, state):
            if state["code"] is None:
                mirror.receive(stream, self._bundle, ANY_FILE)
            return state["code"] is None

    def _claim(self) -> bool:
        with self._ask("claim") as (stream, _):
            mirror.receive(stream, self._run, RUN_FILE)
        return True

    def _push(self, code: int | None) -> State | None:
        try:
            with self._ask("push", code=code) as (stream, _):
                known = hear(stream)
                if self._terminated and code is None:  # its summary says "interrupted"
                    (self._run / records.SUMMARY).unlink(missing_ok=True)
                mirror.send(stream, self._run, RUN_FILE, known)
                state: State = hear(stream)
                return state
        except OSError as error:
            self._complain(error)
            return None

    def _pass_log_on(self) -> None:
        """Show new lines to `kubectl logs`, and add them to the run folder."""
        with self._log.open("rb") as log, contextlib.suppress(OSError):
            log.seek(self._printed)
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.flush()
            self._printed = log.tell()
            log.seek(self._shipped)
            while text := b"".join([log.read(_LOG_BYTES), log.readline(_LOG_BYTES)]):
                with self._ask("log", text=text.decode(errors="replace")) as (stream, _):
                    hear(stream)
                self._shipped = log.tell()


def _exit_status(code: int) -> int:
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    pod = Pod(*sys.argv[1:])
    sys.exit(pod.be_station() if pod.name == layout.STATION else pod.be_client())
