"""A double of the NVIDIA driver. It is a `libcuda.so.1` of this process's own, under the real cuda-bindings.

So every call goes through the real package's signatures and return conventions, and reaches the double with the C
prototype that the package declares. The double runs the IR from which each kernel's PTX was made. It needs an
x86-64 Linux host with AVX2.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import inspect
import os
import re
import traceback
from collections import Counter
from pathlib import Path
from unittest import mock

from ggjit import settings
from ggjit.kernels.jit import llvm
from tests.cuda.double import library
from tests.cuda.double.streams import DriverError

_NARROW = {"int": ctypes.c_int, "unsigned int": ctypes.c_uint, "unsigned char": ctypes.c_ubyte, "float": ctypes.c_float}
_FAILING_LATE = ("cuCtxPopCurrent", "cuStreamSynchronize")  # these act, and then report
_ALIASES = {"cuGraphInstantiateWithFlags": "cuGraphInstantiate"}  # as cuda.h defines them


class Double:
    def __init__(self):
        self.calls = Counter()
        self.failures = []
        """`(function, status, reason)` of each call that did not succeed."""
        self.sabotage = {}
        """By function, the status with which its next call fails."""
        self._functions = {}
        self._message = ctypes.create_string_buffer(1024)
        signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_uint64] * 4)
        self._lookup = signature(self._cuGetProcAddress)
        self._functions["cuGetProcAddress"] = self._lookup  # bindings 12 ask it for itself
        ours = library.load("libcuda.so.1", {"cuGetProcAddress_v2": self._lookup})
        self.is_first = ours._handle == ctypes.CDLL("libcuda.so.1")._handle

    @functools.cached_property
    def driver(self):
        from tests.cuda.double.driver import Driver

        return Driver()

    @functools.cached_property
    def _declarations(self):
        return Path(_api().__file__).with_name("cydriver.pxd").read_text()

    def _cuGetProcAddress(self, symbol, result, version, flags, status):
        name = symbol.decode()
        if name not in self._functions and (method := getattr(self.driver, name, None) or getattr(self, name, None)):
            self._functions[name] = self._exported(_ALIASES.get(name, name), method)
        ctypes.c_uint64.from_address(result).value = library.address_of(self._functions.get(name)) or 0
        return 0

    def _exported(self, name, method):
        """The parameters that the method lacks are the pointers through which the function returns its results."""
        parameters = re.search(rf"cdef CUresult {name}\((.*?)\)", self._declarations)[1]
        types = [each.strip().rpartition(" ")[0] for each in parameters.split(",") if each]
        count = len(types) - len(inspect.signature(method).parameters)
        pointers = [place for place, type in enumerate(types) if type.endswith("*")][:count]
        assert len(pointers) == count, f"{name} takes {parameters}"
        outputs = {place: _c_type(types[place][:-1]) for place in pointers}

        def function(*arguments):
            results = method(*(x for place, x in enumerate(arguments) if place not in outputs))
            for (place, type), result in zip(outputs.items(), results if count > 1 else [results] * count, strict=True):
                type.from_address(arguments[place]).value = result

        return ctypes.CFUNCTYPE(ctypes.c_int, *map(_c_type, types))(self.guarded(name, function))

    def guarded(self, name, function, number_of=lambda status: getattr(_api().CUresult, f"CUDA_ERROR_{status}")):
        """Gives a status for what the function raises. No finaliser runs inside it, as none could in a real driver."""

        def call(*arguments):
            with llvm.lock, _without_collection():
                self.calls[name] += 1
                try:
                    if name not in self.sabotage or name in _FAILING_LATE:
                        function(*arguments)
                    if name in self.sabotage:
                        raise DriverError(self.sabotage.pop(name), "sabotaged")
                    return 0
                except DriverError as error:
                    self.failures.append((name, error.status, str(error)))
                except BaseException:
                    self.failures.append((name, "UNKNOWN", traceback.format_exc()))
                return int(number_of(self.failures[-1][1]))

        return call

    def cuGetErrorString(self, status):
        self._message.value = self.failures[-1][2].encode()[-1023:]
        return ctypes.addressof(self._message)

    @contextlib.contextmanager
    def present(self):
        """Outside this block, the driver finds no GPU."""
        assert self.is_first, "a real driver was loaded before the double"
        cache = {"GGJIT_CACHE_DIR": str(settings.cache_dir() / "double")}
        with (
            mock.patch.object(self.driver, "is_present", True),
            mock.patch.object(llvm, "assembly", functools.partial(_with_ir, llvm.assembly)),
            mock.patch.dict(os.environ, cache),
        ):
            yield self


def _api():
    return importlib.import_module("cuda.bindings.driver")


def _c_type(name):
    is_int = name == "CUdevice" or issubclass(getattr(_api(), name, object), int)
    return _NARROW.get(name) or (ctypes.c_int if is_int else ctypes.c_uint64)


@contextlib.contextmanager
def _without_collection():
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _with_ir(assembly, source, machine):
    """PTX, and after it in comments the optimised IR that it was made from."""
    from tests.cuda.double.driver import IR_PREFIX

    optimize, lines = llvm.optimize, []

    def noting(source, machine):
        module = optimize(source, machine)
        lines.extend(f"{IR_PREFIX}{line}\n" for line in str(module).splitlines() if "nvptx" in machine.triple)
        return module

    with llvm.lock, mock.patch.object(llvm, "optimize", noting):
        return assembly(source, machine) + "".join(lines)


install = functools.cache(Double)
