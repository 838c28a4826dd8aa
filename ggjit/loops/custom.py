"""Ops that users define by a lowering, and the functions that such a lowering may call."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, ShapeError
from ggjit.graph.dims import Expr, Size, Sizes, is_size, lower, resolve
from ggjit.graph.dtypes import INT64, Array, DType, DTypeLike, plain_dtype
from ggjit.graph.functions import ArrayFunction
from ggjit.graph.layout import Layout
from ggjit.graph.origins import blaming, definition_of
from ggjit.graph.tensor import Tensor
from ggjit.loops import expressions
from ggjit.loops.assemble import Group
from ggjit.loops.expressions import INDEX, Apply, Axis, Branch, Expression, Number
from ggjit.loops.ir import Load, Reduce, fresh_axes, register_dtype, rewrite, walk
from ggjit.loops.lowering import Element, Operand, checked
from ggjit.loops.lowerings.reductions import widened
from ggjit.loops.verify import FUNCTIONS

_PRIVATE = ("quick_exp", "sin_of_turn", "cos_of_turn")
_ARITIES = {name: count for name, count in FUNCTIONS.items() if name not in _PRIVATE} | {
    "sqrt": 1,
    "round": 1,
    "floor": 1,
}
_ONLY_ON_FLOATS = {*_ARITIES, "divide", "fma", "is_nan"} - {"pow", "remainder", "maximum", "minimum"}
_NOT_ON_FLOATS = {"and", "or", "xor", "not", "shift_left", "shift_right"}
_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_unused_numbers = itertools.count(-1, -1)


def constant(number: Any, dtype: DTypeLike = "float32") -> Expression:
    """A number or a size, as an expression. Beside another expression, a bare one does as well."""
    return expressions.constant(number, register_dtype(plain_dtype("constant", dtype)))


def apply(function: str, *operands: Number) -> Expression:
    """A function such as "exp" or "maximum" of some expressions, which have one dtype."""
    if _ARITIES.get(function) != len(operands):
        known = ", ".join(f"{name}({'x, y'[: 3 * count - 2]})" for name, count in sorted(_ARITIES.items()))
        raise ArgumentError(f"there is no function {function!r} of {len(operands)} operands; there are {known}")
    values = expressions.alike(*operands)
    if values[0].dtype is INDEX and function != "remainder":
        values = [value.to(INT64) for value in values]
    return _well_typed(expressions.apply(function, *values))


def reduce(op: str, size: Size, term: Callable[[Expression], Number]) -> Expression:
    """The "sum", "prod", "max" or "min" of `term(j)`, for each `j` below `size`."""
    if op not in _REDUCTIONS:
        raise ArgumentError(f"reduce takes one of {', '.join(_REDUCTIONS)}, not {op!r}")
    if not is_size(size):
        raise ArgumentError("the size of a reduction is an integer or a Dim; to end it at an index, use `branch`")
    draft = Axis.of(size, next(_unused_numbers))
    (body,) = expressions.alike(term(draft))
    body = body.to(INT64) if body.dtype is INDEX or body.dtype.kind == "bool" else body
    # The axis gets the lowest number that is free, which is known only now. Sweeps over one row then share theirs.
    inner = [axis for node in walk([body]) if isinstance(node, Reduce) and draft in node.free for axis in node.axes]
    (axis,) = fresh_axes((size,), (body, *inner))
    (body,) = rewrite([body], replaced={draft: axis})
    is_float_sum = op == "sum" and body.dtype.kind != "int"
    return Reduce.of(_REDUCTIONS[op], [axis], widened(body) if is_float_sum else body).to(body.dtype)


def _well_typed(node: Expression) -> Expression:
    if node.dtype is not register_dtype(node.dtype):
        raise DTypeError(f"{node.dtype} is computed as float32; a result is rounded when it is stored")
    if isinstance(node, Apply):
        dtype = node.operands[0].dtype
        if node.op in (_NOT_ON_FLOATS if dtype.kind in ("float", "complex") else _ONLY_ON_FLOATS):
            raise DTypeError(f"there is no {node.op} of {dtype}; convert it with `to`")
    return node


@dataclass(frozen=True)
class _Input:
    """An operand that takes any integers as its index."""

    operand: Operand

    @property
    def shape(self) -> Sequence[Size]:
        return self.operand.shape

    @property
    def dtype(self) -> DType:
        return self.operand.dtype

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("an input is read by a call, as in x(row, column)")

    def __call__(self, *index: Expression | Size) -> Expression:
        if len(index) < len(self.shape):
            raise ShapeError(f"an input of shape {self.shape} is read at only {len(index)} indices")
        positions = [expressions.alike(each)[0] for each in index]
        if wrong := [each.dtype for each in positions if each.dtype.kind != "int"]:
            raise DTypeError(f"an index is an integer, not {wrong[0]}")
        return self.operand(*positions)


def _margins(condition: Expression, holds: bool) -> Iterator[Expression]:
    """Indices that cannot be negative where a condition holds, or where it does not."""
    if not isinstance(condition, Apply):
        return
    if condition.op == "less" and condition.operands[0].dtype is INDEX:
        a, b = condition.operands
        yield b - a - 1 if holds else a - b
    elif condition.op in ("not", "and" if holds else "or"):
        for part in condition.operands:
            yield from _margins(part, holds != (condition.op == "not"))


def _with_checks(op: str, value: Expression, margins: Sequence[Expression]) -> Expression:
    """Checks each index in the call, unless the loops' bounds and the branches round it show that it is in range."""

    def is_natural(index: Expression) -> bool:
        return any((span := (index - margin).span) is not None and lower(span[0]) >= 0 for margin in margins)

    def safe(index: Expression, size: Size) -> Expression:
        is_inside = index.dtype is INDEX and is_natural(index) and is_natural(size - 1 - index)
        return index if is_inside else checked(op, index, 0, size)

    def rule(node: Expression) -> Expression:
        return node.buffer(*map(safe, node.operands, node.buffer.shape)) if isinstance(node, Load) else node

    branches: dict[Expression, Expression] = {}
    for node in walk([value], lambda node: () if isinstance(node, Branch) else node.operands):
        if isinstance(node, Branch):
            condition, *sides = node.operands
            known = ([*margins, *_margins(condition, holds)] for holds in (True, False))
            branches[node] = _with_checks(op, condition, margins).branch(*map(_with_checks, [op] * 2, sides, known))
    return rewrite([value], rule, branches)[0]


class CustomLowering(ArrayFunction):
    """`function(out, *inputs, **attributes)` gives the element of the result at `out.index`."""

    kind = "lowering"

    def check(self, node: Tensor) -> None:
        if node.result_count > 1:
            raise ShapeError(f"{node.op}: a lowering gives one output, but the shape rule gives {node.result_count}")
        Group([node], [node]).loop()

    def lower(self, op: str, out: Element, /, *operands: Operand, **attributes: Any) -> Expression:
        with blaming(op, definition_of(self.python)):
            context = contextvars.copy_context()
            context.run(expressions.in_a_users_lowering.set, True)
            value: Any = context.run(self.python, out, *map(_Input, operands), **attributes)
            if not isinstance(value, Expression | Real | Expr):
                raise TypeError(f"it must return an expression, not {value!r}")
            value = value if isinstance(value, Expression) else constant(value, out.dtype)
            for node in walk([value]):
                _well_typed(node)
            return _with_checks(op, value, [expressions.constant(0)])

    def interpret(self, node: Tensor, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        from ggjit.loops.interpret import interpret

        def dense(x: Expression) -> Expression:
            if not isinstance(x, Load):
                return x
            return x.buffer._replace(strides=Layout.dense(x.buffer.shape).strides)(*x.operands)

        group, out = Group([node], [node]), np.zeros(resolve(node.shape, sizes), node.dtype.dtype)
        values = {node: out, **dict(zip(node.inputs, inputs, strict=True))}
        memory = {number: values[x].reshape(-1) for number, x in enumerate(group.tensors)}
        interpret(group.loop().rewritten(dense), memory, dict.fromkeys(memory, 0), sizes)
        return [out]
