"""A client's answer to one grant: wait for the download, compute, upload, or give up."""

import math
from collections.abc import Iterator
from typing import Literal

from edge_client.pacing import Upload
from edge_client.trainer import Job, Result
from protocol.messages import Grant, Part, Report

Stage = Literal["download", "compute", "wait", "upload", "sent"]
Outgoing = tuple[Part | None, list[memoryview], Report | None]


class Turn:
    def __init__(
        self, grant: Grant, now_s: float, samples: int, chunk_bytes: int, *, paced: bool
    ) -> None:
        self.grant, self._samples, self._chunk_bytes = grant, samples, chunk_bytes
        self._rate_bps = grant.rate_bps if paced else None
        self.stage: Stage = "download"
        self.downloaded_s = now_s + grant.download_s
        self._deadline_at_s = now_s + grant.deadline_s
        self.job: Job | None = None
        self.result: Result | None = None
        self._started_s = self._ready_s = math.inf
        self._core_wait_s: float | None = None
        self._upload: Upload | None = None
        self._bits, self._uplink_s = 0, 0.0

    @property
    def wake_s(self) -> float:
        if self.stage == "sent":
            return math.inf
        if self._upload:
            return min(self._upload.next_s, self._deadline_at_s)
        return min(self._ready_s, self._deadline_at_s)

    def begin(self, job: Job, now_s: float) -> None:
        self.job, self._started_s, self.stage = job, now_s, "compute"

    def computed(
        self, result: Result, now_s: float, least_s: float, expected_s: float | None
    ) -> None:
        """Take the job's result. An emulated device is busy for `least_s` however fast it ran."""
        self.result, self.stage, self.job = result, "wait", None
        self._ready_s = max(now_s, self._started_s + least_s)
        if expected_s is not None:
            self._core_wait_s = max(self._ready_s - self._started_s - expected_s, 0)

    def send_again(self, now_s: float) -> None:
        if self.stage == "sent":
            self._start_upload(now_s)

    def advance(self, now_s: float) -> Iterator[Outgoing]:
        if self.stage == "wait" and self._ready_s <= min(now_s, self._deadline_at_s):
            self._start_upload(self._ready_s)
        if self.stage == "upload" and (upload := self._upload):
            for part, pieces in upload.due(min(now_s, self._deadline_at_s)):
                yield part, pieces, self._finish(now_s, complete=True) if upload.done else None
        if self._deadline_at_s <= now_s:
            yield from self.give_up(now_s)

    def give_up(self, now_s: float) -> Iterator[Outgoing]:
        if self.stage != "sent":
            yield None, [], self._finish(now_s, complete=False)

    def _start_upload(self, at_s: float) -> None:
        self.stage = "upload"
        if self.result and at_s <= self._deadline_at_s:
            self._upload = Upload(
                self.result.pieces, self._chunk_bytes, self._rate_bps, at_s, self._deadline_at_s
            )

    def _finish(self, now_s: float, *, complete: bool) -> Report:
        if self.job:
            self.job.cancelled = True
        if self._upload:
            self._bits += self._upload.sent_bits(now_s)
            self._uplink_s += now_s - self._upload.started_s
        self.stage, self._upload = "sent", None
        trained = self.result is not None and self._ready_s <= now_s
        if not trained:
            self.result, self._ready_s = None, min(self._ready_s, now_s)
        return Report(
            complete=complete,
            trained=trained,
            samples=self._samples,
            bits=self._bits,
            compute_s=max(self._ready_s - self._started_s, 0),
            core_wait_s=self._core_wait_s if trained else None,
            uplink_s=None if self._rate_bps is None else self._uplink_s,
            measured_j=self.result.measured_j if self.result else None,
        )
