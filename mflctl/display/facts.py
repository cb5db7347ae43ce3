"""A run's results in words, the same in the terminal and in the report."""

from collections import Counter

from bs_server.records import ClientTotals, MeterTotals, Summary, Trust
from mfl_base.units import with_prefix
from mflctl.display.text import counted, duration, percent

_COVERS = {"processor": "the processor", "board": "the whole board"}
_MOST_METERS = 8


def is_virtual(summary: Summary) -> bool:
    return summary["backend"].startswith("simulat")


def clock(summary: Summary) -> str:
    return "virtual" if is_virtual(summary) else "wall-clock"


def energy_j(client: ClientTotals) -> float:
    return client["compute_j"] + client["radio_j"] + (client["idle_j"] or 0.0)


def facts(summary: Summary) -> dict[str, list[str]]:
    """Return lines by topic, without the topics of which the run knows nothing."""
    topics = {"Run": _status(summary), "Radio": _radio(summary)}
    if summary["rounds"]:
        topics |= {
            "Accuracy": _accuracy(summary),
            "Latency": _latency(summary),
            "Energy": _energy(summary),
        }
    topics["Meters"] = [_meter(meter) for meter in summary["meters"][:_MOST_METERS]]
    if (more := len(summary["meters"]) - _MOST_METERS) > 0:
        topics["Meters"].append(f"and {more} more, in summary.json")
    if trust := summary["trust"]:
        topics["Trust"] = _trust(trust)
    topics["Warning"] = [_saturation(trust)] if trust and trust["saturated"] else []
    if summary["rounds"] and not any(client["ok"] for client in summary["per_client"]):
        topics["Warning"].append(
            "No update was accepted, so the model is untrained. See the clients' outcomes, or if "
            "nobody was scheduled, raise the deadline, the band or the energy limits."
        )
    return {topic: lines for topic, lines in topics.items() if lines}


def _status(summary: Summary) -> list[str]:
    status = "still running" if summary["status"] == "running" else summary["status"]
    lines = (summary["reason"] or "").strip().splitlines()
    ends = [lines[0], "...", lines[-1]] if len(lines) > 2 else lines  # Of a traceback.
    reason = f": {' '.join(ends)}" if ends else ""
    broker = f", broker {summary['broker']}" if summary["broker"] else ""
    return [
        f"{status} after {counted(summary['rounds'], 'round')}{reason}",
        f"policy {summary['policy']}, task {summary['task']}, seed {summary['seed']}",
        f"{counted(summary['clients'], 'client')}, backend {summary['backend']}{broker}",
    ]


def _radio(summary: Summary) -> list[str]:
    if summary["bandwidth_hz"] is None:
        return []
    deadline_s = summary["deadline_s"]
    deadline = "no deadline" if deadline_s is None else f"deadline {duration(deadline_s)}"
    return [f"band {with_prefix(summary['bandwidth_hz'], 'Hz')}, {deadline}"]


def _accuracy(summary: Summary) -> list[str]:
    known = {name: value for name, value in summary["accuracy"].items() if value is not None}
    fused = [f"{percent(known.pop('fused'))} fused"] if "fused" in known else []
    alone = ", ".join(f"{percent(value)} {name}" for name, value in known.items())
    return fused + ([f"{alone} (each modality alone)"] if known else [])


def _latency(summary: Summary) -> list[str]:
    median_s, slow_s = summary["round_s"].get("p50"), summary["round_s"].get("p95")
    whole = f"{duration(summary['wall_s'])} of real time from start to end"
    if summary["launch_s"] is not None and not is_virtual(summary):
        whole = f"{whole}; first round done at {duration(summary['launch_s'])}"
    return [
        f"{duration(summary['elapsed_s'])} over all rounds, in {clock(summary)} time",
        f"a round: median {duration(median_s)}, 95th percentile {duration(slow_s)}",
        *([] if summary["status"] == "running" else [whole]),
    ]


def _energy(summary: Summary) -> list[str]:
    if summary["energy_j"] is None:
        return []
    parts = summary["energy_parts_j"]
    kinds = Counter(
        (client["energy_source"], client["energy_covers"]) for client in summary["per_client"]
    )
    computing = "; ".join(
        f"{'partly measured' if source == 'mixed' else source} for {_COVERS[covers]}"
        + (f" on {counted(count, 'client')}" if len(kinds) > 1 else "")
        for (source, covers), count in kinds.most_common()
    )
    source, budget_j = summary["energy_source"], summary["budget_j"]
    budget = [f"budget {with_prefix(budget_j, 'J')} a client and round"] if budget_j else []
    radio_j, idle_j = parts.get("radio"), parts.get("idle")
    radio = "not counted" if radio_j is None else f"{with_prefix(radio_j, 'J')}, modelled"
    idle = "not counted" if idle_j is None else with_prefix(idle_j, "J")
    return [
        f"{with_prefix(summary['energy_j'], 'J')} over all clients, "
        + {"measured": "computing measured", "mixed": "partly measured"}.get(source, source),
        f"computing {with_prefix(parts.get('compute'), 'J')}, {computing}",
        f"radio {radio}; idle {idle}",
        *budget,
    ]


def _meter(meter: MeterTotals) -> str:
    clients = meter["clients"]
    behind = clients[0] if len(clients) == 1 else f"shared by {len(clients)} clients"
    above_j = meter["above_idle_j"]
    above = "" if above_j is None else f", {with_prefix(above_j, 'J')} above idle"
    return (
        f"{meter['kind']} ({behind}, {_COVERS[meter['covers']]}): "
        f"{with_prefix(meter['total_j'], 'J')} in {duration(meter['window_s'])}{above}"
    )


def _trust(trust: Trust) -> list[str]:
    sentences = [
        (trust["latency_error"], "predicted latency was off by {} (median)"),
        (trust["achieved_rate"], "uploads reached {} of their granted rate (median)"),
        (trust["host_cpu_load"], "the host's CPU load was {}"),
        (trust["core_wait"], "clients lost {} of their computing time waiting for a core"),
    ]
    return [words.format(percent(value)) for value, words in sentences if value is not None]


def _saturation(trust: Trust) -> str:
    figures = [(trust["host_cpu_load"], "CPU load"), (trust["core_wait"], "waiting for a core")]
    much = ", ".join(f"{words} {percent(value)}" for value, words in figures if value is not None)
    return (
        f"The host was saturated ({much}), so these times reflect the host as well as the "
        "emulated devices. Use fewer clients or more cores, or stop other work."
    )
