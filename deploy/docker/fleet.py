"""The client containers' lives: through the gate, under their limits, and back after a kill."""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from deploy.children import Restarts
from deploy.docker import quota
from deploy.docker.container import Container, Ended, Ending
from edge_client import gate
from mfl_base.errors import InputError, RunError

SMALLEST_MB = 256
_BARE_MB = 180
"""What Python and torch take before any model or data."""
_ROOM = 4
"""The gate sees one modality trained; a round also holds the others, downloads and an upload."""
_MEMORY_STEPS = (2.0, 1.5, 1.0)
_FOR_CALIBRATION = 0.75
_HEADROOM = 1.5
"""Over a calibrated quota. A host's speed drifts, and a client can wait but cannot hurry."""
_MESSAGING_CORES = 0.001
"""What a connected client spends on beacons and pulses, and one at the gate does not yet."""


@dataclass
class Member:
    container: Container
    cores: float | None
    """Its share of a core; None for no limit, or until it is calibrated."""
    memory_mb: int | None
    """None until its need is known."""
    admitted: bool = False


class Fleet:
    """`keep` is called once for each member, each on a thread of its own."""

    def __init__(
        self,
        members: Sequence[Member],
        host_cores: float,
        patience_s: float,
        allow_missing: bool,
        note: Callable[[str], None],
    ) -> None:
        self._members, self._host_cores, self._note = members, host_cores, note
        self._patience_s, self._allow_missing = patience_s, allow_missing
        self._changed = threading.Condition()
        self._not_loaded = {member.container.name for member in members}
        self._not_limited = set(self._not_loaded)
        self._calibrating: list[float] = []
        self._closed = False

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def keep(self, member: Member) -> None:
        container, restarts = member.container, Restarts()
        while not self._closed:
            try:
                ending = self._live(member)
            except RunError as error:
                self._give_up(member, str(error))
                return
            if ending.code == 0 or self._closed:
                return
            if not member.admitted:
                container.check_imports()
            if ending.out_of_memory:
                limit = f"its {member.memory_mb} MB" if member.memory_mb else "the host's memory"
                cause = f"{container.name} ran out of memory: {limit} did not suffice."
                cause += " Raise devices.memory_mb." if member.memory_mb else ""
            else:
                cause = f"{container.name} ended with status {ending.code}: {container.last_words}"
            killed = ending.code > 128 and ending.code != 128 + signal.SIGTERM
            hopeless = not killed or (ending.out_of_memory and not member.admitted)
            if hopeless or not restarts.allow_another():
                self._give_up(member, cause)
                return
            if ending.out_of_memory:
                self._note(cause)
            container.log(f"Killed by signal {ending.code - 128}; starting again.\n".encode())

    def _live(self, member: Member) -> Ending:
        container = member.container
        if member.admitted:
            container.limit(None)  # importing torch on a tenth of a core would take 20 s
        container.start()
        with suppress(Ended):
            target_s, peak_mb = container.reply()
            if not member.admitted:
                self._meet(self._not_loaded, member)
                self._settle(member, target_s, peak_mb)
                self._meet(self._not_limited, member)
                self._check_cores()
            container.limit(self._quota(member, calibrated=bool(target_s)), member.memory_mb)
            member.admitted = True
            container.order(f"{gate.GO} {member.cores or ''}")
        return container.wait()

    def _settle(self, member: Member, target_s: float | None, peak_mb: float) -> None:
        if member.memory_mb is None:
            step = _MEMORY_STEPS[self._members.index(member) % len(_MEMORY_STEPS)]
            member.memory_mb = round(step * memory_need_mb(peak_mb))
        if not target_s:
            return

        def step_s(cores: float) -> float:
            with self._room_for(cores):
                member.container.limit(cores)
                member.container.order(gate.MEASURE)
                return float(member.container.reply())

        first = min(_FOR_CALIBRATION * self._host_cores / len(self._members), 1.0)
        cores, measured_s = quota.calibrate(step_s, target_s, first)
        member.cores = cores + _MESSAGING_CORES
        found = (
            f"{member.container.name} trains in {measured_s:.4g} s on {member.cores:.3g} of a "
            f"core; its profile says {target_s:.4g} s."
        )
        member.container.log(f"{found}\n".encode())
        if abs(measured_s / target_s - 1) > quota.TOLERANCE:
            self._note(f"No CPU quota matched the profile: {found}")

    @contextmanager
    def _room_for(self, cores: float) -> Iterator[None]:
        """Let only as many measure at once as the host has cores for."""
        most = max(_FOR_CALIBRATION * self._host_cores, cores) + 1e-9
        with self._changed:
            self._changed.wait_for(lambda: self._closed or sum(self._calibrating) + cores <= most)
            self._calibrating.append(cores)
        try:
            yield
        finally:
            with self._changed:
                self._calibrating.remove(cores)
                self._changed.notify_all()

    def _meet(self, absent: set[str], member: Member) -> None:
        """Wait for the others, whose work at full speed would disturb what comes next."""
        with self._changed:
            absent.discard(member.container.name)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or not absent, self._patience_s)

    @property
    def _needed_cores(self) -> float:
        return sum(member.cores or 0 for member in self._members)

    def _quota(self, member: Member, *, calibrated: bool) -> float | None:
        if not (calibrated and member.cores):
            return member.cores
        return min(member.cores * min(_HEADROOM, self._host_cores / self._needed_cores), 1.0)

    def _check_cores(self) -> None:
        if (needed := self._needed_cores) > self._host_cores * (1 + 1e-9):
            raise InputError(
                f"Matching devices.profiles takes {needed:.3g} cores, and Docker has "
                f"{self._host_cores:g}. Clients would queue for a core, which would pass for "
                "device speed. Use fewer clients, or `mflctl simulate`."
            )

    def _give_up(self, member: Member, cause: str) -> None:
        if self._closed:
            return
        if not (member.admitted or self._allow_missing):
            raise RunError(cause)
        self._note(cause)
        with self._changed:
            self._not_loaded.discard(member.container.name)
            self._not_limited.discard(member.container.name)
            self._changed.notify_all()


def memory_need_mb(peak_mb: float) -> int:
    """Return the limit for a client whose first training step took this much."""
    return SMALLEST_MB + 32 * math.ceil(_ROOM * max(peak_mb - _BARE_MB, 0) / 32)
