"""What is in the broker's, the base station's and a client's container, and what each may do."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from deploy.broker import config
from deploy.broker.credentials import Accounts
from deploy.docker import ownership
from deploy.docker.container import BUNDLE, GATED, ON_A_LIFELINE, Container
from deploy.docker.image import USER_ID
from mfl_base.files import files_in, is_utf8
from mfl_base.process import KEEP_FREED_MEMORY

if TYPE_CHECKING:
    from deploy.launch import Launch
    from protocol.access import Access

BROKER, BROKER_PORT = "broker", 1883
_MOSQUITTO_USER_ID = 1883
_RUN_FOLDER = "/run-folder"


def create_broker(container: Container, image: str, accounts: Accounts) -> None:
    listeners = [config.Listener("0.0.0.0", BROKER_PORT)]
    texts = config.mosquitto_files(accounts, listeners, PurePosixPath(BUNDLE))
    files = {name: text.encode() for name, text in texts.items()}
    argv = ["mosquitto", "-c", f"{BUNDLE}/{config.MOSQUITTO_CONFIG}"]
    container.create(
        image, ON_A_LIFELINE, argv, files, _MOSQUITTO_USER_ID, environment=KEEP_FREED_MEMORY
    )


def create_station(
    container: Container, image: str, launch: "Launch", access: "Access", rootless: bool
) -> None:
    folder, kind = launch.site.folder, "own" if launch.experiment.broker.url else "mosquitto"
    files = files_in(launch.station_bundle(access, kind))
    user, group = ownership.lend(folder, rootless)
    if not is_utf8(folder):
        (link := launch.site.state_folder / "folder").symlink_to(folder)
        folder = link
    container.create(
        image,
        ON_A_LIFELINE,
        ["python", "-P", "-m", "bs_server", BUNDLE, _RUN_FOLDER],
        files,
        user,
        f"{user}:{group}",
        KEEP_FREED_MEMORY,
        mounts=[{"Type": "bind", "Source": str(folder), "Target": _RUN_FOLDER}],
        security_opt=["label=disable"],  # or SELinux keeps it from the folder
        **_resolver(launch),
    )


def create_client(
    container: Container, image: str, launch: "Launch", access: "Access", index: int
) -> None:
    shaped = launch.experiment.radio.shaping == "kernel"
    files = files_in(launch.client_bundle(index, access, gated=True, kernel_shaping=shaped))
    argv, options = ["python", "-P", "-m", "edge_client", BUNDLE], _resolver(launch)
    if memory_mb := launch.devices[index].memory_mb:
        options |= dict.fromkeys(("mem_limit", "memswap_limit"), memory_mb * 2**20)
    if shaped:
        # Docker gives capabilities to root alone, so root passes this one on and steps down.
        options |= {"user": "0:0", "cap_add": ["NET_ADMIN", "SETUID", "SETGID"]}
        ids = [f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups"]
        argv = ["setpriv", *ids, "--inh-caps=+net_admin", "--ambient-caps=+net_admin", *argv]
    container.create(image, GATED, argv, files, USER_ID, **options)


def _resolver(launch: "Launch") -> dict[str, Any]:
    """Keep the engine from asking an outside name server for our broker while that is down."""
    return {} if launch.experiment.broker.url else {"dns": ["127.0.0.1"]}
