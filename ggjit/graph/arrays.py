"""Turns whatever users pass as data into clean NumPy arrays, and quantised blocks into values."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ggjit.cgroups import total_memory
from ggjit.errors import DTypeError, OutOfMemoryError
from ggjit.graph.dtypes import (
    BFLOAT16,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    UINT64,
    Array,
    CustomFormat,
    DType,
    dtype_of,
)

SINGLE = {FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}
"""For each dtype of double precision, the one of single precision."""

_INEXACT = {UINT64: "f"} | dict.fromkeys((FLOAT32, FLOAT64, COMPLEX64, COMPLEX128), "O")
"""By the dtype that is wanted, the kind of array that NumPy falls back on for large integers which that dtype holds."""

_SURELY_FITS = 1 << 28  # bytes; asking the system takes longer than making a small array


@contextmanager
def allocating(what: str, size: int) -> Iterator[None]:
    """For a block that makes arrays of this many bytes. A system may grant too much, and end the process later."""
    try:
        if size > _SURELY_FITS and size > total_memory():
            raise MemoryError
        yield
    except MemoryError:
        raise OutOfMemoryError(f"{what}: there is no room for {size:,} bytes in host memory") from None


def as_array(what: str, data: Any, wanted: DType | None = None) -> Array:
    """An array of numbers from an array, nested lists, a number or a DLPack tensor.

    `wanted` is the dtype that it will be converted to. It decides how Python's integers past int64 are read.
    """
    refuse_masks(what, data)
    try:
        if hasattr(data, "requires_grad") and hasattr(data, "detach"):
            data = _from_pytorch(data)
        elif hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
            data = np.from_dlpack(data)
        array = np.asarray(data)
        if wanted and array.dtype.kind in _INEXACT.get(wanted, "") and _are_integers(data):
            array = np.asarray(data, wanted.dtype if wanted is UINT64 else float)
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
        raise DTypeError(f"{what}: cannot read a {type(data).__name__} as an array: {error}") from error
    except MemoryError:
        raise OutOfMemoryError(f"{what}: this {type(data).__name__} is too large for host memory") from None
    if array.dtype.kind not in "biufc" and array.dtype.name != BFLOAT16.name:
        raise DTypeError(f"{what}: expected numbers that fit in 64 bits, got {array.dtype} values")
    return array


def _are_integers(data: Any) -> bool:
    return all(map(_are_integers, data)) if isinstance(data, list | tuple) else isinstance(data, int)


def refuse_masks(what: str, data: Any) -> None:
    """Raises if `data` is a masked array, or nested lists that hold one. NumPy would drop the mask silently."""
    if type(data) is np.ndarray or "numpy.ma" not in sys.modules:
        return
    pending: list[Sequence[Any]] = [[data]]
    seen: set[int] = set()
    while pending:
        kinds = set(map(type, items := pending.pop()))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            raise DTypeError(
                f"{what}: a tensor has no mask, so it cannot hold a masked array; "
                "pass array.filled(value), and np.ma.getmaskarray(array) if the mask is needed"
            )
        if any(issubclass(kind, list | tuple) for kind in kinds):
            nested = {id(item): item for item in items if isinstance(item, list | tuple) and id(item) not in seen}
            seen.update(nested)
            pending.extend(nested.values())


def has_dtype(data: Any) -> bool:
    """Whether data has a dtype of its own, as arrays and NumPy's scalars do, and Python's numbers do not."""
    if isinstance(data, list | tuple):
        return any(map(has_dtype, data))
    return isinstance(data, np.generic) or not isinstance(data, int | float | complex)


def default_dtype(data: Any, array: Array) -> DType:
    """The dtype for `data`, read as `array`, when the user names none. Python's floats get the default float."""
    dtype = dtype_of(array)
    return SINGLE[dtype] if dtype in SINGLE and not has_dtype(data) else dtype


def _from_pytorch(tensor: Any) -> Any:
    """It gives NumPy neither a parameter nor bfloat16 as they are."""
    tensor = tensor.detach()
    return np.asarray(tensor.float()).astype(BFLOAT16.dtype) if str(tensor.dtype) == "torch.bfloat16" else tensor


def convert(what: str, data: Any, dtype: DType) -> Array:
    """A dense, aligned array of `dtype`: `data` itself if it is one. Only floats may lose precision."""
    array = as_array(what, data, dtype)
    if array.dtype == dtype.dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    with allocating(what, array.size * dtype.dtype.itemsize), np.errstate(all="ignore"):
        if array.dtype.kind == "c" and dtype.kind != "complex":
            raise DTypeError(f"{what}: expected {dtype} values, got {array.dtype}; take their real part or their abs")
        if array.dtype != dtype.dtype and dtype.kind in ("bool", "int") and array.size:
            _require_fits(what, array, dtype)
        return array.astype(dtype.dtype, order="C")


def _require_fits(what: str, array: Array, dtype: DType) -> None:
    if array.dtype.kind not in "biu":
        raise DTypeError(f"{what}: expected {dtype} values, got {array.dtype}")
    low, high = (0, 1) if dtype.kind == "bool" else (np.iinfo(dtype.dtype).min, np.iinfo(dtype.dtype).max)
    for extreme in (int(array.min()), int(array.max())):
        if not low <= extreme <= high:
            raise DTypeError(f"{what}: {extreme} does not fit in {dtype}")


def encode(values: Array, dtype: DType) -> Array:
    """The block bytes of float32 values, flat."""
    if isinstance(dtype, CustomFormat):
        return _by_blocks(dtype, "encode", values.reshape(-1, dtype.block_size), dtype.block_bytes, "uint8")
    import gguf

    kind = gguf.GGMLQuantizationType[dtype.name.upper()]
    blocks = values.reshape(-1, values.shape[-1])
    try:
        return gguf.quants.quantize(blocks, kind).reshape(-1) if values.size else np.empty(0, np.uint8)
    except NotImplementedError:
        raise DTypeError(f"quantize: there is no encoder for {dtype}; load it from a GGUF file") from None


def decode(raw: Array, dtype: DType) -> Array:
    """The values that some bytes hold, flat. Plain dtypes are not copied."""
    if not dtype.is_quantized:
        return raw.view(dtype.dtype)
    size = 4 * raw.size // dtype.block_bytes * dtype.block_size
    with allocating(f"decoding {dtype}", size), np.errstate(all="ignore"):  # a block's scale may be infinite
        if isinstance(dtype, CustomFormat):
            return _by_blocks(dtype, "decode", raw.reshape(-1, dtype.block_bytes), dtype.block_size, "float32")
        import gguf

        kind = gguf.GGMLQuantizationType[dtype.name.upper()]
        return gguf.quants.dequantize(raw, kind) if raw.size else np.empty(0, np.float32)


def _by_blocks(dtype: CustomFormat, role: str, blocks: Array, length: int, wanted: str) -> Array:
    """What a format's `encode` or `decode` function gives, checked and flat."""
    function: Callable[[Array], Array] | None = getattr(dtype, role)
    if function is None:
        raise DTypeError(f"quantize: {dtype} was registered with no encode function")
    rows = np.asarray(function(blocks)) if blocks.size else np.empty((0, length), wanted)
    if rows.shape != (len(blocks), length) or not np.can_cast(rows.dtype, wanted, "same_kind"):
        expected = f"{(len(blocks), length)} {wanted}"
        raise DTypeError(f"the {role} function of {dtype} gives {rows.shape} {rows.dtype}, but must give {expected}")
    return np.ascontiguousarray(rows, wanted).reshape(-1)


def raw_bytes(array: Array) -> Array:
    """The bytes of a dense array, flat and not copied."""
    return array.reshape(-1).view(np.uint8)
