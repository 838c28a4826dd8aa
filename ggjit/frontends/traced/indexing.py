"""`x[key]` and `x[key] = value` on traced arrays: which keys give views, scalars or copies, and how values are cast."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ggjit.frontends.traced import masks
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import cast, tensor_of
from ggjit.frontends.traced.numbers import TracedNumber
from ggjit.frontends.traced.protocols import HANDLERS, Traced, holds_traced
from ggjit.frontends.traced.storage import BasicIndex
from ggjit.graph import dims
from ggjit.graph.dims import Expr, Shape, same
from ggjit.graph.ops.items import getitem, with_items
from ggjit.graph.ops.views import copy, reshape
from ggjit.graph.tensor import Tensor


class _Key:
    def __init__(self, key: Any) -> None:
        self.gives_view = True
        """Whether NumPy would give a view. It does for a traced scalar too, although strides cannot describe that."""
        self.is_basic = True
        self.items = tuple(map(self._item, key if isinstance(key, tuple) else (key,)))

    def _item(self, item: Any) -> Any:
        kind = type(item)
        if kind is int or item is None or item is Ellipsis or isinstance(item, Expr):
            return item
        if kind is slice:
            return slice(_end(item.start), _end(item.stop), _end(item.step))
        if issubclass(kind, np.integer):
            return int(item)
        self.is_basic = False
        is_scalar = kind is TracedNumber or (isinstance(item, TracedArray) and item.is_scalar)
        self.gives_view &= is_scalar and isinstance(item, np.integer)
        return tensor_of(item) if isinstance(item, Traced) or holds_traced(item) else item

    @property
    def mask(self) -> Tensor | None:
        """The traced mask that is all of the key, apart from whole axes after it."""
        first, *rest = self.items or [None]
        is_mask = isinstance(first, Tensor) and first.dtype.kind == "bool" and first.ndim
        is_whole = all(item is Ellipsis or (type(item) is slice and item == slice(None)) for item in rest)
        return first if is_mask and is_whole else None

    def step(self, shape: Shape) -> Callable[[Tensor], Tensor]:
        return BasicIndex(shape, self.items) if self.is_basic else partial(getitem, key=self.items)


def graph_key(key: Any) -> tuple[Any, ...]:
    """A key with tensors in place of its traced arrays."""
    return _Key(key).items


def _end(end: Any) -> Any:
    return end if end is None or type(end) is int or isinstance(end, Expr) else operator.index(end)


def _get(x: TracedArray, index: Any) -> Any:
    key = _Key(index)
    if not key.is_basic and (mask := key.mask) is not None:
        return TracedArray.of(masks.select(x.tensor, mask), x.is_ordered)
    view = x.view_by(key.step(x.shape)) if key.gives_view else None
    tensor = getitem(x.tensor, key.items) if view is None else view.tensor
    if not tensor.ndim and not any(item is Ellipsis for item in key.items):
        return TracedArray.result(detached(tensor))
    if view is not None:
        return view
    is_first = len(key.items) == 1 and getattr(key.items[0], "ndim", 1) == 1
    return TracedArray.of(tensor, x.is_ordered and is_first)


def detached(tensor: Tensor) -> Tensor:
    """A copy of a small part, so that holding it does not keep an old version of the whole from being overwritten."""
    return copy(tensor) if tensor.is_view and tensor.max_bytes < tensor.base.max_bytes else tensor


def _set(x: TracedArray, index: Any, value: Any) -> None:
    key = _Key(index)
    step = BasicIndex(x.shape, key.items) if key.is_basic else None
    if step and _is_there_already(x, step, value):
        return
    tensor = tensor_of(value, None if isinstance(value, TracedArray) else x.dtype)
    tensor = masks.elementwise(partial(cast, dtype=x.dtype), [tensor])
    if step:
        while tensor.ndim > len(step.selection.axes) and same(tensor.shape[0], 1):
            tensor = reshape(tensor, tensor.shape[1:])
        x.write(tensor, step)
    elif (mask := key.mask) is not None and (result := masks.assigned(x.tensor, mask, tensor)) is not None:
        x.write(result)
    else:
        x.write(with_items(x.tensor, key.items, tensor))


def _is_there_already(x: TracedArray, step: BasicIndex, value: Any) -> bool:
    """Python ends `x[key] += y` by storing the view, which has been written, onto itself."""
    if type(value) is not TracedArray or value.storage is not x.storage or not x.is_writeable:
        return False
    window = x.storage.window((*x.steps, step))
    return window is not None and dims.key(window) == dims.key(x.storage.window(value.steps))


HANDLERS[operator.getitem], HANDLERS[operator.setitem] = _get, _set
