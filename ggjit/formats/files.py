"""Reads small files, text and JSON, and turns each way in which that fails into a clear error."""

import io
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from ggjit.errors import FormatError, NotFoundError

MAX_JSON_BYTES = 100_000_000  # the limit that the safetensors format sets on its header
MAX_TEXT_BYTES = 100_000_000  # far more than any context holds


def read_bytes(path: Path, limit: int) -> bytes:
    """The file's first `limit` bytes."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size or limit))  # a pipe has no size
    except OSError as error:
        raise NotFoundError(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path, MAX_TEXT_BYTES + 1), str(path))


def decode_text(data: bytes, origin: str) -> str:
    """UTF-8 text, without its byte order mark, and with "\\n" to end each line."""
    if len(data) > MAX_TEXT_BYTES:
        raise FormatError(f"{origin}: the text passes the limit of {MAX_TEXT_BYTES:,} bytes")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(
            f"{origin}: line {line} has the byte {error.object[error.start]:#04x}, which is not valid "
            "UTF-8 there; save the text as UTF-8"
        ) from None
    if "\0" in text:
        raise FormatError(f"{origin}: this has zero bytes, so it is not plain text; save the text as UTF-8")
    return text


def read_json(path: Path) -> dict[str, Any]:
    if len(text := read_bytes(path, MAX_JSON_BYTES + 1)) > MAX_JSON_BYTES:
        raise FormatError(f"{path}: the JSON passes the limit of {MAX_JSON_BYTES:,} bytes")
    return parse_json(text, str(path))


def parse_json(text: bytes, origin: str, *, unique_keys: bool = False) -> dict[str, Any]:
    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"two keys are named {key!r}")
        return members

    decoded = decode_text(text, origin)
    try:
        value = json.loads(decoded, object_pairs_hook=checked if unique_keys else None)
    except RecursionError:
        raise FormatError(f"{origin}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"{origin}: the JSON is cut off or damaged: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{origin}: the JSON must be an object, but is a {type(value).__name__}")
    return value
