"""The door and a device's side of it, over real TLS on loopback."""

import os
import socket
from dataclasses import replace

import pytest

from deploy.joining.door import Door
from deploy.joining.guest import dial, fetch
from deploy.joining.token import Token
from mfl_base.errors import InputError, RunError
from tests.support import mflctl

CLIENT = b"import sys, pathlib; print(pathlib.Path(sys.argv[1], 'client.json').read_text())"


@pytest.fixture
def tokens(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "client.json").write_text(f"the plan of {name}")
    bundles = {name: tmp_path / name for name in "ab"}
    door = Door(("127.0.0.1", 0), bundles, {"edge_client.py": CLIENT}, lambda _: print, print)
    yield door.tokens("127.0.0.1")
    door.close()


def fetched(token, folder):
    with dial(token) as connection:
        fetch(connection, token, folder)
    return [path.read_text() for path in folder.glob("bundle/*")]


def test_a_token_admits_one_device_again_and_again_and_no_other(tokens, tmp_path, monkeypatch):
    a, b = (Token.parse(tokens[name]) for name in "ab")
    with socket.create_connection((a.host, a.port)):  # a silent caller holds up nobody
        assert fetched(a, tmp_path / "1") == fetched(a, tmp_path / "2") == ["the plan of a"]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another device"))
    with pytest.raises(RunError, match="Another device has joined"):
        fetched(a, tmp_path / "3")
    assert fetched(b, tmp_path / "3") == ["the plan of b"]


def test_a_wrong_secret_or_certificate_gets_nothing(tokens, tmp_path):
    token = Token.parse(tokens["a"])
    with pytest.raises(RunError, match="does not know this token"):
        fetched(replace(token, secret=bytes(16)), tmp_path)
    with pytest.raises(RunError, match="not the one in the token"):
        fetched(replace(token, pin=bytes(32)), tmp_path)


def test_a_wrapped_token_is_whole_and_a_cut_one_is_not(tokens):
    text = tokens["a"]
    assert Token.parse(f" {text[:40]}\r\n{text[40:]}\n") == Token.parse(text)
    for damaged in ("", "é", text[:-3], text[:20] + text[21:]):
        with pytest.raises(InputError, match="no whole join token"):
            Token.parse(damaged)


def test_the_command_takes_the_token_from_input_a_file_or_the_environment(tokens, tmp_path):
    text = tokens["a"]
    (tmp_path / "token").write_text(f"\ufeff{text}\r\n")
    for done in (
        mflctl("join", input=text),
        mflctl("join", "--token-file", tmp_path / "token"),
        mflctl("join", env=os.environ | {"MFLCTL_TOKEN": text}),
    ):
        assert "the plan of a" in done.stderr
        assert text not in done.stderr


def test_a_run_that_is_over_is_said_to_be_out_of_reach():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        token = Token(bytes(32), bytes(16), closed.getsockname()[1], "127.0.0.1")
        assert "still going" in mflctl("join", input=token.text(), status=1).stderr
