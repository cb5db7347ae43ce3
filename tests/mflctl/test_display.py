import contextlib
import json
import os
import subprocess
import sys

import pytest

from mfl_base.errors import InputError
from mflctl.display import watch
from mflctl.display.live import frame
from mflctl.display.progress import Progress
from mflctl.display.scalars import check_tensorboard
from mflctl.display.summary import print_summary
from mflctl.display.text import aligned, duration
from mflctl.display.watch import watching
from mflctl.runs import load_run
from tests.mflctl.made_up_runs import made_up_run, write_rows

MARKUP = "[/bold]:smile:"


def write_live(folder, rounds, notes=(), names=("a", "b"), working=()):
    clients = [
        {"client": name, "state": "working" if name in working else "idle", "gain": 1e-10}
        | {"bandwidth_hz": 2e6 if name in working else None, "energy_j": 0.25}
        for name in names
    ]
    live = {"round": 1, "rounds": rounds, "notes": list(notes), "clients": clients}
    (folder / "live.json").write_text(json.dumps(live))


@pytest.fixture
def rows(tmp_path):
    return load_run(made_up_run(tmp_path / "source", rounds=200)).rounds


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(watch, "LOOK_EVERY_S", 0)


def test_plain_lines_are_few_and_end_with_the_last_round(tmp_path, rows, eager, capsys):
    with watching(tmp_path, show=True, tensorboard=False) as look:
        look()
        write_live(tmp_path, 200)
        for done in range(1, 201):
            write_rows(tmp_path / "rounds.jsonl", rows[:done])
            look()
    shown = capsys.readouterr()
    lines = shown.err.splitlines()
    assert 15 <= len(lines) <= 22
    assert lines[-1].startswith(f"Round 200/200, accuracy {rows[-1]['accuracy']:.1%}")
    assert shown.out == ""
    assert "\x1b" not in shown.err


def test_each_note_is_told_once_even_if_the_run_ends_unseen(tmp_path, eager, capsys):
    with watching(tmp_path, show=True, tensorboard=False) as look:
        write_live(tmp_path, 5, notes=["first"])
        look()
        look()
        (tmp_path / "live.json").unlink()
        (tmp_path / "summary.json").write_text(json.dumps({"notes": ["first", "last\x1b[2J"]}))
    assert capsys.readouterr().err.splitlines() == ["first", "last [2J"]


def test_the_folder_is_not_read_at_every_call(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(watch, "LOOK_EVERY_S", 3600)
    with watching(tmp_path, show=True, tensorboard=False) as look:
        look()
        write_live(tmp_path, 5, notes=["later"])
        look()
        assert capsys.readouterr().err == ""
    assert capsys.readouterr().err == "later\n"


def test_time_left_follows_the_pace_since_resuming(tmp_path, rows):
    write_live(tmp_path, 200)
    write_rows(tmp_path / "rounds.jsonl", rows[:120])
    progress = Progress(tmp_path)
    progress.follow(0.0)
    for now_s, done in [(50.0, 100), (70.0, 110)]:
        write_rows(tmp_path / "rounds.jsonl", rows[:done])
        new = progress.follow(now_s)
    assert [row["round"] for row in new] == list(range(101, 111))
    assert "about 3 min 0 s left" in progress.phrases()


@pytest.mark.parametrize(("width", "height"), [(80, 24), (53, 8), (200, 300), (80, 2)])
def test_a_thousand_clients_fit_the_window_and_the_busy_get_the_rows(tmp_path, width, height):
    names = [f"client-{index}" for index in range(1000)]
    write_live(tmp_path, 5, names=names, working=["client-777"])
    progress = Progress(tmp_path)
    progress.follow(0.0)
    lines = [text for text, _ in frame(progress, width, height)]
    assert len(lines) < height
    assert max(map(len, lines)) <= width
    if height > 2:
        assert lines[-2].split()[1:] == ["working", "-100.0", "dB", "2", "MHz", "250", "mJ"]
        assert lines[-1] == "All 1,000: 1 working, 999 idle"


WATCH = """
import pathlib, sys
from mflctl.display.watch import watching
with watching(pathlib.Path(sys.argv[1]), show=True, tensorboard=False) as look:
    look()
print("rich" in sys.modules)
"""


def test_a_terminal_gets_the_live_view_and_a_pipe_does_not_load_it(tmp_path):
    write_live(tmp_path, 5, notes=[f"note {MARKUP}"], names=[MARKUP])
    command = [sys.executable, "-c", WATCH, tmp_path]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "False\n"
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    subprocess.run(command, stderr=terminal, env=environment, check=True)
    os.close(terminal)
    drawn = b""
    with os.fdopen(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while chunk := file.read(4096):
            drawn += chunk
    assert f"note {MARKUP}" in drawn.decode()
    assert f"{MARKUP}  idle" in drawn.decode()
    assert drawn.rfind(b"\x1b[?25h") > drawn.rfind(b"\x1b[?25l"), "the cursor stayed hidden"


def test_tensorboard_reads_the_rounds_that_a_resumed_run_added(tmp_path, rows):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    check_tensorboard()
    write_rows(tmp_path / "rounds.jsonl", rows[:2])
    with watching(tmp_path, show=False, tensorboard=True):
        write_rows(tmp_path / "rounds.jsonl", [*rows[:4], rows[4] | {"accuracy": None}])
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    fused = {event.step: event.value for event in events.Scalars("accuracy/fused")}
    assert fused == pytest.approx({3: rows[2]["accuracy"], 4: rows[3]["accuracy"]})
    assert [event.step for event in events.Scalars("energy/total_j")] == [3, 4, 5]


def test_missing_tensorboard_is_bad_input(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(InputError, match="pip install"):
        check_tensorboard()


def final_table(capsys, folder):
    print_summary(load_run(folder))
    *lines, last = capsys.readouterr().out.splitlines()
    assert last.endswith(str(folder))
    assert max(map(len, lines)) <= 80
    return " ".join(" ".join(lines).split())


def test_the_final_table_tells_the_run(tmp_path, capsys):
    folder = made_up_run(tmp_path / "run", names=[MARKUP, "x" * 90, "ベル\a"])
    summary = load_run(folder).summary
    text = final_table(capsys, folder)
    for name, accuracy in summary["accuracy"].items():
        assert f"{accuracy:.1%} {name}" in text
    assert "in wall-clock time" in text
    assert "measured for the whole board on 1 client" in text
    assert "31 J in 9.5 s, 7.25 J above idle" in text
    assert f"{MARKUP} acc+gyro 100 {summary['per_client'][0]['ok']}" in text
    assert "\a" not in text
    assert "saturated" not in text


def test_the_final_table_condenses_a_large_fleet_and_warns_of_saturation(tmp_path, capsys):
    trust = {"latency_error": 0.3, "achieved_rate": None, "host_cpu_load": 0.99}
    trust |= {"core_wait": 0.4, "saturated": True}
    folder = made_up_run(tmp_path / "run", clients=1000, rounds=2, trust=trust)
    arrived = sum(row["arrived"] for row in load_run(folder).rounds)
    text = final_table(capsys, folder)
    assert text.count("client-") < 12
    assert f"all 1,000 100000 {arrived} {1000 - arrived}" in text
    assert "saturated (CPU load 99.0%, waiting for a core 40.0%)" in text


def test_the_final_table_of_a_simulated_and_of_a_failed_run(tmp_path, capsys):
    simulated = made_up_run(tmp_path / "a", backend="simulated", trust=None, deadline_s=None)
    text = final_table(capsys, simulated)
    assert "in virtual time" in text
    assert "no deadline" in text
    failed = made_up_run(
        tmp_path / "b", rounds=0, status="failed", reason="Oh:\n a\n b\nKeyError\n"
    )
    text = final_table(capsys, failed)
    assert "failed after 0 rounds: Oh: ... KeyError" in text
    assert "Energy" not in text


def test_durations_and_wide_letters():
    assert [duration(s) for s in (0.0123, 125, 7260)] == ["12.3 ms", "2 min 5 s", "2 h 1 min"]
    assert aligned([["ベル", "1"], ["a", "22"]], "<>") == ["ベル   1", "a     22"]
