"""Creates a run's objects, follows its pods and its keeper, and removes them."""

import contextlib
import json
import math
import sys
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from bs_server import records
from bs_server.recording.summary_file import read_summary
from deploy.backend import LastingBackend
from deploy.kubernetes import layout
from deploy.kubernetes.custody import HANDED_OVER, KeeperLine
from deploy.kubernetes.keeper import State
from deploy.kubernetes.kubectl import Kubectl, last_line
from deploy.kubernetes.watch import Watch
from deploy.site import Site
from mfl_base.errors import RunError
from mfl_base.files import write_whole
from mfl_base.process import DISK_FULL, INTERRUPTED

if TYPE_CHECKING:
    from deploy.experiment import Experiment
    from deploy.launch import Launch
    from edge_client.plan import Device

_RECORD = "cluster.json"
_FETCH_EVERY_S, _CHECK_EVERY_S, _BROKER_LOG_EVERY_S = 0.2, 2.0, 10.0
_KEEPER_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 20.0
_DELETE_TIMEOUT_S = 120.0
_MOST_NOTES = 200


@dataclass(frozen=True)
class _Record:
    """What another process needs to take the run over."""

    kubectl: dict[str, str]
    clients: int
    allow_missing: bool
    began_s: float
    earlier_rows_bytes: int


class KubernetesBackend(LastingBackend):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._line: KeeperLine | None = None
        self._state: State | None = None
        self._stopping = False
        self._due_s: dict[str, float] = {}

    @classmethod
    def obstacle(cls, experiment: "Experiment") -> str | None:
        try:
            Kubectl.chosen(experiment.kubernetes).run("get", "pods", "--selector=mflctl/none")
        except RunError as error:
            return str(error)
        return None

    def devices(self, experiment: "Experiment") -> "list[Device]":
        from deploy.kubernetes.needs import pod_devices

        return pod_devices(experiment)

    def preview(self, launch: "Launch") -> str:
        from deploy.kubernetes.manifests import Manifests

        return json.dumps(Manifests(launch).as_list(blank=True), indent=2)

    def start(self, launch: "Launch") -> None:
        """Return once the keeper has all that the run needs."""
        from deploy.kubernetes.manifests import Manifests

        manifests, experiment = Manifests(launch), launch.experiment
        launch.station_bundle(manifests.access(None), "mosquitto")
        for index, name in enumerate(launch.names):
            launch.client_bundle(index, manifests.access(name))
        record = _Record(
            asdict(Kubectl.chosen(experiment.kubernetes)),
            len(launch.names),
            experiment.station.allow_missing,
            time.time() - read_summary(self.site.folder)["wall_s"],
            self._rows_bytes(),
        )
        write_whole(self.site.state_folder / _RECORD, json.dumps(asdict(record)))
        kubectl, pods = self._kubectl, len(launch.names) + len(layout.SERVERS)
        kubectl.run("create", "--filename=-", given=json.dumps(manifests.as_list()))
        print(
            f"Starting {pods} pods in the namespace {kubectl.namespace} of the context "
            f"{kubectl.context}, with the label {layout.RUN_LABEL}={self.site.run_id}.",
            file=sys.stderr,
        )
        give_up_s = math.inf
        while self._state is None:
            if self.site.stop_asked:
                raise KeyboardInterrupt
            time.sleep(0.5)
            self._watch.look()
            self._check_pods()
            if self._watch.running(layout.KEEPER):
                give_up_s = min(give_up_s, time.monotonic() + _KEEPER_TIMEOUT_S)
                try:
                    self._exchange()
                except RunError as error:
                    if "forbidden" in str(error).lower() or time.monotonic() > give_up_s:
                        raise
        self._note_image(experiment)

    def poll(self) -> int | None:
        watch, looked = self._watch, False
        try:
            if self._is_due("pods", _CHECK_EVERY_S * max(self._record.clients / 100, 1)):
                watch.look()
                looked = True
            if looked or (self._line and self._is_due("fetch", _FETCH_EVERY_S)):
                self._exchange()
            if looked and self._is_due("broker", _BROKER_LOG_EVERY_S):
                self._fetch_broker_log()
        except RunError as error:
            self._note(f"Out of touch with the run, which goes on meanwhile. {error}")
        if self._stopping:
            return INTERRUPTED if self._is_still() else None
        if self._state and (code := self._state["code"]) is not None:
            return self._explained(code)
        if not watch.exists:
            raise RunError("The run's objects were deleted. `mflctl resume` goes on from here.")
        if looked:
            self._check_pods()
        return None

    def interrupt(self) -> None:
        self._stopping = True

    def fetch(self) -> bool:
        if not self._has(_RECORD):
            return False
        try:
            self._watch.look()
            self._exchange()
            self._fetch_broker_log()
        finally:
            self._hang_up()
        if self._state and self._state["code"] is not None:
            (self.site.folder / records.LIVE).unlink(missing_ok=True)
        return self._watch.exists

    def parts(self) -> dict[str, str]:
        if not self._has(_RECORD):
            return {}
        try:
            self._watch.look()
        except RunError as error:
            return {"cluster": str(error)}
        return dict(sorted({pod.participant: pod.wording for pod in self._watch.pods}.items()))

    def down(self) -> None:
        if not self._has(_RECORD):
            return
        ours = layout.selector(self.site.run_id)
        try:
            if self._has(HANDED_OVER):
                self._collect()
            for kinds in ("jobs,deployments", "replicasets,pods", "services,secrets"):
                self._kubectl.run("delete", kinds, ours, timeout_s=_DELETE_TIMEOUT_S)
        except (RunError, OSError) as error:
            raise RunError(
                f"The run is still in the cluster; try `mflctl down` again. {error}\n"
                f"To give it up, run `kubectl delete all,secrets {ours}` and delete "
                f"{self.site.state_folder}."
            ) from None
        finally:
            self._hang_up()
        (self.site.state_folder / _RECORD).unlink(missing_ok=True)

    def _note_image(self, experiment: "Experiment") -> None:
        """Unlike the Docker backend, this one runs the image as it finds it."""
        image = experiment.kubernetes.image
        if self._line and self._line.image_differs:
            self._note(
                f"The image {image} holds another mflctl than this one. Build it again under a "
                "new tag, and name that in kubernetes.image."
            )
        if experiment.deploy.requirements:
            self._note(f"Pods install nothing, so {image} must hold deploy.requirements.")

    def _collect(self) -> None:
        """Have the station record what it has, unless it had its time, and fetch that."""
        give_up_s = time.monotonic() + (0 if self._stopping else _STOP_TIMEOUT_S)
        self._stopping = True
        self._watch.look()
        if self._watch.awaits_keeper:
            raise RunError("Its results can be fetched only once the keeper is running again.")
        self._exchange()
        while not self._is_still() and time.monotonic() < give_up_s:
            time.sleep(_FETCH_EVERY_S)
            self._exchange()
        self._fetch_broker_log()

    def _is_still(self) -> bool:
        """Whether no station is left that could record more."""
        has_ended = self._state is not None and self._state["code"] is not None
        return has_ended or not all(map(self._watch.running, (layout.STATION, layout.KEEPER)))

    def _exchange(self) -> None:
        keeper = self._watch.running(layout.KEEPER)
        if self._line and not (keeper and keeper.name == self._line.pod):
            self._hang_up()
        if keeper is None:
            return
        self._line = self._line or KeeperLine(
            self._kubectl, keeper.name, self.site, self._record.began_s
        )
        try:
            self._state = self._line.exchange(stop=self._stopping)
        except BaseException:
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        if self._line:
            self._line.close()
        self._line = None

    def _fetch_broker_log(self) -> None:
        """Its lines have timestamps, so those that are new can be told from the rest."""
        if broker := self._watch.running(layout.BROKER):
            path = self.site.folder / records.LOGS / f"{layout.BROKER}.log"
            with contextlib.suppress(RunError), path.open("a+", encoding="utf-8") as log:
                lines = self._kubectl.run("logs", broker.name).splitlines(keepends=True)
                log.seek(0)
                known = set(log)
                log.writelines(line for line in lines if line not in known)

    def _check_pods(self) -> None:
        under_way = self._rows_bytes() > self._record.earlier_rows_bytes
        for text in self._watch.check(
            under_way=under_way, allow_missing=self._record.allow_missing
        ):
            self._note(text)

    def _explained(self, code: int) -> int:
        if code == DISK_FULL:
            raise RunError("The base station's node has no disk space left.")
        log = self.site.folder / records.LOGS / f"{layout.STATION}.log"
        if code and read_summary(self.site.folder)["status"] == "running" and log.exists():
            said = last_line(log.read_text(errors="replace"))
            raise RunError(f"The base station could not start: {said}")
        return code

    def _note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def _is_due(self, chore: str, every_s: float) -> bool:
        if time.monotonic() < self._due_s.get(chore, -math.inf):
            return False
        self._due_s[chore] = time.monotonic() + every_s
        return True

    def _has(self, name: str) -> bool:
        return (self.site.state_folder / name).exists()

    def _rows_bytes(self) -> int:
        return (self.site.folder / records.ROUNDS).stat().st_size

    @cached_property
    def _record(self) -> _Record:
        return _Record(**json.loads((self.site.state_folder / _RECORD).read_bytes()))

    @cached_property
    def _kubectl(self) -> Kubectl:
        return Kubectl(**self._record.kubectl)

    @cached_property
    def _watch(self) -> Watch:
        return Watch(self._kubectl, self.site.run_id, self._record.clients)
