"""The base of every model that a user fills in, and its errors in plain words."""

from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from mfl_base.errors import InputError, unknown

Model = TypeVar("Model", bound=BaseModel)
_MOST_PROBLEMS_SHOWN = 5


class Section(BaseModel):
    """Settings whose keys and choices ignore letter case, and whose unknown keys are refused.

    A field's description is its comment in `mflctl init` and in the JSON Schema.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        tidy: dict[str, Any] = {}
        for typed, value in given.items():
            key = tidy_key(str(typed))
            if key not in cls.model_fields:
                raise ValueError(unknown("key", str(typed), cls.model_fields))
            if key in tidy:
                raise ValueError(f"'{key}' is given twice; keep one")
            annotation = cls.model_fields[key].annotation
            if get_origin(annotation) is Literal and isinstance(value, str):
                value = _choice(key, value, get_args(annotation))
            if isinstance(value, bool) and annotation in (int, float, int | None, float | None):
                raise ValueError(f"'{key}' takes a number, not {str(value).lower()}")
            tidy[key] = value
        return tidy


def tidy_key(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def _choice(key: str, typed: str, choices: tuple[Any, ...]) -> Any:
    by_name = {str(choice).lower(): choice for choice in choices}
    if typed.strip().lower() not in by_name:
        raise ValueError(unknown(key, typed, by_name))
    return by_name[typed.strip().lower()]


def validated(model: type[Model], given: Any, source: str) -> Model:
    """Build `model` from what a user gave in `source`, or say what is wrong with it."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(f"{source}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    lines = []
    for problem in error.errors()[:_MOST_PROBLEMS_SHOWN]:
        place = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
        value = problem["input"]
        if place and isinstance(value, str | int | float) and "password" not in place:
            place += f" = {str(value)[:60]}"
        cause = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{place}: {cause}" if place else cause)
    return "\n".join(dict.fromkeys(lines))
