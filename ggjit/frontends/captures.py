"""Finds what a function can reach besides its array arguments, and checks that none of it has changed.

The search starts at the function and its other arguments. From a function it follows the closure, the defaults and
the globals that the code reads. From an object, a class or a module it follows the attributes whose names some
reached code reads, so a change to any other attribute costs no new trace. From a container it follows every item.
Floats are not checked here but listed, with the places that hold them, so that a trace can let them vary.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import weakref
from array import array as packed_array
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import DTypeError
from ggjit.frontends import bytecode, randomness, snapshots
from ggjit.frontends.arguments import ATOMS, is_array, needs_input
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.numbers import can_vary
from ggjit.frontends.traced.protocols import Traced
from ggjit.graph.arrays import as_array
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.graph.versions import latest

_MISSING = object()
_MOST_SETTINGS = 64  # items in a dict that are followed one by one; a larger one is checked as a whole
_LIBRARIES = frozenset({"ggjit", "numba", "numpy", "pandas", "scipy", "torch"})
"""The search reads neither their code nor the standard library's, which holds none of the user's values."""
_STANDARD_FOLDER = os.path.dirname(functools.__file__)
_READ_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "methodcaller"})
_READ_ENVIRONMENT = frozenset({"environ", "getenv"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_NEVER_CALLED = frozenset({"__repr__", "__str__", "__del__", "__init_subclass__", "__annotate_func__"})
_WRAPPERS: dict[Any, tuple[str, ...]] = {
    MethodType | staticmethod | classmethod: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    property: ("fget",),
    partial | functools.partialmethod | functools.cached_property: ("func", "args", "keywords"),
}


def _is_library(module: object) -> bool:
    """Takes the name of a module. A user's own `types.py` or `test` package does not count."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(_STANDARD_FOLDER)


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "ggjit"


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class Place(NamedTuple):
    """A variable, an attribute or an item of a dict."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def _item(namespace: dict[Any, Any], name: Any) -> Place:
    return Place(partial(namespace.get, name, _MISSING), partial(namespace.__setitem__, name))


class Captures:
    """A snapshot of all that can be reached from some roots."""

    def __init__(self, roots: Iterable[object]) -> None:
        search = _CaptureSearch(roots)
        self._checks = [*search.checks, *search.array_checks]
        self.arrays = search.arrays
        self.numbers = search.numbers
        """The places that hold floats or NumPy's scalars. `are_unchanged` ignores their values."""
        self.reads_types = not search.globals.isdisjoint(("type", "id"))
        """Whether the code could tell a number from a stand-in."""
        self.holds_traced = search.holds_traced
        self.array_bytes = sum(array.nbytes for array in self.arrays)
        """The size of the copies of arrays that it holds."""
        self.may_draw = search.reaches_global_generator or "random" in search.names
        """Whether the code can reach a global random generator."""
        self.is_volatile = search.makes_generator or (search.reaches_iterator and "next" in search.globals)
        """Whether the code can read a value that no snapshot can hold, such as an iterator's next item."""

    def are_unchanged(self) -> bool:
        return all(map(operator.call, self._checks))

    def read_numbers(self) -> list[Any]:
        return [place.read() for place in self.numbers.values()]


class _CaptureSearch:
    def __init__(self, roots: Iterable[object]) -> None:
        self.checks: list[snapshots.Check] = []
        self.array_checks: list[snapshots.Check] = []
        self.arrays: list[Array] = []
        self.numbers: dict[Hashable, Place] = {}
        self.names: dict[str, bool] = {}
        """The attributes that the code reads, and for each whether it only adds to the value."""
        self.globals: set[str] = set()
        self.reaches_global_generator = self.reaches_iterator = self.makes_generator = self.holds_traced = False
        self._pending = list(roots)
        self._seen: dict[int, object] = {}
        self._followed: set[tuple[int, str]] = set()
        self._owners: list[object] = []
        self._classes: dict[int, type] = {}
        while self._pending:
            while self._pending:
                value = self._pending.pop()
                if type(value) not in ATOMS and value is not _MISSING and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value)
            for owner in self._owners:  # the new code may read more of the objects that were found before
                self._follow_attributes(owner)
            for kind in self._classes.values():
                self._follow_class(kind)
            if self._reads_any_of(_READ_ENVIRONMENT):
                self._follow(os, "environ", lambda: os.environ)

    def _follow(self, owner: object, name: str, place: Place | Callable[[], object], adds_only: bool = False) -> None:
        if (id(owner), name) in self._followed:
            return
        read = place.read if isinstance(place, Place) else place
        value = read()
        if adds_only and isinstance(value, int | list | deque | dict):  # a log or a counter cannot change a result
            return
        self._followed.add((id(owner), name))
        if isinstance(place, Place) and can_vary(value):
            self.numbers[id(owner), name] = place
        else:
            self.checks.append(snapshots.of_reference(read))
            self._pending.append(value)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, Traced):
            self.holds_traced |= isinstance(value, TracedArray)
        elif isinstance(value, Tensor):
            self.checks.append(snapshots.of_reference(partial(latest, value)))
            self.holds_traced |= latest(value) is not value and needs_input([latest(value)])
        elif randomness.is_global(value):
            self.reaches_global_generator = True
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, ModuleType):
            self._owners += [] if _is_library(value.__name__) else [value]
        elif isinstance(value, type):
            self._add_classes(value)
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self.globals.add(kind.__name__)
        elif parts := next((names for wrapper, names in _WRAPPERS.items() if isinstance(value, wrapper)), None):
            self._pending += [getattr(value, name, None) for name in parts]
        elif not _is_ours(kind.__module__):  # a device or a plan is known by its identity
            self._visit_data(value)
            self._add_classes(kind)
            if isinstance(attributes := getattr(value, "__dict__", None), dict):
                self.checks.append(lambda: value.__dict__ is attributes)
                self.checks.append(snapshots.of_value(attributes.__len__))  # a new attribute may hide the class's
            if attributes is not None or hasattr(kind, "__slots__"):
                self._owners.append(value)

    def _visit_data(self, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self._pending += value
        elif type(value) is dict and len(value) <= _MOST_SETTINGS:
            self.checks.append(snapshots.of_items(value.keys()))
            self._pending += value
            for key in value:
                self._follow(value, key, _item(value, key))
        elif isinstance(value, list | set | deque | Mapping):
            self.checks.append(snapshots.of_items(value))
            self._pending += snapshots.items_of(value)
        elif isinstance(value, np.ndarray):
            self._visit_array(partial(np.asarray, value))
            if type(value) is not np.ndarray and np.ma.isMaskedArray(value):
                self._visit_array(partial(np.ma.getmaskarray, value))
        elif isinstance(value, bytearray | memoryview | packed_array):
            self._visit_array(partial(np.asarray, value))
        elif is_array(value):
            with contextlib.suppress(DTypeError):
                self._visit_array(partial(as_array, "jit", value))
        elif randomness.is_generator(value):
            self.checks.append(snapshots.of_value(partial(randomness.state_of, value)))
        elif isinstance(value, weakref.ref):
            self._follow(value, "target", value)
        elif isinstance(value, ContextVar):
            self._follow(value, "value", partial(value.get, _MISSING))
        elif isinstance(value, Iterator):
            self.reaches_iterator = True

    def _visit_array(self, read: Callable[[], Any]) -> None:
        if (array := read()).dtype.hasobject:
            self.checks.append(snapshots.of_items(flat := array.reshape(-1)))
            self._pending += list(flat)
        else:
            self.array_checks.append(snapshots.of_array(read))
            self.arrays.append(array)

    def _visit_function(self, function: FunctionType) -> None:
        namespace, code = function.__globals__, function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._pending.append(getattr(function, "__wrapped__", None))
        if _is_library(module := namespace.get("__name__")):
            self._pending += [] if _is_ours(module) else map(_contents, cells.values())
            return
        self._owners.append(function)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if name == "__code__" or getattr(function, name):
                self._follow(function, name, partial(getattr, function, name))
        for place, name, adds_only, is_bare_call in bytecode.reads(code):
            self.makes_generator |= is_bare_call and name in randomness.MAKERS
            if place == "attribute":
                self.names[name] = self.names.get(name, True) and adds_only
                if "globals" in code.co_names:
                    self._follow(namespace, name, _item(namespace, name))
            elif place == "cell" and name in cells:
                cell = Place(partial(_contents, cells[name]), partial(setattr, cells[name], "cell_contents"))
                self._follow(cells[name], "contents", cell, adds_only)
            elif place == "global":
                self.globals.add(name)
                self._follow(namespace, name, _item(namespace, name), adds_only)
            elif place == "module":
                for each in (name, name.partition(".")[0], f"{namespace.get('__package__')}.{name}".rstrip(".")):
                    self._follow(sys.modules, each, partial(sys.modules.get, each))

    def _add_classes(self, kind: type) -> None:
        self._classes |= {id(base): base for base in kind.__mro__ if not _is_library(base.__module__)}

    def _follow_attributes(self, owner: object) -> None:
        namespace, kind = getattr(owner, "__dict__", {}), type(owner)
        reads_any = not isinstance(owner, ModuleType | FunctionType) and (
            hasattr(kind, "__getattr__") or self._reads_any_of(_READ_ANY_ATTRIBUTE)
        )
        for name in list(namespace):
            if reads_any or name in self.names or name == "__wrapped__":
                self._follow(namespace, name, _item(namespace, name), self.names.get(name, False))
        for base in kind.__mro__ if hasattr(kind, "__slots__") else ():
            for name, member in vars(base).items():
                if isinstance(member, MemberDescriptorType) and (reads_any or name in self.names):
                    slot = Place(partial(getattr, owner, name, _MISSING), partial(member.__set__, owner))
                    self._follow(owner, name, slot, self.names.get(name, False))

    def _reads_any_of(self, names: Iterable[str]) -> bool:
        return any(name in self.names or name in self.globals for name in names)

    def _follow_class(self, kind: type) -> None:
        """Operators call special methods without naming them. Constructors count if the code reaches the class.

        A library's base class that can be called, such as PyTorch's `Module`, may call any method.
        """
        namespace = vars(kind)
        is_framework = any(id(base) not in self._classes and "__call__" in vars(base) for base in kind.__mro__)
        reads_any = is_framework or self._reads_any_of(_READ_ANY_ATTRIBUTE)
        for name, member in list(namespace.items()):
            if name in _CONSTRUCTORS:
                is_implied = id(kind) in self._seen
            else:
                is_implied = callable(member) and name not in _NEVER_CALLED if name.startswith("__") else reads_any
            if is_implied or name in self.names:
                self._follow(kind, name, partial(namespace.get, name, _MISSING), self.names.get(name, False))
        for base in kind.__mro__[1:]:  # a class may later hide an attribute of its base
            for name in self.names.keys() & vars(base).keys() if id(base) in self._classes else ():
                self._follow(kind, name, partial(namespace.get, name, _MISSING), self.names[name])
