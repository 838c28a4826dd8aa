"""A body is a subgraph that a node holds: a branch of `cond`, or one turn of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import NamedTuple

from ggjit.caching import cached_property
from ggjit.errors import GraphError
from ggjit.graph.building import alias_of
from ggjit.graph.dims import DataDim, Dim, dims_in, renamed
from ggjit.graph.graph import ordered
from ggjit.graph.node import Node, TensorType, next_serial
from ggjit.graph.operands import plain
from ggjit.graph.ops.views import copy
from ggjit.graph.state import Effects, current_effects
from ggjit.graph.tensor import Tensor

TensorFunction = Callable[..., Sequence[Tensor]]
"""Takes some tensors, and builds others from them."""


class Body:
    """It reads only its parameters. Its Dims are parameters too: the node's attribute `sizes` has their values."""

    def __init__(self, parameters: Sequence[Tensor], results: Sequence[Tensor], dims: Sequence[Dim]) -> None:
        self.parameters, self.results, self.dims = tuple(parameters), tuple(results), tuple(dims)

    @cached_property
    def nodes(self) -> list[Tensor]:
        """In an order that computes them, without the parameters."""
        return ordered(self.results, self.parameters)

    def renaming(self, sizes: Sequence[Dim]) -> dict[str, Dim]:
        return {own.name: size for own, size in zip(self.dims, sizes, strict=True)}

    def inlined(self, sizes: Sequence[Dim], *arguments: Tensor) -> list[Tensor]:
        """The results of a copy of its nodes, which reads the arguments."""
        new = {
            parameter: x if x.layout.is_dense else copy(x)  # views of a parameter count on its being dense
            for parameter, x in zip(self.parameters, arguments, strict=True)
        }
        return _copied(self.results, self.nodes, new, self.renaming(sizes))

    def reached(self, marks: Sequence[bool]) -> list[bool]:
        """For each result, whether it depends on a marked parameter."""
        marked = {parameter for parameter, mark in zip(self.parameters, marks, strict=True) if mark}
        for node in self.nodes:
            if not marked.isdisjoint(node.inputs):
                marked.add(node)
        return [result in marked for result in self.results]

    def carried_on(self, marks: Sequence[bool], carries: int) -> list[bool]:
        """The marks after any number of turns of a loop, whose first results become the first parameters."""
        marks = list(marks)
        while (more := [a or b for a, b in zip(marks[:carries], self.reached(marks), strict=False)]) != marks[:carries]:
            marks[:carries] = more
        return marks

    def __str__(self) -> str:
        return f"a body of {len(self.nodes)} nodes"


def bodies_of(node: Tensor) -> dict[str, Body]:
    """By the names of their attributes."""
    return {name: x for name, x in node.attrs.items() if isinstance(x, Body)} if node.definition.has_bodies else {}


def nodes_within(node: Tensor) -> Iterator[Tensor]:
    """The nodes of a node's bodies, and of any bodies in those."""
    for body in bodies_of(node).values():
        for inner in body.nodes:
            yield inner
            yield from () if inner.number else nodes_within(inner)


def parameter(form: TensorType, name: str) -> Tensor:
    return Tensor(Node("input", (), (form,), {"name": name}, (), None))


def stand_in(op: str, form: TensorType) -> Tensor:
    """What a function is given while it is traced. The name is for errors, should the function let it out."""
    return parameter(form, f"an argument of the function that {op} traced")


def _copied(
    roots: Sequence[Tensor], nodes: Sequence[Tensor], new: dict[Tensor, Tensor], dims: Mapping[str, Dim]
) -> list[Tensor]:
    """Copies some nodes onto the operands in `new`, with some Dims replaced by name."""
    for old in (node for node in nodes if not node.number):
        inputs, after = (tuple(new[x] for x in each) for each in (old.inputs, old.after))
        types, attrs = old.node.types, old.attrs
        if dims:
            types, attrs = renamed(types, dims), MappingProxyType({k: renamed(x, dims) for k, x in attrs.items()})
        node = Node(old.op, inputs, types, attrs, old.scope, old.pin, after, (), old.node.origin)
        for result, made in zip(old.results, Tensor(node, 0, alias_of(node)).results, strict=True):
            new[result], made.name = made, result.name
    return [new[root] for root in roots]


class _Enclosure(NamedTuple):
    op: str
    start: int
    """What has a lower serial number was made outside."""


_current_enclosure: ContextVar[_Enclosure | None] = ContextVar("enclosure", default=None)


@contextmanager
def enclosed(op: str) -> Iterator[int]:
    """For a function that runs any number of times, and so may change nothing outside it. Yields a serial number."""
    outer, effects, start = current_effects.get(), Effects(), next_serial()
    tokens = current_effects.set(effects), _current_enclosure.set(_Enclosure(op, start))
    try:
        yield start
    finally:
        current_effects.reset(tokens[0])
        _current_enclosure.reset(tokens[1])
        for write in effects.writes:
            write.record.accounted_for = True
    if effects.writes:
        raise GraphError(
            f"{op}: the function writes to {effects.writes[0].state}; return the value, and write it outside"
        )
    if outer:
        outer.has_direct_access |= effects.has_direct_access


def require_local(serial: int) -> None:
    """Refuses a write to an array with this serial number, if the function that makes the write only captured it."""
    if (enclosure := _current_enclosure.get()) and serial < enclosure.start:
        raise GraphError(
            f"{enclosure.op}: the function writes to an array from outside it; pass the array in, and return it"
        )


class Closure(NamedTuple):
    """The parameters of each body are those of the traced function, and then one for each captured tensor."""

    bodies: list[Body]
    captured: list[Tensor]
    sizes: tuple[Dim, ...]


def closure_of(op: str, function: Callable[..., Sequence[Sequence[Tensor]]], forms: Sequence[TensorType]) -> Closure:
    """Calls a function on stand-ins. It gives the results of each body, which holds all that it built for those."""
    with enclosed(op) as start:
        given = [stand_in(op, form) for form in forms]
        results = [[*map(plain, roots)] for roots in function(*given)]

    def is_outside(x: Tensor) -> bool:
        return x.is_leaf or (x.node.serial < start and not x.is_view)  # so every captured tensor is dense

    nodes = [ordered(roots, is_outside) for roots in results]
    inside = dict.fromkeys(node for each in nodes for node in each)
    read = [*(x for node in inside for x in node.inputs + node.after), *(x for roots in results for x in roots)]
    outside = list(dict.fromkeys([*given, *(x for x in read if x not in inside)]))
    sizes = tuple(dims_in((x.shape, *(x.attrs.values() if x in inside else ())) for x in (*outside, *inside)))
    if any(isinstance(size, DataDim) and size.count.tensor in inside for size in sizes):
        raise GraphError(f"{op}: a size that depends on data, as in x[x > 0], cannot be computed in it; use where")
    dims = {size.name: Dim(size.name, max=size.max, min=size.min) for size in sizes}
    bodies = []
    for roots, own in zip(results, nodes, strict=True):
        new = {x: parameter(renamed(TensorType(x.shape, x.dtype), dims), str(n)) for n, x in enumerate(outside)}
        bodies.append(Body([*new.values()], _copied(roots, own, new, dims), [*dims.values()]))
    return Closure(bodies, outside[len(given) :], sizes)
