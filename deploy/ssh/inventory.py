"""The inventory: a TOML or CSV file that lists the user's devices."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from deploy.profile_files import estimate_for, load_profiles, shipped_names
from edge_client.meters.finding import meter_class
from edge_client.meters.settings import MeterSettings
from edge_client.plan import Device
from mfl_base.errors import InputError
from mfl_base.files import read_toml
from mfl_base.plugins import plugin_file
from mfl_base.settings import Section, tidy_key, validated
from protocol.topics import checked_name

MOST_DEVICES = 1000
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_LOG_NAMES = ("station", "broker", "host")
_FOR_PEOPLE = re.compile("(note|remark|comment)s?|description|location|owner")
_HOST = r"\w[\w.:%+-]*"
_DESTINATION = re.compile(
    r"(\w[\w.@+-]*@)?(\w[\w.%+/-]*|[\da-f]*:[\da-f]*:[\w.:%-]*)"
    r"|ssh://(\w[\w.%@+-]*@)?(\w[\w.+-]*|\[[\w.:%]+\])(:\d+)?/?",
    re.IGNORECASE,
)


class Entry(Section):
    name: str = Field(description="What the run's files call this device.")
    ssh: str | None = Field(default=None, description="Its ssh destination; unset, it joins.")
    ssh_config: str | None = Field(default=None, description="A file in place of ~/.ssh/config.")
    python: str | None = Field(default=None, description="Its Python, if not the one on its PATH.")
    install: bool = Field(default=True, description="False takes that Python's packages as is.")
    meter: MeterSettings = Field(default_factory=MeterSettings, description="Its energy meter.")
    profile: str | None = Field(default=None, description="Its power where it has no meter.")
    data: str | None = Field(default=None, description="A file on it, in place of a shard.")
    station: str | None = Field(
        default=None, pattern=rf"^{_HOST}$", description="The address at which it finds us."
    )
    notes: str | None = Field(default=None, description="For your own use.")

    @field_validator("name", "ssh", "ssh_config", "python", "profile", "data", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        if isinstance(given, str):
            return given.strip() or None
        return str(given) if type(given) is int else given

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if checked_name(self.name).lower() in _LOG_NAMES:
            raise ValueError(f"the name '{self.name}' is taken by a part of the run; change it")
        if self.ssh is not None and not _DESTINATION.fullmatch(self.ssh):
            raise ValueError(
                "write ssh as an alias, user@host or ssh://user@host:port, and nothing else. "
                "Options go in ~/.ssh/config, or in a file that ssh_config names"
            )
        return self

    def device(self, model: str = "") -> Device:
        """`model` is the board's own word for what it is, which picks an estimate of its power."""
        profiles = load_profiles([self.profile]) if self.profile else [estimate_for(model)]
        own = [each for each in profiles if len(profiles) == 1 or each.name == self.name]
        if not own:
            raise InputError(f"{self.profile} holds no profile of {self.name}. Name one file.")
        return Device(name=self.name, profile=own[0], meter=self.meter, data=self.data)


def load_inventory(path: Path) -> list[Entry]:
    """Paths on this machine start at the inventory; `data` and `python` are the device's."""
    rows = _table_rows(path) if path.suffix.lower() in _TABLE_SUFFIXES else _toml_rows(path)
    if len(rows) > MOST_DEVICES:
        raise InputError(f"{path} lists {len(rows):,} devices; the limit is {MOST_DEVICES:,}.")
    entries: dict[str, Entry] = {}
    for place, row in rows.items():
        entry = validated(Entry, row, f"{path}, {place}")
        if entry.name.lower() in entries:
            raise InputError(f"{path}, {place}: two devices are called '{entry.name}'. Rename one.")
        try:
            entries[entry.name.lower()] = _resolved(entry, path.absolute().parent)
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from None
    if len({entry.station for entry in entries.values()} - {None}) > 1:
        raise InputError(f"{path} gives several addresses as station. The broker listens on one.")
    return list(entries.values())


def _toml_rows(path: Path) -> dict[str, dict[str, Any]]:
    """Keys above the first device hold for all of them."""
    shared, devices = {}, []
    for key, value in read_toml(path).items():
        if tidy_key(key) in ("device", "devices"):
            devices += value if isinstance(value, list) else [value]
        else:
            shared[key] = value
    if not devices or not all(isinstance(each, dict) for each in devices):
        raise InputError(f'{path} lists no device. Begin each with [[device]], then name = "...".')
    return {
        f"device {number}": {
            key: value for key, value in shared.items() if tidy_key(key) not in map(tidy_key, own)
        }
        | own
        for number, own in enumerate(devices, 1)
    }


def _table_rows(path: Path) -> dict[str, dict[str, Any]]:
    """A meter's settings are the columns `meter.shunt_ohms` and so on."""
    from mfl_base.tables import read_table

    table = read_table(path, ["name", "ssh"], max_bytes=2**22, fix="Add one above the devices.")
    rows: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for key in (key for key in table.header if not _FOR_PEOPLE.fullmatch(key)):
        of_meter = re.fullmatch(r"meter(?:[._](.+))?", key)
        cells = table.text(key)
        values = table.numbers(key).tolist() if key.endswith("_ohms") else cells
        for row, cell, value in zip(rows, cells, values, strict=True):
            if not cell or value != value:
                continue
            if of_meter:
                row.setdefault("meter", {})[of_meter[1] or "name"] = value
            else:
                row[key] = value
    if "ssh" not in rows[-1] and re.fullmatch("(?i)totals?|sum", rows[-1].get("name", "")):
        raise table.error(len(rows) - 1, "name", "this looks like a row of totals. Remove it.")
    return {f"line {line}": row for line, row in zip(table.lines, rows, strict=True)}


def _resolved(entry: Entry, base: Path) -> Entry:
    changes: dict[str, Any] = {}
    if entry.ssh_config:
        config = base / Path(entry.ssh_config).expanduser()
        if not config.is_file():
            raise InputError(f"ssh_config: there is no file {config}.")
        changes["ssh_config"] = str(config)
    if entry.profile and entry.profile.lower() not in shipped_names():
        file = base / Path(entry.profile).expanduser()
        changes["profile"] = str(file) if file.exists() else entry.profile
    if code := plugin_file(entry.meter.name):
        name = f"{base / code.expanduser()}:{entry.meter.name.rpartition(':')[2]}"
        changes["meter"] = entry.meter.model_copy(update={"name": name})
        if not (base / code.expanduser()).is_file():
            raise InputError(f"meter: there is no file {base / code}.")
    elif ":" not in entry.meter.name and entry.meter.kind not in ("auto", "none"):
        meter_class(entry.meter.name)  # Code of the user's may import what only the board has.
    entry = entry.model_copy(update=changes)
    entry.device()
    return entry
