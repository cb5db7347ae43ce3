"""The greedy paper's Figures 3 to 6. Its text gives orderings and no numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mfl_base.units import with_prefix
from mflctl.comparison.results import Comparison, Row
from mflctl.comparison.statistics import estimate, paired_difference
from mflctl.comparison.wording import plus_minus
from mflctl.experiment_file import load_experiment
from mflctl.report.curves import Curve
from mflctl.reproduction import figures
from mflctl.reproduction.choosing import Choice
from mflctl.reproduction.study import HOW_TO_READ, Page, Study, verdict
from mflctl.runs import Run

POLICIES = {
    "greedy": "greedy",
    "max-clients": "max-clients (benchmark 2)",
    "fedavg": "fedavg (benchmark 1)",
    "max-utility": "max-utility (not in the paper)",
}
"""With their names in tables and legends."""
ITERATED = "greedy, power by (17) in mW"
PAPER_WEIGHTS = 431_080
"""Of the paper's network on MNIST."""
PAPER_SAMPLES = 2500
"""The mean of a client."""


def reproduce(study: Study, choice: Choice, page: Page) -> None:
    settings: dict[str, Any] = {"scenario": "greedy-paper", "task.name": choice.task, "rounds": 50}
    if study.quick:
        settings |= {"rounds": 5, "task.model": "auto", "training.batch_size": 128}
    if not choice.is_papers:
        settings["task.model"] = "auto"
    settings |= _scaled({**settings, **study.settings}, choice)
    comparison = study.compare(choice.name, settings, policies=list(POLICIES))
    iterated = study.compare(
        f"{choice.name}-iteration-17",
        settings,
        policies=["greedy"],
        vary={"policy.power": ["iteration-17"]},
    )
    groups = {name: comparison.groups[policy] for policy, name in POLICIES.items()}
    groups[ITERATED] = iterated.runs
    page.add_text(f"Greedy selection on {choice.title}", choice.explanation, _setup(comparison))

    clients = comparison.runs[0].summary["clients"]
    plots: list[tuple[int, str, Callable[[Run], Curve], int]] = [
        (3, "Total utility (1,000 samples)", _utility, +1),
        (4, "Test loss", figures.recorded("loss"), -1),
        (5, "Test accuracy (%)", figures.recorded("accuracy", 100), +1),
        (6, "Energy per client, modelled (J)", figures.recorded("total_energy_j", 1 / clients), -1),
    ]
    rows: list[Row] = []
    for number, quantity, curve, better in plots:
        figure = figures.over_rounds(groups, {quantity: curve})
        page.add_figure(f"figure{number}-{choice.name}", f"Data: {choice.title}", figure)
        about = {"data": choice.title, "figure": number, "quantity": quantity}
        rows += [about | row for row in _at_the_end(groups, curve, better)]
    shown = [["figure", "policy", "ours", "greedy minus it", "greedy better?"]] + [
        [
            f"{row['figure']}: {row['quantity']}" if row["policy"] == "greedy" else "",
            row["policy"],
            plus_minus(row["ours"], row["ours_ci"]),
            plus_minus(row["gain"], row["gain_ci"], signed=True),
            row["greedy_is_better"] or "-",
        ]
        for row in rows
    ]
    page.add_table(f"final-{choice.name}", "The figures' last round", rows, shown)
    page.add_text(
        "Published: greedy beats benchmark 2, which beats benchmark 1, in utility, accuracy and",
        "energy; loss and accuracy draw level after 1,000 rounds. The paper's text has no numbers.",
    )


def _scaled(settings: dict[str, Any], choice: Choice) -> dict[str, Any]:
    """Keep the paper's selection problem under a network of another size.

    Its noise is one power, so a client's need of band is proportional to the upload. Scaling the
    band with it, and τ against it, leaves every choice, power and utility as it was. For other
    data, τ also follows the size of a shard.
    """
    from workloads.learner import Learner
    from workloads.prepare import prepare

    experiment = load_experiment(None, settings)
    prepared = prepare(experiment.task, experiment.data, experiment.clients, experiment.seed)
    layouts = Learner(prepared.blueprint, experiment.training).layouts
    share = sum(layout.size for layout in layouts.values()) / PAPER_WEIGHTS
    samples = np.mean([shard.samples for shard in prepared.shards])
    worth = 1.0 if choice.is_papers else float(samples) / PAPER_SAMPLES
    paper = load_experiment(None, {"scenario": "greedy-paper"})
    assert paper.radio.bandwidth_hz and paper.policy.cost_per_hz_w
    return {
        "radio.bandwidth_hz": paper.radio.bandwidth_hz * share,
        "policy.cost_per_hz_w": paper.policy.cost_per_hz_w * worth / share,
    }


def _setup(comparison: Comparison) -> str:
    experiment = comparison.runs[0].experiment
    band = with_prefix(experiment["radio"]["bandwidth_hz"], "Hz")
    network = (
        "The network is the paper's."
        if experiment["task"]["model"] == "greedy-paper"
        else "The network is not the paper's; the band follows its size."
    )
    return (
        f"Seeds {comparison.table[0]['planned']}, rounds {experiment['rounds']} (paper: over "
        f"1,000), band {band} (paper: 10 MHz).\n{network}\n{HOW_TO_READ}"
    )


def _utility(run: Run) -> Curve:
    """Sum S - τ·B·P over the grants. An upload that fails costs as much and brings no samples."""
    cost_per_hz_w = run.experiment["policy"]["cost_per_hz_w"]
    utility = np.zeros(len(run.rounds))
    for row in run.clients:
        brought = row["samples"] * (row["outcome"] == "ok")
        utility[row["round"] - 1] += brought - cost_per_hz_w * row["bandwidth_hz"] * row["power_w"]
    return np.arange(1.0, len(utility) + 1), utility.cumsum() / 1000


def _at_the_end(
    groups: Mapping[str, Sequence[Run]], curve: Callable[[Run], Curve], better: int
) -> list[Row]:
    finals = {
        policy: {run.summary["seed"]: float(y[-1]) for run in runs if len(y := curve(run)[1])}
        for policy, runs in groups.items()
    }
    rows = []
    for policy, values in finals.items():
        is_own = policy == "greedy"
        mean = estimate(list(values.values()))
        gain = paired_difference(finals["greedy"], {} if is_own else values)
        judged = None if is_own else verdict(gain.mean and better * gain.mean, gain.ci)
        rows.append(
            {"policy": policy, "ours": mean.mean, "ours_ci": mean.ci}
            | {"gain": gain.mean, "gain_ci": gain.ci, "greedy_is_better": judged}
        )
    return rows
