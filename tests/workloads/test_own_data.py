import numpy as np
import pytest

from mfl_base.errors import InputError
from tests.workloads.samples import arrays, from_arrays
from workloads.own_data import own_shard
from workloads.prepare import prepare
from workloads.settings import DataSettings, TaskSettings

CLEAN = """label,id,person,acc_x,acc_y,gyro1,gyro2,age
walk,1,p1,0.5,1.25,3,4,30
run,2,p1,1.5,2.125,,,30
walk,3,p2,0.25,1,5,6,41
run,4,p2,1.75,2,7,,41
walk,5,p3,0.75,1.5,1,2,25
run,6,p3,1.125,3,2,1,25
"""


def from_csv(folder, text, **task):
    (folder / "study.csv").write_text(text, encoding="utf-8")
    settings = TaskSettings(name=str(folder / "study.csv"), **task)
    return prepare(settings, DataSettings(missing=0), 1, 0)


def test_columns_are_grouped_by_their_first_word(tmp_path):
    prepared = from_csv(tmp_path, CLEAN)
    assert prepared.blueprint.columns == {
        "acc": ("acc_x", "acc_y"),
        "features": ("age",),
        "gyro": ("gyro1", "gyro2"),
    }
    assert prepared.blueprint.class_names == ("run", "walk")
    assert len(set(prepared.test.inputs["features"].ravel())) == 1
    assert prepared.shards[0].present["gyro"].sum() + prepared.test.present["gyro"].sum() == 5


def test_a_spreadsheets_csv_gives_the_clean_files_result(tmp_path):
    header, body = CLEAN.replace(",", ";").replace(".", ",").split("\n", 1)
    saved = f"\ufeffStudy, 2026;;\n;;;\n{header.upper()}\n\n{body};;\nTotal;;;5,875\n"
    clean, found = from_csv(tmp_path, CLEAN), from_csv(tmp_path, saved.replace("\n", "\r\n"))
    assert (found.hashes, found.blueprint) == (clean.hashes, clean.blueprint)


def test_named_groups_choose_and_order_the_columns(tmp_path):
    columns = {"motion": ["Gyro*", "acc_x"], "body": "age"}
    prepared = from_csv(
        tmp_path, CLEAN.replace("label", "Activity"), label="activity", columns=columns
    )
    assert prepared.blueprint.columns == {"motion": ("gyro1", "gyro2", "acc_x"), "body": ("age",)}


@pytest.mark.parametrize(
    ("text", "task", "cause"),
    [
        (CLEAN.replace("label", "class"), {}, "task.label"),
        (CLEAN.replace("walk,3", ",3"), {}, "line 4, column 'label': it is empty"),
        (CLEAN.replace(",41", ",old"), {}, "'old' is not a number.*task.columns"),
        (CLEAN, {"columns": {"a": "acc_z"}}, "Unknown column 'acc_z'"),
        (CLEAN, {"subject": "persons"}, "Did you mean 'person'"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, task, cause):
    with pytest.raises(InputError, match=cause):
        from_csv(tmp_path, text, **task)


def test_a_boards_table_takes_the_runs_column_order_and_classes(tmp_path):
    blueprint = from_csv(tmp_path, CLEAN).blueprint
    board = tmp_path / "board.csv"
    board.write_text("acc_y,acc_x,label,is_test\n2,1,Walk,\n4,3,Walk,yes\n,,Walk,\n")
    shard = own_shard(board, blueprint)
    assert {name: one.tolist() for name, one in shard.inputs.items()} == {"acc": [[1, 2]]}
    assert shard.label.tolist() == [1]
    board.write_text("acc_y,acc_x,label\n2,1,swim\n")
    with pytest.raises(InputError, match="'swim' is not one of the classes run, walk"):
        own_shard(board, blueprint)


def test_a_boards_arrays_may_number_the_classes_but_must_fit_the_model(tmp_path):
    blueprint = from_arrays(tmp_path, arrays() | {"class_names": np.array([*"zyx"])}).blueprint
    np.savez(tmp_path / "board.npz", b=np.ones((2, 20, 2)), label=[2, 1])
    assert own_shard(tmp_path / "board.npz", blueprint).label.tolist() == [2, 1]
    np.savez(tmp_path / "board.npz", b=np.ones((2, 21, 2)), label=[2, 1])
    with pytest.raises(InputError, match=r"takes \(20, 2\)"):
        own_shard(tmp_path / "board.npz", blueprint)


def test_an_accent_saved_in_two_ways_is_one_class(tmp_path):
    text = CLEAN.replace("walk", "march\u00e9", 1).replace("walk", "marche\u0301")
    assert from_csv(tmp_path, text).blueprint.class_names == ("march\u00e9", "run")
