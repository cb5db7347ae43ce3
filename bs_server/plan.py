"""Everything that a base station is told before it starts, and the files that hold it."""

from pydantic import BaseModel, ConfigDict

from bs_server.settings import Study
from protocol.access import Access
from workloads.blueprint import Blueprint

PLAN_FILE = "station.json"
TEST_FILE = "test.safetensors"


class Limits(BaseModel):
    """The three figures of a scenario that are calibrated unless the user gives them."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    bandwidth_hz: float
    deadline_s: float
    """Infinite if there is none."""
    budget_j: float


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    run_id: str
    backend: str
    broker: str | None = None
    access: Access | None = None
    """None in virtual time."""
    study: Study
    blueprint: Blueprint
    samples: dict[str, int | None]
    """By client, in client order; None for a board that brings its own data."""
    absent: tuple[str, ...] = ()
    """Clients that could not be started, and are not waited for."""
    nominal: bool = False
    """The devices are the papers' nominal ones, so the papers' limits are tried first."""

    @property
    def names(self) -> list[str]:
        return list(self.samples)

    @property
    def virtual(self) -> bool:
        return self.backend == "simulated"
