"""A plan: a graph that is placed, allocated and compiled, and can be called."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Never

import numpy as np

from ggjit.backends.opener import BackendOpener
from ggjit.backends.timing import Trace
from ggjit.errors import ArgumentError, OutOfMemoryError, ShapeError, require_type
from ggjit.graph.dims import Dim, Sizes, checked_sizes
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
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.scheduling import Schedule
from ggjit.scheduler.variant import Variant

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ggjit.runtime.pipeline import CallPipeline

_REMEMBERED_SIZES = 1024


class Plan:
    """Made by `compile`. Call it with an array for each input, by name.

    `steps` and `splits` are those of the variant that runs when every Dim is at its bound.
    """

    def __init__(
        self, schedule: Schedule, signature: InputSignature, options: CompileOptions, backends: BackendOpener
    ) -> None:
        self.graph = schedule.graph.original
        self._schedule, self._signature, self._options = schedule, signature, options
        self._chosen: dict[tuple[int, ...], Variant] = {}
        self._shown = self._variant_at({})
        self.splits, self.steps = self._shown.splits, self._shown.steps

        lasting = allocate_lasting(schedule)
        self._new_context = functools.partial(ExecutionContext, schedule, lasting, signature.names, backends)
        self._contexts = [self._new_context() for _ in range(schedule.in_flight)]

        states = (node for node in schedule.graph.nodes if isinstance(node, State))
        self._calling = Lock()
        self._locks = [self._calling, *sorted((state.lock for state in states), key=id)]
        self._is_watched = bool(options.callback or options.after_step)
        self._latest: tuple[CallShapes | None, Runner] = None, self._contexts[0].runners[schedule.variants[0]]
        self._pipeline: CallPipeline | None = None
        self._submitting = Lock()

    @property
    def memory(self) -> dict[str, int]:
        """The bytes that the plan uses with every Dim at its bound, by the name of the buffer type."""
        return self._schedule.needs.by_name(in_flight=len(self._contexts))

    def variant(self, sizes: Mapping[str, int] | Mapping[Dim, int]) -> VariantReport:
        """The steps and splits that a call runs, given the sizes of some Dims. The others are at their bounds."""
        return VariantReport(self._variant_at(sizes))

    def _variant_at(self, sizes: Mapping[str, int] | Mapping[Dim, int]) -> Variant:
        require_type("variant", "sizes", sizes, Mapping, 'a mapping such as {"tokens": 1}')
        live = {dim.name: dim.max for dim in self.graph.dims}
        for dim, size in sizes.items():
            if (name := getattr(dim, "name", dim)) not in live:
                raise ShapeError(f"variant: the graph has no Dim {name!r}; its Dims are {list(live)}")
            if not isinstance(size, int | np.integer):
                raise ShapeError(f"variant: the size of {name!r} must be an integer, not {size!r}")
            live[str(name)] = int(size)
        return self._best(checked_sizes(self.graph.dims, live)).at(live)

    def _best(self, sizes: Sizes) -> Variant:
        """The variant with the lowest estimate at these sizes."""
        if len(self._schedule.variants) == 1:
            return self._schedule.variants[0]
        if not (best := self._chosen.get(key := tuple(sizes[dim.name] for dim in self.graph.dims))):
            if len(self._chosen) >= _REMEMBERED_SIZES:
                self._chosen.clear()
            best = self._chosen[key] = min(self._schedule.variants, key=lambda variant: variant.estimate_at(sizes))
        return best

    def explain(self, format: str = "text") -> str:
        """What each step computes, where, with which kernel, and why: as a table, or as "json"."""
        return explain(self._shown, self.memory, format)

    def profile(self, inputs: Mapping[str, Any]) -> Profile:
        """Makes one call, with every effect on state that a call has, and times each step."""
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"profile: the inputs must be a dict of arrays by name, not a {type(inputs).__name__}")
        arrays, live = self._signature.read(inputs)
        self._call(arrays, live, stopwatch := watching.Stopwatch())
        named = dict(zip(self._signature.names, arrays, strict=True))
        return Profile(Trace(self._best(live.sizes), live.sizes, named, stopwatch.spans, stopwatch.copies))

    def __call__(self, /, *unnamed: Never, **inputs: Any) -> Any:
        """New NumPy arrays, in the form of the graph's outputs."""
        if unnamed:
            raise ArgumentError(f"a plan takes its inputs by name; this one's are {list(self._signature.names)}")
        arrays, live = self._signature.read(inputs)
        return self._call(arrays, live, self._watcher() if self._is_watched else None)

    def _call(self, arrays: list[Any], live: CallShapes, around: Around | None) -> Any:
        results = live.new_results()
        known, runner = self._latest
        if live is not known:
            runner = self._contexts[0].runners[self._best(live.sizes)]
            self._latest = live, runner
        if self._calling.is_held_here():  # in a callback, or a signal handler
            raise ArgumentError("a plan cannot be called from within one of its own calls; compile another")
        call_holding(self._locks, runner.call, arrays + results, live, around)
        return self.graph.shaped_like_outputs(results)

    def submit(self, inputs: Mapping[str, Any]) -> Future[Any]:
        """Starts a call on a snapshot of the inputs, and gives a future of its outputs.

        Calls overlap where they are on different devices, and have the effects on state that they would have
        one after another. A plan with a callback finishes the call first, so that the callback can read state.
        """
        from ggjit.runtime.pipeline import CallPipeline, SubmittedCall, finished

        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"submit: expected a dict of arrays by name, not a {type(inputs).__name__}")
        arrays, live = self._signature.read(inputs)
        if self._is_watched:
            return finished(lambda: self._call(arrays, live, self._watcher()))
        results = live.new_results()
        snapshots = [array.copy() for array in arrays]
        call = SubmittedCall(self._best(live.sizes), snapshots + results, live, self.graph.shaped_like_outputs(results))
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
