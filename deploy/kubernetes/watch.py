"""Keeps an eye on a run's pods, and tells the troubles that it can bear from those it cannot."""

import contextlib
import time
from collections.abc import Iterator

from deploy.kubernetes import layout
from deploy.kubernetes.health import Pod, read_pods
from deploy.kubernetes.kubectl import Kubectl
from mfl_base.errors import RunError

_PATIENCE_S = 3.0
"""A pod may wait this long, as it does while an earlier run's pods are still leaving."""
_MOST_CAUSES = 3


class Watch:
    def __init__(self, kubectl: Kubectl, run_id: str, clients: int) -> None:
        self._kubectl, self._run_id, self._clients = kubectl, run_id, clients
        self.pods: list[Pod] = []
        self.exists = True
        """Whether the run was in the cluster at the last look."""
        self._troubled_since_s: dict[str, float] = {}

    def look(self) -> None:
        ours = layout.selector(self._run_id)
        self.pods = read_pods(self._kubectl.json("get", "pods", ours)["items"], self._clients)
        self.exists = bool(self.running(layout.KEEPER)) or bool(
            self._kubectl.run("get", "deployments", ours, "--output=name")
        )

    def running(self, part: str) -> Pod | None:
        return next((pod for pod in self.pods if pod.part == part and pod.is_running), None)

    @property
    def awaits_keeper(self) -> bool:
        """Whether results may lie in the keeper's volume or with the station, and out of reach."""
        restarts = any(pod.part == layout.KEEPER and pod.is_restarting for pod in self.pods)
        return not self.running(layout.KEEPER) and (restarts or bool(self.running(layout.STATION)))

    def check(self, *, under_way: bool, allow_missing: bool) -> list[str]:
        """Raise what keeps the run from starting or going on, and return what it can bear."""
        bearable, now_s = [], time.monotonic()
        fatal: dict[str, list[Pod]] = {}
        for pod in self.pods:
            if (trouble := pod.trouble) is None:
                continue
            since_s = self._troubled_since_s.setdefault(pod.name, now_s)
            if trouble.kind == "waiting" and now_s - since_s < _PATIENCE_S:
                continue
            if pod.part == layout.CLIENTS:
                goes_on = under_way or allow_missing
            else:
                goes_on = under_way and trouble.kind != "memory"
            if goes_on or trouble.kind == "evicted":
                bearable.append(f"{pod.participant} (pod {pod.name}) {trouble.text}")
            else:
                fatal.setdefault(trouble.text, []).append(pod)
        causes = [
            f"{first.participant} (pod {first.name}) {text}"
            + (f" The same holds for {len(more)} more." if more else "")
            for text, (first, *more) in fatal.items()
        ]
        if causes := causes or ([] if under_way else list(self._refusals())):
            raise RunError("\n".join(causes[:_MOST_CAUSES]))
        return bearable

    def _refusals(self) -> Iterator[str]:
        """Say why pods were never made, as under a quota or an admission rule."""
        if len({pod.participant for pod in self.pods}) < self._clients + len(layout.SERVERS):
            with contextlib.suppress(RunError):
                events = self._kubectl.json("get", "events", "--field-selector=reason=FailedCreate")
                by_owner = {each["involvedObject"]["name"]: each for each in events["items"]}
                for owner, event in by_owner.items():
                    if owner.startswith(layout.object_name(self._run_id, "")):
                        yield f"{owner} cannot create its pods: {event['message']}"
