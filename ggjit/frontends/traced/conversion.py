"""Turns what a function passes to NumPy into tensors and traced arrays, by NumPy's rules."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ggjit.frontends.traced.array import TO_REAL, TracedArray
from ggjit.frontends.traced.numbers import TracedNumber, value_of
from ggjit.frontends.traced.protocols import holds_traced
from ggjit.frontends.traced.storage import Storage
from ggjit.frontends.traced.trace import open_trace, refusal
from ggjit.graph.arrays import as_array
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import INT32, INT64, DType, as_dtype
from ggjit.graph.operands import as_tensor, plain
from ggjit.graph.ops.complexes import real
from ggjit.graph.ops.indexing import stack
from ggjit.graph.ops.unary import astype
from ggjit.graph.tensor import Tensor

_WEAK = (int, float, complex)


def numpy_dtype(spec: Any) -> np.dtype[Any]:
    """NumPy knows bfloat16 by name only once ggjit's dtype has been asked for."""
    dtype: np.dtype[Any] = as_dtype(spec).dtype if isinstance(spec, str) and spec == "bfloat16" else np.dtype(spec)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@functools.cache
def graph_dtype(dtype: np.dtype[Any]) -> DType:
    return as_dtype(dtype)


def cast(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """As in NumPy, a complex number loses its imaginary part, and a float wraps round in a narrow integer."""
    source, target = tensor.dtype, graph_dtype(dtype)
    if source is target:
        return tensor
    if source.kind == "complex" and target.kind not in ("complex", "bool"):
        tensor = real(tensor)
    if tensor.dtype.kind == "float" and target.kind == "int" and (target.block_bytes < 4 or target == "uint32"):
        tensor = astype(tensor, INT32 if target.block_bytes < 4 else INT64)
    return astype(tensor, target)


def is_weak(value: Any) -> bool:
    """Python's numbers take their width from the arrays that they meet."""
    return type(value_of(value)) in _WEAK or isinstance(value, Expr)


def operand(value: Any) -> Any:
    """A weak number as it is, and anything else as a traced array."""
    if type(value) is TracedArray or is_weak(value):
        return value
    return traced(value)


def type_of(value: Any) -> Any:
    """For an `operand`, its dtype, or the type of the weak number."""
    if isinstance(value, TracedArray):
        return value.dtype
    return int if isinstance(value, Expr) else type(value_of(value))


def promoted(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(kind() if isinstance(kind := type_of(x), type) else kind for x in operands))


def tensor_of(value: Any, dtype: np.dtype[Any] | None = None) -> Tensor:
    """The tensor of anything that NumPy takes for an array; converted as an assignment does, if a dtype is given."""
    if isinstance(value, TracedArray):
        tensor = value.tensor
    elif type(value) is TracedNumber and value.tape.is_open:
        own = np.asarray(value_of(value)).dtype
        if dtype is not None and dtype.kind in "fc" and (own.kind != "c" or dtype.kind == "c"):
            own = dtype
        tensor = value.tape.tensor(value.place, own)
    elif isinstance(value, Tensor):
        tensor = plain(value)
    elif isinstance(value, Expr):
        tensor = as_tensor(value)
    elif isinstance(value, list | tuple) and holds_traced(value):
        parts = [tensor_of(item, dtype) for item in value]
        common = np.result_type(*(part.dtype.dtype for part in parts))
        tensor = stack([cast(part, common) for part in parts])
    else:
        tensor = open_trace().constant(_real_array(value_of(value), dtype))
    return tensor if dtype is None else cast(tensor, dtype)


def _real_array(value: Any, dtype: np.dtype[Any] | None) -> Any:
    if type(value) in _WEAK:
        return np.asarray(value, dtype) if dtype is not None else as_array("jit", value)
    require_plain(value)
    array = as_array("jit", value)
    return np.asarray(value, dtype) if dtype is not None and isinstance(value, list | tuple) else array


def require_plain(value: Any) -> None:
    pandas = sys.modules.get("pandas")
    if isinstance(value, np.matrix) or (pandas and isinstance(value, pandas.Series | pandas.DataFrame)):
        raise refusal(f"the operators of a {type(value).__name__} differ from an array's; pass np.asarray(x)")


def traced(value: Any, dtype: Any = None) -> Any:
    """`np.asarray` for a trace, except that a traced scalar stays one."""
    dtype = None if dtype is None else numpy_dtype(dtype)
    if type(value) is TracedArray and (dtype is None or dtype == value.dtype):
        return value
    is_real = type(value) is np.ndarray and (dtype is None or dtype == value.dtype)
    return TracedArray((_Snapshot if is_real else Storage)(tensor_of(value, dtype), is_ordered(value)))


class _Snapshot(Storage):
    """The values of a real array, which a write could not reach."""

    __slots__ = ()

    def set(self, tensor: Tensor) -> None:
        raise refusal(TO_REAL)


def is_ordered(value: Any) -> bool:
    """Whether NumPy would surely put in C order what is made from this value."""
    if isinstance(value, TracedArray):
        return value.is_ordered or value.ndim < 2
    if isinstance(value, list | tuple):
        return all(map(is_ordered, value))
    return type(value) is not np.ndarray or value.ndim < 2 or value.flags.c_contiguous


def scalar(value: Any) -> Any:
    """A result with no axes as a scalar."""
    return value[()] if not value.ndim else value
