"""`mflctl doctor`: from the user's flags to findings, and how they are shown."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from deploy.broker.settings import BrokerSettings
from deploy.doctor.examination import examine_boards, examine_here
from deploy.doctor.findings import Finding
from deploy.ssh.inventory import load_inventory
from mflctl.display.text import counted, printable
from mflctl.meter_options import check_unset, meter_settings

_HERE = "this machine"
Findings = dict[str, list[Finding]]
"""By machine."""


def examine(file: Path | None, settings: dict[str, Any], meter: str) -> Findings:
    of_meter, settings = meter_settings(meter, settings)
    if not (file or settings):  # a device that only joins lacks what reading an experiment takes
        return {_HERE: examine_here(of_meter, BrokerSettings())}
    from mflctl.experiment_file import load_experiment

    experiment = load_experiment(file, settings)
    if experiment.deploy.inventory is None:
        return {_HERE: examine_here(of_meter, experiment.broker)}
    check_unset(of_meter)
    return examine_boards(load_inventory(Path(experiment.deploy.inventory)), experiment)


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
            lines.append(f"  {level:<8} {finding.check:<9}{finding.text}")
            lines += [f"{'':20}Fix: {finding.fix}"] if finding.fix else []
    totals = (counted(count(findings, level), level) for level in ("problem", "warning"))
    return "\n".join([*map(printable, lines), "", f"{', '.join(totals)}."])
