"""What a tuned kernel takes at its two ends: a prologue that makes its input, and an epilogue on its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ggjit.graph.dims import Dim
from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor
from ggjit.loops.assemble import Group
from ggjit.loops.expressions import Axis, Expression
from ggjit.loops.ir import Given, Loop, Reduce, dims_of, register_dtype, rewrite, walk
from ggjit.loops.lowering import rounded
from ggjit.loops.passes import cost
from ggjit.loops.simplify import flattened, stride_along


class Epilogue(NamedTuple):
    """A function of one element of each of a kernel's results, and then of each of some other tensors, its leaves."""

    value: Expression
    dtype: DType
    """Of the kernel's own results."""
    flops: int
    dims: tuple[Dim, ...]


def _epilogue(loop: Loop, sources: tuple[int, ...], dtype: DType) -> tuple[Epilogue, list[int]]:
    loads = {load.buffer.number: load for load in loop.loads}
    leaves = [number for number in sorted(loads) if number not in sources]
    given: dict[Expression, Expression] = {}
    for position, number in enumerate((*sources, *leaves)):
        value = Given.of(position, loads[number].dtype)
        given[loads[number]] = rounded(value, dtype) if number in sources else value
    (result,) = rewrite([loop.stores[0].value], replaced=given)
    return Epilogue(result, dtype, cost([result]), dims_of([result])), leaves


def epilogue_of(sources: Sequence[Tensor], chain: Group | None) -> tuple[Epilogue, list[Tensor]]:
    """The epilogue that computes a chain of elementwise nodes from a kernel's results, and its leaves."""
    dtype = sources[0].dtype
    if chain is None:
        return Epilogue(Given.of(0, register_dtype(dtype)), dtype, 1, ()), []
    numbers = {tensor: number for number, tensor in enumerate(chain.tensors)}
    epilogue, leaves = chain.derived(_epilogue, tuple(numbers[source] for source in sources), dtype)
    return epilogue, [chain.tensors[number] for number in leaves]


class Prologue(NamedTuple):
    """A loop with one store, whose rows a kernel reads in place of a tensor's. Its buffers are numbered from 1."""

    loop: Loop
    flops: int
    """For one element, once the row's reductions are known."""
    dims: tuple[Dim, ...]

    @property
    def rows(self) -> tuple[Axis, ...]:
        return self.loop.stores[0].axes[:-1]

    @property
    def column(self) -> Axis:
        return self.loop.stores[0].axes[-1]


def _prologue(loop: Loop) -> Prologue | None:
    (store,) = loop.stores
    if not store.axes or store.target.operands[-1] != store.axes[-1] or store.ordered:
        return None
    flat = flattened(loop._replace(stores=(store._replace(value=rounded(store.value, store.target.buffer.dtype)),)))
    column = store.axes[-1]
    if any(column in node.free or node.axes != (column,) for node in walk(flat.roots) if isinstance(node, Reduce)):
        return None
    if any(load.buffer.dtype.is_quantized or stride_along(load, column) not in (0, 1) for load in flat.loads):
        return None
    invariant = {node for node in walk(flat.roots) if column not in node.free}
    return Prologue(flat, cost(flat.roots, invariant), flat.dims)


def prologue_of(group: Group) -> Prologue | None:
    """The group as a prologue, if it makes one tensor a row at a time, from operands that it reads in order."""
    definition = group.stored[0].definition
    is_whole = len(group.stored) == 1 and not (definition.writes_state or definition.updates)
    return group.derived(_prologue) if is_whole else None
