"""The errors and warnings that ggjit raises. Each error is also the builtin that fits."""

import inspect
import os
import reprlib
import warnings
from numbers import Integral
from typing import Any

import numpy as np


class Error(Exception):
    """The base of every error that ggjit raises on purpose."""


class ShapeError(Error, ValueError):
    """Shapes, axes or sizes do not fit together."""


class AxisError(ShapeError, IndexError):
    """An axis is out of range. The Array API standard asks for an `IndexError`."""


class NoLengthError(ShapeError, TypeError):
    """A tensor has no fixed first axis. Python's `len` and `iter` are expected to raise a `TypeError`."""


class DTypeError(Error, TypeError, ValueError):
    """A dtype is unknown, or wrong for its use, or a value does not fit in it."""


class ArgumentError(Error, ValueError):
    """An argument, an input or a setting has a value that cannot be used."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix cannot be factorised: it may be singular, not positive definite, or not finite."""


class GraphError(Error, ValueError):
    """A graph cannot be computed as it was built."""


class BoundsError(Error, IndexError):
    """An index, a position or a byte range lies outside what it points into."""


class OutOfMemoryError(Error, MemoryError):
    """A plan or a buffer needs more memory than its device has."""


class DeviceError(Error, RuntimeError):
    """A device is missing, cannot do what was asked of it, or failed."""


class FormatError(Error, ValueError):
    """A file is damaged, or holds something that ggjit cannot use."""

    def __init__(self, message: str = "") -> None:
        # A damaged length can make a name of megabytes.
        super().__init__(message if len(message) <= 2000 else f"{message[:900]} [...] {message[-900:]}")


class NotFoundError(Error, FileNotFoundError):
    """A file, a folder or a hub repository cannot be found or opened."""


def require_type(op: str, argument: str, value: object, kind: Any, expected: str) -> None:
    if not isinstance(value, kind):
        raise ArgumentError(f"{op}: {argument} must be {expected}, not {reprlib.repr(value)}")


def as_flag(op: str, argument: str, value: object) -> bool:
    """An option that is on or off. Python would count any other value, such as "no", as one of the two."""
    if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise ArgumentError(f"{op}: {argument} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def as_count(op: str, argument: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{op}: {argument} must be an integer, {least} or more, not {reprlib.repr(value)}")
    return int(value)


class GgjitWarning(UserWarning):
    """The category of every warning that ggjit issues."""


def warn(message: str) -> None:
    """Warns at the user's own line, however deep in the package the cause was found."""
    package = os.path.dirname(__file__) + os.sep
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, GgjitWarning, stacklevel=level)
