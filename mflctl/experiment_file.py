"""Reading an experiment from its file, flags and presets, and writing it down as resolved.

Later layers win: the scenario, the aggregator's and the policy's defaults, the file, the flags.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_args

import tomli_w
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from deploy.experiment import Experiment
from mfl_base.errors import InputError, unknown
from mfl_base.files import is_utf8, read_toml, write_whole
from mfl_base.plugins import plugin_file, spec_of
from mfl_base.settings import tidy_key, validated
from mflctl.scenarios import scenario_settings

Flat = dict[tuple[str, ...], Any]
"""Values by their path of keys."""

_NAMED_BY_A_STRING = ("task", "policy", "aggregator")
_FILE_KEYS = ("radio.trace", "deploy.inventory")
_PACKAGE_FILE = re.compile(r"(?!.*://).*\.(whl|tar\.gz)")
_UNSET = ("", "none", "null", "auto")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `--set` flags. A value is TOML where it can be, and text otherwise."""
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as section.key=value.")
        settings[key.strip()] = parse_value(text)
    return settings


def parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()


def load_experiment(
    path: Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Experiment:
    """`overrides` has dotted keys. A file's paths start at the file, the others' where we are."""
    if path and path.suffix.lower() in (".csv", ".tsv", ".npz"):
        raise InputError(f"{path} is no experiment file (.toml). Give data as --task {path}.")
    own = _layer(read_toml(path), f"{path}: ", path.parent) if path else {}
    own |= _layer(overrides or {}, "", Path())
    source = str(path) if path and not overrides else "Settings"
    presets = _layer(scenario_settings(own), "", Path())
    experiment = validated(Experiment, _nested(presets | own), source)
    from bs_server.aggregation import aggregator_class
    from bs_server.policies.registry import policy_class

    by_policy = _layer(policy_class(experiment.policy.name).defaults, "", Path())
    aggregator = (by_policy | own).get(("aggregator", "name"), experiment.aggregator.name)
    by_aggregator = _layer(aggregator_class(aggregator).defaults, "", Path())
    if not (by_policy or by_aggregator):
        return experiment
    return validated(Experiment, _nested(presets | by_aggregator | by_policy | own), source)


def save_experiment(experiment: Experiment, path: Path) -> None:
    settings = experiment.model_dump(mode="json", exclude_none=True)
    write_whole(path, "# Every setting of this run, as resolved.\n" + tomli_w.dumps(settings))


def setting_names() -> list[str]:
    return [".".join(keys) for keys in _fields()]


def _layer(given: Mapping[str, Any], source: str, base: Path) -> Flat:
    flat: Flat = {}
    for keys, value in _leaves(given, (), source):
        if keys in flat:
            raise InputError(f"{source}'{'.'.join(keys)}' is given twice; keep one.")
        flat[keys] = _resolved(keys, value, base)
    return flat


def _leaves(
    given: Mapping[str, Any], within: tuple[str, ...], source: str
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Walk nested tables and dotted keys alike. Below a setting, keys are the user's own."""
    for typed, value in given.items():
        keys = within
        for word in [typed] if within[:2] in _fields() else typed.split("."):
            own = keys[:1] in _fields() or keys[:2] in _fields()
            keys = (*keys, word if own else tidy_key(word))
        if not (keys[:1] in _fields() or keys[:2] in _fields() or keys in _sections()):
            raise InputError(source + _no_such_setting(keys))
        if isinstance(value, Mapping) and (value or keys in _sections()):
            yield from _leaves(value, keys, source)
        elif keys not in _sections():
            yield keys, value
        elif keys[0] in _NAMED_BY_A_STRING:
            yield (*keys, "name"), value
        else:
            example = next(each for each in _fields() if each[0] == keys[0])
            raise InputError(
                f"{source}'{keys[0]}' is a section. Set a key in it, such as {'.'.join(example)}."
            )


def _resolved(keys: tuple[str, ...], value: Any, base: Path) -> Any:
    name, field = ".".join(keys), _fields().get(keys)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    value = spec_of(value) if isinstance(value, type) else value

    def absolute(text: str | Path) -> str:
        path = os.path.abspath(base / Path(text).expanduser())  # noqa: PTH100 - keeps links
        if not is_utf8(path):
            raise InputError(
                f"{name}: the path {path} is not UTF-8, so the run's experiment.toml cannot hold "
                "it. Rename it, or give the full path of a link to it."
            )
        return path

    if name == "devices.profiles":
        from deploy.profile_files import shipped_names

        is_one = isinstance(value, str) and (base / value).exists()
        specs = value.split(",") if isinstance(value, str) and not is_one else value
        specs = [
            str(each).strip() for each in (specs if isinstance(specs, list | tuple) else [specs])
        ]
        return [
            each
            if each.lower() in shipped_names()
            else absolute(each)
            if (base / each).exists()
            else each
            for each in specs
        ]
    if name == "deploy.requirements" and isinstance(value, str | list | tuple):
        needs = value if isinstance(value, list | tuple) else [value]
        return [absolute(each) if _PACKAGE_FILE.fullmatch(str(each)) else each for each in needs]
    if not isinstance(value, str):
        return value
    if field and type(None) in get_args(field.annotation) and value.strip().lower() in _UNSET:
        return None
    if name in _FILE_KEYS or (keys[0] == "broker" and keys[-1].endswith("_file")):
        return absolute(value)
    if keys[1:] == ("name",) and keys[0] in _NAMED_BY_A_STRING:
        if file := plugin_file(value):
            return f"{absolute(file)}:{value.rpartition(':')[2]}"
        if Path(value).suffix and (":" not in value or (base / value).exists()):
            return absolute(value)
        return value if ":" in value else value.strip().lower()
    return value


def _nested(flat: Flat) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for keys, value in flat.items():
        table = nested
        for key in keys[:-1]:
            table[key] = table[key] if isinstance(table.get(key), dict) else {}
            table = table[key]
        table[keys[-1]] = value
    return nested


def _no_such_setting(keys: tuple[str, ...]) -> str:
    typed, dotted = ".".join(keys), [".".join(each) for each in _fields()]
    misplaced = [
        each for each in dotted if each.rpartition(".")[2] in (keys[-1], *_with_units(keys[-1]))
    ]
    beside = [each for each in dotted if each.startswith(f"{keys[0]}.")]
    if len(keys) == 1 and not misplaced:
        tops = {each[0] for each in _fields()}
        if difflib.get_close_matches(typed, tops, cutoff=0.7):
            return unknown("setting", typed, tops)
    nearest = [each for each in misplaced if each in beside] or misplaced
    nearest = nearest or difflib.get_close_matches(typed, beside or dotted, n=1, cutoff=0)
    return f"Unknown setting '{typed}'. Did you mean '{nearest[0]}'? `mflctl init` lists them all."


def _with_units(key: str) -> list[str]:
    return [f"{key}_{unit}" for unit in ("hz", "s", "w", "j", "m")]


@cache
def _sections() -> dict[tuple[str, ...], type[BaseModel]]:
    kinds = {name: field.annotation for name, field in Experiment.model_fields.items()}
    return {
        (name,): kind
        for name, kind in kinds.items()
        if isinstance(kind, type) and issubclass(kind, BaseModel)
    }


@cache
def _fields() -> dict[tuple[str, ...], FieldInfo]:
    fields: dict[tuple[str, ...], FieldInfo] = {}
    for name, field in Experiment.model_fields.items():
        if section := _sections().get((name,)):
            fields |= {(name, key): inner for key, inner in section.model_fields.items()}
        else:
            fields[name,] = field
    return fields
