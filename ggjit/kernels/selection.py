"""Covers a run of nodes with kernels from the registry, and fuses into each what it can take.

Users' kernels choose first, then the tuned ones with their epilogues. What is left goes into loops.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ggjit.errors import DeviceError, warn
from ggjit.graph.graph import computed
from ggjit.graph.patterns import Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import Kernel, Match, Misfit, best_kernel, candidates, has_users_kernel, supports
from ggjit.loops.assemble import Group
from ggjit.loops.ends import Prologue, prologue_of
from ggjit.loops.fuse import Chain, Fusion, Readers, chains, is_short
from ggjit.loops.lowering import Signatures

Shared = TypeVar("Shared")


class Choice(NamedTuple):
    kernel: Kernel
    match: Match
    reason: str


class Selection:
    """Yields choices from the last node to the first.

    A generator that is run between choices may take a `prologue`, and `share` work with other generators.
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
        """`viewed` lists the nodes that are `kept` for no other reason than that others read views of them."""
        kept, viewed = list(kept), set(viewed)
        self._nodes = computed(nodes)
        self._backend, self._target, self._signatures = backend, target, Signatures()
        self._position = {node: position for position, node in enumerate(self._nodes)}
        """Where each node's step runs."""
        self._choices: dict[Tensor, Choice] = {}  # by their last nodes
        self._taken: set[Tensor] = set()
        self._shared: dict[Hashable, Any] = {}
        self._winners: dict[Tensor, Kernel | None] = {}
        self._uses = Uses(nodes, kept, lambda node: fuse and self._is_ours(node), viewed)
        self.readers = Readers(self._nodes, (x for x in kept if x not in viewed) if fuse else self._nodes)
        self._choose_users_kernels()
        self._choose_kernels()
        if fuse and self._choices:
            self._add_epilogues()
        self._make_loops(fuse)

    def winner(self, node: Tensor) -> Kernel | None:
        """The user's kernel that has the node, or else the kernel that it gets when it stands alone."""
        if node not in self._winners:
            self._winners[node] = best_kernel(node, self._backend, self._target)
        return self._winners[node]

    def _is_ours(self, node: Tensor) -> bool:
        kernel = self.winner(node)
        return kernel is not None and kernel.is_builtin and node not in self._taken

    def _choose(self, choice: Choice) -> None:
        self._choices[choice.match.root] = choice
        self._taken.update(choice.match.nodes)
        self._position.update(dict.fromkeys(choice.match.nodes, self._position[choice.match.root]))

    def _choose_users_kernels(self) -> None:
        """A user's kernel gets a node if it outranks the one that the node would get alone."""
        self._misfits: dict[Kernel, str] = {}
        for node in reversed(self._nodes):
            for choice in self._ranked(node) if has_users_kernel(node.op, self._backend) else ():
                if node in self._taken:
                    break
                if not choice.kernel.is_builtin:
                    self._winners.update(dict.fromkeys(choice.match.nodes, choice.kernel))
                    self._choose(choice)
                if choice.kernel is self.winner(node):
                    break
        used = {choice.kernel for choice in self._choices.values()}
        for kernel, fault in self._misfits.items():
            if kernel not in used:
                warn(f"the kernel {kernel.name} is not used for {fault}; if that is meant, say so in its supports=")

    def _choose_kernels(self) -> None:
        self._alone: dict[Tensor, Choice] = {}
        """The nodes that are left to loops."""
        for node in (node for node in reversed(self._nodes) if node not in self._taken):
            if (choice := next(self._ranked(node), None)) is None:
                reason = supports(node, self._backend, self._target).reason
                raise DeviceError(f"{self._backend} cannot compute {node}: {reason}")
            if len(choice.match.nodes) == 1:
                self._winners[node] = choice.kernel
            if choice.kernel.limits:
                self._alone[node] = choice
            else:
                self._choose(choice)

    def _add_epilogues(self) -> None:
        def is_member(node: Tensor) -> bool:
            if node not in self._alone or any(x.dtype.kind in ("quantized", "complex") for x in (node, *node.inputs)):
                return False
            return self._signatures[node].is_elementwise if node.definition.function else node.definition.elementwise

        for chain in chains(self._nodes, self.readers, is_member):
            if choice := self._with_epilogue(chain):
                for source in choice.match.sources:
                    self._choices.pop(source, None)
                self._choose(choice)

    def _with_epilogue(self, chain: Chain) -> Choice | None:
        """The chain as the epilogue of the last of its sources that takes one, and of a partner such as a gate's."""
        choices = (self._choices[x] for x in chain.sources if x in self._choices and x.result_count == 1)
        takers = [choice for choice in choices if choice.kernel.epilogue]
        if not takers or not is_short(chain.nodes, self._signatures):
            return None
        *others, (kernel, alone, reason) = takers
        partners = [x.match.root for x in others if x.kernel is kernel and kernel.pairs(x.match.root, alone.root)]
        group = Group(chain.nodes, chain.nodes[-1:], self._signatures)
        for sources in dict.fromkeys([(*partners[-1:], *alone.nodes), alone.nodes]):
            match = Match(tuple(sorted((*sources, *chain.nodes), key=self._position.__getitem__)), self._target, group)
            if kernel.check(match):
                return Choice(kernel, match, reason)
        return None

    def _make_loops(self, fuse: bool) -> None:
        nodes = [node for node in self._nodes if node in self._alone and node not in self._taken]
        groups = [Group([node], [node], self._signatures) for node in nodes if not fuse]
        if fuse and nodes and (limits := self._alone[nodes[0]].kernel.limits):
            feeding = {x.match.sources[0].inputs[0] for x in self._choices.values() if x.kernel.prologue}
            groups = Fusion(nodes, self.readers, limits(self._target), self._signatures).groups(self._position, feeding)
        for group in groups:
            kernel, _, reason = self._alone[group.main]
            self._choose(Choice(kernel, Match(group.nodes, self._target, group), reason))

    def prologue(
        self, x: Tensor, shares_it: Callable[[Tensor], bool], suits: Callable[[Prologue, Group], bool]
    ) -> tuple[Prologue, Group] | None:
        """Takes over the loop that makes `x`, if all that reads `x` shares one launch, and the loop suits that."""
        is_private = x not in self.readers.kept and x not in self.readers.viewed
        if x not in self._alone or x not in self._choices or not is_private:
            return None
        match = self._choices[x].match
        if match.sources or match.group is None or not all(map(shares_it, self.readers.of[x])):
            return None
        if (prologue := prologue_of(match.group)) is None or not suits(prologue, match.group):
            return None
        del self._choices[x]
        return prologue, match.group

    def share(self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        if key not in self._shared:
            self._shared[key] = make()
        made: Shared = self._shared[key]
        return made

    def __iter__(self) -> Iterator[Choice]:
        return (self._choices[node] for node in reversed(self._nodes) if node in self._choices)

    def _ranked(self, root: Tensor) -> Iterator[Choice]:
        """The kernels that apply, best first."""
        refusals: list[str] = []
        for kernel, match, verdict in candidates(root, self._backend, self._target, self._uses):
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
