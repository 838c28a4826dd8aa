"""The lazy mapping of names to constants that every weight format is read into."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ggjit.buffers.mapped import MappedFile
from ggjit.errors import DTypeError, FormatError, OutOfMemoryError, ShapeError
from ggjit.graph.dtypes import DType, stored_dtype
from ggjit.graph.leaves import from_source, placeholder
from ggjit.graph.shapes import require_addressable
from ggjit.graph.tensor import Tensor


class MissingTensorError(FormatError, KeyError):
    """A model has no tensor of the name that was asked for."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


def cut_short(path: Path, what: str, end: int, size: int) -> FormatError:
    return FormatError(f"{path}: {what} would end at byte {end:,}, but the file has {size:,}: it is cut off or damaged")


@dataclass(frozen=True)
class Entry:
    """Where one tensor lies in a file. Making an entry checks that the tensor fits there."""

    path: Path
    file: MappedFile
    name: str
    type_name: str
    shape: tuple[int, ...]
    offset: int
    may_be_absent: bool = False
    """Whether it is a placeholder, and no error, if the file ends before it does."""

    def __post_init__(self) -> None:
        dtype, row = self.dtype, self.shape[-1] if self.shape else 1
        if dtype and row % dtype.block_size:
            raise FormatError(
                f"{self.path}: tensor {self.name!r} has rows of {row}, "
                f"but {dtype} comes in blocks of {dtype.block_size}"
            )
        if (end := self.offset + self.nbytes) > self.file.size and not self.may_be_absent:
            raise cut_short(self.path, f"tensor {self.name!r}", end, self.file.size)

    @property
    def dtype(self) -> DType | None:
        """None for a type that ggjit cannot decode."""
        try:
            return stored_dtype(self.type_name)
        except DTypeError:
            return None

    @property
    def nbytes(self) -> int:
        """Zero for a type that ggjit cannot decode, whose size is unknown."""
        return dtype.nbytes(math.prod(self.shape)) if (dtype := self.dtype) else 0

    def constant(self) -> Tensor:
        try:
            dtype = stored_dtype(self.type_name)
            require_addressable("load_weights", self.shape)
        except (DTypeError, ShapeError, OutOfMemoryError) as error:
            raise FormatError(f"{self.path}: tensor {self.name!r} cannot be used: {error}") from None
        if self.offset + self.nbytes > self.file.size:
            return placeholder(self.shape, dtype).named(self.name)
        return from_source(self.file.region(self.offset, self.nbytes), dtype, self.shape, name=self.name)


def _check_apart(entries: Iterable[Entry]) -> None:
    """Tensors that share bytes mean a damaged offset, shape or type, which would load as plausible numbers."""
    in_order = sorted((entry for entry in entries if entry.nbytes), key=lambda entry: (id(entry.file), entry.offset))
    for first, second in pairwise(in_order):
        if first.file is second.file and first.offset + first.nbytes > second.offset:
            raise FormatError(f"{first.path}: tensors {first.name!r} and {second.name!r} overlap: the file is damaged")


class Weights(Mapping[str, Tensor]):
    """A model's tensors by name. Each is made on first use, and is the same object from then on."""

    def __init__(self, path: Path, entries: Iterable[Entry], metadata: dict[str, Any]) -> None:
        self.metadata: Mapping[str, Any] = MappingProxyType(metadata)
        self._path = path
        self._entries: dict[str, Entry] = {}
        self._constants: dict[str, Tensor] = {}
        for entry in entries:
            if self._entries.setdefault(entry.name, entry) is not entry:
                raise FormatError(f"{entry.path}: the model has two tensors named {entry.name!r}")
        _check_apart(self._entries.values())

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._entries:
            raise MissingTensorError(f"{self._path}: there is no tensor named {name!r}{self._suggestion(name)}")
        if name not in self._constants:
            self._constants.setdefault(name, self._entries[name].constant())  # of two threads, one wins
        return self._constants[name]

    def _suggestion(self, name: object) -> str:
        import difflib

        nearest = difflib.get_close_matches(str(name), self._entries, n=1, cutoff=0.8)
        return f"; the nearest is {nearest[0]!r}" if nearest else ""

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<{len(self)} weights of {str(self._path)!r}>"
