"""Calls of NumPy's ufuncs. NumPy itself chooses the dtypes, and a table says what each does to tensors of those."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, DTypeError
from ggjit.frontends.traced import masks
from ggjit.frontends.traced.array import TO_REAL, TracedArray
from ggjit.frontends.traced.conversion import cast, is_ordered, numpy_dtype, operand, tensor_of, traced, type_of
from ggjit.frontends.traced.protocols import HANDLERS, name_of, unsupported
from ggjit.frontends.traced.trace import refusal, require_default
from ggjit.graph.dtypes import BOOL, UINT64
from ggjit.graph.ops import arithmetic, complexes, logic, unary
from ggjit.graph.ops.contractions import vecdot
from ggjit.graph.ops.creation import full
from ggjit.graph.ops.matmul import matmul
from ggjit.graph.tensor import Tensor

Formula = Callable[..., Tensor]

_HARMLESS_OPTIONS: dict[str, tuple[Any, ...]] = {"order": ("K",), "subok": (True, False)}


def _for(kinds: str, formula: Formula, otherwise: Formula = lambda x: x) -> Formula:
    return lambda *xs: (formula if xs[0].dtype.dtype.kind in kinds + "V" * ("f" in kinds) else otherwise)(*xs)


def _logical(formula: Formula) -> Formula:
    return lambda *xs: formula(*(x.astype(BOOL) for x in xs))


def _comparison(formula: Formula) -> Formula:
    """NumPy compares int64 with uint64 exactly, although no dtype holds both."""

    def compare(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype is b.dtype:
            return formula(a, b)
        signed = b if a.dtype is UINT64 else a
        if_negative = formula(signed, 0) if signed is a else formula(0, signed)
        return logic.where(signed < 0, if_negative, formula(a.astype(UINT64), b.astype(UINT64)))

    return compare


def _ignoring_nan(formula: Formula) -> Formula:
    return lambda a, b: logic.where(a != a, b, logic.where(b != b, a, formula(a, b)))


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "float":
        return arithmetic.copysign(unary.abs(a) % unary.abs(b), a)
    rest = a % b
    return logic.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _cbrt(x: Tensor) -> Tensor:
    """One step of Newton's method takes out the error that comes from rounding 1/3."""
    root = arithmetic.copysign(unary.abs(x) ** (1 / 3), x)
    return logic.where(logic.isfinite(x) & (x != 0), root - (root - x / (root * root)) / 3, x)


def _scaled_by_a_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three parts, as the power alone may overflow where the result does not."""
    exponent = arithmetic.clip(exponent, -2200, 2200)
    third = arithmetic.pow(2, (exponent // 3).astype("float64"))
    return x * arithmetic.pow(2, (exponent % 3).astype("float64")) * third * third * third


_SAME_NAMES = {
    arithmetic: "add subtract multiply divide floor_divide remainder maximum minimum copysign hypot logaddexp",
    unary: "negative sign sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh",
    logic: "bitwise_and bitwise_or bitwise_xor isnan isinf isfinite signbit",
}
_COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
_ELEMENTWISE: dict[str, Formula] = {
    **{name: getattr(module, name) for module, names in _SAME_NAMES.items() for name in names.split()},
    **{f"arc{name}": getattr(unary, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _comparison(getattr(logic, name)) for name in _COMPARISONS},
    **{f"logical_{name}": _logical(getattr(logic, f"logical_{name}")) for name in ("and", "or", "xor", "not")},
    **{name: _for("f", getattr(unary, name)) for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "absolute": _for("ifc", unary.abs),
    "arctan2": arithmetic.atan2,
    "cbrt": _cbrt,
    "conjugate": complexes.conj,
    "exp2": lambda x: arithmetic.pow(2, x),
    "fabs": unary.abs,
    "float_power": arithmetic.pow,
    "fmax": _ignoring_nan(arithmetic.maximum),
    "fmin": _ignoring_nan(arithmetic.minimum),
    "fmod": _fmod,
    "heaviside": lambda x, at_zero: logic.where(x == 0, at_zero, arithmetic.maximum(unary.sign(x), 0)),
    "invert": logic.bitwise_invert,
    "ldexp": _scaled_by_a_power_of_two,
    "left_shift": logic.bitwise_left_shift,
    "logaddexp2": lambda a, b: arithmetic.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "nextafter": arithmetic.nextafter,
    "positive": lambda x: x,
    "power": arithmetic.pow,
    "reciprocal": _for("fc", unary.reciprocal, lambda x: logic.where(unary.abs(x) == 1, x, 0)),
    "right_shift": logic.bitwise_right_shift,
    "square": lambda x: x * x,
    "rint": unary.round,
}
_PRODUCTS: dict[str, Formula] = {
    "matmul": matmul,
    "matvec": lambda a, b: matmul(a, b[..., None])[..., 0],
    "vecmat": lambda a, b: matmul(complexes.conj(a)[..., None, :], b)[..., 0, :],
    "vecdot": vecdot,
}
_OF_SCIPY: dict[str, Formula] = {"erf": unary.erf, "expit": unary.sigmoid, "logit": lambda p: unary.log(p / (1 - p))}


def _fraction_and_whole(x: Any) -> tuple[Any, Any]:
    whole = np.trunc(x, dtype=np.result_type(x, "float16"))
    return np.copysign(np.where(np.isinf(whole), 0, x - whole), whole), whole


_PAIRS: dict[np.ufunc, Callable[..., Any]] = {
    np.divmod: lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)),
    np.modf: _fraction_and_whole,
}


@functools.lru_cache(256)
def _formula(ufunc: np.ufunc) -> Formula:
    name = ufunc.__name__
    for module, table in ((np, _ELEMENTWISE), (np, _PRODUCTS), (sys.modules.get("scipy.special"), _OF_SCIPY)):
        if name in table and getattr(module, name, None) is ufunc:
            return table[name]
    raise unsupported(f"the ufunc {name}")


@functools.lru_cache(1024, typed=True)  # a dtype equals the Python type that it holds
def _loop(ufunc: np.ufunc, dtype: Any, casting: Any, *types: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes to which NumPy casts the operands, and that of the result."""
    if dtype is None and all(isinstance(kind, type) for kind in types):
        types = tuple(map(np.dtype, types))
    signature = {} if dtype is None else {"signature": (*[None] * ufunc.nin, dtype)}
    return ufunc.resolve_dtypes((*types, None), casting=casting, **signature)  # type: ignore[arg-type]


def _beyond_the_dtype(ufunc: np.ufunc, operands: Sequence[Any], dtype: np.dtype[Any]) -> Tensor | None:
    """A Python int may be compared with integers that could not hold it. The answer is then the same for all."""
    if ufunc.__name__ in _COMPARISONS and dtype.kind in "iu":
        for number, array in (operands, operands[::-1]):
            limits = np.iinfo(dtype)
            if type(number) is int and isinstance(array, TracedArray) and not limits.min <= number <= limits.max:
                return full(array.shape, bool(ufunc(*(x if x is number else dtype.type(0) for x in operands))))
    return None


def _computed(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: str) -> Tensor:
    formula, operands = _formula(ufunc), list(map(operand, inputs))
    *dtypes, result = _loop(ufunc, dtype, casting, *map(type_of, operands))
    if (answer := _beyond_the_dtype(ufunc, operands, dtypes[0])) is not None:
        return answer
    if ufunc is np.power and type(exponent := inputs[1]) in (int, float):
        if result.kind in "iu" and exponent < 0:
            raise ArgumentError("Integers to negative integer powers are not allowed.")
        if exponent == 0.5:
            formula = lambda x, _: unary.sqrt(x)  # noqa: E731  # as in NumPy; the two differ at -0.0 and -inf
    tensors = [x.tensor if type(x) is TracedArray else tensor_of(x, to) for x, to in zip(operands, dtypes, strict=True)]

    def compute(*tensors: Tensor) -> Tensor:
        return cast(formula(*map(cast, tensors, dtypes)), result)

    return compute(*tensors) if ufunc.signature else masks.elementwise(compute, tensors)


def stored(result: Tensor, out: Any, casting: Any = "same_kind", where: Any = True) -> TracedArray:
    """Writes a result into the array that was given as `out`."""
    if not isinstance(out, TracedArray):
        raise refusal(TO_REAL)
    if result.dtype.dtype != out.dtype and not np.can_cast(result.dtype.dtype, out.dtype, casting):
        raise DTypeError(f"cannot cast a result from {result.dtype} to {out.dtype} with casting rule {casting!r}")
    result = cast(result, out.dtype)
    out.write(result if where is True else logic.where(tensor_of(where, np.dtype(bool)), result, out.tensor))
    return out


def _call(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    if ufunc in _PAIRS and not options:
        return _PAIRS[ufunc](*inputs)
    if not options:
        return TracedArray.result(_computed(ufunc, inputs, None, "same_kind"), all(map(is_ordered, inputs)))
    (out, *_), where = options.pop("out", (None,)), options.pop("where", True)
    dtype, casting = options.pop("dtype", None), options.pop("casting", "same_kind")
    if ufunc is np.vecdot:
        axis = options.pop("axis", -1)
        inputs = tuple(np.moveaxis(traced(x), axis, -1) for x in inputs)
    for name, value in options.items():
        require_default(name_of(ufunc), name, value, *_HARMLESS_OPTIONS.get(name, ()))
    result = _computed(ufunc, inputs, None if dtype is None else numpy_dtype(dtype), casting)
    if out is not None:
        return stored(result, out, casting, where)
    if where is not True:  # NumPy leaves the rest uninitialised
        result = logic.where(tensor_of(where, np.dtype(bool)), result, False)
    return TracedArray.result(result, all(map(is_ordered, inputs)))


def _rebind(ufunc: np.ufunc, real: Any, other: Any) -> Any:
    """`real += other`, when a new array may take the place of the real one."""
    target = TracedArray.of(tensor_of(real), is_ordered(real))
    return _call(ufunc, target, other, out=(target,))


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = traced(a), traced(b)
    return _call(ufunc, a[(..., *[None] * b.ndim)], b, **options)


HANDLERS.update({"__call__": _call, "rebind": _rebind, "outer": _outer})
