"""One grant, from the moment it is sent until its row is complete."""

import math
from collections.abc import Mapping
from functools import partial

from bs_server.aggregation import Update
from bs_server.records import ClientRow, Outcome
from bs_server.rounds.roster import Member
from bs_server.rounds.scheduler import Terms
from bs_server.rounds.spool import Spool
from protocol import tensors
from protocol.chunks import Assembly
from protocol.device import Covers, EnergySource
from protocol.messages import Grant, Part, Report
from protocol.tensors import BadMessage, Layout, Vector


class Award:
    def __init__(
        self,
        member: Member,
        terms: Terms,
        grant: Grant,
        samples: int,
        layouts: Mapping[str, Layout],
        beacon: int,
    ) -> None:
        self.member, self.terms, self.grant = member, terms, grant
        self.beacon = beacon
        """The beacon that was current when the grant last went out."""
        self.outcome: Outcome | None = None
        self.report: Report | None = None
        self._reason: str | None = None
        self._samples, self._layouts = samples, layouts
        self._places: dict[str, slice] = {}
        self._total_bytes = 0
        for modality in grant.versions:
            start = self._total_bytes
            self._total_bytes += tensors.blob_bytes(layouts[modality], grant.bits_per_weight)
            self._places[modality] = slice(start, self._total_bytes)
        self._assembly: Assembly | None = None
        self._first_chunk: tuple[float, int] | None = None
        self._span_s: float | None = None
        self.latency_s: float | None = None

    @property
    def uploading(self) -> bool:
        return self._assembly is not None

    @property
    def whole(self) -> bool:
        return bool(self.report and self._assembly and not self._assembly.missing_bytes)

    def add(self, part: Part, chunk: memoryview, spool: Spool, elapsed_s: float) -> None:
        if self._assembly is None:
            self._assembly = Assembly(self._total_bytes, spool.reserve(self._total_bytes))
        self._assembly.add(part, chunk)
        if self._first_chunk is None:
            self._first_chunk = elapsed_s, len(chunk)
        elif not self._assembly.missing_bytes and self._span_s is None:
            first_s, first_bytes = self._first_chunk
            self._span_s = elapsed_s - first_s
            if not (self.report and self.report.uplink_s):
                # Nobody timed the first chunk, so it is taken to have gone as fast as the rest.
                self._span_s *= self._total_bytes / (self._total_bytes - first_bytes)

    def check(self) -> None:
        """Raise unless the whole update is fit to be aggregated."""
        assert self.report is not None
        assert self._assembly is not None
        if self.report.samples != self._samples:
            raise BadMessage(f"claims {self.report.samples} samples, registered {self._samples}")
        blob = self._assembly.blob()
        for modality, place in self._places.items():
            tensors.decode(blob[place], self._layouts[modality], self.grant.bits_per_weight)

    def decide(self, outcome: Outcome, reason: str | None = None) -> None:
        self.outcome, self._reason = outcome, reason

    def updates(self) -> dict[str, Update]:
        """Return the checked update by modality."""
        client, work = self.terms.client, self.terms.work
        return {
            modality: Update(client, self._samples, partial(self._read, modality), work)
            for modality in self._places
        }

    def release(self) -> None:
        self._assembly = None

    @property
    def uplink_s(self) -> float | None:
        """As the client paced it, unless the real network was slower."""
        times_s = [self._span_s, self.report.uplink_s if self.report else None]
        return max((each for each in times_s if each is not None), default=None)

    def row(self, energy: tuple[float, EnergySource, Covers] | None) -> ClientRow:
        terms, report, uplink_s = self.terms, self.report, self.uplink_s
        assert self.outcome is not None
        emulated = self.grant.rate_bps is not None
        on_air_s = uplink_s if emulated else None
        if report and self.grant.rate_bps and on_air_s is None:  # the kernel paced it, untimed
            left_s = self.grant.deadline_s - self.grant.download_s - report.compute_s
            on_air_s = min(report.bits / self.grant.rate_bps, max(left_s, 0))
        compute_j, source, covers = energy or (None, None, None)
        return {
            "round": self.grant.round,
            "client": self.member.name,
            "outcome": self.outcome,
            "reason": self._reason,
            "modalities": list(self._places),
            "samples": self._samples,
            "gain": terms.gain,
            "bandwidth_hz": terms.bandwidth_hz,
            "power_w": terms.power_w,
            "rate_bps": terms.rate_bps,
            "bits_per_weight": terms.bits_per_weight,
            "clock": terms.clock,
            "work": terms.work,
            "bits": report.bits if report else None,
            "predicted_s": terms.latency_s if emulated and terms.latency_s < math.inf else None,
            "download_s": self.grant.download_s,
            "compute_s": report.compute_s if report else None,
            "uplink_s": uplink_s,
            "latency_s": self.latency_s,
            "compute_j": compute_j,
            "radio_j": None if on_air_s is None else terms.power_w * on_air_s,
            "energy_source": source,
            "energy_covers": covers,
        }

    def _read(self, modality: str) -> Vector:
        assert self._assembly is not None
        blob = self._assembly.blob()[self._places[modality]]
        return tensors.read(blob, self._layouts[modality], self.grant.bits_per_weight)
