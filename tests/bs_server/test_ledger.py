import numpy as np
import pytest

from bs_server import records
from bs_server.recording.ledger import Ledger, Saved
from bs_server.rounds.round import Snapshot
from mfl_base.errors import InputError


def commit_rounds(folder, indices):
    ledger = Ledger(folder)
    ledger.recover()
    for index in indices:
        ledger.add(records.ROUNDS, {"round": index})
        ledger.commit(Saved(Snapshot(index, {"weights/0": np.full(3, index)}, {}), {}))
    return ledger


@pytest.mark.parametrize("lost_bytes", [0, 5, len('{"round": 2}\n')])
def test_a_kill_while_rows_are_appended_loses_and_doubles_nothing(tmp_path, lost_bytes):
    commit_rounds(tmp_path, [1, 2])
    path = tmp_path / records.ROUNDS
    path.write_bytes(path.read_bytes()[: -lost_bytes or None])
    (tmp_path / f".{records.CHECKPOINT}.1.partial").write_bytes(b"torn")
    saved = Ledger(tmp_path).recover()
    assert (saved.snapshot.round, saved.snapshot.arrays["weights/0"][0]) == (2, 2)
    assert [row["round"] for row in commit_rounds(tmp_path, [3]).rows(records.ROUNDS)] == [1, 2, 3]
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("name", "cause"), [(records.CHECKPOINT, "is damaged"), (records.ROUNDS, "has lost rows")]
)
def test_a_damaged_folder_is_named(tmp_path, name, cause):
    commit_rounds(tmp_path, [1, 2])
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(InputError, match=cause):
        Ledger(tmp_path).recover()
