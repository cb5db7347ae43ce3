"""Samples a device's meter and health in the background."""

import time
from typing import Self

from edge_client.meters.settings import MeterSettings
from protocol.device import MeterInfo, Telemetry


class Monitor:
    def __init__(self, settings: MeterSettings) -> None:
        self.info: MeterInfo | None = None
        self.note: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def energy_j(self) -> float | None:
        return None

    def telemetry(self) -> Telemetry:
        return Telemetry(clock_s=time.monotonic())
