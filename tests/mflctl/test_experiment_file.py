import math

import pytest

from mfl_base.errors import InputError
from mflctl.experiment_file import load_experiment, parse_assignments, save_experiment

CLEAN = 'clients = 4\n[radio]\nbandwidth_hz = 5e6\ndeadline_s = 0.02\n[policy]\nname = "greedy"\n'


def from_flags(*assignments):
    return load_experiment(None, parse_assignments(assignments))


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.upper().replace("\n", "\r"),
        CLEAN.replace("5e6", '"5 MHz"').replace("0.02", '"20ms"').replace("_hz", "-hz"),
        'Policy = "Greedy"\nclients = "4"\nradio = {bandwidth_hz="5000 kHz", deadline_s="0,02 s"}',
    ],
)
def test_a_file_reads_the_same_however_it_was_typed(tmp_path, typed):
    (tmp_path / "clean.toml").write_text(CLEAN)
    (tmp_path / "typed.toml").write_bytes(typed.encode())
    assert load_experiment(tmp_path / "typed.toml") == load_experiment(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("radio.bandwith_hz=1e6", "Did you mean 'radio.bandwidth_hz'"),
        ("radio.deadline=1", "Did you mean 'radio.deadline_s'"),
        ("learning_rate=1", "Did you mean 'training.learning_rate'"),
        ("raido.emulate=false", "Did you mean 'radio.emulate'"),
        ("round=3", "Did you mean 'rounds'"),
        ("radio=3", "is a section"),
        ("radio.deadline_s=10 MHz", "us, ms, s, min, h"),
        ("radio.bandwidth_hz=1,000 kHz", "decimals or thousands"),
        ("radio.bandwidth_hz=10", "write the unit"),
        ("radio.deadline_s=nan", "radio.deadline_s"),
        ("policy=jscba", "Did you mean 'jcsba'"),
        ("aggregator.name=fedavrg", "Did you mean 'fedavg'"),
        ("deploy.backend=dokcer", "Did you mean 'docker'"),
        ("scenario=jcsba", "Did you mean 'jcsba-paper'"),
        ("policy=absent.py:Mine", "There is no file"),
        ("clients=0", "clients = 0"),
        ("clients=true", "takes a number, not true"),
        ("rounds", "section.key=value"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_fix(assignment, said):
    with pytest.raises(InputError, match=said):
        from_flags(assignment)


def test_the_users_values_lie_above_a_scenario_and_an_aggregators_defaults():
    experiment = from_flags("scenario=greedy-paper", "radio.deadline_s=2 s", "aggregator=fedprox")
    assert (experiment.clients, experiment.radio.deadline_s) == (20, 2)
    assert experiment.radio.max_power_w == pytest.approx(0.0316, abs=1e-4)
    assert experiment.training.proximal_mu > 0
    assert from_flags("aggregator=fedprox", "training.proximal_mu=0").training.proximal_mu == 0
    assert from_flags("scenario=jcsba-paper", "radio.deadline_s=auto").radio.deadline_s is None


def test_paths_start_at_the_file_and_own_options_keep_their_keys(tmp_path):
    (tmp_path / "study.toml").write_text(
        'task = "my data.npz"\nradio.trace = "gains.csv"\n[policy.options]\n"Top.K" = 3\n'
    )
    experiment = load_experiment(tmp_path / "study.toml", {"policy.options.Other": [1]})
    assert experiment.task.name == str(tmp_path / "my data.npz")
    assert experiment.radio.trace == str(tmp_path / "gains.csv")
    assert experiment.policy.options == {"Top.K": 3, "Other": [1]}


def test_a_saved_experiment_loads_as_it_was(tmp_path):
    experiment = from_flags(
        "scenario=jcsba-paper", "radio.deadline_s=inf", "devices.profiles=pi4,pi5"
    )
    save_experiment(experiment, tmp_path / "saved.toml")
    assert load_experiment(tmp_path / "saved.toml") == experiment
    assert (experiment.radio.deadline_s, experiment.devices.profiles) == (math.inf, ["pi4", "pi5"])


def test_data_given_in_place_of_an_experiment_is_pointed_to_its_flag(tmp_path):
    with pytest.raises(InputError, match=r"--task .*study\.CSV"):
        load_experiment(tmp_path / "study.CSV")


def test_a_package_file_starts_at_the_experiment_and_other_requirements_stay(tmp_path):
    others = ["einops>=0.8,<1", "lab @ https://example.org/lab-1.tar.gz"]
    (tmp_path / "study.toml").write_text(f"deploy.requirements = {['../a.whl', *others]}")
    experiment = load_experiment(tmp_path / "study.toml")
    assert experiment.deploy.requirements == [str(tmp_path.parent / "a.whl"), *others]
    assert from_flags(f"deploy.requirements={others[0]}").deploy.requirements == others[:1]


def test_a_number_in_quotes_keeps_every_digit():
    assert from_flags('radio.deadline_s="0.30000000000000004"').radio.deadline_s == 0.1 + 0.2
