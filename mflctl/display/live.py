"""The live view. Lines are laid out by hand: a rich table takes ten times as long to draw."""

import math
from collections import Counter

from rich.console import Console
from rich.live import Live
from rich.text import Text

from bs_server.records import LiveClient
from mfl_base.units import with_prefix
from mflctl.display.progress import Progress
from mflctl.display.text import aligned, shortened

# In the order in which clients get the rows of a window that is too small for all.
_STYLES = {
    "rejected": "red",
    "lost": "red",
    "late": "yellow",
    "uploading": "cyan",
    "working": "cyan",
    "ok": "green",
    "idle": "",
    "absent": "dim",
}
_RANK = {state: rank for rank, state in enumerate(_STYLES)}
_MOST_ROWS = 40
_LINES_BESIDE_ROWS = 5


class LiveView:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._shown: list[tuple[str, str]] = []

    def tell(self, line: str) -> None:
        self._console.print(Text(line))

    def draw(self, progress: Progress, now_s: float) -> None:
        if progress.live is None and progress.last is None:
            return
        lines = frame(progress, *self._console.size)
        if lines != self._shown:
            self._shown = lines
            self._live.start()
            text = Text("\n", no_wrap=True, overflow="crop").join(Text(*line) for line in lines)
            self._live.update(text, refresh=True)

    def close(self) -> None:
        self._live.stop()


def frame(progress: Progress, width: int, height: int) -> list[tuple[str, str]]:
    """Return the lines for a window of this size, each with its style."""
    phrases = progress.phrases()
    while len(phrases) > 1 and len(", ".join(phrases)) > width:
        phrases.pop()
    lines = [(", ".join(phrases), "bold")]
    if live := progress.live:
        length = min(width, 72)
        filled = min(length, length * progress.done // max(live["rounds"], 1))
        lines.append(("#" * filled + "." * (length - filled), "dim"))
        room = min(height - _LINES_BESIDE_ROWS, _MOST_ROWS)
        lines += _client_lines(live["clients"], max(room, 0), width)
    return lines[: max(height - 1, 1)]


def _client_lines(clients: list[LiveClient], room: int, width: int) -> list[tuple[str, str]]:
    by_interest = sorted(range(len(clients)), key=lambda index: _RANK[clients[index]["state"]])
    shown = [clients[index] for index in sorted(by_interest[:room])]
    lines: list[tuple[str, str]] = []
    if shown:
        # The header's padding keeps the columns still while their contents change.
        header = ["client", "state    ", "   channel", "    grant", "  energy"]
        cells = [_cells(client, min(max(width - 44, 6), 28)) for client in shown]
        styles = ["underline", *(_STYLES[client["state"]] for client in shown)]
        lines += zip(aligned([header, *cells], "<<>>>"), styles, strict=True)
    if len(shown) < len(clients):
        counts = Counter[str](client["state"] for client in clients)
        states = ", ".join(f"{counts[state]} {state}" for state in _STYLES if counts[state])
        lines.append((f"All {len(clients):,}: {states}", "bold"))
    return lines


def _cells(client: LiveClient, name_width: int) -> list[str]:
    gain = client["gain"]
    return [
        shortened(client["client"], name_width),
        client["state"],
        f"{10 * math.log10(gain):.1f} dB" if gain else "-",
        with_prefix(client["bandwidth_hz"], "Hz"),
        with_prefix(client["energy_j"], "J"),
    ]
