import json
import re

import pytest

from deploy.experiment import Experiment
from mfl_base.errors import InputError
from mflctl.experiment_file import load_experiment
from mflctl.template import parts, reference, template, write_template
from tests.support import CHECKOUT, mflctl


@pytest.fixture
def experiment(tmp_path):
    def load(text):
        (tmp_path / "edited.toml").write_text(text, encoding="utf-8")
        return load_experiment(tmp_path / "edited.toml").model_dump()

    return load


def test_init_writes_the_defaults_and_a_schema_that_the_file_names(tmp_path, experiment):
    mflctl("init", cwd=tmp_path)
    text = (tmp_path / "experiment.toml").read_text(encoding="utf-8")
    assert experiment(text) == experiment("")
    schema = json.loads((tmp_path / text.splitlines()[0].removeprefix("#:schema ")).read_text())
    assert set(schema["properties"]) == set(Experiment.model_fields)
    assert schema["additionalProperties"] is False


def test_any_line_can_be_uncommented_and_a_default_changes_nothing(experiment):
    lines = template().splitlines()
    settings = [index for index, line in enumerate(lines) if line.startswith("# ")]
    assert len(settings) > 50
    for index in settings:
        changed = experiment("\n".join([*lines[:index], lines[index][2:], *lines[index + 1 :]]))
        is_example = lines[index].endswith("not set by default")
        assert (changed != experiment("")) == is_example, lines[index]


def test_all_lines_can_be_uncommented_at_once(experiment):
    assert experiment(re.sub(r"(?m)^# ", "", template()))["radio"]["bandwidth_hz"] == 1e7


def test_a_scenario_keeps_its_presets(experiment):
    chosen = 'scenario = "greedy-paper"\n'
    assert experiment(chosen + template()) == experiment(chosen)
    assert experiment(chosen)["radio"] != experiment("")["radio"]


def test_every_setting_is_explained():
    settings = [setting for part in parts(Experiment) for setting in part.settings]
    assert [setting.key for setting in settings if not setting.description] == []


def test_init_never_overwrites(tmp_path):
    path = tmp_path / "my study.toml"
    path.write_text("mine")
    with pytest.raises(InputError, match="File exists"):
        write_template(path)
    assert path.read_text() == "mine"


def test_the_settings_reference_is_current():
    written = (CHECKOUT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert written == reference(), "run: python -m mflctl.template > docs/settings.md"
