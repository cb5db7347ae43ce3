import pytest

from bs_server.rounds.costs import Costs
from protocol.device import Profile
from protocol.messages import Hello, Report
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


def test_the_profile_that_a_run_leaves_is_not_that_of_its_last_rounds():
    costs = Costs(1, {"acc": Layout(1, 0, "")}, epochs=1)
    profile = Profile(name="pi", source="measured", busy_w=1, seconds_per_sample={"acc": 0.01})
    costs.enrol(
        0, Hello(run="", instance="", samples=100, fingerprints={"acc": ""}, profile=profile)
    )
    for compute_s in [1.0] * 90 + [2.0] * 10:
        costs.open_round([0])
        report = Report(
            complete=True, trained=True, samples=100, bits=8, compute_s=compute_s, uplink_s=0.0
        )
        costs.learn_compute(0, [0], costs.compute_s.item(), report)
    assert costs.compute_s.item() > 1.9
    assert costs.profile(0).seconds_per_sample["acc"] == pytest.approx(0.011, rel=0.05)
