"""Memory that can be written, modelled by tensors that cannot: each write makes a new version of the whole."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

from ggjit.caching import cached_property
from ggjit.frontends.traced.trace import Trace, current_trace, open_trace, outlived, refusal
from ggjit.graph.bodies import require_local
from ggjit.graph.dims import Shape, dims_in, product
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import input
from ggjit.graph.node import next_serial
from ggjit.graph.ops.complexes import from_parts, imag, real
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.slicing import Selection, select, view_at
from ggjit.graph.ops.updates import put, update
from ggjit.graph.ops.views import broadcast_to, reshape
from ggjit.graph.shapes import require_broadcasts
from ggjit.graph.tensor import Alias, Tensor

Steps: TypeAlias = tuple[Callable[[Tensor], Tensor], ...]
"""How a view follows from its storage. The steps are replayed on each new version."""


class BasicIndex:
    """The commonest step. Where it leads can be worked out without building nodes."""

    def __init__(self, shape: Shape, key: tuple[Any, ...]) -> None:
        self._shape, self._key = shape, key

    @cached_property
    def selection(self) -> Selection:
        return select(self._shape, self._key)

    def __call__(self, tensor: Tensor) -> Tensor:
        return view_at(tensor, self._key)


def replayed(steps: Steps, tensor: Tensor) -> Tensor:
    for step in steps:
        tensor = step(tensor)
    return tensor


class Storage:
    __slots__ = ("__weakref__", "_is_doubtful", "_tensor", "_twins", "is_ordered", "layout", "serial", "trace")

    def __init__(self, tensor: Tensor, is_ordered: bool) -> None:
        self.trace: Trace = open_trace()
        self.serial = next_serial()
        self.is_ordered = is_ordered or tensor.ndim < 2
        """Whether NumPy would surely keep these axes in C order."""
        self.layout: Layout | None = None
        """Where NumPy has the elements, if that is known and may not be dense."""
        self._tensor = tensor
        self._twins: weakref.WeakSet[Storage] | None = None
        self._is_doubtful = False
        self.trace.count_operation()
        self.trace.count_shape(tensor.shape)

    @property
    def owner(self) -> Storage:
        return self

    def get(self) -> Tensor:
        if self.trace is not current_trace.get():
            raise outlived()
        if self._is_doubtful:
            raise refusal(
                "this array may share memory with one that has been written, as NumPy's reshape and ravel give a view "
                "or a copy by the order in memory, which is not known here; call .copy() before the reshape"
            )
        return self._tensor

    def set(self, tensor: Tensor) -> None:
        require_local(self.serial)
        self._tensor = tensor
        for twin in self._twins or ():
            twin.doubt(self)

    def doubt(self, writer: Storage) -> None:
        self._is_doubtful |= writer is not self

    def twin(self, tensor: Tensor) -> Storage:
        """New storage that may or may not be this one in NumPy. After a write to either, the other cannot be read."""
        twin = Storage(tensor, is_ordered=False)
        if self._twins is None:
            self._twins = weakref.WeakSet([self])
        twin.join(self._twins)
        return twin

    def join(self, twins: weakref.WeakSet[Storage]) -> None:
        self._twins = twins
        twins.add(self)

    def window(self, steps: Steps) -> Layout | None:
        """Where a view lies in a dense copy of the storage, if strides can say so."""
        return self._replayed_on(Layout.dense(self._tensor.shape), steps)

    def _replayed_on(self, layout: Layout, steps: Steps) -> Layout | None:
        for step in steps:
            if isinstance(step, BasicIndex):
                layout = step.selection.within(layout)
                continue
            leaf = input("stand-in", layout.shape, self._tensor.dtype)
            stand_in = Tensor(leaf.node, 0, Alias(leaf, layout))
            if (view := step(stand_in)).base is not stand_in:
                return None
            layout = view.layout
        return layout

    def numpy_layout(self, steps: Steps) -> Layout | None:
        """Where NumPy would have a view's elements, if that is known."""
        if self.layout is None:
            return self.window(steps) if self.is_ordered else None
        return self._replayed_on(self.layout, steps)

    def write(self, steps: Steps, value: Tensor) -> None:
        """Stores a value, which has the storage's dtype, in a view."""
        old = self.get()
        self.trace.count_operation()
        if not steps:
            require_broadcasts("assignment", "a value", value.shape, old.shape)
            self.set(broadcast_to(value, old.shape))
        elif (window := self.window(steps)) is not None:
            if dims_in(old.shape):  # reading the view makes each call check its indices
                value = where(True, value, replayed(steps, old))
            self.set(update(old, window, value))
        else:
            positions = replayed(steps, reshape(arange(product(old.shape)), old.shape))
            self.set(reshape(put(reshape(old, -1), positions, value), old.shape))


class ComplexPart(Storage):
    """The real or the imaginary parts of another storage."""

    __slots__ = ("_is_real", "_version", "_whole")

    def __init__(self, whole: Storage, is_real: bool) -> None:
        self._whole, self._is_real, self._version = whole, is_real, whole.get()
        super().__init__((real if is_real else imag)(self._version), is_ordered=False)

    @property
    def owner(self) -> Storage:
        return self._whole

    def get(self) -> Tensor:
        if (version := self._whole.get()) is not self._version:
            self._version, self._tensor = version, (real if self._is_real else imag)(version)
        return self._tensor

    def set(self, tensor: Tensor) -> None:
        old = self._whole.get()
        self._whole.set(from_parts(tensor, imag(old)) if self._is_real else from_parts(real(old), tensor))

    def numpy_layout(self, steps: Steps) -> Layout | None:
        return None
