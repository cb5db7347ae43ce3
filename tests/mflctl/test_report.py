import base64
import csv
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from mfl_base.errors import InputError
from mflctl.comparison.results import PLAN, Plan, Planned
from mflctl.report import style, time_plots
from mflctl.report.columns import Grants
from mflctl.report.curves import mean_curve
from mflctl.report.grouping import as_comparison, with_short_names
from mflctl.report.tables import Column, Table, latex
from mflctl.report.write import is_measuring, write_report
from mflctl.runs import load_run
from tests.mflctl.made_up_runs import made_up_run, write_rows
from tests.support import mflctl, rows

NAMES = ["<script>a()</script>", r"$\frac$ 5% & #1_", "=1+1", "_under", "ベル\x07"]
ACCURACY = {"accuracy-rounds", "accuracy-seconds", "accuracy-joules"}
PLOTS = ACCURACY | {"round-times", "timeline", "cell-map", "band-split", "grants"}
PLOTS |= {"energy-by-client", "fleet-power", "power-traces", "latency-prediction", "achieved-rate"}
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
BROWSER_FLAGS += ["--disable-background-networking", "--disable-component-update"]


def plots(page):
    """Return the texts inside each plot of a page, by the plot's name."""
    images = re.findall(r'alt="([^"]+)" src="data:image/svg\+xml;base64,([^"]+)"', page.read_text())
    return {
        name.replace(" ", "-"): [
            text.strip() for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()
        ]
        for name, svg in images
    }


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def change_rows(path, **fields):
    write_rows(path, [row | fields for row in rows(path)])


@pytest.fixture
def svg_only(monkeypatch):
    monkeypatch.setattr(style, "FORMATS", ("svg",))


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    """The page of ten clients with awkward names, written by the real command."""
    folder = tmp_path_factory.mktemp("ten") / "a <b> run's: é"
    made_up_run(folder, rounds=12, names=NAMES + list("abcde"), policy="<i>mine</i>")
    command = [sys.executable, "-X", "importtime", "-m", "mflctl", "report", folder]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +torch$|Warning", done.stderr, re.MULTILINE)
    assert done.stdout == f"{folder / 'report' / 'report.html'}\n"
    return folder / "report" / "report.html"


def test_every_plot_is_on_the_page_and_in_three_formats(ten):
    assert set(plots(ten)) == PLOTS
    for name in PLOTS:
        assert ten.with_name(f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert ten.with_name(f"{name}.svg").read_bytes().endswith(b"</svg>\n")
        pdf = ten.with_name(f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf


def test_users_text_stays_text(ten):
    assert not re.search("<script|<i>|<b>", ten.read_text())
    for name in ("timeline", "energy-by-client", "power-traces"):
        assert {name.strip("\x07") for name in NAMES} <= set(plots(ten)[name])
    assert table(ten.with_name("clients.csv"))[2]["client"] == "'=1+1"
    tex = ten.with_name("clients.tex").read_text()
    assert r"\$\textbackslash{}frac\$ 5\% \& \#1\_ & acc & 100" in tex


def test_tables_hold_the_exact_figures(ten):
    run = load_run(ten.parent.parent)
    saved = table(ten.with_name("rounds.csv"))
    assert [float(row["accuracy"]) for row in saved] == [row["accuracy"] for row in run.rounds]
    clients = table(ten.with_name("clients.csv"))
    assert sum(float(row["energy_j"]) for row in clients) == pytest.approx(run.summary["energy_j"])
    assert {row["idle_j"] for row in clients} == {""}


def test_latex_rows_cannot_start_with_an_option_and_long_tables_break():
    columns = [Column("name", "Name"), Column("value", "Value", str)]
    short = latex(Table(columns, [{"name": "[1]", "value": None}]))
    assert "\\begin{tabular}{lr}" in short
    assert "{[}1] & - \\\\" in short
    long = latex(Table(columns, [{"name": "a", "value": value} for value in range(1, 10_001)]))
    assert "\\begin{longtable}" in long
    assert "a & 9995 \\\\\na & 10000 \\\\" in long
    assert "One row in 5 is shown." in long
    assert all(table.count("{") == table.count("}") for table in (short, long))


@pytest.mark.browser
def test_chromium_shows_the_pages_without_a_request_or_an_error(ten, tmp_path, svg_only):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    thousand = write_report([made_up_run(tmp_path / "run", clients=1000, rounds=10)])
    assert thousand.stat().st_size < 2_000_000
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        for page, clients in [(ten, 10), (thousand, 1000)]:
            alone = shutil.copy(page, tmp_path / f"{clients}.html")
            tab, events = browser.new_page(viewport={"width": 1000, "height": 800}), []
            for kind in ("request", "console", "pageerror"):
                tab.on(kind, lambda event, seen=events: seen.append(getattr(event, "url", event)))
            tab.goto(alone.as_uri())
            assert events == [alone.as_uri()]
            assert tab.evaluate("[...document.images].filter(i => i.naturalWidth).length") == 13
            assert tab.evaluate("document.documentElement.scrollWidth") <= 1000
            assert tab.locator("tbody tr").count() == clients
        browser.close()


def test_from_init_through_a_real_run_to_its_page(tmp_path, svg_only):
    mflctl("init", cwd=tmp_path)
    flags = ["--rounds", 3, "--set", "tensorboard=true", "--out", "run"]
    done = mflctl("simulate", "experiment.toml", *flags, cwd=tmp_path)
    run = load_run(tmp_path / "run")
    fused = f"{run.summary['accuracy']['fused']:.1%}"
    assert f"Round 3/3, accuracy {fused}" in done.stderr
    assert [done.stderr.count(note) for note in run.summary["notes"]] == [1]
    assert f"{fused} fused" in done.stdout
    assert "in virtual time" in done.stdout
    assert any((run.folder / "tensorboard").iterdir())
    page = write_report([run.folder])
    assert set(plots(page)) == PLOTS - {"power-traces", "achieved-rate"}
    assert f"mflctl simulate {run.folder / 'experiment.toml'}" in page.read_text()


def test_a_running_run_shows_the_rounds_that_are_whole(tmp_path, svg_only):
    folder = made_up_run(tmp_path / "run", rounds=6, status="running")
    lines = (folder / "rounds.jsonl").read_text().splitlines(keepends=True)
    (folder / "rounds.jsonl").write_text(lines[0] + lines[1][:20])
    page = write_report(str(folder), str(tmp_path / "page.html"))
    assert "had not ended: the plots show 1 round," in page.read_text()
    assert len(table(tmp_path / "page-files" / "rounds.csv")) == 1


def test_the_command_gives_way_only_to_a_run_that_is_measuring(tmp_path):
    assert is_measuring([made_up_run(tmp_path / "a", status="running")])
    assert not is_measuring([made_up_run(tmp_path / "b")])
    assert not is_measuring([made_up_run(tmp_path / "c", status="running", backend="simulated")])


def test_a_run_that_failed_at_once_says_why(tmp_path, svg_only):
    folder = made_up_run(
        tmp_path / "run", rounds=0, status="failed", reason="Oh:\n <module>\nKeyError"
    )
    page = write_report([folder])
    assert "This run failed after 0 rounds: Oh: ... KeyError" in page.read_text()
    assert "<pre>Oh:\n &lt;module&gt;\nKeyError</pre>" in page.read_text()
    assert set(plots(page)) == {"cell-map"}


def test_what_a_run_does_not_know_is_not_plotted(tmp_path, svg_only):
    folder = made_up_run(tmp_path / "run", accuracy={"fused": None}, deadline_s=None)
    change_rows(folder / "rounds.jsonl", accuracy=None, accuracy_by_modality=None, deadline_s=None)
    change_rows(folder / "clients.jsonl", predicted_s=None, uplink_s=None, radio_j=None)
    (folder / "power.jsonl").unlink()
    drawn = plots(write_report([folder], timeline_round=2))
    assert PLOTS - set(drawn) == ACCURACY | {"latency-prediction", "achieved-rate", "power-traces"}
    assert "deadline" not in drawn["timeline"] + drawn["round-times"]
    assert "Round 2" in drawn["timeline"]


def test_rounds_in_which_nobody_was_scheduled(tmp_path, svg_only):
    folder = made_up_run(tmp_path / "run", per_client=[])
    change_rows(folder / "rounds.jsonl", accuracy=None, scheduled=0, arrived=0, energy_j=0)
    for name in ("clients.jsonl", "power.jsonl"):
        (folder / name).unlink()
    assert set(plots(write_report([folder]))) == {"round-times", "cell-map"}


def test_the_layers_of_a_round_follow_its_slowest_client_and_end_with_it(tmp_path):
    run = load_run(made_up_run(tmp_path / "run", clients=8, rounds=1))
    slowest = max(run.clients, key=lambda row: row["latency_s"])
    layers = time_plots.round_times(run, Grants(run)).figure.axes[0].collections
    tops_s = {layer.get_label(): layer.get_paths()[0].vertices[:, 1].max() for layer in layers}
    assert tops_s["compute"] == pytest.approx(slowest["download_s"] + slowest["compute_s"])
    assert max(tops_s.values()) == pytest.approx(run.rounds[0]["round_s"])


def test_a_mean_curve_holds_each_runs_last_value_where_all_runs_have_one():
    first = np.array([1.0, 3.0, 9.0]), np.array([10.0, 30.0, 90.0])
    second = np.array([2.0, 4.0]), np.array([20.0, 60.0])
    x, mean, half = mean_curve([first, second])
    assert list(x) == [2, 3, 4]
    assert list(mean) == [15, 25, 45]
    assert half == pytest.approx(12.706 * np.array([5, 5, 15]), rel=1e-4)


def test_loose_runs_are_averaged_only_if_they_differ_in_the_seed_alone(tmp_path):
    def run(name, seed, policy="jcsba", band=1e7):
        settings = {"radio": {"bandwidth_hz": band}, "policy": {"name": policy, "v": len(policy)}}
        return load_run(made_up_run(tmp_path / name, seed=seed, policy=policy, settings=settings))

    def sizes(*runs):
        return {label: len(own) for label, own in as_comparison(runs).groups.items()}

    a, b = run("a", 0), run("b", 1)
    assert sizes(a, b, run("c", 0, "random")) == {"jcsba": 2, "random": 1}
    assert sizes(a, b, run("d", 2, band=5e6)) == {
        "jcsba, radio.bandwidth_hz=10000000": 2,
        "jcsba, radio.bandwidth_hz=5000000": 1,
    }
    assert sizes(a, run("e", 0)) == {"jcsba, repeat=1": 1, "jcsba, repeat=2": 1}


def test_a_users_policy_goes_by_its_class_unless_two_share_the_name(tmp_path):
    policies = ["/lab/a.py:Mine", "/lab/a.py:Twin", "/lab/b.py:Twin"]
    runs = [load_run(made_up_run(tmp_path / str(k), policy=p)) for k, p in enumerate(policies)]
    assert list(with_short_names(as_comparison(runs)).groups) == ["Mine", *policies[1:]]


def test_a_comparison_that_is_under_way(tmp_path, svg_only):
    planned = [
        Planned(folder=f"{policy}-{seed}", policy=policy, seed=seed, variant={})
        for policy in ("jcsba", "$mine_", "random")
        for seed in (0, 1)
    ]
    (tmp_path / PLAN).write_text(Plan(runs=planned).model_dump_json())
    assert "6 of 6 runs had not ended" in write_report([tmp_path]).read_text()
    for entry, status in zip(planned, [*["completed"] * 4, "running"], strict=False):
        made_up_run(tmp_path / entry.folder, seed=entry.seed, policy=entry.policy, status=status)
    page = write_report([tmp_path])
    assert "2 of 6 runs had not ended" in page.read_text()
    assert set(plots(page)) == PLOTS | {"energy", "uploads"}
    assert {"jcsba", "$mine_", "random (unfinished)"} <= set(plots(page)["accuracy-joules"])
    finals = [load_run(tmp_path / f"jcsba-{seed}").summary["accuracy"]["fused"] for seed in (0, 1)]
    mean = table(page.with_name("accuracy.csv"))[0]["accuracy_fused"]
    assert float(mean) == pytest.approx(np.mean(finals))
    assert (
        rf"jcsba & {100 * np.mean(finals):.1f} $\pm$" in page.with_name("accuracy.tex").read_text()
    )


def test_many_groups_get_a_set_of_curves_for_each_variant(tmp_path, svg_only):
    folders = [
        made_up_run(tmp_path / f"{policy}{k}", 2, 2, policy=policy, settings={"k": k})
        for policy in "abcd"
        for k in (1, 2)
    ]
    page = write_report(folders, tmp_path / "out")
    assert {*"abcd"} <= set(plots(page)["accuracy-rounds-2"])
    differences = table(page.with_name("costs-differences.csv"))
    assert [(row["policy"], float(row["energy_j_diff"])) for row in differences[:3]] == [
        (policy, 0) for policy in "bcd"
    ]


def test_bad_input_names_the_cause(tmp_path):
    assert "is not a run" in mflctl("report", tmp_path, status=2).stderr
    folder = made_up_run(tmp_path / "run", rounds=6)
    with pytest.raises(InputError, match="has finished 6 rounds"):
        write_report([folder], timeline_round=7)
    with pytest.raises(InputError, match="another --out"):
        write_report([folder], folder / "summary.json")
