"""Tells a file's format from its first bytes, and says what a file is when it is not a model."""

from pathlib import Path
from typing import Literal

from ggjit.errors import FormatError
from ggjit.formats.files import read_bytes

_LOOKALIKES = {
    (b"version https://git-lfs",): "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`",
    (b"<!doctype", b"<html", b"<head", b"<?xml"): "an HTML page, not a model; the download probably failed",
    (b"lmgg", b"fmgg", b"tjgg"): "in the old GGML format; convert it to GGUF",
    (b"pk\x03\x04",): "a zip archive, such as a PyTorch checkpoint; save it as safetensors",
    (b"\0\5\x16\7",): "the attributes that macOS keeps beside a file; open the one without ._ before its name",
}


def _as_text(head: bytes) -> bytes:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()


def refuse_lookalike(path: Path) -> None:
    text = _as_text(read_bytes(path, limit=64))
    for beginnings, description in _LOOKALIKES.items():
        if text.startswith(beginnings):
            raise FormatError(f"{path}: this is {description}")


def identify(path: Path) -> Literal["gguf", "safetensors", "json"]:
    head = read_bytes(path, limit=64)
    if head.startswith(b"GGUF"):
        return "gguf"
    if head[7:9] == b"\0{":  # the top of a 64-bit length, then a JSON object
        return "safetensors"
    if _as_text(head).startswith(b"{"):
        return "json"
    refuse_lookalike(path)
    if len(head) < 9:
        raise FormatError(f"{path}: the file is empty or cut off: it has {len(head)} bytes")
    raise FormatError(f"{path}: this is neither GGUF nor safetensors: it begins with {head[:8]!r}")
