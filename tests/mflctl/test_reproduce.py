import json

import numpy as np
import pandas as pd
import pytest

from mfl_base.errors import InputError
from mflctl import load_comparison
from mflctl.reproduction import choosing
from mflctl.reproduction.running import reproduce
from mflctl.reproduction.study import verdict
from tests.support import mflctl, shared
from workloads.datasets.preparing import prepare


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_only_the_whole_release_counts_as_the_papers_data():
    assert [choice.task for choice in choosing.for_jcsba([])] == ["smartwatch"]
    prepare("crema-d", [shared("data/crema-d/wav-sample.tar.gz")], print)
    assert "NOT the paper's data" in choosing.for_jcsba(["crema-d"])[0].explanation
    assert not choosing.for_greedy([])[0].is_papers
    prepare("mnist", [shared("data/mnist")], print)
    assert choosing.for_greedy([])[0].is_papers
    prepare("spoken-digits", [shared("data/fsdd")], print)
    titles = [choice.title for choice in choosing.for_jcsba([])]
    assert titles == ["spoken-digits, a stand-in for CREMA-D"]


def test_a_claim_holds_only_if_its_interval_is_above_zero():
    judged = [verdict(*gain) for gain in ((2, 1), (1, 2), (-2, 1), (0, 0), (2, None))]
    assert judged == ["yes", "not shown", "no", "not shown", "too few seeds"]


def test_jcsba_on_a_stand_in_with_text(tmp_path):
    data, out = [str(shared("data/mosi/mosi.npz"))], tmp_path / "out"
    text, results = reproduce("jcsba", data, out, 2, {"rounds": 3}, jobs=1, quick=True)
    assert "NOT the paper's data: mosi.npz, a stand-in for IEMOCAP" in text
    assert results["figures"] == ["figure4-mosi", "figure6-mosi"]
    assert "a stand-in for IEMOCAP" in (out / "figure6-mosi.svg").read_text()
    row = (
        pd.read_csv(out / "table3-mosi.csv")
        .set_index(["metric", "policy"])
        .loc["accuracy_text", "dropout"]
    )
    assert (row["published"], row["published_gain"]) == (0.4688, 0.0081)
    ours = load_comparison(out / "mosi/same-loss").table[0]
    theirs = load_comparison(out / "mosi/fused-loss").table[3]
    assert (theirs["policy"], theirs["training.unimodal_weight"]) == ("dropout", 0)
    assert row["gain"] == pytest.approx(ours["accuracy_text"] - theirs["accuracy_text"])


def test_greedy_keeps_the_papers_problem_under_a_smaller_network(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "own.npz", x=rng.normal(size=(500, 4)), label=np.arange(500) % 2)
    arguments = ["--data", "own.npz", "--seeds", 2, "--rounds", 3, "--jobs", 1, "--out", "out"]
    done = mflctl("reproduce", "greedy", "--quick", "--json", *arguments, cwd=tmp_path)
    results = json.loads(done.stdout)
    assert results["data"][0]["is_stand_in"]
    assert results["figures"] == [f"figure{number}-own" for number in (3, 4, 5, 6)]
    runs = load_comparison(tmp_path / "out/own").groups["greedy"]
    assert all(5 <= row["arrived"] == row["scheduled"] <= 11 for run in runs for row in run.rounds)
    cost = runs[0].experiment["policy"]["cost_per_hz_w"]
    grants = pd.concat(pd.DataFrame(run.clients) for run in runs)
    utility = (grants["samples"] - cost * grants["bandwidth_hz"] * grants["power_w"]).sum()
    assert results["tables"]["final-own"][0]["ours"] == pytest.approx(utility / 2 / 1000)
    iterated = load_comparison(tmp_path / "out/own-iteration-17").runs
    assert max(row["power_w"] for run in iterated for row in run.clients) < grants["power_w"].min()
    assert results["tables"]["final-own"][4]["policy"] == "greedy, power by (17) in mW"


def test_missing_data_is_refused_before_any_run(tmp_path):
    with pytest.raises(InputError, match="mflctl data crema-d"):
        reproduce("jcsba", ["smartwatch", "crema-d"], tmp_path / "out", 2, {}, jobs=1, quick=True)
    assert not (tmp_path / "out").exists()


def test_an_unknown_paper_is_bad_input():
    assert "Did you mean 'jcsba'" in mflctl("reproduce", "jscba", status=2).stderr
