"""A loop is some stores, each of an expression over some axes. This module adds memory and reductions to expressions.

    Expression = Const | Axis | Affine | Apply | Branch | Given | Load | Lookup | Reduce | Scan | While
    Store      = (target, value, axes, mode)
    Loop       = (stores)

A loop says what is computed. Each target's generator chooses the order.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple, TypeAlias

from ggjit.graph.dims import Dim, Shape, Size, dims_in, product, same, upper
from ggjit.graph.dtypes import FLOAT32, DType
from ggjit.loops.expressions import Apply, Axis, Expression, constant, terms

Indices: TypeAlias = tuple[Expression, ...]


def register_dtype(dtype: DType) -> DType:
    """The dtype in which a tensor's elements are computed: 16-bit and quantised floats are float32."""
    return FLOAT32 if dtype.is_quantized or (dtype.kind == "float" and dtype.block_bytes == 2) else dtype


class MemRef(NamedTuple):
    """A tensor in memory, as a loop knows it. The element at `index` lies at `sum(index * strides)`."""

    number: int
    dtype: DType
    shape: Shape
    strides: Shape

    def __call__(self, *index: Expression) -> Load:
        return Load(register_dtype(self.dtype), index, self)


class Given(Expression):
    """A value that the code round the expression supplies, such as a product's sum for its epilogue."""

    @classmethod
    def of(cls, number: int, dtype: DType) -> Given:
        return cls(dtype, (), number)


class Load(Expression):
    """The element of a buffer at the index that the operands spell."""

    @property
    def buffer(self) -> MemRef:
        buffer: MemRef = self.detail[0]
        return buffer


class Lookup(Expression):
    """An entry of a table of finite numbers that is part of the code."""

    @classmethod
    def of(cls, table: Iterable[float], dtype: DType, index: Expression) -> Lookup:
        return cls(dtype, [index], tuple(table))


class Reduce(Expression):
    """Combines `body` by a binary op over all values of some axes, which it binds, in any order.

    Its first axis runs only up to `stop`, which is at most that axis's size.
    """

    @classmethod
    def of(cls, op: str, axes: Sequence[Expression], body: Expression, stop: Expression | None = None) -> Expression:
        """An axis of size 1 may be given as its one index, 0."""
        bound = [axis for axis in axes if isinstance(axis, Axis)]
        if not bound:
            return body
        return cls(body.dtype, (body, constant(bound[0].size) if stop is None else stop, *bound), op)

    def find_free(self) -> frozenset[Axis]:
        return self.body.free.difference(self.axes) | self.stop.free

    @property
    def eager(self) -> tuple[Expression, ...]:
        return ()

    @property
    def op(self) -> str:
        return str(self.detail[0])

    @property
    def body(self) -> Expression:
        return self.operands[0]

    @property
    def stop(self) -> Expression:
        return self.operands[1]

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.operands[2:]  # type: ignore[return-value]

    @property
    def neutral(self) -> Expression:
        return _neutral(self.op, self.dtype)


class Scan(Expression):
    """Combines `operands[0]` by a binary op over the values of the axis `operands[1]`, up to the present one."""

    @classmethod
    def of(cls, op: str, axis: Expression, body: Expression) -> Expression:
        return cls(body.dtype, (body, axis), op) if isinstance(axis, Axis) else body

    @property
    def op(self) -> str:
        return str(self.detail[0])

    @property
    def neutral(self) -> Expression:
        return _neutral(self.op, self.dtype)


def _neutral(op: str, dtype: DType) -> Expression:
    """What a binary op gives over no elements."""
    least, most = dtype.limits if dtype.kind == "int" else (-inf, inf)
    return constant({"multiply": 1, "minimum": most, "maximum": least, "at_least": least}.get(op, 0), dtype)


class While(Expression):
    """Some variables start at the operands, and change while a condition holds. Its value is the first one's last.

    Its detail is the condition and the next values. They read only the variables, each as a `Given`.
    """

    @classmethod
    def of(cls, initial: Sequence[Expression], turn: Callable[..., tuple[Expression, Sequence[Expression]]]) -> While:
        holds, following = turn(*(Given.of(number, value.dtype) for number, value in enumerate(initial)))
        return cls(initial[0].dtype, initial, holds, *following)


class Store(NamedTuple):
    """For each value of the axes, writes `value` to the element that `target` would load."""

    target: Load
    value: Expression
    axes: tuple[Axis, ...]
    mode: str = "set"
    """Or the binary op that combines the element with the value."""

    @property
    def ordered(self) -> frozenset[Axis]:
        """The axes that must run in order: that of a scan, and those along which a scatter may come back."""
        scans = (node.operands[1] for node in walk([self.value]) if isinstance(node, Scan))
        scattered = self.scattered
        repeating = frozenset(self.axes) - self.target.free if scattered else frozenset()
        return repeating.union(*(each.free for each in (*scans, *scattered)))

    @property
    def scattered(self) -> list[Expression]:
        """The parts of the target's index that come from data. Of two writes to one element, the later one wins."""
        parts = (part for index in self.target.operands for part in terms(index)[0])
        return [part for part in parts if any(isinstance(x, Apply) and x.op == "checked" for x in walk([part]))]


class Loop(NamedTuple):
    """No store reads what another one writes."""

    stores: tuple[Store, ...]

    @property
    def roots(self) -> list[Expression]:
        """The stores' values, and the indices of their targets."""
        return [root for store in self.stores for root in (store.value, *store.target.operands)]

    @property
    def loads(self) -> list[Load]:
        return [node for node in walk(self.roots) if isinstance(node, Load)]

    @property
    def nests(self) -> list[tuple[Axis, ...]]:
        """The axes of each reduction, and of each store."""
        reductions = (node for node in walk(self.roots) if isinstance(node, Reduce))
        return [*(node.axes for node in reductions), *(store.axes for store in self.stores)]

    @property
    def dims(self) -> tuple[Dim, ...]:
        return dims_of([*self.roots, *(axis for store in self.stores for axis in store.axes)])

    def rewritten(
        self,
        rule: Callable[[Expression], Expression] = lambda node: node,
        replaced: Mapping[Expression, Expression] | None = None,
    ) -> Loop:
        """Applies `rewrite` to the stores' values and targets."""
        new = rewrite([part for store in self.stores for part in (store.target, store.value)], rule, replaced)
        parts = zip(new[::2], new[1::2], self.stores, strict=True)
        return Loop(tuple(store._replace(target=target, value=value) for target, value, store in parts))  # type: ignore[arg-type]


def dims_of(roots: Iterable[Expression]) -> tuple[Dim, ...]:
    return tuple(dims_in(node.detail for node in walk(roots) if not isinstance(node, Lookup)))


def volume(axes: Iterable[Axis]) -> Size:
    """How many times a loop over these axes turns."""
    return product(axis.size for axis in axes)


def most_turns(axes: Iterable[Axis]) -> int:
    """The volume at the bounds of the Dims."""
    total = 1
    for axis in axes:
        total *= upper(axis.size)
    return total


def fresh_axes(sizes: Shape, beside: Iterable[Expression] = ()) -> Indices:
    """An axis for each size, or the index 0 for a size of 1. They differ from the axes that `beside` depends on.

    Each gets the lowest number that is free, so two sweeps over one row use one axis and share their expressions.
    """
    taken = {axis for expression in beside for axis in expression.free}
    axes: list[Expression] = []
    for size in sizes:
        number = 0
        while (axis := Axis.of(size, number)) in taken:
            number += 1
        if not same(size, 1):
            taken.add(axis)
        axes.append(axis if axis in taken else constant(0))
    return tuple(axes)


def ravel(index: Sequence[Expression], sizes: Sequence[Size]) -> Expression:
    """The position of an element when all are counted in order."""
    position = constant(0)
    for each, size in zip(index, sizes, strict=True):
        position = position * size + each
    return position


def unravel(position: Expression, sizes: Sequence[Size]) -> Indices:
    """The index of the element at that position."""
    quotients = [position // product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    index = (q - before * size for q, before, size in zip(quotients, [constant(0), *quotients], sizes, strict=False))
    return tuple(constant(0) if same(size, 1) else each for each, size in zip(index, sizes, strict=True))


def walk(
    roots: Iterable[Expression],
    children: Callable[[Expression], Sequence[Expression]] = lambda node: node.operands,
    known: Container[Expression] = (),
) -> Iterator[Expression]:
    """Yields each expression once, after its children. It skips those that are `known`, and does not recurse."""
    seen: set[Expression] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, is_expanded = stack.pop()
        if node in known:
            continue
        if is_expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(children(node)))


def rewrite(
    roots: Sequence[Expression],
    rule: Callable[[Expression], Expression] = lambda node: node,
    replaced: Mapping[Expression, Expression] | None = None,
) -> list[Expression]:
    """Rebuilds expressions from their leaves up, with some replaced. `rule` gets each other one on its new operands."""
    new = dict(replaced or {})
    for node in walk(roots, known=new):
        operands = tuple(new[operand] for operand in node.operands)
        new[node] = rule(node if operands == node.operands else node.rebuilt(operands))
    return [new[root] for root in roots]
