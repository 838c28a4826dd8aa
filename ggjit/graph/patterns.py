"""Patterns find the group of nodes, ending at a root, that one kernel or one rewrite can replace."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ggjit.graph.tensor import Tensor


class Uses:
    """Who reads each of some ordered nodes, and so which of them a group may swallow."""

    def __init__(
        self,
        nodes: Sequence[Tensor],
        kept: Iterable[Tensor] = (),
        may_fuse: Callable[[Tensor], bool] = lambda _: True,
        viewed: Iterable[Tensor] = (),
    ) -> None:
        """`viewed` lists the nodes that are kept for no other reason than that others read views of them."""
        self.position = {node: position for position, node in enumerate(nodes)}
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.kept = {*kept, *(earlier for node in nodes for earlier in node.after)}
        self.kept.update(node for node in nodes if node.result_count > 1)
        self._may_fuse = may_fuse
        self._viewers: dict[Tensor, list[Tensor]] = {node: [] for node in viewed if node.result_count == 1}
        for node in nodes:
            if node.number:  # its node's first result is the reader
                continue
            for operand in node.inputs:
                self.users[operand].append(node)
            for operand in node.inputs + node.after if self._viewers else ():
                self._viewers.get(operand.base, []).append(node)

    def is_viewed_only_by(self, node: Tensor, reader: Tensor) -> bool:
        """Whether all that needs `node` is one reader of a view of it."""
        return set(self._viewers.get(node, ())) == {reader} and self._may_fuse(node)

    def is_private_to(self, node: Tensor, group: Collection[Tensor]) -> bool:
        """Whether nothing outside the group needs `node`, so that it need never reach memory."""
        return (
            node in self.position
            and node not in self.kept
            and not node.is_leaf
            and all(user in group for user in self.users[node])
            and self._may_fuse(node)
        )


class Pattern(Protocol):
    @property
    def roots(self) -> Collection[str]:
        """The ops at which a match can end."""

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        """The matched nodes in order, with `root` last."""


@dataclass(frozen=True)
class ChainPattern:
    """Ops in a row, each read by the next alone."""

    ops: tuple[str, ...]

    @property
    def roots(self) -> Collection[str]:
        return self.ops[-1:]

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        if root.op != self.ops[-1]:
            return None
        if len(self.ops) == 1:
            return (root,)
        for operand in root.inputs:
            if uses.is_private_to(operand, {root}) and (earlier := ChainPattern(self.ops[:-1]).match(operand, uses)):
                return (*earlier, root)
        return None


@dataclass(frozen=True)
class AnyCustomOp:
    """One node of any op that a user has defined by a function of one kind."""

    kind: str

    ROOT = "any custom op"
    roots = (ROOT,)

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        function = root.definition.function
        return (root,) if function and function.kind == self.kind else None
