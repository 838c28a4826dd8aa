"""Registers the loop generator for every op that has a lowering. Its priority is 0, so tuned kernels win."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ggjit.graph.dims import bounds
from ggjit.graph.dtypes import FLOAT32, FLOAT64, INT64
from ggjit.kernels.gpu.blocks import decodable
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.loops import generator
from ggjit.kernels.gpu.loops.order import Order, order_of, pieces_for
from ggjit.kernels.gpu.registration import gpu_kernel, limits_of
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.parts import LOWERED, Division, divided, suits_a_loop
from ggjit.kernels.registry import YES, Match, Support, no
from ggjit.kernels.selection import Selection
from ggjit.loops.assemble import Group, copying
from ggjit.loops.expressions import INDEX, Apply
from ggjit.loops.ir import Lookup, Loop, most_turns, walk

_LACKING = ("put", "complex", "real", "imag")  # threads cannot keep a scatter's order, and GPUs have no complex type
_NOT_ON_PAIRS = ("floor_divide", "remainder", "shift_left", "shift_right")  # of words, with a second operand
_LONGEST_TABLE = 2048  # its numbers are constants in the code
_MOST_IN_ORDER = 1 << 16  # each row of a scatter looks through all the indices, and one thread runs a whole scan


def _fits_32_bits(loop: Loop) -> Support:
    for node in walk(loop.roots):
        if isinstance(node, Apply) and node.dtype is INT64 and node.op in _NOT_ON_PAIRS and node.operands[1:]:
            return no(f"it has no {node.op} of int64")
        if node.dtype is INDEX and any(abs(end) >> 31 for size in node.span or () for end in bounds(size)):
            return no("a size is too large for 32 bits")
        if isinstance(node, Lookup) and len(node.detail[0]) > _LONGEST_TABLE:
            return no(f"it would need a table of more than {_LONGEST_TABLE} numbers")
    if most_turns(loop.stores[0].ordered) > _MOST_IN_ORDER:
        return no(f"it takes at most {_MOST_IN_ORDER} rows or terms in order")
    return YES


def _supports(match: Match) -> Support | bool:
    node = match.root
    verdict = suits_a_loop(match) and (not node.inputs or decodable(node.inputs[0]))
    return verdict and Group([node], [node]).derived(_fits_32_bits)


def _division(loop: Loop, target: Target, most_operands: int) -> tuple[Division, list[Order]]:
    division = divided(loop, partial(pieces_for, target), most_operands)
    return division, [order_of(part.loop, target) for part, _ in division.parts]


def loops(match: Match, selection: Selection) -> list[Launch]:
    assert match.group
    root, launches = match.group.stored[0], _launches(match.group, match.target)
    if not root.definition.updates:
        return launches
    launches[-1].overwrites = ()
    return [*_launches(copying(root, root.inputs[0]), match.target), *launches]


def _launches(group: Group, target: Target) -> list[Launch]:
    limits = limits_of(target)
    fits = sum(map(limits.weight, group.tensors)) <= limits.tensors
    division, orders = group.derived(_division, replace(target, device=None), len(group.tensors) if fits else 0)
    return [
        Launch(
            generator.loop,
            writes,
            division.parts[n][0],
            orders[n],
            reads,
            **orders[n].launch(target),
            overwrites=donors if len(writes) == 1 else (),
        )
        for n, writes, reads, donors in division.bound(
            group.tensors, lambda dtype: FLOAT32 if dtype is FLOAT64 else dtype
        )
    ]


for _op, _name in LOWERED.items():
    if _op not in _LACKING:
        gpu_kernel(_op, name=_name, supports=_supports, attrs=None, limits=limits_of)(loops)
