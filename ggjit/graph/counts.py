"""Makes a size of a number that the graph computes, as `nonzero` and `unique` need."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from ggjit.errors import ShapeError
from ggjit.graph.dims import COUNTS, Count, DataDim, Size, key, upper
from ggjit.graph.dtypes import INT64
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor

_COMPARED_NODES = 64  # past these, two counts are equal only if they read the very same tensors
_COMPARED_BYTES = 64  # of a constant, which is mostly one number


def counted(op: str, count: Tensor, most: Size, refusal: Callable[[int], Exception] | None = None) -> Size:
    """The value of an integer scalar as a size, from 0 to `most`. Memory is planned for that bound.

    It is an int if the scalar depends only on constants, and otherwise a Dim. Scalars that are computed alike give one
    Dim, so that `x[x > 0]` and `y[x > 0]` have one shape. `refusal` gives the error for a value out of bounds.
    """

    def out_of_bounds(value: int) -> Exception:
        return ShapeError(f"{op}: a size of {value:,} was computed; it must be from 0 to {bound:,}")

    count, bound, refusal = count.astype(INT64), upper(most), refusal or out_of_bounds
    if count.is_known:
        if not 0 <= (value := int(count.numpy())) <= bound:
            raise refusal(value)
        return value
    if not bound:
        return 0
    return DataDim(COUNTS.setdefault((key(most), _description(count)), Count(count, most, refusal)))


def _description(count: Tensor) -> Hashable:
    """Spells out the nodes nearest to a tensor. An `id` in it stays valid for as long as that tensor lives."""
    tensors, numbers = [count], {count: 0}
    parts: list[Hashable] = []
    for tensor in tensors:
        if isinstance(tensor, Constant) and tensor.max_bytes <= _COMPARED_BYTES:
            parts.append((tensor.dtype.name, tensor.shape, tensor.source.memory.tobytes()))
        elif tensor.is_leaf or tensor.definition.writes_state or len(tensors) > _COMPARED_NODES:
            parts.append((id(tensor.node), tensor.number))
        else:
            for operand in tensor.inputs:
                if numbers.setdefault(operand, len(tensors)) == len(tensors):
                    tensors.append(operand)
            attrs = repr(key(tuple(tensor.attrs.items())))  # as text, in which -0.0 and 0.0 differ
            kind = id(tensor.definition), tensor.number, tensor.dtype.name, attrs, repr(tensor.pin)
            parts.append((*kind, *map(numbers.__getitem__, tensor.inputs)))
    return tuple(parts)
