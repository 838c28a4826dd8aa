"""Element types, each a row of traits, and the rule that promotes two of them to one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ggjit.caching import cached_property
from ggjit.discovery import Registration, load_plugins
from ggjit.errors import ArgumentError, DTypeError

Array: TypeAlias = NDArray[Any]
DTypeLike: TypeAlias = "DType | str | type | np.dtype[Any]"
Kind: TypeAlias = Literal["bool", "int", "float", "complex", "quantized", "bytes"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. It equals its name and its NumPy dtype."""

    name: str
    kind: Kind
    block_bytes: int
    block_size: int = 1

    @property
    def is_quantized(self) -> bool:
        return self.kind == "quantized"

    @cached_property
    def is_unsigned(self) -> bool:
        return self.name.startswith("uint")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer dtype."""
        low = 0 if self.is_unsigned else -1 << 8 * self.block_bytes - 1
        return low, low + (1 << 8 * self.block_bytes) - 1

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of its values; by this name, NumPy accepts a DType as one of its own."""
        if self is BFLOAT16:
            import ml_dtypes  # noqa: F401  # it teaches NumPy the name, and can take a second to import
        return np.dtype({"quantized": "float32", "bytes": "uint8"}.get(self.kind, self.name))

    def nbytes(self, count: int) -> int:
        return count // self.block_size * self.block_bytes

    def __eq__(self, other: object) -> bool:
        return self is other or self is _find(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return as_dtype, (self.name,)


@dataclass(frozen=True, eq=False, repr=False)
class CustomFormat(DType):
    """A block format from `register_format`. Its functions take and give a row for each block."""

    digest: str = ""
    """A hash of all that generated code knows of it."""
    decode: Callable[[Array], Array] | None = None
    encode: Callable[[Array], Array] | None = None

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        """It is part of the keys to the code cache."""
        return f"{self.name}#{self.digest}"


BOOL = DType("bool", "bool", 1)
SIGNED = INT8, INT16, INT32, INT64 = tuple(DType(f"int{8 * size}", "int", size) for size in (1, 2, 4, 8))
UNSIGNED = UINT8, UINT16, UINT32, UINT64 = tuple(DType(f"uint{8 * size}", "int", size) for size in (1, 2, 4, 8))
FLOAT16 = DType("float16", "float", 2)
BFLOAT16 = DType("bfloat16", "float", 2)
FLOAT32 = DType("float32", "float", 4)
FLOAT64 = DType("float64", "float", 8)
COMPLEX64 = DType("complex64", "complex", 8)
COMPLEX128 = DType("complex128", "complex", 16)
BYTES = DType("bytes", "bytes", 1)  # a backend's own layout; users cannot name it

PLAIN = (BOOL, *SIGNED, *UNSIGNED, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)
QUANTIZED = (
    DType("q8_0", "quantized", block_bytes=34, block_size=32),
    DType("q4_0", "quantized", block_bytes=18, block_size=32),
    DType("q4_1", "quantized", block_bytes=20, block_size=32),
    DType("q5_0", "quantized", block_bytes=22, block_size=32),
    DType("q5_1", "quantized", block_bytes=24, block_size=32),
    DType("q2_k", "quantized", block_bytes=84, block_size=256),
    DType("q3_k", "quantized", block_bytes=110, block_size=256),
    DType("q4_k", "quantized", block_bytes=144, block_size=256),
    DType("q5_k", "quantized", block_bytes=176, block_size=256),
    DType("q6_k", "quantized", block_bytes=210, block_size=256),
    DType("iq4_nl", "quantized", block_bytes=18, block_size=32),
    DType("iq4_xs", "quantized", block_bytes=136, block_size=256),
)
MXFP4 = DType("mxfp4", "quantized", block_bytes=17, block_size=32)
"""Unlike those, it has kernels only on the CPU."""

_BY_NAME = {dtype.name: dtype for dtype in (*PLAIN, *QUANTIZED, MXFP4)}
_RANK = {"bool": 0, "int": 1, "float": 2, "complex": 3}


@functools.lru_cache(64)
def _named_like(dtype: np.dtype[Any]) -> DType | None:
    return _BY_NAME.get(dtype.name)  # NumPy takes microseconds to spell a name


def _find(spec: Any) -> DType | None:
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str):
        return _BY_NAME.get(spec.lower())
    if isinstance(spec, type | np.dtype):
        return _named_like(np.dtype(spec))
    return _BY_NAME.get(str(spec).removeprefix("torch.")) if type(spec).__module__ == "torch" else None


def _find_with_plugins(spec: Any) -> DType | None:
    if (dtype := _find(spec)) or not isinstance(spec, str):
        return dtype
    load_plugins()
    return _find(spec)


def add_format(dtype: CustomFormat) -> Registration:
    if _BY_NAME.setdefault(dtype.name, dtype) is not dtype:
        raise ArgumentError(f"register_format: there is already a dtype named {dtype.name!r}")
    return Registration(lambda: _BY_NAME.__delitem__(dtype.name))


def as_dtype(spec: DTypeLike) -> DType:
    dtype = _find_with_plugins(spec)
    if dtype is None:
        raise DTypeError(f"unknown dtype {spec!r}; the dtypes are {', '.join(_BY_NAME)}")
    return dtype


def gguf_format(name: str) -> DType | None:
    """The block format of this name, if the gguf package can decode it."""
    import gguf

    kind = gguf.GGMLQuantizationType.__members__.get(name.upper())
    if kind is None or not hasattr(gguf.quants, kind.name):
        return None
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    return DType(name.lower(), "quantized", block_bytes, block_size)


def stored_dtype(spec: DTypeLike) -> DType:
    """A dtype, or another block format that the gguf package can decode."""
    return _find_with_plugins(spec) or (gguf_format(spec) if isinstance(spec, str) else None) or as_dtype(spec)


def is_only_stored(dtype: DType) -> bool:
    """Whether it is a block format that no tensor has, as it becomes float32."""
    return dtype.is_quantized and dtype not in (*QUANTIZED, MXFP4) and not isinstance(dtype, CustomFormat)


def plain_dtype(op: str, spec: DTypeLike) -> DType:
    dtype = as_dtype(spec)
    if dtype.is_quantized:
        raise DTypeError(f"{op}: only constants can be {dtype}; make one with quantize or from_blocks")
    return dtype


def dtype_or_default(op: str, spec: DTypeLike | None) -> DType:
    """The plain dtype that an op was asked for. None means the default float."""
    return FLOAT32 if spec is None else plain_dtype(op, spec)


def dtype_of(array: Array) -> DType:
    if dtype := _find(array.dtype):
        return dtype
    raise DTypeError(f"an array of {array.dtype} cannot be a tensor")


def promote(*dtypes: DType) -> DType:
    """The highest kind wins, and then the narrowest type of that kind that holds the others of its kind.

    A complex type also holds the floats. The two 16-bit floats meet in float32.
    """
    plain = {FLOAT32 if dtype.is_quantized else dtype for dtype in dtypes}
    if len(plain) == 1:
        return plain.pop()
    if {FLOAT16, BFLOAT16} <= plain:
        plain.add(FLOAT32)
    best = max(plain, key=lambda dtype: (_RANK[dtype.kind], dtype.block_bytes, dtype.is_unsigned))
    if best is COMPLEX64 and FLOAT64 in plain:
        return COMPLEX128
    if best.is_unsigned and not plain.isdisjoint(SIGNED):
        if best is UINT64:
            raise DTypeError("no dtype holds both uint64 and a signed integer; use astype")
        return SIGNED[UNSIGNED.index(best) + 1]
    return best


def floating(dtype: DType) -> DType:
    """The dtype of a function such as `exp`: a float or complex one stays, and any other becomes float32."""
    return dtype if dtype.kind in ("float", "complex") else FLOAT32


def real_dtype(dtype: DType) -> DType:
    """The dtype of each part of a complex number. Any other dtype is its own."""
    return FLOAT32 if dtype is COMPLEX64 else FLOAT64 if dtype is COMPLEX128 else dtype


def complex_dtype(dtype: DType) -> DType:
    return promote(dtype, COMPLEX64)


def sum_dtype(dtype: DType) -> DType:
    """Integers and booleans are summed in 64 bits."""
    return dtype if dtype.kind in ("float", "complex") else UINT64 if dtype.is_unsigned else INT64
