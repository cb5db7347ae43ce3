"""One ssh connection to a board, over which its agent answers all our requests."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from deploy import children
from deploy.doctor.findings import BoardError, full_disk, old_python
from deploy.ssh import agent
from deploy.ssh.inventory import Entry
from mfl_base.files import write_whole

_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "ControlMaster=no",  # this uses a master that the user has opened, and leaves none behind
    "ExitOnForwardFailure=no",
    "RemoteCommand=none",
    "LogLevel=ERROR",
)
_PYTHONS = ("python3", "python3.13", "python3.12", "python3.11", "python3.14")
_NO_PYTHON = "mflctl-no-python"
# One line without a bang, because the login shell that passes it on may be any.
_FIND_PYTHON = (
    'code=$1; shift; for python; do "$python" -c "import sys; sys.exit(sys.version_info < (3, 11))"'
    ' 2>/dev/null </dev/null && exec "$python" -I -c "$code"; done; '
    f'echo {_NO_PYTHON} $(getconf LONG_BIT) $("$1" -V 2>&1 </dev/null) >&2'
)
_ANSWER_TIMEOUT_S = 45.0
_CLOSE_TIMEOUT_S = 5.0

_CAUSES = (
    (
        "IDENTIFICATION HAS CHANGED",
        "Its host key has changed since ssh last saw it.",
        "If you reinstalled it, remove the old key as `{ssh}` tells you, and accept the new one.",
    ),
    (
        "Host key verification failed",
        "Its host key is unknown.",
        "Run `{ssh}` once, and accept the key if it is the board's.",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "It refused your key.",
        "Check the user name, and install your key with ssh-copy-id; one with a passphrase needs "
        "ssh-add. `{ssh}` must log in without asking anything.",
    ),
    (
        "Could not resolve hostname",
        "It is unreachable, as its host name is unknown.",
        "Check the spelling, or give its IP address.",
    ),
    (
        "connect to host|banner exchange|kex_exchange_identification",
        "It is unreachable ({said}).",
        "Check its power, network and address, and that sshd runs on it. Then try `{ssh}`.",
    ),
    ("", "The ssh connection ended ({said}).", "Check that `{ssh}` works and stays open."),
)


class Session:
    """`forward` is the argument of `ssh -R`. The board's side ends when this process does."""

    def __init__(self, entry: Entry, state_folder: Path, forward: str | None = None) -> None:
        assert entry.ssh is not None
        text = Path(agent.__file__).read_bytes()
        code = f"import sys; exec(sys.stdin.buffer.read({len(text)}))"
        pythons = [re.sub("^~/", "./", entry.python)] if entry.python else _PYTHONS
        ssh = ["ssh", *(["-F", entry.ssh_config] if entry.ssh_config else [])]
        self._by_hand = shlex.join([*ssh, entry.ssh])
        ssh += ["-T", "-a", "-x", *(f"-o{option}" for option in _OPTIONS)]
        ssh += ["-R", forward] if forward else ["-oClearAllForwardings=yes"]
        ssh += [
            "--",
            entry.ssh,
            shlex.join(["exec", "sh", "-c", _FIND_PYTHON, "sh", code, *pythons]),
        ]
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 - `close` does
        self._process = subprocess.Popen(
            ssh,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
            start_new_session=True,  # no terminal for a jump host to prompt on, and no Ctrl-C
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._unsent, self._timed_out = text, False
        self._closing = threading.Lock()
        self._last_words = ""
        with contextlib.suppress(OSError):  # the run may have ended meanwhile
            known = json.dumps(children.identity(self._process.pid))
            write_whole(state_folder / f"ssh-{entry.name}.child", known)

    def ask(
        self,
        do: str,
        *,
        payload: IO[bytes] | None = None,
        log: Callable[[str], None] = lambda _: None,
        timeout_s: float = _ANSWER_TIMEOUT_S,
        **arguments: Any,
    ) -> Any:
        """Make a request of `agent.Agent`, and return its result."""
        watchdog = threading.Timer(timeout_s, self._give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            with contextlib.suppress(OSError, ValueError):  # the output's end tells why
                line, self._unsent = self._unsent + json.dumps({"do": do} | arguments).encode(), b""
                self._input.write(line + b"\n")
                if payload:
                    shutil.copyfileobj(payload, self._input, 2**20)
                self._input.flush()
            return self._result(log)
        finally:
            watchdog.cancel()

    def hang_up(self) -> None:
        """Tell the board to clear up. It does not wait, even if a transfer is under way."""
        with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as void:  # noqa: PTH123
            os.dup2(void.fileno(), self._input.fileno(), inheritable=False)

    def close(self) -> None:
        """Return when the board has cleared up or is out of reach. Any thread may call this."""
        with self._closing:
            if self._complaints.closed:
                return
            self.hang_up()
            try:
                self._process.wait(_CLOSE_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                self._kill()
                self._process.wait()
            self._complaints.seek(0)
            self._last_words = self._complaints.read().decode(errors="replace")
            self._complaints.close()
            with contextlib.suppress(OSError):
                self._input.close()

    def _result(self, log: Callable[[str], None]) -> Any:
        for line in self._output:
            if not (text := line.partition(agent.MARK.encode())[2]).endswith(b"\n"):
                continue
            reply = json.loads(text)
            if "result" in reply:
                return reply["result"]
            if "log" in reply:
                log(reply["log"])
            elif reply["full"]:
                raise BoardError(full_disk("It filled up while mflctl wrote to ~/.cache/mflctl."))
            else:
                fix = "Check that this user may write to ~/.cache/mflctl, or delete that folder."
                raise BoardError.of("setup", f"It could not be set up: {reply['error']}.", fix)
        self.close()
        raise self._explained()

    def _explained(self) -> BoardError:
        if found := re.search(rf"{_NO_PYTHON} (\d*) ?(Python [\d.]+)?", self._last_words):
            return BoardError(old_python(found[2], int(found[1] or 64)))
        lines = [line.strip() for line in self._last_words.splitlines() if line.strip()]
        said = "no answer in time" if self._timed_out else (lines or ["it stopped answering"])[-1]
        cause, fix = next(each[1:] for each in _CAUSES if re.search(each[0], self._last_words))
        words = {"said": said.removeprefix("ssh: ").rstrip("."), "ssh": self._by_hand}
        return BoardError.of("ssh", cause.format(**words), fix.format(**words))

    def _give_up(self) -> None:
        self._timed_out = True
        self._kill()

    def _kill(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
