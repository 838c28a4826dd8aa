"""The `k` of a user's generator: the built-in kernels' builder, which here also checks how it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ggjit.graph.dims import Dim, Expr, Size, as_size, is_size, lower, product, upper
from ggjit.graph.dtypes import FLOAT32, FLOAT64, DTypeLike, plain_dtype
from ggjit.graph.layout import Layout
from ggjit.graph.node import TensorType
from ggjit.graph.origins import Origin, current_origin
from ggjit.graph.shapes import as_shape
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import Accumulator, KernelBuilder
from ggjit.kernels.cpu.loops.scope import VectorScope
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.users.carries import refusing_carries
from ggjit.kernels.cpu.users.views import CheckedView
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.tracking import TrackingBuilder
from ggjit.kernels.jit.values import F64, Index, Number, Type, Value
from ggjit.loops import custom
from ggjit.loops.ir import Given


class CheckedBuilder(KernelBuilder):
    """Each `parallel` loop of a generator is a launch, so the generator runs once for each, and the others are skipped.

    A first run, with no `phase`, skips them all. It counts them, and finds the temporaries.
    """

    def __init__(self, isa: Isa, tensors: int, dims: Sequence[Dim], phase: int | None, traffic: int) -> None:
        """`traffic` is the bytes of all the tensors."""
        super().__init__(isa, tensors, dims)
        self.ir = TrackingBuilder(self.ir.block)
        self.checks_bounds = True
        self.phases = 0
        self.temporary_types: list[TensorType] = []
        self.temporaries: Sequence[View] = ()
        self.checks: list[Origin | None] = []
        """The access behind each check of an index."""
        self.intrinsics: list[Origin | None] = []
        self._phase, self._traffic, self._is_in_unit = phase, traffic, False

    def parallel(self, *sizes: Size, flops: Size = 0, bytes: Size = 0) -> Iterator[list[Value]]:  # type: ignore[override]
        """With no costs given, the units are taken to share the tensors' bytes equally."""
        self._require_top_level("k.parallel")
        if not all(map(is_size, (*sizes, flops, bytes))):
            raise TypeError(f"k.parallel takes integers and Dims, not {(*sizes, flops, bytes)}")
        self.phases += 1
        if self.phases - 1 == self._phase:
            sizes = as_shape("k.parallel", sizes)
            cost = bytes if upper(flops + bytes) else self._traffic // max(1, upper(product(sizes)))
            self._is_in_unit = True
            yield from super().parallel(*sizes, flops=as_size(flops), bytes=as_size(cost))
            self._is_in_unit = False

    def temporary(self, dtype: DTypeLike, *shape: Size) -> CheckedView:
        """Memory that all threads share, for one `parallel` loop to write and a later one to read."""
        self._require_top_level("k.temporary")
        self.temporary_types.append(
            own := TensorType(as_shape("k.temporary", shape), plain_dtype("k.temporary", dtype))
        )
        if self._phase is None:
            return CheckedView(self, self.tensor(0, own.dtype, Layout.dense(own.shape)))
        return CheckedView(self, self.temporaries[len(self.temporary_types) - 1])

    def scratch(self, dtype: DTypeLike, *shape: Size) -> CheckedView:  # type: ignore[override]
        sizes: Any = as_shape("k.scratch", shape)
        return CheckedView(self, super().scratch(plain_dtype("k.scratch", dtype), *sizes))

    def variable(self, element: Type, initial: Number, lanes: int | None = None) -> Variable:
        self.require_a_unit("a variable")
        if isinstance(initial, Value) and initial.element != element:
            raise TypeError(f"a variable of {element} cannot start as {initial}")
        return super().variable(element, initial, lanes)

    def accumulator(self, element: Type, lanes: int | None = None) -> Accumulator:
        self.require_a_unit("an accumulator")
        return super().accumulator(element, lanes)

    def constant(self, element: Type, number: Expr | float | Iterable[float], lanes: int | None = None) -> Value:
        """Wherever a number may stand, so may a Dim."""
        if isinstance(number, Expr):
            return self.index(self.size(number)).to(element).splat(lanes)
        return super().constant(element, number, lanes)

    def index(self, value: Index) -> Value:
        if isinstance(value, Value) and value.is_float:
            raise TypeError(f"an index or a count is an integer, not {value}")
        return super().index(value)

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
        if isinstance(step, Value) or lower(step) < 1:
            raise ValueError(f"the step of k.range is an integer or a Dim, and at least 1, not {step}")
        return super().range(start, stop, step)

    def vector_range(self, count: Index | Size, lanes: int | None = None) -> Iterator[Lanes]:
        if lanes is not None and (lanes < 2 or lanes & lanes - 1):
            raise ValueError(f"k.vector_range takes a power of two of lanes, not {lanes}")
        return super().vector_range(self.index(count) if isinstance(count, Value) else as_size(count), lanes)

    @contextmanager
    def when(self, condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
        if isinstance(condition, Value) and condition.lanes:
            raise TypeError(f"k.when takes a scalar, not {condition}; use `any` or `select`")
        with super().when(condition, likely), self.ir.region():
            yield

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        with super().loop() as exit_if, self.ir.region(), refusing_carries():
            yield exit_if

    def apply(self, function: str, *operands: Number) -> Value:
        """A function of floats, such as "exp", in each lane."""
        values = self.alike(*operands)
        if not values[0].is_float or len({value.ir.type for value in values}) > 1:
            raise TypeError(f"k.apply takes floats of one type, not {values}")
        given = (Given.of(number, FLOAT64 if x.element == F64 else FLOAT32) for number, x in enumerate(values))
        value: Value = VectorScope(self, {}).call(custom.apply(function, *given), values)
        return value

    def intrinsic(self, name: str, *operands: Value, portable: Callable[..., Value]) -> Value:
        self.intrinsics.append(current_origin())
        return super().intrinsic(name, *operands, portable=portable)

    def fail(self, *words: Value) -> None:
        """The number of the check takes the place of its lower bound, which is 0."""
        index, _, size = words
        super().fail(index, self.index(len(self.checks)), size)
        self.checks.append(current_origin())

    def require_a_unit(self, what: str) -> None:
        if not self._is_in_unit:
            raise RuntimeError(f"{what} belongs inside a k.parallel loop")

    def _require_top_level(self, what: str) -> None:
        if self.ir.depth > 1:
            raise RuntimeError(f"{what} cannot stand inside a loop or a branch, or after one that was left early")
