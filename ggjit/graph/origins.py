"""Finds the line of the user's program that built a node, or that made a mistake."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import NamedTuple, TypeAlias

import numpy as np

from ggjit.discovery import describe
from ggjit.errors import GraphError

Origin: TypeAlias = tuple[CodeType, int]
"""Some code, and the offset of an instruction in it. Finding its line is slow, so that waits until someone looks."""

inherited_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)
"""A rewrite sets this, so that the nodes which it builds lead back to the one that they replace."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (_PACKAGE, os.path.dirname(np.__file__) + os.sep, contextlib.__file__)
_LLVMLITE = f"{os.sep}llvmlite{os.sep}"
_MODELS = f"{_PACKAGE}models{os.sep}"  # they are written as a user's would be, and their lines say more than `load`
_COMPILER = f"{_PACKAGE}runtime{os.sep}compiler.py"  # a node that it adds has no line


class _LibraryFiles(dict[str, bool]):
    def __missing__(self, file: str) -> bool:
        self[file] = is_library = (file.startswith(_LIBRARIES) or _LLVMLITE in file) and not file.startswith(_MODELS)
        return is_library


_is_library = _LibraryFiles()


def users_frame() -> FrameType | None:
    """The innermost call on the stack that is not in ggjit or a library that it builds on."""
    frame = inspect.currentframe()
    while frame is not None and (file := frame.f_code.co_filename) != _COMPILER:
        if not _is_library[file]:
            return frame
        frame = frame.f_back
    return None


def is_called_by_the_user() -> bool:
    """Whether the function that asks was called by the user's own code, with none of ggjit's between."""
    return not _is_library[sys._getframe(2).f_code.co_filename]  # noqa: SLF001  # it is documented


def current_origin() -> Origin | None:
    if origin := inherited_origin.get():
        return origin
    return (frame.f_code, frame.f_lasti) if (frame := users_frame()) else None


class SourceLine(NamedTuple):
    file: str
    number: int
    function: str
    text: str
    """Empty if the source cannot be found."""


def source_line(origin: Origin) -> SourceLine:
    code, offset = origin
    number = next((line for start, end, line in code.co_lines() if start <= offset < end and line), code.co_firstlineno)
    return SourceLine(code.co_filename, number, code.co_name, linecache.getline(code.co_filename, number).strip())


def place_text(origin: Origin | None) -> str:
    return "{}:{}".format(*source_line(origin)) if origin else "an unknown line"


def definition_of(function: Callable[..., object]) -> Origin:
    return function.__code__, 0


@contextlib.contextmanager
def blaming(subject: str, otherwise: Origin | None = None) -> Iterator[None]:
    """Turns an exception into a `GraphError` that names the innermost line of the user's on its way."""
    try:
        yield
    except Exception as error:
        calls = traceback.extract_tb(error.__traceback__)
        own = [f"{call.filename}:{call.lineno}: " for call in calls if not _is_library[call.filename]]
        place = own[-1] if own else f"{place_text(otherwise)}: " if otherwise else ""
        raise GraphError(f"{subject}: {place}{describe(error)}") from error
