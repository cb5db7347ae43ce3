"""Any program that prints watts, once or line by line."""

import contextlib
import os
import subprocess
import threading
import time

import psutil
from pydantic import TypeAdapter, ValidationError

from edge_client.meters.feed import Feed
from edge_client.meters.settings import MeterSettings
from protocol.device import Power

_AT_ONCE_S = 0.02
_LONGEST_LINE = 1024


class Command(Feed):
    """Runs the command in a shell, and again whenever it ends.

    Messages never quote the command, which may hold a token.
    """

    def __init__(self, settings: MeterSettings) -> None:
        super().__init__(settings)
        self._as_watts: TypeAdapter[float] = TypeAdapter(Power)
        self._other_line = ""
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._repeat, name="meter command", daemon=True)
        self._thread.start()
        self._wait_until(lambda: self._latest_s - self._first_s > _AT_ONCE_S, self._silence)
        self.resolution_s = max(0.05, 2 * (self._latest_s - self._first_s) / (self._count - 1))

    def close(self) -> None:
        with self._starting:
            self._closed.set()
            if self._process and self._process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    shell = psutil.Process(self._process.pid)
                    for process in [shell, *shell.children(recursive=True)]:
                        with contextlib.suppress(psutil.Error):
                            process.kill()
        self._thread.join(timeout=2)

    def _repeat(self) -> None:
        wanted_s = (self.settings.resolution_s or 0.5) / 5
        while True:
            started_s = time.monotonic()
            try:
                readings = self._run()
            except OSError as error:
                readings = 0
                self._fail(f"The command could not start: {error.strerror}.")
            # Starting a program costs energy too, so a slow one is run less often.
            rest_s = 3 * (time.monotonic() - started_s) if readings == 1 else 0
            if self._closed.wait(max(wanted_s, min(rest_s, 2)) if readings else 1):
                return

    def _run(self) -> int:
        with self._starting:
            if self._closed.is_set():
                return 0
            self._process = process = subprocess.Popen(
                self.settings.command or "",
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
            )
        readings, first_s = 0, 0.0
        with process:
            assert process.stdout
            while line := process.stdout.readline(_LONGEST_LINE):
                text = line.decode(errors="replace").strip()
                try:
                    self._report(self._as_watts.validate_python(text))
                except ValidationError:
                    self._other_line = text[:120] or self._other_line
                    continue
                readings, first_s = readings + 1, first_s or self._latest_s
        if process.returncode:
            self._fail(f"The command ended with status {process.returncode}.{self._quote()}")
        elif not readings:
            self._fail(self._silence())
        elif readings > 1 and self._latest_s - first_s <= _AT_ONCE_S:
            self._fail(f"The command printed {readings} numbers at once. Have it print their sum.")
        return readings

    def _silence(self) -> str:
        return (
            f"The command prints no watts.{self._quote()} Each reading is a line such as 4.2 or"
            " 4200 mW; a program that keeps running must flush each line."
        )

    def _quote(self) -> str:
        return f" It printed {self._other_line!r}." if self._other_line else ""
