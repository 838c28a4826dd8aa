"""Compiles a Python function with numba, and loads it through our own code cache.

numba only writes the IR. It is imported when that is needed, or when cached code calls its runtime. The code
exports `function`, in numba's calling convention:

    i32 function(result*, exception**, arguments...)     0 or −2 if it returned, and positive if it raised
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import pickle
import re
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache as once
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite.binding
import llvmlite.ir
import numpy as np

from ggjit.errors import DeviceError, GraphError
from ggjit.graph.functions import RETURNS_A_VALUE, ArrayFunction
from ggjit.kernels.jit import cache, llvm
from ggjit.kernels.jit.snapshot import Snapshot

ENTRY = "function"
RETURNED_NONE = -2

CHECKED = {"boundscheck": True, "error_model": "numpy"}
"""numba's options for a user's plain function."""
BARE = {"boundscheck": False, "error_model": "numpy", "_nrt": False}
"""For ours: with no allocation and no reference counts, the code needs nothing of numba when it is loaded.
They are scalar loops, so one compilation serves every ISA."""

_MATH = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 floor fma fmax fmin "
    "fmod hypot ldexp lgamma log log10 log1p log2 nearbyint nextafter pow rint round sin sincos sinh sqrt tan "
    "tanh tgamma trunc"
)
_REFUSED = {
    "numba_parallel_for": "it uses parallel=True, which is unsafe under fork and threads; use rows= instead",
    "_ZN08NumbaEnv": "it calls into Python (print or objmode), which a kernel cannot do",
    ".numba.unresolved": "a function may recurse only by calling itself with the same types",
}

_needs: weakref.WeakKeyDictionary[llvm.Library, object] = weakref.WeakKeyDictionary()  # what code points into


class ArrayType(NamedTuple):
    dtype: str
    ndim: int
    is_dense: bool
    is_input: bool


class Text(NamedTuple):
    """The type of one string: its value is compiled in."""

    value: str


class _Compiled(NamedTuple):
    source: str
    imports: dict[str, int]
    is_portable: bool
    """Whether another process could load it."""
    owner: object


class _NotPortableError(Exception):
    pass


class NativeFunction:
    """A function as it is now, to be compiled for argument types: an `ArrayType`, a `Text`, None, `bool`, `int`,
    `float` or a list of types, for a tuple."""

    def __init__(self, function: ArrayFunction, options: Mapping[str, Any]) -> None:
        self.function, self._is_bare = function, options is BARE
        self._snapshot = Snapshot(function.function, options)
        self._compiled: dict[str, _Compiled] = {}
        self._private: dict[str, llvm.Library] = {}

    def key(self, types: Sequence[Any]) -> str:
        identity = self._snapshot.digest if self._snapshot.is_complete else id(self)
        return f"numba {self.function.name} {identity} {types} {_versions()}"

    def source(self, op: str, types: Sequence[Any]) -> str:
        return self._compile(op, types).source

    def machine(self, callers: llvm.Machine) -> llvm.Machine:
        return llvm.Machine("") if self._is_bare else callers

    def load_caller(
        self, op: str, types: Sequence[Any], machine: llvm.Machine, key: str, source: Callable[[], str]
    ) -> llvm.Library:
        """A kernel, whose `source` calls `function`. Kernels for other shapes share the function's code."""
        callee = self._cached(op, types, self.machine(machine))
        exports = ("kernel", "measure")
        if callee is not None:
            return cache.load(key, source, machine, exports, callees=[callee])
        callee = self._uncached(op, types, machine)
        return llvm.Library(llvm.object_code(source(), machine), exports, {}, [callee])

    def _cached(self, op: str, types: Sequence[Any], machine: llvm.Machine) -> llvm.Library | None:
        def source() -> str:
            compiled = self._compile(op, types)
            if not compiled.is_portable:
                raise _NotPortableError
            return compiled.source

        if not self._snapshot.is_complete:
            return None
        try:
            return cache.load(self.key(types), source, machine, [ENTRY], _c_library())
        except _NotPortableError:
            return None
        except DeviceError:  # it calls numba's runtime, perhaps to allocate
            return cache.load(self.key(types), source, machine, [ENTRY], _c_library() | _numba_runtime())

    def _uncached(self, op: str, types: Sequence[Any], machine: llvm.Machine) -> llvm.Library:
        if (library := self._private.get(key := repr((types, machine)))) is None:
            source, imports, _, owner = self._compile(op, types)
            library = llvm.Library(llvm.object_code(source, machine), [ENTRY], _c_library() | imports)
            self._private[key], _needs[library] = library, owner
        return library

    def _compile(self, op: str, types: Sequence[Any]) -> _Compiled:
        if repr(types) not in self._compiled:
            try:
                self._compiled[repr(types)] = _compile(self._snapshot, types)
            except Exception as error:
                pairs = zip(self.function.arrays, types, strict=False)
                arrays = ", ".join(f"{name}: {type.ndim}-d {type.dtype}" for name, type in pairs)
                reason = re.sub(r"\x1b\[[\d;]*m|Failed in \w+ mode pipeline.*\n", "", str(error) or repr(error)).strip()
                raise GraphError(f"{op}: {self.function.name}({arrays}) cannot be compiled: {reason}") from error
        return self._compiled[repr(types)]


@llvm.uses_llvm
def _compile(snapshot: Snapshot, types: Sequence[Any]) -> _Compiled:
    import numba

    for name, address in _integer_powers().items():
        llvmlite.binding.add_symbol(name, address)
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0  # numba's own library needs its JIT
    try:
        dispatcher = snapshot.jitted(_jit)
        signature = tuple(map(_numba_type, types))
        dispatcher.compile(signature)
    finally:
        numba.config.DISABLE_JIT = was_disabled
    result = dispatcher.overloads[signature]
    if result.signature.return_type != numba.types.none:
        raise TypeError(RETURNS_A_VALUE)
    source, needed = _standalone(result.library.get_llvm_str(), result.fndesc.llvm_func_name)
    known = _c_library() | _numba_runtime()
    imports = {name: at for name in needed if (at := known.get(name) or llvmlite.binding.address_of_symbol(name))}
    is_portable = known.keys() >= set(needed) and not result.library.has_dynamic_globals
    return _Compiled(source, imports, is_portable, dispatcher)


# numba adds functions that turn an exception's values into Python objects. We never call them, so they lose their
# bodies, and with them their need for Python's symbols.
_UNWRAPPER = re.compile(r"^(define [^\n(]*excinfo_unwrap[^\n]*\{)$.*?^\}", re.MULTILINE | re.DOTALL)


def _standalone(source: str, entry: str) -> tuple[str, list[str]]:
    """The module with only its entry exported, and the symbols that it needs from outside."""
    with llvmlite.binding.parse_assembly(_UNWRAPPER.sub(r"\1\nunreachable\n}", source)) as module:
        bodies = (str(function) for function in module.functions if not function.is_declaration)
        used = {name.strip('"') for body in bodies for name in re.findall(r'@("[^"]*"|[\w.$]+)', body)}
        for mark, reason in _REFUSED.items():
            if any(name.startswith(mark) for name in used):
                raise TypeError(reason)
        needed = []
        for symbol in [*module.functions, *module.global_variables]:
            if symbol.name == entry:
                symbol.name = ENTRY
            elif symbol.name.startswith("llvm."):
                continue
            elif not symbol.is_declaration:
                symbol.linkage = "internal"
            elif symbol.name in used or not symbol.name.startswith(("Py", "_Py", "numba_")):
                needed.append(symbol.name)
        return str(module), needed


def _jit(function: FunctionType, options: Mapping[str, Any]) -> Any:
    from numba.core.registry import CPUDispatcher

    if options.get("parallel"):
        raise TypeError(_REFUSED["numba_parallel_for"])
    unwrapped = {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return CPUDispatcher(function, targetoptions={**options, **unwrapped})


def _numba_type(type: Any) -> Any:
    import numba

    if isinstance(type, ArrayType):
        element = numba.from_dtype(np.dtype(type.dtype))
        return numba.types.Array(element, type.ndim, "C" if type.is_dense else "A", readonly=type.is_input)
    if isinstance(type, Text):
        return numba.types.literal(type.value)
    if isinstance(type, list):
        return numba.types.BaseTuple.from_types([*map(_numba_type, type)])
    return {None: numba.types.none, bool: numba.boolean, int: numba.int64, float: numba.float64}[type]


@once
def _versions() -> str:
    """All else that decides what numba writes, found without importing it."""
    spec = importlib.util.find_spec("numba")
    if spec is None or spec.origin is None:
        raise DeviceError("this kernel needs numba, which is not installed: pip install numba")
    installed = Path(spec.origin).with_name("_version.py").read_text()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return repr((sys.version, np.__version__, settings, installed))


@once
def _c_library() -> dict[str, int]:
    """What LLVM may call for an intrinsic, or numba for a function of `math`."""
    library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    names = [*(name + suffix for name in _MATH.split() for suffix in ("", "f")), "memcmp", "bcmp"]
    return _addresses(library, names) | _integer_powers()


@once
def _integer_powers() -> dict[str, int]:
    """Under `fastmath`, LLVM calls these for `x ** n`. numba links its own copy of the code, and ends the process
    if it cannot find them. On Windows, LLVM calls `pow` instead.
    """
    if os.name == "nt":
        return {}
    library = ctypes.CDLL("libgcc_s.so.1" if sys.platform == "linux" else None)  # llvmlite has loaded it
    return _addresses(library, ["__powisf2", "__powidf2"])


def _addresses(library: ctypes.CDLL, names: Sequence[str]) -> dict[str, int]:
    return {name: llvm.function_address(library[name]) for name in names if hasattr(library, name)}


@once
@llvm.uses_llvm
def _numba_runtime() -> dict[str, int]:
    from numba import _helperlib  # noqa: PLC2701  # numba does not publish its helpers' addresses
    from numba.core.registry import cpu_target
    from numba.core.runtime import _nrt_python, rtsys  # noqa: PLC2701  # nor those of its runtime

    rtsys.initialize(cpu_target.target_context)
    helpers = {f"numba_{name}": address for name, address in _helperlib.c_helpers.items()}
    return helpers | {f"NRT_{name}": address for name, address in _nrt_python.c_helpers.items()}


def raised(address: int) -> tuple[BaseException, str]:
    """The exception that a function left, and where it was raised. Values known only at run time are lost."""
    pickled = ctypes.c_void_p.from_address(address).value or 0
    kind, arguments, place = pickle.loads(ctypes.string_at(pickled, ctypes.c_int32.from_address(address + 8).value))
    shown = ["…" if isinstance(each, llvmlite.ir.Value) else each for each in arguments]
    where = f", at {place[1]}:{place[2]}" if place else ""
    hint = '; devices=["reference"] shows the whole message' if "…" in shown else ""
    return (kind or RuntimeError)(*shown), where + hint
