"""Makes a constant of its own from a view of one, so that a device can hold just that part."""

from __future__ import annotations

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from ggjit.caching import cached_property
from ggjit.graph.arrays import allocating, raw_bytes
from ggjit.graph.dims import dims_in, same, upper
from ggjit.graph.dtypes import Array, DType
from ggjit.graph.evaluation import strided
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import Constant, NoValues, Source, quantize
from ggjit.graph.ops.slicing import view_at
from ggjit.graph.ops.views import broadcast_to, permute_dims, reshape
from ggjit.graph.rewrites import constant_values
from ggjit.graph.scopes import on
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock

_parts: weakref.WeakValueDictionary[tuple[Source, str, Layout], Source] = weakref.WeakValueDictionary()
_lock = Lock()


@runtime_checkable
class Divisible(Protocol):
    """A source that has a better way to give some of its parts than to have their bytes picked from the whole."""

    def part(self, dtype: DType, layout: Layout) -> Source | None: ...


class DeferredSource(Source, ABC):
    """Bytes that are made when a device wants them, and dropped once it has its copy, so they never add up."""

    @abstractmethod
    def make(self) -> Array: ...

    @cached_property
    def memory(self) -> Array:  # type: ignore[override]
        made = self.make()
        made.flags.writeable = False
        return made

    def release(self) -> None:
        vars(self).pop("memory", None)


class QuantizedLater(DeferredSource):
    """The blocks of some float weights that depend on no input. A part encodes only its own values."""

    def __init__(self, weights: Tensor, dtype: DType, layout: Layout | None = None) -> None:
        self._weights, self._dtype, self._layout = weights, dtype, layout

    def make(self) -> Array:
        base, values = self._weights.base, constant_values(self._weights)
        values = self._weights.numpy() if values is None else values
        if self._layout is not None:
            values = strided(np.ascontiguousarray(values).reshape(-1), self._layout, {})
        blocks = quantize(values, self._dtype)
        if isinstance(base, Constant):
            base.source.release()
        assert isinstance(blocks, Constant)
        return blocks.source.memory

    def part(self, dtype: DType, layout: Layout) -> Source | None:
        return QuantizedLater(self._weights, dtype, layout) if self._layout is None else None


class Joined(DeferredSource):
    """The bytes of several sources, one after another."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts

    def make(self) -> Array:
        joined = np.concatenate([part.memory for part in self._parts])
        for part in self._parts:
            part.release()
        return joined


class _Picked(DeferredSource):
    """The elements that a layout picks from another source. If they are adjacent there, they are not copied."""

    def __init__(self, whole: Source, dtype: DType, layout: Layout) -> None:
        self._whole, self._dtype, self._layout = whole, dtype, layout

    def make(self) -> Array:
        block, (shape, strides, offset) = self._dtype.block_size, self._layout
        if block > 1:
            shape, strides = (*shape[:-1], shape[-1] // block), (*(each // block for each in strides[:-1]), 1)
        blocks = self._whole.memory.view(f"V{self._dtype.block_bytes}")
        picked = strided(blocks, Layout(shape, strides, offset // block), {})
        with allocating("a slice of a constant", picked.nbytes):
            return raw_bytes(np.ascontiguousarray(picked))

    def release(self) -> None:
        super().release()
        self._whole.release()


def part_layout(view: Tensor) -> tuple[Layout, list[int]] | None:
    """The elements that a view of a constant may read, in the order of memory, and the view's axes that walk them.

    It is None if they are all of the constant, or are not whole blocks, or if their place depends on a Dim.
    """
    shape, strides, offset = view.layout
    if dims_in((strides, offset)) or not view.max_bytes:
        return None
    walking = [axis for axis in range(view.ndim) if strides[axis] and not same(shape[axis], 1)]
    axes = sorted(walking, key=lambda axis: -abs(int(strides[axis])))
    sizes, steps = tuple(upper(shape[axis]) for axis in axes), tuple(int(strides[axis]) for axis in axes)
    layout, total = Layout(sizes, steps, offset), math.prod(map(upper, view.base.shape))
    reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    first, last = (int(offset) + sum(extreme(reach, 0) for reach in reaches) for extreme in (min, max))
    if math.prod(sizes) >= total or first < 0 or last >= total:  # the bound of a size can be loose
        return None
    return None if view.dtype.is_quantized and not layout.has_whole_blocks(view.dtype.block_size) else (layout, axes)


def cut_out(view: Tensor) -> Tensor:
    """The values of a view of a constant, from a constant that holds no others; or the view, if that cannot be.

    No bytes are read. Equal parts have one source, so plans share the copies of them that devices keep.
    """
    whole = view.base
    assert isinstance(whole, Constant)
    if (found := part_layout(view)) is None:
        return view
    layout, axes = found
    with on(whole.pin):
        part: Tensor = Constant(_source_of(whole, layout), layout.shape, whole.dtype)
    part.name = whole.name and f"{whole.name}{_ranges_text(whole, layout)}"
    part = view_at(part, tuple(slice(view.shape[axis]) for axis in axes))
    part = permute_dims(part, [axes.index(axis) for axis in sorted(axes)])
    part = reshape(part, [size if axis in axes else 1 for axis, size in enumerate(view.shape)])
    return broadcast_to(part, view.shape)


def _source_of(whole: Constant, layout: Layout) -> Source:
    key = whole.source, whole.dtype.name, layout
    with _lock:
        if (part := _parts.get(key)) is None:
            part = _parts[key] = _new_source(whole.source, whole.dtype, layout)
        return part


def _new_source(whole: Source, dtype: DType, layout: Layout) -> Source:
    if isinstance(whole, NoValues):
        return NoValues()
    return (whole.part(dtype, layout) if isinstance(whole, Divisible) else None) or _Picked(whole, dtype, layout)


def _ranges_text(whole: Tensor, layout: Layout) -> str:
    """The index that gives a part, such as `[:, 0:512]`, if it is a plain box."""
    if layout.strides != whole.layout.strides:
        return " (part)"
    starts = np.unravel_index(int(layout.offset), [upper(size) for size in whole.shape])
    boxes = zip(starts, layout.shape, whole.shape, strict=True)
    return f"[{', '.join(':' if size == full else f'{start}:{start + size}' for start, size, full in boxes)}]"
