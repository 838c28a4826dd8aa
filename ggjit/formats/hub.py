"""A Hugging Face repository as a folder whose files are downloaded when they are asked for."""

import contextlib
import os
import posixpath
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ggjit.errors import NotFoundError
from ggjit.formats.folders import is_sidecar

# huggingface_hub lets the errors of its HTTP library through. They share no base class with its own,
# and the library changes between releases, so the calls below catch Exception.


@dataclass(frozen=True)
class HubFolder:
    """One directory of one commit of a repository, at first its top."""

    repo: str
    revision: str  # as the user names it
    commit: str
    paths: list[str]  # of all the repository's files
    snapshot: Path | None = None  # an earlier download that stands in for the hub
    directory: str = ""

    def names(self) -> list[str]:
        return sorted(name for directory, name in map(posixpath.split, self.paths) if directory == self.directory)

    def fetch(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download

        if name not in self.names():
            return None
        path = posixpath.join(self.directory, name)
        if self.snapshot:
            return self.snapshot / path
        try:
            downloaded = Path(hf_hub_download(self.repo, path, revision=self.commit))
        except Exception as error:
            raise NotFoundError(f"{self.repo}: cannot download {path}: {_reason(error)}") from error
        self._record_revision()
        return downloaded

    def _record_revision(self) -> None:
        """Notes in the cache which commit the revision means, as a download by its name would, for use offline."""
        ref = _cache_of(self.repo) / "refs" / self.revision
        with contextlib.suppress(OSError):  # the cache may be read-only
            if self.revision != self.commit and not (ref.is_file() and ref.read_text() == self.commit):
                ref.parent.mkdir(parents=True, exist_ok=True)
                (draft := ref.with_name(f"{uuid.uuid4().hex}.tmp")).write_text(self.commit)
                draft.replace(ref)


def open_repository(repo: str, revision: str) -> list[HubFolder]:
    """The revision's commit, or if the hub does not answer, each earlier download that can stand in for it."""
    from huggingface_hub import HfApi, constants, errors

    try:  # not `list_repo_files`, which has no timeout, and with no network retries for 23 seconds
        info = HfApi().model_info(repo, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        paths = _without_sidecars(file.rfilename for file in info.siblings or [])
        return [HubFolder(repo, revision, info.sha or revision, paths)]
    except errors.RevisionNotFoundError as error:
        raise NotFoundError(f"{repo}: the hub repository has no branch, tag or commit {revision!r}") from error
    except Exception as error:
        if snapshots := _cached_snapshots(repo, revision):
            return [HubFolder(repo, revision, each.name, _files_in(each), each) for each in snapshots]
        raise NotFoundError(f"{repo}: there is no such file or folder, and {_reason(error)}") from error


def _cache_of(repo: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser() / f"models--{repo.replace('/', '--')}"


def _cached_snapshots(repo: str, revision: str) -> list[Path]:
    """The revision's last known commit. For main, the others follow, newest first, but for those of other names."""
    refs = _cache_of(repo) / "refs"
    try:
        commits = {name: (refs / name).read_text().strip() for name in _files_in(refs)}
        snapshots = sorted((_cache_of(repo) / "snapshots").iterdir(), key=os.path.getmtime, reverse=True)
    except (OSError, ValueError):
        return []
    named = [each for each in snapshots if each.name == commits.get(revision, revision)]
    unnamed = [each for each in snapshots if each.is_dir() and each.name not in commits.values()]
    return named + unnamed if revision == "main" else named


def _files_in(directory: Path) -> list[str]:
    return _without_sidecars(file.relative_to(directory).as_posix() for file in directory.rglob("*") if file.is_file())


def _without_sidecars(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not is_sidecar(posixpath.basename(path))]


def _reason(error: Exception) -> str:
    from huggingface_hub import errors

    match error:
        case errors.LocalEntryNotFoundError(__cause__=Exception() as cause):  # blames the connection, whatever failed
            return _reason(cause)
        case errors.GatedRepoError():
            return "the hub repository is gated; accept its terms there, then run `hf auth login`"
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return "the hub has no such repository (for a private one, run `hf auth login`)"
        case errors.OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE forbids asking the hub"
        case errors.HfHubHTTPError() if error.response.status_code == 401:
            return "the hub refuses access; check HF_TOKEN, or run `hf auth login`"
        case errors.HfHubHTTPError():
            return f"the hub answered with HTTP status {error.response.status_code}"
        case OSError(errno=int()):  # from the cache's disk: the HTTP library has other types for the network
            return str(error)
    detail = str(error).partition("\n")[0] or type(error).__name__
    return f"the request to the hub failed ({detail})"
