"""`jit`: a function of arrays, traced into a graph and compiled once for each kind of call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, overload

from ggjit.errors import ArgumentError, require_type
from ggjit.frontends import trees
from ggjit.frontends.arguments import Arguments, fingerprint, needs_input
from ggjit.frontends.tracing import Function, TracedPlan, recording, trace
from ggjit.graph.graph import Graph, as_tensors
from ggjit.graph.leaves import constant
from ggjit.graph.scopes import current_pin
from ggjit.graph.state import current_effects
from ggjit.graph.tensor import Tensor
from ggjit.runtime.compiler import build_plan, compile
from ggjit.runtime.plan import Plan
from ggjit.scheduler.options import CompileOptions

_REMEMBERED_CALLS = 64
_REMEMBERED_CAPTURES = 8  # for each kind of call
_SMALL_CAPTURES = 1 << 20  # bytes; an outdated trace that holds larger copies of arrays is dropped


@overload
def jit(function: Function, /, **options: Any) -> Function: ...
@overload
def jit(**options: Any) -> Callable[[Function], Function]: ...


def jit(function: Function | None = None, /, **options: Any) -> Any:
    """Runs a function of tensors on arrays. `options` are those of `compile`.

    Arrays become inputs of their own dtype, also within tuples, lists, dicts and dataclasses. The function is traced
    again for a new shape or dtype, for a new value of another argument, and when something has changed that it
    reaches through its closure, its globals or an object. Its writes to states take effect even if it does not
    return them. Called on tensors that are not constants or states, or on tensors alone, the function just builds its
    part of their graph.
    """
    compile_graph = _compiler(options)
    if function is None:
        return lambda function: _jitted(function, compile_graph)
    return _jitted(function, compile_graph)


def _compiler(given: dict[str, Any]) -> Callable[[Graph], Plan]:
    """Checks the options at once, and returns the function that compiles with them."""
    if unknown := given.keys() - list(inspect.signature(compile).parameters)[1:]:
        raise ArgumentError(f"jit: its options go to compile, which has no {' or '.join(sorted(unknown))}")
    updates = as_tensors("updates", given.pop("updates", ()))
    if isinstance(given.get("devices"), Iterator):
        given["devices"] = list(given["devices"])
    options = CompileOptions(**given, expects_float64=True)  # NumPy's default dtype is no cause for a warning

    def compile_graph(graph: Graph) -> Plan:
        if updates:
            graph = Graph(graph.outputs, inputs=graph.inputs.values(), updates=[*graph.updates, *updates])
        return build_plan(graph, options)

    return compile_graph


def _jitted(function: Function, compile_graph: Callable[[Graph], Plan]) -> Function:
    require_type("jit", "what it traces", function, Callable, "a function")

    @functools.lru_cache(_REMEMBERED_CALLS)
    def traces_for(arguments: Hashable, pin: Hashable) -> list[TracedPlan]:
        """Newest first. They differ in their captures."""
        return []

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(args, kwargs)
        tensors = arguments.tensors
        if tensors and not all(tensor.base.op in ("constant", "state") for tensor in tensors):
            return function(*args, **kwargs)
        if current_effects.get():  # a plan that ran now would leave its results in the caller's trace as constants
            positional, named = arguments.with_tensors(list(map(constant, arguments.arrays.values())))
            return function(*positional, **named)
        if tensors and not arguments.arrays:
            return _built(functools.partial(function, *args, **kwargs), compile_graph)
        known = traces_for(arguments.key, fingerprint(current_pin.get()))
        for each in tuple(known):
            if each.captures.are_unchanged():
                return each.run(arguments.arrays)
        new = trace(function, arguments, compile_graph)
        if new.is_reusable:
            kept = [each for each in known if each.captures.array_bytes <= _SMALL_CAPTURES]
            known[:] = [new, *kept][:_REMEMBERED_CAPTURES]
        return new.run(arguments.arrays)

    return call


def _built(build: Callable[[], Any], compile_graph: Callable[[Graph], Plan]) -> Any:
    """What a function of constants and states builds. If it returns no tensor, its writes are carried out now."""
    with recording() as effects:
        result = build()
    returns_tensor = any(isinstance(leaf, Tensor) for leaf in trees.leaves(result))
    if effects.writes and not returns_tensor and not needs_input(effects.writes):
        compile_graph(Graph(updates=effects.writes))()
    return result
