"""The naming rule for a model that is split over files: stem-00001-of-00003.suffix."""

import re
from pathlib import Path

from ggjit.errors import NotFoundError
from ggjit.formats.folders import Folder, aliases

_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>(?!0{5})\d{5})(?P<suffix>\.\w+|)", re.DOTALL)


def whole_name(name: str) -> str:
    """A name that all shards of one model have in common."""
    match = _SHARD.fullmatch(name)
    return match["stem"] + match["suffix"] if match else name


def shard_paths(path: Path, folder: Folder) -> list[Path]:
    """Every shard of the model that this file is part of, in order; the file alone if it is whole."""
    for alias in aliases(path):
        if match := _SHARD.fullmatch(alias.name):
            stem, count, suffix = match.groups()
            names = (f"{stem}-{number:05}-of-{count}{suffix}" for number in range(1, int(count) + 1))
            return [fetch_shard(name, folder, path) for name in names]
    return [path]


def fetch_shard(name: str, folder: Folder, opened: Path) -> Path:
    path = folder.fetch(name)
    if path is None:
        raise NotFoundError(f"{opened}: the model's shard {name!r} is missing; all must be in one folder")
    return path
