"""Builds the one loop that computes a group of nodes, by putting each node's lowering in place of its loads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TypeVar, cast

from ggjit.graph.building import new_tensor
from ggjit.graph.dims import key
from ggjit.graph.dtypes import DType
from ggjit.graph.ops.updates import written_part
from ggjit.graph.tensor import Tensor
from ggjit.loops.expressions import Apply, Expression
from ggjit.loops.ir import Indices, Load, Loop, MemRef, Store, rewrite
from ggjit.loops.lowering import Signatures, Template
from ggjit.loops.verify import verify

Made = TypeVar("Made")

_derived: dict[Hashable, object] = {}
_MOST_DERIVED = 256


class Group:
    """Nodes that one loop computes, in order. Only those that are `stored` reach memory."""

    def __init__(
        self,
        nodes: Sequence[Tensor],
        stored: Sequence[Tensor],
        signatures: Signatures | None = None,
        targets: Sequence[Tensor] = (),
    ) -> None:
        """`targets` are other tensors to store into, with the shapes and dtypes of the stored nodes."""
        self.nodes, self.stored = tuple(nodes), tuple(stored)
        self._signatures = Signatures() if signatures is None else signatures
        self._inside = set(nodes)
        operands = dict.fromkeys(x for node in nodes for x in node.inputs if x.base not in self._inside)
        self.tensors = [*(targets or map(written_part, stored)), *operands]
        """The tensor of each buffer, by number."""

    def storing_into(self, target: Tensor) -> Group:
        return Group(self.nodes, self.stored, self._signatures, [target])

    def __contains__(self, node: Tensor) -> bool:
        return node in self._inside

    @property
    def main(self) -> Tensor:
        """The node that the loop is named after: the last that reduces, or else the last that is not elementwise."""
        return max(reversed(self.nodes), key=lambda x: (self._signatures[x].reduces, not x.definition.elementwise))

    @cached_property
    def identity(self) -> Hashable:
        """It is equal for two groups only if they have the same loop, and it keeps no tensor alive."""
        numbers = {tensor: number for number, tensor in enumerate((*self.tensors, *self.nodes))}

        def source(x: Tensor) -> Hashable:
            views = []
            while x not in numbers:
                views.append(self._signatures[x])
                x = x.inputs[0]
            return (*views, numbers[x])

        wiring = [(self._signatures[node], *map(source, node.inputs)) for node in self.nodes]
        return (*wiring, *(numbers[x] for x in self.stored), *(key(x.layout.strides) for x in self.tensors))

    def derived(self, make: Callable[..., Made], *options: Hashable) -> Made:
        """`make(loop, *options)`, which is remembered for other groups that have the same loop."""
        identity = make, options, self.identity
        if (made := _derived.get(identity, _derived)) is _derived:
            if len(_derived) >= _MOST_DERIVED:
                _derived.clear()
            made = _derived[identity] = make(self.loop(), *options)
        return cast(Made, made)

    def _source(self, node: Tensor, load: Load) -> tuple[Tensor, Indices]:
        """The member or the buffer's tensor that a node's lowering reads, and where."""
        x = node.inputs[load.buffer.number]
        if x.base in self._inside:
            return x.base, self._signatures.index_in_base(x, load.operands)
        return x, load.operands

    def _templates(self) -> dict[Tensor, dict[Indices, Template]]:
        """Each node's lowering at each index that it is needed at."""
        needed: dict[Tensor, dict[Indices, None]] = defaultdict(dict)
        needed.update({node: {self._signatures[node].index: None} for node in self.stored})
        templates = {}
        for node in reversed(self.nodes):
            templates[node] = {index: self._signatures[node].at(index) for index in needed[node]}
            for read in (read for template in templates[node].values() for read in template.reads):
                x, index = self._source(node, read.load)
                needed[x][index] = None
        return templates

    def loop(self) -> Loop:
        buffers = {x: MemRef(number, x.dtype, x.shape, x.layout.strides) for number, x in enumerate(self.tensors)}
        targets = dict(zip(self.stored, buffers.values(), strict=False))
        templates, stores = self._templates(), {}
        values: dict[tuple[Tensor, Indices], Expression] = {}
        for node in self.nodes:
            for index, template in templates[node].items():
                sources = {read.load: self._source(node, read.load) for read in template.reads}
                loaded: dict[Expression, Expression] = {
                    load: values[x, at] if x in self._inside else buffers[x](*at) for load, (x, at) in sources.items()
                }
                value, *target = rewrite([template.value, *template.target], replaced=loaded)
                if template.gathered:
                    positions: dict[Expression, Expression] = {}
                    for name, position in template.gathered.items():  # one may be read at an earlier one
                        (positions[name],) = rewrite(rewrite([position], replaced=loaded), replaced=positions)
                    (value,) = rewrite([value], replaced=positions)
                values[node, index] = value
                if node in targets and index == self._signatures[node].index:
                    stores[node] = Store(
                        targets[node](*target),
                        _unrounded(value, node.dtype),
                        self._signatures[node].axes,
                        template.mode,
                    )
        return verify(Loop(tuple(stores[node] for node in self.stored)))


def _unrounded(value: Expression, dtype: DType) -> Expression:
    """A store rounds by itself."""
    return value.operands[0] if isinstance(value, Apply) and value.detail == ("narrow", dtype) else value


def copying(target: Tensor, source: Tensor) -> Group:
    """The group that copies one tensor's elements to another's."""
    node = new_tensor("copy", [source], source.shape, source.dtype)
    return Group([node], [node], targets=[target])
