"""A GPU's primary context, which other libraries in the process share, and the things that are made in it."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from ggjit.backends.cuda import driver
from ggjit.errors import DeviceError, Error
from ggjit.locks import Lock

_HARMLESS_TO_PEERS = ("PEER_ACCESS_ALREADY_ENABLED", "PEER_ACCESS_UNSUPPORTED", "TOO_MANY_PEERS")


class Resource:
    """A handle or an address, which is released when this object goes."""

    def __init__(self, context: Context, handle: Any, release: Callable[[Any], object]) -> None:
        self.handle = handle
        weakref.finalize(self, context.release, partial(release, handle)).atexit = False


class Context:
    """It is current only within a `with` block, so that PyTorch and others keep the device that they chose."""

    def __init__(self, name: str, device: Any) -> None:
        self.name, self.device = name, device
        self._process = os.getpid()
        self._peers: set[Context] = set()
        self._lock = Lock()

    @cached_property
    def handle(self) -> Any:
        """It takes some hundred megabytes of the GPU, so listing devices does not ask for it."""
        return self.call("cuDevicePrimaryCtxRetain", self.device)

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def __enter__(self) -> None:
        if self.is_inherited:
            raise DeviceError(f"{self.name} cannot be used in a forked child; start processes with 'spawn'")
        self.call("cuCtxPushCurrent", self.handle)

    def __exit__(self, *exception: object) -> None:
        status, _ = driver.attempt("cuCtxPopCurrent")
        if status and not any(exception):
            raise driver.failure(self.name, "cuCtxPopCurrent", status)

    def call(self, function: str, *arguments: Any) -> Any:
        return driver.call(self.name, function, *arguments)

    def own(self, handle: Any, destructor: str) -> Resource:
        return Resource(self, handle, partial(self.call, destructor))

    def new_stream(self) -> Resource:
        """One that does not wait for other libraries' default stream."""
        flags = driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING
        return self.own(self.call("cuStreamCreate", flags), "cuStreamDestroy")

    def record(self, stream: Resource, timed: bool = False) -> Resource:
        flags = driver.api().CUevent_flags
        event = self.call("cuEventCreate", flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING)
        owned = self.own(event, "cuEventDestroy")
        self.call("cuEventRecord", event, stream.handle)
        return owned

    def complete(self, function: str, *arguments: Any) -> None:
        """Calls a function whose last argument is a stream, and waits for its work.

        The driver's blocking copies and fills will not do: they may return before the device has the bytes.
        """
        with self._lock, self:
            self.call(function, *arguments, self._errands.handle)
            self.call("cuStreamSynchronize", self._errands.handle)

    @cached_property
    def _errands(self) -> Resource:
        return self.new_stream()

    def reach(self, peer: Context) -> None:
        """Lets copies from another GPU go straight there if they can. If not, the driver takes them by the host."""
        if peer is not self and peer not in self._peers:
            if self.call("cuDeviceCanAccessPeer", self.device, peer.device):
                with self:
                    status, _ = driver.attempt("cuCtxEnablePeerAccess", peer.handle, 0)
                if status and status.name.removeprefix("CUDA_ERROR_") not in _HARMLESS_TO_PEERS:
                    raise driver.failure(self.name, "cuCtxEnablePeerAccess", status)
            self._peers.add(peer)

    def release(self, action: Callable[[], object]) -> None:
        """For finalisers. Releasing fails only after a fault that has been reported."""
        if not self.is_inherited:
            with contextlib.suppress(Error), self:
                action()
