"""The objects of one run. Each carries the run's label, and none reaches beyond its namespace."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from bs_server import plan as station_files
from deploy.broker import config
from deploy.broker.certificates import issue
from deploy.broker.credentials import SERVER_NAME, Accounts
from deploy.kubernetes import layout
from deploy.kubernetes.keeper import digest
from deploy.kubernetes.layout import BROKER, CLIENTS, KEEPER, STATION
from deploy.kubernetes.needs import pod_resources
from deploy.launch import Launch
from edge_client import plan as client_files
from mfl_base.process import KEEP_FREED_MEMORY
from protocol.access import Access

Object = dict[str, Any]

_USER = 10001
"""That of the Dockerfile. Mosquitto runs as anyone."""
POD_SECURITY = {
    "runAsNonRoot": True,
    **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _USER),
    "seccompProfile": {"type": "RuntimeDefault"},
}
CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_GRACE_S = 10
_MOST_RESTARTS = 1000


class Manifests:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._run_id = launch, launch.site.run_id
        self._settings, self._resources = launch.experiment.kubernetes, pod_resources(launch)
        self._accounts = Accounts(self._run_id, launch.names)
        self._broker_tls, self._keeper_tls = issue(self._run_id), issue(self._run_id)

    def access(self, client: str | None) -> Access:
        """It lacks the password, which each pod has from a Secret."""
        place = self._name(BROKER), layout.BROKER_PORT, self._broker_tls.ca_pem
        return self._accounts.access(client, *place).model_copy(update={"password": None})

    def as_list(self, *, blank: bool = False) -> Object:
        """In this order, a pod finds its Secret and the Services there when it starts."""
        secrets = self._secrets()
        keeper = ["python", "-P", "-m", "deploy.kubernetes.keeper", "pods"]
        broker = ["mosquitto", "-c", str(layout.SECRETS / config.MOSQUITTO_CONFIG)]
        station = self._participant(station_files.PLAN_FILE)
        items = [
            *(
                self._object("v1", "Secret", part)
                | {"immutable": True, "stringData": dict.fromkeys(files, "") if blank else files}
                for part, files in secrets.items()
            ),
            self._service(KEEPER, layout.KEEPER_PORT),
            self._service(BROKER, layout.BROKER_PORT),
            *(
                self._deployment(
                    part, self._pod(part, command, {key: key for key in secrets[part]})
                )
                for part, command in {KEEPER: keeper, BROKER: broker, STATION: station}.items()
            ),
            self._job(),
        ]
        return {"apiVersion": "v1", "kind": "List", "items": items}

    def _secrets(self) -> dict[str, dict[str, str]]:
        names, tls = [STATION, *self._launch.names], self._keeper_tls
        passwords = {name: each.password for name, each in zip(names, self._accounts, strict=True)}
        station, *clients = (f"{name} {password}" for name, password in passwords.items())
        digests = {name: digest(password) for name, password in passwords.items()}
        listener = config.Listener("0.0.0.0", layout.BROKER_PORT, self._broker_tls)
        return {
            KEEPER: {
                layout.CERTIFICATE: tls.certificate_pem + tls.key_pem,
                layout.DIGESTS: json.dumps(digests),
            },
            BROKER: config.mosquitto_files(self._accounts, [listener], layout.SECRETS),
            STATION: {layout.AUTHORITY: tls.ca_pem, layout.LOGIN: station},
            CLIENTS: {layout.AUTHORITY: tls.ca_pem}
            | {str(index): login for index, login in enumerate(clients)},
        }

    def _service(self, part: str, port: int) -> Object:
        spec = {"selector": self._labels(part), "ports": [{"name": part, "port": port}]}
        return self._object("v1", "Service", part) | {"spec": spec}

    def _deployment(self, part: str, pod: Object) -> Object:
        spec = {"replicas": 1, "selector": {"matchLabels": self._labels(part)}, "template": pod}
        return self._object("apps/v1", "Deployment", part) | {"spec": spec}

    def _job(self) -> Object:
        # All pods share a template and so a Secret, of which each container sees its own key.
        files = {layout.AUTHORITY: layout.AUTHORITY, layout.LOGIN: "$(JOB_COMPLETION_INDEX)"}
        pod = self._pod(CLIENTS, self._participant(client_files.PLAN_FILE), files)
        pod["spec"]["restartPolicy"] = "Never"
        if self._settings.boards:
            others = {"matchLabels": self._labels(CLIENTS)}
            apart = [{"labelSelector": others, "topologyKey": "kubernetes.io/hostname"}]
            rule = {"requiredDuringSchedulingIgnoredDuringExecution": apart}
            pod["spec"]["affinity"] = {"podAntiAffinity": rule}
        count = len(self._launch.devices)
        spec = {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": count,
            # By index, so that one client's failures do not delay another's return.
            "backoffLimitPerIndex": _MOST_RESTARTS,
            "template": pod,
        }
        return self._object("batch/v1", "Job", CLIENTS) | {"spec": spec}

    def _participant(self, plan_file: str) -> list[str]:
        program = ["python", "-P", "-m", "deploy.kubernetes.pod"]
        return [*program, self._name(KEEPER), SERVER_NAME, plan_file]

    def _pod(self, part: str, command: Sequence[str], files: Mapping[str, str]) -> Object:
        """`files` maps each secret file's name to its key in the part's Secret."""
        settings = self._settings
        environment = KEEP_FREED_MEMORY if part in (BROKER, STATION) else {}
        mounts = [
            {"name": "secrets", "mountPath": str(layout.SECRETS / name), "subPathExpr": key}
            | {"readOnly": True}
            for name, key in files.items()
        ]
        container = {
            "name": part,
            "image": settings.broker_image if part == BROKER else settings.image,
            "imagePullPolicy": "IfNotPresent",
            "command": command,
            "env": [{"name": name, "value": value} for name, value in environment.items()],
            "resources": self._resources[part],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "scratch", "mountPath": str(layout.SCRATCH)}, *mounts],
            "securityContext": CONTAINER_SECURITY,
        }
        secret = {"secretName": self._name(part), "defaultMode": 0o440}
        spec = {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _GRACE_S,
            "nodeSelector": settings.client_nodes if part == CLIENTS else settings.station_nodes,
            "imagePullSecrets": [{"name": settings.pull_secret}] if settings.pull_secret else [],
            "securityContext": POD_SECURITY,
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": {}}, {"name": "secrets", "secret": secret}],
        }
        return {"metadata": {"labels": self._labels(part)}, "spec": spec}

    def _object(self, version: str, kind: str, part: str) -> Object:
        metadata: Object = {"name": self._name(part), "labels": self._labels(part)}
        if self._settings.namespace:
            metadata["namespace"] = self._settings.namespace
        return {"apiVersion": version, "kind": kind, "metadata": metadata}

    def _name(self, part: str) -> str:
        return layout.object_name(self._run_id, part)

    def _labels(self, part: str) -> dict[str, str]:
        return {
            "app.kubernetes.io/name": "mflctl",
            layout.PART_LABEL: part,
            layout.RUN_LABEL: self._run_id,
        }
