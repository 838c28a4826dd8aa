"""How user code adds a kernel for an op that exists."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from ggjit.discovery import Registration, describe, is_plugin_starting
from ggjit.errors import ArgumentError, Error, as_flag, require_type
from ggjit.graph.dims import same
from ggjit.graph.functions import ArrayFunction, Rows
from ggjit.graph.lookup import OpLike, find_op
from ggjit.graph.patterns import ChainPattern, Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import GENERATING_BACKENDS, YES, Kernel, Match, Misfit, Support, add_kernel, no

Function = Callable[..., Any]


class KernelRegistration(Registration):
    """Undoes a registration. Calling it calls the function, whose place it takes under a decorator."""

    def __init__(self, function: Function, undo: Callable[[], None]) -> None:
        super().__init__(undo)
        self.function = function

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


@dataclass(frozen=True)
class _FirstOperandChain(ChainPattern):
    """Each op is read by the next alone, as its first operand, so a kernel knows what its arguments are."""

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        nodes = [root]
        for op in reversed(self.ops[:-1]):
            first, *others = nodes[-1].inputs or [None]
            if first is None or first.op != op or first in set(others):
                return None
            if not uses.is_private_to(first, {nodes[-1]}):
                return None
            nodes.append(first)
        return tuple(reversed(nodes))


def _ops(ops: OpLike | Sequence[OpLike], backend: str) -> tuple[str, ...]:
    given = ops if isinstance(ops, Sequence) and not isinstance(ops, str) else [ops]
    if not given:
        raise ArgumentError(f"register_kernel: expected an op's name or function, or a sequence of them, not {ops!r}")
    definitions = [find_op("register_kernel", each) for each in given]
    for op in definitions:
        if not (op.evaluate or op.function):
            raise ArgumentError(f"register_kernel: {op.name} is a leaf or a view, which no kernel computes")
        if backend == "cpu" and op.writes_state:
            raise ArgumentError(f"register_kernel: {op.name} writes to a state, which a function of arrays cannot")
    return tuple(op.name for op in definitions)


def function_of(
    what: str, python: Function, rows: Rows, isa: str | Sequence[str] | None, lowering: bool = False, flops: int = 50
) -> ArrayFunction:
    """A user's function, as the kind that the options ask for."""
    if (rows is not False) + (isa is not None) + lowering > 1:
        raise ArgumentError(f"{what}: rows is for numba, isa for a generator and lowering for a lowering; give one")
    if isa is not None:
        from ggjit.kernels.cpu.users.launches import VectorGenerator

        return VectorGenerator(what, python, isa, flops)
    if lowering:
        from ggjit.loops.custom import CustomLowering

        return CustomLowering(what, python, rows, flops)
    return ArrayFunction(what, python, rows, flops)


def _ask(what: str, check: Callable[[Any], Any] | None, subject: Any) -> Support:
    """A check that raises has failed, like a probe for a missing driver."""
    try:
        verdict = check is None or check(subject)
        return YES if verdict else no(getattr(verdict, "reason", "") or f"{what} said no")
    except Exception as error:
        return no(f"{what} raised {describe(error)}")


def _declares(attrs: Collection[str], match: Match) -> Support:
    """The registry checks the attributes whose defaults the op lists."""
    for node in match.nodes:
        for name in node.attrs:
            if not (name in attrs or name in node.definition.defaults or _is_at_default(node, name)):
                return no(f"it does not declare the attribute {name} of {node.op}")
    return YES


def _is_at_default(node: Tensor, attribute: str) -> bool:
    """Whether the op's function gives the attribute this value when it gets the same inputs and no options."""
    if node.definition.writes_state:  # building one would count as a write
        return False
    try:
        plain = node.definition.build(*node.inputs)
    except (TypeError, Error):  # it needs more than its inputs
        return False
    is_alike = getattr(plain, "op", None) == node.op and [*map(id, plain.inputs)] == [*map(id, node.inputs)]
    return is_alike and same(plain.attrs[attribute], node.attrs[attribute])


@overload
def register_kernel(
    ops: OpLike | Sequence[OpLike],
    function: Function,
    /,
    *,
    name: str | None = None,
    backend: str = "cpu",
    priority: int = 1000,
    requires: Callable[[Any], object] | None = None,
    supports: Callable[[Tensor], object] | None = None,
    attrs: Collection[str] = (),
    rows: Rows = False,
    isa: str | Sequence[str] | None = None,
    rounds: bool = False,
) -> KernelRegistration: ...
@overload
def register_kernel(
    ops: OpLike | Sequence[OpLike],
    /,
    *,
    name: str | None = None,
    backend: str = "cpu",
    priority: int = 1000,
    requires: Callable[[Any], object] | None = None,
    supports: Callable[[Tensor], object] | None = None,
    attrs: Collection[str] = (),
    rows: Rows = False,
    isa: str | Sequence[str] | None = None,
    rounds: bool = False,
) -> Callable[[Function], KernelRegistration]: ...
def register_kernel(
    ops: OpLike | Sequence[OpLike],
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    backend: str = "cpu",
    priority: int = 1000,
    requires: Callable[[Any], object] | None = None,
    supports: Callable[[Tensor], object] | None = None,
    attrs: Collection[str] = (),
    rows: Rows = False,
    isa: str | Sequence[str] | None = None,
    rounds: bool = False,
) -> KernelRegistration | Callable[[Function], KernelRegistration]:
    """Registers a kernel for an op, or for a chain of ops, in plans compiled from now on; also a decorator.

    An op is given by its name or by its function, such as `gg.relu`. A name that two ops have is an error.

    Of the kernels that apply, the highest `priority` wins; the built-in ones have 100 at most. A kernel applies
    if `requires(device)` and `supports(node)` hold, for the last node of a chain, and if each attribute that it
    does not declare, in `attrs` or as a keyword-only parameter, is at its default.

    For the backend "cpu", numba compiles `function(*inputs, *outputs, **attributes)`, and `rows` is as in
    `custom_op`. With `isa`, which is "all" or the names of some ISAs, `function(k, *inputs, *outputs, **attributes)` is
    a generator that emits vector code through `k`. A kernel that `rounds` activations is not for `precision="exact"`.

    Any other backend gets the function back from `find_kernels`, to use as it likes.
    """
    names = _ops(ops, backend)
    if not isinstance(backend, str):
        raise ArgumentError(f"register_kernel: backend must be a name such as 'cpu', not {backend!r}")
    if backend != "cpu" and backend in GENERATING_BACKENDS:
        raise ArgumentError(f"register_kernel: of the built-in backends only cpu runs users' kernels, not {backend}")
    require_type("register_kernel", "name", name, str | None, "a string")
    require_type("register_kernel", "attrs", attrs, Iterable, "the names of attributes")
    if not isinstance(priority, int):
        raise ArgumentError(f"register_kernel: priority must be an integer, not {priority!r}")
    for what, check in (("requires", requires), ("supports", supports)):
        if check is not None and not callable(check):
            raise ArgumentError(f"register_kernel: {what} must be a function, not {check!r}")
    as_flag("register_kernel", "rounds", rounds)
    for what, is_given in (("rows", rows is not False), ("isa", isa is not None), ("rounds", rounds)):
        if is_given and backend != "cpu":
            raise ArgumentError(f"register_kernel: {what} is for cpu kernels, and the backend is {backend!r}")

    def register(given: Function) -> KernelRegistration:
        python = given.function if isinstance(given, KernelRegistration) else given
        if not callable(python):
            raise ArgumentError(f"register_kernel: the kernel must be a function, not {python!r}")
        declared = {attrs} if isinstance(attrs, str) else set(attrs)
        generate = python
        callee: Any = None
        if backend == "cpu":
            from ggjit.kernels.cpu import calls

            callee = function_of("register_kernel", python, rows, isa)
            generate = callee.launches if isa else calls.caller(callee)
            declared.update(callee.attributes)

        refuse = no if is_plugin_starting() else Misfit.because  # a plug-in's users could not mend it

        def applies(match: Match) -> Support:
            match = Match(tuple(match.sources), match.target)  # without an epilogue
            verdict = _declares(declared, match) and _ask("supports", supports, match.root)
            if verdict and callee and not (fits := calls.can_call(callee, match)):
                return refuse(fits.reason)
            return verdict

        def claims(node: Tensor) -> bool:
            return node.op in names and (len(names) > 1 or bool(applies(Match((node,), None))))

        def has_hardware(target: Any) -> Support:
            if rounds and target.exact:
                return no('precision="exact" forbids rounding the activations')
            verdict = callee.runs_on(target.isa) if isa else YES
            return verdict and _ask("requires", requires, target.device if callee else target)

        label = str(name or getattr(python, "__name__", type(python).__name__))
        conditions = has_hardware, applies, declared
        kernel = Kernel(
            label,
            backend,
            priority,
            _FirstOperandChain(names),
            generate,
            *conditions,
            python,
            claims if callee else None,
            epilogue=bool(isa),
            isa_for=(lambda match: callee.isa_on(match.target.isa)) if isa else None,
        )
        added = add_kernel(kernel)

        def undo() -> None:
            added.undo()
            if isinstance(given, KernelRegistration):  # decorators were stacked
                given.undo()

        return KernelRegistration(python, undo)

    return register if function is None else register(function)
