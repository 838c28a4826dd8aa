"""Reads and writes by any of NumPy's indices, and the gathers and scatters along an axis.

The arrays and masks in an index become one tensor of positions along one merged axis, for `take` or `put`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, BoundsError, DTypeError, GraphError, ShapeError
from ggjit.graph.bodies import require_local
from ggjit.graph.counts import counted
from ggjit.graph.dims import Shape, Size, data_dims_in, is_size, product, same, upper
from ggjit.graph.dtypes import BOOL, DType
from ggjit.graph.evaluation import check_indices
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import Constant
from ggjit.graph.operands import TensorLike, as_indices, as_tensor, plain
from ggjit.graph.ops.arithmetic import add, maximum, minimum, multiply
from ggjit.graph.ops.creation import arange, index_dtype, zeros
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.selection import positions_of
from ggjit.graph.ops.slicing import may_be_out_of_range, select, view_at, without_ellipsis
from ggjit.graph.ops.unary import astype
from ggjit.graph.ops.updates import MODES, put, update
from ggjit.graph.ops.views import copy, permute_dims, reshape
from ggjit.graph.shapes import as_axis, broadcast, replaced, require_broadcasts
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor

_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "set": lambda old, new: new,
    "add": add,
    "multiply": multiply,
    "max": maximum,
    "min": minimum,
}


def _is_basic_item(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice) or is_size(item)


def is_basic(key: Any) -> bool:
    """Whether an index has no arrays or masks, so that it gives a view."""
    return all(map(_is_basic_item, key)) if isinstance(key, tuple) else _is_basic_item(key)


@dataclass(frozen=True)
class _AdvancedIndex:
    """An index in three steps: `basic` takes a view, `order` brings the picked axes together, and `pickers` pick."""

    basic: tuple[Any, ...]
    order: tuple[int, ...]
    axis: int
    """Where the picked axes start, in that order."""
    pickers: tuple[Tensor, ...]
    """Each is a tensor of indices for one axis, or a mask for as many axes as it has."""

    @property
    def end(self) -> int:
        return self.axis + sum(map(_axes_used, self.pickers))

    def merged(self, arranged: Tensor) -> Tensor:
        shape = arranged.shape
        return reshape(arranged, (*shape[: self.axis], product(shape[self.axis : self.end]), *shape[self.end :]))

    def positions(self, shape: Shape) -> Tensor:
        """The positions along the merged axis, given the shape before it was merged."""
        dtype, axis, parts = index_dtype(product(shape[self.axis : self.end])), self.axis, []
        for picker in self.pickers:
            size = product(shape[axis : (axis := axis + _axes_used(picker))])
            if picker.dtype is BOOL:
                parts.append((positions_of("mask", picker, dtype) if picker.max_bytes else zeros(0, dtype=dtype), size))
                continue
            if isinstance(picker, Constant):
                check_indices("index", picker.decoded(), -upper(size), upper(size))
            parts.append((picker if len(self.pickers) == 1 else _checked(picker, size, dtype), size))
        try:
            broadcast("index", *(indices.shape for indices, _ in parts))
        except ShapeError as error:
            raise BoundsError(str(error)) from None
        return _raveled(parts)


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is BOOL:
        return item.ndim
    return item is not None and item is not Ellipsis


def _checked(indices: Tensor, size: Size, dtype: DType) -> Tensor:
    """The indices counted from the front. A plan that finds one out of range raises."""
    return take(arange(size, dtype=dtype), indices)


def _raveled(parts: Sequence[tuple[Tensor, Size]]) -> Tensor:
    """The positions in a dense block, from the indices along each of its axes and that axis's size."""
    positions = parts[0][0]
    for indices, size in parts[1:]:
        positions = positions * size + indices
    return positions


def _as_picker(item: Any) -> Tensor:
    tensor = as_tensor(item)
    return tensor if tensor.dtype is BOOL else as_indices("index", tensor)


def _parse(shape: Shape, key: Any) -> _AdvancedIndex:
    items = [x if _is_basic_item(x) else _as_picker(x) for x in (key if isinstance(key, tuple) else [key])]
    advanced = [number for number, item in enumerate(items) if isinstance(item, Tensor) or is_size(item)]
    basic: list[Any] = []
    picked: list[int] = []
    pickers: list[Tensor] = []
    axis = rank = 0  # the axes so far, of the tensor and of the view
    for item in without_ellipsis(items, sum(map(_axes_used, items)), shape):
        used = _axes_used(item)
        if not isinstance(item, Tensor):
            basic.append(item)
            rank += not is_size(item)
        else:
            if item.dtype is BOOL:
                _require_mask_fits(item, shape, axis)
            pickers.append(item if used else reshape(item, 1))  # a lone True or False picks from a new axis
            basic += [slice(None)] * used or [None]
            picked += range(rank, rank := rank + max(used, 1))
        axis += used
    # As in NumPy, the result's new axes come first if anything stands between the arrays and integers.
    place = picked[0] if advanced[-1] - advanced[0] < len(advanced) else 0
    others = [each for each in range(rank) if each not in picked]
    return _AdvancedIndex(tuple(basic), (*others[:place], *picked, *others[place:]), place, tuple(pickers))


def _require_mask_fits(mask: Tensor, shape: Shape, axis: int) -> None:
    if not all(same(own, size) or same(own, 0) for own, size in zip(mask.shape, shape[axis:], strict=False)):
        raise BoundsError(f"index: a mask of shape {mask.shape} does not match shape {shape} from axis {axis} on")


def getitem(x: TensorLike, key: Any) -> Tensor:
    """`x[key]`"""
    if is_basic(key):
        return view_at(x, key)
    x = as_tensor(x)
    index = _parse(x.shape, key)
    arranged = permute_dims(view_at(x, index.basic), index.order)
    return take(index.merged(arranged), index.positions(arranged.shape), index.axis)


def with_items(x: TensorLike, key: Any, value: TensorLike, mode: str = "set") -> Tensor:
    """What `x` would be after `x[key] = value`. The other modes of `put` combine values as `np.add.at` does."""
    _require_mode("with_items", mode)
    x = plain(x)
    value = _as_values(value, x.dtype)
    if is_basic(key):
        return _updated(x, Layout.dense(x.shape), x, key, value, mode)
    index = _parse(x.shape, key)
    region = view_at(x, index.basic)
    arranged = _with_picked(permute_dims(region, index.order), index, value, mode)
    changed = permute_dims(arranged, np.argsort(index.order).tolist())
    if region is x and changed.layout.is_dense:
        return changed
    return _updated(x, Layout.dense(x.shape), x, index.basic, changed, "set")


def setitem(x: TensorLike, key: Any, value: TensorLike) -> None:
    """`x[key] = value`, which also changes every tensor that shares memory with `x`."""
    x = as_tensor(x)
    if isinstance(base := x.base, State | Write):
        raise GraphError(f"{x} lies in a state, which only set_rows and assign can write")
    if x.dtype.is_quantized:
        raise DTypeError(f"{x} is quantised, so it cannot be written; convert it with astype first")
    require_local(base.node.serial)
    if is_basic(key):
        new = _updated(base, x.layout, x, key, _as_values(value, x.dtype), "set")
    else:
        new = with_items(x, key, value)
        new = new if x is base else _updated(base, x.layout, x, (), new, "set")
    if new is not base:
        base.successor = copy(new) if new.is_view else new


def _require_mode(op: str, mode: str) -> None:
    if not isinstance(mode, str) or mode not in MODES:
        raise ArgumentError(f"{op}: mode must be one of {MODES}, not {mode!r}")


def _as_values(value: TensorLike, dtype: DType) -> Tensor:
    """Values are converted as by `astype`, but a Python integer must fit."""
    return as_tensor(value, dtype) if is_size(value) and dtype is not BOOL else astype(value, dtype)


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """Checks that a value can be assigned to a shape, and drops the leading axes of size 1 that it has to spare."""
    spare = max(value.ndim - len(shape), 0)
    if spare and same(value.shape[:spare], (1,) * spare):
        value = reshape(value, value.shape[spare:])
    require_broadcasts("assignment", "a value", value.shape, shape)
    return value


def _updated(whole: Tensor, layout: Layout, part: Tensor, key: Any, value: Tensor, mode: str) -> Tensor:
    """`whole`, after a write by a basic index to a part that lies in it with some layout."""
    window = select(part.shape, key).within(layout)
    value = _fitted(value, window.shape)
    old = view_at(part, key)
    value = _COMBINE[mode](old, value)
    if _may_be_out_of_range(old):  # reading the view makes each call check its index
        value = where(True, value, old)
    return update(whole, window, value)


def _may_be_out_of_range(view: Tensor) -> bool:
    while view.is_view:
        if view.op == "slice" and may_be_out_of_range(view.inputs[0].shape, view.attrs["ranges"]):
            return True
        view = view.inputs[0]
    return False


def _with_picked(arranged: Tensor, index: _AdvancedIndex, value: Tensor, mode: str) -> Tensor:
    shape, mask = arranged.shape, index.pickers[0]
    before, after = shape[: index.axis], shape[index.end :]
    is_uniform = value.ndim <= len(after) or same(value.shape[-1 - len(after)], 1)
    if len(index.pickers) == 1 and mask.dtype is BOOL and mask.max_bytes and is_uniform:  # no need to count
        value = _fitted(value, (*before, 1, *after))
        if (axis := value.ndim - len(after) - 1) >= 0:
            value = reshape(value, replaced(value.shape, axis, *[1] * mask.ndim))
        return where(reshape(mask, (*mask.shape, *[1] * len(after))), _COMBINE[mode](arranged, value), arranged)
    positions = index.positions(shape)
    if not is_uniform and positions.ndim == 1:
        positions, value = _of_one_length(positions, value, -1 - len(after))
    value = _fitted(value, (*before, *positions.shape, *after))
    return reshape(put(index.merged(arranged), positions, value, index.axis, mode), shape)


def _of_one_length(positions: Tensor, value: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """If only a call can tell whether there is a value for each position, this has each call check that."""
    count, length = positions.shape[0], value.shape[axis]
    if same(count, length) or not data_dims_in([count, length]):
        return positions, value

    def refusal(_: int) -> Exception:
        return ShapeError("assignment: the number of values differs from the number of elements that the index picks")

    agreed = where(as_tensor(count) == length, count, -1)
    steps = arange(counted("assignment", agreed, min(upper(count), upper(length)), refusal))
    return take(positions, steps), take(value, steps, axis)


def _positions_along(op: str, shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """The positions in a dense tensor of the elements that some indices pick along an axis."""
    if indices.ndim != len(shape):
        raise ShapeError(f"{op}: the indices {indices.shape} must have as many axes as shape {shape}")
    broadcast(op, replaced(shape, axis, 1), indices.shape, operands=f"shape {shape} and the indices {indices.shape}")
    if len(shape) == 1:
        return indices
    dtype, parts = index_dtype(product(shape)), []
    for each, size in enumerate(shape):
        steps = reshape(arange(size, dtype=dtype), (size, *[1] * (len(shape) - each - 1)))
        parts.append((_checked(indices, size, dtype) if each == axis else steps, size))
    return _raveled(parts)


def take_along_axis(x: TensorLike, indices: TensorLike, /, *, axis: int = -1) -> Tensor:
    """From each row along an axis, the elements at that row's `indices`, such as those from `argsort`."""
    x, indices = plain(x), as_indices("take_along_axis", indices)
    positions = _positions_along("take_along_axis", x.shape, indices, as_axis("take_along_axis", axis, x.shape))
    return take(x.ravel(), positions)


def scatter(x: TensorLike, indices: TensorLike, values: TensorLike, /, axis: int = 0, mode: str = "set") -> Tensor:
    """A copy of `x` with `values` at `indices` along an axis. Of equal indices, the last wins.

    Indices with as many axes as `x` pick elements, as in `take_along_axis`. A vector of them picks whole slices, as
    in `take`. The modes "add", "multiply", "max" and "min" combine each value with what is there instead.
    """
    _require_mode("scatter", mode)
    x, indices = plain(x), as_indices("scatter", indices)
    axis, values = as_axis("scatter", axis, x.shape), _as_values(values, x.dtype)
    if indices.ndim <= 1:
        require_broadcasts("scatter", "values", values.shape, replaced(x.shape, axis, *indices.shape))
        return put(x, indices, values, axis, mode)
    positions = _positions_along("scatter", x.shape, indices, axis)
    require_broadcasts("scatter", "values", values.shape, positions.shape)
    return reshape(put(x.ravel(), positions, values, 0, mode), x.shape)


def scatter_add(x: TensorLike, indices: TensorLike, values: TensorLike, /, axis: int = 0) -> Tensor:
    """`scatter` in the mode "add". The sums do not depend on the number of threads."""
    return scatter(x, indices, values, axis, "add")
