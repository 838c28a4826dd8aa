"""The safetensors file that holds a saved graph: its version, its checksums, and its atomic writing."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ggjit.buffers.mapped import MappedFile
from ggjit.errors import FormatError, NotFoundError
from ggjit.formats.files import MAX_JSON_BYTES, parse_json
from ggjit.formats.identify import identify
from ggjit.formats.safetensors import TYPE_NAMES, read_header
from ggjit.formats.weights import cut_short
from ggjit.graph.dtypes import DType
from ggjit.graph.leaves import Source

VERSION = 1
"""It goes up when a file may hold what earlier releases would misread. Every earlier version must still load."""

_ALIGNMENT = 64
_CODES = {name: code for code, name in TYPE_NAMES.items()} | {"complex64": "C64"}


class Stored(NamedTuple):
    source: Source
    shape: tuple[int, ...]
    dtype: DType

    def described(self, start: int) -> dict[str, Any]:
        """A dtype that safetensors lacks, such as a block format, is stored as rows of bytes."""
        code, shape = _CODES.get(self.dtype.name), self.shape
        shape = shape if code else (*shape[:-1], self.dtype.nbytes(shape[-1] if shape else 1))
        return {"dtype": code or "U8", "shape": shape, "data_offsets": [start, start + self.source.memory.size]}


def checksum(source: Source) -> int:
    found = zlib.crc32(source.memory.data)
    source.release()
    return found


def write_container(path: Path, document: Mapping[str, Any], tensors: Mapping[str, Stored]) -> None:
    """safetensors allows no gaps, so the widest dtypes come first, and every tensor is aligned."""
    text = json.dumps(document, separators=(",", ":"))
    metadata = {"format": "ggjit", "version": str(VERSION), "crc32": str(zlib.crc32(text.encode())), "graph": text}
    in_order = sorted(tensors.items(), key=lambda pair: -(pair[1].dtype.block_bytes & -pair[1].dtype.block_bytes))
    entries: dict[str, Any] = {"__metadata__": metadata}
    start = 0
    for name, stored in in_order:
        entries[name] = stored.described(start)
        start = entries[name]["data_offsets"][1]
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    if len(header) > MAX_JSON_BYTES:
        raise FormatError(f"save: the graph's nodes take {len(header):,} bytes; the limit is {MAX_JSON_BYTES:,}")
    _replace(path, len(header).to_bytes(8, "little") + header, (stored.source for _, stored in in_order))


def _replace(path: Path, header: bytes, sources: Iterable[Source]) -> None:
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    temporary = target.parent / f".ggjit-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a regular file")
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(header)
            for source in sources:
                file.write(source.memory.data)
                source.release()
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        may_be_mapped = os.name == "nt" and isinstance(error, PermissionError) and target.exists()
        hint = "; Windows cannot replace a file that a loaded graph still reads" * may_be_mapped
        raise NotFoundError(f"save: cannot write {str(path)!r}: {error.strerror}{hint}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


class Container:
    """A saved graph's file, mapped into memory, with its header checked."""

    def __init__(self, path: Path) -> None:
        if identify(path) != "safetensors":
            raise FormatError(f"{path}: this is not a saved graph; load_weights and models.load open models' files")
        self._path, self._file = path, MappedFile(path)
        self._entries, self._start = read_header(path, self._file)
        self._metadata = self._entries.pop("__metadata__", None)

    @property
    def holds_a_graph(self) -> bool:
        return isinstance(self._metadata, dict) and self._metadata.get("format") == "ggjit"

    def document(self) -> dict[str, Any]:
        path, metadata = self._path, self._metadata
        if not self.holds_a_graph:
            raise FormatError(f"{path}: this safetensors file holds no graph; load_weights opens its tensors")
        if (version := metadata.get("version")) != str(VERSION):
            raise FormatError(
                f"{path}: the file has format version {version}, and this ggjit reads up to {VERSION}; upgrade ggjit"
            )
        text = str(metadata.get("graph")).encode(errors="replace")
        if str(zlib.crc32(text)) != metadata.get("crc32"):
            raise FormatError(f"{path}: the file is damaged: the checksum of its graph differs")
        return parse_json(text, str(path))

    def source(self, name: str, crc32: int | None) -> Source:
        match self._entries.get(name):
            case {"data_offsets": [int(begin), int(end)]} if 0 <= begin <= end:
                if self._start + end > self._file.size:
                    raise cut_short(self._path, f"tensor {name!r}", self._start + end, self._file.size)
                source = self._file.region(self._start + begin, end - begin)
                if crc32 is None or checksum(source) == crc32:
                    return source
        raise FormatError(f"{self._path}: the file is damaged: tensor {name!r} is missing, or its checksum differs")
