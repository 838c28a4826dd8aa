"""Runs a function on traced arrays in place of its own, and compiles the graph that it builds."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, GraphError
from ggjit.frontends import randomness, trees
from ggjit.frontends.arguments import Arguments, StandIns
from ggjit.frontends.captures import Captures
from ggjit.frontends.inputs import Sharing, Source, sharing_of, traced_inputs
from ggjit.frontends.repeating import Repeat, repeater
from ggjit.frontends.results import Call, Results
from ggjit.frontends.traced import interop
from ggjit.frontends.traced.array import TracedList
from ggjit.frontends.traced.numbers import Tape, TracedNumber, is_same, value_of
from ggjit.frontends.traced.trace import Trace, current_trace
from ggjit.graph.dispatch import current_dispatcher
from ggjit.graph.graph import Graph
from ggjit.graph.state import Effects, current_effects
from ggjit.runtime.collector import with_fewer_collections
from ggjit.runtime.plan import Plan

Function = Callable[..., Any]
Compiler = Callable[[Graph, dict[int, str]], Plan]
"""Also takes, by the number of an output, the input that it may overwrite."""


@contextmanager
def recording() -> Iterator[Effects]:
    """Collects what the code inside does to states."""
    effects = Effects()
    token = current_effects.set(effects)
    try:
        yield effects
    finally:
        current_effects.reset(token)


class TracedCall:
    """What a function does for one kind of call, for as long as its captures are unchanged and its tape replays.

    `varying` names the numbers that may change: by their position among the arguments' numbers, or by their key in
    `Captures.numbers`. While the function runs, stand-ins take the places of those. `sharing` says which arrays
    overlap.
    """

    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        varying: Collection[Hashable],
        sharing: Sharing,
        compile: Compiler,
    ) -> None:
        trace = partial(self._trace, function, arguments, varying, sharing)
        graph = contextvars.copy_context().run(with_fewer_collections, trace)
        names = list(graph.inputs)
        self.plan = compile(graph, {output: names[n] for output, n in enumerate(self._results.written)})
        self.written = [self._sources[n].position for n in self._results.written]
        """The positions of the arrays that it writes."""
        self._is_direct = self._sources == list(map(Source, range(len(arguments.arrays))))
        flat, from_outputs = arguments.flat, self._results.from_outputs
        self.repeat: Repeat | None = None
        """If the call is a simple one, a quicker way to make another like it."""
        if flat is not None and from_outputs and self._is_direct and self.is_reusable:
            self.repeat = repeater(flat, self.plan, self.captures, self._tape, from_outputs)

    def _trace(
        self, function: Function, arguments: Arguments, varying: Collection[Hashable], sharing: Sharing
    ) -> Graph:
        current_trace.set(trace := Trace())
        current_dispatcher.set(interop.dispatch)
        current_effects.set(effects := Effects())
        inputs, arrays = traced_inputs(arguments.arrays, arguments.array_names(function), sharing)
        for position in arguments.lists if len(arguments.lists) < len(arrays) else ():
            arrays[position] = TracedList(arrays[position].storage)
        self._sources = [each.source for each in inputs]
        roots = [function, *arguments.replaced(arguments.arrays, arguments.numbers).others]
        self.captures = captures = Captures(roots)
        places = list(captures.numbers.values())
        self._names = [*range(count := len(arguments.numbers)), *captures.numbers]
        self._tape = tape = Tape(captured_too := [*arguments.numbers, *captures.read_numbers()])
        varying = () if captures.reads_types else varying
        numbers = [tape.vary(n) if name in varying else captured_too[n] for n, name in enumerate(self._names)]
        stand_ins, as_given = arguments.replaced(arrays, numbers[:count]), [(x, x.steps) for x in arrays]
        varying_places = [pair for pair in zip(places, numbers[count:], strict=True) if tape.owns(pair[1])]
        before = randomness.global_states()
        try:
            for place, number in varying_places:
                place.write(number)
            returned = _call(function, stand_ins, trace)
            kept_numbers = all(map(_is_still, captures.read_numbers(), numbers[count:]))
            self._results = Results(returned, inputs, as_given, stand_ins.containers)
        finally:
            for place in places:
                if tape.owns(number := place.read()):
                    place.write(value_of(number))
            tape.close()
            for visited in stand_ins.containers:  # `run` makes the changes, with real values
                if visited.is_changed:
                    trees.refill(*visited)
        is_unchanged = kept_numbers and captures.are_unchanged()
        if not is_unchanged and Captures(roots).holds_traced:
            raise GraphError(
                "jit: the function stores a traced array in a global, a closure, an object or a tensor that outlives "
                "the call, where it would have no value; return the array, pass what holds it in a dict or a "
                "dataclass, or use gg.state"
            )
        # A draw that the code does not show is a library's or another thread's. Tracing each call is right for both.
        has_drawn = _has_drawn(before, captures)
        self.is_reusable = is_unchanged and not (has_drawn or effects.has_direct_access or captures.is_volatile)
        return Graph(
            self._results.outputs, inputs=[*(each.tensor for each in inputs), *tape.inputs], updates=effects.writes
        )

    @property
    def first_numbers(self) -> list[Any]:
        """The values on the tape in the call that was traced."""
        return self._tape.values

    def numbers_for(self, arguments: Arguments) -> list[Any] | None:
        """The values on the tape for a call of this kind, or None if it needs another trace."""
        if not self.captures.are_unchanged():
            return None
        return self._tape.replay([*arguments.numbers, *self.captures.read_numbers()]) if self._names else []

    def changed_numbers(self, arguments: Arguments) -> set[Hashable]:
        numbers = zip(self._names, [*arguments.numbers, *self.captures.read_numbers()], self._tape.values, strict=False)
        return {name for name, new, old in numbers if not is_same(new, old)}

    def sharing(self, arguments: Arguments) -> Sharing:
        return sharing_of(arguments.arrays, self.written, self.captures.arrays)

    def run(self, arguments: Arguments, numbers: Sequence[Any]) -> Any:
        arrays = arguments.arrays if self._is_direct else [source.of(arguments.arrays) for source in self._sources]
        for position in self._results.written:
            if not arrays[position].flags.writeable:
                raise ArgumentError(
                    f"jit: the function writes to {list(self.plan.graph.inputs)[position]}, which is read-only"
                )
        outputs = self.plan.run([*arrays, *self._tape.arrays(numbers)] if self._tape.inputs else arrays)
        for position, output in zip(self._results.written, outputs, strict=False):
            if output is not arrays[position]:
                np.copyto(arrays[position], output)
        from_outputs = self._results.from_outputs
        return from_outputs(outputs) if from_outputs else self._results.of(Call(arguments, outputs, numbers))


def _call(function: Function, stand_ins: StandIns, trace: Trace) -> Any:
    """Whatever could not be traced is raised, even if NumPy or the function has replaced or caught its error."""
    try:
        returned = function(*stand_ins.positional, **stand_ins.named)
    except Exception as error:
        if trace.refusal is None or trace.refusal is error:
            raise
        raise trace.refusal.with_traceback(error.__traceback__) from None
    if trace.refusal is not None:
        raise trace.refusal
    return returned


def _is_still(now: Any, given: Any) -> bool:
    return now is given or (type(given) is not TracedNumber and is_same(now, given))


def _has_drawn(before: dict[str, object], captures: Captures) -> bool:
    after = randomness.global_states()
    drawn = [owner for owner, state in before.items() if after[owner] != state]
    if drawn and captures.may_draw:
        raise GraphError(
            f"jit: the function uses {drawn[0]}'s global random generator, and a plan would repeat the same numbers; "
            "draw them outside, and pass them as an argument"
        )
    return bool(drawn)
