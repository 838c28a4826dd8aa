"""A plan: a graph that is placed, allocated and compiled, and can be called."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Never

from ggjit.backends.opener import BackendOpener
from ggjit.backends.shortcuts import BY_NAME, CallForm, Shortcut, no_shortcut
from ggjit.backends.timing import Trace
from ggjit.buffers.results import forget_results, new_arrays
from ggjit.errors import ArgumentError, OutOfMemoryError
from ggjit.graph.dims import Dim
from ggjit.graph.dtypes import Array
from ggjit.graph.state import State
from ggjit.locks import Lock, call_holding
from ggjit.reports.explanation import explain
from ggjit.reports.profiling import Profile
from ggjit.reports.variants import VariantReport
from ggjit.reports.wording import counted
from ggjit.runtime import watching
from ggjit.runtime.allocation import allocate_lasting
from ggjit.runtime.execution import Around, BoundSplit, ExecutionContext, Runner
from ggjit.runtime.signature import CallShapes, InputSignature
from ggjit.runtime.stopwatch import Stopwatch
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.scheduling import Schedule
from ggjit.scheduler.timeline import Interval
from ggjit.scheduler.variant import Variant

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ggjit.runtime.pipeline import CallPipeline

_REMEMBERED_SHAPES = 256


@dataclass(slots=True)
class _Route:
    """How calls with one set of shapes are made."""

    variant: Variant
    runner: Runner
    in_inputs: dict[int, int]
    """By the number of an output, the position of the donated input whose array it is."""
    shortcut: Shortcut | None = None
    """It is made at the second call, as many plans are called just once."""
    is_used: bool = False

    def arrays(self, inputs: list[Array], live: CallShapes) -> list[Array]:
        """All the arrays of a call: the inputs, and then the results."""
        if not self.in_inputs:
            return inputs + new_arrays(live.results)
        results = new_arrays([form for number, form in enumerate(live.results) if number not in self.in_inputs])
        for number, position in self.in_inputs.items():
            if not inputs[position].flags.writeable:
                inputs[position] = inputs[position].copy()
            results.insert(number, inputs[position])
        return inputs + results


class Plan:
    """Made by `compile`. Call it with an array for each input, by name.

    `steps` and `splits` are those of the variant that runs when every Dim is at its bound.
    """

    def __init__(
        self, schedule: Schedule, signature: InputSignature, options: CompileOptions, backends: BackendOpener
    ) -> None:
        self.graph = schedule.graph.original
        self._schedule, self._signature, self._options = schedule, signature, options
        self._shown = schedule.shown_at("compile", {})
        self.splits, self.steps = self._shown.splits, self._shown.steps

        lasting = allocate_lasting(schedule)
        self._new_context = functools.partial(ExecutionContext, schedule, lasting, signature, backends)
        self._contexts = [self._new_context() for _ in range(schedule.in_flight)]

        states = (node for node in schedule.graph.nodes if isinstance(node, State))
        self._calling = Lock()
        self._locks = [self._calling, *sorted((state.lock for state in states), key=id)]
        self._is_watched = bool(options.callback or options.after_step)
        self._routes: dict[CallShapes, _Route] = {}
        self._outputs = slice(len(signature.names), len(signature.names) + len(self.graph.results))
        self._names = signature.names
        self.shortcut: Shortcut = no_shortcut
        """For frontends: `run`, for the shapes of the latest call. It gives None for any call that it cannot make."""
        self._pipeline: CallPipeline | None = None
        self._submitting = Lock()
        weakref.finalize(self, forget_results).atexit = False

    @property
    def memory(self) -> dict[str, int]:
        """The bytes that the plan uses with every Dim at its bound, by the name of the buffer type."""
        return self._schedule.needs.by_name(in_flight=len(self._contexts))

    @property
    def makespan(self) -> float:
        """The predicted seconds of a call with every Dim at its bound."""
        return self._shown.makespan

    @property
    def timeline(self) -> tuple[Interval, ...]:
        """When each step and copy of such a call should run."""
        return self._shown.timeline

    def variant(self, sizes: Mapping[str, int] | Mapping[Dim, int]) -> VariantReport:
        """The steps and splits that a call runs, given the sizes of some Dims. The others are at their bounds."""
        return VariantReport(self._schedule.shown_at("variant", sizes))

    def _route(self, live: CallShapes) -> _Route:
        if (route := self._routes.get(live)) is None:
            if len(self._routes) >= _REMEMBERED_SHAPES:
                self._routes.clear()
            variant = self._schedule.fastest(live.sizes)
            names = [variant.memory_plan.in_inputs.get(result.base) for result in variant.graph.results]
            in_inputs = {number: self._names.index(name) for number, name in enumerate(names) if name is not None}
            route = self._routes[live] = _Route(variant, self._contexts[0].runners[variant], in_inputs)
        return route

    def explain(self, format: str = "text") -> str:
        """What each step computes, where, with which kernel, and why: as a table, or as "json"."""
        return explain(self._shown, self.memory, format)

    def profile(self, inputs: Mapping[str, Any]) -> Profile:
        """Makes one call, with every effect on state that a call has, and times each step."""
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"profile: the inputs must be a dict of arrays by name, not a {type(inputs).__name__}")
        arrays, live = self._signature.read(self._signature.in_order(inputs))
        named, route = dict(zip(self._names, arrays, strict=True)), self._route(live)
        self._call(arrays, live, stopwatch := Stopwatch())
        sizes = route.runner.latest_sizes
        return Profile(Trace(route.variant, sizes, named, stopwatch.spans, stopwatch.copies, self.memory))

    def __call__(self, /, *unnamed: Never, **inputs: Any) -> Any:
        """New NumPy arrays, in the form of the graph's outputs."""
        if unnamed:
            raise ArgumentError(f"a plan takes its inputs by name; this one's are {list(self._names)}")
        if (outputs := self.shortcut(BY_NAME, inputs)) is None:
            outputs = self.run(self._signature.in_order(inputs))
        return self.graph.shaped_like_outputs(outputs)

    def run(self, inputs: Sequence[Any]) -> Sequence[Array]:
        """For frontends: a call with the inputs in the order of `graph.inputs`, and the outputs as a sequence."""
        arrays, live = self._signature.read(inputs)
        if self._is_watched:
            return self._call(arrays, live, self._watcher())
        route = self._route(live)
        if route.shortcut is None and route.is_used:
            given = [(array.shape, array.dtype) for array in arrays]
            ranges = self._signature.index_ranges(live.sizes)
            form = CallForm(self._names, given, live.results, route.in_inputs, live.sizes, ranges)
            route.shortcut = route.runner.shortcut(form)
        self.shortcut, route.is_used = route.shortcut or no_shortcut, True
        if (outputs := self.shortcut(*arrays)) is None:
            return self._call(arrays, live, None)
        return outputs

    def _call(self, inputs: list[Array], live: CallShapes, around: Around | None) -> Sequence[Array]:
        arrays = (route := self._route(live)).arrays(inputs, live)
        if self._calling.is_held_here():  # in a callback, or a signal handler
            raise ArgumentError("a plan cannot be called from within one of its own calls; compile another")
        call_holding(self._locks, route.runner.call, arrays, live, around)
        return arrays[self._outputs]

    def submit(self, inputs: Mapping[str, Any]) -> Future[Any]:
        """Starts a call on a snapshot of the inputs, and gives a future of its outputs.

        Calls overlap where they are on different devices, and have the effects on state that they would have
        one after another. A plan with a callback finishes the call first, so that the callback can read state.
        """
        from ggjit.runtime.pipeline import CallPipeline, SubmittedCall, finished

        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"submit: expected a dict of arrays by name, not a {type(inputs).__name__}")
        arrays, live = self._signature.read(self._signature.in_order(inputs))
        shaped, outputs = self.graph.shaped_like_outputs, self._outputs
        if self._is_watched:
            return finished(lambda: shaped(self._call(arrays, live, self._watcher())))
        arrays = (route := self._route(live)).arrays([array.copy() for array in arrays], live)
        call = SubmittedCall(route.variant, arrays, live, lambda arrays: shaped(arrays[outputs]))
        with self._submitting:
            if self._pipeline is None or self._pipeline.process != os.getpid():
                self._add_contexts()
                self._pipeline = CallPipeline(self._contexts, self._locks, list(self._schedule.graph.last_versions))
        return self._pipeline.submit(call)

    def _add_contexts(self) -> None:
        """Adds execution contexts until there is one for each device, as far as memory allows."""
        devices = {split.device for variant in self._schedule.variants for split in variant.splits}
        while len(self._contexts) < len(devices):
            if self._schedule.needs.excess(self._schedule.room, len(self._contexts) + 1):
                return
            try:
                self._contexts.append(self._new_context())
            except OutOfMemoryError:  # a later plan has taken the room
                return

    def _watcher(self) -> Around:
        """A hook for one call that runs the user's callback after each split."""
        callback, after_step = self._options.callback, self._options.after_step
        done = 0

        def look(bound: BoundSplit) -> None:
            nonlocal done
            if callback:
                watching.show_node(callback, bound)
            if after_step:
                after_step(self, done)
            done += 1

        return watching.after_each_split(look)

    def __reduce__(self) -> Never:
        raise ArgumentError("a plan holds code and memory, so it cannot be pickled or copied; compile again, or fork")

    def __repr__(self) -> str:
        devices = ", ".join(dict.fromkeys(split.device.name for split in self.splits))
        return f"<Plan of {counted(len(self.steps), 'step')} on {devices or 'no device'}>"
