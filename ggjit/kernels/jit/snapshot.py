"""Freezes a Python function with all that it reaches, and names the result by a digest.

numba bakes globals, closure values and callees into the code, so all of them belong in a cache key. What is
compiled is a copy of exactly what was hashed: a callee that numba compiled earlier, under other globals, is
compiled afresh. A value that cannot be hashed is left as it is, and keeps the code out of the cache.
"""

from __future__ import annotations

import contextlib
import dis
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

Jit: TypeAlias = Callable[[FunctionType, Mapping[str, Any]], Any]

_KNOWN_BY_NAME = {"builtins", "cmath", "math", "numba", "numpy", "operator", "_operator", "random"}
"""numba has its own code for what these packages hold, so their versions stand for it."""


class Snapshot:
    """`options` are numba's, for each function that is not already a `numba.njit` one."""

    def __init__(self, function: Callable[..., None], options: Mapping[str, Any]) -> None:
        copier = _Copier(_remember_options, options)
        self._frozen = copier.function(function, is_entry=True)
        self.digest = copier.digest.hexdigest()
        self.is_complete = copier.is_complete
        """Whether the digest covers all that the code depends on."""

    def jitted(self, jit: Jit) -> Any:
        """A copy with `jit` applied to it and to its callees. Its keyword-only parameters become positional."""
        return _Copier(jit, {}).function(self._frozen, is_entry=True)


def _remember_options(function: FunctionType, options: Mapping[str, Any]) -> FunctionType:
    vars(function)["targetoptions"] = options
    return function


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _is_known_by_name(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _KNOWN_BY_NAME
    module = "numpy" if isinstance(value, np.ufunc) else str(getattr(value, "__module__", ""))
    found = getattr(sys.modules.get(module), str(getattr(value, "__name__", "")), None)
    return module.partition(".")[0] in _KNOWN_BY_NAME and found is value


def _can_be_copied(value: Any) -> bool:
    """Whether a function's text says all that numba knows of it, with no signatures, types of locals or overload."""
    numba = sys.modules.get("numba")
    if numba is None:
        return isinstance(value, FunctionType)
    if isinstance(value, numba.core.registry.CPUDispatcher):
        takes_any_types = value._can_compile  # noqa: SLF001  # numba has no public test for fixed signatures
        return bool(takes_any_types and not value.locals and not value.targetoptions.get("forceobj"))
    overloaded = numba.core.typing.templates.builtin_registry.globals
    return isinstance(value, FunctionType) and not any(value is known for known, _ in overloaded)


class _Copier:
    def __init__(self, jit: Jit, options: Mapping[str, Any]) -> None:
        self.digest, self.is_complete = hashlib.sha256(), True
        self._jit, self._options = jit, options
        self._copies: dict[object, Any] = {}

    def _note(self, *facts: object) -> None:
        self.digest.update(repr(facts).encode())

    def function(self, original: Any, is_entry: bool = False) -> Any:
        python = getattr(original, "py_func", original)
        options = getattr(original, "targetoptions", self._options)
        code = python.__code__
        if is_entry:
            code = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
        codes = list(_codes(code))
        self._note("function", sorted(options.items()), len(codes))
        for each in codes:
            constants = [None if isinstance(x, CodeType) else x for x in each.co_consts]
            self._note(each.co_code, each.co_exceptiontable, constants, each.co_names, each.co_varnames)
            self._note(each.co_argcount, each.co_kwonlyargcount, each.co_flags, each.co_freevars)
            self._note(each.co_name, each.co_filename, each.co_firstlineno, each.co_linetable)  # in errors

        cells = tuple(CellType() for _ in code.co_freevars)
        namespace = {"__name__": __name__}  # numba cannot link a recursive call in a module that it cannot find
        copy = FunctionType(code, namespace, python.__name__, None, cells)
        names = frozenset(name for each in codes for name in each.co_names)
        if not is_entry:
            copy.__defaults__ = self._value(python.__defaults__, names)
            keywords = tuple((python.__kwdefaults__ or {}).items())
            copy.__kwdefaults__ = dict(self._value(keywords, names)) or None
        jitted = self._jit(copy, options)
        if not is_entry:
            self._copies[id(original)] = jitted  # before its globals, among which it may be
        loads = {op.argval for each in codes for op in dis.get_instructions(each) if op.opname == "LOAD_GLOBAL"}
        for name in sorted(loads & python.__globals__.keys()):
            self._note("global", name)
            copy.__globals__[name] = self._value(python.__globals__[name], names)
        for cell, source in zip(cells, python.__closure__ or (), strict=True):
            self._note("cell")
            with contextlib.suppress(ValueError):  # not yet assigned, as numba will say
                cell.cell_contents = self._value(source.cell_contents, names)
        return jitted

    def _value(self, value: Any, names: frozenset[str]) -> Any:
        """`names` holds every attribute that the function in hand could read from a module."""
        if value is None or type(value) in (bool, int, float, complex, str, bytes) or isinstance(value, np.dtype):
            self._note(value)
        elif (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            self._note(type(value), value.dtype, value.shape, value.strides)
            self.digest.update(value.tobytes())
            return value.copy("K")
        elif isinstance(value, tuple):
            self._note(type(value), getattr(value, "_fields", None), len(value))
            return tuple.__new__(type(value), [self._value(item, names) for item in value])
        elif _is_known_by_name(value):
            self._note("named", getattr(value, "__module__", None), value.__name__)
        elif (known := (id(value), names) if isinstance(value, ModuleType) else id(value)) in self._copies:
            self._note("again", list(self._copies).index(known))
            return self._copies[known]
        elif isinstance(value, ModuleType):
            copy = self._copies[known] = ModuleType(value.__name__)
            for name in sorted(name for name in names if hasattr(value, name)):
                self._note("member", name)
                setattr(copy, name, self._value(getattr(value, name), names))
            self._note("end of module")
            return copy
        elif _can_be_copied(value):
            return self.function(value)
        else:
            self.is_complete = False
        return value
