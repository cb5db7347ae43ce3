"""The experiment file's sections on what is learned, how its data is dealt out, and how."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mfl_base.settings import Section
from mfl_base.units import Fraction

FUSED = "fused"
PAYLOAD = "payload"
SMARTWATCH = "smartwatch"
MAX_WEIGHTS = 100_000_000


class TaskSettings(Section):
    name: str = Field(
        SMARTWATCH,
        description="smartwatch, payload, a set of `mflctl data`, a .npz, a .csv or file.py:Name.",
        min_length=1,
    )
    model: Literal["auto", "jcsba-paper", "greedy-paper"] = Field(
        "auto", description="Encoders chosen from each modality's shape, or a paper's networks."
    )
    params: int = Field(
        35_000, description="The weights that the payload task moves.", ge=1, le=MAX_WEIGHTS
    )
    label: str = Field("label", description="The column or array that holds each sample's class.")
    subject: str | None = Field(
        None, description="The column or array of people, if not named like subject or person."
    )
    columns: dict[str, list[str]] = Field(
        {},
        description='CSV columns by modality, as { acc = ["acc_*"] }; else grouped by prefix.',
    )
    options: dict[str, Any] = Field({}, description="Anything that your own task wants to read.")

    @field_validator("columns", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: [one] if isinstance(one, str) else one for name, one in given.items()}

    @property
    def is_payload(self) -> bool:
        return self.name.lower() == PAYLOAD


class DataSettings(Section):
    partition: Literal["even", "dirichlet", "person"] = Field(
        "even", description="Deal samples at random, with skewed labels, or person by person."
    )
    alpha: float = Field(
        0.5, description="Dirichlet concentration; smaller is more skewed.", ge=1e-3, le=1e6
    )
    missing: Fraction = Field(
        0.3, description="The share of clients that lack each modality.", ge=0, lt=1
    )
    samples_per_client: tuple[int, int] | None = Field(
        None, description="[fewest, most]: draw each client's sample count; else share out all."
    )
    test_share: Fraction = Field(
        0.2, description="People (else samples) held out if the data has no is_test.", gt=0, lt=1
    )

    @field_validator("samples_per_client", mode="before")
    @classmethod
    def _range(cls, given: Any) -> Any:
        return (given, given) if isinstance(given, int) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.samples_per_client:
            if not 1 <= self.samples_per_client[0] <= self.samples_per_client[1]:
                raise ValueError("write samples_per_client as [fewest, most], from 1 upwards")
            if self.partition != "even":
                raise ValueError(
                    f"the {self.partition} partition sets each client's size itself; "
                    "leave out samples_per_client, or use the even partition"
                )
        return self


class TrainingSettings(Section):
    learning_rate: float = Field(0.1, description="The size of each SGD step.", gt=0, le=1e3)
    epochs: int = Field(1, description="Passes over a client's samples in a round.", ge=1)
    batch_size: Annotated[int, Field(ge=1)] | Literal["full"] = Field(
        32, description='Samples per step, or "full" for one step per epoch.'
    )
    unimodal_weight: float = Field(
        1.0, description="The weight of each modality's own loss beside the fused loss.", ge=0
    )
    proximal_mu: float = Field(
        0.0, description="FedProx's pull towards the global model; 0 is plain FedAvg.", ge=0
    )
    clip_norm: float = Field(
        3.0, description="The longest gradient of a submodel in one step; 0 is no limit.", ge=0
    )

    @field_validator("batch_size", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return given.strip().lower() if isinstance(given, str) else given
