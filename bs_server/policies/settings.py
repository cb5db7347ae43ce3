"""The `[policy]` section of an experiment."""

from typing import Literal

from pydantic import Field, JsonValue

from mfl_base.settings import Section
from mfl_base.units import Fraction


class PolicySettings(Section):
    name: str = Field(
        "jcsba", min_length=1, description="A built-in policy, or your own as file.py:Name."
    )
    v: float = Field(
        1.0, gt=0, le=1e12, description="jcsba: the weight of learning against energy (V)."
    )
    guard: bool = Field(True, description="jcsba: floor ζ so that idling cannot stall training.")
    exact_subsets: int = Field(
        2**14,
        ge=1,
        le=2**24,
        description="jcsba, max-utility: search exactly while this many schedules or fewer fit.",
    )
    count: int | None = Field(
        None,
        ge=1,
        description="Baselines: clients a round; unset, as many median clients as the band fits.",
    )
    drop_probability: Fraction = Field(
        0.5, ge=0, le=1, description="dropout: how often a multimodal client leaves a modality out."
    )
    cost_per_hz_w: float | None = Field(
        None,
        ge=0,
        le=1e12,
        description="greedy, max-utility: samples forgone per Hz·W (τ); unset, scaled to the cell.",
    )
    power: Literal["max", "iteration-17"] = Field(
        "max", description="greedy: send at the limit, or by the paper's iteration in milliwatts."
    )
    time_share: Fraction = Field(
        0.22, gt=0, le=1, description="frugal: the most a round may take, of a plain round's time."
    )
    energy_share: Fraction = Field(
        0.3, gt=0, le=1, description="frugal: the most it may spend, of a plain round's energy."
    )
    options: dict[str, JsonValue] = Field({}, description="Settings for a policy of your own.")
