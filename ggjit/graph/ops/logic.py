"""Comparisons, logical and bitwise ops, and `where`."""

from __future__ import annotations

from math import inf, nan

import numpy as np

from ggjit.errors import DTypeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, bools, floats, ints
from ggjit.graph.dtypes import BOOL
from ggjit.graph.op import op, ops
from ggjit.graph.operands import TensorLike, as_tensor, unify
from ggjit.graph.ops.elementwise import any_dtype, binary, only, ordered, to_real_float, unary
from ggjit.graph.shapes import broadcast
from ggjit.graph.tensor import Tensor

_BOOLS = [Case(bools(3, 37), bools(37))]
_BITS = [Case(ints(37), ints(37)), *_BOOLS]
_COMPARED = [
    Case(floats(N, 37, special=(nan, 1)), floats(37, special=(1,))),
    Case(ints(67, low=-2, high=3), ints(67, low=-2, high=3)),
    *_BOOLS,
]

equal = binary("equal", np.equal, any_dtype, _COMPARED, result=BOOL)
not_equal = binary("not_equal", np.not_equal, any_dtype, _COMPARED[:2], result=BOOL)
less = binary("less", np.less, ordered, _COMPARED, result=BOOL)
less_equal = binary("less_equal", np.less_equal, ordered, _COMPARED[:2], result=BOOL)
greater = binary("greater", np.greater, ordered, _COMPARED[:2], result=BOOL)
greater_equal = binary("greater_equal", np.greater_equal, ordered, _COMPARED[:2], result=BOOL)

logical_and = binary("logical_and", np.logical_and, only("bool"), _BOOLS)
logical_or = binary("logical_or", np.logical_or, only("bool"), _BOOLS)
logical_xor = binary("logical_xor", np.logical_xor, only("bool"), _BOOLS)
logical_not = unary("logical_not", np.logical_not, only("bool"), [Case(bools(37))])

bitwise_and = binary("bitwise_and", np.bitwise_and, only("bool", "int"), _BITS)
bitwise_or = binary("bitwise_or", np.bitwise_or, only("bool", "int"), _BITS)
bitwise_xor = binary("bitwise_xor", np.bitwise_xor, only("bool", "int"), _BITS)
bitwise_invert = unary("bitwise_invert", np.invert, only("bool", "int"), [Case(ints(37)), Case(bools(37))])

_SHIFTS = [
    Case(ints(67, dtype=of, low=low, high=99), ints(67, dtype=of, low=0, high=40))
    for of, low in (("int32", -99), ("uint8", 0))
]
bitwise_left_shift = binary("bitwise_left_shift", np.left_shift, only("int"), _SHIFTS[:1])
bitwise_right_shift = binary("bitwise_right_shift", np.right_shift, only("int"), _SHIFTS)

_CLASSES = [Case(floats(37, special=(nan, inf, -inf, -0.0, 0)))]
isnan = unary("isnan", np.isnan, any_dtype, _CLASSES, result=BOOL)
isinf = unary("isinf", np.isinf, any_dtype, _CLASSES, result=BOOL)
isfinite = unary("isfinite", np.isfinite, any_dtype, _CLASSES, result=BOOL)
signbit = unary("signbit", np.signbit, to_real_float, _CLASSES, result=BOOL)


@op(
    evaluate=np.where,
    gradient=lambda g, y, condition, a, b: (None, ops.where(condition, g, 0), ops.where(condition, 0, g)),
    cases=[Case(bools(N, 37), floats(37, special=(nan,)), floats(N, 1)), Case(bools(19), ints(19), -1)],
    elementwise=True,
)
def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1` where the condition holds, and `x2` elsewhere."""
    condition = as_tensor(condition)
    if condition.dtype is not BOOL:
        raise DTypeError(f"where: the condition must be bool, not {condition.dtype}")
    x1, x2 = unify(x1, x2)
    shape = broadcast("where", condition.shape, x1.shape, x2.shape)
    return new_tensor("where", (condition, x1, x2), shape, x1.dtype)
