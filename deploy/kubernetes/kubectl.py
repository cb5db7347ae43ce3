"""Running the user's kubectl against one context and namespace."""

import json
import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from deploy.kubernetes.settings import KubernetesSettings
from mfl_base.errors import RunError

_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class Kubectl:
    """A run keeps these, so that a later `kubectl config use-context` cannot lead it astray."""

    kubeconfig: str
    context: str | None
    namespace: str | None

    @classmethod
    def chosen(cls, settings: KubernetesSettings) -> Self:
        paths = filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
        kubeconfig = os.pathsep.join(str(Path(path).absolute()) for path in paths)
        shown = cls(kubeconfig, settings.context, None).json("config", "view", "--minify")
        context = shown["contexts"][0]
        namespace = settings.namespace or context["context"].get("namespace") or "default"
        return cls(kubeconfig, context["name"], namespace)

    def run(self, *arguments: str, given: str = "", timeout_s: float = _TIMEOUT_S) -> str:
        try:
            done: subprocess.CompletedProcess[str] = subprocess.run(
                self._argv(arguments),
                input=given,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout_s,
                **self._options(),
            )
        except FileNotFoundError:
            raise RunError("kubectl is not on PATH. Install it.") from None
        except subprocess.TimeoutExpired:
            raise RunError(f"kubectl {arguments[0]} did not end within {timeout_s:g} s.") from None
        if done.returncode:
            raise RunError(f"kubectl {arguments[0]}: {last_line(done.stderr)}")
        return done.stdout

    def json(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--output=json"))

    def attach(
        self, pod: str, command: list[str], errors: IO[bytes]
    ) -> tuple["subprocess.Popen[bytes]", socket.socket]:
        """Run `command` in a pod. The socket is its input and output, and ends it by closing."""
        ours, theirs = socket.socketpair()
        with theirs:
            argv = self._argv(("exec", "--stdin", pod, "--", *command))
            ends = {"stdin": theirs, "stdout": theirs, "stderr": errors}
            return subprocess.Popen(argv, **ends, **self._options()), ours  # type: ignore[call-overload]

    def _argv(self, arguments: tuple[str, ...]) -> list[str]:
        place = {"context": self.context, "namespace": self.namespace}
        return ["kubectl", *(f"--{key}={name}" for key, name in place.items() if name), *arguments]

    def _options(self) -> dict[str, Any]:
        """In its own session, kubectl is spared the Ctrl-C that asks it to clean up."""
        return {"env": os.environ | {"KUBECONFIG": self.kubeconfig}, "start_new_session": True}


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip() or "no reason given"
