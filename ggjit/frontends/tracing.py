"""Runs a function on tensors in place of its arrays, and compiles the graph that it builds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ggjit.errors import GraphError
from ggjit.frontends import randomness, trees
from ggjit.frontends.arguments import Arguments, is_array
from ggjit.frontends.captures import Captures
from ggjit.graph.dtypes import Array, dtype_of
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import constant, input
from ggjit.graph.state import Effects, current_effects
from ggjit.graph.tensor import Tensor
from ggjit.runtime.plan import Plan

Function = Callable[..., Any]


@dataclass(frozen=True)
class TracedPlan:
    """A function's plan for one kind of call. It is right for as long as the captures are unchanged."""

    plan: Plan
    result: Any
    """What the function returned, with a tensor for each of the plan's outputs."""
    captures: Captures
    is_reusable: bool

    def run(self, arrays: dict[str, Array]) -> Any:
        outputs = self.plan(**arrays)
        if isinstance(self.result, Tensor):
            return outputs[0]
        supply = iter(outputs)
        return trees.mapped(self.result, lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf)


@contextmanager
def recording() -> Iterator[Effects]:
    """Collects what the code inside does to states."""
    effects = Effects()
    token = current_effects.set(effects)
    try:
        yield effects
    finally:
        current_effects.reset(token)


def trace(function: Function, arguments: Arguments, compile: Callable[[Graph], Plan]) -> TracedPlan:
    inputs = [input(name, array.shape, dtype_of(array)) for name, array in arguments.arrays.items()]
    positional, named = arguments.with_tensors(inputs)
    captures, before = Captures([function, *positional, *named.values()]), randomness.global_states()
    with recording() as effects:
        returned = function(*positional, **named)
    after = randomness.global_states()
    drawn = [owner for owner, state in before.items() if after[owner] != state]
    if drawn and captures.may_draw:
        raise GraphError(
            f"jit: the function uses {drawn[0]}'s global random generator, and a plan would repeat the same numbers; "
            "draw them outside, and pass them as an argument"
        )
    arguments.require_unchanged()
    # A draw that the code does not show is a library's or another thread's. Tracing each call is right for both.
    is_reusable = not (drawn or effects.has_direct_access or captures.is_volatile) and captures.are_unchanged()
    result = trees.mapped(returned, _as_output)
    outputs = [leaf for leaf in trees.leaves(result) if isinstance(leaf, Tensor)]
    return TracedPlan(compile(Graph(outputs, inputs=inputs, updates=effects.writes)), result, captures, is_reusable)


def _as_output(leaf: Any) -> Any:
    if is_array(leaf):
        return constant(leaf)
    held = leaf if isinstance(leaf, set | frozenset) else trees.attributes(leaf).values()
    if not isinstance(leaf, Tensor) and (isinstance(leaf, Iterator) or any(isinstance(x, Tensor) for x in held)):
        raise GraphError(
            f"jit: the function returns a {type(leaf).__name__}; return tensors in tuples, lists, dicts or dataclasses"
        )
    return leaf
