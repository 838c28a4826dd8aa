"""GGUF files give back what the gguf package's writer put in them."""

import struct

import gguf
import numpy as np
import pytest

import ggjit as gg
from ggjit.errors import FormatError, NotFoundError
from ggjit.formats.gguf import TYPE_NAMES
from tests.formats.writers import assert_holds, sample_tensors, write_gguf
from tests.platforms import needs_links

TENSORS = sample_tensors()
PACKED = {"q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.fixture
def shards(path):
    write_gguf(path, TENSORS, {"answer": 42}, split_max_tensors=2)
    return sorted(path.parent.iterdir())


@pytest.mark.parametrize("version", [2, 3])
def test_tensors_have_numpys_shapes_and_values(path, version):
    data = write_gguf(path, TENSORS).read_bytes()
    path.write_bytes(data[:4] + struct.pack("<I", version) + data[8:])
    assert_holds(gg.load_weights(path), TENSORS)


@pytest.mark.parametrize("alignment", [1, 2, 8, 64, 4096])
def test_any_power_of_two_alignment_gives_the_same_tensors(path, alignment):
    weights = gg.load_weights(write_gguf(path, TENSORS, alignment=alignment))
    assert_holds(weights, TENSORS)
    x = gg.input("x", (2, 3, 5))
    np.testing.assert_array_equal(gg.compile(x + weights["cube"])(x=TENSORS["cube"]), 2 * TENSORS["cube"])


@pytest.mark.parametrize("dtype", ["q8_0", "q4_0"])
def test_quantised_tensors_decode_as_the_gguf_package_does(path, dtype):
    kind = gguf.GGMLQuantizationType[dtype.upper()]
    blocks = gguf.quantize(TENSORS["matrix"], kind)
    tensor = gg.load_weights(write_gguf(path, {"w": blocks}, types={"w": dtype}))["w"]
    assert (tensor.dtype, tensor.shape) == (dtype, (3, 64))
    np.testing.assert_array_equal(tensor.numpy(), gguf.dequantize(blocks, kind))


def test_type_names_are_the_gguf_packages():
    plain = {"F": "float", "BF": "bfloat", "I": "int"}
    for code, name in TYPE_NAMES.items():
        theirs = gguf.GGMLQuantizationType(code).name
        letters = theirs.rstrip("0123456789")
        assert name == (theirs.replace(letters, plain[letters]) if letters in plain else theirs.lower())


def test_metadata_of_every_type_comes_back_as_python_values(path):
    writer = gguf.GGUFWriter(path, "llama")
    numbers = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -32768, "uint32": 2**32 - 1}
    numbers |= {"int32": -(2**31), "uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.5, "float64": 0.1}
    scalars = numbers | {"bool": True, "string": "naïve 🦙\0"}
    arrays = {"words": ["", "é", "x" * 300], "floats": [0.25, -2.0], "nested": [[1, 2], [3]]}
    for kind, value in scalars.items():
        getattr(writer, f"add_{kind}")(kind, value)
    for key, value in arrays.items():
        writer.add_array(key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert gg.load_weights(path).metadata == {"general.architecture": "llama"} | scalars | arrays


@pytest.mark.parametrize("odd_one", ["plain", "", "x" * 256, "\0", "a\0", "\1" + "\0" * 7 + "a", "語" * 85])
def test_a_long_list_of_strings_comes_back_whatever_is_among_them(path, odd_one):
    words = [odd_one if number % 4001 == 50 else f"é{number}" for number in range(9000)]
    metadata = gg.load_weights(write_gguf(path, TENSORS, {"words": words, "next": "key"})).metadata
    assert (metadata["words"], metadata["next"]) == (words, "key")


def test_a_name_gives_the_same_tensor_each_time_and_nothing_can_be_changed(path):
    weights = gg.load_weights(write_gguf(path, TENSORS))
    assert weights["matrix"] is weights["matrix"]
    with pytest.raises(TypeError):
        weights["matrix"] = weights["cube"]
    with pytest.raises(TypeError):
        weights.metadata["general.architecture"] = "other"


def test_a_missing_name_is_a_key_error_that_names_the_file(path):
    weights = gg.load_weights(write_gguf(path, TENSORS))
    assert weights.get("absent") is None
    with pytest.raises(KeyError, match=r"^(/|\w:).*model\.gguf: there is no tensor named 'absent'$") as caught:
        weights["absent"]
    assert isinstance(caught.value, gg.Error)
    with pytest.raises(KeyError, match="'matrix2'; the nearest is 'matrix'"):
        weights["matrix2"]


@pytest.mark.parametrize("name", [name for name in TYPE_NAMES.values() if hasattr(gguf.quants, name.upper())])
def test_every_block_type_that_gguf_decodes_gives_its_values(path, name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks = np.random.default_rng(0).integers(120, size=(3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    weights = gg.load_weights(write_gguf(path, {"blocks": blocks} | TENSORS, types={"blocks": name}))
    assert weights["blocks"].dtype == (name if name in PACKED else "float32")
    np.testing.assert_array_equal(weights["blocks"].numpy(), gguf.dequantize(blocks, kind))
    np.testing.assert_array_equal(weights["matrix"].numpy(), TENSORS["matrix"])


@pytest.mark.parametrize(("code", "name"), [(15, "q8_k"), (999, "GGUF type 999")])
def test_a_tensor_of_an_unknown_type_is_an_error_only_when_used(path, code, name):
    tensors = {"exotic": np.zeros((2, 54), np.uint8), "matrix": TENSORS["matrix"]}
    data = write_gguf(path, tensors, types={"exotic": "tq1_0"}).read_bytes()
    path.write_bytes(data.replace(struct.pack("<QQI", 256, 2, 34), struct.pack("<QQI", 256, 2, code)))
    weights = gg.load_weights(path)
    assert "exotic" in weights
    np.testing.assert_array_equal(weights["matrix"].numpy(), TENSORS["matrix"])
    with pytest.raises(FormatError, match=f"'exotic' cannot be used.*{name}"):
        weights["exotic"]


def test_shards_open_from_any_one_or_from_their_folder(shards):
    assert len(shards) == 3
    for path in [*shards, shards[0].parent]:
        weights = gg.load_weights(path)
        assert_holds(weights, TENSORS)
        assert weights.metadata["answer"] == 42


@needs_links
def test_a_symlink_to_a_shard_finds_the_others(shards, tmp_path_factory):
    link = tmp_path_factory.mktemp("elsewhere") / "current.gguf"
    link.symlink_to(shards[1])
    assert_holds(gg.load_weights(link), TENSORS)


def test_a_missing_shard_is_named(shards):
    shards[2].unlink()
    with pytest.raises(NotFoundError, match=r"shard 'model-00003-of-00003\.gguf' is missing"):
        gg.load_weights(shards[0])


def test_a_renamed_shard_is_not_taken_for_a_whole_model(shards, path):
    with pytest.raises(FormatError, match="one of 3 shards"):
        gg.load_weights(shards[0].rename(path))


def test_a_shard_in_the_wrong_place_is_refused(shards):
    shards[2].write_bytes(shards[1].read_bytes())
    with pytest.raises(FormatError, match=r"do not belong together: split\.no is 1, not 2"):
        gg.load_weights(shards[0])
