"""The builder that a CPU kernel generator writes to.

A kernel is two functions:

    i32  kernel(arguments, slots, begin, end, scratch)   does units `begin` to `end`; nonzero on a bad index
    void measure(arguments, slots, out)                  stores the unit count, and picoseconds per unit

Each argument is a pair (slot, offset) and stands for `slots[slot] + offset`: first the tensors' addresses, then
the live values of the Dims. So a call rebinds an input, or changes a size, by writing one slot. Units do not
depend on the thread count, and so neither do results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir

from ggjit.graph.dims import Dim, Size, dims_in, evaluate, product, same, upper
from ggjit.graph.dtypes import DType
from ggjit.graph.layout import Layout
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.builder import Builder, Variable
from ggjit.kernels.jit.values import BIT, I32, I64, POINTER, VOID, Index, Number, Type, Value

SCRATCH_BYTES = 3 << 20
"""Each thread's scratch memory. After a bad index, its first three words are the index and the valid range."""

# Rough rates of one core, to size chunks and to keep small steps on one thread.
_PICOSECONDS_PER_FLOP, _PICOSECONDS_PER_BYTE = 15, 40

_MOST_VISIBLE_DIMS = 8
"""A size in more Dims is hidden from LLVM, which took 2.5 s over an address that summed 95, and 0.2 s without."""


def ceil_div(size: Size, step: int) -> Size:
    return (size + step - 1) // step


class _EntryPointBuilder(Builder):
    """A function whose first two parameters are the arguments and the slots."""

    def bind(self, tensors: int, dims: Sequence[Dim]) -> None:
        self._dims = {dim.name: self.argument(tensors + position) for position, dim in enumerate(dims)}
        for value in self._dims.values():
            self.ir.assume((value >= 0).ir)

    def argument(self, position: int) -> Value:
        arguments, slots = self.parameters[:2]
        slot, offset = (arguments.offset(2 * position + part, I64).load(I64) for part in (0, 1))
        return slots.offset(slot, I64).load(I64) + offset

    def are_one_argument(self, a: int, b: int) -> Value:
        """Whether two arguments have the same slot and offset, and so are equal in every call."""
        words = [
            [self.parameters[0].offset(2 * position + part, I64).load(I64) for part in (0, 1)] for position in (a, b)
        ]
        return (words[0][0] == words[1][0]) & (words[0][1] == words[1][1])

    def size(self, size: Size) -> Index:
        """A size at run time; still a Python int if it involves no Dim."""
        value: Index = evaluate(size, self._dims, lambda value: value.at_least(0))
        return value.pinned("r") if isinstance(value, Value) and len(dims_in([size])) > _MOST_VISIBLE_DIMS else value


class Accumulator(Variable):
    """A vector of running sums."""

    def add(self, value: Value, lanes: Lanes) -> None:
        self.value += lanes.keep(value, 0).to(self.value.element)

    def total(self) -> Value:
        return self.value.total()


class KernelBuilder(_EntryPointBuilder):
    def __init__(
        self, isa: Isa, tensors: int, dims: Sequence[Dim], name: str = "kernel", more_parameters: Sequence[Type] = ()
    ) -> None:
        super().__init__(ir.Module(), name, I32, [POINTER, POINTER, I64, I64, POINTER, *more_parameters])
        self.isa, self.lanes = isa, isa.lanes
        self._signature = tensors, dims
        self._scratch_used = 64
        self.bind(tensors, dims)

    def tensor(self, position: int, dtype: DType, layout: Layout) -> View:
        pointer = Value(self, self.ir.inttoptr(self.argument(position).ir, POINTER))
        return View(self, pointer, dtype, layout.shape, layout.strides).advanced(self.size(layout.offset))

    def scratch(self, dtype: DType, *shape: int) -> View:
        """Memory of this thread's own, which holds nothing in particular when a unit starts."""
        pointer = self.parameters[4].offset(self._scratch_used)
        self._scratch_used += upper(ceil_div(dtype.nbytes(upper(product(shape))), 64)) * 64
        if self._scratch_used > SCRATCH_BYTES:
            raise ValueError(f"a kernel has at most {SCRATCH_BYTES >> 20} MiB of scratch memory")
        return View(self, pointer, dtype, shape, Layout.dense(shape).strides)

    def parallel(self, *sizes: Size, flops: Size = 0, bytes: Size = 0, is_copy: bool = False) -> Iterator[list[Value]]:
        """The kernel's one loop over units, which threads share. `flops` and `bytes` are those of one unit.

        A copy has no units if its first two tensors lie at one address.
        """
        measure = _EntryPointBuilder(self.module, "measure", VOID, [POINTER] * 3)
        measure.bind(*self._signature)
        cost = flops * _PICOSECONDS_PER_FLOP + bytes * _PICOSECONDS_PER_BYTE + 1000
        for position, size in enumerate((product(sizes), cost)):
            measure.parameters[2].offset(position, I64).store(measure.index(measure.size(size)))
        if is_copy:
            with measure.when(measure.are_one_argument(0, 1)):
                measure.parameters[2].store(measure.index(0))
        measure.ret()
        measure.finish()
        for unit in self.range(self.parameters[2], self.parameters[3]):
            yield self.unravel(unit, sizes)

    def unravel(self, index: Index, sizes: Sequence[Size]) -> list[Value]:
        """The index along each axis of the element that comes `index`th."""
        rest, indices = self.index(index), []
        for axis in reversed(range(len(sizes))):
            if same(product(sizes[:axis]), 1):
                rest, position = self.index(0), rest
            else:
                rest, position = divmod(rest, self.index(self.size(sizes[axis])).at_least(1))
            indices.append(position)
        return indices[::-1]

    def span(self, piece: Value, length: int, size: Size) -> tuple[Index, Index]:
        """The start and length of one of the pieces that `size` is cut into."""
        if upper(size) <= length:
            return 0, self.size(size)
        if isinstance(size, int) and size % length == 0:
            return piece * length, length
        return piece * length, (self.size(size) - piece * length).at_most(length)

    def vector_range(self, count: Index | Size, lanes: int | None = None) -> Iterator[Lanes]:
        """Steps through `count` indices a vector at a time. The body is emitted again for a masked tail."""
        lanes = lanes or self.lanes
        stop = count if isinstance(count, Value) else self.size(count)
        whole = stop & -lanes
        for start in self.range(0, whole, lanes):
            yield Lanes(start, lanes)
        if isinstance(stop, Value) or whole < stop:
            with self.when(whole < stop):
                yield self.first_lanes(whole, stop, lanes)

    def first_lanes(self, start: Index, stop: Index, lanes: int) -> Lanes:
        """A vector from `start`, masked to end at `stop`."""
        if isinstance(start, int) and isinstance(stop, int):
            mask = self.constant(BIT, (start + lane < stop for lane in range(lanes)))
            return Lanes(start, lanes) if stop - start >= lanes else Lanes(start, lanes, mask, stop - start)
        live = self.index(stop - start).at_most(lanes).at_least(0).to(I32)
        return Lanes(start, lanes, self.constant(I32, range(lanes)) < live)

    def variable(self, element: Type, initial: Number, lanes: int | None = None) -> Variable:
        return Variable(initial.splat(lanes) if isinstance(initial, Value) else self.constant(element, initial, lanes))

    def accumulator(self, element: Type, lanes: int | None = None) -> Accumulator:
        return Accumulator(self.constant(element, 0, lanes or self.lanes))

    def check_index(self, index: Value, start: Size, stop: Size, lanes: Lanes | None = None) -> None:
        """Ends the call with an error unless `start <= index < stop`, in every live lane."""
        index, low, high = (self.index(x) for x in (index, self.size(start), self.size(stop)))
        outside = (index < low) | (index >= high)
        outside = outside if lanes is None else lanes.keep(outside, 0)
        with self.when(outside.any(), likely=False):
            if index.lanes:
                index = outside.select(index, -(2**63)).fold(Value.at_least)
            self.fail(index, low, high)

    def fail(self, *words: Value) -> None:
        """Ends the call with an error, of which the launch gets these three words."""
        for position, word in enumerate(words):
            self.parameters[4].offset(position, I64).store(word)
        self.ret(1)

    def intrinsic(self, name: str, *operands: Value, portable: Callable[..., Value]) -> Value:
        """Calls an LLVM intrinsic. `portable(*operands)` computes the same: it gives the type, and serves emulation."""
        if not (isinstance(name, str) and name.startswith("llvm.")):
            raise ValueError(f"the name of an intrinsic starts with 'llvm.', unlike {name!r}")
        if not all(isinstance(each, Value) for each in operands):
            raise TypeError(f"the operands of {name} must be values; k.constant makes one of a number")
        if not isinstance(result := portable(*operands), Value):
            raise TypeError(f"the portable definition of {name} must return a value, not {result!r}")
        return result if self.isa.is_emulated else self.call(name, result.ir.type, *operands)

    def source(self) -> str:
        self.ret(0)
        self.finish()
        return str(self.module)
