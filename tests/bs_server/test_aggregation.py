import numpy as np
import pytest

from bs_server.aggregation import BUILT_IN, Update, aggregator_class
from bs_server.rounds.gradients import Gradients
from bs_server.settings import AggregatorSettings


def updates_of(differences, samples, work=1.0):
    frozen = [np.array(each, np.float32) for each in differences]
    for each in frozen:
        each.flags.writeable = False
    return [Update(k, samples[k], lambda each=each: each, work) for k, each in enumerate(frozen)]


def after_two_rounds(name, work=1.0, **settings):
    aggregator = aggregator_class(name)(AggregatorSettings(name=name, **settings))
    weights, memory = np.ones(2, np.float32), {}
    for _ in range(2):
        for array in (weights, *memory.values()):
            array.flags.writeable = False
        weights, memory = aggregator.aggregate(
            weights, updates_of([[4, 0], [0, -4]], [1, 3], work), memory
        )
    return weights


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_aggregator_follows_the_updates_and_changes_nothing_it_is_given(name):
    weights = after_two_rounds(name)
    assert weights.dtype == np.float32
    assert weights[0] > 1 > weights[1]


def test_hand_worked_steps():
    """The weighted mean difference is (1, -3) in both rounds."""
    assert after_two_rounds("fedavg") == pytest.approx([3, -5])
    assert after_two_rounds("momentum", momentum=0.5) == pytest.approx([3.5, -6.5])
    adam = 0.1 * (0.5 / (0.1 + 1e-3) + 0.75 / (0.0199**0.5 + 1e-3))
    assert after_two_rounds("fedadam", momentum=0.5, learning_rate=0.1)[0] == pytest.approx(
        1 + adam
    )


@pytest.mark.parametrize(("work", "half_life"), [(1.0, 1.0), (0.25, 0.25)])
def test_annealing_halves_the_gain_after_a_half_life_of_work(work, half_life):
    weights = after_two_rounds("annealed", work, momentum=0.5, half_life_rounds=half_life)
    assert weights[0] == pytest.approx(1 + 1.5 + 0.75 * 1.75)


@pytest.mark.parametrize(("clients", "tolerance"), [(4, 1e-5), (1000, 0.12)])
def test_zeta_and_delta_are_exact_for_small_fleets_and_sketched_for_large(clients, tolerance):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((3, 50_000)) * [[1], [2], [3]] + rng.standard_normal(50_000)
    first, samples = np.zeros(50_000, np.float32), np.arange(1.0, clients + 1)
    gradients = Gradients([first], clients, 0, wanted=True)
    gradients.observe(0, 1, first, updates_of(-0.1 * truth, samples), 0.1)
    zeta, delta = gradients.estimate(samples, np.ones((clients, 1), bool))
    mean = np.average(truth, axis=0, weights=samples[:3])
    assert zeta[0] == pytest.approx(np.linalg.norm(mean), rel=tolerance)
    assert delta[:3, 0] == pytest.approx(np.linalg.norm(truth - mean, axis=1), rel=tolerance)
    assert delta[3, 0] == pytest.approx(np.linalg.norm(truth, axis=1).mean(), rel=tolerance)
    assert gradients.arrays["latest/0"].size <= 2**19
