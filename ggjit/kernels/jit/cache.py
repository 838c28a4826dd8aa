"""The code cache: object code in memory and on disk, so that a warm start builds no IR.

An entry's name is the hash of all that its code depends on. Its bytes are a checksum, then the code. The
cache is disposable: a folder that cannot be used, or an entry that is damaged, costs only a compilation.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import os
import re
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from ggjit import settings
from ggjit.errors import ArgumentError
from ggjit.kernels.jit import llvm
from ggjit.locks import Lock

_PACKAGE = Path(__file__).parents[2]
_CHECKSUM_BYTES = 32
_MOST_BYTES, _BLOCK_BYTES = 128 << 20, 4096  # on disk, where a file takes whole blocks
_OUR_FILE = re.compile(r"[0-9a-f]{40}\.[os](\.\w+\.tmp)?")  # the folder may also hold a user's

_loading = Lock()
_loaded: weakref.WeakValueDictionary[str, llvm.Library] = weakref.WeakValueDictionary()
_recent: collections.deque[llvm.Library] = collections.deque(maxlen=256)  # keeps dropped plans' code loaded


@cache
def _generators_digest() -> str:
    """Generators call each other freely, so the source of all of them is part of every key."""
    digest = hashlib.sha256()
    for folder in ("graph", "loops", "kernels", "backends/cpu"):
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    code = entry[_CHECKSUM_BYTES:]
    return code if entry[:_CHECKSUM_BYTES] == _checksum(path.name, code) else None


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".tmp")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(path.name, code) + code)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise
        # A name is as good as random, so this happens once for each MiB written, by whichever processes.
        if int(path.name[:5], 16) < _on_disk(len(code)):
            _prune(path.parent)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _prune(folder: Path) -> None:
    """Deletes the entries that were used longest ago. It needs no lock: a reader gets a whole entry, or none."""
    entries = []
    with os.scandir(folder) as files:
        for file in (file for file in files if _OUR_FILE.fullmatch(file.name)):
            with contextlib.suppress(OSError):  # another process was quicker
                status = file.stat()
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, file.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += _on_disk(size)
        if total > _MOST_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)


def listing(source: str, machine: llvm.Machine, language: str) -> str:
    """IR as it is after optimisation, or as assembly."""
    if language == "assembly":
        return llvm.assembly(source, machine)
    if language != "ir":
        raise ArgumentError(f"code: the language must be 'loops', 'ir' or 'assembly', not {language!r}")
    return llvm.optimized_ir(source, machine)


def _report(event: str, generate: Callable[[], str], machine: llvm.Machine) -> None:
    print(f"ggjit: {event}", file=sys.stderr)
    for rung, language in ((settings.Debug.IR, "ir"), (settings.Debug.ASSEMBLY, "assembly")):
        if settings.debug() >= rung:
            print(listing(generate(), machine, language), file=sys.stderr)


def _entry_name(*identity: object) -> str:
    return hashlib.sha256(repr((*identity, llvm.VERSION, _generators_digest())).encode()).hexdigest()[:40]


def _obtained(name: str, key: str, make: Callable[[], bytes], report: Callable[[str], None]) -> bytes:
    path = settings.cache_dir() / name
    start, code, action = time.perf_counter(), _read(path), "loaded"
    if code is None:
        code, action = make(), "compiled"
        _write(path, code)
    if settings.debug() >= settings.Debug.KERNELS:
        report(f"{action} {len(code):,} bytes in {(time.perf_counter() - start) * 1e3:.1f} ms: {key[:200]}")
    return code


def assembly(key: str, generate: Callable[[], str], machine: llvm.Machine, header: Callable[[], str]) -> str:
    """For a driver that takes text: the assembly that `key` stands for, after a header that is cached with it."""

    def make() -> bytes:
        return (header() + llvm.assembly(generate(), machine)).encode()

    name = _entry_name(key, machine) + ".s"
    return _obtained(name, key, make, lambda event: _report(event, generate, machine)).decode()


def load(
    key: str,
    generate: Callable[[], str],
    machine: llvm.Machine,
    exports: Sequence[str],
    imports: Mapping[str, int] | None = None,
    callees: Sequence[llvm.Library] = (),
) -> llvm.Library:
    """The code that `key` stands for. `generate` gives its IR, and is called only if no cache has it."""
    name = _entry_name(key, machine, llvm.host_triple()) + ".o"
    with _loading:
        if (library := _loaded.get(name)) is None:
            code = _obtained(
                name,
                key,
                lambda: llvm.object_code(generate(), machine),
                lambda event: _report(event, generate, machine),
            )
            library = _loaded[name] = llvm.Library(code, exports, imports or {}, callees)
            _recent.append(library)
        return library
