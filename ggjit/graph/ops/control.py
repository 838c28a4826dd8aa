"""Control flow: `cond`, `while_loop` and `scan`, on flat lists of tensors. Each is one node that holds its bodies.

A node's inputs are its own operands, and then whatever its bodies capture.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ggjit.errors import DTypeError, ShapeError
from ggjit.graph.bodies import Body, TensorFunction, bodies_of, closure_of
from ggjit.graph.building import new_tensors
from ggjit.graph.dims import Dim, Size, Sizes, renamed, resolve, same, upper
from ggjit.graph.dtypes import BOOL, Array, promote
from ggjit.graph.evaluation import evaluate_results, strided
from ggjit.graph.graph import computed
from ggjit.graph.node import TensorType
from ggjit.graph.op import BuildFunction, Guard, guards_of, op
from ggjit.graph.operands import plain
from ggjit.graph.scopes import on
from ggjit.graph.tensor import Tensor

USUAL_TURNS = 16
"""What estimates assume of a `while_loop`."""

RunBody: TypeAlias = Callable[[Body, Sequence[Array]], Sequence[Array]]
HOST_LOOPS: dict[str, Callable[..., Sequence[Array]]] = {}
"""For each op, `drive(run_body, arrays, live_sizes, **attrs)`: its meaning in Python, given a way to run a body."""


def turns(node: Tensor) -> Size:
    """Roughly how often a node runs a body."""
    count: Size = node.attrs["length"] if node.op == "scan" else USUAL_TURNS if node.op == "while_loop" else 1
    return count


def own_operands(node: Tensor) -> int:
    """How many of a node's inputs come before the captured ones."""
    if node.op == "scan":
        return int(node.attrs["carries"] + node.attrs["slices"])
    return node.result_count if node.op == "while_loop" else 1


def captured(node: Tensor) -> Sequence[Tensor]:
    return node.inputs[own_operands(node) :]


def _flops(node: Tensor) -> Size:
    totals = (
        renamed(sum(x.flops for x in computed(body.nodes)), body.renaming(node.attrs["sizes"]))
        for body in bodies_of(node).values()
    )
    most: Size = max(totals, key=upper)
    return turns(node) * most


def _guards(node: Tensor) -> Iterator[Guard]:
    for body in () if node.number else bodies_of(node).values():
        for guard in (guard for inner in body.nodes for guard in guards_of(inner)):
            yield guard._replace(margin=renamed(guard.margin, body.renaming(node.attrs["sizes"])))


def _interpreted(sizes: Sizes, body: Body, arrays: Sequence[Array]) -> list[Array]:
    values = {x: np.asarray(array, x.dtype.dtype, "C") for x, array in zip(body.parameters, arrays, strict=True)}
    for node in (node for node in body.nodes if not node.number):
        if node.is_view:
            values[node] = strided(values[node.base].reshape(-1), node.layout, sizes)
        else:
            results = evaluate_results(node, [values[x] for x in node.inputs], sizes)
            values.update(zip(node.results, results, strict=True))
    return [values[result] for result in body.results]


def _control(drive: Callable[..., Sequence[Array]]) -> Callable[[BuildFunction], BuildFunction]:
    def evaluate(*arrays: Array, sizes: Sequence[int], **attrs: Any) -> Any:
        body = next(value for value in attrs.values() if isinstance(value, Body))
        live = {dim.name: size for dim, size in zip(body.dims, sizes, strict=True)}
        results = drive(partial(_interpreted, live), arrays, live, **attrs)
        return results if len(results) > 1 else results[0]

    def define(build: BuildFunction) -> BuildFunction:
        HOST_LOOPS[build.__name__] = drive
        return op(evaluate=evaluate, flops=_flops, guards=_guards, has_bodies=True, takes_complex=True)(build)

    return define


def forms_of(tensors: Sequence[Tensor]) -> list[TensorType]:
    return [TensorType(x.shape, x.dtype) for x in tensors]


def _result_forms(body: Body, sizes: Sequence[Dim]) -> list[TensorType]:
    return [renamed(form, body.renaming(sizes)) for form in forms_of(body.results)]


def require_alike(name: str, what: str, forms: Sequence[TensorType], wanted: Sequence[TensorType]) -> None:
    if len(forms) != len(wanted):
        raise ShapeError(f"{name}: {what} have {len(wanted)} and {len(forms)} arrays")
    for number, ((shape, dtype), (other_shape, other_dtype)) in enumerate(zip(forms, wanted, strict=True)):
        if not same(shape, other_shape) or dtype is not other_dtype:
            raise (ShapeError if dtype is other_dtype else DTypeError)(
                f"{name}: {what} differ in array {number}, as {other_shape} {other_dtype} and {shape} {dtype}"
            )


def as_condition(name: str, x: Tensor) -> Tensor:
    if x.shape:
        raise ShapeError(f"{name}: the condition must be one value, not of shape {x.shape}; use any, all or where")
    return x.astype(BOOL)


def _node(name: str, inputs: Sequence[Tensor], forms: Sequence[TensorType], **attrs: Any) -> Sequence[Tensor]:
    """The pins of its bodies' nodes decide where it runs, so it has none of its own."""
    with on(None):
        return new_tensors(name, inputs, forms, **attrs) if forms else ()


def _branch(run: RunBody, arrays: Sequence[Array], live: Sizes, if_true: Body, if_false: Body) -> Sequence[Array]:
    return run(if_true if arrays[0] else if_false, arrays[1:])


@_control(_branch)
def cond(condition: Tensor, branches: Callable[[], Sequence[Sequence[Tensor]]]) -> Sequence[Tensor]:
    """`branches()` builds the results for a condition that holds, and those for one that does not."""
    (first, second), captured, sizes = closure_of("cond", branches, [])
    forms = _result_forms(first, sizes)
    require_alike("cond", "the results of the branches", _result_forms(second, sizes), forms)
    return _node(
        "cond", [as_condition("cond", condition), *captured], forms, if_true=first, if_false=second, sizes=sizes
    )


def _repeat(run: RunBody, arrays: Sequence[Array], live: Sizes, body: Body) -> Sequence[Array]:
    carry, captured = arrays[: len(body.results)], arrays[len(body.results) :]
    while carry[0]:
        carry = run(body, [*carry, *captured])
    return carry


@_control(_repeat)
def while_loop(turn: TensorFunction, carry: Sequence[Tensor]) -> Sequence[Tensor]:
    """Replaces the carry by `turn(*carry)` for as long as its first tensor is true."""
    carry = [as_condition("while_loop", carry[0]), *carry[1:]]
    (body,), captured, sizes = closure_of("while_loop", lambda *given: [turn(*given)], forms_of(carry))
    require_alike("while_loop", "the carry and the new carry", _result_forms(body, sizes), forms_of(carry))
    return _node("while_loop", [*carry, *captured], forms_of(carry), body=body, sizes=sizes)


def _sweep(
    run: RunBody,
    arrays: Sequence[Array],
    live: Sizes,
    body: Body,
    carries: int,
    slices: int,
    length: int,
    reverse: bool,
) -> Sequence[Array]:
    carry, xs, captured = arrays[:carries], arrays[carries : carries + slices], arrays[carries + slices :]
    ys = [np.empty((length, *resolve(y.shape, live)), y.dtype.dtype) for y in body.results[carries:]]
    for position in range(length)[:: -1 if reverse else 1]:
        results = run(body, [*carry, *(x[position] for x in xs), *captured])
        carry = results[:carries]
        for stacked, y in zip(ys, results[carries:], strict=True):
            stacked[position] = y
    return [*carry, *ys]


def _entries(xs: Sequence[Tensor], length: Size) -> list[TensorType]:
    for x in xs:
        if not x.shape or not same(x.shape[0], length):
            raise ShapeError(
                f"scan: the first axis of each of xs must have the length {length}, unlike shape {x.shape}"
            )
    return [TensorType(x.shape[1:], promote(x.dtype)) for x in xs]


def _scan_node(inputs: Sequence[Tensor], **attrs: Any) -> Sequence[Tensor]:
    forms, carries = _result_forms(attrs["body"], attrs["sizes"]), attrs["carries"]
    require_alike("scan", "the carry and the new carry", forms[:carries], forms_of(inputs[:carries]))
    forms[carries:] = [TensorType((attrs["length"], *shape), dtype) for shape, dtype in forms[carries:]]
    return _node("scan", inputs, forms, **attrs)


@_control(_sweep)
def scan(
    turn: TensorFunction, carry: Sequence[Tensor], xs: Sequence[Tensor], length: Size, reverse: bool = False
) -> Sequence[Tensor]:
    """`turn(*carry, *entries)` gives the next carry and then other results, which are stacked after the last carry."""
    carry, count = [*map(plain, carry)], len(carry)
    (body,), captured, sizes = closure_of(
        "scan", lambda *given: [turn(*given)], [*forms_of(carry), *_entries(xs, length)]
    )
    read = {*body.results, *(x for node in body.nodes for x in node.inputs + node.after)}
    used = [n for n, x in enumerate(body.parameters) if x in read or not count <= n < count + len(xs)]
    body, inputs = Body([body.parameters[n] for n in used], body.results, body.dims), [*carry, *xs, *captured]
    attrs: dict[str, Any] = {"carries": count, "slices": len(used) - count - len(captured), "length": length}
    return _scan_node([inputs[n] for n in used], body=body, **attrs, reverse=reverse, sizes=sizes)


def scan_stacking(node: Tensor, inputs: Sequence[Tensor], stacked: Sequence[Tensor]) -> Sequence[Tensor]:
    """The same scan, which stacks other tensors of its body."""
    body = node.attrs["body"]
    other = Body(body.parameters, [*body.results[: node.attrs["carries"]], *stacked], body.dims)
    return _scan_node(inputs, **{**node.attrs, "body": other})


class ScanMerger:
    """Makes one scan of those that differ only in what they stack, and stacks only what is read.

    A gradient needs every carry of a scan, and builds a second one for those.
    """

    def __init__(self, nodes: Sequence[Tensor], roots: Sequence[Tensor]) -> None:
        self._stacked: dict[object, dict[Tensor, None]] = {}
        self._made: dict[object, Sequence[Tensor]] = {}
        scans = [node for node in nodes if node.op == "scan"]
        read = {*roots, *(x for node in nodes for x in node.inputs + node.after)} if scans else set()
        for result in scans:
            stacked = self._stacked.setdefault(_family(result), {})
            if result.number >= result.attrs["carries"] and result in read:
                stacked[result.attrs["body"].results[result.number]] = None

    def merged(self, old: Tensor, node: Tensor) -> list[Tensor]:
        """The new results of a scan, given it as it was and on its new inputs."""
        family, carries = _family(old), old.attrs["carries"]
        if family not in self._made:
            self._made[family] = scan_stacking(node, node.inputs, [*self._stacked[family]])
        made = self._made[family]
        stacks = dict(zip(self._stacked[family], made[carries:], strict=True))
        pairs = zip(old.attrs["body"].results[carries:], node.results[carries:], strict=True)
        results = [*made[:carries], *(stacks.get(inner, unread) for inner, unread in pairs)]
        for new, result in zip(results, old.results, strict=True):
            new.name = new.name or result.name
        return results


def _family(node: Tensor) -> object:
    return tuple(map(id, (*node.attrs["body"].parameters, *node.inputs))) or id(node.node)
