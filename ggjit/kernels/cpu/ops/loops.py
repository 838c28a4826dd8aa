"""Registers the loop generator for every op that has a lowering. Its priority is 0, so tuned kernels win."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ggjit.graph.dims import split_constant
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.loops import generator
from ggjit.kernels.cpu.loops.order import pieces_for
from ggjit.kernels.in_place import may_take_over, spoils_an_operand
from ggjit.kernels.parts import LOWERED, Division, Part, divided, suits_a_loop
from ggjit.kernels.quant.formats import format_of
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary
from ggjit.loops.assemble import Group, copying
from ggjit.loops.expressions import terms
from ggjit.loops.fuse import Limits
from ggjit.loops.ir import Loop

_MOST_PARTS = 8  # of a concatenation in one kernel. More get a launch each, and those of one shape share their code.


def decodable(tensor: Tensor) -> Support | bool:
    if tensor.dtype.is_quantized and format_of(tensor.dtype) is None:
        return no(f"no weight format describes {tensor.dtype}")
    return True


def _supports(match: Match) -> Support | bool:
    operands = match.root.inputs
    return suits_a_loop(match) and (not operands or decodable(operands[0]))


def _division(loop: Loop) -> tuple[Division, list[int]]:
    """Also, for each part, the elements by which its result's address takes over the constant in its offset."""
    division, shifts = divided(loop, pieces_for, _MOST_PARTS), []
    for number, (part, buffers) in enumerate(division.parts):
        store, *others = part.loop.stores
        target = store.target
        shifts.append(shift := split_constant(terms(target.operands[0])[1])[0])
        first = store._replace(target=target.buffer(target.operands[0] - shift))
        division.parts[number] = Part(Loop((first, *others)), part.dims), buffers
    return division, shifts


def launches_of(group: Group, generate: Callable[..., None] = generator.loop) -> list[Launch]:
    division, shifts = group.derived(_division)
    return [
        Launch(generate, writes, division.parts[number][0], reads, overwrites=donors, shift=shifts[number])
        for number, writes, reads, donors in division.bound(group.tensors)
    ]


def _updating(group: Group) -> list[Launch]:
    """The old tensor is copied and then changed. The copy does nothing if the memory plan gives both one address."""
    (node,), target = group.stored, group.tensors[0]
    old, before, after = node.inputs[0], [], launches_of(group)
    read, in_step = {x for launch in after for x in launch.reads}, group.derived(_division)[0].in_step
    is_spoiled = (in_place := may_take_over(node)) and spoils_an_operand(group, read, in_step)
    if is_spoiled and node.op == "update":
        value = temporary(target.shape, target.dtype)
        before, after = launches_of(group.storing_into(value)), launches_of(copying(target, value))
    elif is_spoiled:
        in_place = False
    after[-1].overwrites = (old.home,) if in_place else ()
    return [*before, *launches_of(copying(node, old), generator.copy), *after]


def filling(target: Tensor, nodes: Sequence[Tensor]) -> list[Launch]:
    """The launches that put the value of the last of some nodes into a tensor, which may have any layout."""
    return launches_of(Group(nodes, nodes[-1:], targets=[target]))


def loops(match: Match, selection: Selection) -> list[Launch]:
    assert match.group
    definition = match.group.stored[0].definition
    if definition.updates:
        return _updating(match.group)
    return launches_of(match.group, generator.checked_loop if definition.in_place else generator.loop)


for _op, _name in LOWERED.items():
    register_kernel(_op, name=_name, backend="cpu", supports=_supports, attrs=None, limits=lambda _: Limits())(loops)
