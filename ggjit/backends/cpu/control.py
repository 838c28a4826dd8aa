"""Compiles `cond`, `while_loop` and `scan` into the launches of their bodies, with jumps between them.

A carry lives in the memory of the node's result. A `scan` is a `while_loop` with a counter, which takes its entries
and puts what it stacks. The native loop follows the jumps, so no Python runs between turns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from ggjit.backends.cpu.blocks import Block, decomposed, in_one_arena
from ggjit.graph.bodies import bodies_of
from ggjit.graph.dims import product, upper
from ggjit.graph.dtypes import BOOL, INT64
from ggjit.graph.graph import computed, ordered
from ggjit.graph.operands import as_tensor
from ggjit.graph.ops import control
from ggjit.graph.ops.indexing import take
from ggjit.graph.ops.updates import put
from ggjit.graph.tensor import Tensor
from ggjit.kernels import registry
from ggjit.kernels.cpu.jumps import Jump, SerialLoop, can_inline
from ggjit.kernels.cpu.launch import Launch, Target
from ggjit.kernels.cpu.loops import generator
from ggjit.kernels.registry import YES, Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

_MOST_SERIAL_FLOPS = 1 << 17  # such a turn takes a few microseconds, so threads would not speed it up
_MOST_SERIAL_LAUNCHES = 48  # LLVM's time grows faster than a kernel's length


def _supports(match: Match) -> Support:
    for body in bodies_of(match.root).values():
        for node in computed(ordered(decomposed(body.results, match.target))):
            if not (verdict := registry.supports(node, "cpu", match.target)):
                return no(f"its body has {node.op} ({verdict.reason})")
    return YES


@register_kernel(*control.HOST_LOOPS, name="native_loop", backend="cpu", supports=_supports)
def launches(match: Match, selection: Selection) -> list[Launch]:
    node = match.root.first
    found = {"cond": _cond, "while_loop": _while_loop, "scan": _scan}[node.op](node, match.target)
    found[-1].writes = [*found[-1].writes, *node.results]  # the step stores even those that have no elements
    return found


def _guarded(flag: Tensor, value: bool, body: Sequence[Launch]) -> list[Launch]:
    """They run only if the flag has the value."""
    return [Jump(flag, not value, len(body) + 1), *body]


def _cond(node: Tensor, target: Target) -> list[Launch]:
    flag, *operands = node.inputs
    first, second = (
        in_one_arena(Block(partial(body.inlined, node.attrs["sizes"]), operands, node.results, target))
        for body in bodies_of(node).values()
    )
    return [*_guarded(flag, True, first), *_guarded(flag, False, second)]


def _while_loop(node: Tensor, target: Target) -> list[Launch]:
    carry, body = node.results, node.attrs["body"]
    start = Block(lambda *given: given, node.inputs[: len(carry)], carry, target)
    turn = Block(partial(body.inlined, node.attrs["sizes"]), [*carry, *control.captured(node)], carry, target)
    return _loop(start, turn, carry[0])


def _scan(node: Tensor, target: Target) -> list[Launch]:
    body, carries, slices, length = (node.attrs[name] for name in ("body", "carries", "slices", "length"))
    count, counter, flag = node.result_count, temporary((), INT64), temporary((), BOOL)

    def first_carry(*given: Tensor) -> list[Tensor]:
        return [*given, as_tensor(0), as_tensor(length) > 0]

    def next_carry(done: Tensor, *given: Tensor) -> list[Tensor]:
        position = length - 1 - done if node.attrs["reverse"] else done
        entries = [take(x, position, 0) for x in given[count : count + slices]]
        results = body.inlined(node.attrs["sizes"], *given[:carries], *entries, *given[count + slices :])
        stacks = [put(stack, position, y) for stack, y in zip(given[carries:count], results[carries:], strict=True)]
        return [*results[:carries], *stacks, done + 1, done + 1 < length]

    start = Block(first_carry, node.inputs[:carries], [*node.results[:carries], counter, flag], target)
    if not upper(length):
        return in_one_arena(start)
    operands = [counter, *node.results, *node.inputs[carries:]]
    return _loop(start, Block(next_carry, operands, [*node.results, counter, flag], target), flag)


def _loop(start: Block, turn: Block, flag: Tensor) -> list[Launch]:
    once = _hoisted(turn)
    body = [launch for step in turn.steps for launch in step]
    copied = sum(upper(product(launch.writes[0].shape)) for launch in body if launch.generator is generator.copy)
    flops = turn.flops + copied
    if flops <= _MOST_SERIAL_FLOPS and len(body) <= _MOST_SERIAL_LAUNCHES and all(map(can_inline, body)):
        body = [SerialLoop(body, flag, flops)]
    else:
        body = in_one_arena(turn) or [Jump(flag, True, 1)]
    return [*in_one_arena(start), *_guarded(flag, True, [*once, *body, Jump(flag, True, -len(body))])]


def _hoisted(turn: Block) -> list[Launch]:
    """Takes out of a turn the launches that would write the same every time, such as the packing of weights."""
    writers = Counter(x.base for step in turn.steps for launch in step for x in launch.writes)
    varying, once = {*writers, *turn.targets}, []
    for step in (step for step in turn.steps if not any(launch.jump for launch in step)):
        for launch in tuple(step):
            written = {x.base for x in launch.writes}
            is_alone = written <= turn.temporaries and all(writers[x] == 1 for x in written)
            if is_alone and varying.isdisjoint(x.base for x in launch.reads):
                step.remove(launch)
                once.append(launch)
                varying -= written
                turn.temporaries -= written
    return once
