"""`mflctl doctor`: from the user's flags to findings, and how they are shown."""

import json
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

from deploy.broker.settings import BrokerSettings
from deploy.doctor.examination import examine_boards, examine_here
from deploy.doctor.findings import Finding
from deploy.ssh.inventory import load_inventory
from mfl_base.errors import InputError
from mflctl.display.text import counted, printable
from mflctl.meter_options import meter_settings

Findings = dict[str, list[Finding]]
"""By machine."""


def examine(file: Path | None, settings: dict[str, Any], meter: str) -> Findings:
    of_meter, settings = meter_settings(meter, settings)
    broker, inventory, requirements = BrokerSettings(), None, []
    if file or settings:  # a board that only joins may lack what reading these takes
        from mflctl.experiment_file import load_experiment

        experiment = load_experiment(file, settings)
        broker, inventory = experiment.broker, experiment.deploy.inventory
        requirements = experiment.deploy.requirements
    if inventory is None:
        return {"this machine": examine_here(of_meter, broker)}
    if of_meter.kind != "auto":
        raise InputError("--meter is for this machine. A board's meter stands in the inventory.")
    return examine_boards(load_inventory(Path(inventory)), broker, requirements)


def count(findings: Findings, level: str) -> int:
    return sum(finding.level == level for own in findings.values() for finding in own)


def as_json_text(findings: Findings) -> str:
    machines = {name: [asdict(finding) for finding in own] for name, own in findings.items()}
    return json.dumps({"ok": not count(findings, "problem"), "machines": machines})


def described(findings: Findings) -> str:
    lines = []
    for name, own in findings.items():
        lines.append(name)
        for finding in own:
            level = finding.level.upper() if finding.level == "problem" else finding.level
            lines += _wrapped(f"  {level:<8} {finding.check:<9}", finding.text)
            lines += _wrapped(" " * 20, f"Fix: {finding.fix}") if finding.fix else []
    totals = (counted(count(findings, level), level) for level in ("problem", "warning"))
    return "\n".join([*lines, "", f"{', '.join(totals)}."])


def _wrapped(head: str, text: str) -> list[str]:
    indent = " " * len(head)
    wrapper = textwrap.TextWrapper(
        100, head, indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.wrap(printable(text))
