"""Finds the op that a user means, from its name or from the function that applies it."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, TypeAlias

from ggjit.errors import ArgumentError
from ggjit.graph.op import CUSTOM_OPS, OPS, CustomName, Op

OpLike: TypeAlias = str | Callable[..., Any]


def ops_named(name: str) -> dict[str, Op]:
    """By module, the ops that have a name. A module that defines a name twice means the later op."""
    found = {op.build.__module__: op for op in CUSTOM_OPS.values() if str(op.name) == name}
    return {"ggjit": OPS[name], **found} if name in OPS else found


def find_op(caller: str, op: OpLike) -> Op:
    """The op with a name, or the one that a function applies. A name that several ops have is an error."""
    if isinstance(op, CustomName):
        return op.definition
    if not isinstance(op, str):
        if found := next((each for each in _all_ops() if each.build is op), None):
            return found
        if str(getattr(op, "__module__", "")).partition(".")[0] == "ggjit" and getattr(op, "__name__", "") in OPS:
            return OPS[op.__name__]  # the public function may be a wrapper of the op's own
        raise ArgumentError(f"{caller}: expected an op's name or its function, such as 'relu' or gg.relu, not {op!r}")
    if sum(str(each.name) == op for each in _all_ops()) > 1:
        gc.collect()  # an op that the program has dropped does not count
    by_module = ops_named(op)
    if len(by_module) > 1:
        raise ArgumentError(
            f"{caller}: the name {op!r} is ambiguous, as {' and '.join(by_module)} each define such an op; "
            "pass the op's function in place of its name"
        )
    if not by_module:
        from difflib import get_close_matches

        close = get_close_matches(op, [str(each.name) for each in _all_ops()], 1)
        raise ArgumentError(f"{caller}: no node has the op {op!r}{''.join(f'; did you mean {x}?' for x in close)}")
    return by_module.popitem()[1]


def _all_ops() -> list[Op]:
    return [*OPS.values(), *CUSTOM_OPS.values()]
