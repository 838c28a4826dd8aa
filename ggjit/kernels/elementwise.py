"""Each elementwise op, written once for every target in terms of operators and that target's functions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Protocol

from ggjit.graph.dtypes import DType, as_dtype
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE

LONGEST = 32
"""The most nodes in one expression: enough to hide memory traffic, and still quick to compile."""

ATTRS = ("approximate",)


class Functions(Protocol):
    """A target's `functions` module. Its values have Python's operators, `is_float`, `is_nan`, `like` and `fma`."""

    def is_bool(self, x: Any, /) -> bool: ...
    def compared(self, compare: Callable[[Any, Any], Any], a: Any, b: Any, /) -> Any: ...
    def select(self, condition: Any, a: Any, b: Any, /) -> Any: ...
    def converted(self, x: Any, dtype: DType, /) -> Any: ...
    def floor(self, x: Any, /) -> Any: ...
    def rounded(self, x: Any, /) -> Any: ...
    def sqrt(self, x: Any, /) -> Any: ...
    def exp(self, x: Any, /) -> Any: ...
    def log(self, x: Any, /) -> Any: ...
    def sin_cos(self, x: Any, /) -> tuple[Any, Any]: ...
    def tanh(self, x: Any, /) -> Any: ...
    def erf(self, x: Any, /) -> Any: ...
    def normal_cdf(self, x: Any, /) -> Any: ...
    def sigmoid(self, x: Any, /) -> Any: ...
    def silu(self, x: Any, /) -> Any: ...
    def power(self, base: Any, exponent: Any, /) -> Any: ...
    def integer_power(self, base: Any, exponent: Any, /) -> Any: ...
    def float_divmod(self, a: Any, b: Any, /) -> tuple[Any, Any]: ...
    def integer_divmod(self, a: Any, b: Any, /) -> tuple[Any, Any]: ...


def emitters(f: Functions) -> dict[str, Callable[..., Any]]:
    """By op, a function of its operands' values and its attributes."""

    def comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda a, b: f.compared(compare, a, b)

    def extreme(loses: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """A NaN on either side wins."""
        return lambda a, b: f.select(b.is_nan() | loses(a, b) if a.is_float else loses(a, b), b, a)

    def on_floats(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: function(x) if x.is_float else x

    def floor_divmod(a: Any, b: Any) -> tuple[Any, Any]:
        return f.float_divmod(a, b) if a.is_float else f.integer_divmod(a, b)

    def gelu(x: Any, approximate: str) -> Any:
        if approximate == "tanh":
            return x * f.sigmoid((x * x).fma(GELU_TANH_CUBIC, 1) * x * (2 * GELU_TANH_SCALE))
        return x * f.normal_cdf(x)

    equal, less, greater = map(comparison, (operator.eq, operator.lt, operator.gt))
    maximum, minimum = extreme(less), extreme(greater)
    return {
        "add": lambda a, b: a | b if f.is_bool(a) else a + b,
        "subtract": operator.sub,
        "multiply": lambda a, b: a & b if f.is_bool(a) else a * b,
        "divide": operator.truediv,
        "floor_divide": lambda a, b: floor_divmod(a, b)[0],
        "remainder": lambda a, b: floor_divmod(a, b)[1],
        "pow": lambda a, b: f.power(a, b) if a.is_float else f.integer_power(a, b),
        "maximum": maximum,
        "minimum": minimum,
        "clip": lambda x, low, high: minimum(maximum(x, low), high),
        "equal": equal,
        "not_equal": lambda a, b: ~equal(a, b),
        "less": less,
        "less_equal": comparison(operator.le),
        "greater": greater,
        "greater_equal": comparison(operator.ge),
        **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
        **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
        **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
        **dict.fromkeys(("logical_not", "bitwise_invert"), operator.invert),
        "where": f.select,
        "negative": operator.neg,
        "abs": abs,
        "floor": on_floats(f.floor),
        "ceil": on_floats(lambda x: -f.floor(-x)),
        "round": on_floats(f.rounded),
        "relu": lambda x: maximum(x, x.like(0)),
        "sqrt": f.sqrt,
        "rsqrt": lambda x: 1 / f.sqrt(x),
        "exp": f.exp,
        "log": f.log,
        "sin": lambda x: f.sin_cos(x)[0],
        "cos": lambda x: f.sin_cos(x)[1],
        "tanh": f.tanh,
        "erf": f.erf,
        "sigmoid": f.sigmoid,
        "silu": f.silu,
        "gelu": gelu,
        "astype": lambda x, dtype: f.converted(x, as_dtype(dtype)),
        **dict.fromkeys(("copy", "assign"), lambda x: x),
    }
