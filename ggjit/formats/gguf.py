"""Reads GGUF files, versions 2 and 3.

    "GGUF" | version | tensor count | key count | keys and values | tensor descriptions | padding | data

The gguf package has a reader too, but it takes seconds on a real vocabulary.
"""

from pathlib import Path
from typing import Any, NamedTuple

from ggjit.buffers.mapped import MappedFile
from ggjit.errors import FormatError
from ggjit.formats.folders import Folder
from ggjit.formats.gguf_values import ValueReader
from ggjit.formats.identify import identify
from ggjit.formats.shards import shard_paths
from ggjit.formats.weights import Entry, Weights

MAX_RANK = 16

# Every type has its name here, so that it loads as soon as the gguf package can decode it.
TYPE_NAMES = {
    0: "float32", 1: "float16", 28: "float64", 30: "bfloat16",
    24: "int8", 25: "int16", 26: "int32", 27: "int64",
    41: "q1_0", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 9: "q8_1",
    10: "q2_k", 11: "q3_k", 12: "q4_k", 13: "q5_k", 14: "q6_k", 15: "q8_k",
    19: "iq1_s", 29: "iq1_m", 16: "iq2_xxs", 17: "iq2_xs", 22: "iq2_s",
    18: "iq3_xxs", 21: "iq3_s", 20: "iq4_nl", 23: "iq4_xs",
    34: "tq1_0", 35: "tq2_0", 39: "mxfp4", 40: "nvfp4",
}  # fmt: skip


class _TensorInfo(NamedTuple):
    type_name: str
    shape: tuple[int, ...]
    offset: int  # within the data


class _Header(NamedTuple):
    metadata: dict[str, Any]
    entries: list[Entry]


def read_gguf(path: Path, folder: Folder, may_be_cut: bool = False) -> Weights:
    """If the file `may_be_cut`, the tensors past its end are placeholders."""
    metadata, entries = _read_header(path, may_be_cut)
    count = metadata.get("split.count", 1)
    if type(count) is not int or count < 0:
        raise FormatError(f"{path}: split.count is {count!r}; it must be a number of shards")
    if count in (0, 1):  # llama.cpp writes 0 when it merges shards
        return Weights(path, entries, metadata)
    paths = shard_paths(path, folder)
    if len(paths) != count:
        raise FormatError(
            f"{path}: this is one of {count} shards, but its name does not lead to the others; "
            f"it should end like -00001-of-{count:05}.gguf"
        )
    shards = [_Header(metadata, entries) if other == path else _read_header(other, may_be_cut) for other in paths]
    return _join(paths, shards)


def _join(paths: list[Path], shards: list[_Header]) -> Weights:
    entries = [entry for shard in shards for entry in shard.entries]
    expected = {"split.count": len(shards), "split.tensors.count": len(entries)}
    for number, (path, shard) in enumerate(zip(paths, shards, strict=True)):
        for key, value in (expected | {"split.no": number}).items():
            if shard.metadata.get(key, value) != value:
                raise FormatError(
                    f"{path}: the shards do not belong together: {key} is {shard.metadata[key]!r}, not {value}"
                )
    return Weights(paths[0], entries, shards[0].metadata)


def _read_header(path: Path, may_be_cut: bool) -> _Header:
    if identify(path) != "gguf":
        raise FormatError(f"{path}: this shard is not a GGUF file")
    file = MappedFile(path)
    reader = ValueReader(path, file.memory.data)
    _, version = reader.numbers("I", 2)
    _check_version(path, version)
    tensor_count, key_count = reader.count("tensors"), reader.count("keys")
    metadata = _read_metadata(path, reader, key_count)
    alignment = _alignment(path, metadata)
    descriptions = _read_descriptions(path, reader, tensor_count, alignment)
    start = reader.offset + -reader.offset % alignment
    entries = [
        Entry(path, file, name, type_name, shape, start + offset, may_be_cut)
        for name, (type_name, shape, offset) in descriptions.items()
    ]
    return _Header(metadata, entries)


def _check_version(path: Path, version: int) -> None:
    if version in (1 << 24, 2 << 24, 3 << 24):
        raise FormatError(f"{path}: this GGUF file is big-endian; convert it with `gguf-convert-endian`")
    if version not in (2, 3):
        raise FormatError(f"{path}: this is GGUF version {version}; ggjit reads versions 2 and 3")


def _read_metadata(path: Path, reader: ValueReader, count: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for _ in range(count):
        key = reader.string()
        if key in metadata:
            raise FormatError(f"{path}: the metadata has two keys named {key!r}")
        metadata[key] = reader.value()
    return metadata


def _read_descriptions(path: Path, reader: ValueReader, count: int, alignment: int) -> dict[str, _TensorInfo]:
    descriptions = {}
    for _ in range(count):
        name, rank = reader.string(), reader.uint32()
        if name in descriptions:
            raise FormatError(f"{path}: the file has two tensors named {name!r}")
        if rank > MAX_RANK:
            raise FormatError(f"{path}: tensor {name!r} has {rank:,} axes; the limit is {MAX_RANK}")
        shape = reader.numbers("Q", rank)[::-1]  # GGUF lists the innermost axis first
        code, offset = reader.uint32(), reader.uint64()
        if offset % alignment:
            raise FormatError(
                f"{path}: tensor {name!r} has the offset {offset:,}, which is no multiple of {alignment}: "
                "the file is damaged"
            )
        descriptions[name] = _TensorInfo(TYPE_NAMES.get(code, f"GGUF type {code}"), shape, offset)
    return descriptions


def _alignment(path: Path, metadata: dict[str, Any]) -> int:
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise FormatError(f"{path}: general.alignment is {alignment!r}; it must be a power of two")
    return alignment
