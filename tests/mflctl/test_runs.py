import json

import pandas
import pytest

from mfl_base.errors import InputError
from mflctl.runs import load_run
from tests.mflctl.made_up_runs import made_up_run


def test_rows_go_into_pandas(tmp_path):
    run = load_run(str(made_up_run(tmp_path / "a run: é", clients=4, rounds=6)))
    assert list(pandas.DataFrame(run.rounds)["round"]) == [1, 2, 3, 4, 5, 6]
    assert pandas.DataFrame(run.clients).shape[0] == sum(row["scheduled"] for row in run.rounds)
    assert set(pandas.DataFrame(run.power)["client"]) == {f"client-{index}" for index in range(4)}
    assert run.experiment["rounds"] == 6
    assert "completed, jcsba, 4 clients, 6 rounds" in repr(run)


def test_a_line_that_is_still_being_written_is_left_out(tmp_path):
    folder = made_up_run(tmp_path / "run", rounds=3, status="running")
    with (folder / "rounds.jsonl").open("ab") as file:
        file.write('{"round": 4, "reason": "é'.encode()[:-1])
    assert len(load_run(folder).rounds) == 3


def test_a_run_without_rounds_has_no_rows(tmp_path):
    run = load_run(made_up_run(tmp_path / "run", rounds=0, status="running"))
    assert (run.rounds, run.clients, run.power) == ([], [], [])


def test_a_damaged_line_names_its_file(tmp_path):
    folder = made_up_run(tmp_path / "run")
    (folder / "clients.jsonl").write_text('{"round": \n{}\n')
    with pytest.raises(InputError, match=r"clients\.jsonl has a line that is not JSON"):
        len(load_run(folder).clients)


def test_what_is_no_run_is_told_so(tmp_path):
    folder = made_up_run(tmp_path / "runs" / "first")
    with pytest.raises(InputError, match="not a folder"):
        load_run(tmp_path / "missing")
    with pytest.raises(InputError, match=r"not a run.*such as .*first"):
        load_run(tmp_path / "runs")
    (folder / "summary.json").write_text('{"status": "completed"}')
    with pytest.raises(InputError, match=r"summary\.json has no accuracy"):
        load_run(folder)
    (folder / "manifest.json").write_text("[]")
    with pytest.raises(InputError, match="not a run of mflctl"):
        load_run(folder)


def test_a_newer_format_asks_for_an_upgrade_whatever_files_it_has(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format_version 99.*Upgrade"):
        load_run(tmp_path)
