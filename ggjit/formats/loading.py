"""Hands a model's file to the reader of its format."""

import os

from ggjit.formats.gguf import read_gguf
from ggjit.formats.identify import identify
from ggjit.formats.location import Location, open_model
from ggjit.formats.safetensors import read_index, read_safetensors
from ggjit.formats.weights import Weights

_READERS = {"gguf": read_gguf, "safetensors": read_safetensors, "json": read_index}


def load_weights(path_or_repo: str | os.PathLike[str], *, revision: str | None = None) -> Weights:
    """Opens a model as a read-only mapping of names to constants, with `.metadata`.

    The argument is a GGUF or safetensors file, any shard of one, a folder with one model, or a hub
    repository ("owner/name"), of which `revision` names a branch, a tag or a commit. Only headers are read:
    each constant is a view of the mapped file.
    """
    return open_model(path_or_repo, revision, read_weights)


def read_weights(location: Location) -> Weights:
    path = location.model_path
    return _READERS[identify(path)](path, location.folder)
