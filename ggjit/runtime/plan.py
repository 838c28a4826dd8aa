"""A plan: a graph that is placed, allocated and compiled, and can be called."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Never

import numpy as np

from ggjit.backends.timing import Trace
from ggjit.errors import ArgumentError, OutOfMemoryError, ShapeError, require_type
from ggjit.graph.dims import Dim, Sizes, checked_sizes
from ggjit.graph.graph import Graph
from ggjit.graph.state import State
from ggjit.locks import Lock, call_holding
from ggjit.reports.explanation import explain
from ggjit.reports.profiling import Profile, profile
from ggjit.reports.wording import counted
from ggjit.runtime import watching
from ggjit.runtime.execution import Around, Frame, Runner, SplitStage
from ggjit.runtime.signature import Live, Signature
from ggjit.scheduler.options import Options
from ggjit.scheduler.scheduling import Schedule
from ggjit.scheduler.variant import Variant

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ggjit.runtime.pipeline import Pipeline

_REMEMBERED_SIZES = 1024


class Plan:
    """Made by `compile`. Call it with an array for each input, by name.

    `steps` and `splits` are those of the variant that runs when every Dim is at its bound.
    """

    def __init__(self, graph: Graph, signature: Signature, schedule: Schedule, options: Options) -> None:
        self.graph = graph
        self._signature, self._options = signature, options
        self._variants, self._needs, self._room = schedule.variants, schedule.needs, schedule.fleet.room
        self._chosen: dict[tuple[int, ...], Variant] = {}
        self._prepared = schedule.prepared

        nodes, results = self._prepared.nodes, self._prepared.results
        inputs = {node.attrs["name"]: node for node in nodes if node.op == "input"}
        callers = [*map(inputs.get, signature.names), *(result.base for result in results)]
        try:
            lasting = self._needs.allocate_lasting()
        except BaseException:
            schedule.abandon()
            raise
        self._new_frame = functools.partial(
            Frame, self._variants, self._needs, lasting, callers, options.backend_params
        )
        self._frames = [self._new_frame(schedule.backends)]
        self._frames += [self._new_frame({}) for _ in range(1, schedule.in_flight)]
        for variant, runner in self._frames[0].runners.items():
            variant._slots = runner.slots
        shown = self.variant({})
        self.splits, self.steps = shown.splits, shown.steps
        self._memory, self._sizes, self._slot = shown._memory, shown._sizes, shown._slot

        self._calling = Lock()
        self._locks = [self._calling, *sorted((node._lock for node in nodes if isinstance(node, State)), key=id)]
        self._is_watched = bool(options.callback or options.after_step)
        self._latest: tuple[Live | None, Runner] = None, self._frames[0].runners[self._variants[0]]
        self._pipeline: Pipeline | None = None
        self._submitting = Lock()

    @property
    def memory(self) -> dict[str, int]:
        """The bytes that the plan uses with every Dim at its bound, by the name of the buffer type."""
        return self._needs.by_name(in_flight=len(self._frames))

    def variant(self, sizes: Mapping[str, int] | Mapping[Dim, int]) -> Variant:
        """The steps and splits that a call runs, given the sizes of some Dims. The others are at their bounds."""
        require_type("variant", "sizes", sizes, Mapping, 'a mapping such as {"tokens": 1}')
        live = {dim.name: dim.max for dim in self.graph.dims}
        for dim, size in sizes.items():
            if (name := getattr(dim, "name", dim)) not in live:
                raise ShapeError(f"variant: the graph has no Dim {name!r}; its Dims are {list(live)}")
            if not isinstance(size, int | np.integer):
                raise ShapeError(f"variant: the size of {name!r} must be an integer, not {size!r}")
            live[str(name)] = int(size)
        return self._best(checked_sizes(self.graph.dims, live))._at(live)

    def _best(self, sizes: Sizes) -> Variant:
        if len(self._variants) == 1:
            return self._variants[0]
        if not (best := self._chosen.get(key := tuple(sizes[dim.name] for dim in self.graph.dims))):
            if len(self._chosen) >= _REMEMBERED_SIZES:
                self._chosen.clear()
            best = self._chosen[key] = min(self._variants, key=lambda variant: variant._estimate_at(sizes))
        return best

    def explain(self, format: str = "text") -> str:
        """What each step computes, where, with which kernel, and why: as a table, or as "json"."""
        return explain(self, format)

    def profile(self, inputs: Mapping[str, Any]) -> Profile:
        """Makes one call, and times each step."""
        return profile(self, inputs)

    def __call__(self, /, *unnamed: Never, **inputs: Any) -> Any:
        """New NumPy arrays, in the form of the graph's outputs."""
        if unnamed:
            raise ArgumentError(f"a plan takes its inputs by name; this one's are {list(self._signature.names)}")
        arrays, live = self._signature.read(inputs)
        return self._call(arrays, live, self._watcher() if self._is_watched else None)

    def _call(self, arrays: list[Any], live: Live, around: Around | None) -> Any:
        results = live.new_results()
        known, runner = self._latest
        if live is not known:
            runner = self._frames[0].runners[self._best(live.sizes)]
            self._latest = live, runner
        if self._calling.is_held_here():  # in a callback, or a signal handler
            raise ArgumentError("a plan cannot be called from within one of its own calls; compile another")
        call_holding(self._locks, runner.call, arrays + results, live, around)
        return self.graph._shaped_like_outputs(results)

    def submit(self, inputs: Mapping[str, Any]) -> Future[Any]:
        """Starts a call on a snapshot of the inputs, and gives a future of its outputs.

        Calls overlap where they are on different devices, and have the effects on state that they would have
        one after another. A plan with a callback finishes the call first, so that the callback can read state.
        """
        from ggjit.runtime.pipeline import Call, Pipeline, finished

        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"submit: expected a dict of arrays by name, not a {type(inputs).__name__}")
        arrays, live = self._signature.read(inputs)
        if self._is_watched:
            return finished(lambda: self._call(arrays, live, self._watcher()))
        results = live.new_results()
        snapshots = [array.copy() for array in arrays]
        call = Call(self._best(live.sizes), snapshots + results, live, self.graph._shaped_like_outputs(results))
        with self._submitting:
            if self._pipeline is None or self._pipeline.process != os.getpid():
                self._add_frames()
                self._pipeline = Pipeline(self._frames, self._locks, list(self._prepared.last_versions))
        return self._pipeline.submit(call)

    def _add_frames(self) -> None:
        """One for each device, as far as memory allows."""
        devices = {split.device for variant in self._variants for split in variant.splits}
        while len(self._frames) < len(devices):
            if self._needs.excess(self._room, len(self._frames) + 1):
                return
            try:
                self._frames.append(self._new_frame({}))
            except OutOfMemoryError:  # a later plan has taken the room
                return

    def _watcher(self) -> Around:
        callback, after_step = self._options.callback, self._options.after_step
        done = 0

        def look(stage: SplitStage) -> None:
            nonlocal done
            if callback:
                watching.show_node(callback, stage)
            if after_step:
                after_step(self, done)
            done += 1

        return watching.after_each_split(look)

    def _traced(self, inputs: Mapping[str, Any]) -> Trace:
        """Makes an ordinary call, in which the backends time their work."""
        arrays, live = self._signature.read(inputs)
        self._call(arrays, live, stopwatch := watching.Stopwatch())
        named = dict(zip(self._signature.names, arrays, strict=True))
        return Trace(self._best(live.sizes), live.sizes, named, stopwatch.spans, stopwatch.copies)

    def __reduce__(self) -> Never:
        raise ArgumentError("a plan holds code and memory, so it cannot be pickled or copied; compile again, or fork")

    def __repr__(self) -> str:
        devices = ", ".join(dict.fromkeys(split.device.name for split in self.splits))
        return f"<Plan of {counted(len(self.steps), 'step')} on {devices or 'no device'}>"
