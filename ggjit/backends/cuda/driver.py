"""Calls the CUDA driver through cuda-bindings, and turns each bad status into an error."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ggjit.backends.registry import UnavailableError
from ggjit.errors import DeviceError, Error, OutOfMemoryError

_LEAST_VERSION = 12_000
_OUT_OF_MEMORY = 2
_FATAL = (700, 702, *range(714, 720))  # a kernel's faults, which cuda.h says that only a new process recovers from


@functools.cache
def api() -> Any:
    """The module of bindings, for its constants. Its functions go through `call`."""
    return importlib.import_module("cuda.bindings.driver")


def attempt(function: str, *arguments: Any) -> tuple[Any, Any]:
    """A function's status, and its result: None, a value, or a tuple of several."""
    try:
        status, *results = getattr(api(), function)(*arguments)
    except RuntimeError as error:  # the library is missing, or too old to have the function
        raise DeviceError(f"{function} cannot be called: {error}") from error
    return status, tuple(results) if len(results) > 1 else next(iter(results), None)


def failure(who: str, function: str, status: Any, detail: str = "") -> Error:
    unknown, text = attempt("cuGetErrorString", status)
    cause = status.name if unknown else f"{status.name} ({text.decode(errors='replace')})"
    if status in _FATAL:
        detail += "; the GPU cannot be used again in this process"
    kind = OutOfMemoryError if status == _OUT_OF_MEMORY else DeviceError
    return kind(f"{who}: {function} failed with {cause}{detail}")


def call(who: str, function: str, *arguments: Any) -> Any:
    status, result = attempt(function, *arguments)
    if status:
        raise failure(who, function, status)
    return result


def count_devices() -> int:
    try:
        api()
    except ImportError as error:
        raise UnavailableError(f'it needs cuda-bindings: pip install "cuda-bindings>=12.9.1" ({error})') from error
    try:
        call("the NVIDIA driver", "cuInit", 0)
        version, count = (
            call("the NVIDIA driver", function) for function in ("cuDriverGetVersion", "cuDeviceGetCount")
        )
    except Error as error:
        reason = f"no NVIDIA driver could be loaded ({error.__cause__})" if error.__cause__ else str(error)
        raise UnavailableError(reason) from error
    has = f"the driver has CUDA {version // 1000}.{version % 1000 // 10}"
    if version < _LEAST_VERSION:
        raise UnavailableError(f"{has}, and 12.0 is needed")
    if version // 1000 < api().CUDA_VERSION // 1000:
        raise UnavailableError(f'{has}, which needs: pip install "cuda-bindings<{version // 1000 + 1}"')
    return int(count)
