import pytest
from scipy import stats

from mfl_base.errors import InputError
from mflctl.comparison.axes import parse_seeds, parse_vary
from mflctl.comparison.planning import lay_out
from mflctl.comparison.statistics import estimate, paired_difference
from mflctl.comparison.wording import worded


def test_a_paired_interval_is_scipys_over_the_seeds_that_both_have():
    ours = {3: 0.71, 0: 0.62, 1: 0.55, 2: 0.80, 9: 0.1}
    theirs = {0: 0.60, 1: 0.54, 2: 0.75, 3: 0.70, 8: 0.9}
    pairs = ([each[seed] for seed in range(4)] for each in (ours, theirs))
    mean, half = paired_difference(ours, theirs)
    assert (mean - half, mean + half) == pytest.approx(
        stats.ttest_rel(*pairs).confidence_interval()
    )


def test_rounding_is_no_difference():
    assert paired_difference({0: 0.1 + 0.2, 1: 0.3}, {0: 0.3, 1: 0.3}) == (0.0, 0.0)


def test_too_few_values_give_no_interval():
    assert estimate([]) == (None, None)
    assert estimate([2.0]) == (2.0, None)


def test_a_mean_and_its_interval_share_a_unit_and_a_place():
    assert worded("energy_j", 0.0213, 0.0004) == "21.3 ± 0.4 mJ"
    assert worded("time_s", -0.002, 1.5, signed=True) == "+0.00 ± 1.50 s"
    assert worded("accuracy_in_s", 0.5, None) == "50.0"


def test_axes_as_typed():
    assert [parse_seeds(typed) for typed in ("5", "7,", "0-2, 9")] == [5, [7], [0, 1, 2, 9]]
    typed = ["radio.deadline_s=20 ms, 0.05", "data.samples_per_client=[1,2],[3,4]"]
    assert list(parse_vary(typed).values()) == [["20 ms", 0.05], [[1, 2], [3, 4]]]
    for wrong in ("4-1", "five", "0-99999999999"):
        with pytest.raises(InputError):
            parse_seeds(wrong)


@pytest.mark.parametrize(
    ("policies", "seeds", "vary", "complaint"),
    [
        (["jcsba", "JCSBA"], 2, {}, "given twice"),
        (["jcsba", "randm"], 2, {}, "Did you mean 'random'"),
        (["jcsba"], 0, {}, "at least one seed"),
        (["jcsba"], [0, -1], {}, "seed = -1"),
        (["jcsba"], 2, {"seed": [1, 2]}, "--seeds"),
        (["jcsba"], 2, {"policy.v": [1, -1]}, "policy.v = -1"),
        (["jcsba"], 2, {"policy.v": "1,2"}, "list of values"),
        (["jcsba", "all"], 6000, {}, "10,000 runs"),
    ],
)
def test_a_wrong_study_is_refused_before_any_run(policies, seeds, vary, complaint):
    with pytest.raises(InputError, match=complaint):
        lay_out(None, {}, policies, seeds, vary, deployed=False)


def test_values_that_are_no_folder_names_still_get_one_each():
    vary = {"policy.options.note": ["../a b", "../a:b", "../A b", "x" * 400]}
    folders = [step.planned.folder for step in lay_out(None, {}, ["all"], 1, vary, deployed=False)]
    assert len({folder.lower() for folder in folders}) == 4
    assert all("/" not in folder and len(folder) < 100 for folder in folders)
