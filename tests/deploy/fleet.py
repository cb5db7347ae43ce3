"""A deployed run in the background, and the means to hurt it."""

import contextlib
import json
import os
import signal
import subprocess

import psutil

from deploy.backend import backend_class
from deploy.site import Site
from tests.support import MFLCTL, rows, wait_until

_MARK = "MFLCTL_TEST_RUN"


class Fleet:
    def __init__(self, folder, *arguments, **options):
        self.folder = folder
        command = [*MFLCTL, "deploy", "--backend", "process", "--json", "--out", folder, *arguments]
        self.process = subprocess.Popen(
            [*options.pop("prefix", ()), *map(str, command)],
            env=os.environ | {_MARK: str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.survivors():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.communicate()

    def rounds_done(self):
        return len(rows(self.folder / "rounds.jsonl"))

    def wait_for_more_rounds(self, count=1):
        goal = self.rounds_done() + count
        wait_until(lambda: self.rounds_done() >= goal or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.communicate()[1]

    def outcomes(self, client):
        grants = rows(self.folder / "clients.jsonl")
        return [row["outcome"] for row in grants if row["client"] == client]

    def pid(self, name):
        (site,) = Site.all(self.folder)
        return int(backend_class("process")(site).parts()[name].split()[1])

    def hit(self, name, number=signal.SIGKILL):
        os.kill(self.pid(name), number)

    def finish(self, status=0):
        """Wait for the command, check that it left nothing behind, and return its summary."""
        out, self.errors = self.process.communicate(timeout=180)
        assert self.process.returncode == status, self.errors
        assert not self.survivors()
        assert not Site.all(self.folder)
        return json.loads(out) if out else None

    def survivors(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(_MARK) == str(self.folder)
        ]
