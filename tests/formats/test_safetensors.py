"""Safetensors files give back what the safetensors package put in them."""

import json

import numpy as np
import pytest

import ggjit as gg
from ggjit.errors import FormatError, NotFoundError
from tests.formats.writers import assert_holds, sample_tensors, write_safetensors, write_sharded_safetensors

TENSORS = sample_tensors() | {
    "scalar": np.array(1.5, np.float32),
    "empty": np.zeros((0, 4), np.float32),
    "flags": np.array([True, False]),
    "precise": np.array([0.1], np.float64),
}


def test_tensors_and_metadata_come_back(tmp_path):
    weights = gg.load_weights(write_safetensors(tmp_path / "w.safetensors", TENSORS, {"format": "np"}))
    assert_holds(weights, TENSORS)
    assert weights.metadata == {"format": "np"}


def test_a_tensor_of_an_unknown_type_is_an_error_only_when_used(tmp_path):
    weights = gg.load_weights(write_safetensors(tmp_path / "w", TENSORS | {"z": np.ones(2, np.complex64)}))
    np.testing.assert_array_equal(weights["cube"].numpy(), TENSORS["cube"])
    with pytest.raises(FormatError, match=r"'z' cannot be used.*C64"):
        weights["z"]


def test_shards_open_from_any_one_from_the_index_or_from_their_folder(tmp_path):
    shards = write_sharded_safetensors(tmp_path, TENSORS, 3)
    for path in [*shards, tmp_path / "model.safetensors.index.json", tmp_path]:
        assert_holds(gg.load_weights(path), TENSORS)


@pytest.mark.parametrize("pattern", ["model-0000{}-of-00001", "model-0000{}-of-000002", "model-{}-of-2"])
def test_a_shard_opens_the_whole_model_however_the_index_numbers_it(tmp_path, pattern):
    index = tmp_path / "model.safetensors.index.json"
    shards = write_sharded_safetensors(tmp_path, TENSORS, 2)
    renamed = [shard.rename(shard.with_stem(pattern.format(number))) for number, shard in enumerate(shards)]
    index.write_text(
        index.read_text().replace(shards[0].name, renamed[0].name).replace(shards[1].name, renamed[1].name)
    )
    for path in renamed:
        assert_holds(gg.load_weights(path), TENSORS)


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b'"b"', b'"a"', "two keys are named 'a'"), (b"[8,16]", b"[4,12]", "overlap")]
)
def test_what_the_format_forbids_is_refused(tmp_path, old, new, message):
    path = write_safetensors(tmp_path / "w", {"a": np.zeros(2, np.float32), "b": np.ones(2, np.float32)})
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(FormatError, match=message):
        gg.load_weights(path)


def test_a_missing_shard_is_named(tmp_path):
    first, second = write_sharded_safetensors(tmp_path, TENSORS, 2)
    second.unlink()
    for path in (first, tmp_path):
        with pytest.raises(NotFoundError, match=f"shard '{second.name}' is missing"):
            gg.load_weights(path)


def test_a_tensor_in_two_shards_is_refused(tmp_path):
    first, second = write_sharded_safetensors(tmp_path, TENSORS, 2)
    second.write_bytes(first.read_bytes())
    with pytest.raises(FormatError, match="two tensors named"):
        gg.load_weights(tmp_path)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"model_type": "llama"}, "not a safetensors index"),
        ({"weight_map": {"cube": "../w.safetensors"}}, "a file name in the same folder"),
        ({"weight_map": {"ghost": "w.safetensors"}}, "puts tensor 'ghost' in 'w.safetensors', which lacks it"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, index, message):
    write_safetensors(tmp_path / "w.safetensors", TENSORS)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(FormatError, match=message):
        gg.load_weights(tmp_path)
