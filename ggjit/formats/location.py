"""Works out which model a path or a repository name means."""

import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ggjit.caching import cached_property
from ggjit.errors import ArgumentError, NotFoundError
from ggjit.formats.folders import Folder, LocalFolder, aliases
from ggjit.formats.hub import HubFolder, open_repository
from ggjit.formats.shards import whole_name

T = TypeVar("T")

_MODEL_SUFFIXES = (".gguf", ".safetensors", ".safetensors.index.json")
_CHECKPOINT_NAMES = ("model.safetensors", "model.safetensors.index.json")
_REPOSITORY = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<tag>\w[\w./-]*))?", re.ASCII)
_REVISION = re.compile(r"\w[^\s/\\:\0]*(/\w[^\s/\\:\0]*)*")  # it also names a file in the cache
_FILE_SUFFIXES = (".gguf", ".safetensors", ".json", ".bin", ".onnx")


@dataclass
class Location:
    """A folder, and the file in it that the user named, if they named one."""

    label: str
    folder: Folder
    file_name: str | None = None

    @cached_property
    def model_name(self) -> str:
        if self.file_name is not None:
            return self.file_name
        names = [name for name in self.folder.names() if name.lower().endswith(_MODEL_SUFFIXES)]
        for name in _CHECKPOINT_NAMES:
            if name in names:
                return name
        models = sorted({whole_name(name).removesuffix(".index.json"): name for name in names}.values())
        if not models:
            raise self.lacks("there is no GGUF or safetensors file here")
        if len(models) > 1:
            on_hub = isinstance(self.folder, HubFolder) and models[0].lower().endswith(".gguf")
            remedy = f"pick one, as in {self.label}:Q4_K_M" if on_hub else "give the path of one"
            raise ArgumentError(f"{self.label}: there are {len(models)} models here ({', '.join(models)}); {remedy}")
        return models[0]

    @cached_property
    def model_path(self) -> Path:
        if not (path := self.folder.fetch(self.model_name)):
            raise self.lacks(f"{self.model_name} is no longer there")
        return path

    def lacks(self, what: str) -> NotFoundError:
        is_offline = isinstance(self.folder, HubFolder) and self.folder.snapshot
        caveat = " (this is an earlier download, since the hub cannot be asked)" if is_offline else ""
        return NotFoundError(f"{self.label}: {what}{caveat}")


def open_model(path_or_repo: str | os.PathLike[str], revision: str | None, read: Callable[[Location], T]) -> T:
    """Finds a model, and gives what `read` makes of it. Offline, that is the first download that lacks no file.

    A path that exists wins. Otherwise only a string like "owner/name" or "owner/name:tag" goes to the hub.
    """
    if revision is not None and not (isinstance(revision, str) and _REVISION.fullmatch(revision)):
        raise ArgumentError(f"revision is {revision!r}; it must name a branch, a tag or a commit")
    if not isinstance(path_or_repo, str | os.PathLike) or not os.fspath(path_or_repo):
        raise ArgumentError(f"a model is named by a path or a hub repository, not by {path_or_repo!r}")
    label = os.fsdecode(path_or_repo)
    if location := _on_disk(label):
        if revision is not None:
            raise ArgumentError(f"{label}: this is a path, and only a hub repository has a revision")
        return read(location)
    named = _REPOSITORY.fullmatch(label) if isinstance(path_or_repo, str) else None
    if not named or named["repo"].lower().endswith(_FILE_SUFFIXES):
        is_bare = _REPOSITORY.fullmatch(f"owner/{label}") and not label.lower().endswith(_FILE_SUFFIXES)
        hint = "; a hub repository is named as owner/name" if is_bare else ""
        raise NotFoundError(f"{label}: there is no such file or folder{hint}")
    failures = []
    for repository in open_repository(named["repo"], revision or "main"):
        try:
            return read(_in_repository(label, repository, named["tag"]))
        except NotFoundError as error:
            failures.append(error)
    raise failures[0]


def model_title(path_or_repo: str | os.PathLike[str]) -> str:
    """A model's name, without the folders that lead to it."""
    path = Path(os.path.abspath(os.fsdecode(path_or_repo)))
    return (path.parent if path.name in ("config.json", *_CHECKPOINT_NAMES) else path).name


def _on_disk(label: str) -> Location | None:
    path = Path(os.path.expanduser(label)).absolute()
    if os.path.isdir(path):
        return Location(label, LocalFolder(path))
    if os.path.isfile(path):
        return Location(label, LocalFolder(*(alias.parent for alias in aliases(path))), path.name)
    if os.path.lexists(path):
        raise NotFoundError(f"{label}: this is a broken link, a pipe or a device, not a file or folder")
    return None


def _in_repository(label: str, repository: HubFolder, tag: str | None) -> Location:
    if not tag:
        return Location(label, repository)
    directory, name = posixpath.split(_pick_gguf(repository, tag))
    return Location(label, replace(repository, directory=directory), name)


def _pick_gguf(repository: HubFolder, tag: str) -> str:
    """The GGUF file whose path is the tag, or has it as a word: Q6_K is not Q6_K_L, nor is F16 BF16."""
    paths = [path for path in sorted(repository.paths, reverse=True) if path.lower().endswith(".gguf")]
    if tag in paths:
        return tag
    # The first shard stands for its model. An mmproj file holds only a model's vision encoder.
    models = sorted({whole_name(path): path for path in paths if "mmproj" not in path.lower()}.values())
    word = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?!\w)", re.IGNORECASE)
    match [path for path in models if word.search(path)]:
        case [path]:
            return path
        case []:
            place = "the hub does not answer, and the earlier download" if repository.snapshot else "it"
            raise NotFoundError(
                f"{repository.repo}: no GGUF file is named {tag}; {place} has {', '.join(models) or 'none'}"
            )
        case several:
            raise ArgumentError(
                f"{repository.repo}: {tag} fits {len(several)} files ({', '.join(several)}); "
                "put the whole name of one after the colon"
            )
