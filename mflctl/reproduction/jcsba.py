"""The JCSBA paper's Table 3, Figures 4 to 6 and solver runtime."""

import functools
import statistics
from typing import Any

from mfl_base.units import with_prefix
from mflctl.comparison.results import Comparison, Row
from mflctl.comparison.statistics import BySeed, estimate, paired_difference
from mflctl.comparison.wording import means, title, worded
from mflctl.report.curves import accuracy_curve
from mflctl.reproduction import figures
from mflctl.reproduction.choosing import CREMA_D, IEMOCAP, Choice
from mflctl.reproduction.study import HOW_TO_READ, Page, Study, verdict

TABLE_3 = ("random", "round-robin", "selection", "dropout", "jcsba")
PUBLISHED = {
    CREMA_D: {
        "fused": (61.93, 61.37, 64.33, 62.65, 65.99),
        "image": (50.89, 50.95, 51.03, 52.33, 53.68),
        "audio": (42.26, 42.04, 42.47, 43.37, 43.90),
    },
    IEMOCAP: {
        "fused": (49.66, 49.89, 50.97, 50.81, 52.32),
        "text": (45.38, 45.66, 46.03, 46.88, 47.69),
        "audio": (36.96, 37.05, 37.01, 37.86, 38.26),
    },
}
"""Percent, in the order of `TABLE_3`."""
PUBLISHED_SOLVE_S = {"jcsba": None, "jcsba-immune": 0.008, "simulated annealing": 0.097}
POLICIES = ("jcsba", *TABLE_3[:-1], "random-feasible")

_V = {CREMA_D: 1.0, IEMOCAP: 0.1}
_V_SWEEP = {CREMA_D: (0.01, 0.1, 1, 10, 100), IEMOCAP: (0.0001, 0.001, 0.01, 0.1, 1)}
_FIGURE = {CREMA_D: 5, IEMOCAP: 6}
_UNIMODAL = "training.unimodal_weight"
_TIMED_ROUNDS = 20


def reproduce(study: Study, choice: Choice, page: Page) -> None:
    settings: dict[str, Any] = {
        "scenario": "jcsba-paper",
        "task.name": choice.task,
        "policy.v": _V[choice.paper_set],
        # At the paper's 10 ms the baselines' uploads almost never arrive.
        "radio.deadline_s": "50 ms",
        **({"rounds": 10, "task.model": "auto"} if study.quick else {"rounds": 200}),
    }
    name = choice.name
    alike = study.compare(f"{name}/same-loss", settings, policies=POLICIES)
    # The paper's baselines train on the fused loss alone.
    plain = study.compare(
        f"{name}/fused-loss", settings, policies=POLICIES[1:], vary={_UNIMODAL: [0]}
    )
    v_values = _V_SWEEP[choice.paper_set][:: 2 if study.quick else 1]
    sweep = study.compare(f"{name}/v", settings, policies=["jcsba"], vary={"policy.v": v_values})
    timed = study.compare(
        f"{name}/runtime",
        settings,
        policies=["jcsba", "jcsba-immune"],
        seeds=[alike.plan.runs[0].seed],
        rounds=min(alike.runs[0].summary["rounds"], _TIMED_ROUNDS),
        jobs=1,
    )

    page.add_text(f"JCSBA on {choice.title}", choice.explanation, _setup(alike))
    rows = [row | _published(choice, row) for row in _results(choice, alike, plain)]
    heading = "Table 3: the baselines train on the fused loss alone, as in the paper"
    page.add_table(f"table3-{name}", heading, rows, _shown(rows))
    rows = _results(choice, alike, alike)
    heading = "Not in the paper: all train on JCSBA's loss, so that only the scheduling differs"
    page.add_table(f"table3-same-loss-{name}", heading, rows, _shown(rows))
    page.add_table(
        f"figure4-{name}",
        "Figure 4 (in the paper, energy and accuracy rise with V and then level off)",
        sweep.table,
        means(sweep, _metrics(sweep)),
    )
    _add_runtime(page, f"runtime-{name}", timed)
    page.add_figure(f"figure4-{name}", f"Data: {choice.title}", figures.against_v(sweep))
    panels = {
        "Fused accuracy (%)": figures.recorded("accuracy", 100),
        "Energy, modelled (J)": figures.recorded("total_energy_j"),
    }
    for modality in alike.modalities[1:]:
        curve = functools.partial(accuracy_curve, against="round", modality=modality)
        panels[f"{modality.capitalize()} accuracy (%)"] = curve
    groups = dict(zip(POLICIES, [alike.groups["jcsba"], *plain.groups.values()], strict=True))
    figure = figures.over_rounds(groups, panels)
    caption = f"Data: {choice.title}. Baselines train on the fused loss alone."
    page.add_figure(f"figure{_FIGURE[choice.paper_set]}-{name}", caption, figure)


def _setup(comparison: Comparison) -> str:
    experiment = comparison.runs[0].experiment
    networks = "the paper's" if experiment["task"]["model"] == "jcsba-paper" else "not the paper's"
    deadline = with_prefix(comparison.runs[0].summary["deadline_s"], "s")
    return (
        f"Seeds {comparison.table[0]['planned']} (paper: 10), rounds {experiment['rounds']} (not "
        f"published), deadline {deadline} (paper: 10 ms).\n"
        f"The networks are {networks}.\n{HOW_TO_READ}"
    )


def _metrics(comparison: Comparison) -> list[str]:
    return [*(f"accuracy_{name}" for name in comparison.modalities), "energy_j", "arrived_share"]


def _by_seed(comparison: Comparison, policy: str, metric: str) -> BySeed:
    rows = (row for row in comparison.run_table if row["policy"] == policy)
    return {row["seed"]: row[metric] for row in rows if row[metric] is not None}


def _results(choice: Choice, own: Comparison, baselines: Comparison) -> list[Row]:
    """Return a row per metric and policy; `gain` is JCSBA's value less this policy's."""
    rows = []
    for metric in _metrics(own):
        for policy in POLICIES:
            is_own = policy == "jcsba"
            values = _by_seed(own if is_own else baselines, policy, metric)
            gain = paired_difference(_by_seed(own, "jcsba", metric), {} if is_own else values)
            mean = estimate(list(values.values()))
            is_claimed = not is_own and metric != "arrived_share"
            better = gain.mean and (-gain.mean if metric == "energy_j" else gain.mean)
            rows.append(
                {
                    "data": choice.title,
                    "metric": metric,
                    "policy": policy,
                    "ours": mean.mean,
                    "ours_ci": mean.ci,
                    "gain": gain.mean,
                    "gain_ci": gain.ci,
                    "jcsba_is_better": verdict(better, gain.ci) if is_claimed else None,
                }
            )
    return rows


def _published(choice: Choice, row: Row) -> Row:
    percents = PUBLISHED[choice.paper_set].get(row["metric"].removeprefix("accuracy_"), ())
    by_policy = dict(zip(TABLE_3, percents, strict=False))
    percent = by_policy.get(row["policy"])
    gain = None if percent is None or row["policy"] == "jcsba" else by_policy["jcsba"] - percent
    return {
        "published_data": choice.paper_set,
        "published": percent and round(percent / 100, 4),
        "published_gain": gain and round(gain / 100, 4),
    }


def _shown(rows: list[Row]) -> list[list[str]]:
    texts = [_texts(row) for row in rows]
    return [list(texts[0]), *(list(row.values()) for row in texts)]


def _texts(row: Row) -> dict[str, str]:
    metric = row["metric"]
    name = title(metric)
    if metric.startswith("accuracy_"):
        name = name.replace("(%)", "accuracy (%)")
    texts = {
        "metric": name if row["policy"] == "jcsba" else "",
        "policy": row["policy"],
        "ours": worded(metric, row["ours"], row["ours_ci"]),
        "jcsba minus it": worded(metric, row["gain"], row["gain_ci"], signed=True),
        "jcsba better?": row["jcsba_is_better"] or "-",
    }
    if "published" in row:
        paper, gain = row["published"], row["published_gain"]
        texts[f"paper: {row['published_data']}"] = "-" if paper is None else f"{100 * paper:.2f}"
        texts["its difference"] = "-" if gain is None else f"{100 * gain:+.2f}"
    return texts


def _add_runtime(page: Page, name: str, timed: Comparison) -> None:
    rows: list[Row] = []
    for solver, published_s in PUBLISHED_SOLVE_S.items():
        times_s = [row["solve_s"] for run in timed.groups.get(solver, []) for row in run.rounds]
        rows.append(
            {
                "solver": solver,
                "median_s": statistics.median(times_s) if times_s else None,
                "longest_s": max(times_s, default=None),
                "published_longest_s": published_s,
            }
        )
    shown = [
        [solver, *(with_prefix(time_s, "s") for time_s in rest)]
        for solver, *rest in map(dict.values, rows)
    ]
    header = ["solver", "median", "longest", "paper's longest"]
    page.add_table(name, "Runtime of a round's decision, on this machine", rows, [header, *shown])
