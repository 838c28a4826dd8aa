"""Covers a run of nodes with kernels from the registry, fusing what their patterns allow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ggjit.errors import DeviceError, warn
from ggjit.graph.patterns import Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import Kernel, Match, Misfit, best_kernel, candidates, has_users_kernel, supports

Shared = TypeVar("Shared")


class Choice(NamedTuple):
    kernel: Kernel
    match: Match
    reason: str


class Selection:
    """Yields choices from the last node to the first, so that each consumer can swallow its producers.

    A generator that is run between choices may `take` more nodes, and `share` work with other generators.
    """

    def __init__(
        self,
        nodes: Sequence[Tensor],
        kept: Iterable[Tensor],
        backend: str,
        target: Any,
        fuse: bool = True,
        viewed: Iterable[Tensor] = (),
    ) -> None:
        self._nodes, self._backend, self._target = nodes, backend, target
        self._taken: set[Tensor] = set()
        self._shared: dict[Hashable, Any] = {}
        self._winners: dict[Tensor, Kernel | None] = {}
        self.uses = Uses(nodes, kept, lambda node: fuse and self._is_ours(node), viewed)
        self._users_choices: dict[Tensor, Choice] = {}
        self._misfits: dict[Kernel, str] = {}
        for node in reversed(nodes):  # users' kernels go first, so that no built-in one swallows their nodes
            if has_users_kernel(node.op, backend) and node not in self._taken:
                self._offer_to_users(node)
        used = {choice.kernel for choice in self._users_choices.values()}
        for kernel, fault in self._misfits.items():
            if kernel not in used:
                warn(f"the kernel {kernel.name} is not used for {fault}; if that is meant, say so in its supports=")

    def winner(self, node: Tensor) -> Kernel | None:
        """The user's kernel that has the node, or else the kernel that it gets when it stands alone."""
        if node not in self._winners:
            self._winners[node] = best_kernel(node, self._backend, self._target)
        return self._winners[node]

    def _is_ours(self, node: Tensor) -> bool:
        kernel = self.winner(node)
        return kernel is not None and kernel.is_builtin and node not in self._taken

    def _offer_to_users(self, root: Tensor) -> None:
        """A user's kernel gets the node if it outranks the one that the node would get alone."""
        for choice in self._choices(root):
            if not choice.kernel.is_builtin:
                self._users_choices[root] = choice
                self._winners.update(dict.fromkeys(choice.match.nodes, choice.kernel))
                self.take(choice.match.nodes)
            if choice.kernel is self.winner(root):
                return

    def take(self, nodes: Iterable[Tensor]) -> None:
        self._taken.update(nodes)

    def share(self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        if key not in self._shared:
            self._shared[key] = make()
        made: Shared = self._shared[key]
        return made

    def __iter__(self) -> Iterator[Choice]:
        for node in reversed(self._nodes):
            if node in self._users_choices:
                yield self._users_choices[node]
            elif not (node.is_leaf or node.is_view or node in self._taken):
                if (choice := next(self._choices(node), None)) is None:
                    reason = supports(node, self._backend, self._target).reason
                    raise DeviceError(f"{self._backend} cannot compute {node}: {reason}")
                self.take(choice.match.nodes)
                yield choice

    def _choices(self, root: Tensor) -> Iterator[Choice]:
        """The kernels that apply, best first."""
        refusals: list[str] = []
        for kernel, match, verdict in candidates(root, self._backend, self._target, self.uses):
            if verdict:
                losers = "".join(f"; not {each}" for each in (*refusals, *self._outranked(kernel, match)))
                reason = f"priority {kernel.priority}{losers}" if losers else "the only kernel that applies"
                yield Choice(kernel, match, reason)
            else:
                refusals.append(f"{kernel.name} ({verdict.reason})")
                if isinstance(verdict, Misfit):
                    self._misfits[kernel] = f"{root} ({verdict.reason})"

    def _outranked(self, chosen: Kernel, match: Match) -> Iterator[str]:
        """The lesser kernels that could compute the main node of a match."""
        main = next((node for node in match.nodes[:-1] if self.winner(node) is chosen), match.root)
        for kernel, _, verdict in candidates(main, self._backend, self._target, below=chosen):
            if verdict:
                tie = kernel.priority == chosen.priority
                yield f"{kernel.name} ({'registered later' if tie else f'priority {kernel.priority} is lower'})"
