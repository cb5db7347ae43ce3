"""The names, ports and paths on which the manifests and the programs in the pods agree."""

from pathlib import Path

STATION, BROKER, KEEPER, CLIENTS = "station", "broker", "keeper", "clients"
SERVERS = STATION, BROKER, KEEPER
RUN_LABEL, PART_LABEL = "mflctl/run", "app.kubernetes.io/component"
BROKER_PORT, KEEPER_PORT = 8883, 8443
TERMINATED = 143
"""The exit status of a pod that was told to leave."""

SCRATCH = Path("/tmp")
"""An emptyDir, and the only place on disk that a pod may write to."""
MEMORY = Path("/dev/shm")
SECRETS = Path("/secrets")
LOGIN, AUTHORITY = "login", "authority.pem"
"""A participant's name and password, and the authority behind the keeper's certificate."""
DIGESTS, CERTIFICATE = "digests.json", "keeper.pem"
"""The keeper's: each password's SHA-256 by name, and its certificate with the key."""


def object_name(run_id: str, part: str) -> str:
    return f"mflctl-{run_id}-{part}"


def selector(run_id: str) -> str:
    return f"--selector={RUN_LABEL}={run_id}"


def bundle_name(participant: str) -> str:
    """Return its folder among a launch's bundles."""
    return participant if participant == STATION else f"{CLIENTS}/{participant}"
