"""The command's line to the keeper: it sends the run's files once, then fetches what is new."""

import contextlib
import subprocess
import tempfile
import time

from deploy.kubernetes import mirror
from deploy.kubernetes.keeper import State, source_hash
from deploy.kubernetes.kubectl import Kubectl, last_line
from deploy.kubernetes.mirror import ANY_FILE, RUN_FILE, hear, say
from deploy.site import Site
from mfl_base.errors import RunError

HANDED_OVER = "handed-over"
"""A file of the site, from the moment at which the cluster may come to hold results."""
_COMMAND = ["python", "-P", "-m", "deploy.kubernetes.keeper", "owner"]
_SILENCE_S = 30


class KeeperLine:
    def __init__(self, kubectl: Kubectl, pod: str, site: Site, began_s: float) -> None:
        """`began_s` is the time of day at which the run began, less any pauses."""
        self.pod, self._site, self._began_s = pod, site, began_s
        self.image_differs = False
        """Whether the keeper, on taking the run's files, had another mflctl than ours."""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the line
        self._process, self._socket = kubectl.attach(pod, _COMMAND, self._errors)
        self._socket.settimeout(_SILENCE_S)
        self._stream = self._socket.makefile("rwb")

    def exchange(self, *, stop: bool) -> State:
        """After any exception the line is of no more use."""
        try:
            with mirror.locked(self._site.state_folder / "fetching"):
                return self._exchange(stop)
        except (ConnectionError, TimeoutError) as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace")
            raise RunError(f"Cannot reach {self.pod}: {last_line(said or str(error))}") from None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for each in (self._stream, self._socket, self._errors):
            with contextlib.suppress(OSError):
                each.close()

    def _exchange(self, stop: bool) -> State:
        stream, folder = self._stream, self._site.folder
        say(stream, {"stop": stop, "known": mirror.versions(folder, RUN_FILE)})
        state: State = hear(stream)
        if state["began_s"] is not None:
            mirror.receive(stream, folder, RUN_FILE)
        else:
            self.image_differs = hear(stream) != source_hash()
            mirror.send(stream, self._site.state_folder / "bundles", ANY_FILE, {})
            mirror.send(stream, folder, RUN_FILE, {})
            (self._site.state_folder / HANDED_OVER).touch()
            say(stream, time.time() - self._began_s)
            state = hear(stream)
        return state
