"""An open adapter: its one queue, which all its backends share, and the meaning of its errors.

wgpu ends the process if a submission is invalid, so two rules hold. Nothing is submitted while a buffer that it uses
is mapped; and the last commands of a `submit` are finished just before it, which raises if the device is lost.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import wgpu

from ggjit.backends.webgpu.adapters import FEATURES, Adapter
from ggjit.errors import DeviceError, Error, OutOfMemoryError
from ggjit.graph.dtypes import Array
from ggjit.locks import Lock

CHUNK = 32 << 20
"""The most bytes that pass through one staging buffer."""

FORKED = "a GPU's driver does not survive a fork; start the process with the 'spawn' method"


class Connection:
    def __init__(self, name: str, adapter: Adapter) -> None:
        self.name, self.adapter = name, adapter
        self.counts: Counter[str] = Counter()
        """So far: "dispatches", "submissions", and the bytes "uploaded" and "downloaded"."""
        self.chores: dict[object, Callable[[], None]] = {}
        """Work for the host, to be done when it would otherwise wait."""
        self._process = os.getpid()
        self._lock = Lock()
        self._loss = ""
        self._finished = 0  # the number of the last submission that is known to be done
        self._staged = 0  # the bytes written since the last submission
        self._promises: set[Any] = set()  # wgpu calls back into these, so they must outlive an interrupted wait

    @cached_property
    def native(self) -> Any:
        """wgpu's device. Use it inside `guard`."""
        wanted = {FEATURES[name] for name in self.adapter.features} | {"timestamp-query"}
        return self.adapter.native.request_device_sync(required_features=wanted & self.adapter.native_features)

    @contextmanager
    def guard(self, doing: str) -> Iterator[Any]:
        """Gives this thread the device, and turns what wgpu raises into errors of ours."""
        with self._lock, self._explaining(doing):
            yield self.native

    @contextmanager
    def _explaining(self, doing: str) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError(f"{self.name} cannot be used here: {FORKED}")
        if self._loss:
            raise DeviceError(self._loss)
        try:
            yield
        except Error:
            raise
        except (wgpu.GPUError, RuntimeError) as error:
            cause = " ".join(str(getattr(error, "message", error)).split()).removeprefix("Validation Error Caused by: ")
            if "device is lost" in cause.lower():
                self._loss = f"{self.name} was lost, with all its memory; the process must start again to use it"
                raise DeviceError(self._loss) from error
            if isinstance(error, wgpu.GPUOutOfMemoryError) or "not enough memory" in cause.lower():
                advice = f"name it with a smaller budget, as in {self.name},memory=1GiB"
                raise OutOfMemoryError(f"{self.name} ran out of memory while {doing}; {advice}") from error
            raise DeviceError(f"{self.name} failed while {doing}: {cause}") from error

    def submit(self, *earlier: Any, record: Callable[[Any], object] = lambda encoder: None) -> int:
        """Queues some finished commands, then what `record` writes to an encoder. Gives the last submission's number.

        Each of the `earlier` commands is a submission of its own, and the last of them shares one with `record`'s.
        """
        with self.guard("submitting work") as device:
            encoder = device.create_command_encoder()
            record(encoder)
            for batch in [*([each] for each in earlier[:-1]), [*earlier[-1:], encoder.finish()]]:
                device.queue.submit(batch)
                self._staged = 0
                self.counts["submissions"] += 1
            return self.counts["submissions"]

    def write(self, buffer: Any, offset: int, data: Array) -> None:
        """Queues whole words. They are staged at once, so the caller may change them."""
        for start in range(0, data.size, CHUNK):
            if self._staged >= CHUNK:  # staging memory is given back only when its submission is done
                self.drain()
            piece = data[start : start + CHUNK]
            with self.guard("uploading") as device:
                device.queue.write_buffer(buffer, offset + start, piece)
                self._staged += piece.size
                self.counts["uploaded"] += piece.size

    def promise(self, start: Callable[[Any], Any]) -> Any:
        """Starts one of wgpu's asynchronous calls, given the device, for `settle` to wait for."""
        with self.guard("waiting") as device:
            self._promises.add(promise := start(device))
            return promise

    def settle(self, promise: Any, submission: int = 0) -> None:
        """Waits for a promise, which is kept only after that submission is done."""
        with self._explaining("waiting"):
            try:
                promise.sync_wait()
            except Exception:
                self._promises.discard(promise)
                self.submit()  # this tells whether the cause is a lost device
                raise
            self._promises.discard(promise)
            self._finished = max(self._finished, submission)

    def do_chores(self) -> None:
        with self._lock:
            while self.chores:
                self.chores.popitem()[1]()

    def wait_for(self, submission: int) -> None:
        if submission > self._finished:
            latest = self.counts["submissions"]
            done = self.promise(lambda device: device.queue.on_submitted_work_done_async())
            self.do_chores()
            self.settle(done, latest)

    def drain(self) -> None:
        """Waits for all the work and the writes so far."""
        self.wait_for(self.submit() if self._staged else self.counts["submissions"])

    @contextmanager
    def mapped(self, buffer: Any, mode: str, offset: int, size: int) -> Iterator[None]:
        """Holds every other thread back from the queue, while the host reaches into a buffer that kernels use."""
        with self.guard("mapping a buffer"):
            self.drain()
            promise = self.promise(lambda device: buffer.map_async(mode, offset, size))
            try:
                self.settle(promise)
                yield
            finally:
                self.settle(promise)  # even after Ctrl-C: the queue is idle, so this is short
                buffer.unmap()
