"""What a round costs each client: its profile, refreshed from every report."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from bs_server.uplink import Floats
from protocol.device import MeterInfo, Profile
from protocol.messages import Hello, Report
from protocol.tensors import Layout

_NEW_SHARE = 0.25
"""The weight of a report in the running means, once the first few are in."""
_MARGIN_PER_ERROR = 4.0
"""As for TCP's retransmission timer: four mean deviations cover all but rare delays."""
_LEAST_MARGIN = 0.03
"""Of the latency, however steady the client has been."""
_MARGIN_KEPT_WHEN_IDLE = 0.97
"""Or one bad round could keep a client from ever being granted, and measured, again."""


class Costs:
    """Arrays by client, or by client and modality."""

    def __init__(self, clients: int, layouts: Mapping[str, Layout], epochs: int) -> None:
        self._layouts, self._epochs = layouts, epochs
        self.profiles: dict[int, Profile] = {}
        self.meters: dict[int, MeterInfo] = {}
        self._meter_users: Counter[str] = Counter()
        self._metered: set[int] = set()
        self.holds = np.zeros((clients, len(layouts)), dtype=bool)
        self.seconds_per_sample, self.encode_s = np.zeros((2, clients, len(layouts)))
        self.samples, self.busy_w, self.overhead_s, self.margin_s = np.zeros((4, clients))
        self.clock_exponent, self._spread, self._reports = np.zeros((3, clients))
        self.min_clock = np.ones(clients)
        self.idle_w = np.full(clients, np.nan)
        self._sums = np.zeros((clients, len(layouts) + 2))
        """Of `_estimates` over the rounds, for the profiles that the run leaves."""
        self._rounds = np.zeros(clients)

    def enrol(self, client: int, hello: Hello) -> None:
        profile = self.profiles[client] = hello.profile
        self.samples[client] = hello.samples
        for column, (modality, layout) in enumerate(self._layouts.items()):
            held = self.holds[client, column] = modality in hello.fingerprints
            self.seconds_per_sample[client, column] = held and profile.seconds_per_sample[modality]
            self.encode_s[client, column] = held * layout.parameters * profile.encode_s_per_weight
        self.busy_w[client], self.min_clock[client] = profile.busy_w, profile.min_clock
        self.overhead_s[client], self.margin_s[client] = profile.overhead_s, profile.margin_s
        self.clock_exponent[client], self._spread[client] = profile.clock_exponent, profile.spread
        self._reports[client] = 0
        if hello.meter:
            self.meters[client] = hello.meter
            self._meter_users = Counter(meter.identity for meter in self.meters.values())
        for each in {client, *self.meters}:
            meter = self._own_meter(each)
            idle_w = meter.idle_w if meter else self.profiles[each].idle_w
            self.idle_w[each] = np.nan if idle_w is None else idle_w

    @property
    def compute_s(self) -> Floats:
        return self.seconds_per_sample * (self.samples * self._epochs)[:, None]

    def meter_for(self, client: int, report: Report) -> MeterInfo | None:
        """Return the client's meter if its reading stands for this round of this client alone."""
        meter = self._own_meter(client)
        resolves = meter and report.compute_s >= meter.resolution_s
        return meter if resolves and report.measured_j is not None else None

    def learn_compute(
        self,
        client: int,
        modalities: Sequence[int],
        predicted_s: float,
        report: Report,
        fixed_share: float = 0.0,
    ) -> None:
        """`fixed_share` of any error is put down to encoding, which less work does not shorten."""
        self._reports[client] += 1
        share = self._new_share(client)
        # Training that was cut short only says that it takes at least so long.
        if predicted_s > 0 and (report.trained or report.compute_s > predicted_s):
            excess = min(report.compute_s / predicted_s, 3.0) - 1
            cells = client, list(modalities)
            self.seconds_per_sample[cells] *= 1 + share * excess * (1 - fixed_share)
            more_s = share * excess * fixed_share * predicted_s / len(modalities)
            self.encode_s[cells] = np.maximum(self.encode_s[cells] + more_s, 0)
            variance = self._spread[client] ** 2
            self._spread[client] = (variance + share * (excess**2 - variance)) ** 0.5
        if report.measured_j and report.compute_s and self.meter_for(client, report):
            power_w = report.measured_j / report.compute_s
            self.busy_w[client] += (share if client in self._metered else 1) * (
                power_w - self.busy_w[client]
            )
            self._metered.add(client)

    def learn_latency(
        self, client: int, latency_s: float, predicted_s: float, overhead_s: float
    ) -> None:
        share = self._new_share(client)
        self.overhead_s[client] += share * (max(overhead_s, 0) - self.overhead_s[client])
        margin_s = max(_MARGIN_PER_ERROR * abs(latency_s - predicted_s), _LEAST_MARGIN * latency_s)
        self.margin_s[client] += _NEW_SHARE * (margin_s - self.margin_s[client])

    def learn_miss(self, client: int, deadline_s: float) -> None:
        """Widen the margin of a client that was late although it was predicted to be in time."""
        self.margin_s[client] += min(self.margin_s[client] / 2, deadline_s / 20) + deadline_s / 50

    def open_round(self, granted: Sequence[int]) -> None:
        self._sums += self._estimates(slice(None))
        self._rounds += self.samples > 0
        kept = np.full(len(self.samples), _MARGIN_KEPT_WHEN_IDLE)
        kept[list(granted)] = 1
        self.margin_s *= kept

    def profile(self, client: int) -> Profile:
        """Return the client's profile, averaged over the run: its last rounds may be untypical."""
        means = (self._sums[client] + self._estimates(client)) / (self._rounds[client] + 1)
        *sample_s, overhead_s, margin_s = means.tolist()
        seconds = zip(self._layouts, sample_s, strict=True)
        refreshed = {
            "seconds_per_sample": {modality: value for modality, value in seconds if value > 0},
            "spread": float(self._spread[client]),
            "overhead_s": overhead_s,
            "margin_s": margin_s,
            "busy_w": float(self.busy_w[client]),
            "idle_w": None if np.isnan(self.idle_w[client]) else float(self.idle_w[client]),
        }
        metered = {}
        if client in self._metered:
            metered = {"energy_source": "measured", "covers": self.meters[client].covers}
        return self.profiles[client].model_copy(update=refreshed | metered)

    def _estimates(self, clients: int | slice) -> Floats:
        delays_s = self.overhead_s[clients, None], self.margin_s[clients, None]
        return np.hstack([self.seconds_per_sample[clients], *delays_s])

    def _new_share(self, client: int) -> float:
        return float(max(_NEW_SHARE, 1 / (1 + self._reports[client])))

    def _own_meter(self, client: int) -> MeterInfo | None:
        meter = self.meters.get(client)
        usable = meter and meter.idle_w is not None and self._meter_users[meter.identity] == 1
        return meter if usable else None
