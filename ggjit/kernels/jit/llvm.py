"""Optimises IR, compiles it to object code, and loads that into this process."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
import weakref
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from ggjit.errors import DeviceError
from ggjit.kernels.jit import arm
from ggjit.locks import on_fork

VERSION: tuple[int, ...] = llvm.llvm_version_info


class Machine(NamedTuple):
    """What code is compiled for. An empty triple is this process's."""

    cpu: str
    features: tuple[str, ...] = ()
    triple: str = ""


# Every use of LLVM holds this lock. A fork waits for it, so that the child finds LLVM at rest. It then waits for
# llvmlite's own, which a finaliser or a user's numba function may hold without ours.
lock = threading.RLock()


def _renew_lock() -> None:
    global lock
    lock = threading.RLock()


_llvmlites_lock = llvm.ffi.lib._lock._lock
on_fork(before=_llvmlites_lock.acquire, after_in_parent=_llvmlites_lock.release, after_in_child=_llvmlites_lock.release)
# The later a handler is registered, the earlier it runs before a fork.
on_fork(before=lambda: lock.acquire(), after_in_parent=lambda: lock.release(), after_in_child=_renew_lock)


def host_triple() -> str:
    with lock:
        return str(llvm.get_process_triple())


def host_architecture() -> str:
    """The process's, which under Rosetta is not the machine's. Apple's "arm64" is "aarch64" here."""
    return host_triple().partition("-")[0].replace("arm64", "aarch64")


@cache
def host_features() -> frozenset[str]:
    if host_architecture() == "aarch64":
        return arm.features()
    with lock:
        try:
            return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
        except RuntimeError:  # LLVM cannot tell on every platform
            return frozenset()


def _target_machine(machine: Machine) -> Any:
    return _created(machine._replace(triple=machine.triple or host_triple()))


@cache
def _created(machine: Machine) -> Any:
    if machine.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(machine.triple)
    features = ",".join(f"+{feature}" for feature in machine.features)
    return target.create_target_machine(machine.cpu, features, opt=2, reloc="pic", codemodel="small")


def optimize(source: str, machine: Machine) -> Any:
    """Parses, verifies and tidies IR. Generators unroll and vectorise for themselves, so LLVM does not."""
    with lock:
        target = _target_machine(machine)
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()  # code generation would end the process on a bad module
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with llvm.create_pass_builder(target, options) as passes:
            manager = passes.getModulePassManager()
            manager.run(module, passes)
            llvm.NewPassManager._dispose(manager)  # its own `close` frees nothing, which leaks 70 KB a kernel
            manager.detach()
        return module


def object_code(source: str, machine: Machine) -> bytes:
    with lock, optimize(source, machine) as module:
        return bytes(_target_machine(machine).emit_object(module))


def assembly(source: str, machine: Machine) -> str:
    with lock, optimize(source, machine) as module:
        return str(_target_machine(machine).emit_assembly(module))


@cache
def _jit() -> Any:
    """JITLink keeps an object's sections together. The older linker maps each alone, and ends the process if
    code lands more than a few GiB from its constants; it stays on Windows, where JITLink is less complete.
    """
    _target_machine(Machine(""))
    jit = llvm.create_lljit_compiler(use_jit_link=os.name != "nt", suppress_errors=True)
    jit._owned = True  # never disposed of: at exit, another thread may still be running its code
    return jit


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def helper_names(triple: str) -> list[str]:
    """What LLVM may call unasked: for a loop that it recognises or, on Windows, to probe a large stack frame."""
    names = ["memset", "memcpy", "memmove"]
    if "apple" in triple:
        names += ["bzero", "__bzero", "memset_pattern16"]
    return [*names, "__chkstk"] if "windows" in triple else names


@cache
def _helpers() -> dict[str, int]:
    library = ctypes.CDLL("ntdll" if os.name == "nt" else None)
    names = helper_names(host_triple())
    return {name: function_address(library[name]) for name in names if hasattr(library, name)}


_names = itertools.count()
_unused: list[Any] = []  # code to unload; a finaliser can run anywhere, even inside LLVM, so it only queues


class Library:
    """Loaded object code, which stays loaded for as long as this object lives.

    An undefined symbol that is neither a helper, nor among `imports`, nor exported by one of `callees`, is an error.
    """

    def __init__(
        self, code: bytes, exports: Iterable[str], imports: Mapping[str, int], callees: Sequence[Library] = ()
    ) -> None:
        self._callees = callees
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        for name, address in ChainMap(dict(imports), _helpers(), *(each.addresses for each in callees)).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with lock:
            while _unused:
                _unused.pop().close()
            try:
                tracker = builder.link(_jit(), f"ggjit{next(_names)}")
            except RuntimeError as error:
                raise DeviceError(f"generated code could not be loaded: {error}") from error
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unused.append, tracker).atexit = False
