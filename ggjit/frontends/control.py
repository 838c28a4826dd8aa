"""`cond`, `while_loop` and `scan` on nested containers of arrays, with JAX's meanings."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ggjit.errors import ArgumentError, ShapeError, as_flag, require_type
from ggjit.frontends import trees
from ggjit.frontends.operands import applied, arranged_like, as_operand, beside, filled, is_operand, leaves, tensors
from ggjit.frontends.traced.conversion import is_weak
from ggjit.frontends.tracing import Function
from ggjit.graph.dims import Size, is_size
from ggjit.graph.dtypes import FLOAT32, DType, promote
from ggjit.graph.operands import plain
from ggjit.graph.ops import control
from ggjit.graph.ops.identities import identity
from ggjit.graph.shapes import as_shape
from ggjit.graph.tensor import Tensor

NextCarry = Callable[[Any], list[Tensor]]
"""Takes the new carry as the user's function returned it."""


def _condition(op: str, value: Any) -> Tensor:
    if not is_operand(value):
        raise ArgumentError(f"{op}: the condition must be one value, not a {type(value).__name__}")
    return control.as_condition(op, as_operand(value))


def _local(leaf: Any) -> Any:
    """An operand that a branch can write to, as a loop can to its carry, and leave the caller's as it is."""
    if not is_operand(leaf) or is_weak(leaf) or isinstance(leaf, bool) or as_operand(leaf).dtype.is_quantized:
        return leaf
    return filled(leaf, [identity(as_operand(leaf))])


def _cond(pred: Any, true_fun: Function, false_fun: Function, operands: Sequence[Any]) -> Any:
    returned: list[Any] = []

    def branches() -> tuple[list[Tensor], list[Tensor]]:
        returned.extend(function(*trees.mapped(operands, _local)) for function in (true_fun, false_fun))
        first, second = leaves("cond", returned[0]), arranged_like("cond", "the results of the branches", *returned)
        first = [beside(a, as_operand(b).dtype) for a, b in zip(first, second, strict=True)]
        return first, [beside(b, a.dtype) for a, b in zip(first, second, strict=True)]

    results = control.cond(_condition("cond", pred), branches)
    return filled(returned[0], results)


def cond(pred: Any, true_fun: Function, false_fun: Function, /, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`. Only that one is computed.

    Both are traced, and must return the same containers, shapes and dtypes.
    """
    require_type("cond", "true_fun", true_fun, Callable, "a function")
    require_type("cond", "false_fun", false_fun, Callable, "a function")
    return applied(_cond, pred, true_fun, false_fun, operands)


class _RetypedError(Exception):
    """Ends the trace of a turn in which a Python number of the first carry has taken another dtype."""


def _looping(op: str, init: Any, xs: Sequence[Tensor], loop: Callable[[list[Tensor], NextCarry], Any]) -> Any:
    """Builds a loop. A Python number in the carry starts with the precision of the arrays beside it."""
    given = leaves(op, init)
    arrays = [*xs, *(as_operand(leaf) for leaf in given if not is_weak(leaf))]
    floats = [x.dtype for x in arrays if x.dtype.kind in ("float", "quantized")]
    usual = promote(FLOAT32, *floats) if floats else None
    carry = [beside(leaf, usual) if usual and isinstance(leaf, float) else plain(as_operand(leaf)) for leaf in given]
    retries = itertools.count()

    def needed(old: DType, new: DType) -> DType:
        """An integer that turns out to be a float starts again as one, not as the float64 that int64 promotes to."""
        return usual if usual and (old.kind, new.kind) == ("int", "float") else new

    def next_carry(tree: Any) -> list[Tensor]:
        what = "the carry and the new carry"
        new = [beside(leaf, x.dtype) for leaf, x in zip(arranged_like(op, what, init, tree), carry, strict=True)]
        retyped = [beside(leaf, needed(a.dtype, b.dtype)) for leaf, a, b in zip(given, carry, new, strict=True)]
        if any(a.dtype is not b.dtype for a, b in zip(retyped, carry, strict=True)) and next(retries) < 2 * len(carry):
            carry[:] = retyped
            raise _RetypedError
        control.require_alike(op, what, control.forms_of(new), control.forms_of(carry))
        return new

    while True:
        try:
            return loop([*carry], next_carry)
        except _RetypedError:
            continue


def _while_loop(cond_fun: Function, body_fun: Function, init: Any) -> Any:
    def tested(carry: Sequence[Tensor]) -> list[Tensor]:
        return [_condition("while_loop", cond_fun(filled(init, map(identity, carry)))), *carry]

    def loop(first: list[Tensor], next_carry: NextCarry) -> Any:
        def turn(_: Tensor, *carry: Tensor) -> list[Tensor]:
            return tested(next_carry(body_fun(filled(init, carry))))

        return filled(init, control.while_loop(turn, tested(first))[1:])

    return _looping("while_loop", init, (), loop)


def while_loop(cond_fun: Function, body_fun: Function, init: Any, /) -> Any:
    """Starts with `carry = init`, sets `carry = body_fun(carry)` while `cond_fun(carry)` holds, and returns it.

    The carry keeps its containers, shapes and dtypes. The loop has no gradient; `scan` has.
    """
    require_type("while_loop", "cond_fun", cond_fun, Callable, "a function")
    require_type("while_loop", "body_fun", body_fun, Callable, "a function")
    return applied(_while_loop, cond_fun, body_fun, init)


def _scan(f: Function, init: Any, xs: Any, length: Size | None, reverse: bool) -> tuple[Any, Any]:
    sliced = tensors("scan", xs)
    if length is None and not (sliced and sliced[0].shape):
        raise ShapeError("scan: it needs xs with an axis to go along, or a length")
    count = sliced[0].shape[0] if length is None else length

    def loop(first: list[Tensor], next_carry: NextCarry) -> tuple[Any, Any]:
        ys: list[Any] = []

        def turn(*given: Tensor) -> list[Tensor]:
            pair = f(filled(init, given[: len(first)]), filled(xs, given[len(first) :]))
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ArgumentError("scan: the function must return a pair (carry, y), in which y may be None")
            ys.append(pair[1])
            return [*next_carry(pair[0]), *tensors("scan", pair[1])]

        results = control.scan(turn, first, sliced, count, reverse)
        return filled(init, results[: len(first)]), filled(ys[0], results[len(first) :])

    result: tuple[Any, Any] = _looping("scan", init, sliced, loop)
    return result


def scan(f: Function, init: Any, /, xs: Any = None, length: Size | None = None, reverse: bool = False) -> Any:
    """Sets `carry, y = f(carry, x)` for each entry `x` along the first axis of `xs`, starting from `init`.

    It returns the last carry and the stacked `y`s. With no `xs`, `length` gives the number of turns, and `x` is None.
    With `reverse`, it goes from the last entry to the first, and each `y` still stands where its `x` does.
    """
    require_type("scan", "f", f, Callable, "a function")
    if length is not None and not is_size(length):
        raise ArgumentError(f"scan: length must be an integer or a size, not {length!r}")
    length = None if length is None else as_shape("scan", length)[0]
    return applied(_scan, f, init, xs, length, as_flag("scan", "reverse", reverse))
