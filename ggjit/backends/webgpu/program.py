"""A split as the queue sees it: pipelines with their bind groups, dispatched in one submission."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from wgpu.backends.wgpu_native import ffi, lib

from ggjit.backends.gpu.backend import writes_state
from ggjit.backends.gpu.memory import Addresses
from ggjit.backends.split import Step
from ggjit.backends.timing import Span
from ggjit.backends.webgpu.memory import WORD, Download, WebGpuBuffer, WebGpuMemory
from ggjit.backends.webgpu.pipelines import Pipeline, pipeline_for
from ggjit.buffers.bindings import Bindings, aligned
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.kernels.gpu import wgsl
from ggjit.kernels.gpu.kernel import STATUS_WORDS, failure
from ggjit.kernels.gpu.launch import ALIGNMENT, Launch, fold
from ggjit.kernels.gpu.target import Target

_MOST_TIMED = 2048  # a query set holds twice as many timestamps


class _Binding(NamedTuple):
    pipeline: Any
    bind_group: Any
    checks_indices: bool


class _Dispatch(NamedTuple):
    step: Step
    launch: Launch
    binding: _Binding
    grid: tuple[int, int]


class Program:
    """A launch is compiled and bound once, when sizes first give it work: many serve only few rows, or only many."""

    def __init__(self, steps: Sequence[Step], bindings: Bindings, memory: WebGpuMemory, target: Target) -> None:
        self._connection, self._staging, self._target = memory.connection, memory.staging, target
        self.writes_state = writes_state(steps)
        self._addresses = Addresses(bindings, memory)
        self._work = [(step, launch) for step in steps for launch in step.work]
        self._bound: dict[Launch, _Binding] = {}
        self._pipelines: set[Pipeline] = set()  # they are shared for as long as some program holds them

        self._size_offsets: dict[tuple[str, ...], int] = {}  # launches that have the same Dims share their values
        self._size_bytes = 0
        for names in dict.fromkeys(_dim_names(launch) for _, launch in self._work if launch.dims):
            self._size_offsets[names] = self._size_bytes
            self._size_bytes += aligned(WORD * len(names), ALIGNMENT)
        with self._connection.guard("preparing a split") as device:
            self._sizes = device.create_buffer(size=max(self._size_bytes, WORD), usage="UNIFORM|COPY_DST")
            self._status = device.create_buffer(size=WORD * STATUS_WORDS, usage="STORAGE|COPY_SRC|COPY_DST")
        self._live: list[_Dispatch] = []
        self._checks_indices = False
        self._encoded: Any = None
        self._has_run = False

    def _bind(self, launch: Launch) -> _Binding:
        if launch not in self._bound:
            self._pipelines.add(pipeline := pipeline_for(self._connection, launch, self._target))
            entries = [
                {"binding": number, "resource": self._resource(launch, binding)}
                for number, binding in enumerate(pipeline.bindings)
            ]
            with self._connection.guard(f"binding the tensors of {launch.generator.__name__}") as device:
                bind_group = device.create_bind_group(layout=pipeline.layout, entries=entries)
            checks_indices = any(binding.space == "status" for binding in pipeline.bindings)
            self._bound[launch] = _Binding(pipeline.native, bind_group, checks_indices)
        return self._bound[launch]

    def _resource(self, launch: Launch, binding: wgsl.Binding) -> dict[str, Any]:
        if binding.space == "status":
            buffer, offset = self._status, 0
        elif binding.space == "sizes":
            buffer, offset = self._sizes, self._size_offsets[_dim_names(launch)]
        else:
            window = launch.windows[binding.window]
            slot = self._addresses.slot(window.tensor)
            assert isinstance(slot.buffer, WebGpuBuffer)
            buffer, offset = slot.buffer.native, slot.offset + window.start + binding.start
        return {"buffer": buffer, "offset": offset, "size": binding.size}

    def resize(self, sizes: Sizes) -> None:
        with self._connection.guard("resizing a split"):
            self.forget()
        values = np.zeros(self._size_bytes // WORD, np.int32)
        for names, offset in self._size_offsets.items():
            values[offset // WORD :][: len(names)] = [sizes[name] for name in names]
        self._connection.write(self._sizes, 0, values.view(np.uint8))
        self._live = [
            _Dispatch(step, launch, self._bind(launch), fold(groups))
            for step, launch in self._work
            if (groups := launch.groups(sizes))
        ]
        self._checks_indices = any(each.binding.checks_indices for each in self._live)

    def forget(self) -> None:
        """Drops what was encoded ahead."""
        self._connection.chores.pop(self, None)
        self._encoded, self._has_run = None, False

    def _encode(self) -> None:
        with self._connection.guard("encoding a split") as device:
            encoder = device.create_command_encoder()
            if self._checks_indices:
                encoder.clear_buffer(self._status)
            _record(encoder.begin_compute_pass(), self._live)
            self._encoded = encoder.finish()

    def run(self) -> int | Download:
        """Gives the number of its submission; or, if kernels check indices, the download of what they found.

        WebGPU cannot submit commands twice. When sizes repeat, as from token to token, the next call's are encoded
        while the host would only wait for this one's.
        """
        with self._connection.guard("computing"):
            self._connection.chores.pop(self, None)
            if self._encoded is None:
                self._encode()
            commands, self._encoded = self._encoded, None
            if self._has_run:
                self._connection.chores[self] = self._encode
            self._has_run = True
            return self._submit(commands)

    def _submit(self, *commands: Any) -> int | Download:
        self._connection.counts["dispatches"] += len(self._live)
        if not self._checks_indices:
            return self._connection.submit(*commands)
        return Download(self._staging, self._status, 0, self._status.size, _raise_failure, *commands)

    def profile(self) -> tuple[int | Download, Iterator[Span]]:
        """Runs each dispatch in a pass of its own, between timestamps, and waits. The last one ends now."""
        ticks = np.zeros((len(self._live), 2), np.int64)
        with self._connection.guard("profiling") as device:
            encoder = device.create_command_encoder()
            encoder.clear_buffer(self._status)
            batches = [slice(first, first + _MOST_TIMED) for first in range(0, len(ticks), _MOST_TIMED)]
            results = [_record_timed(device, encoder, self._live[batch]) for batch in batches]
            outcome = self._submit(encoder.finish())
            nanoseconds = lib.wgpuQueueGetTimestampPeriod(device.queue._internal)  # wgpu has no method for it
        for batch, result in zip(batches, results, strict=True):
            deliver = partial(np.copyto, ticks[batch].reshape(-1).view(np.uint8))
            Download(self._staging, result, 0, result.size, deliver).finish()
        times = time.monotonic_ns() + ((ticks - ticks.max(initial=0)) * nanoseconds).astype(np.int64)
        return outcome, (
            Span(dispatch.launch.generator.__name__, start, end, dispatch.step)
            for dispatch, (start, end) in zip(self._live, times.tolist(), strict=True)
        )


def _dim_names(launch: Launch) -> tuple[str, ...]:
    return tuple(dim.name for dim in launch.dims)


def _raise_failure(status: Array) -> None:
    if error := failure(status.view(np.int32).tolist()):
        raise error


def _record(commands: Any, live: Sequence[_Dispatch]) -> None:
    """Calls the C library itself, in 5 µs a dispatch against 13. A pass reports its errors only at its end anyway."""
    handle, no_offsets = commands._internal, ffi.NULL
    for _, _, (pipeline, bind_group, _), (width, height) in live:
        lib.wgpuComputePassEncoderSetPipeline(handle, pipeline._internal)
        lib.wgpuComputePassEncoderSetBindGroup(handle, 0, bind_group._internal, 0, no_offsets)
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
