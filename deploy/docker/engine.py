"""Finding the engine as the `docker` command does, and its failures in plain words."""

import io
import json
import os
import socket
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mfl_base.errors import RunError

if TYPE_CHECKING:
    from docker import APIClient

_DEFAULT_HOST = "unix:///var/run/docker.sock"
_FIRST_ANSWER_S = 3
_ANSWER_S = 120
PARALLEL_CALLS = 16


def whereabouts() -> dict[str, str]:
    """Return variables that name today's engine, even after the user switches context."""
    if os.environ.get("DOCKER_HOST"):
        names = ("DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
        return {name: os.environ[name] for name in names if name in os.environ}
    context = os.environ.get("DOCKER_CONTEXT")
    with suppress(OSError, ValueError):
        config = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
        context = context or json.loads(config.read_bytes()).get("currentContext")
    if context and context != "default":
        return {"DOCKER_CONTEXT": context}
    return {"DOCKER_HOST": _DEFAULT_HOST}


def connect(where: Mapping[str, str]) -> "APIClient":
    context, host = where.get("DOCKER_CONTEXT"), where.get("DOCKER_HOST", "")
    place = f"in the context '{context}'" if context else f"at {host}"
    silent = RunError(f"no Docker engine answers {place}")
    if host.startswith("unix:///") and not os.access(host.removeprefix("unix://"), os.F_OK):
        raise silent
    import docker

    try:
        if context and docker.ContextAPI.get_context(context) is None:
            raise RunError(f"Docker has no context '{context}'; see `docker context ls`")
        api = docker.from_env(
            environment=dict(where), timeout=_FIRST_ANSWER_S, max_pool_size=PARALLEL_CALLS
        ).api
    except (docker.errors.DockerException, OSError) as error:
        if "PermissionError" in str(error):
            raise RunError(f"this user may not use the Docker engine {place}") from None
        raise silent from None
    api.timeout = _ANSWER_S
    return api


def check_abilities(info: Mapping[str, Any]) -> None:
    if info["OSType"] != "linux":
        raise RunError("the Docker engine does not run Linux containers")
    if not (info.get("CpuCfsQuota") and info.get("MemoryLimit")):
        raise RunError("the Docker engine cannot limit CPU and memory; see `docker info`")
    if has_option(info, "userns"):
        raise RunError("the Docker engine remaps users, so it cannot write your run folder")


def has_option(info: Mapping[str, Any], name: str) -> bool:
    return f"name={name}" in (info.get("SecurityOptions") or ())


def sees_our_files(api: "APIClient", info: Mapping[str, Any]) -> bool:
    """It does not from another machine, nor from outside the container that we run in."""
    is_outside = Path("/.dockerenv").exists() and info["Name"] != socket.gethostname()
    return urlsplit(api.base_url).hostname in ("localhost", "127.0.0.1") and not is_outside


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn what the engine refuses, or its going away, into a `RunError`."""
    from docker.errors import DockerException
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (DockerException, RequestException, HTTPError, ConnectionError) as error:
        cause = getattr(error, "explanation", None) or error
        raise RunError(f"Docker could not {doing}: {cause}") from None


def archive(files: Mapping[str, bytes], private_to: int | None = None) -> bytes:
    """Pack files and their folders, for all to read or for one user id alone."""
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"."}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name in sorted({*folders, *files}):
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.DIRTYPE if name in folders else tarfile.REGTYPE
            entry.size, entry.mode = len(files.get(name, b"")), 0o755 if name in folders else 0o644
            if private_to is not None:
                entry.uid, entry.mode = private_to, entry.mode & 0o700
            tar.addfile(entry, io.BytesIO(files.get(name, b"")))
    return packed.getvalue()
