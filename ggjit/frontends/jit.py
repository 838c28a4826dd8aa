"""`jit`: a function of arrays, traced into a graph and compiled once for each kind of call."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, overload

import numpy as np

from ggjit.errors import ArgumentError, require_type
from ggjit.frontends import trees
from ggjit.frontends.arguments import Arguments, fingerprint, needs_input
from ggjit.frontends.inputs import Sharing
from ggjit.frontends.repeating import Repeat
from ggjit.frontends.traced.array import NeedsList
from ggjit.frontends.traced.trace import current_trace
from ggjit.frontends.tracing import Compiler, Function, TracedCall, recording
from ggjit.graph.graph import Graph, as_tensors
from ggjit.graph.leaves import constant
from ggjit.graph.scopes import current_pin
from ggjit.graph.state import current_effects
from ggjit.graph.tensor import Tensor
from ggjit.runtime.compiler import build_plan, compile
from ggjit.runtime.plan import Plan
from ggjit.scheduler.options import CompileOptions

_REMEMBERED_CALLS = 64
_REMEMBERED_TRACES = 16  # for each kind of call
_SMALL_CAPTURES = 1 << 20  # bytes; an outdated trace that holds larger copies of arrays is dropped


class Jitted(Protocol):
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def plan(self, *args: Any, **kwargs: Any) -> Plan: ...


@overload
def jit(function: Function, /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Function], Jitted]: ...


def jit(function: Function | None = None, /, **options: Any) -> Any:
    """Compiles a function of arrays, written with NumPy, ggjit's functions or both. `options` are `compile`'s.

    The result gives what the function gives, and makes its writes to arguments and states. The function is traced
    again for a new shape or dtype, for a new value of an argument that is no array or float, and when something has
    changed that it reaches through its closure, its globals or an object. `.plan(*args)` gives the plan of a call.
    Called on tensors that are not constants or states, or on tensors alone, it just builds its part of their graph.
    """
    compile_graph = _compiler(options)
    if function is None:
        return lambda function: _jitted(function, compile_graph)
    return _jitted(function, compile_graph)


def _compiler(given: dict[str, Any]) -> Compiler:
    """Checks the options at once, and returns the function that compiles with them."""
    if unknown := given.keys() - list(inspect.signature(compile).parameters)[1:]:
        raise ArgumentError(f"jit: its options go to compile, which has no {' or '.join(sorted(unknown))}")
    updates = as_tensors("updates", given.pop("updates", ()))
    if isinstance(given.get("devices"), Iterator):
        given["devices"] = list(given["devices"])
    options = CompileOptions(**given)

    def compile_graph(graph: Graph, donated: dict[int, str]) -> Plan:
        if updates:
            graph = graph.with_updates(updates)
        return build_plan(graph, replace(options, donated=donated))

    return compile_graph


@dataclass
class _History:
    """The traces for one kind of call."""

    traces: list[TracedCall] = field(default_factory=list)
    """Newest first. They differ in their captures, or in the values of numbers."""
    varying: set[Hashable] = field(default_factory=set)
    """The numbers that have been seen to change."""
    can_vary: bool = True


class _Traces:
    """Finds or makes the trace for a call."""

    def __init__(self, function: Function, compile_graph: Compiler) -> None:
        self._function, self._compile = function, compile_graph
        self._history = functools.lru_cache(_REMEMBERED_CALLS)(lambda *kind: _History())
        self.keeps_lists = False

    def find(self, arguments: Arguments, sharing: Sharing = ()) -> tuple[TracedCall, list[Any]]:
        """Also gives the values on the trace's tape."""
        pin = current_pin.get()
        history = self._history(arguments.key, pin if pin is None else fingerprint(pin), sharing)
        for traced in tuple(history.traces):
            if (numbers := traced.numbers_for(arguments)) is not None:
                break
        else:
            traced = self._new(history, arguments, sharing)
            numbers = traced.first_numbers
        if traced.written and not sharing and (sharing := traced.sharing(arguments)):
            if not traced.is_reusable:
                raise ArgumentError(
                    "jit: the function writes to arguments that overlap, which takes a second trace, but it changes "
                    "what it captures each time that it runs; pass a copy"
                )
            return self.find(arguments, sharing)
        return traced, numbers

    def _titled(self, graph: Graph, donated: dict[int, str]) -> Plan:
        graph.title = getattr(self._function, "__name__", None)
        return self._compile(graph, donated)

    def _new(self, history: _History, arguments: Arguments, sharing: Sharing) -> TracedCall:
        trace = functools.partial(TracedCall, self._function, arguments, sharing=sharing, compile=self._titled)
        if history.can_vary and history.traces:
            history.varying |= history.traces[0].changed_numbers(arguments)
        new = None
        if history.varying:
            with contextlib.suppress(Exception):  # some code takes only true numbers; any other error comes again below
                new = trace(frozenset(history.varying))
        if new is None:
            new = trace(())
            history.can_vary &= not history.varying
            history.varying.clear()
        if new.is_reusable:
            kept = [each for each in history.traces if each.captures.array_bytes <= _SMALL_CAPTURES]
            history.traces = [new, *kept][:_REMEMBERED_TRACES]
        return new


def _jitted(function: Function, compile_graph: Compiler) -> Function:
    require_type("jit", "what it traces", function, Callable, "a function")
    traces = _Traces(function, compile_graph)
    latest: Repeat | None = None

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (repeat := latest) and not (kwargs or effects() or pin()) and (result := repeat(args)) is not None:
            return result
        return general(args, kwargs)

    def general(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal latest
        if current_trace.get():
            return function(*args, **kwargs)
        arguments = Arguments(args, kwargs, traces.keeps_lists)
        if tensors := arguments.tensors:
            if not all(tensor.base.op in ("constant", "state") for tensor in tensors):
                return function(*args, **kwargs)
            if not (effects() or arguments.arrays or any(isinstance(x, np.generic) for x in arguments.numbers)):
                return _built(functools.partial(function, *args, **kwargs), compile_graph)
        if effects():  # a plan that ran now would leave its results in the caller's graph as constants
            positional, named, *_ = arguments.replaced(map(constant, arguments.arrays), arguments.numbers)
            return function(*positional, **named)
        arguments, traced, numbers = find(arguments, args, kwargs)
        latest = traced.repeat if pin() is None else None
        return traced.run(arguments, numbers)

    def find(arguments: Arguments, args: Any, kwargs: Any) -> tuple[Arguments, TracedCall, list[Any]]:
        try:
            return arguments, *traces.find(arguments)
        except NeedsList:
            traces.keeps_lists = True
        return find(Arguments(args, kwargs, keeps_lists=True), args, kwargs)

    def plan(*args: Any, **kwargs: Any) -> Plan:
        """The plan that a call with these arguments runs. It is compiled if need be, but not run."""
        return find(Arguments(args, kwargs, traces.keeps_lists), args, kwargs)[1].plan

    effects, pin = current_effects.get, current_pin.get
    call.plan = plan  # type: ignore[attr-defined]
    return call


def _built(build: Callable[[], Any], compile_graph: Compiler) -> Any:
    """What a function of constants and states builds. If it returns no tensor, its writes are carried out now."""
    with recording() as effects:
        result = build()
    returns_tensor = any(isinstance(leaf, Tensor) for leaf in trees.leaves(result))
    if effects.writes and not returns_tensor and not needs_input(effects.writes):
        compile_graph(Graph(updates=effects.writes), {})()
    return result
