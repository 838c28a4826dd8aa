"""Inputs and constants: the tensors that a graph starts from."""

from __future__ import annotations

from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, GraphError, ShapeError
from ggjit.graph.arrays import allocating, as_array, convert, decode, default_dtype, encode, raw_bytes, refuse_masks
from ggjit.graph.building import new_node, new_tensor
from ggjit.graph.dims import Expr, Shape, product, upper
from ggjit.graph.dtypes import (
    FLOAT32,
    MXFP4,
    Array,
    DType,
    DTypeLike,
    as_dtype,
    dtype_or_default,
    is_only_stored,
    stored_dtype,
)
from ggjit.graph.node import TensorType
from ggjit.graph.op import op, per_element
from ggjit.graph.shapes import ShapeLike, as_shape
from ggjit.graph.tensor import Tensor
from ggjit.graph.versions import latest


class Source:
    """The unchanging bytes behind a constant."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        memory.flags.writeable = False

    def release(self) -> None:
        """A hint that the bytes will not be read soon. They stay readable."""


class Constant(Tensor):
    def __init__(self, source: Source, shape: Shape, dtype: DType) -> None:
        super().__init__(new_node("constant", (), [TensorType(shape, dtype)], {}))
        self.source = source

    def decoded(self) -> Array:
        """The values, read-only and dequantised."""
        return decode(self.source.memory, self.dtype).reshape(tuple(map(upper, self.shape)))

    def numpy(self) -> Array:
        if self.successor is not None:
            return super().numpy()
        values = self.decoded()
        with allocating(f"<{self.label}>.numpy", values.nbytes):
            return values.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.successor is not None:
            return super().__reduce__()
        slots = {"name": self.name}
        return from_blocks, (self.source.memory.tobytes(), self.dtype.name, self.shape), (None, slots)


class NoValues(Source):
    def __init__(self) -> None:
        pass

    @property
    def memory(self) -> Array:  # type: ignore[override]
        raise GraphError("a placeholder has no values; it can be scheduled and drawn, but not computed")


class Placeholder(Constant):
    def __init__(self, shape: Shape, dtype: DType) -> None:
        super().__init__(NoValues(), shape, dtype)

    def _has_one_value(self) -> bool:
        return False


def static_shape(op: str, shape: ShapeLike) -> Shape:
    sizes = as_shape(op, shape)
    if any(isinstance(size, Expr) for size in sizes):
        raise ShapeError(f"{op}: {sizes}: the shape is fixed, so it cannot hold a Dim")
    return sizes


@op(flops=per_element(0))
def input(name: str, shape: ShapeLike, dtype: DTypeLike | None = "float32") -> Tensor:
    """A value that each call of a plan supplies, under this name."""
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"input: the name must be a non-empty string, not {name!r}")
    return new_tensor("input", (), as_shape("input", shape), dtype_or_default("input", dtype), name=name).named(name)


@op(flops=per_element(0))
def constant(array: Any, dtype: DTypeLike | None = None) -> Tensor:
    """A snapshot of an array. With no dtype, an array keeps its own, and Python's floats become float32."""
    wanted = None if dtype is None else as_dtype(dtype)
    values = as_array("constant", array, wanted)
    target = wanted or default_dtype(array, values)
    if target.is_quantized:
        return quantize(values, target)
    snapshot = convert("constant", values, target)
    if np.may_share_memory(snapshot, values):
        with allocating("constant", snapshot.nbytes):
            snapshot = snapshot.copy()
    return Constant(Source(raw_bytes(snapshot)), snapshot.shape, target)


def placeholder(shape: ShapeLike, dtype: DTypeLike | None = "float32") -> Tensor:
    """A constant with no values, which takes no memory. A graph that has one can be scheduled, but not compiled."""
    target, sizes = FLOAT32 if dtype is None else stored_dtype(dtype), static_shape("placeholder", shape)
    _require_whole_blocks("placeholder", sizes, target)
    return Placeholder(sizes, FLOAT32 if is_only_stored(target) else target)


def quantize(array: Any, dtype: DTypeLike) -> Tensor:
    """A constant that holds an array, or another constant, in a block format such as "q4_0"."""
    target = stored_dtype(dtype)
    if isinstance(array, Placeholder):
        made = placeholder(array.shape, target)
        return made if array.name is None else made.named(array.name)
    if not target.is_quantized:
        return constant(array, target)
    array = latest(array) if isinstance(array, Tensor) else array
    values = convert("quantize", array.decoded() if isinstance(array, Constant) else array, FLOAT32)
    _require_whole_blocks("quantize", values.shape, target)
    with allocating("quantize", values.nbytes), np.errstate(over="raise", invalid="raise"):
        try:
            if values.size and not np.isfinite([values.min(), values.max()]).all():
                raise FloatingPointError
            raw = encode(np.where(np.abs(values) < _NEGLIGIBLE, np.float32(0), values), target)
        except FloatingPointError:
            raise DTypeError(
                f"quantize: values from {values.min()} to {values.max()} do not fit in {target}, "
                "whose block scales are finite float16"
            ) from None
    if isinstance(array, Constant):
        array.source.release()
    return from_source(Source(raw), target, values.shape, getattr(array, "name", None))


_NEGLIGIBLE = 1e-30  # far below the smallest scale; the reciprocal of less would overflow in the encoder


def from_blocks(raw: Any, dtype: DTypeLike, shape: ShapeLike) -> Tensor:
    """A constant from a snapshot of its bytes, laid out as in a GGUF file."""
    refuse_masks("from_blocks", raw)
    try:
        given = raw if isinstance(raw, np.ndarray) else memoryview(raw)
    except TypeError:
        raise DTypeError(f"from_blocks: expected bytes or an array, got a {type(raw).__name__}") from None
    with allocating("from_blocks", given.nbytes):  # NumPy asks for huge pages, which stream faster than those of bytes
        is_plain = isinstance(given, np.ndarray) and not given.dtype.hasobject
        data = raw_bytes(np.array(given, order="C")) if is_plain else np.frombuffer(given.tobytes(), np.uint8)
    return from_source(Source(data), dtype, shape)


def from_source(source: Source, dtype: DTypeLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """A constant that reads its bytes where they are. A block format that is no dtype becomes float32."""
    target, sizes = stored_dtype(dtype), static_shape("from_blocks", shape)
    _require_whole_blocks("from_blocks", sizes, target)
    expected = target.nbytes(upper(product(sizes)))
    if source.memory.size != expected:
        raise ShapeError(f"from_blocks: {target} {sizes} takes {expected} bytes, not {source.memory.size}")
    if is_only_stored(target) or (target is MXFP4 and not has_usual_scales(source.memory[:: MXFP4.block_bytes])):
        values = decode(source.memory, target)
        source.release()
        source, target = Source(raw_bytes(values)), FLOAT32
    tensor = Constant(source, sizes, target)
    return tensor if name is None else tensor.named(name)


def has_usual_scales(exponents: Array) -> bool:
    """Whether kernels may hold MXFP4's scales as float16, which then loses only those under 2^-14 of the largest."""
    return 118 <= int(exponents.max(initial=0)) <= 143


def _require_whole_blocks(op: str, shape: Shape, dtype: DType) -> None:
    if dtype.is_quantized and (not shape or shape[-1] % dtype.block_size):
        raise ShapeError(f"{op}: {shape}: in {dtype} the last axis must be a multiple of {dtype.block_size}")
