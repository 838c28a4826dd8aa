"""The table of converters, by the name of an ATen op or of one of its overloads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Build = TypeVar("Build", bound=Callable[..., Any])


class Converter(NamedTuple):
    """`build` raises `NotImplementedError` for arguments that it does not take. Its results are cast afterwards."""

    build: Callable[..., Any]
    operands: slice
    """The arguments that PyTorch promotes to one dtype. They arrive as tensors of it."""
    takes_dtype: bool
    """Whether it gets the dtype of its result, as `dtype=`."""


_CONVERTERS: dict[str, Converter] = {}


def converts(names: str, *, operands: slice = slice(0), takes_dtype: bool = False) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        _CONVERTERS.update(dict.fromkeys(names.split(), Converter(build, operands, takes_dtype)))
        return build

    return register


def converter_for(target: Any) -> Converter | None:
    namespace, _, name = str(target).partition(".")
    if namespace not in ("aten", "prims") or "out" in name.partition(".")[2]:
        return None
    return _CONVERTERS.get(name) or _CONVERTERS.get(name.partition(".")[0])


def require(condition: object) -> None:
    if not condition:
        raise NotImplementedError
