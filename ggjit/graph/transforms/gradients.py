"""Reverse-mode differentiation: goes from the last node to the first, and applies the rule in each op's definition.

As in JAX, a rule is the transpose of the op's derivative, with no complex conjugate.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress

from ggjit.errors import GraphError
from ggjit.graph.bodies import Body, TensorFunction, bodies_of
from ggjit.graph.building import build_like
from ggjit.graph.dims import same
from ggjit.graph.graph import ordered
from ggjit.graph.op import CustomName, piecewise_constant
from ggjit.graph.ops import control, reductions
from ggjit.graph.ops.complexes import real
from ggjit.graph.ops.creation import zeros_like
from ggjit.graph.ops.identities import as_read, identity
from ggjit.graph.ops.logarithms import widened
from ggjit.graph.ops.views import broadcast_to, reshape
from ggjit.graph.shapes import broadcast
from ggjit.graph.tensor import Tensor
from ggjit.graph.values import current_value_check

Gradients = Sequence[Tensor | None]
"""None stands for zero."""


def has_gradient(x: Tensor) -> bool:
    return x.dtype.kind in ("float", "complex")


def _dependents(outputs: Sequence[Tensor], variables: Sequence[Tensor]) -> dict[Tensor, None]:
    """The variables, and in order the tensors through which their gradients flow to the outputs."""
    active, start = dict.fromkeys(variables), min((x.node.serial for x in variables), default=0)
    for node in ordered(outputs, lambda x: x.node.serial < start) if variables else ():
        is_smooth = has_gradient(node) and node.definition.gradient is not piecewise_constant
        if is_smooth and any(x in active for x in node.inputs):
            active[node] = None
    return active


@contextmanager
def differentiating(variables: Sequence[Tensor]) -> Iterator[None]:
    """For the call of a user's function, in which values that leave the graph would silently lose their gradient."""
    outer = current_value_check.get()

    def check(tensor: Tensor) -> None:
        if tensor in _dependents([tensor], variables):
            raise GraphError(
                f"<{tensor.label}> is being differentiated, so it cannot become a number or a NumPy array; "
                "use ggjit's functions on it, or pass it through stop_gradient first"
            )
        if outer:
            outer(tensor)

    token = current_value_check.set(check)
    try:
        yield
    finally:
        current_value_check.reset(token)


def gradients(outputs: Sequence[Tensor], given: Gradients, variables: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of each variable, given those of some outputs. No variable may depend on another."""
    active, totals, ends = _dependents(outputs, variables), dict[Tensor, Tensor](), set(variables)

    def add(tensors: Iterable[Tensor], found: Gradients) -> None:
        for x, g in zip(tensors, found, strict=True):
            if g is not None and x in active:
                totals[x] = totals[x] + _fitted(g, x) if x in totals else _fitted(g, x)

    def sweep() -> None:
        add(outputs, given)
        for node in reversed(active):
            if node in totals and node not in ends:
                build_like(node, "gradient")
                own = [totals.pop(result, None) for result in node.results]
                add(node.inputs, _of_inputs(node.first, own, [x in active for x in node.inputs]))

    contextvars.copy_context().run(sweep)
    return [totals[x] if x in totals else zeros_like(x) for x in variables]


def _fitted(g: Tensor, x: Tensor) -> Tensor:
    """Undoes the broadcasting and the promotion of an operand."""
    g = broadcast_to(g if x.dtype.kind == "complex" else real(g), broadcast("gradient", g.shape, x.shape))
    shape = (1,) * (g.ndim - x.ndim) + x.shape
    if axes := [axis for axis in range(g.ndim) if not same(g.shape[axis], shape[axis])]:
        g = reductions.sum(g, axes)
    return reshape(g, x.shape).astype(x.dtype)


def _of_inputs(node: Tensor, own: Gradients, wanted: Sequence[bool]) -> Gradients:
    """`own` has the gradients of the node's results. Those of inputs that are not `wanted` may be left out."""
    definition, inputs = node.definition, [*map(as_read, node.inputs)]
    if definition.has_bodies:
        return _CONTROL_RULES[node.op](node, inputs, own, wanted)
    if definition.gradient:
        own = own if node.is_view else [g if g is None else widened(g) for g in own]
        g, y = (each if node.result_count > 1 else each[0] for each in (tuple(own), tuple(map(as_read, node.results))))
        found = definition.gradient(g, y, *inputs, **node.attrs)
        return [found] if found is None or isinstance(found, Tensor) else found
    if decompose := definition.decompose:

        def decomposed(*operands: Tensor) -> Sequence[Tensor]:
            built = decompose(*operands, **node.attrs)
            return [built] if isinstance(built, Tensor) else built

        return _scattered(_pulled_back(decomposed, inputs, own, wanted), wanted)
    hint = "; give custom_op a gradient=, or put stop_gradient round its inputs" * isinstance(node.op, CustomName)
    raise GraphError(f"the op {node.op} has no gradient, which {node} needs{hint}")


def _pulled_back(
    function: TensorFunction, arguments: Sequence[Tensor], given: Gradients, wanted: Sequence[bool]
) -> list[Tensor]:
    """Calls a function, and gives the gradients of the arguments that are wanted."""
    arguments = [identity(x) if is_wanted else x for x, is_wanted in zip(arguments, wanted, strict=True)]
    return gradients(function(*arguments), given, [*compress(arguments, wanted)])


def _scattered(found: Iterable[Tensor], places: Iterable[bool]) -> list[Tensor | None]:
    remaining = iter(found)
    return [next(remaining) if is_taken else None for is_taken in places]


def _of_cond(node: Tensor, inputs: Sequence[Tensor], own: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The branch that was taken is computed again."""
    branches = [partial(body.inlined, node.attrs["sizes"]) for body in bodies_of(node).values()]
    marks = [*map(any, zip(*(_marks(body, wanted[1:], own, 0) for body in bodies_of(node).values()), strict=True))]
    results = control.cond(inputs[0], lambda: [_pulled_back(each, inputs[1:], own, marks) for each in branches])
    return [None, *_scattered(results, marks)]


def _of_while_loop(node: Tensor, inputs: Sequence[Tensor], own: Gradients, wanted: Sequence[bool]) -> Gradients:
    if not any(_marks(node.attrs["body"], wanted, own, len(own))):
        return [None] * len(inputs)
    raise GraphError(
        "while_loop has no gradient, as its turns have no bound for which memory could be planned; use scan, "
        "or put stop_gradient round what the loop reads"
    )


def _marks(body: Body, wanted: Sequence[bool], own: Gradients, carries: int) -> list[bool]:
    """Which of a body's parameters a gradient flows through, on its way from the results to a wanted input.

    Any other must get no gradient at all: one of zero would turn an infinite slope into NaN.
    """
    pairs = [*zip(body.parameters[:carries], body.results, strict=False)]
    active = _dependents(body.results, [*compress(body.parameters, wanted)])
    while more := [old for old, new in pairs if new in active and old not in active]:
        active = _dependents(body.results, [*(x for x in body.parameters if x in active), *more])
    ends, count = [*body.parameters[:carries], *body.results[carries:]], 0
    reached = {x for x, g in zip(ends, own, strict=True) if g is not None and x in active}
    while count < len(reached):
        count = len(reached)
        reached.update(new for old, new in pairs if old in reached and new in active)
        for node in filter(reached.__contains__, reversed(active)):
            reached.update(x for x in node.inputs if x in active)
    return [x in reached for x in body.parameters]


def _of_scan(node: Tensor, inputs: Sequence[Tensor], own: Gradients, wanted: Sequence[bool]) -> Gradients:
    """A scan in the other direction, which computes each turn again from the carry that the turn began with.

    It carries the gradients of the carry and the totals for captured tensors, and stacks those of the entries.
    """
    body, carries, end = node.attrs["body"], node.attrs["carries"], control.own_operands(node)
    marks, stacks = _marks(body, wanted, own, carries), [g is not None for g in own[carries:]]
    history = control.scan_stacking(node, node.inputs, body.parameters[:carries])[carries:]
    last = [zeros_like(x) if g is None else g for g, x in zip(own[:carries], inputs, strict=False)]
    carry = [*compress(last, marks), *(widened(zeros_like(x)) for x in compress(inputs[end:], marks[end:]))]
    of_carry, of_own = sum(marks[:carries]), sum(marks[:end])

    def turn(*arguments: Tensor) -> list[Tensor]:
        totals, entries = arguments[of_carry : len(carry)], arguments[len(carry) :]
        given = _scattered([*arguments[:of_carry], *entries[end:]], [*marks[:carries], *stacks])
        found = _pulled_back(partial(body.inlined, node.attrs["sizes"]), [*entries[:end], *inputs[end:]], given, marks)
        sums = [total + g for total, g in zip(totals, found[of_own:], strict=True)]
        return [*found[:of_carry], *sums, *found[of_carry:of_own]]

    xs = [*history, *inputs[carries:end], *(g for g in own[carries:] if g is not None)]
    results = control.scan(turn, carry, xs, node.attrs["length"], not node.attrs["reverse"])
    return _scattered([*results[:of_carry], *results[len(carry) :], *results[of_carry : len(carry)]], marks)


_CONTROL_RULES: dict[str, Callable[..., Gradients]] = {"cond": _of_cond, "while_loop": _of_while_loop, "scan": _of_scan}
