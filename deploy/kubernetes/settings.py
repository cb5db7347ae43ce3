"""The `[kubernetes]` section."""

from pydantic import Field

from mfl_base.settings import Section

_NAME = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"


class KubernetesSettings(Section):
    image: str = Field(
        "localhost/mflctl:latest",
        pattern=r"^\S+$",
        description="An image of mflctl that the cluster's nodes have or can pull.",
    )
    broker_image: str = Field(
        "eclipse-mosquitto:2", pattern=r"^\S+$", description="The broker's image."
    )
    pull_secret: str | None = Field(
        None, min_length=1, description="The Secret of yours that opens a private registry."
    )
    context: str | None = Field(
        None, min_length=1, description="A context of your kubeconfig; unset, the current one."
    )
    namespace: str | None = Field(
        None, pattern=_NAME, description="Where the run's objects go; unset, the context's."
    )
    client_nodes: dict[str, str] = Field(
        {}, description="The labels of the nodes that clients may run on."
    )
    station_nodes: dict[str, str] = Field(
        {}, description="The same for the base station, the broker and the keeper of results."
    )
    boards: bool = Field(
        False, description="Give each client a node of its own, at that node's real speed."
    )
    cores: float = Field(
        2.0, ge=0.1, le=1e6, description="The cores that emulated clients' speeds are fitted into."
    )
    station_memory_mb: int | None = Field(
        None, ge=32, description="The base station's limit; unset, it fits the model and the fleet."
    )
