"""The real pip, choosing from a folder of empty wheels for a board unlike this machine."""

import pytest

from deploy import sources
from deploy.doctor.findings import BoardError
from deploy.experiment import Experiment
from deploy.ssh import agent
from deploy.ssh.wheels import Wheelhouse, zipped


def wheel(folder, name, version, tag):
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {"METADATA": about.encode(), "WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n".encode()}
    content = zipped({f"{name}-{version}.dist-info/{key}": text for key, text in files.items()})
    (folder / f"{name}-{version}-{tag}.whl").write_bytes(content)
    return f"{name}-{version}-{tag}.whl"


def test_wheels_fit_the_boards_processor_python_and_glibc(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    torch = sources.requirement("torch").partition("==")[2]
    right = {
        wheel(tmp_path, "torch", f"{torch}+cpu", "cp313-cp313-manylinux_2_28_aarch64"),
        wheel(tmp_path, "numpy", "90", "cp313-cp313-manylinux2014_aarch64"),
        wheel(tmp_path, "psutil", "90", "cp38-abi3-manylinux_2_26_aarch64"),
        *(
            wheel(tmp_path, n, "90", "py3-none-any")
            for n in ("paho_mqtt", "pydantic", "safetensors")
        ),
    }
    wheel(tmp_path, "torch", torch, "cp313-cp313-manylinux_2_28_aarch64")
    wheel(tmp_path, "numpy", "91", "cp313-cp313-manylinux_2_39_aarch64")
    wheel(tmp_path, "numpy", "92", "cp313-cp313-manylinux_2_28_x86_64")
    wheel(tmp_path, "numpy", "93", "cp311-cp311-manylinux_2_28_aarch64")
    state = tmp_path / "state"
    state.mkdir()
    facts = agent.facts() | {"machine": "aarch64", "python": [3, 13], "glibc": "2.36"}
    assert {path.name for path in Wheelhouse(Experiment(), state).wheels(facts).values()} == right
    with pytest.raises(BoardError, match=r"could not fetch.*extra==2"):
        Wheelhouse(Experiment(deploy={"requirements": ["extra==2"]}), state).wheels(facts)
