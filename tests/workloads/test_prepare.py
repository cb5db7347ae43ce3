import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mfl_base.errors import InputError
from tests.workloads.samples import arrays, from_arrays
from workloads import smartwatch
from workloads.partition import deal_modalities, deal_samples
from workloads.prepare import prepare
from workloads.settings import DataSettings, TaskSettings
from workloads.shard import Shard

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@quick
@given(st.sampled_from(["even", "dirichlet", "person"]), st.integers(1, 60), st.integers(0, 99))
def test_every_sample_goes_to_one_client_and_every_client_gets_one(partition, clients, seed):
    label, person = np.random.default_rng(seed).integers(5, size=(2, 60))
    dealt = deal_samples(
        label, person, DataSettings(partition=partition, alpha=0.05), clients, seed
    )
    assert len(dealt) == clients
    assert min(map(len, dealt)) >= 1
    assert sorted(np.concatenate(dealt)) == list(range(60))
    if partition == "person":
        assert sum(len(set(person[rows])) for rows in dealt) == max(clients, len(set(person)))


@quick
@given(st.integers(1, 40), st.integers(1, 5), st.floats(0, 0.5), st.integers(0, 99))
def test_each_client_has_a_modality_and_each_modality_a_holder(clients, modalities, share, seed):
    available = np.random.default_rng(seed).random((clients, modalities)) < 0.6
    available[:, 0] = available[0] = True
    held = deal_modalities(available, share, seed)
    assert held.any(axis=0).all() and held.any(axis=1).all()
    assert not (held & ~available).any()


def test_a_small_alpha_skews_labels():
    label = np.arange(4000) % 4

    def top_share(alpha):
        dealt = deal_samples(label, None, DataSettings(partition="dirichlet", alpha=alpha), 10, 0)
        return sum(np.bincount(label[rows]).max() for rows in dealt) / len(label)

    assert top_share(1000) < 0.3 < 0.6 < top_share(0.05)


@pytest.mark.parametrize("samples", [60_000, 35_000])
def test_client_sizes_stay_in_their_range(samples):
    data = DataSettings(samples_per_client=[1500, 3500])
    dealt = deal_samples(np.zeros(samples), None, data, 20, 0)
    sizes = [len(rows) for rows in dealt]
    assert 1500 <= min(sizes) < max(sizes) <= 3500
    assert len(np.unique(np.concatenate(dealt))) == sum(sizes)


def test_whole_people_are_held_out_whatever_the_seed(tmp_path):
    given = arrays()
    first, second = (from_arrays(tmp_path, given, seed=seed, missing=0) for seed in (0, 1))
    test = first.test.inputs["a"][:, 0].astype(int)
    train = np.concatenate([shard.inputs["a"][:, 0] for shard in first.shards]).astype(int)
    assert sorted([*test, *train]) == list(range(120))
    assert not set(given["subject"][test]) & set(given["subject"][train])
    assert first.hashes == second.hashes
    np.testing.assert_array_equal(first.test.inputs["a"], second.test.inputs["a"])
    assert not np.array_equal(first.shards[0].inputs["a"], second.shards[0].inputs["a"])


def test_normalisation_comes_from_the_known_training_values(tmp_path):
    given = arrays(20_000) | {"is_test": np.arange(20_000) < 500}
    given["b"] += np.linspace(1000, 1010, 20_000, dtype=np.float32)[:, None, None]
    given["b"][:500] = 1e6
    given["b"][::3], given["b"][1::7, 4, 0] = np.nan, np.nan
    found = from_arrays(tmp_path, given).blueprint.normalisation["b"]
    train = given["b"][500:].astype(float)
    np.testing.assert_allclose(found.mean, np.nanmean(train, axis=(0, 1)))
    np.testing.assert_allclose(found.std, np.nanstd(train, axis=(0, 1)))


@pytest.mark.parametrize("clients", [10, 1000])
def test_three_in_ten_clients_lack_each_default_modality(clients):
    shards = prepare(TaskSettings(), DataSettings(), clients, seed=0).shards
    for modality in ("acc", "gyro"):
        assert sum(modality not in shard.modalities for shard in shards) == 0.3 * clients


def test_a_shard_survives_its_file_with_the_same_bytes(tmp_path):
    shard = Shard({"z/é": np.ones((2, 3), np.float16).T, "a": np.arange(3)[:, None]}, np.arange(3))
    shard.save(tmp_path / "one")
    loaded = Shard.load(tmp_path / "one")
    loaded.save(tmp_path / "two")
    assert loaded.modalities == ("z/é", "a")
    np.testing.assert_array_equal(loaded.inputs["z/é"], shard.inputs["z/é"], strict=True)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, {"clients": 101}, "at most 100 clients"),
        ({}, {"missing": 0.6}, "at most 0.5"),
        ({}, {"samples_per_client": 30}, "need 120"),
        ({"subject": None}, {"partition": "person"}, "needs data with a 'subject'"),
        ({"label": None}, {}, "task.label"),
        ({"label": np.zeros(120)}, {}, "one class"),
        ({"label": np.arange(120) / 7}, {}, "not a whole number"),
        ({"label": np.arange(120)}, {}, "no class occurs both"),
        ({"label": np.eye(120)}, {}, "argmax"),
        ({"label": np.array(["Run", "run"] * 60)}, {}, "letter case"),
        ({"label": np.array(["a", "b"] * 60, object)}, {}, "astype"),
        ({"class_names": np.array(["a", "b"])}, {}, "from 0 to 2"),
        ({"is_test": np.zeros(120)}, {}, "marks no sample"),
        ({"is_test": np.arange(120)}, {}, "is_test holds '2'"),
        ({"fused": np.zeros(120)}, {}, "rename"),
        ({"a": np.zeros(7)}, {}, "7 rows"),
        ({"a": np.full(120, 1e300)}, {}, "infinite"),
        ({"a": np.full(120, np.nan)}, {}, "no training sample has 'a'"),
        ({"a": np.full(120, "text")}, {}, "no real numbers"),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, change, options, cause):
    given = {name: one for name, one in (arrays() | change).items() if one is not None}
    with pytest.raises(InputError, match=cause):
        from_arrays(tmp_path, given, **options)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("smartwach", "Did you mean 'smartwatch'"),
        ("absent.npz", "Cannot read"),
        ("text.npz", "numpy.savez"),
        ("book.xlsx", ".npz or .csv"),
        ("task.py", "task.py:MyTask"),
    ],
)
def test_a_wrong_task_name_is_explained(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.npz").write_text("hello")
    with pytest.raises(InputError, match=cause):
        prepare(TaskSettings(name=name), DataSettings(), 2, 0)


def test_the_default_file_is_not_unpickled_unless_its_hash_matches(monkeypatch):
    monkeypatch.setattr(smartwatch, "SHA256", "0" * 64)
    with pytest.raises(InputError, match="not opened"):
        smartwatch.read_smartwatch()


def test_preparing_imports_neither_torch_nor_seglearn():
    code = (
        "import sys; from workloads.prepare import *;"
        "prepare(TaskSettings(), DataSettings(), 2, 0);"
        "print({'torch', 'seglearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
