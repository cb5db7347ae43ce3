import pytest

from bs_server.rounds.costs import Costs
from protocol.messages import Report
from protocol.tensors import Layout


@pytest.mark.parametrize("work", [1.0, 0.25])
def test_the_setting_up_of_short_turns_hardly_slows_the_estimate_of_a_whole_one(work):
    """Each turn takes 0.1 s more than its work. Scaled by the work, a whole could be 1.4 s."""
    costs = Costs(1, {"acc": Layout(1, 0, "")}, epochs=1)
    costs.samples[0], costs.seconds_per_sample[0] = 100, 0.01
    report = Report(
        complete=True, trained=True, samples=100, bits=8, compute_s=work + 0.1, uplink_s=0.0
    )
    for _ in range(40):
        predicted_s = costs.compute_s.item() * work + costs.encode_s.item()
        costs.learn_compute(0, [0], predicted_s, report, fixed_share=1 - work)
    assert predicted_s == pytest.approx(work + 0.1, rel=1e-3)
    assert costs.compute_s.item() == pytest.approx(1.1, abs=0.02)
