"""A split as the queue sees it: pipelines with their bind groups, dispatched in short submissions."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from wgpu.backends.wgpu_native import ffi, lib

from ggjit.backends.gpu.backend import writes_state
from ggjit.backends.gpu.memory import Addresses
from ggjit.backends.split import Step
from ggjit.backends.timing import Span
from ggjit.backends.webgpu import ranges, submissions
from ggjit.backends.webgpu.memory import WORD, Download, WebGpuBuffer, WebGpuMemory
from ggjit.backends.webgpu.pipelines import Pipeline, pipeline_for
from ggjit.buffers.bindings import Bindings, aligned
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.kernels.gpu import wgsl
from ggjit.kernels.gpu.kernel import STATUS_WORDS, failure
from ggjit.kernels.gpu.launch import ALIGNMENT, Launch, Window, fold
from ggjit.kernels.gpu.target import Target

_MOST_TIMED = 2048  # a query set holds twice as many timestamps


class _BoundPipeline(NamedTuple):
    pipeline: Any
    bind_group: Any
    checks_indices: bool


class _Dispatch(NamedTuple):
    step: Step
    launch: Launch
    binding: _BoundPipeline
    grid: tuple[int, int]
    first_group: int | None
    """None if it has all the launch's workgroups."""


class Program:
    """A launch is compiled and bound once, when sizes first give it work: many serve only few rows, or only many."""

    def __init__(self, steps: Sequence[Step], bindings: Bindings, memory: WebGpuMemory, target: Target) -> None:
        self._connection, self._staging, self._target = memory.connection, memory.staging, target
        self.writes_state = writes_state(steps)
        self._addresses = Addresses(bindings, memory)
        self._work = [(step, launch) for step in steps for launch in step.work]
        self._bound: dict[tuple[Launch, bool], _BoundPipeline] = {}
        self._pipelines: set[Pipeline] = set()  # they are shared for as long as some program holds them

        self._size_offsets: dict[tuple[str, ...], int] = {}  # launches that have the same Dims share their values
        self._size_bytes = 0
        for names in dict.fromkeys(_dim_names(launch) for _, launch in self._work if launch.dims):
            self._size_offsets[names] = self._size_bytes
            self._size_bytes += aligned(WORD * len(names), ALIGNMENT)
        with self._connection.guard("preparing a split") as device:
            self._sizes = device.create_buffer(size=max(self._size_bytes, WORD), usage="UNIFORM|COPY_DST")
            self._status = device.create_buffer(size=WORD * STATUS_WORDS, usage="STORAGE|COPY_SRC|COPY_DST")
            self._first_group = device.create_buffer(size=ALIGNMENT, usage="UNIFORM|COPY_DST")
        self._submissions: list[list[_Dispatch]] = []
        self._checks_indices = False
        self._encoded: list[Any] | None = None
        self._has_run = False

    def _bind(self, launch: Launch, in_parts: bool) -> _BoundPipeline:
        if (launch, in_parts) not in self._bound:
            extents = [self._extent(window) for window in launch.windows]
            pipeline = pipeline_for(self._connection, launch, self._target, ranges.placements(extents), in_parts)
            self._pipelines.add(pipeline)
            entries = [
                {"binding": number, "resource": self._resource(launch, extents, binding)}
                for number, binding in enumerate(pipeline.bindings)
            ]
            with self._connection.guard(f"binding the tensors of {launch.generator.__name__}") as device:
                bind_group = device.create_bind_group(layout=pipeline.layout, entries=entries)
            checks_indices = any(binding.space == "status" for binding in pipeline.bindings)
            self._bound[launch, in_parts] = _BoundPipeline(pipeline.native, bind_group, checks_indices)
        return self._bound[launch, in_parts]

    def _extent(self, window: Window) -> ranges.Extent:
        slot = self._addresses.slot(window.tensor)
        assert isinstance(slot.buffer, WebGpuBuffer)
        return ranges.Extent(slot.buffer.native, slot.offset + window.start, window.size)

    def _resource(self, launch: Launch, extents: Sequence[ranges.Extent], binding: wgsl.Binding) -> dict[str, Any]:
        if binding.space == "status":
            buffer, offset = self._status, 0
        elif binding.space == "global":
            buffer, offset = extents[binding.window].buffer, extents[binding.window].start + binding.start
        elif binding.window == submissions.FIRST_GROUP.number:
            buffer, offset = self._first_group, 0
        else:
            buffer, offset = self._sizes, self._size_offsets[_dim_names(launch)]
        return {"buffer": buffer, "offset": offset, "size": binding.size}

    def resize(self, sizes: Sizes) -> None:
        with self._connection.guard("resizing a split"):
            self.forget()
        values = np.zeros(self._size_bytes // WORD, np.int32)
        for names, offset in self._size_offsets.items():
            values[offset // WORD :][: len(names)] = [sizes[name] for name in names]
        self._connection.write(self._sizes, 0, values.view(np.uint8))
        live = [(step, launch, groups) for step, launch in self._work if (groups := launch.groups(sizes))]
        self._submissions = [
            [self._dispatch(*live[part.dispatch], part) for part in each] for each in self._cut(live, sizes)
        ]
        self._checks_indices = any(each.binding.checks_indices for batch in self._submissions for each in batch)

    def _cut(self, live: Sequence[tuple[Step, Launch, int]], sizes: Sizes) -> list[list[submissions.WorkgroupRange]]:
        """A step's work is not known launch by launch, so each of its launches is taken to have all of it."""
        steps = dict.fromkeys(step for step, _, _ in live)
        seconds = {step: submissions.slowest_seconds(step, sizes) for step in steps}
        return submissions.cut([(groups, seconds[step]) for step, _, groups in live])

    def _dispatch(self, step: Step, launch: Launch, groups: int, part: submissions.WorkgroupRange) -> _Dispatch:
        in_parts = part.groups < groups
        return _Dispatch(
            step, launch, self._bind(launch, in_parts), fold(part.groups), part.first if in_parts else None
        )

    def forget(self) -> None:
        """Drops what was encoded ahead."""
        self._connection.chores.pop(self, None)
        self._encoded, self._has_run = None, False

    def _encode_ahead(self) -> None:
        self._encoded = self._encode(lambda encoder, batch: _record(encoder.begin_compute_pass(), batch))

    def _encode(self, record: Callable[[Any, Sequence[_Dispatch]], object]) -> list[Any]:
        """The commands of each submission."""
        with self._connection.guard("encoding a split") as device:
            encoders = [device.create_command_encoder() for _ in self._submissions]
            if self._checks_indices:
                encoders[0].clear_buffer(self._status)
            for encoder, batch in zip(encoders, self._submissions, strict=True):
                if batch and batch[0].first_group is not None:
                    first = device.create_buffer_with_data(
                        data=np.array([batch[0].first_group], np.int32), usage="COPY_SRC"
                    )
                    encoder.copy_buffer_to_buffer(first, 0, self._first_group, 0, WORD)
                record(encoder, batch)
            return [encoder.finish() for encoder in encoders]

    def run(self) -> int | Download:
        """Gives the number of its last submission; or, if kernels check indices, the download of what they found.

        WebGPU cannot submit commands twice. When sizes repeat, as from token to token, the next call's are encoded
        while the host would only wait for this one's.
        """
        with self._connection.guard("computing"):
            self._connection.chores.pop(self, None)
            if self._encoded is None:
                self._encode_ahead()
            commands, self._encoded = self._encoded, None
            if self._has_run:
                self._connection.chores[self] = self._encode_ahead
            self._has_run = True
            return self._submit(commands or [])

    def _submit(self, commands: Sequence[Any]) -> int | Download:
        self._connection.counts["dispatches"] += sum(map(len, self._submissions))
        if not self._checks_indices:
            return self._connection.submit(*commands)
        return Download(self._staging, self._status, 0, self._status.size, _raise_failure, *commands)

    def profile(self) -> tuple[int | Download, Iterator[Span]]:
        """Runs each dispatch in a pass of its own, between timestamps, and waits. The last one ends now."""
        live, results = [each for batch in self._submissions for each in batch], []

        def record(encoder: Any, batch: Sequence[_Dispatch]) -> None:
            for first in range(0, len(batch), _MOST_TIMED):
                results.append(_record_timed(device, encoder, batch[first : first + _MOST_TIMED]))

        with self._connection.guard("profiling") as device:
            outcome = self._submit(self._encode(record))
            nanoseconds = lib.wgpuQueueGetTimestampPeriod(_handle(device.queue))  # wgpu has no method for it
        stamps = bytearray()
        for result in results:
            Download(self._staging, result, 0, result.size, lambda words: stamps.extend(words.data)).finish()
        ticks = np.frombuffer(stamps, np.int64).reshape(-1, 2)
        times = time.perf_counter_ns() + ((ticks - ticks.max(initial=0)) * nanoseconds).astype(np.int64)
        return outcome, (
            Span(dispatch.launch.generator.__name__, start, end, dispatch.step)
            for dispatch, (start, end) in zip(live, times.tolist(), strict=True)
        )


def _dim_names(launch: Launch) -> tuple[str, ...]:
    return tuple(dim.name for dim in launch.dims)


def _raise_failure(status: Array) -> None:
    if error := failure(status.view(np.int32).tolist()):
        raise error


def _handle(wrapper: Any) -> Any:
    """The C library's handle behind a wgpu object."""
    return wrapper._internal  # noqa: SLF001  # wgpu has no public way to get it


def _record(commands: Any, live: Sequence[_Dispatch]) -> None:
    """Calls the C library itself, in 5 µs a dispatch against 13. A pass reports its errors only at its end anyway."""
    handle, no_offsets = _handle(commands), ffi.NULL
    for _, _, (pipeline, bind_group, _), (width, height), _ in live:
        lib.wgpuComputePassEncoderSetPipeline(handle, _handle(pipeline))
        lib.wgpuComputePassEncoderSetBindGroup(handle, 0, _handle(bind_group), 0, no_offsets)
        lib.wgpuComputePassEncoderDispatchWorkgroups(handle, width, height, 1)
    commands.end()


def _record_timed(device: Any, encoder: Any, live: Sequence[_Dispatch]) -> Any:
    """Gives the buffer that will hold the start and the end of each dispatch."""
    queries = device.create_query_set(type="timestamp", count=2 * len(live))
    for number, each in enumerate(live):
        places = {"beginning_of_pass_write_index": 2 * number, "end_of_pass_write_index": 2 * number + 1}
        _record(encoder.begin_compute_pass(timestamp_writes={"query_set": queries, **places}), [each])
    result = device.create_buffer(size=8 * queries.count, usage="QUERY_RESOLVE|COPY_SRC")
    encoder.resolve_query_set(queries, 0, queries.count, result, 0)
    return result
