"""Reads safetensors files: a 64-bit length, a JSON header of that length, then the tensors' bytes."""

import re
from pathlib import Path
from typing import Any

from ggjit.buffers.mapped import MappedFile
from ggjit.errors import FormatError
from ggjit.formats.files import MAX_JSON_BYTES, parse_json, read_json
from ggjit.formats.folders import Folder, aliases
from ggjit.formats.identify import identify
from ggjit.formats.shards import fetch_shard, shard_paths
from ggjit.formats.weights import Entry, Weights, cut_short

_NUMBERED = re.compile(r"\d-of-\d")
TYPE_NAMES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
}


def read_safetensors(path: Path, folder: Folder) -> Weights:
    """Only the index defines a model's shards: some count from 0, and some have other widths of number."""
    names = {alias.name for alias in aliases(path)}
    if any(_NUMBERED.search(name) for name in names):
        indices = (folder.fetch(name) for name in folder.names() if name.endswith(".safetensors.index.json"))
        for index in filter(None, indices):
            shard_of = read_json(index).get("weight_map")
            if isinstance(shard_of, dict) and any(name in shard_of.values() for name in names):
                return read_index(index, folder)
    return _join(path, shard_paths(path, folder))


def read_index(path: Path, folder: Folder) -> Weights:
    """Reads the shards that a model.safetensors.index.json lists."""
    shard_of = read_json(path).get("weight_map")
    if not isinstance(shard_of, dict):
        raise FormatError(f"{path}: this is JSON, but not a safetensors index: it has no weight_map")
    for shard in shard_of.values():
        if not isinstance(shard, str) or Path(shard).name != shard:
            raise FormatError(f"{path}: a shard must be a file name in the same folder, not {shard!r}")
    weights = _join(path, [fetch_shard(shard, folder, path) for shard in sorted(set(shard_of.values()))])
    for name, shard in shard_of.items():
        if name not in weights:
            raise FormatError(f"{path}: the index puts tensor {name!r} in {shard!r}, which lacks it")
    return weights


def _join(path: Path, shards: list[Path]) -> Weights:
    entries: list[Entry] = []
    metadata: dict[str, Any] = {}
    for shard in shards:
        if identify(shard) != "safetensors":
            raise FormatError(f"{shard}: this shard is not a safetensors file")
        file = MappedFile(shard)
        header, start = read_header(shard, file)
        notes = header.pop("__metadata__", None) or {}
        if not isinstance(notes, dict):
            raise FormatError(f"{shard}: __metadata__ must be an object, but is a {type(notes).__name__}")
        metadata |= notes
        entries += (_entry(shard, file, start, name, fields) for name, fields in header.items())
    return Weights(path, entries, metadata)


def read_header(path: Path, file: MappedFile) -> tuple[dict[str, Any], int]:
    """The header, and the offset of the data after it."""
    length = int.from_bytes(file.memory[:8].tobytes(), "little")
    end = 8 + length
    if end > file.size:
        raise cut_short(path, "the header", end, file.size)
    if length > MAX_JSON_BYTES:
        raise FormatError(f"{path}: the header has {length:,} bytes; the limit is {MAX_JSON_BYTES:,}")
    return parse_json(file.memory[8:end].tobytes(), str(path), unique_keys=True), end


def _entry(path: Path, file: MappedFile, start: int, name: str, fields: Any) -> Entry:
    match fields:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)
        ):
            entry = Entry(path, file, name, TYPE_NAMES.get(code, code), tuple(shape), start + begin)
        case _:
            raise FormatError(f"{path}: tensor {name!r} needs a dtype, a shape and two offsets, all valid")
    if start + end > file.size:
        raise cut_short(path, f"tensor {name!r}", start + end, file.size)
    if entry.dtype and end - begin != entry.nbytes:
        raise FormatError(
            f"{path}: tensor {name!r} has {end - begin:,} bytes, "
            f"but {entry.shape} of {entry.dtype} takes {entry.nbytes:,}"
        )
    return entry
