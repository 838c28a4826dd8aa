"""A Hugging Face repository as a folder whose files are downloaded when they are asked for."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

from ggjit.errors import NotFoundError

# huggingface_hub lets the errors of its HTTP library through. They share no base class with its own,
# and the library changes between releases, so the calls below catch Exception.


@dataclass(frozen=True)
class HubFolder:
    """One directory of a repository, at first its top."""

    repo: str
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
        try:
            return self.snapshot / path if self.snapshot else Path(hf_hub_download(self.repo, path))
        except Exception as error:
            raise NotFoundError(f"{self.repo}: cannot download {path}: {_reason(error)}") from error


def open_repository(repo: str) -> HubFolder:
    """The repository, or what was downloaded from it earlier if the hub does not answer."""
    from huggingface_hub import HfApi, constants

    try:  # not `list_repo_files`, which has no timeout, and with no network retries for 23 seconds
        listed = HfApi().model_info(repo, timeout=constants.HF_HUB_ETAG_TIMEOUT).siblings
        return HubFolder(repo, [file.rfilename for file in listed or []])
    except Exception as error:
        if snapshot := _cached_snapshot(repo):
            files = filter(Path.is_file, snapshot.rglob("*"))
            return HubFolder(repo, [file.relative_to(snapshot).as_posix() for file in files], snapshot)
        raise NotFoundError(f"{repo}: there is no such file or folder, and {_reason(error)}") from error


def _cached_snapshot(repo: str) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repo, local_files_only=True, allow_patterns=[]))
    except (OSError, ValueError):
        return None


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
