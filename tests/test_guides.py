"""The guides' commands and code, taken from the pages, and the links between all pages."""

import re
import shlex
import subprocess
import sys

import pytest

from bs_server import records
from tests.support import CHECKOUT, mflctl

DOCS = CHECKOUT / "docs"
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
SHORTER = {
    "simulate": ["--rounds=2"],
    "deploy": ["--rounds=2", "--clients=3", "--backend=process"],
    "compare": ["--rounds=2", "--seeds=2", "--jobs=1"],
}
IN_A_NOTEBOOK = """
import asyncio, pathlib

async def cell():
    exec(pathlib.Path("cells.py").read_text(), globals())

asyncio.run(cell())
"""


def blocks(page, language):
    return [text for kind, text in FENCE.findall((DOCS / page).read_text()) if kind == language]


def follow(page, folder):
    """Save each block that starts with a file's name, run every command, and return the output."""
    for text in blocks(page, "python") + blocks(page, "toml"):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            (folder / named[1]).write_text(text)
    printed = ""
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "mflctl"
        printed += mflctl(*arguments, *SHORTER.get(arguments[0], []), cwd=folder).stdout
    return printed


def test_the_first_run(tmp_path):
    assert "Differences from jcsba" in follow("first-run.md", tmp_path)
    promised = re.findall(r"runs/[\w/-]+\.\w+", (DOCS / "first-run.md").read_text())
    assert [(tmp_path / path).is_file() for path in promised] == [True, True]


def test_own_code(tmp_path):
    assert "BestChannels" in follow("own-code.md", tmp_path)
    saved = [path.read_text() for path in tmp_path.glob("runs/*/experiment.toml")]
    assert any("median.py:Median" in text for text in saved)


def test_the_python_api_without_a_main_guard_and_inside_a_running_event_loop(tmp_path):
    cells = re.sub(r"\b(rounds|seeds)=\d+", r"\1=2", "".join(blocks("python-api.md", "python")))
    (tmp_path / "cells.py").write_text(cells)
    (tmp_path / "notebook.py").write_text(IN_A_NOTEBOOK)
    command = [sys.executable, "notebook.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("latency_error") == 1
    assert "EveryOther" in done.stdout


@pytest.mark.parametrize(
    ("file", "record"),
    [
        (records.SUMMARY, records.Summary),
        (records.MANIFEST, records.Manifest),
        (records.ROUNDS, records.RoundRow),
        (records.CLIENTS, records.ClientRow),
        (records.POWER, records.PowerRow),
        (records.REJECTIONS, records.RejectionRow),
    ],
)
def test_the_reference_names_exactly_the_fields_of_a_run_file(file, record):
    section = (DOCS / "run-files.md").read_text().split(f"## `{file}`")[1].split("\n## ")[0]
    first_column = "".join(re.findall(r"^\|[^|]*", section, re.M))
    assert set(re.findall(r"`(\w+)`", first_column)) == set(record.__annotations__)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_leads_somewhere():
    broken = []
    for page in [*CHECKOUT.glob("*.md"), *DOCS.glob("*.md"), *CHECKOUT.glob("*/README.md")]:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
