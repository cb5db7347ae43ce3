import numpy as np
import pytest

from bs_server.radio.cell import Cell
from bs_server.radio.settings import RadioSettings
from mfl_base.errors import InputError

GAINS = np.array([[1e-9, 1e-10], [1e-11, 1e-12]])


@pytest.fixture
def traced(tmp_path):
    def build(text, names=("pi-a", "pi-b")):
        path = tmp_path / "my trace: é.csv"
        path.write_bytes(text.encode())
        return Cell(RadioSettings(trace=str(path)), 0, names)

    return build


@pytest.mark.parametrize(
    "text",
    [
        "round,client,gain\n1,pi-a,1e-9\n1,pi-b,1e-10\n2,pi-a,1e-11\n2,pi-b,1e-12\n",
        "client,round,gain_db,x\npi-b,1,-120,\npi-a,0,-90,\nother,7,3,\nPI-A,1,-110,\npi-b,0,-100,",
        "round,client,Path loss (dB)\n1,10,100\n1,2,90\n2,2,110\n2,10,120\n",
        "round,pi-b,pi-a\n1,1e-10,1e-9\n2,1e-12,1e-11\n",
        "round,ue1 [dB],ue2_db,ue3_db\n2,-110,-120,-1\n1,-90,-100,-1\n",
        "\ufeffHall;;\r\n\r\nRound;PI-A (dB);PI-B (dB)\r\n1;-90,0;-100,0\r\n;;\r\n2;-110;-120\r\n",
    ],
)
def test_every_form_gives_the_same_gains_and_starts_again_at_its_end(traced, text):
    cell = traced(text)
    gains = np.array([cell.gains(round_index) for round_index in range(1, 5)])
    assert gains == pytest.approx(np.vstack([GAINS, GAINS]), rel=1e-12, abs=0)
    assert cell.positions_m(1) is None
    assert cell.present(2).all()


def test_no_gain_means_out_of_reach(traced):
    cell = traced("round,pi-a,pi-b_db\n1,0,-90\n2,1e-9,-inf\n")
    assert [list(cell.present(1)), list(cell.present(2))] == [[False, True], [True, False]]
    assert cell.gains(1).min() > 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("round,pi-a,pi-b\n1,-90,-100\n", "line 2.*end the column's name with _db"),
        ("round,pi-a_db,pi-b_db\n1,90,100\n", "line 2.*would amplify"),
        ("round,pi-a_dbm,pi-b_dbm\n1,-70,-80\n", "dBm is a power"),
        ("round,pi-a,pi-b\n1,1e-9,1e-9\n2,,1e-9\n", "line 3.*'pi-a'.*gain is missing"),
        ("round,pi-a,pi-b\n1,1e-9,1e-9\n999999999,1e-9,1e-9\n", "no row for round 2"),
        ("round,pi-a,pi-b\n1,1e-9,1e-9\n1,1e-9,1e-9\n", "line 3.*repeats"),
        ("round,pi-a,pi-b\n0.5,1e-9,1e-9\n", "whole number"),
        ("round,pi-a,pi-c\n1,1e-9,1e-9\n", "but not 'pi-b'"),
        ("round,ue1\n1,1e-9\n", "gains for 1 clients and the run has 2"),
        ("round,client,gain\n1,pi-a,1e-9\n1,pi-b,1e-9\n2,pi-a,1e-9\n", "round 2 of client 'pi-b'"),
        ("round,client,gain\n1,pi-a,1e-9\n1,,1e-9\n", "line 3.*name is missing"),
        ("round,client,snr\n1,pi-a,20\n", "exactly one column named gain"),
        ("1,1e-9,1e-9\n", "no header row"),
    ],
)
def test_a_doubtful_trace_is_refused_with_the_cause(traced, text, complaint):
    with pytest.raises(InputError, match=complaint):
        traced(text)
