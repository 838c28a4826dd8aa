"""Records what one thread of a workgroup does, with Python's `for` and `with` standing for loops and branches."""

from __future__ import annotations

import itertools
import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ggjit.kernels.gpu.ir import BOOL, F32, I32, U32, Cell, Immediate, Instruction, Memory, Register, Type
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.values import DeviceArray, Index, Number, Value, Variable, alignment

Combine = Callable[[Value, Value], Value]

_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "shl": operator.lshift, "shr": operator.rshift}


class Builder:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.body: list[Instruction] = []
        self._open = self.body
        self._computed: ChainMap[Hashable, list[Value]] = ChainMap()
        self._numbers = itertools.count()
        self._exchanges: dict[tuple[Type, int], DeviceArray] = {}
        self._spare: list[DeviceArray] = []
        self._declared: list[DeviceArray] = []
        self.thread = self.emit("thread", [I32])[0].known(natural=True)

    def emit(
        self, op: str, types: Sequence[Type], *operands: Value, detail: Any = None, pure: bool = False
    ) -> list[Value]:
        """Records an instruction with results of these types. A pure one is recorded once for the same operands."""
        key = (op, tuple(types), tuple(repr(operand.ir) for operand in operands), detail) if pure else None
        if key in self._computed:
            return list(self._computed[key])
        registers = tuple(Register(type, next(self._numbers)) for type in types)
        self._open.append(Instruction(op, tuple(operand.ir for operand in operands), registers, detail))
        results = [Value(self, register) for register in registers]
        if pure:
            self._computed[key] = list(results)
        return results

    def apply(self, op: str, first: Value, *others: Value, type: Type | None = None) -> Value:
        """An op whose one result depends on its operands alone."""
        if op in _FOLDS and first.literal is not None and others[0].literal is not None:
            return self.constant(first.type, _FOLDS[op](first.literal, others[0].literal))
        if all(isinstance(operand.ir, Immediate) for operand in (first, *others)):
            (first,) = self.emit("copy", [first.type], first, pure=True)  # WGSL refuses constants that overflow
        return self.emit(op, [type or first.type], first, *others, pure=True)[0]

    def constant(self, type: Type, number: float) -> Value:
        if type.is_float:
            with np.errstate(over="ignore"):
                return Value(self, Immediate(type, float(np.float32(number))))
        low = -(2**31) if type is I32 else 0
        return Value(self, Immediate(type, bool(number) if type is BOOL else (int(number) - low) % 2**32 + low))

    def typed(self, type: Type, number: Number) -> Value:
        value = number if isinstance(number, Value) else self.constant(type, number)
        assert value.type is type, f"{value.type} where {type} is wanted"
        return value

    def index(self, index: Index) -> Value:
        return index.to(I32) if isinstance(index, Value) else self.constant(I32, index)

    def alike(self, *operands: Number) -> list[Value]:
        """The operands as values of one type. Python numbers on their own are F32 or I32."""
        default = F32 if any(isinstance(operand, float) for operand in operands) else I32
        type = next((operand.type for operand in operands if isinstance(operand, Value)), default)
        return [self.typed(type, operand) for operand in operands]

    def variable(self, type: Type, initial: Number = 0) -> Variable:
        return Variable(Cell(type, next(self._numbers)), self.typed(type, initial))

    def shared(self, type: Type, length: int) -> DeviceArray:
        """Memory of the workgroup's own."""
        spare = (array for array in self._spare if array.memory.type is type and array.memory.length >= length)
        if array := next(spare, None):
            self._spare.remove(array)
            return array
        self._declared.append(self._new_shared(type, length))
        return self._declared[-1]

    @contextmanager
    def reusing(self, declared: list[DeviceArray]) -> Iterator[None]:
        """Lets exclusive branches share memory: `shared` hands out these arrays again, and lists new ones."""
        self._spare, self._declared = list(declared), declared
        yield
        self._spare, self._declared = [], []

    def table(self, type: Type, numbers: Sequence[float]) -> DeviceArray:
        """Finite numbers that never change."""
        return DeviceArray(
            self, Memory("table", next(self._numbers), type, len(numbers), tuple(numbers)), read_only=True
        )

    def _new_shared(self, type: Type, length: int) -> DeviceArray:
        return DeviceArray(self, Memory("shared", next(self._numbers), type, -(-max(length, 1) // 4) * 4))

    @contextmanager
    def _nested(self, op: str, *operands: Value) -> Iterator[None]:
        self.emit(op, [], *operands)
        outer = self._open, self._computed
        self._open, self._computed = self._open[-1].body, self._computed.new_child()
        yield
        self._open, self._computed = outer

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if condition is True:
            yield
        else:
            with self._nested("if", self.typed(BOOL, condition)):
                yield

    def return_if(self, condition: Value | bool) -> None:
        """Ends the thread. Before a barrier or a reduction, the whole workgroup must agree."""
        if condition is not False:
            with self._nested("if", self.typed(BOOL, condition)):
                self.emit("return", [])

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeats its body. Yields a function that leaves the innermost loop if a condition holds."""

        def exit_if(condition: Value) -> None:
            with self.when(condition):
                self.emit("break", [])

        with self._nested("loop"):
            yield exit_if

    def range(self, start: Index, stop: Index | None = None, step: int = 1) -> Iterator[Value]:
        """A loop at run time, upwards, whose body is recorded once; Python's own `range` unrolls."""
        if stop is None:
            start, stop = 0, start
        first = self.index(start)
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            if start < stop:
                yield first
            return
        counter = self.variable(I32, first)
        if first.literal is not None and not self.target.tuning.unrolls:
            counter.value += self.emit("group", [I32], pure=True)[0] >> 31  # zero, but it hides the count of turns
        with self.loop() as exit_if:
            index = counter.value.known(multiple_of=min(first.alignment, alignment(step)), natural=first.is_natural)
            exit_if(index >= stop)
            yield index
            counter.value = index + step

    def spread(self, count: Index) -> Iterator[Value]:
        """Shares `count` indices among the workgroup, neighbours to neighbouring threads. It holds no barrier."""
        if not isinstance(count, int) or count > (8 if self.target.tuning.unrolls else 1) * self.threads:
            yield from self.range(self.thread, count, self.threads)
            return
        for first in range(0, count, self.threads):
            with self.when(first + self.threads <= count or self.thread < count - first):
                yield self.thread + first

    def barrier(self) -> None:
        self.emit("barrier", [])

    def shuffle_xor(self, value: Value, distance: int) -> Value:
        """A neighbour's value. The distance is below the target's `subgroup`, and every thread takes part."""
        return self.emit("shuffle_xor", [value.type], value, self.constant(U32, distance))[0]

    def reduce(self, value: Value, combine: Combine = operator.add, span: int | None = None) -> Value:
        return self.reduce_each([value], combine, span)[0]

    def reduce_each(
        self, values: Sequence[Value], combine: Combine = operator.add, span: int | None = None
    ) -> list[Value]:
        """Combines each value over every `span` neighbouring threads, and gives them all the result.

        The span is a power of two, by default the workgroup. Every thread of the workgroup takes part.
        """
        span, values = span or self.threads, list(values)
        reached = min(span, self.target.subgroup)
        for step in range(reached.bit_length() - 1):
            values = [combine(value, self.shuffle_xor(value, 1 << step)) for value in values]
        while reached < span:
            ways = min(span // reached, 8)
            batches = (values[first : first + 4] for first in range(0, len(values), 4))
            values = [value for batch in batches for value in self._exchanged(batch, combine, reached, ways)]
            reached *= ways
        return values

    def _exchanged(self, values: Sequence[Value], combine: Combine, agreeing: int, ways: int) -> list[Value]:
        """Through shared memory, combines the values of `ways` neighbouring runs of threads that already agree."""
        kind = values[0].type, len(values)
        if kind not in self._exchanges:
            self._exchanges[kind] = self._new_shared(values[0].type, self.threads * len(values))
        exchange, run = self._exchanges[kind], self.thread // agreeing
        with self.when(agreeing == 1 or self.thread % agreeing == 0):
            exchange.store(run * len(values), values)
        self.barrier()
        totals, *others = (exchange.load((run // ways * ways + way) * len(values), len(values)) for way in range(ways))
        for other in others:
            totals = list(map(combine, totals, other))
        self.barrier()
        return totals
