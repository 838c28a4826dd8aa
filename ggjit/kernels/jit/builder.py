"""Builds one IR function, with Python's `for` and `with` standing for loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from ggjit.kernels.jit.values import I32, I64, POINTER, VOID, Index, Number, Type, Value, literal, vector


class Variable:
    """A value that loops and branches can change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder, self._type = initial.builder, initial.ir.type
        self._cell = initial.builder.stack_cell(self._type).ir
        self._like = initial
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.ir.load(self._cell, typ=self._type))

    @value.setter
    def value(self, value: Number) -> None:
        new = self._builder.alike(self._like, value)[1]
        if new.ir.type != self._type:
            raise TypeError(f"a variable of {self._like} cannot take {new}")
        self._builder.ir.store(new.ir, self._cell)


class Builder:
    def __init__(self, module: ir.Module, name: str, result: Type, parameters: Sequence[Type]) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result, parameters), name)
        self.function.attributes.add("nounwind")
        self._cells = ir.IRBuilder(self.function.append_basic_block("entry"))
        self.ir = ir.IRBuilder(self.function.append_basic_block("start"))
        self._cells.position_before(self._cells.branch(self.ir.block))
        self.parameters = [Value(self, parameter) for parameter in self.function.args]

    def constant(self, element: Type, number: float | Iterable[float], lanes: int | None = None) -> Value:
        """A scalar, one number in each of `lanes`, or a vector of the given numbers."""
        if isinstance(number, Iterable):
            numbers = [literal(element, each) for each in number]
            return Value(self, ir.Constant(vector(element, len(numbers)), numbers))
        scalar = literal(element, number)
        return Value(self, scalar if lanes is None else ir.Constant(vector(element, lanes), [scalar] * lanes))

    def index(self, value: Index) -> Value:
        return value.to(I64) if isinstance(value, Value) else self.constant(I64, value)

    def alike(self, *operands: Number) -> list[Value]:
        """The operands with one type: numbers take the values' element type, and scalars stretch."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        lanes = next((value.lanes for value in values if value.lanes), None)
        element = values[0].element
        return [x.splat(lanes) if isinstance(x, Value) else self.constant(element, x, lanes) for x in operands]

    def table(self, element: Type, numbers: Sequence[float]) -> Value:
        """A pointer to read-only numbers."""
        array = ir.ArrayType(element, len(numbers))
        table = ir.GlobalVariable(self.module, array, self.module.get_unique_name("table"))
        table.initializer = ir.Constant(array, [literal(element, number) for number in numbers])
        table.global_constant, table.linkage, table.type = True, "private", POINTER
        return Value(self, table)

    def stack_cell(self, type: Type) -> Value:
        cell = self._cells.alloca(type)
        cell.type = POINTER
        return Value(self, cell)

    def call(self, name: str, result: Type, *arguments: Value) -> Value:
        """Calls an intrinsic, an imported function, or one built earlier in this module."""
        signature = ir.FunctionType(result, [argument.ir.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return Value(self, self.ir.call(function, [argument.ir for argument in arguments]))

    def call_address(self, address: Value, result: Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.ir.type for argument in arguments])
        callee = self.ir.inttoptr(address.ir, ir.PointerType(signature))
        return Value(self, self.ir.call(callee, [argument.ir for argument in arguments]))

    def prefetch(self, address: Value, level: int = 1) -> None:
        """Asks for the line at `address` in cache `level`. Any address is safe."""
        read, data = self.constant(I32, 0), self.constant(I32, 1)
        self.call("llvm.prefetch.p0", VOID, address, read, self.constant(I32, 4 - level), data)

    def ret(self, value: Number | None = None) -> None:
        """Returns. Whatever is emitted next in this branch is unreachable."""
        if value is None:
            self.ir.ret_void()
        else:
            type = self.function.ftype.return_type
            self.ir.ret((value.to(type) if isinstance(value, Value) else self.constant(type, value)).ir)
        self.ir.position_at_end(self.ir.append_basic_block("unreachable"))

    def finish(self) -> None:
        self.ir.unreachable()

    @contextmanager
    def when(self, condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
        bit = condition.ir if isinstance(condition, Value) else ir.Constant(ir.IntType(1), condition)
        with self.ir.if_then(bit, likely):
            yield

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeats its body. Yields a function that leaves the loop if a condition holds."""
        head, end = self.ir.append_basic_block("loop"), self.ir.append_basic_block("end")

        def exit_if(condition: Value) -> None:
            rest = self.ir.append_basic_block("body")
            self.ir.cbranch(condition.ir, end, rest)
            self.ir.position_at_end(rest)

        self.ir.branch(head)
        self.ir.position_at_end(head)
        yield exit_if
        self.ir.branch(head)
        self.ir.position_at_end(end)

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
        """A loop at run time, whose body is emitted once; Python's own `range` unrolls."""
        if stop is None:
            start, stop = 0, start
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and stop - start <= step:
            if start < stop:
                yield self.index(start)
            return
        counter = Variable(self.index(start))
        with self.loop() as exit_if:
            index = counter.value
            exit_if(index >= stop)
            yield index
            counter.value = Value(self, self.ir.add(index.ir, self.index(step).ir, flags=["nsw"]))
