"""The whole experiment file: a study, and where and on what it runs."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from bs_server.settings import Study
from deploy.broker.settings import BrokerSettings
from deploy.docker.settings import DockerSettings
from deploy.kubernetes.settings import KubernetesSettings
from mfl_base.settings import Section
from mfl_base.units import Fraction, Hertz, Watts


def _listed(given: Any) -> Any:
    if isinstance(given, str):
        return [each.strip() for each in given.split(",")]
    return given if isinstance(given, list | tuple) else [given]


Listed = BeforeValidator(_listed)


class DeviceSettings(Section):
    profiles: Annotated[list[str], Listed] = Field(
        default=[],
        description="Devices to emulate, in turn: shipped names, profile files or a run's folder.",
    )
    cpu_shares: Annotated[list[Annotated[Fraction, Field(ge=0.001, le=1)]], Listed] = Field(
        default=[],
        description="deploy: each client's share of a core, in turn; unset, a spread that fits.",
    )
    throttle: bool = Field(
        default=True, description="deploy: false lets clients without a profile run at full speed."
    )
    busy_w: Watts = Field(
        default=1.0, gt=0, le=1e4, description="deploy: training power of a device with no profile."
    )
    memory_mb: int | None = Field(
        default=None, ge=32, description="A client container's limit; unset, it fits the model."
    )
    cpu_hz: Hertz = Field(
        default=1.55e9, ge=1e6, le=1e12, description="simulate: the nominal device's full clock."
    )
    min_clock: Fraction = Field(
        default=0.4, gt=0, le=1, description="simulate: its slowest clock, as a share of the full."
    )
    energy_coeff_j_per_cycle_hz2: float = Field(
        default=1e-27, gt=0, le=1e-24, description="simulate: α, where a cycle costs α·f² joules."
    )
    cycles_per_sample: float = Field(
        default=5000, ge=0, le=1e13, description="simulate: training one modality on one sample."
    )
    cycles_by_modality: dict[str, Annotated[float, Field(ge=0, le=1e13)]] = Field(
        default={}, description="simulate: the same for named modalities."
    )


class DeploySettings(Section):
    backend: Literal["auto", "process", "docker", "ssh", "kubernetes"] = Field(
        default="auto", description="auto takes ssh for an inventory, else Docker, else processes."
    )
    inventory: str | None = Field(default=None, description="The file that lists your boards.")
    clients_per_process: int | None = Field(
        default=None, ge=1, description="process: unset, one each up to 200 clients, then several."
    )
    start_method: Literal["auto", "fork", "spawn"] = Field(
        default="auto", description="process: auto forks from one warm parent on Linux."
    )
    requirements: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9/][^\n\r]*$")]] = Field(
        default=[], description="Packages that your own code needs in the image or on boards."
    )


class Experiment(Study):
    scenario: Literal["default", "jcsba-paper", "greedy-paper"] = Field(
        default="default", description="Take a paper's constants for all that you do not set."
    )
    tensorboard: bool = Field(default=False, description="Also log each round for TensorBoard.")
    devices: DeviceSettings = Field(
        default_factory=DeviceSettings, description="The emulated clients' speed and power."
    )
    deploy: DeploySettings = Field(default_factory=DeploySettings, description="Where it runs.")
    broker: BrokerSettings = Field(default_factory=BrokerSettings, description="The MQTT broker.")
    docker: DockerSettings = Field(
        default_factory=DockerSettings, description="The Docker backend."
    )
    kubernetes: KubernetesSettings = Field(
        default_factory=KubernetesSettings, description="The Kubernetes backend."
    )

    @property
    def study(self) -> Study:
        return Study.model_construct(**{name: getattr(self, name) for name in Study.model_fields})
