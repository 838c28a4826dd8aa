"""Element types, each a row of traits, and the rule that promotes two of them to one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ggjit.caching import cached_property
from ggjit.errors import DTypeError

Array: TypeAlias = NDArray[Any]
DTypeLike: TypeAlias = "DType | str | type | np.dtype[Any]"
Kind: TypeAlias = Literal["bool", "int", "float", "quantized", "bytes"]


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


BOOL = DType("bool", "bool", 1)
INT32 = DType("int32", "int", 4)
INT64 = DType("int64", "int", 8)
FLOAT16 = DType("float16", "float", 2)
BFLOAT16 = DType("bfloat16", "float", 2)
FLOAT32 = DType("float32", "float", 4)
FLOAT64 = DType("float64", "float", 8)
BYTES = DType("bytes", "bytes", 1)  # a backend's own layout; users cannot name it

PLAIN = (BOOL, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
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

_BY_NAME = {dtype.name: dtype for dtype in PLAIN + QUANTIZED}
_RANK = {"bool": 0, "int": 1, "float": 2}


def _find(spec: Any) -> DType | None:
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str):
        return _BY_NAME.get(spec.lower())
    if isinstance(spec, type | np.dtype):
        return _BY_NAME.get(np.dtype(spec).name)
    return _BY_NAME.get(str(spec).removeprefix("torch.")) if type(spec).__module__ == "torch" else None


def as_dtype(spec: DTypeLike) -> DType:
    dtype = _find(spec)
    if dtype is None:
        raise DTypeError(f"unknown dtype {spec!r}; the dtypes are {', '.join(_BY_NAME)}")
    return dtype


def stored_dtype(spec: DTypeLike) -> DType:
    """A dtype, or another block format that the gguf package can decode."""
    if isinstance(spec, str) and _find(spec) is None:
        import gguf

        kind = gguf.GGMLQuantizationType.__members__.get(spec.upper())
        if kind is not None and hasattr(gguf.quants, kind.name):
            block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            return DType(spec.lower(), "quantized", block_bytes, block_size)
    return as_dtype(spec)


def plain_dtype(op: str, spec: DTypeLike) -> DType:
    dtype = as_dtype(spec)
    if dtype.is_quantized:
        raise DTypeError(f"{op}: only constants can be {dtype}; make one with quantize or from_blocks")
    return dtype


def dtype_or_default(op: str, spec: DTypeLike | None) -> DType:
    """The plain dtype that an op was asked for. None means the default float."""
    return FLOAT32 if spec is None else plain_dtype(op, spec)


def dtype_of(array: Array) -> DType:
    """The dtype that holds an array's values: its own, or a wider integer."""
    if dtype := _find(array.dtype):
        return dtype
    if array.dtype.kind in "iu":
        return INT32 if array.dtype.itemsize < 4 else INT64
    raise DTypeError(f"an array of {array.dtype} cannot be a tensor")


def promote(*dtypes: DType) -> DType:
    """The highest kind wins, then the widest type. The two 16-bit floats meet in float32."""
    plain = {FLOAT32 if dtype.is_quantized else dtype for dtype in dtypes}
    if {FLOAT16, BFLOAT16} <= plain:
        plain.add(FLOAT32)
    return max(plain, key=lambda dtype: (_RANK[dtype.kind], dtype.block_bytes))


def floating(dtype: DType) -> DType:
    return dtype if dtype.kind == "float" else FLOAT32
