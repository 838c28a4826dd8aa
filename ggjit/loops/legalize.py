"""Rewrites the ops and dtypes that a target lacks into the primitives that every generator has."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

from ggjit.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from ggjit.loops import angles, complexes, division
from ggjit.loops.expressions import INDEX, Apply, Expression, apply
from ggjit.loops.formulas import FORMULAS
from ggjit.loops.ir import Loop, rewrite
from ggjit.loops.math import Math

Rule = Callable[..., Expression]

_COMPARISONS = ("less", "less_equal", "equal")


def _compared(op: str, math: Math, a: Expression, b: Expression) -> Expression:
    """False beside a NaN, even if the target's compiler assumes that there are none."""
    return apply(op, a, b) if math.strict else apply(op, a, b) & ~(a.is_nan() | b.is_nan())


def _extreme(is_maximum: bool, math: Math, a: Expression, b: Expression) -> Expression:
    """A NaN on either side wins."""
    if math.strict:
        return b.is_nan().select(b, a.at_least(b) if is_maximum else a.at_most(b))
    b_wins = _compared("less", math, *((a, b) if is_maximum else (b, a)))
    return (b.is_nan() | b_wins).select(b, a)


_ON_FLOATS: dict[str, Rule] = {
    **{op: getattr(Math, op) for op in ("round", "floor", "sqrt", "exp", "quick_exp", "expm1", "pow", "tanh", "erf")},
    **{op: getattr(Math, op) for op in ("log", "log2", "log10", "log1p", "sigmoid", "silu", "normal_cdf")},
    **{op: partial(_compared, op) for op in _COMPARISONS},
    "sin": lambda math, x: angles.sin_cos(math, x)[0],
    "cos": lambda math, x: angles.sin_cos(math, x)[1],
    "atan2": lambda math, y, x: angles.atan2(y, x),
    "floor_divide": lambda math, a, b: division.float_divmod(math, a, b)[0],
    "remainder": lambda math, a, b: division.float_divmod(math, a, b)[1],
    "maximum": partial(_extreme, True),
    "minimum": partial(_extreme, False),
}
_ON_INTEGERS: dict[str, Rule] = {
    **dict.fromkeys(("round", "floor"), lambda math, x: x),
    "pow": lambda math, base, exponent: division.integer_power(base, exponent),
    "sin_of_turn": lambda math, turn: angles.sin_cos_of_turn(turn)[0],
    "cos_of_turn": lambda math, turn: angles.sin_cos_of_turn(turn)[1],
    "floor_divide": lambda math, a, b: division.integer_divmod(math, a, b)[0],
    "remainder": lambda math, a, b: division.integer_divmod(math, a, b)[1],
    "maximum": lambda math, a, b: a.at_least(b),
    "minimum": lambda math, a, b: a.at_most(b),
}
_ON_BOOLS: dict[str, Rule] = {
    **{op: lambda math, a, b: a | b for op in ("add", "maximum")},
    **{op: lambda math, a, b: a & b for op in ("multiply", "minimum")},
    **{op: lambda math, a, b, op=op: apply(op, a.to(INT32), b.to(INT32)) for op in _COMPARISONS},
}


def _expanded(math: Math, node: Apply, formula: Expression) -> Expression:
    """Legalises a formula that takes the place of a node, down to the node's operands or their parts."""
    if formula == node:
        return node
    parts = (part for x in node.operands if x.dtype.kind == "complex" for part in complexes.Parts.of(x))
    return rewrite([formula], partial(_legal, math), {x: x for x in (*node.operands, *parts)})[0]


def _legal(math: Math, node: Expression) -> Expression:
    if node.dtype is FLOAT64 and not math.float64:  # it is asked for only to make a float32 result more precise
        node = type(node)(FLOAT32, node.operands, *node.detail)
    if not isinstance(node, Apply):
        return node
    if "complex" in (node.dtype.kind, (dtype := node.operands[0].dtype).kind):
        return _expanded(math, node, complexes.decomposed(node))
    if dtype is INDEX:
        return node
    if node.op == "convert":
        return node.operands[0].to(node.dtype)
    if node.op == "saturate":
        return math.saturate(node.operands[0], node.dtype)
    if formula := FORMULAS.get(node.op):
        return _expanded(math, node, formula(*node.operands))
    rule = (_ON_BOOLS if dtype is BOOL else _ON_INTEGERS if dtype.kind == "int" else _ON_FLOATS).get(node.op)
    return rule(math, *node.operands) if rule else node


@lru_cache(256)
def legalized(expression: Expression, math: Math) -> Expression:
    return rewrite([expression], partial(_legal, math))[0]


def legalize(loop: Loop, math: Math) -> Loop:
    return loop.rewritten(partial(_legal, math))
