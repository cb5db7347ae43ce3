"""What a machine's facts mean for a client on it."""

import signal
from dataclasses import dataclass
from typing import Literal, Self

from deploy.ssh.agent import Facts
from mfl_base.errors import RunError

_MB = 10**6
_LEAST_MEMORY_BYTES, _AMPLE_MEMORY_BYTES = 250 * _MB, 500 * _MB
_INSTALL_BYTES, _RUN_BYTES = 1000 * _MB, 20 * _MB
_LEAST_GLIBC = (2, 28)
_CLOCK_SLACK_S = 60.0
_OWN_BUILD = "then give its Python as `python` in the inventory, with `install = false`."
_NEW_SYSTEM = "Write a 64-bit system to its card, such as Raspberry Pi OS Lite (64-bit)."


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "problem"]
    """A problem keeps a run from working; a warning may spoil or limit its numbers."""
    text: str
    fix: str | None = None

    def __str__(self) -> str:
        return f"{self.text} {self.fix}" if self.fix else self.text


class BoardError(RunError):
    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding

    @classmethod
    def of(cls, check: str, cause: str, fix: str) -> Self:
        return cls(Finding(check, "problem", cause, fix))


def old_python(version: str | None, bits: int) -> Finding:
    found = f"It has {version}" if version else "No Python was found on it"
    text = f"{found}, and a client needs 3.11 or newer."
    if bits == 32:
        return Finding("python", "problem", f"{text} Its system is 32-bit, too.", _NEW_SYSTEM)
    fix = "Install one (`sudo apt install python3.11`), or give its path as `python`."
    return Finding("python", "problem", text, fix)


def full_disk(detail: str) -> Finding:
    fix = "Make room; mflctl's own files there are in ~/.cache/mflctl, which may be deleted."
    return Finding("disk", "problem", f"Its disk is full. {detail}", fix)


def of_facts(facts: Facts, *, install: bool) -> list[Finding]:
    """`install` says that torch is to come from its official wheel."""
    return [_system(facts, install), _memory(facts), _disk(facts, install)]


def _system(facts: Facts, install: bool) -> Finding:
    system, machine, glibc = facts["system"], facts["machine"], facts["glibc"]
    if facts["bits"] == 32:
        text = "Its system is 32-bit, and torch has no build for that."
        return Finding("system", "problem" if install else "warning", text, _NEW_SYSTEM)
    recent = bool(glibc) and tuple(map(int, glibc.split(".")[:2])) >= _LEAST_GLIBC
    if install and not (system == "Linux" and machine in ("aarch64", "x86_64") and recent):
        text = (
            "Installing torch needs Linux on aarch64 or x86_64 with glibc 2.28 or newer; this is "
            f"{system} on {machine} with {f'glibc {glibc}' if glibc else 'no glibc'}."
        )
        return Finding(
            "system", "problem", text, f"Upgrade it, or build torch there and {_OWN_BUILD}"
        )
    python = ".".join(map(str, facts["python"]))
    return Finding("system", "ok", f"{facts['model'] or system}, {machine}, Python {python}.")


def _memory(facts: Facts) -> Finding:
    available = facts["memory_bytes"]
    text = "Unknown." if available is None else f"{available / _MB:,.0f} MB is available."
    if available is None or available >= _AMPLE_MEMORY_BYTES:
        return Finding("memory", "ok", text)
    text += " That is little memory for torch, and swapping would pass for slow training."
    fix = "Stop the desktop and other programs, or take a board with 1 GB or more."
    return Finding("memory", "problem" if available < _LEAST_MEMORY_BYTES else "warning", text, fix)


def _disk(facts: Facts, install: bool) -> Finding:
    needed = _INSTALL_BYTES if install and not facts["has_torch"] else _RUN_BYTES
    text = f"{facts['free_bytes'] / _MB:,.0f} MB is free for {facts['folder']}"
    if facts["free_bytes"] < needed:
        return full_disk(f"{text}, and {needed / _MB:,.0f} MB is needed.")
    return Finding("disk", "ok", f"{text}.")


def of_clock(ahead_s: float, reference: str) -> Finding:
    if abs(ahead_s) <= _CLOCK_SLACK_S:
        return Finding("clock", "ok", "Nothing is amiss.")
    minutes = abs(ahead_s) / 60
    amount = f"{minutes:,.0f} min" if minutes < 2880 else f"{minutes / 1440:,.0f} days"
    text = (
        f"It is {amount} {'ahead of' if ahead_s > 0 else 'behind'} {reference}. Measured durations "
        "stay right, but the times in its log do not, and a broker of your own may be refused."
    )
    return Finding("clock", "warning", text, "Run `sudo timedatectl set-ntp true`, or set it.")


def of_death(check: str, what: str, status: int, lines: list[str]) -> Finding:
    """Explain a process that ended badly, from its exit status and its last lines."""
    if status == -signal.SIGILL:
        text = f"{what} died of an illegal instruction: this build of torch does not fit its CPU."
        return Finding(check, "problem", text, f"Install a build for this CPU, {_OWN_BUILD}")
    if status == -signal.SIGKILL:
        text = f"{what} was killed, which usually means too little memory."
        return Finding(check, "problem", text, "Stop other programs, or take a smaller model.")
    last = next((line.strip().rstrip(".") for line in reversed(lines) if line.strip()), "no word")
    how = f"died of signal {-status}" if status < 0 else "failed"
    fix = "If its files are damaged, delete ~/.cache/mflctl there to have it set up anew."
    if "No module named" in last:
        fix = "Add the package to deploy.requirements, or install it where you keep the packages."
    return Finding(check, "problem", f"{what} {how}: {last}.", fix)
