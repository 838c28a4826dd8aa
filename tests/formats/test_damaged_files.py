"""A file that is not a sound model is refused at once, with an error that says what it is."""

import contextlib
import json
import os
import struct
import tracemalloc

import gguf
import numpy as np
import pytest

import ggjit as gg
from ggjit.errors import FormatError
from tests.formats.writers import sample_tensors, write_gguf, write_safetensors

UINT8, UINT32, STRING, ARRAY = 0, 4, 8, 9
HUGE = 2**62
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def string(text):
    return struct.pack("<Q", len(text)) + text


def header(tensors=0, keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def key(kind, value, name=b"k"):
    return string(name) + struct.pack("<I", kind) + value


def array(kind, count):
    return struct.pack("<IQ", kind, count)


def tensor(shape, kind=0, offset=0):
    return string(b"w") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def safetensors(text=None, **fields):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | fields
    return string(text or json.dumps({"w": entry}).encode())


REFUSALS = {
    "lfs pointer": (LFS_POINTER, "Git LFS pointer"),
    "html": (b"\n <!DOCTYPE html><html>404</html>", "HTML page"),
    "ggml": (b"lmgg", "old GGML format"),
    "ggjt": (b"tjgg\3\0\0\0", "old GGML format"),
    "pytorch": (b"PK\3\4", "zip archive"),
    "text": (b"Entry not found", "neither GGUF nor safetensors: it begins with b'Entry no'"),
    "version 1": (header(version=1), "version 1; ggjit reads versions 2 and 3"),
    "version 4": (header(version=4), "version 4"),
    "tensor count": (header(tensors=HUGE), "a list of [0-9,]+ tensors would end"),
    "key count": (header(keys=HUGE), "a list of [0-9,]+ keys would end"),
    "key length": (header(keys=1) + struct.pack("<Q", 2**64 - 1), "a string in the header would end"),
    "number count": (header(keys=1) + key(ARRAY, array(UINT32, HUGE)), "values would end"),
    "string count": (header(keys=1) + key(ARRAY, array(STRING, HUGE)), "values would end"),
    "nesting": (header(keys=1) + key(ARRAY, array(ARRAY, 1) * 5000), "nested past the limit of 8"),
    "value type": (header(keys=1) + key(77, b""), "unknown metadata type 77"),
    "repeated key": (header(keys=2) + 2 * key(UINT8, b"\1"), "two keys named 'k'"),
    "alignment 0": (header(keys=1) + key(UINT8, b"\0", b"general.alignment"), "is 0; it must be a power"),
    "alignment 24": (header(keys=1) + key(UINT8, b"\x18", b"general.alignment"), "is 24; it must be a power"),
    "rank": (header(tensors=1) + string(b"w") + struct.pack("<I", 2**31), "axes; the limit is 16"),
    "shape": (header(tensors=1) + tensor([2**32, 2**32]), "tensor 'w' would end"),
    "offset": (header(tensors=1) + tensor([1], offset=2**64 - 32), "tensor 'w' would end"),
    "unaligned offset": (header(tensors=1) + tensor([1], offset=4), "offset 4, which is no multiple of 32"),
    "shard count": (header(keys=1) + key(STRING, string(b"\x1b[2J"), b"split.count"), r"is '\\x1b\[2J'; it must be"),
    "partial block": (header(tensors=1) + tensor([16, 2], kind=8), "rows of 16, but q8_0 comes in blocks of 32"),
    "repeated tensor": (header(tensors=2) + 2 * tensor([1]), "two tensors named 'w'"),
    "header length": (struct.pack("<Q", 2**50) + b"{}", "the header would end"),
    "broken json": (safetensors(b'{"w": '), "JSON is cut off or damaged"),
    "deep json": (safetensors(b'{"w":' + b"[" * 100_000), "nested too deeply"),
    "entry": (safetensors(b'{"w": 3}'), "'w' needs a dtype, a shape and two offsets"),
    "notes": (safetensors(b'{"__metadata__": 3}'), "__metadata__ must be an object"),
    "negative size": (safetensors(shape=[-2]), "'w' needs a dtype"),
    "negative offset": (safetensors(data_offsets=[-8, 0]), "'w' needs a dtype"),
    "wrong size": (safetensors(shape=[3]), r"'w' has 8 bytes, but \(3,\) of float32 takes 12"),
    "far offset": (safetensors(data_offsets=[HUGE, HUGE + 8]), "tensor 'w' would end"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@contextlib.contextmanager
def allocating_little():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("case", REFUSALS)
def test_the_error_says_what_is_wrong(path, case):
    data, message = REFUSALS[case]
    path.write_bytes(data + bytes(256))
    with allocating_little(), pytest.raises(FormatError, match=rf"model\.gguf: .*{message}"):
        gg.load_weights(path)


@pytest.mark.parametrize(
    "start",
    [
        header(keys=1) + key(ARRAY, array(STRING, 2**26)),
        header(keys=1) + key(STRING, struct.pack("<Q", 2**29)),
        header(tensors=2**24),
        struct.pack("<Q", 2**29) + b"{",
    ],
    ids=["values", "bytes", "tensors", "json"],
)
def test_a_header_past_the_limits_is_refused_though_the_file_has_room(path, start):
    path.write_bytes(start)
    os.truncate(path, 2**30)
    with allocating_little(), pytest.raises(FormatError, match="the limit"):
        gg.load_weights(path)


def test_json_past_the_limit_is_not_taken_for_cut_off(path, monkeypatch):
    monkeypatch.setattr("ggjit.formats.files.MAX_JSON_BYTES", 10)
    path.write_text('{"weight_map": {}}')
    with pytest.raises(FormatError, match="passes the limit of 10 bytes"):
        gg.load_weights(path)


def test_big_endian_gguf_is_named(path):
    write_gguf(path, {"w": np.ones(8, np.float32)}, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(FormatError, match="big-endian"):
        gg.load_weights(path)


@pytest.mark.parametrize("write", [write_gguf, write_safetensors])
def test_a_download_cut_off_at_any_byte_is_named(path, write):
    write(path, {"w": np.ones((2, 8), np.float32)}, {"name": "tiny"})
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(FormatError, match="cut off"):
            gg.load_weights(path)


def test_a_download_cut_off_inside_a_vocabulary_is_named(path):
    write_gguf(path, {}, {"words": ["word"] * 50, "last": "x" * 32})
    for size in reversed(range(path.stat().st_size - 32)):
        os.truncate(path, size)
        with pytest.raises(FormatError, match="cut off"):
            gg.load_weights(path)


@pytest.mark.parametrize("write", [write_gguf, write_safetensors])
def test_a_header_with_any_byte_altered_loads_or_is_a_clear_error(path, write):
    data = write(path, sample_tensors(), {"name": "tiny"}).read_bytes()
    for offset in range(400):
        altered = path.with_name(f"{offset}.gguf")
        altered.write_bytes(data[:offset] + bytes([data[offset] ^ (1 << offset % 8)]) + data[offset + 1 :])
        with contextlib.suppress(FormatError):
            dict(gg.load_weights(altered))


def test_a_tensor_past_four_gigabytes_has_the_right_values(path):
    offset, values = 2**32 + 64, np.arange(8, dtype=np.float32)
    with path.open("wb") as file:
        file.write(header(tensors=1) + tensor([8], offset=offset))
        file.seek(64 + offset)
        file.write(values.tobytes())
    np.testing.assert_array_equal(gg.load_weights(path)["w"].numpy(), values)
