"""Finds what extends ggjit: the modules of its own packages, and installed plug-ins."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

from ggjit.errors import warn
from ggjit.locks import Lock

PLUGIN_GROUP = "ggjit.plugins"
PLUGIN_INTERFACE = 1

problems: dict[str, str] = {}
"""By name, why a module or a plug-in did not load."""

_loaded: set[str] = set()
_lock = Lock()

_starting: ContextVar[list[Registration] | None] = ContextVar("plugin", default=None)
"""What the plug-in that is starting has registered so far."""


class Registration:
    """Undoes a registration, through `undo()` or at the end of a `with` block."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo: Callable[[], None] | None = undo
        if (made := _starting.get()) is not None:
            made.append(self)

    def undo(self) -> None:
        undo, self._undo = self._undo, None
        if undo is not None:
            undo()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def is_plugin_starting() -> bool:
    return _starting.get() is not None


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def load_package(package: str) -> None:
    """Imports every module of a package, once. A module that fails is reported, and does not stop the others."""
    with _lock:
        if package in _loaded:
            return
        token = _starting.set(None)  # ours stay, even if a failing plug-in caused the import
        try:
            for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
                try:
                    importlib.import_module(module.name)
                except Exception as error:
                    problems[module.name] = describe(error)
                    warn(f"{module.name} failed to load: {problems[module.name]}")
        finally:
            _starting.reset(token)
        _loaded.add(package)


def load_plugins() -> None:
    """Starts every installed plug-in, once. One that fails is reported, and leaves nothing registered."""
    with _lock:
        if PLUGIN_GROUP in _loaded or is_plugin_starting():  # a plug-in may ask for the devices
            return
        failures: dict[str, str] = {}
        for entry in _entry_points(failures):
            if entry.value not in _loaded and (reason := _start(entry)):
                failures[f"plug-in {entry.name}"] = reason
        problems.update(failures)
        _loaded.add(PLUGIN_GROUP)
    for name, reason in failures.items():
        warn(f"{name} failed to load: {reason}")


def _entry_points(failures: dict[str, str]) -> list[Any]:
    from importlib.metadata import distributions

    found: dict[tuple[str, str], Any] = {}
    for distribution in distributions():
        try:
            for entry in distribution.entry_points.select(group=PLUGIN_GROUP):
                found.setdefault((entry.name, entry.value), entry)
        except Exception as error:
            failures[f"the entry points of {distribution.name}"] = describe(error)
    return [found[key] for key in sorted(found)]


def _start(entry: Any) -> str | None:
    """Loads one plug-in, or says why it cannot be. One that Ctrl-C stops starts afresh the next time."""
    made: list[Registration] = []
    token = _starting.set(made)
    try:
        plugin = entry.load()
        interface = getattr(plugin, "GGJIT_INTERFACE", None)
        if interface == PLUGIN_INTERFACE:
            plugin.register()
            _loaded.add(entry.value)
            return None
        reason = f"its GGJIT_INTERFACE is {interface!r}, and this ggjit has interface {PLUGIN_INTERFACE}"
    except (Exception, SystemExit) as error:
        reason = describe(error)
    finally:
        _starting.reset(token)
        for registration in () if entry.value in _loaded else reversed(made):
            registration.undo()
    return reason
