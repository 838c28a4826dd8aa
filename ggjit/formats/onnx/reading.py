"""Opens an ONNX file, and makes constants of the tensors that lie in it or beside it."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from ggjit.buffers.mapped import MappedFile
from ggjit.errors import ArgumentError, DTypeError, FormatError, NotFoundError
from ggjit.formats.files import read_bytes
from ggjit.formats.folders import LocalFolder, aliases
from ggjit.formats.identify import refuse_lookalike
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dtypes import BOOL, PLAIN, DType
from ggjit.graph.leaves import Source, from_source
from ggjit.graph.tensor import Tensor

_LARGEST_FILE = 2**31  # protobuf's limit; larger models keep their weights outside
_DTYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(dtype.dtype): dtype for dtype in PLAIN}
_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}


def element_type(number: int) -> DType:
    if number not in _DTYPES:
        raise DTypeError(f"the dtype {_TYPE_NAMES.get(number, number)} is not supported")
    return _DTYPES[number]


def type_of(tensor: Tensor) -> onnx.TypeProto:
    shape = [size if isinstance(size, int) else str(size) for size in tensor.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype.dtype), shape)


@dataclass
class OnnxModel:
    proto: onnx.ModelProto
    label: str
    folders: list[Path] = field(default_factory=list)
    """Where the file lies, and where each link that led to it does."""
    _files: dict[str, MappedFile] = field(default_factory=dict)

    def constant(self, tensor: onnx.TensorProto) -> Tensor:
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            source = self._external(tensor, dtype)
        else:
            source = Source(raw_bytes(onnx.numpy_helper.to_array(tensor)))
        if dtype is BOOL:  # a file's true may be any byte but zero
            source = Source(raw_bytes(source.memory != 0))
        return from_source(source, dtype, shape, tensor.name or None)

    def _external(self, tensor: onnx.TensorProto, dtype: DType) -> Source:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        size = dtype.nbytes(math.prod(tensor.dims))
        if int(entries.get("length", size)) != size:
            raise FormatError(f"its data has {entries['length']} bytes, but its shape takes {size}")
        if location not in self._files:
            self._files[location] = self._map(location)
        file = self._files[location]
        if offset + size > file.size:
            raise FormatError(f"the external data {location!r} is cut off: it has only {file.size:,} bytes")
        region = file.region(offset, size)
        return Source(region.memory.copy()) if offset % dtype.block_bytes else region

    def _map(self, location: str) -> MappedFile:
        if not self.folders:
            raise FormatError(f"the external data {location!r} is not in the ModelProto; give the model's path")
        outside = FormatError(f"the external data {location!r} lies outside the model's folder")
        spelling = PureWindowsPath(location)  # which knows both kinds of separator
        if spelling.anchor or ".." in spelling.parts:
            raise outside
        path = LocalFolder(*self.folders).fetch(location)
        if path is None:
            raise FormatError(f"the external data {location!r} is missing from {self.folders[0]}")
        if not any(map(path.resolve().is_relative_to, _with_shared_blobs(self.folders))):
            raise outside
        try:
            return MappedFile(path)
        except OSError as error:
            raise FormatError(f"the external data {location!r} cannot be read: {error.strerror}") from None


def _with_shared_blobs(folders: list[Path]) -> list[Path]:
    """The hub's cache links a model's files into its `blobs` folder, and from there into one that models share."""
    real = [folder.resolve() for folder in folders]
    return real + [folder.parents[1] / "blobs" for folder in real if folder.match("models--*/blobs")]


def open_model(path_or_proto: str | os.PathLike[str] | onnx.ModelProto) -> OnnxModel:
    if isinstance(path_or_proto, onnx.ModelProto):
        return OnnxModel(path_or_proto, "load_onnx")
    if not isinstance(path_or_proto, str | os.PathLike):
        raise ArgumentError(
            f"load_onnx: expected a path or a ModelProto, not a {type(path_or_proto).__name__}; "
            "a PyTorch module becomes one through torch.onnx.export"
        )
    label = os.fsdecode(path_or_proto)
    path = Path(os.path.expanduser(label)).absolute()
    if not os.path.isfile(path):
        raise NotFoundError(f"{label}: there is no such file")
    refuse_lookalike(path)
    try:
        proto = onnx.ModelProto.FromString(read_bytes(path, _LARGEST_FILE))
    except DecodeError:
        raise FormatError(f"{label}: this is not an ONNX model, or it is cut off or damaged") from None
    return OnnxModel(proto, label, [alias.parent for alias in aliases(path)])
