"""The seam between a run and the place where its parts run."""

import importlib
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from deploy.site import Site

if TYPE_CHECKING:
    from deploy.experiment import Experiment
    from deploy.launch import Launch
    from edge_client.plan import Device

BUILT_IN = {
    "process": "deploy.process.backend:ProcessBackend",
    "docker": "deploy.docker.backend:DockerBackend",
    "ssh": "deploy.ssh.backend:SshBackend",
    "kubernetes": "deploy.kubernetes.backend:KubernetesBackend",
}


class Backend(ABC):
    """A supervisor calls `devices`, `start`, then `poll` until the station ends, then `down`.

    `parts` and `down` also work in another process, from nothing but the site.
    """

    def __init__(self, site: Site) -> None:
        self.site = site
        self.notes: list[str] = []
        """What `poll` has to tell the user, oldest first. They also go into the summary."""

    @classmethod
    def obstacle(cls, experiment: "Experiment") -> str | None:
        """Make ready what the backend needs on this machine, or say in a line why it cannot."""
        return None

    @abstractmethod
    def devices(self, experiment: "Experiment") -> "list[Device]":
        """Describe the fleet. This comes before the data is read, so slow work may begin here."""

    @abstractmethod
    def start(self, launch: "Launch") -> None:
        """Start the broker, the base station and the clients."""

    @abstractmethod
    def poll(self) -> int | None:
        """Look after the parts, and return the base station's exit status once it has ended."""

    @abstractmethod
    def interrupt(self) -> None:
        """Send the base station SIGINT, if it has been started."""

    @abstractmethod
    def parts(self) -> dict[str, str]:
        """Say in a few words how each part is doing, by name."""

    @abstractmethod
    def down(self) -> None:
        """Remove all that this run started, and nothing else. Safe to repeat, and at any time."""


class LastingBackend(Backend):
    """Its run goes on without the command once `start` has returned.

    All but `devices` and `start` work from nothing but the site, so another supervisor can take
    over. `down` fetches first, and raises `RunError` rather than lose results.
    """

    @abstractmethod
    def preview(self, launch: "Launch") -> str:
        """Show what `start` would create, less the secrets. The site need not exist."""

    @abstractmethod
    def fetch(self) -> bool:
        """Bring the run folder up to date, and say whether the run's parts are still there."""


def backend_class(name: str) -> type[Backend]:
    module, _, attribute = BUILT_IN[name].partition(":")
    found: type[Backend] = getattr(importlib.import_module(module), attribute)
    return found


def lasting_backend(site: Site) -> LastingBackend | None:
    backend = backend_class(site.backend)(site) if site.backend in BUILT_IN else None
    return backend if isinstance(backend, LastingBackend) else None


def clear_away(site: Site) -> None:
    """Remove a run's processes, containers and secrets. Its folder stays."""
    if site.backend in BUILT_IN:
        backend_class(site.backend)(site).down()
    site.remove()
