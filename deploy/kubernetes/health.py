"""What a run's pods are doing, and what is wrong with them, from the API's objects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from deploy.devices import client_names
from deploy.kubernetes import layout
from deploy.kubernetes.kubectl import last_line

_INDEX = "batch.kubernetes.io/job-completion-index"
_PULL_FAULTS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_SCHEDULERS_ASIDES = re.compile(" no new claims| preemption:")
_PLACE_SETTINGS = {layout.CLIENTS: "kubernetes.client_nodes and kubernetes.cores"}
_MEMORY_SETTINGS = {
    layout.CLIENTS: " Raise devices.memory_mb.",
    layout.STATION: " Raise kubernetes.station_memory_mb.",
}


@dataclass(frozen=True)
class Trouble:
    kind: Literal["waiting", "memory", "crash", "evicted"]
    text: str


@dataclass(frozen=True)
class Pod:
    facts: dict[str, Any]
    participant: str
    """station, broker, keeper or a client's name."""

    @property
    def name(self) -> str:
        return str(self.facts["metadata"]["name"])

    @property
    def part(self) -> str:
        return str(self.facts["metadata"]["labels"][layout.PART_LABEL])

    @property
    def is_leaving(self) -> bool:
        return "deletionTimestamp" in self.facts["metadata"]

    @property
    def is_running(self) -> bool:
        return "running" in self._container.get("state", {}) and not self.is_leaving

    @property
    def is_restarting(self) -> bool:
        has_run = "terminated" in self._container.get("lastState", {})
        return has_run and not (self.is_running or self.is_leaving)

    @property
    def wording(self) -> str:
        if not self.is_running and (trouble := self.trouble):
            return f"pod {self.name} {trouble.text}"
        phase = "leaving" if self.is_leaving else self.facts["status"].get("phase", "Pending")
        node = self.facts["spec"].get("nodeName")
        return f"pod {self.name}, {phase.lower()}" + (f" on {node}" if node else "")

    @property
    def trouble(self) -> Trouble | None:
        return next(self._troubles(), None)

    @property
    def _container(self) -> dict[str, Any]:
        found: dict[str, Any] = (self.facts["status"].get("containerStatuses") or [{}])[0]
        return found

    def _troubles(self) -> Iterator[Trouble]:
        status, container = self.facts["status"], self._container
        wanted, state = self.facts["spec"]["containers"][0], container.get("state", {})
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated") or {}
        if ended.get("reason") == "OOMKilled":
            limit = wanted["resources"]["limits"]["memory"]
            fix = _MEMORY_SETTINGS.get(self.part, "")
            yield Trouble("memory", f"ran out of memory (OOMKilled at {limit}).{fix}")
        if self.is_leaving or ended.get("exitCode") == layout.TERMINATED:
            ended = {}
        if status.get("phase") == "Failed" and status.get("reason"):
            yield Trouble("evicted", f"was evicted: {status.get('message', status['reason'])}")
        for condition in status.get("conditions", ()):
            if condition.get("reason") == "Unschedulable":
                cause = _SCHEDULERS_ASIDES.split(condition.get("message", ""))[0]
                fix = _PLACE_SETTINGS.get(self.part, "kubernetes.station_nodes")
                yield Trouble("waiting", f"cannot be scheduled: {cause} Check {fix}.")
        waiting = state.get("waiting", {})
        reason, message = waiting.get("reason", ""), waiting.get("message", "")
        # A node that starts many pods at once limits its own pulls, and tries again.
        if reason in _PULL_FAULTS and "QPS exceeded" not in message:
            setting = "broker_image" if self.part == layout.BROKER else "image"
            text = f"cannot pull its image {wanted['image']} (kubernetes.{setting})"
            yield Trouble("waiting", f"{text}: {reason}: {message}")
        if reason.startswith("CreateContainer"):
            yield Trouble("waiting", f"cannot start: {message}")
        if ended.get("exitCode"):
            cause = last_line(ended.get("message", ""))
            yield Trouble("crash", f"ended with status {ended['exitCode']}: {cause}")


def read_pods(items: list[dict[str, Any]], clients: int) -> list[Pod]:
    """Return the pods oldest first, so that a participant's last one is its present one."""
    names, pods = client_names(clients), []
    for facts in sorted(items, key=lambda each: each["metadata"]["creationTimestamp"]):
        index = facts["metadata"].get("annotations", {}).get(_INDEX)
        part = facts["metadata"]["labels"][layout.PART_LABEL]
        pods.append(Pod(facts, part if index is None else names[int(index)]))
    return pods
