import shutil
import subprocess
import sys

import pytest

from bs_server.aggregation import aggregator_class
from mfl_base.errors import InputError
from mfl_base.plugins import copy_code, spec_of

MINE = """
from mflctl import Aggregator

class Mine(Aggregator):
    def step(self):
        import lab_steps
        return lab_steps.STEP
"""
ON_A_DEVICE = """
import sys
from pathlib import Path
from bs_server.aggregation import aggregator_class
from mfl_base.plugins import use_copied_code

use_copied_code(Path(sys.argv[1]))
print(aggregator_class(sys.argv[2])(None).step())
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A user's folder: a class, a module that it imports, and an entry point for it."""
    folder = tmp_path / "a lab: é"
    about = folder / "lab-1.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[mflctl.aggregator]\nlab-mine = lab_mine:Mine\n")
    (folder / "lab_mine.py").write_text(MINE)
    (folder / "lab_steps.py").write_text("STEP = 7")
    (folder / "notes.py").write_text("private = True")
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield folder
    for name in ("lab_mine", "lab_steps"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("form", ["{}/lab_mine.py:Mine", "lab_mine:Mine", "lab-mine"])
def test_each_form_of_a_name_reaches_a_device_with_what_it_imports(lab, monkeypatch, form):
    spec, bundle = form.format(lab), lab.with_name("bundle")
    if ".py" not in form:
        monkeypatch.syspath_prepend(lab)
    assert aggregator_class(spec)(None).step() == 7
    copy_code([spec], bundle)
    shutil.rmtree(lab)
    assert {path.name for path in bundle.rglob("*.py")} == {"lab_mine.py", "lab_steps.py"}
    command = [sys.executable, "-P", "-c", ON_A_DEVICE, bundle, spec]
    assert subprocess.check_output(command, text=True) == "7\n"


def test_an_edit_to_an_imported_module_is_seen(lab):
    spec = f"{lab}/lab_mine.py:Mine"
    assert aggregator_class(spec)(None).step() == 7
    (lab / "lab_steps.py").write_text("STEP = 80")
    assert aggregator_class(spec)(None).step() == 80


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("class Mine(", "class Mien(", "Did you mean 'Mien'"),
        ("Mine(Aggregator)", "Mine", "Derive it from mflctl.Aggregator"),
        ("from mflctl", "from absent_package", r"\(line 2\).*deploy\.requirements"),
        ("def step(self):", "def step(self)", "SyntaxError"),
    ],
)
def test_a_mistake_in_the_file_is_named(lab, old, new, said):
    (lab / "lab_mine.py").write_text(MINE.replace(old, new))
    with pytest.raises(InputError, match=said):
        aggregator_class(f"{lab}/lab_mine.py:Mine")


def test_a_class_that_other_processes_cannot_find_is_refused(tmp_path):
    with pytest.raises(InputError, match="top level"):
        spec_of(type("Nameless", (), {}))
    with pytest.raises(InputError, match="a file of its own"):
        copy_code(["__main__:Mine"], tmp_path)
