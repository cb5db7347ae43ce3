"""The base of meters whose readings arrive when their source pleases."""

import threading
import time
from collections.abc import Callable

from edge_client.meters.seam import Meter
from edge_client.meters.settings import MeterSettings
from mfl_base.errors import InputError


class Feed(Meter):
    """Holds the latest reading, until it is too old to be believed."""

    patience_s = 35.0
    """How long to wait for the first readings."""

    def __init__(self, settings: MeterSettings) -> None:
        super().__init__(settings)
        self._closed = threading.Event()
        self._changed = threading.Condition()
        self._latest_w, self._latest_s = 0.0, 0.0
        self._first_s, self._count = 0.0, 0
        self._failure: str | None = None

    def watts(self) -> float:
        resolution_s = self.settings.resolution_s or self.resolution_s
        with self._changed:
            if self._failure:
                raise InputError(self._failure)
            if (age_s := time.monotonic() - self._latest_s) > max(10, 3 * resolution_s):
                raise InputError(f"Its last reading is {age_s:.0f} s old.")
            return self._latest_w

    def _report(self, watts: float) -> None:
        with self._changed:
            self._latest_w, self._latest_s, self._failure = watts, time.monotonic(), None
            self._first_s = self._first_s if self._count else self._latest_s
            self._count += 1
            self._changed.notify_all()

    def _fail(self, cause: str) -> None:
        with self._changed:
            self._failure = cause
            self._changed.notify_all()

    def _wait_until(self, ready: Callable[[], object], silence: Callable[[], str]) -> None:
        """End a constructor: return with the meter working, or raise with it closed."""
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._failure or ready(), self.patience_s)
                if self._failure or not ready():
                    raise InputError(self._failure or silence())
        except BaseException:
            self.close()
            raise
