"""The kernel registry: for each node, the first supported entry in priority order wins."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ggjit.discovery import Registration
from ggjit.graph.dims import same
from ggjit.graph.op import CustomName
from ggjit.graph.patterns import AnyCustomOp, ChainPattern, Pattern, Uses
from ggjit.graph.tensor import Tensor
from ggjit.loops.assemble import Group
from ggjit.loops.fuse import Limits

Generator = TypeVar("Generator", bound=Callable[..., Any])

GENERATING_BACKENDS = ("cpu", "cuda", "webgpu")
"""The backends whose kernels are generators of code. Any other backend gets its kernels as they were registered."""


@dataclass(frozen=True)
class Support:
    """A yes or a no, with its reason."""

    _holds: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return self._holds


class Misfit(Support):
    """A no that is likely a mistake: a user's function asks for the node, but cannot be called with its arrays."""

    @classmethod
    def because(cls, reason: str) -> Misfit:
        return cls(False, reason)


YES = Support(True)


def no(reason: str) -> Support:
    return Support(False, reason)


@dataclass(frozen=True)
class Match:
    """The nodes that a kernel is asked to compute, in order, and the hardware that it is for."""

    nodes: tuple[Tensor, ...]
    target: Any
    group: Group | None = None
    """Those of the nodes that come as a loop: a tuned kernel's epilogue, or all of them for a loop kernel."""

    @property
    def root(self) -> Tensor:
        return self.nodes[-1]

    @property
    def sources(self) -> Sequence[Tensor]:
        """The other nodes, which the kernel must know how to compute."""
        return [node for node in self.nodes if node not in self.group] if self.group else self.nodes


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    backend: str
    priority: int
    pattern: Pattern
    generate: Callable[..., Any]
    requires: Callable[[Any], Support | bool]
    supports: Callable[[Match], Support | bool]
    attrs: Collection[str] | None
    """The optional attributes that it understands; None for all."""
    function: Callable[..., Any] | None = None
    """What the user registered. A built-in kernel has none."""
    claims: Callable[[Tensor], bool] | None = None
    """Whether the kernel may want a node, which rewrites must then leave as it is."""
    prologue: bool = False
    """Whether it may take over the loop that makes its first operand."""
    epilogue: bool = False
    """Whether it can apply elementwise nodes to its result."""
    pairs: Callable[[Tensor, Tensor], bool] = lambda first, second: False
    """Whether it can compute two nodes at once, for one epilogue."""
    limits: Callable[[Any], Limits] | None = None
    """Set for a kernel that runs any loop: it gives a target's limits."""
    isa_for: Callable[[Match], Any] | None = None
    """Set for a user's generator: it gives the ISA that the code is for, which may be older than the target's."""
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def is_builtin(self) -> bool:
        return self.function is None

    @property
    def rank(self) -> tuple[int, int]:
        """The lowest is the best."""
        return -self.priority, self.serial

    def check(self, match: Match) -> Support:
        if not (verdict := self.requires(match.target)):
            return no(getattr(verdict, "reason", "the hardware lacks what it needs"))
        for node in match.sources:
            for name, default in node.definition.defaults.items():
                if self.attrs is not None and name not in self.attrs and not same(node.attrs[name], default):
                    return no(f"it does not understand {name}={node.attrs[name]!r}")
        if not (verdict := self.supports(match)):
            return verdict if isinstance(verdict, Support) else no("its predicate refuses the node")
        return YES


_kernels: dict[tuple[str, str], tuple[Kernel, ...]] = {}  # by backend and root op, best first
_claims: list[Callable[[Tensor], bool]] = []


def _ranked(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    return tuple(sorted(kernels, key=lambda kernel: kernel.rank))


def _kernels_for(op: str, backend: str) -> tuple[Kernel, ...]:
    own = _kernels.get((backend, op), ())
    return _ranked((*own, *_kernels.get((backend, AnyCustomOp.ROOT), ()))) if isinstance(op, CustomName) else own


def add_kernel(kernel: Kernel) -> Registration:
    keys = [(kernel.backend, op) for op in kernel.pattern.roots]
    for key in keys:
        _kernels[key] = _ranked((*_kernels.get(key, ()), kernel))
    if kernel.claims:
        _claims.append(kernel.claims)

    def undo() -> None:
        if kernel.claims:
            _claims.remove(kernel.claims)
        for key in keys:
            _kernels[key] = tuple(other for other in _kernels[key] if other is not kernel)
            if not _kernels[key]:
                del _kernels[key]  # which would keep a user's op alive

    return Registration(undo)


def is_claimed(node: Tensor) -> bool:
    """Whether folding or replacing the node could take it from a user's kernel."""
    return any(claims(node) for claims in _claims)


def has_users_kernel(op: str, backend: str) -> bool:
    return not all(kernel.is_builtin for kernel in _kernels.get((backend, op), ()))


def register_kernel(
    *patterns: str | Pattern,
    name: str,
    backend: str,
    priority: int = 0,
    requires: Callable[[Any], Support | bool] = lambda target: True,
    supports: Callable[[Match], Support | bool] = lambda match: True,
    attrs: Collection[str] | None = (),
    **fusion: Any,
) -> Callable[[Generator], Generator]:
    """Registers a built-in generator for some ops or patterns.

    `requires` checks the hardware and `supports` the nodes. `attrs` lists the optional attributes that the
    kernel understands. `fusion` sets the `Kernel`'s fields from `prologue` on.
    """

    def register(generate: Generator) -> Generator:
        for pattern in patterns:
            pattern = ChainPattern((pattern,)) if isinstance(pattern, str) else pattern
            add_kernel(Kernel(name, backend, priority, pattern, generate, requires, supports, attrs, **fusion))
        return generate

    return register


_ALONE = Uses(())


def candidates(
    root: Tensor, backend: str, target: Any, uses: Uses = _ALONE, below: Kernel | None = None
) -> Iterator[tuple[Kernel, Match, Support]]:
    """Each kernel whose pattern fits at `root`, best first. With no `uses`, nothing is fused."""
    for kernel in _kernels_for(root.op, backend):
        if (below is None or kernel.rank > below.rank) and (nodes := kernel.pattern.match(root, uses)):
            match = Match(nodes, target)
            yield kernel, match, kernel.check(match)


def best_kernel(node: Tensor, backend: str, target: Any) -> Kernel | None:
    return next((kernel for kernel, _, verdict in candidates(node, backend, target) if verdict), None)


def supports(node: Tensor, backend: str, target: Any) -> Support:
    """Whether any kernel computes this node, and if none does, why each refuses."""
    refusals = []
    for kernel, _, verdict in candidates(node, backend, target):
        if verdict:
            return YES
        refusals.append(f"{kernel.name}: {verdict.reason}")
    return no("; ".join(refusals) or f"no {backend} kernel is registered for {node.op}")
