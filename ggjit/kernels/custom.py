"""How user code adds an op: its definition, and the CPU kernels that run its function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, overload

from ggjit.errors import ArgumentError, as_flag, require_type
from ggjit.graph import custom
from ggjit.graph.functions import Rows
from ggjit.graph.op import CustomName
from ggjit.graph.patterns import AnyCustomOp
from ggjit.graph.tensor import Tensor
from ggjit.kernels.extension import function_of
from ggjit.kernels.registry import Match, register_kernel

Function = Callable[..., Any]


@register_kernel(
    AnyCustomOp("numba"),
    name="numba",
    backend="cpu",
    attrs=None,
    claims=lambda node: isinstance(node.op, CustomName),  # folding would run it in Python
)
def _call_its_function(match: Match, selection: Any) -> Any:
    from ggjit.kernels.cpu import calls

    return calls.caller()(match, selection)


def _generator_of(match: Match) -> Any:
    return match.sources[0].definition.function


@register_kernel(
    AnyCustomOp("generator"),
    name="generator",
    backend="cpu",
    supports=lambda match: _generator_of(match).runs_on(match.target.isa),
    attrs=None,
    epilogue=True,
    isa_for=lambda match: _generator_of(match).isa_on(match.target.isa),
)
def _run_its_generator(match: Match, selection: Any) -> Any:
    return _generator_of(match).launches(match, selection)


@overload
def custom_op(
    shape: Function,
    function: Function,
    /,
    *,
    name: str | None = None,
    rows: Rows = False,
    flops: int = 50,
    isa: str | Sequence[str] | None = None,
    lowering: bool = False,
    gradient: Function | None = None,
) -> Function: ...
@overload
def custom_op(
    shape: Function,
    /,
    *,
    name: str | None = None,
    rows: Rows = False,
    flops: int = 50,
    isa: str | Sequence[str] | None = None,
    lowering: bool = False,
    gradient: Function | None = None,
) -> Callable[[Function], Function]: ...
def custom_op(
    shape: Function,
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    rows: Rows = False,
    flops: int = 50,
    isa: str | Sequence[str] | None = None,
    lowering: bool = False,
    gradient: Function | None = None,
) -> Function:
    """Defines an op, and returns the function that applies it to tensors; also a decorator.

    `shape(*inputs, **attributes)` gives the output as a `(shape, dtype)` pair or as a tensor to be like, or a
    list of those. `function(*inputs, *outputs, **attributes)` fills in the outputs, and is compiled by numba. Its
    keyword-only parameters are the op's attributes.

    With `rows=True`, it is called for each row along the last axis, on several threads. `rows=(1, 2)` gives each
    call the last axis of the first input and the last two of the second. `flops` is the rough work per element,
    from which the op's cost is estimated.

    With `isa`, the function is a generator of vector code instead, as in `register_kernel`. With `lowering=True`, it
    is `function(out, *inputs, **attributes)` and returns an expression for the element at `out.index`, so that the op
    runs and fuses on every device.

    `gradient(g, y, *inputs, **attributes)` builds each input's gradient, from the gradient `g` of the output `y`.

    The nodes' op is `name`, by default the function's. It may be a name that another op has.
    """
    if not callable(shape):
        raise ArgumentError(f"custom_op: the shape rule must be a function, not {shape!r}")
    require_type("custom_op", "gradient", gradient, Callable | None, "a function")
    require_type("custom_op", "name", name, str | None, "a string")
    if not isinstance(flops, int) or not 0 <= flops <= 10**7:
        raise ArgumentError(f"custom_op: flops must be an integer from 0 to 10,000,000, not {flops!r}")

    def define(python: Function) -> Function:
        if isinstance(python, Tensor):
            raise ArgumentError("custom_op: it needs a shape rule before the function, as in @custom_op(lambda x: x)")
        callee = function_of("custom_op", python, rows, isa, as_flag("custom_op", "lowering", lowering), flops)
        return custom.define(name or callee.name, shape, callee, gradient).build

    return define if function is None else define(function)
