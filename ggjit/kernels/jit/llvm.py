"""Optimises IR, compiles it to object code, and loads that into this process."""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import sys
import traceback
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import llvmlite.binding as llvm

from ggjit.errors import DeviceError
from ggjit.kernels.jit import arm
from ggjit.locks import Lock, hold_during_forks
from ggjit.threads import shielded
from ggjit.workers import Workers

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

VERSION: tuple[int, ...] = llvm.llvm_version_info


class Machine(NamedTuple):
    """What code is compiled for. An empty triple is this process's."""

    cpu: str
    features: tuple[str, ...] = ()
    triple: str = ""
    is_isolated: bool = False
    """Whether a child process compiles, as it must if a user's code had a part in the IR."""


# Every use of LLVM holds this lock. A fork waits for it, so that the child finds LLVM at rest. It then waits for
# llvmlite's own, which a finaliser or a user's numba function may hold without ours.
lock = Lock()
_llvmlites_lock = llvm.ffi.lib._lock._lock  # noqa: SLF001  # llvmlite does not publish its lock
hold_during_forks(lock, _llvmlites_lock)


def uses_llvm(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes a function hold LLVM's lock, and run where Ctrl-C cannot land inside it.

    An interrupt inside llvmlite or numba can leave their locks held, free an object twice or lose a registration.
    The caller is interrupted at once all the same, and the function finishes in the background.
    """

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        def locked() -> Result:
            with lock:
                return function(*args, **kwargs)

        return locked() if _would_block_other_threads() else shielded(locked)

    return call


def _would_block_other_threads() -> bool:
    """Whether this thread holds a lock that a compile needs. That of a module being imported is one, for numba."""
    locks = [lock, _llvmlites_lock]
    if numbas := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        locks.append(numbas._lock)  # noqa: SLF001  # numba cannot say which thread holds it
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return any(map(Lock.is_held_here, locks)) or "<frozen importlib._bootstrap>" in files


@atexit.register
def _wait_for_llvm() -> None:
    """A compile that went on after Ctrl-C must end before the exit destroys LLVM's globals."""
    with lock:
        pass


@cache
@uses_llvm
def host_triple() -> str:
    return str(llvm.get_process_triple())


def host_architecture() -> str:
    """The process's, which under Rosetta is not the machine's. Apple's "arm64" is "aarch64" here."""
    return host_triple().partition("-")[0].replace("arm64", "aarch64")


@cache
@uses_llvm
def host_features() -> frozenset[str]:
    if host_architecture() == "aarch64":
        return arm.features()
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
    # The linker on Windows may put code more than 2 GiB from its constants and callees, so addresses have 64 bits.
    reloc, model = ("static", "large") if "windows" in machine.triple else ("pic", "small")
    return target.create_target_machine(machine.cpu, features, opt=2, reloc=reloc, codemodel=model)


def optimize(source: str, machine: Machine) -> Any:
    """Parses, verifies and tidies IR, for a caller that holds the lock.

    Generators unroll and vectorise for themselves, so LLVM does not.
    """
    target = _target_machine(machine)
    is_windows = "windows" in target.triple
    context = llvm.create_context()  # the global one would keep every type and constant that it has seen
    module = llvm.parse_assembly(_UNWIND_TABLE.sub(r"\1", source) if is_windows else source, context)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    for function in module.functions if is_windows else ():
        function.add_function_attribute("nounwind")
    module.verify()  # code generation would end the process on a bad module
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    with llvm.create_pass_builder(target, options) as passes:
        manager = passes.getModulePassManager()
        manager.run(module, passes)
        llvm.NewPassManager._dispose(manager)  # noqa: SLF001  # its `close` frees nothing, which leaks 70 KB a kernel
        manager.detach()
    return module


# On Windows, a function that may unwind, or that asks for one, gets an unwind table. The table's 32-bit addresses make
# the loader end the process if it happens to map the sections in another order. No exception crosses our code.
_UNWIND_TABLE = re.compile(r"^((?:attributes|define) .*) uwtable(?:\(\w+\))?(?= |$)", re.MULTILINE)


_workers = Workers("a user's kernel is compiled", "-m", "ggjit.kernels.jit.llvm_worker")


def _isolable(compile: Callable[[str, Machine], Result]) -> Callable[[str, Machine], Result]:
    """Sends the work for an isolated machine to `llvm_worker.py`. If LLVM refuses or aborts there, that is an error."""

    def call(source: str, machine: Machine) -> Any:
        if not machine.is_isolated:
            return compile(source, machine)
        target = {"cpu": machine.cpu, "features": machine.features, "triple": machine.triple}
        [(kind, text)] = _workers.ask({"function": compile.__name__, "source": source, **target}).items()
        if kind not in ("bytes", "text"):
            raise DeviceError(f"LLVM could not compile the code: {text.strip()[:1500] or 'it crashed'}")
        return bytes.fromhex(text) if kind == "bytes" else text

    return call


@_isolable
@uses_llvm
def optimized_ir(source: str, machine: Machine) -> str:
    with optimize(source, machine) as module:
        return str(module)


@_isolable
@uses_llvm
def object_code(source: str, machine: Machine) -> bytes:
    with optimize(source, machine) as module:
        return bytes(_target_machine(machine).emit_object(module))


@_isolable
@uses_llvm
def assembly(source: str, machine: Machine) -> str:
    with optimize(source, machine) as module:
        return str(_target_machine(machine).emit_assembly(module))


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


class _Linker:
    """An instance of LLVM's JIT. It keeps a few kB for each library that it has ever loaded, until it is disposed of.

    So each one loads a limited number, and is disposed of once they have all been unloaded.
    """

    CAPACITY = 64

    def __init__(self) -> None:
        _target_machine(Machine(""))
        # JITLink keeps an object's sections together. The older linker maps each alone; it stays on Windows, where
        # JITLink cannot load our objects.
        self._jit = llvm.create_lljit_compiler(use_jit_link=os.name != "nt", suppress_errors=True)
        # No finaliser may dispose of it: at exit, another thread may still be running its code.
        self._jit._owned = True  # noqa: SLF001  # llvmlite's public `detach` cannot be undone
        self.attempts = self._loaded = 0

    def load(self, builder: Any) -> Any:
        self.attempts += 1
        tracker = builder.link(self._jit, f"ggjit{self.attempts}")
        self._loaded += 1
        return tracker

    def unload(self, tracker: Any) -> None:
        tracker.close()
        self._loaded -= 1
        if not self._loaded and self.attempts >= self.CAPACITY:
            self._jit._owned = False  # noqa: SLF001  # so that `close` frees it
            self._jit.close()


_linker: _Linker | None = None
_unused: list[tuple[_Linker, Any]] = []  # code to unload; a finaliser can run even inside LLVM, so it only queues


class Library:
    """Loaded object code, which stays loaded for as long as this object lives.

    An undefined symbol that is neither a helper, nor among `imports`, nor exported by one of `callees`, is an error.
    """

    @uses_llvm
    def __init__(
        self, code: bytes, exports: Iterable[str], imports: Mapping[str, int], callees: Sequence[Library] = ()
    ) -> None:
        global _linker
        self._callees = callees
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        for name, address in ChainMap(dict(imports), _helpers(), *(each.addresses for each in callees)).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        while _unused:
            _Linker.unload(*_unused.pop())
        if _linker is None or _linker.attempts >= _Linker.CAPACITY:
            _linker = _Linker()
        try:
            tracker = _linker.load(builder)
        except RuntimeError as error:
            raise DeviceError(f"generated code could not be loaded: {error}") from error
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unused.append, (_linker, tracker)).atexit = False
