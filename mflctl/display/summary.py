"""The table that ends a run: plain text, 80 columns wide."""

import sys
import textwrap
from collections.abc import Sequence

from bs_server.records import ClientTotals
from mfl_base.units import with_prefix
from mflctl.display.facts import energy_j, facts
from mflctl.display.text import aligned, printable, shortened
from mflctl.runs import Run

_WIDTH = 80
_MARGIN = 10
_MOST_CLIENTS = 20
_SHOWN_OF_MANY = 8


def print_summary(run: Run) -> None:
    topics = facts(run.summary)
    warning = _topic("Warning", topics.pop("Warning", []))
    lines = [line for topic, sentences in topics.items() for line in _topic(topic, sentences)]
    if run.summary["rounds"] and run.summary["per_client"]:
        lines += ["", *_client_table(run.summary["per_client"])]
    lines += ["", *warning, f"{'Folder':<{_MARGIN}}{printable(str(run.folder))}"]
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "replace").decode(encoding))


def _topic(topic: str, sentences: list[str]) -> list[str]:
    lines = [
        line
        for sentence in sentences
        for line in textwrap.wrap(
            printable(sentence), _WIDTH - _MARGIN, break_long_words=False, break_on_hyphens=False
        )
    ]
    return [f"{'' if index else topic:<{_MARGIN}}{line}" for index, line in enumerate(lines)]


def _client_table(clients: list[ClientTotals]) -> list[str]:
    shown, footnote = clients, []
    if len(clients) > _MOST_CLIENTS:
        ranked = sorted(clients, key=lambda client: (_missed(client), energy_j(client)))
        shown = ranked[: -_SHOWN_OF_MANY - 1 : -1]
        heard = sum(client["ok"] > 0 for client in clients)
        footnote = [
            f"Shown: the {len(shown)} with most missed uploads, then most energy. "
            "summary.json has all.",
            f"{heard:,} of {len(clients):,} clients had an update accepted.",
        ]
    header = ["client", "modalities", "samples", "ok", "late", "lost", "rejected", "energy"]
    rows = [_row(client["client"], "+".join(client["modalities"]), [client]) for client in shown]
    total = _row(f"all {len(clients):,}", "", clients)
    *lines, last = aligned([header, *rows, total], "<<>>>>>>")
    rule = "-" * len(lines[0])
    return [lines[0], rule, *lines[1:], rule, last, *footnote]


def _missed(client: ClientTotals) -> int:
    return client["late"] + client["lost"] + client["rejected"]


def _row(name: str, modalities: str, clients: Sequence[ClientTotals]) -> list[str]:
    counts = [
        sum(client[key] for client in clients)
        for key in ("samples", "ok", "late", "lost", "rejected")
    ]
    energy = with_prefix(sum(map(energy_j, clients)), "J")
    return [shortened(name, 14), shortened(modalities, 18), *map(str, counts), energy]
