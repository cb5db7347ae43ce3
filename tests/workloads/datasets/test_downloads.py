"""Downloads, from a server that the test starts on the loopback interface."""

import functools
import gzip
import hashlib
import http.server
import shutil
import threading

import numpy as np
import pytest

from mfl_base.errors import InputError, RunError
from tests.support import shared
from tests.workloads.datasets.test_readers import put, tone
from workloads.datasets import catalog, crema_d, hapt, mnist, spoken_digits
from workloads.datasets.contents import contents
from workloads.datasets.preparing import prepare


@pytest.fixture
def served(tmp_path, monkeypatch):
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        root = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(mnist, "ADDRESS", root)
        monkeypatch.setattr(spoken_digits, "ADDRESS", f"{root}/recordings.tar.gz")
        monkeypatch.setattr(hapt, "ADDRESS", f"{root}/hapt.zip")
        monkeypatch.setattr(crema_d, "ADDRESS", f"{root}/stubs.tar.gz")
        monkeypatch.setattr(crema_d, "MEDIA_ADDRESS", root)
        yield folder
        server.shutdown()


def test_spoken_digits_and_mnist_pass_their_pinned_checksums(served):
    for file in [*shared("data/mnist").glob("*.gz"), shared("data/fsdd/recordings.tar.gz")]:
        (served / file.name).symlink_to(file)
    file = prepare("spoken-digits", [], print)
    assert contents(file)["samples"] == 3000
    assert contents(catalog.prepared_file("mnist"))["samples"] == 70_000
    assert sorted(path.name for path in file.parent.iterdir()) == ["mnist.npz", file.name]


def test_a_wrong_or_missing_file_prepares_nothing(served):
    with pytest.raises(RunError, match=r"Cannot download .* not found"):
        prepare("mnist", [], print)
    put(served / "train-images-idx3-ubyte.gz", gzip.compress(b"something else"))
    with pytest.raises(RunError, match="fails its checksum"):
        prepare("mnist", [], print)
    with pytest.raises(InputError, match="Run `mflctl data mnist`"):
        catalog.prepared_file("mnist")


def test_hapt_is_checked_by_its_windows(served, tmp_path, monkeypatch):
    put(tmp_path / "raw/labels.txt", "1 1 5 1 200\n1 2 4 1 200\n")
    for sensor in hapt.SENSORS:
        put(tmp_path / f"raw/{sensor}_exp01_user01.txt", "0.1 0.2 0.3\n" * 200)
    shutil.make_archive(served / "hapt", "zip", tmp_path / "raw")
    with pytest.raises(RunError, match="fails its checksum"):
        prepare("hapt", [], print)
    monkeypatch.setattr(hapt, "WINDOWS_SHA256", hapt.checksum(hapt.read([tmp_path / "raw"])))
    assert contents(prepare("hapt", [], print))["samples"] == 4


def test_crema_d_clips_are_checked_against_their_stubs_and_a_retry_goes_on(served, tmp_path):
    clips = ["AudioWAV/1001_DFA_ANG_XX.wav", "AudioWAV/1005_DFA_SAD_XX.wav"]
    digest = hashlib.sha256(tone()).hexdigest()
    for clip in clips:
        put(tmp_path / "stubs" / clip, f"version https://git-lfs\noid sha256:{digest}\n")
    shutil.make_archive(served / "stubs", "gztar", tmp_path / "stubs")
    put(served / clips[0], tone())
    put(served / clips[1], tone(8000))
    with pytest.raises(RunError, match=r"1005_DFA_SAD_XX\.wav fails its checksum"):
        prepare("crema-d", [], print)
    (served / clips[0]).unlink()
    put(served / clips[1], tone())
    assert np.load(prepare("crema-d", [], print))["label"].tolist() == [0, 5]


def test_a_licensed_set_says_where_to_apply():
    with pytest.raises(InputError, match=r"apply at https://sail\.usc\.edu/iemocap"):
        prepare("iemocap", [], print)
