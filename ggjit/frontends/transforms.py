"""`grad`, `vjp` and `vmap`: functions from functions, with JAX's meanings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, GraphError, ShapeError, as_flag, require_type
from ggjit.frontends import trees
from ggjit.frontends.arguments import is_array
from ggjit.frontends.captures import Captures
from ggjit.frontends.operands import applied, arranged_like, as_operand, beside, filled, is_building, leaves, tensors
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.numbers import is_same
from ggjit.frontends.traced.trace import current_trace
from ggjit.frontends.tracing import Function, recording
from ggjit.graph.dims import is_integer, same
from ggjit.graph.graph import ordered
from ggjit.graph.node import next_serial
from ggjit.graph.ops import identities
from ggjit.graph.ops.arranging import moveaxis
from ggjit.graph.ops.creation import ones_like
from ggjit.graph.ops.identities import identity
from ggjit.graph.ops.logic import where
from ggjit.graph.shapes import as_axis, require_same
from ggjit.graph.state import current_effects
from ggjit.graph.tensor import Tensor


def stop_gradient(x: Any, /) -> Any:
    """The same arrays or tensors, in the same containers, which gradients treat as constant."""

    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, Tensor | TracedArray) and not as_operand(leaf).dtype.is_quantized:
            return filled(leaf, [identities.stop_gradient(as_operand(leaf))])
        return leaf

    leaves("stop_gradient", x)
    return trees.mapped(x, stopped)


def _keeping_inputs(found: Sequence[Tensor], primals: Sequence[Tensor], start: int) -> Sequence[Tensor]:
    """A plan must take an input and its Dims even if the gradients, built since `start`, need none of its values."""
    if current_trace.get():
        return found
    read = {x for node in ordered(found, lambda x: x.node.serial < start) for x in node.inputs}
    return [
        where(True, g, identities.stop_gradient(x)) if x.op == "input" and x not in read else g
        for g, x in zip(found, primals, strict=True)
    ]


def _forward(op: str, f: Function, primals: Sequence[Any], has_aux: bool) -> tuple[Any, Function, Any]:
    """Calls `f`. Gives its value, the function that takes that value's gradients to the primals', and any aux."""
    from ggjit.graph.transforms.gradients import differentiating, gradients, has_gradient

    given = tensors(op, primals)
    if wrong := next((x.dtype for x in given if not has_gradient(x)), None):
        raise DTypeError(f"{op}: only float and complex arrays have gradients, but an argument holds {wrong} values")
    start = next_serial()
    variables, model, outer = [*map(identity, given)], trees.mapped(primals, lambda leaf: leaf), current_effects.get()
    with recording() as effects, differentiating(variables):  # a jitted function is then part of this graph
        value, aux = f(*filled(primals, variables)), None
    if outer:
        outer.writes += effects.writes
        outer.has_direct_access |= effects.has_direct_access
    if has_aux:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise ArgumentError(f"{op}: with has_aux=True, the function must return a pair (value, aux)")
        value, aux = value
    outputs, nesting = tensors(op, value), trees.mapped(value, lambda leaf: leaf)

    def pull_back(cotangent: Any) -> Any:
        found = arranged_like(op, "the function's value and its cotangent", nesting, cotangent)
        seeds = [beside(leaf, output.dtype) for leaf, output in zip(found, outputs, strict=True)]
        for seed, output in zip(seeds, outputs, strict=True):
            if not same(seed.shape, output.shape):
                raise ShapeError(f"{op}: a cotangent of shape {seed.shape} was given for a value of {output.shape}")
        return filled(model, map(identity, _keeping_inputs(gradients(outputs, seeds, variables), given, start)))

    return filled(value, map(identity, outputs)), pull_back, aux


def _value_and_grad(op: str, f: Function, argnums: Any, has_aux: bool, args: Sequence[Any], kwargs: Any) -> Any:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    positions = [number + len(args) * (number < 0) for number in numbers]
    if len({*positions} & {*range(len(args))}) < len(numbers):
        raise ArgumentError(f"{op}: argnums={argnums} must name different ones of the {len(args)} positional arguments")

    def of_chosen(*chosen: Any) -> Any:
        return f(*(dict(enumerate(args)) | dict(zip(positions, chosen, strict=True))).values(), **kwargs)

    value, pull_back, aux = _forward(op, of_chosen, tuple(args[position] for position in positions), has_aux)
    if not isinstance(value, Tensor | TracedArray) or value.shape:
        got = f"shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise ShapeError(f"{op}: the function must return one number, not {got}; sum it, or use vjp or has_aux=True")
    if (output := as_operand(value)).dtype.kind != "float":
        raise DTypeError(f"{op}: the function must return a real float, not {output.dtype}")
    found = pull_back(ones_like(output))
    found = found if isinstance(argnums, tuple) else found[0]
    if op == "grad":
        return (found, aux) if has_aux else found
    return (value, aux) if has_aux else value, found


def _differentiated(op: str, f: Function, argnums: int | Sequence[int], has_aux: bool) -> Function:
    require_type(op, "f", f, Callable, "a function")
    numbers, has_aux = tuple(argnums) if isinstance(argnums, tuple | list) else argnums, as_flag(op, "has_aux", has_aux)
    if not all(map(is_integer, numbers if isinstance(numbers, tuple) else [numbers])):
        raise ArgumentError(f"{op}: argnums must be an integer or a tuple of them, not {argnums!r}")
    return _wrapping(f, lambda *args, **kwargs: applied(_value_and_grad, op, f, numbers, has_aux, args, kwargs))


def _wrapping(f: Function, call: Function) -> Function:
    """`jit` finds what `f` captures through `__wrapped__`. A jitted function's `plan` is not handed on."""
    return functools.update_wrapper(call, f, updated=())


def grad(f: Function, /, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of `f`, which returns one number, for the arguments that `argnums` names.

    An argument may be nested tuples, lists, dicts and dataclasses, and its gradient nests alike. With `has_aux`, `f`
    returns `(value, aux)`, and the result is `(gradient, aux)`.
    """
    return _differentiated("grad", f, argnums, has_aux)


def value_and_grad(f: Function, /, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function gives `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""
    return _differentiated("value_and_grad", f, argnums, has_aux)


def vjp(f: Function, /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a cotangent of that value to the tuple of the primals' gradients.

    With `has_aux`, `f` returns `(value, aux)`, and `aux` is a third result.
    """
    require_type("vjp", "f", f, Callable, "a function")
    has_aux = as_flag("vjp", "has_aux", has_aux)
    if is_building(primals):
        return _forward("vjp", f, primals, has_aux)[: 2 + has_aux]
    value, aux = applied(_value, f, primals, has_aux)
    primals, captures = trees.mapped(primals, lambda x: np.array(x) if is_array(x) else x), Captures([f])
    numbers = captures.read_numbers()

    def pull_back(cotangent: Any) -> Any:
        """On plain arrays, each call computes `f` again."""
        if not (captures.are_unchanged() and all(map(is_same, numbers, captures.read_numbers()))):
            raise GraphError("vjp: something that the function captures has changed since; call vjp again")
        return applied(_pulled_back, f, primals, has_aux, cotangent)

    return (value, pull_back, aux)[: 2 + has_aux]


def _value(f: Function, primals: Sequence[Any], has_aux: bool) -> Any:
    value, _, aux = _forward("vjp", f, primals, has_aux)
    if (effects := current_effects.get()) and effects.writes:
        raise GraphError(
            "vjp: on plain arrays it calls the function twice, so that may write no state; use it under jit"
        )
    return value, aux


def _pulled_back(f: Function, primals: Sequence[Any], has_aux: bool, cotangent: Any) -> Any:
    return _forward("vjp", f, primals, has_aux)[1](cotangent)


def _axes(name: str, axes: Any, tree: Any) -> list[Any]:
    """An axis or None for each leaf of some containers. One of `axes` serves all that is nested in its place."""
    if axes is None or is_integer(axes):
        return [axes for _ in trees.leaves(tree)]
    own, items = trees.children(axes), trees.children(tree)
    if own is None or items is None or own.keys() != items.keys():
        raise ArgumentError(f"vmap: {name} must be an integer or None, or nest as the arrays do, unlike {axes!r}")
    return [axis for label, item in items.items() for axis in _axes(name, own[label], item)]


def _vmap(f: Function, in_axes: Any, out_axes: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    from ggjit.graph.transforms.batching import Mapped, mapped

    given = list(trees.leaves((args, kwargs)))
    axes = zip(given, _axes("in_axes", (in_axes, 0), (args, kwargs)), strict=True)
    chosen = {number: axis for number, (leaf, axis) in enumerate(axes) if leaf is not None and axis is not None}
    batch = tensors("vmap", [given[number] for number in chosen])
    if not batch:
        raise ArgumentError(f"vmap: in_axes={in_axes!r} gives no array an axis to map over")
    batch = [moveaxis(x, as_axis("vmap", axis, x.shape), 0) for x, axis in zip(batch, chosen.values(), strict=True)]
    size, returned = batch[0].shape[0], []
    for x in batch:
        require_same("vmap", "the arguments' mapped axes", "the sizes", size, x.shape[0])

    def of_one_example(*examples: Tensor) -> list[Tensor]:
        new = dict(enumerate(given)) | {n: filled(given[n], [x]) for n, x in zip(chosen, examples, strict=True)}
        remaining = iter(new.values())
        positional, named = trees.mapped((args, kwargs), lambda _: next(remaining))
        returned.append(f(*positional, **named))
        return tensors("vmap", returned)

    def placed(result: Mapped, axis: int | None) -> Tensor:
        if axis is None and result.is_batched:
            raise ArgumentError("vmap: out_axes has None for a result that differs from example to example")
        x = result.tensor if axis is None else result.whole(size)
        return identity(x if axis is None else moveaxis(x, 0, as_axis("vmap", axis, x.shape)))

    results = mapped(of_one_example, [Mapped(x, True) for x in batch], size)
    places = zip(trees.leaves(returned), _axes("out_axes", out_axes, returned[0]), strict=True)
    return filled(returned[0], map(placed, results, [axis for leaf, axis in places if leaf is not None]))


def vmap(f: Function, /, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """The function that applies `f` to each entry along an axis of its arguments, and stacks the results.

    `in_axes` is one axis, or a tuple with an entry for each positional argument, which may nest as that does. None
    means that all entries share the array. Keyword arguments are mapped along axis 0. `out_axes` is for the results.
    """
    require_type("vmap", "f", f, Callable, "a function")
    for name, axes in {"in_axes": in_axes, "out_axes": out_axes}.items():
        if not all(axis is None or is_integer(axis) for axis in trees.leaves(axes)):
            raise ArgumentError(f"vmap: {name} must hold integers and None, not {axes!r}")
    return _wrapping(f, lambda *args, **kwargs: applied(_vmap, f, in_axes, out_axes, args, kwargs))
