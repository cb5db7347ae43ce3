"""The images of a run: built from this installation, tagged by their content, and reused."""

import io
import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deploy import sources
from deploy.docker.engine import archive, explained
from mfl_base.errors import RunError

if TYPE_CHECKING:
    from docker import APIClient

    from deploy.experiment import Experiment

USER_ID = 10001
"""The Dockerfile's user."""


def experiment_image(api: "APIClient", experiment: "Experiment") -> str:
    """Return the image for this experiment's clients and station, made first if need be."""
    named = experiment.docker.image
    requirements = list(experiment.deploy.requirements)
    if experiment.radio.shaping == "kernel":
        requirements.append(sources.requirement("pyroute2"))
    base = fetched(api, named) if named else own_image(api)
    return _extended(api, base, requirements) if requirements else base


def build_arguments() -> dict[str, str]:
    return {
        "TORCH": sources.requirement("torch"),
        "TORCH_INDEX": sources.TORCH_CPU_INDEX,
        "NEEDS": " ".join(sources.requirements()),
    }


def own_image(api: "APIClient") -> str:
    dockerfile = Path(__file__).with_name("Dockerfile").read_bytes()
    files = {"Dockerfile": dockerfile, **sources.source_files()}
    return _built(api, files, build_arguments(), "Building the image; later runs reuse it.")


def _extended(api: "APIClient", base: str, requirements: Sequence[str]) -> str:
    """Install the user's packages, by name or from package files, on top of `base`."""
    files: dict[str, bytes] = {}
    lines = [sources.requirement("torch")]  # so that none of them swaps it for the CUDA build
    for requirement in requirements:
        path = Path(requirement)
        if is_file := requirement.endswith((".whl", ".tar.gz")) and path.is_file():
            files[path.name] = path.read_bytes()
        lines.append(f"./{path.name}" if is_file else requirement)
    files["list.txt"] = "\n".join(lines).encode()
    with explained(f"find the image {base}"):
        base_id = api.inspect_image(base)["Id"]
    files["Dockerfile"] = (
        f"# {base_id}\nFROM {base}\nUSER 0\nCOPY . /opt/packages\nRUN cd /opt/packages"
        f" && pip install --extra-index-url {sources.TORCH_CPU_INDEX} -r list.txt\n"
        f"USER {USER_ID}:{USER_ID}\n"
    ).encode()
    return _built(api, files, {}, "Adding the experiment's packages to the image.")


def fetched(api: "APIClient", image: str) -> str:
    with explained(f"fetch the image {image}"):
        if not _exists(api, image):
            print(f"Fetching the image {image}.", file=sys.stderr)
            for event in api.pull(image, stream=True, decode=True):
                if "error" in event:
                    raise RunError(f"Docker could not fetch the image {image}: {event['error']}")
    return image


def _exists(api: "APIClient", image: str) -> bool:
    from docker.errors import NotFound

    try:
        return bool(api.inspect_image(image))
    except NotFound:
        return False


def _built(
    api: "APIClient", files: Mapping[str, bytes], arguments: dict[str, str], news: str
) -> str:
    tag = "mflctl:" + sources.content_hash({**files, "": json.dumps(arguments).encode()})
    with explained("build the image"):
        if _exists(api, tag):
            return tag
        print(news, file=sys.stderr)
        pip_error = None
        for event in api.build(
            fileobj=io.BytesIO(archive(files)),
            custom_context=True,
            tag=tag,
            buildargs=dict(arguments),
            rm=True,
            forcerm=True,
            decode=True,
        ):
            text = event.get("stream", "").replace("\x1b[91m", "").replace("\x1b[0m", "")
            pip_error = [pip_error, *re.findall(r"ERROR: (.+)", text)][-1]
            if "error" in event:
                raise RunError(f"Docker could not build the image: {pip_error or event['error']}")
    return tag
