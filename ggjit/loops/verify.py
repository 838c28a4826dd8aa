"""Checks that a loop is well formed. A fault that it finds is ggjit's own, or that of a lowering.

    Primitive                        Operands        Meaning
    add subtract multiply abs        numbers         integers wrap
    negative divide fma sqrt         floats          `fma` may round once or twice
    exp2 round floor                 float32         only where arithmetic is not strict; `round` takes ties to even
    quotient                         integers        truncates; the divisor is neither 0 nor −1
    floor_divide                     indices         the divisor is a size
    at_least at_most                 numbers         of floats, a NaN in the first stays where arithmetic is strict
    and or xor not                   integers, bool
    shift_left shift_right           integers        by a count below the width, which may stand in the detail
    less less_equal equal is_nan     numbers
    select                           bool, a, b
    convert saturate bitcast         a value         `saturate` is `astype` to an integer, where not strict
    narrow                           float32         rounds to the 16-bit dtype in its detail
    complex real imag                floats, complex join and part; a complex value is otherwise only moved or reduced
    checked                          integer, range  fails the call unless it is in range, and gives it as an index
    after                            a, b            a, once b has been computed too

Comparisons, `quotient`, `shift_right` and `convert` heed whether an integer is signed.
`legalize` rewrites every other op into these.
"""

from __future__ import annotations

from ggjit.errors import GraphError
from ggjit.graph.dtypes import BOOL, real_dtype
from ggjit.loops.expressions import INDEX, Affine, Apply, Axis, Branch, Expression
from ggjit.loops.ir import Given, Load, Loop, Reduce, walk

_ARITIES = {
    1: "abs negative sqrt exp2 round floor not is_nan convert saturate bitcast narrow real imag",
    2: "add subtract multiply divide quotient floor_divide at_least at_most and or xor less less_equal equal after "
    "shift_left shift_right complex",
    3: "fma select checked",
}
_FUNCTION_ARITIES = {
    1: "exp quick_exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf "
    "sigmoid silu normal_cdf sin_of_turn cos_of_turn",
    2: "pow remainder maximum minimum atan2 hypot logaddexp",
}
PRIMITIVES = {op: count for count, ops in _ARITIES.items() for op in ops.split()}
FUNCTIONS = {op: count for count, ops in _FUNCTION_ARITIES.items() for op in ops.split()}
_CHANGING_DTYPE = {"convert", "saturate", "bitcast", "checked", "after", "sin_of_turn", "cos_of_turn"}
_CHANGING_DTYPE |= {"complex", "real", "imag"}
_TESTS = ("less", "less_equal", "equal", "is_nan")


def _fault_in(node: Expression, ops: dict[str, int]) -> str | None:
    dtypes = [operand.dtype for operand in node.operands]
    if isinstance(node, Apply) and node.op.startswith("shift") and node.detail[1:]:
        dtypes.append(node.dtype)
    if isinstance(node, Apply) and ops.get(node.op) != len(dtypes):
        return f"there is no op {node.op} of {len(dtypes)} operands"
    if isinstance(node, Branch) or (isinstance(node, Apply) and node.op == "select"):
        return None if dtypes == [BOOL, node.dtype, node.dtype] else f"a choice of {node.dtype} is made from {dtypes}"
    if isinstance(node, Apply) and node.op not in _CHANGING_DTYPE:
        result = BOOL if node.op in _TESTS else real_dtype(dtypes[0]) if node.op == "abs" else dtypes[0]
        return None if len(set(dtypes)) == 1 and node.dtype is result else f"{node.op} of {dtypes} gives {node.dtype}"
    if isinstance(node, Load | Affine) and any(dtype is not INDEX for dtype in dtypes):
        return f"an index is made of {dtypes}"
    if isinstance(node, Load) and len(dtypes) != len(node.buffer.shape):
        return f"a buffer of shape {node.buffer.shape} has {len(dtypes)} indices"
    if isinstance(node, Reduce) and not all(isinstance(axis, Axis) for axis in node.axes):
        return "a reduction runs over something other than axes"
    return "a loop has no given values" if isinstance(node, Given) else None


def verify(loop: Loop, legal: bool = False) -> Loop:
    """Returns the loop, or raises. If it is said to be `legal`, it may use only the primitives."""
    ops = PRIMITIVES if legal else PRIMITIVES | FUNCTIONS
    written = [store.target.buffer.number for store in loop.stores]
    faults = [_fault_in(node, ops) for node in walk([*loop.roots, *(store.target for store in loop.stores)])]
    for target, value, axes, _ in loop.stores:
        if not target.free | value.free <= set(axes):
            faults.append("a store uses an axis that it does not run over")
        if value.dtype is not target.dtype:
            faults.append(f"{value.dtype} is stored as {target.dtype}")
    if any(load.buffer.number in written for load in loop.loads):
        faults.append("it reads a buffer that it writes")
    if fault := next(filter(None, faults), None):
        raise GraphError(f"a loop is malformed: {fault}")
    return loop
