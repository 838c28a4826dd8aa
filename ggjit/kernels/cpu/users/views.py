"""Tensors as a user's generator sees them. An access is checked, and a store to an output applies the epilogue."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from ggjit.graph.dims import Shape, Size, is_size
from ggjit.graph.dtypes import DType, DTypeLike, plain_dtype
from ggjit.kernels.cpu.blocks import vectors_of
from ggjit.kernels.cpu.loops.generator import finished
from ggjit.kernels.cpu.memory import Lanes, Subscript, View, register_type
from ggjit.kernels.jit.values import Index, Number, Value
from ggjit.loops.ends import Epilogue

if TYPE_CHECKING:
    from ggjit.kernels.cpu.users.builder import CheckedBuilder


@dataclass(frozen=True, eq=False, repr=False)
class CheckedView:
    """It has the public members of `View`."""

    _k: CheckedBuilder
    _view: View
    _role: Literal["input", "output", "memory"] = "memory"
    _epilogue: Epilogue | None = None
    _leaves: Sequence[View] = ()
    """What the epilogue reads, each in the shape of the view."""

    def __repr__(self) -> str:
        return f"<{self._role} {self.shape} {self.dtype}>"

    @property
    def shape(self) -> Shape:
        return self._view.shape

    @property
    def dtype(self) -> DType:
        return self._epilogue.dtype if self._epilogue else self._view.dtype

    @property
    def rows(self) -> Size:
        return self._view.rows

    @property
    def parts(self) -> tuple[CheckedView, ...]:
        if self.dtype.kind != "complex":
            raise TypeError(f"{self} is not complex")
        return tuple(replace(self, _view=part) for part in self._view.parts)

    def at(self, *indices: Index) -> CheckedView:
        self._check(indices, self.shape[: min(len(indices), len(self.shape) - self.dtype.is_quantized)])
        return self._part(lambda view: view.at(*indices))

    def row(self, index: Index) -> CheckedView:
        self._check([index], [self.rows])
        return self._part(lambda view: view.row(index))

    def block(self, *indices: Index) -> CheckedView:
        if not self.dtype.is_quantized:
            raise TypeError(f"{self} has no blocks")
        self._check(indices, (*self.shape[:-1], self.shape[-1] // self.dtype.block_size))
        return replace(self, _view=self._view.block(*indices))

    def cast(self, dtype: DTypeLike, start: int = 0) -> CheckedView:
        self._require_readable()
        return replace(self, _view=self._view.cast(plain_dtype("cast", dtype), start))

    def prefetch(self, *indices: Index) -> None:
        self._k.prefetch(self._view.at(*indices).pointer)

    def vectors(self, lanes: int | None = None) -> Iterator[tuple[Lanes, Value]]:
        self._require_a_row("vectors")
        if self.dtype.is_quantized:
            return vectors_of(self._view, lanes or self._k.lanes)
        return ((each, self[each]) for each in self._k.vector_range(self.shape[0], lanes))

    def gather(self, indices: Value, lanes: Lanes) -> Value:
        self._require_a_row("gather")
        self._require_elements()
        if indices.lanes != lanes.count:
            raise TypeError(f"gather takes an index for each of {lanes.count} lanes, not {indices}")
        if self._k.checks_bounds:
            self._k.check_index(indices, 0, self.shape[0], lanes)
        return self._view.gather(self._k.index(indices), lanes)

    def __getitem__(self, subscript: Subscript) -> Value:
        self._require_readable()
        self._lanes_of(subscript)
        return self._view[subscript]

    def __setitem__(self, subscript: Subscript, value: Number) -> None:
        if self._role == "input":
            raise TypeError(f"{self} is read-only")
        self._k.require_a_unit("a store")
        lanes, element = self._lanes_of(subscript), register_type(self.dtype)
        count = lanes.count if lanes else None
        value = value if isinstance(value, Value) else self._k.constant(element, value)
        if value.element != element and not (value.is_float and self.dtype.kind == "float"):
            raise TypeError(f"{self} cannot take {value}; convert it with `to`")
        if value.lanes not in (None, count):
            raise TypeError(f"{value} does not fit in {count or 'one'} of the elements of {self}")
        if self._epilogue:
            given = [value.to(element).splat(count), *(leaf[subscript] for leaf in self._leaves)]
            value = finished(self._k, self._epilogue, given, lanes)
        self._view[subscript] = value

    def __iter__(self) -> Iterator[Value]:
        raise TypeError("a tensor is not iterable; loop with k.range, k.vector_range or its `vectors`")

    def _part(self, part_of: Callable[[View], View]) -> CheckedView:
        return replace(self, _view=part_of(self._view), _leaves=[*map(part_of, self._leaves)])

    def _require_readable(self) -> None:
        if self._role == "output":  # the epilogue may already have changed it
            raise TypeError(f"{self} is write-only; keep values in a k.variable, k.scratch or k.temporary")

    def _require_a_row(self, what: str) -> None:
        self._require_readable()
        if len(self.shape) != 1:
            raise TypeError(f"{what} is for one axis, and not for {self}; pick a row with `at` or `row`")

    def _require_elements(self) -> None:
        if self.dtype.kind in ("quantized", "complex"):
            members = "`vectors` or `block`" if self.dtype.is_quantized else "`parts`"
            raise TypeError(f"{self} is reached through its {members}")

    def _lanes_of(self, subscript: Subscript) -> Lanes | None:
        """Checks a subscript, and returns its `Lanes` if it has any."""
        self._require_elements()
        items = subscript if isinstance(subscript, tuple) else (subscript,)
        if len(vectors := [item for item in items if isinstance(item, Lanes)]) > 1:
            raise TypeError("a vector lies along one axis, so a subscript has at most one Lanes")
        self._check(items, self.shape, allows_lanes=True)
        return vectors[0] if vectors else None

    def _check(self, items: Sequence[Any], sizes: Sequence[Size], allows_lanes: bool = False) -> None:
        if len(items) != len(sizes):
            raise IndexError(f"{self} takes {len(sizes)} indices here, not {len(items)}")
        for item, size in zip(items, sizes, strict=True):
            lanes = item if allows_lanes and isinstance(item, Lanes) else Lanes(item, 1)
            if not (is_size(lanes.start) or (isinstance(lanes.start, Value) and not lanes.start.lanes)):
                raise TypeError(f"an index is a scalar integer or, in a subscript, Lanes; not {lanes.start!r}")
            if self._k.checks_bounds and lanes.mask is not None:
                self._k.check_index(lanes.indices(self._k), 0, size, lanes)
            elif self._k.checks_bounds:
                for lane in sorted({0, lanes.count - 1}):
                    self._k.check_index(self._k.index(lanes.start) + lane, 0, size)
