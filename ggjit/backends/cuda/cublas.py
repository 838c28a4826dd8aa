"""Calls cuBLAS, if the machine has it: from a toolkit, or from the wheel that PyTorch brings."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

from ggjit.backends.cuda import driver
from ggjit.backends.cuda.context import Context, Resource
from ggjit.backends.cuda.memory import DeviceBuffer
from ggjit.buffers.buffer import BufferType
from ggjit.errors import DeviceError, OutOfMemoryError
from ggjit.kernels.cuda.library import Gemm, Matrix
from ggjit.kernels.registry import YES, Support, no

_OPERAND = [c_void_p, c_int, c_int]  # its address, its type and its leading dimension
_PARAMETERS: dict[str, list[Any]] = {
    "cublasGetProperty": [c_int, ctypes.POINTER(c_int)],
    "cublasCreate_v2": [ctypes.POINTER(c_void_p)],
    "cublasDestroy_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasGemmEx": [c_void_p, *[c_int] * 5, c_void_p, *_OPERAND, *_OPERAND, c_void_p, *_OPERAND, c_int, c_int],
}
_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _DEFAULT_ALGORITHM, _NO_NARROW_SUMS, _ALLOC_FAILED, _MAJOR_VERSION = 68, -1, 16, 3, 0
_STATUSES = {1: "NOT_INITIALIZED", 3: "ALLOC_FAILED", 7: "INVALID_VALUE", 8: "ARCH_MISMATCH", 11: "MAPPING_ERROR"}
_STATUSES |= {13: "EXECUTION_FAILED", 14: "INTERNAL_ERROR", 15: "NOT_SUPPORTED"}
_WORKSPACE_BYTES = 32 << 20  # what its manual advises for Hopper


@functools.cache
def _library() -> ctypes.CDLL | str:
    """The library, or why there is none."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        for name, parameters in _PARAMETERS.items():
            getattr(library, name).argtypes = parameters
    except (ImportError, RuntimeError, OSError, AttributeError) as error:
        return f"cuBLAS could not be loaded ({type(error).__name__})"
    major = c_int()
    if library.cublasGetProperty(_MAJOR_VERSION, ctypes.byref(major)):
        return "cuBLAS does not tell its version"
    if major.value > driver.call("the NVIDIA driver", "cuDriverGetVersion") // 1000:
        return f"cuBLAS {major.value} is newer than the driver"
    return library


def presence() -> Support:
    return no(found) if isinstance(found := _library(), str) else YES


def _call(device: str, function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        kind = OutOfMemoryError if status == _ALLOC_FAILED else DeviceError
        raise kind(f"{device}: {function} failed with CUBLAS_STATUS_{_STATUSES.get(status, status)}")


class Cublas:
    """A handle for one stream, with a workspace of our own so that cuBLAS allocates nothing during a call."""

    def __init__(self, context: Context, stream: Resource, memory: BufferType) -> None:
        self._call = functools.partial(_call, context.name)
        self._workspace, handle = DeviceBuffer(memory, _WORKSPACE_BYTES, context), c_void_p()
        with context:
            self._call("cublasCreate_v2", ctypes.byref(handle))
            self._owned = Resource(context, handle, functools.partial(self._call, "cublasDestroy_v2"))
            self._call("cublasSetStream_v2", handle, int(stream.handle))  # first, as it drops the workspace
            self._call("cublasSetWorkspace_v2", handle, self._workspace.address, _WORKSPACE_BYTES)
            self._call("cublasSetMathMode", handle, _NO_NARROW_SUMS)

    def multiply(self, gemm: Gemm, addresses: list[int], rows: int) -> None:
        """cuBLAS reads matrices by columns. So out = x · wᵀ is, to it, outᵀ = w · xᵀ."""

        def operand(matrix: Matrix, address: int) -> tuple[int, int, int]:
            return address + matrix.start, _TYPES[matrix.dtype.name], matrix.pitch

        out, x, weights = map(operand, gemm.matrices, (addresses[each.position] for each in gemm.arguments))
        one, zero = (ctypes.byref(ctypes.c_float(number)) for number in (1, 0))
        transposed = not gemm.matrices[2].is_transposed, gemm.matrices[1].is_transposed
        shape = gemm.columns, rows, gemm.depth
        settings = _COMPUTE_32F, _DEFAULT_ALGORITHM
        self._call("cublasGemmEx", self._owned.handle, *transposed, *shape, one, *weights, *x, zero, *out, *settings)
