"""The commented experiment file, its JSON Schema and the settings reference, from the models.

`python -m mflctl.template > docs/settings.md` brings the reference up to date.
"""

import json
import math
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from deploy.experiment import Experiment
from mfl_base.errors import InputError
from mfl_base.files import write_whole
from mfl_base.units import from_dbm

SCHEMA = "mflctl.schema.json"

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_EXAMPLES = {
    "data.samples_per_client": [50, 100],
    "radio.bandwidth_hz": "10 MHz",
    "radio.deadline_s": "200 ms",
    "radio.downlink_bps": "50 Mbit/s",
    "policy.count": 3,
    "energy.budget_j": "100 mJ",
    "energy.battery_j": "1 Wh",
    "stop.accuracy": 0.75,
    "stop.energy_j": "1 kJ",
    "stop.time_s": "10 min",
}
"""For settings without a default: a value that is valid with all else left alone."""

_TEMPLATE_HEAD = f"""\
#:schema ./{SCHEMA}
## An experiment for `mflctl simulate` and `mflctl deploy`. It runs as it is.
## To change a setting, remove the "# " before it. Those left alone keep their defaults, or what
## the scenario or policy presets. A quantity is a number in SI units, or text such as "10 MHz".
"""

_REFERENCE_HEAD = """\
# Settings

<!-- Written by `python -m mflctl.template > docs/settings.md`. Edit the models, not this page. -->

These are the keys of an experiment file. `mflctl init` writes one with all of them as comments, and
a JSON Schema beside it, which editors with the Taplo or Even Better TOML extension use to check and
complete keys. On the command line, `--set section.key=value` sets any of them.

A key's ending names its unit. Give a number in that unit, or text with a unit of your choice:
`"10 MHz"`, `"50 ms"`, `"23 dBm"`, `"30%"`. A scenario or a policy may preset other values than the
defaults below; a value that you give always wins. A run's `experiment.toml` holds what was used.
"""


class Setting(NamedTuple):
    key: str
    description: str
    choices: list[str]
    default: str | None
    example: str | None
    """These three are TOML."""


class Part(NamedTuple):
    name: str
    description: str
    settings: list[Setting]


def parts(model: type[BaseModel], name: str = "", description: str = "") -> Iterator[Part]:
    """Yield the model's own settings, and then those of each section in it."""
    settings = []
    sections: list[Part] = []
    for key, field in model.model_fields.items():
        path = f"{name}.{key}" if name else key
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            sections += parts(field.annotation, path, field.description or "")
        else:
            settings.append(_setting(key, path, field))
    yield Part(name, description, settings)
    yield from sections


def _setting(key: str, path: str, field: FieldInfo) -> Setting:
    default = to_jsonable_python(field.get_default(call_default_factory=True))
    kinds = [kind for kind in get_args(field.annotation) if kind is not NoneType]
    if len(kinds) == 1 and get_origin(kinds[0]) is Literal:
        kinds = list(get_args(kinds[0]))
    elif get_origin(field.annotation) is not Literal:
        kinds = []
    return Setting(
        key,
        field.description or "",
        [_toml(choice) for choice in kinds],
        None if default is None else _toml(_in_dbm(key, default)),
        _toml(_EXAMPLES[path]) if path in _EXAMPLES else None,
    )


def _in_dbm(key: str, value: Any) -> Any:
    """Show 0.19952623149688797 W as the 23 dBm that it was made from."""
    if key.endswith(("_w", "_w_per_hz")) and isinstance(value, float) and value > 0:
        dbm = round(10 * math.log10(value)) + 30
        if from_dbm(dbm) == value != float(f"{value:.6g}"):
            return f"{dbm} dBm{'/Hz' * key.endswith('_hz')}"
    return value


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = ", ".join(f"{_toml(key)} = {_toml(own)}" for key, own in value.items())
        return f"{{{pairs}}}"
    return json.dumps(value, ensure_ascii=False)


def template() -> str:
    def prose(text: str) -> list[str]:
        return [f"## {line}" for line in textwrap.wrap(text, 97, break_on_hyphens=False)]

    lines = []
    for part in parts(Experiment):
        if part.name:
            lines += ["", "", f"[{part.name}] ## {part.description}"]
        for key, description, choices, default, example in part.settings:
            if choices:
                description += f" One of {', '.join(choices)}."
            if default is not None:
                lines += ["", *prose(description), f"# {key} = {default}"]
            elif example is not None:
                lines += ["", *prose(description), f"# {key} = {example} ## not set by default"]
            else:
                lines += ["", *prose(f"{key} (not set by default): {description}")]
    return _TEMPLATE_HEAD + "\n".join(lines) + "\n"


def reference() -> str:
    lines = []
    for part in parts(Experiment):
        lines += ["", f"## `[{part.name}]`" if part.name else "## At the top of the file", ""]
        lines += [part.description, ""] if part.description else []
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        for key, description, choices, default, _ in part.settings:
            if choices:
                description += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
            meaning = description.replace("|", r"\|").replace("<", r"\<")
            lines.append(f"| `{key}` | {f'`{default}`' if default else 'not set'} | {meaning} |")
    return _REFERENCE_HEAD + "\n".join(lines) + "\n"


def _standard_bounds(schema: dict[str, Any]) -> dict[str, Any]:
    """On a quantity, which may be text, pydantic leaves bounds under its own names."""
    return {_BOUNDS.get(key, key): value for key, value in schema.items()}


def write_template(path: Path) -> Path:
    """Write a new experiment file, and return the path of the schema beside it."""
    if path.suffix.lower() != ".toml":
        raise InputError(f"{path} does not end in .toml. Name a file, such as experiment.toml.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(template())
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}. Name another file.") from None
    schema = json.loads(json.dumps(Experiment.model_json_schema()), object_hook=_standard_bounds)
    write_whole(path.with_name(SCHEMA), json.dumps(schema, indent=1) + "\n")
    return path.with_name(SCHEMA)


if __name__ == "__main__":
    sys.stdout.buffer.write(reference().encode())
