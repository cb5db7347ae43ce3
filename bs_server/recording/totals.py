"""What a run's rows add up to."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from bs_server.plan import Limits, Plan
from bs_server.records import (
    ClientRow,
    ClientTotals,
    MeterTotals,
    RoundRow,
    Status,
    Summary,
    Trust,
)
from bs_server.rounds.costs import Costs
from bs_server.rounds.reception import Reading
from bs_server.rounds.round import FinishedRound
from protocol.device import EnergySource
from workloads.settings import FUSED

_HAND_OVER_S = 10.0
"""After this much silence, another client behind the same meter does the counting."""
_SATURATED_LOAD = 0.9
_SATURATED_WAIT = 0.1


class Totals:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.last: RoundRow | None = None
        self.accuracy: dict[str, float | None] = dict.fromkeys((FUSED, *plan.blueprint.modalities))
        self.loss: float | None = None
        self._sums = {name: Counter[str]() for name in plan.samples}
        self._round_s, self._latency_errors, self._rate_shares = array("d"), array("f"), array("f")
        self.beyond_rows: dict[str, Any] = {
            "idle_j": {},
            "meters": {},
            "core_wait_s": 0.0,
            "watched_s": 0.0,
        }
        """What the rows do not say, and a checkpoint therefore holds."""
        self._last_readings: dict[str, Reading] = {}

    def add_round(self, row: RoundRow) -> None:
        self.last = row
        self._round_s.append(row["round_s"])
        if row["accuracy_by_modality"] is not None:
            self.accuracy = {FUSED: row["accuracy"], **row["accuracy_by_modality"]}
            self.loss = row["loss"]

    def add_clients(self, rows: Iterable[ClientRow]) -> None:
        for row in rows:
            sums: Any = self._sums[row["client"]]
            sums[row["outcome"]] += 1
            sums[row["energy_source"]] += 1
            sums[row["energy_covers"]] += 1
            sums["compute_j"] += row["compute_j"] or 0.0
            sums["radio_j"] += row["radio_j"] or 0.0
            latency_s, predicted_s, uplink_s = row["latency_s"], row["predicted_s"], row["uplink_s"]
            if row["outcome"] == "ok" and latency_s and predicted_s and not self._plan.virtual:
                self._latency_errors.append(abs(latency_s - predicted_s) / latency_s)
                if uplink_s and row["bits"]:
                    self._rate_shares.append(row["bits"] / uplink_s / row["rate_bps"])

    def add_beyond_rows(self, finished: FinishedRound) -> float | None:
        """Count what only the station knows of a round, and return its idle energy."""
        self.beyond_rows["core_wait_s"] += finished.core_wait_s
        self.beyond_rows["watched_s"] += finished.watched_s
        idle_j, names = self.beyond_rows["idle_j"], self._plan.names
        known = np.flatnonzero(~np.isnan(finished.idle_w))
        spent_j = (finished.idle_w[known] * finished.round_s).tolist()
        for client, joules in zip(known.tolist(), spent_j, strict=True):
            idle_j[names[client]] = idle_j.get(names[client], 0.0) + joules
        return sum(spent_j) if spent_j else None

    def add_reading(self, reading: Reading) -> None:
        """Count a meter through one of its clients, on that client's own clock."""
        meter, now = reading.meter, reading.telemetry
        if meter is None or now.energy_j is None:
            return
        blank: MeterTotals = {
            "kind": meter.kind,
            "covers": meter.covers,
            "clients": [],
            "window_s": 0.0,
            "bridged_s": 0.0,
            "total_j": 0.0,
            "above_idle_j": 0.0,
        }
        totals = self.beyond_rows["meters"].setdefault(meter.identity, blank)
        if reading.client not in totals["clients"]:
            totals["clients"].append(reading.client)
        last = self._last_readings.setdefault(meter.identity, reading)
        if last.instance == reading.instance:
            window_s = now.clock_s - last.telemetry.clock_s
            spent_j = now.energy_j - (last.telemetry.energy_j or 0.0)
            totals["window_s"] += window_s
            totals["bridged_s"] += now.bridged_s - last.telemetry.bridged_s
            totals["total_j"] += spent_j
            if meter.idle_w is None or totals["above_idle_j"] is None:
                totals["above_idle_j"] = None
            else:
                totals["above_idle_j"] += spent_j - meter.idle_w * window_s
        elif last.client != reading.client and reading.received_s - last.received_s < _HAND_OVER_S:
            return
        self._last_readings[meter.identity] = reading

    def summary(
        self,
        status: Status,
        reason: str | None = None,
        notes: Sequence[str] = (),
        limits: Limits | None = None,
        costs: Costs | None = None,
        host_cpu_load: float | None = None,
    ) -> Summary:
        """`launch_s` and `wall_s` are left to those who know when the run began."""
        plan, study = self._plan, self._plan.study
        per_client = [self._client(index, name, costs) for index, name in enumerate(self._sums)]
        idle_j = self.beyond_rows["idle_j"]
        parts_j = {
            "compute": sum(each["compute_j"] for each in per_client),
            "radio": sum(each["radio_j"] for each in per_client) if study.radio.emulate else None,
            "idle": sum(idle_j.values()) if idle_j else None,
        }
        return {
            "status": status,
            "reason": reason,
            "backend": plan.backend,
            "broker": plan.broker,
            "policy": study.policy.name,
            "task": study.task.name,
            "seed": study.seed,
            "clients": study.clients,
            "rounds": len(self._round_s),
            "bandwidth_hz": limits.bandwidth_hz if limits else None,
            "deadline_s": limits.deadline_s if limits and limits.deadline_s < np.inf else None,
            "budget_j": limits.budget_j if limits else None,
            "accuracy": self.accuracy,
            "loss": self.loss,
            "launch_s": None,
            "wall_s": 0.0,
            "elapsed_s": self.last["elapsed_s"] if self.last else 0.0,
            "round_s": {f"p{rank}": _percentile(self._round_s, rank) for rank in (50, 95)},
            "energy_j": self.last["total_energy_j"] if self.last else None,
            "energy_source": _source(sum(self._sums.values(), Counter())),
            "energy_parts_j": parts_j if self.last else dict.fromkeys(parts_j),
            "per_client": per_client,
            "meters": list(self.beyond_rows["meters"].values()),
            "trust": None if plan.virtual or not self.last else self._trust(host_cpu_load),
            "notes": list(notes),
        }

    def _client(self, index: int, name: str, costs: Costs | None) -> ClientTotals:
        sums, modalities = self._sums[name], self._plan.blueprint.modalities
        holds = costs.holds[index].tolist() if costs else [False] * len(modalities)
        covers = costs.profiles[index].covers if costs and index in costs.profiles else "processor"
        if sums["board"] or sums["processor"]:
            covers = "board" if sums["board"] >= sums["processor"] else "processor"
        return {
            "client": name,
            "modalities": [each for each, held in zip(modalities, holds, strict=True) if held],
            "samples": self._plan.samples[name] or (int(costs.samples[index]) if costs else 0),
            "ok": sums["ok"],
            "late": sums["late"],
            "lost": sums["lost"],
            "rejected": sums["rejected"],
            "compute_j": float(sums["compute_j"]),
            "radio_j": float(sums["radio_j"]),
            "idle_j": self.beyond_rows["idle_j"].get(name),
            "energy_source": _source(sums),
            "energy_covers": covers,
        }

    def _trust(self, host_cpu_load: float | None) -> Trust:
        watched_s = self.beyond_rows["watched_s"]
        core_wait = self.beyond_rows["core_wait_s"] / watched_s if watched_s else None
        return {
            "latency_error": _percentile(self._latency_errors, 50),
            "achieved_rate": _percentile(self._rate_shares, 50),
            "host_cpu_load": host_cpu_load,
            "core_wait": core_wait,
            "saturated": (host_cpu_load or 0) > _SATURATED_LOAD
            or (core_wait or 0) > _SATURATED_WAIT,
        }


def _source(counts: Counter[str]) -> EnergySource | Literal["mixed"]:
    if not counts["measured"]:
        return "modelled"
    return "mixed" if counts["modelled"] else "measured"


def _percentile(values: "array[float]", rank: int) -> float | None:
    """By nearest rank, which unlike numpy's percentile costs no import."""
    if not values:
        return None
    place = (len(values) * rank + 99) // 100 - 1
    return float(np.partition(values, place)[place])
