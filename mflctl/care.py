"""Looking after runs from another terminal: `status`, `logs` and `down`."""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any

from bs_server import records
from bs_server.recording.summary_file import amend_summary, read_summary
from deploy.backend import BUILT_IN, backend_class, clear_away, lasting_backend
from deploy.site import Site
from mfl_base.errors import InputError, RunError, unknown
from mflctl import run_folder
from mflctl.display.text import aligned, percent, printable
from mflctl.runs import load_run

_STOP_TIMEOUT_S = 40.0
_MOST_PARTS_SHOWN = 40


def print_status(folder: Path | None, *, as_json: bool) -> None:
    folders = [folder] if folder else [site.folder for site in Site.all()] or _latest()
    statuses = [_status(each) for each in folders]
    if as_json:
        print(json.dumps(statuses[0] if folder else {"runs": statuses}))
        return
    if not statuses:
        print("No run is going, and there is none under runs/.")
    for status in statuses:
        print(printable(f"{status['folder']}: {status['status']}"))
        if "rounds" in status:
            print(
                f"  round {status['rounds']} of {status['planned_rounds']}, "
                f"accuracy {percent(status['accuracy']['fused'])}, "
                + printable(f"{status['policy']} on {status['backend']}")
            )
        for text in filter(None, map(status.get, ("reason", "advice"))):
            print("  " + printable(text.strip().splitlines()[-1]))
        parts = list(status["parts"].items())
        for line in aligned(parts[:_MOST_PARTS_SHOWN], "<<") if parts else ():
            print(f"  {line}")
        if len(parts) > _MOST_PARTS_SHOWN:
            print(f"  and {len(parts) - _MOST_PARTS_SHOWN} more; --json lists them")


def print_logs(folder: Path | None, name: str | None, *, follow: bool) -> None:
    if folder and name is None and not folder.exists() and len(folder.parts) == 1:
        folder, name = None, str(folder)
    known = [folder] if folder else [site.folder for site in Site.all()][-1:] or _latest()
    if not known:
        raise InputError("No run is going, and there is none under runs/. Name a run's folder.")
    folder, offsets = load_run(known[0]).folder, dict[Path, int]()
    _refresh(folder)
    logs = {path.stem: path for path in sorted((folder / records.LOGS).glob("*.log"))}
    if name and name not in logs:
        raise InputError(unknown("log", name, logs))
    if not logs:
        print(f"{folder} has no logs.", file=sys.stderr)
    while True:
        going = follow and _is_going(folder)
        for path in [logs[name]] if name else sorted((folder / records.LOGS).glob("*.log")):
            with path.open("rb") as file:
                file.seek(offsets.get(path, 0))
                for line in file:
                    text = printable(line.decode(errors="replace").rstrip())
                    print(text if name else f"{path.stem} | {text}")
                offsets[path] = file.tell()
        if not going:
            return
        sys.stdout.flush()
        time.sleep(0.5)
        _refresh(folder)


def take_down(folder: Path | None, *, everything: bool) -> None:
    sites = Site.all(folder)
    if folder and not sites:
        _mark_ended(load_run(folder).folder)
    if len({site.folder for site in sites}) > 1 and not everything:
        folders = "".join(f"\n  {site.folder}" for site in sites)
        raise InputError(f"Several runs are up. Name one, or pass --all:{folders}")
    if not sites:
        print("Nothing is running.")
    for site in sites:
        with contextlib.suppress(FileNotFoundError):  # it has just ended
            site.ask_to_stop()
        give_up_s = time.monotonic() + _STOP_TIMEOUT_S
        while site.supervised and site.state_folder.exists() and time.monotonic() < give_up_s:
            time.sleep(0.05)
        if site.state_folder.exists():
            clear_away(site)
            _mark_ended(site.folder)
        print(printable(f"Stopped {site.folder}"))


def _mark_ended(folder: Path) -> None:
    (folder / records.LIVE).unlink(missing_ok=True)
    if (folder / records.SUMMARY).exists() and read_summary(folder)["status"] == "running":
        amend_summary(folder, status="interrupted")


def _refresh(folder: Path) -> bool:
    """Fetch a run that has outlived its command, and say whether there may still be one."""
    for site in Site.all(folder):
        if not site.supervised and (backend := lasting_backend(site)):
            try:
                return backend.fetch()
            except RunError as error:
                print(printable(f"This is what was last fetched. {error}"), file=sys.stderr)
                return True
    return False


def _is_going(folder: Path) -> bool:
    return any(
        site.supervised or (lasting_backend(site) and read_summary(folder)["status"] == "running")
        for site in Site.all(folder)
    )


def _status(folder: Path) -> dict[str, Any]:
    lasts = _refresh(folder)
    sites, parts = Site.all(folder), dict[str, str]()
    for site in sites:
        parts |= backend_class(site.backend)(site).parts() if site.backend in BUILT_IN else {}
    status: dict[str, Any] = {"folder": str(folder), "parts": parts}
    supervised = any(site.supervised for site in sites)
    if sites and not (folder / records.SUMMARY).exists():
        return status | {
            "status": "starting" if supervised else "left over; `mflctl down` clears it"
        }
    run = load_run(folder)
    status |= {**run.summary, "planned_rounds": run.experiment["rounds"]}
    if lasts:
        status["advice"] = "Its parts are still up. `mflctl resume` follows; `mflctl down` removes."
    elif status["status"] == "running" and not supervised:
        reason = "The command that started it is gone. `mflctl resume` goes on; `mflctl down` ends."
        status |= {"status": "interrupted", "reason": reason}
    return status


def _latest() -> list[Path]:
    summaries = run_folder.DEFAULT_PARENT.glob(f"*/{records.SUMMARY}")
    return [path.parent for path in sorted(summaries, key=lambda path: path.stat().st_mtime)[-1:]]
