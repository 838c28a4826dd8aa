"""The place where a model's files lie together, and its local form."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from ggjit.errors import NotFoundError


class Folder(Protocol):
    """Files by name, on disk or on the hub."""

    def names(self) -> list[str]: ...

    def fetch(self, name: str) -> Path | None:
        """The file's path on disk, or None if there is no such file."""


class LocalFolder:
    """One or more directories, searched in order."""

    def __init__(self, *directories: Path) -> None:
        self._directories = directories

    def names(self) -> list[str]:
        try:
            paths = [path for directory in self._directories for path in directory.iterdir()]
        except OSError as error:
            raise NotFoundError(f"{error.filename}: cannot be read: {error.strerror}") from None
        return sorted({path.name for path in paths if os.path.isfile(path) and not is_sidecar(path.name)})

    def fetch(self, name: str) -> Path | None:
        paths = (directory / name for directory in self._directories)
        return next((path for path in paths if os.path.isfile(path)), None)  # a name may be too long to look up


def is_sidecar(name: str) -> bool:
    """On a disk or in an archive that has no place for a file's attributes, macOS keeps them in ._ and its name."""
    return name.startswith("._")


def aliases(path: Path) -> Iterator[Path]:
    """A path and each symlink target after it. The hub's cache has the useful name in mid-chain."""
    yield path
    while path.is_symlink():
        path = path.parent / path.readlink()
        yield path
