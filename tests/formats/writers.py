"""Writes test files with the gguf and safetensors packages, which share no code with our readers."""

import json

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file


def write_gguf(path, tensors, metadata=(), *, types=(), alignment=None, architecture="llama", **options):
    """`types` maps names to quantised types; float tensors are quantised and uint8 ones taken as blocks."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in dict(metadata).items():
        is_count = type(value) is int and 0 <= value < 2**32  # llama.cpp insists on these being unsigned
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value))
    for name, array in tensors.items():
        kind = gguf.GGMLQuantizationType[types[name].upper()] if name in types else None
        if array.dtype == ml_dtypes.bfloat16:
            array, kind = array.view(np.uint8), gguf.GGMLQuantizationType.BF16
        elif kind is not None and array.dtype != np.uint8:
            array = gguf.quantize(array, kind)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_safetensors(path, tensors, metadata=None):
    save_file(tensors, path, metadata)
    return path


def write_sharded_safetensors(folder, tensors, count):
    """Writes shards and their index as transformers names them, and returns the shards' paths."""
    paths = [folder / f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]
    shard_of = {name: paths[index % count] for index, name in enumerate(tensors)}
    for path in paths:
        write_safetensors(path, {name: array for name, array in tensors.items() if shard_of[name] == path})
    index = {"weight_map": {name: path.name for name, path in shard_of.items()}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return paths


def sample_tensors():
    random = np.random.default_rng(0)
    return {
        "matrix": random.standard_normal((3, 64)).astype(np.float32),
        "odd": random.standard_normal(7).astype(np.float16),
        "cube": random.standard_normal((2, 3, 5)).astype(np.float32),
        "brain": random.standard_normal((5, 3)).astype(ml_dtypes.bfloat16),
        "counts": random.integers(-(2**31), 2**31, (2, 3), np.int32),
        "big": random.integers(-(2**62), 2**62, 3, np.int64),
    }


def assert_holds(weights, tensors):
    assert sorted(weights) == sorted(tensors)
    for name, array in tensors.items():
        assert (weights[name].name, weights[name].dtype) == (name, array.dtype.name)
        np.testing.assert_array_equal(weights[name].numpy(), array, strict=True)
