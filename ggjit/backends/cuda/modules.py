"""Loads kernels into a context, where all plans share them."""

from __future__ import annotations

import collections
import weakref

from ggjit.backends.cuda import driver
from ggjit.backends.cuda.context import Context
from ggjit.kernels.cuda import ptx
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.target import Target
from ggjit.locks import Lock

_LOG_BYTES = 4096
_DEFAULT_SHARED_BYTES = 48 << 10


class LoadedKernel:
    """A kernel, which stays loaded for as long as this object lives. The driver compiles its PTX, and caches that."""

    def __init__(self, context: Context, code: ptx.Code) -> None:
        self.shared_bytes, self.checks_indices = code.shared_bytes, code.checks_indices
        api, log = driver.api(), bytearray(_LOG_BYTES)
        options = [api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        with context:
            image = code.text.encode() + b"\0"
            status, module = driver.attempt("cuModuleLoadDataEx", image, len(options), options, [log, len(log)])
            if status:
                complaint = " ".join(log.partition(b"\0")[0].decode(errors="replace").split())
                raise driver.failure(context.name, "cuModuleLoadDataEx", status, f", on {code.name} {complaint}")
            self._module = context.own(module, "cuModuleUnload")
            self.handle = context.call("cuModuleGetFunction", module, code.name.encode())
            if code.shared_bytes > _DEFAULT_SHARED_BYTES:
                limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                context.call("cuFuncSetAttribute", self.handle, limit, code.shared_bytes)


class Modules:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._loaded: weakref.WeakValueDictionary[str, LoadedKernel] = weakref.WeakValueDictionary()
        self._recent: collections.deque[LoadedKernel] = collections.deque(maxlen=256)
        """Keeps the code of dropped plans loaded."""
        self._lock = Lock()

    def function(self, launch: Launch, target: Target) -> LoadedKernel:
        key = launch.key(target)
        with self._lock:
            if (function := self._loaded.get(key)) is None:
                function = self._loaded[key] = LoadedKernel(self._context, ptx.compiled(launch, target))
                self._recent.append(function)
            return function
