"""The WebGPU backend. An adapter has one queue, so its backends' work is ordered without waiting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ggjit.backends.event import Event
from ggjit.backends.gpu.backend import GpuBackend
from ggjit.backends.split import Split
from ggjit.backends.timing import Log
from ggjit.backends.webgpu.connection import CHUNK, Connection
from ggjit.backends.webgpu.memory import WORD, Download, WebGpuBuffer
from ggjit.backends.webgpu.program import Program
from ggjit.buffers.bindings import Bindings, Slot, aligned
from ggjit.errors import Error
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph
from ggjit.graph.tensor import Tensor

if TYPE_CHECKING:
    from ggjit.backends.webgpu.device import WebGpuDevice


class WebGpuEvent(Event):
    """An event that happens when a submission is done, and the downloads before it are delivered."""

    def __init__(self, connection: Connection, submission: int, downloads: Sequence[Download]) -> None:
        self.connection, self.submission, self.downloads = connection, submission, tuple(downloads)

    def synchronize(self) -> None:
        errors = []
        for download in self.downloads:
            try:
                download.finish()
            except Error as error:
                errors.append(error)
        if errors:
            raise errors[0]
        self.connection.wait_for(self.submission)


class WebGpuBackend(GpuBackend):
    device: WebGpuDevice
    _submission = 0
    _downloads: tuple[Download, ...] = ()

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> Program:
        return Program(self.steps(graph), bindings, self.device.buffer_type, self.target)

    def graph_plan_update(self, plan: Program, sizes: Sizes) -> None:
        plan.resize(sizes)

    def graph_plan_compute(self, plan: Program) -> None:
        self._await_checks(plan)
        self._note(plan.run())

    def graph_plan_compute_timed(self, plan: Program, spans: Log) -> None:
        if "timestamp-query" not in self.device.connection.adapter.native_features:
            return super().graph_plan_compute_timed(plan, spans)
        self._await_checks(plan)
        outcome, timed = plan.profile()
        self._note(outcome)
        spans.append(timed)

    def graph_plan_free(self, plan: Program) -> None:
        plan.forget()

    def _await_checks(self, plan: Program) -> None:
        """Waits for earlier index checks before a plan writes a state. A kernel sees only its own split's failures."""
        if plan.writes_state:
            for download in self._downloads:
                download.finish()

    def _note(self, outcome: int | Download) -> None:
        if isinstance(outcome, Download):
            self._downloads += (outcome,)
        else:
            self._submission = max(self._submission, outcome)

    def _own(self, slot: Slot) -> WebGpuBuffer | None:
        """The slot's buffer, if the queue can copy a tensor there: it is padded, so a copy may end on a whole word."""
        buffer = slot.buffer
        is_ours = isinstance(buffer, WebGpuBuffer) and buffer.type is self.device.buffer_type
        return buffer if isinstance(buffer, WebGpuBuffer) and is_ours and not slot.offset % WORD else None

    def set_tensor_async(self, tensor: Tensor, slot: Slot, data: Array) -> None:
        if not (buffer := self._own(slot)):
            return super().set_tensor_async(tensor, slot, data)
        buffer.span(slot.offset, data.size)
        words = np.pad(data, (0, -data.size % WORD)) if data.size % WORD else np.ascontiguousarray(data)
        buffer.connection.write(buffer.native, slot.offset, words)

    def get_tensor_async(self, tensor: Tensor, slot: Slot, out: Array) -> None:
        if not (buffer := self._own(slot)):
            return super().get_tensor_async(tensor, slot, out)
        buffer.span(slot.offset, out.size)
        for done in range(0, out.size, CHUNK):
            self._note(buffer.download(slot.offset + done, out[done : done + CHUNK]))

    def cpy_tensor_async(self, tensor: Tensor, source: Slot, target: Slot, size: int) -> None:
        buffer = self._own(target)
        if not buffer or not buffer.is_beside(source.buffer):
            return self.set_tensor_async(tensor, target, source.buffer.get(source.offset, size))
        room = min(slot.buffer.size - slot.offset for slot in (source, target))
        buffer.copy(source.buffer, max(size, min(aligned(size, WORD), room)), source.offset, target.offset)
        self._note(buffer.connection.counts["submissions"])

    def event_record(self) -> WebGpuEvent:
        return WebGpuEvent(self.device.connection, self._submission, self._downloads)

    def event_wait(self, event: Event) -> None:
        """Our later events take over the event's checks of indices, so that no other device goes on from a failure."""
        if not isinstance(event, WebGpuEvent) or event.connection is not self.device.connection:
            return event.synchronize()
        self._note(event.submission)
        self._downloads = tuple(dict.fromkeys((*self._downloads, *event.downloads)))

    def synchronize(self) -> None:
        try:
            self.event_record().synchronize()
        except Error:
            self._submission, self._downloads = 0, ()
            raise
        self._downloads = ()  # but after Ctrl-C they remain, for the next call to wait for
