"""The blas device: an accelerator for large float matrix products, through NumPy's BLAS on host buffers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ggjit.backends.backend import Backend
from ggjit.backends.cpu.machine import thread_count
from ggjit.backends.device import Device
from ggjit.backends.reference import ReferenceBackend
from ggjit.backends.registry import register_backend
from ggjit.cgroups import total_memory
from ggjit.graph.dims import Sizes, upper
from ggjit.graph.dtypes import FLOAT32, FLOAT64, Array
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import YES, Support, no
from ggjit.locks import Lock
from ggjit.threads import for_each

_LEAST_FLOPS = 1 << 24  # the CPU is estimated to do so few in less time than this device takes to start
_BAND = 256
"""Rows of the result for one thread at a time. It is fixed, so that the thread count changes no result."""
_LONGEST_SUM, _LONGEST_PLAIN_SUM = 16_384, 512
"""Terms that one call may add in float32. BLAS sums a large product in blocks, but a thin or small one term by term."""
_SMALL = 2048  # results; OpenBLAS has kernels without blocks for up to a million multiplications

_limiting = Lock()  # the library's thread count belongs to the whole process


@functools.cache
def _threaded_libraries() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _with_a_dense_axis(x: Array) -> Array:
    """BLAS takes no other, and NumPy would fall back to a plain loop."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


def _multiply(a: Array, b: Array, out: Array) -> None:
    """Computes `a @ b`. A long float32 sum is made in pieces, which are added in float64."""
    (rows, columns), inner = out.shape[-2:], a.shape[-1]
    piece = _LONGEST_PLAIN_SUM if min(rows, columns) == 1 or rows * columns < _SMALL else _LONGEST_SUM
    if inner <= piece or out.dtype == np.float64:
        np.matmul(a, b, out=out)
        return
    total = np.zeros(out.shape)
    for start in range(0, inner, piece):
        total += np.matmul(a[..., start : start + piece], b[..., start : start + piece, :], out=out)
    out[...] = total


class BlasBackend(ReferenceBackend):
    """OpenBLAS's and MKL's own threads spin for a long while after a call, on the cores that the cpu device
    needs next. So they are held to one, and bands of the result go to threads that end with the product.
    """

    kernel, reason = "gemm", "NumPy's BLAS"

    def __init__(self, device: Device, threads: int) -> None:
        super().__init__(device)
        self._threads = threads

    def compute(self, node: Tensor, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes) -> None:
        (a, b), (out,) = inputs, outputs
        if node.op == "linear":
            b = b.T
        if a.ndim == 1:
            a, out = a[None], out[None]
        a, b = _with_a_dense_axis(a), _with_a_dense_axis(b)
        if out.shape[-1] > out.shape[-2]:  # cut the longer side
            a, b, out = b.mT, a.mT, out.mT

        def multiply(band: slice) -> None:
            with np.errstate(all="ignore"):
                _multiply(a[..., band, :], b, out[..., band, :])

        if not len(libraries := _threaded_libraries()):  # Accelerate, whose threads are the system's
            return multiply(slice(None))
        bands = [slice(start, start + _BAND) for start in range(0, out.shape[-2], _BAND)]
        with _limiting, libraries.limit(limits=1):
            for_each(bands, multiply, self._threads)


class BlasDevice(Device):
    name = "blas"
    type = "accelerator"
    priority = -10
    latency = 200e-6

    def __init__(self) -> None:
        dependencies = np.show_config(mode="dicts").get("Build Dependencies", {})
        library = dependencies.get("blas", {}).get("name", "an unknown library")
        self.description = f"large float products, by NumPy on {library}"
        self.memory = total_memory()
        # Accelerate has Apple's matrix unit to itself. Other libraries run on the cpu device's vector units,
        # and pack the weights again in each call.
        self.speed = 3 if library == "accelerate" else 0.8

    def supports_op(self, node: Tensor) -> Support:
        if node.is_leaf or node.is_view:
            return YES
        if node.op not in ("matmul", "linear"):
            return no("it computes only matmul and linear")
        if node.dtype not in (FLOAT32, FLOAT64) or any(x.dtype is not node.dtype for x in node.inputs):
            return no("the operands must both be float32, or both float64")
        return YES if upper(node.flops) >= _LEAST_FLOPS else no("the product is too small")

    def init_backend(self, **params: Any) -> Backend:
        return BlasBackend(self, thread_count(params.get("threads")))


_DEVICES = [BlasDevice()]
register_backend("blas", lambda: _DEVICES)
