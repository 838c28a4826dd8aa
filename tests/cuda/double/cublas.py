"""A double of cuBLAS, with the prototypes of cublas_api.h and the column-major product that its manual defines."""

import ctypes
import functools
from ctypes import c_int, c_size_t, c_uint64
from dataclasses import dataclass
from unittest import mock

import ml_dtypes
import numpy as np

from tests.cuda.double import library
from tests.cuda.double.streams import Stream, require

_MATRIX = [c_uint64, c_int, c_int]
_PARAMETERS = {
    "cublasGetProperty": [c_int, c_uint64],
    "cublasCreate_v2": [c_uint64],
    "cublasDestroy_v2": [c_uint64],
    "cublasSetStream_v2": [c_uint64, c_uint64],
    "cublasSetWorkspace_v2": [c_uint64, c_uint64, c_size_t],
    "cublasSetMathMode": [c_uint64, c_int],
    "cublasGemmEx": [c_uint64, *[c_int] * 5, c_uint64, *_MATRIX, *_MATRIX, c_uint64, *_MATRIX, c_int, c_int],
}
_TYPES = {0: np.float32, 2: np.float16, 14: ml_dtypes.bfloat16}
_STATUSES = {"ALLOC_FAILED": 3, "INVALID_VALUE": 7, "NOT_SUPPORTED": 15}


@dataclass
class Handle:
    gpu: object
    stream: int = 0
    workspace: int = 0


class Cublas:
    def __init__(self, double):
        self._driver, self.major = double.driver, 12
        self._functions = {
            name: ctypes.CFUNCTYPE(c_int, *parameters)(
                double.guarded(name, getattr(self, name), lambda status: _STATUSES.get(status, 14))
            )
            for name, parameters in _PARAMETERS.items()
        }
        self.library = library.load("libcublas-double.so", self._functions)

    def cublasGetProperty(self, which, result):
        c_int.from_address(result).value = (self.major, 0, 0)[which]

    def cublasCreate_v2(self, result):
        c_uint64.from_address(result).value = self._driver.new(Handle(self._driver.gpu))

    def cublasDestroy_v2(self, handle):
        self._driver.find(handle, Handle)
        del self._driver.handles[handle]

    def cublasSetStream_v2(self, handle, stream):
        found = self._driver.find(handle, Handle)
        found.stream, found.workspace = stream, 0

    def cublasSetWorkspace_v2(self, handle, address, size):
        require(address % 256 == 0, "INVALID_VALUE", "the workspace is misaligned")
        self._driver.find(handle, Handle).workspace, _ = self._driver.span(address, size, self._driver.gpu)

    def cublasSetMathMode(self, handle, mode):
        require(self._driver.find(handle, Handle) and mode & 15 == 0, "INVALID_VALUE", "float32 would be rounded")

    def cublasGemmEx(self, handle, transposes_a, transposes_b, m, n, k, alpha, *rest):
        """C = alpha · op(A) · op(B) + beta · C, where op(A) is m × k, op(B) is k × n and C is m × n."""
        a, b, beta, c, settings = rest[0:3], rest[3:6], rest[6], rest[7:10], rest[10:]
        found = self._driver.find(handle, Handle)
        stream = self._driver.find(found.stream, Stream)
        alpha, beta = (ctypes.c_float.from_address(address).value for address in (alpha, beta))
        assert (settings, beta) == ((68, -1), 0)
        require(found.workspace, "ALLOC_FAILED", "it has no workspace")
        require(a[1] == b[1] and c[1] in (a[1], 0), "NOT_SUPPORTED", "no such combination of types")
        require(found.gpu.capability >= 80 or a[1] != 14, "NOT_SUPPORTED", "bfloat16 needs sm_80")
        shapes = (k, m) if transposes_a else (m, k), (n, k) if transposes_b else (k, n), (m, n)
        operands = list(zip((a, b, c), shapes, strict=True))
        require(all(pitch >= max(1, rows) for (_, _, pitch), (rows, _) in operands), "INVALID_VALUE", "a short pitch")

        def multiply():
            self._driver.end_of(found.workspace, found.gpu, "ILLEGAL_ADDRESS")
            (x, y, out), spans = zip(*(self._matrix(found.gpu, *at, *shape) for at, shape in operands), strict=True)
            x, y = x.astype(np.float32), y.astype(np.float32)
            with np.errstate(all="ignore"):
                out[...] = alpha * (x.T if transposes_a else x) @ (y.T if transposes_b else y)
            return [(*span, writes) for span, writes in zip(spans, (False, False, True), strict=True)]

        self._driver.timeline.enqueue(stream, "cuBLAS", multiply)

    def _matrix(self, gpu, address, type, pitch, rows, columns):
        dtype = np.dtype(_TYPES[type])
        size = ((columns - 1) * pitch + rows) * dtype.itemsize
        span = self._driver.span(address, size, gpu, "ILLEGAL_ADDRESS")
        memory = (ctypes.c_uint8 * size).from_address(address)
        return np.ndarray((rows, columns), dtype, memory, strides=(dtype.itemsize, pitch * dtype.itemsize)), span


_installed = functools.cache(Cublas)


def provide(double, major):
    """Decides which version the search for cuBLAS finds, if any, whatever the machine has."""
    from cuda import pathfinder

    from ggjit.backends.cuda import cublas

    def search(name):
        assert name == "cublas"
        if major is None:
            raise pathfinder.DynamicLibNotFoundError(name)
        _installed(double).major = major
        return pathfinder.LoadedDL("libcublas-double.so", True, _installed(double).library._handle, "the double")

    with mock.patch.object(pathfinder, "load_nvidia_dynamic_lib", search):
        cublas._library.cache_clear()
        cublas.presence()
