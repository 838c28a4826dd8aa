"""Arranges a graph so that each update can take over the memory of its old tensor, and costs little if it cannot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from ggjit.graph.building import new_tensor, standing_for, with_inputs
from ggjit.graph.dims import key
from ggjit.graph.graph import computed, ordered
from ggjit.graph.ops.updates import as_inset, is_lasting, may_overlap
from ggjit.graph.rewrites import rewrite
from ggjit.graph.tensor import Tensor


def arranged(roots: Sequence[Tensor], donated: Container[str] = ()) -> tuple[list[Tensor], list[Tensor]]:
    """The new roots, and all their nodes in the order to compute them in.

    Whatever reads an old tensor comes before its update. If it needs the update too, it reads a copy of its part of
    the old tensor. A large update that must copy all the same becomes an `inset`, which makes one pass and not two.
    `donated` names the inputs that may be overwritten.
    """
    nodes = ordered(roots)
    if not any(node.definition.updates for node in nodes):
        return list(roots), nodes
    nodes = _readers_first(nodes)
    position = {node: number for number, node in enumerate(nodes)}
    update_of = {node.inputs[0].base: node for node in reversed(nodes) if node.definition.updates}
    borrowed = {x for x in update_of if is_lasting(x) or (x.op == "input" and x.attrs["name"] not in donated)}
    results, alive, small = {root.base for root in roots}, set(), set()
    for node in computed(nodes):
        for x in node.inputs:
            if x.base in update_of and x.base not in borrowed and position[node] > position[update_of[x.base]]:
                if 2 * x.max_bytes <= x.base.max_bytes and not (node.definition.updates and x is node.inputs[0]):
                    small.add((node, x))
                else:
                    alive.add(x.base)

    def must_copy(update: Tensor) -> bool:
        old = update.inputs[0].base
        is_needed = old in borrowed or old in alive or old in results
        return is_needed or old.op in ("full", "copy") or _reads_around(update, position)

    snapshots: dict[Tensor, Tensor] = {}

    def rule(old: Tensor, node: Tensor) -> Tensor:
        inputs = list(node.inputs)
        for number, x in enumerate(old.inputs):
            if (old, x) in small and x.base not in alive:
                inputs[number] = snapshots.setdefault(x, new_tensor("copy", [inputs[number]], x.shape, x.dtype))
        if any(a is not b for a, b in zip(inputs, node.inputs, strict=True)):
            node = with_inputs(node, inputs, node.after)
        if old.op == "update" and (inset := as_inset(node)) is not None and must_copy(old):
            return standing_for(inset, old)
        return node

    roots = rewrite(roots, rule)
    return roots, _readers_first(ordered(roots))


def _reads_around(update: Tensor, position: Mapping[Tensor, int]) -> bool:
    """Whether an update's value is an elementwise function of other elements than its own, as in a stencil."""
    old, window = update.inputs[0].base, update.attrs["window"]
    pending, seen = [update.inputs[1]], set()
    while pending:
        x = pending.pop()
        if x.base is old and key(x.layout) != key(window) and may_overlap(x.layout, window):
            return True
        if x.base not in seen and x.base.definition.elementwise and position[x.base] > position[old]:
            seen.add(x.base)
            pending += x.base.inputs
    return False


def _readers_first(nodes: Sequence[Tensor]) -> list[Tensor]:
    """The same nodes, with each update put off until the readers of its old tensor that can do without it have run."""
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in computed(nodes):
        for x in node.inputs:
            readers[x.base].append(node)
    done: dict[Tensor, None] = {}
    begun: set[Tensor] = set()
    waits_for: dict[Tensor, Tensor] = {}  # what a reader was last found to need, so that no search is repeated

    def earlier(node: Tensor) -> Iterator[tuple[Tensor, bool]]:
        """Each with whether it is only wished for."""
        yield from ((x.first, False) for x in node.inputs + node.after)
        if node.definition.updates and not is_lasting(node.inputs[0]):
            yield from ((reader, True) for reader in readers[node.inputs[0].base])

    for root in (node for node in nodes if node not in done):
        stack = [(root, False, earlier(root))]
        begun.add(root)
        while stack:
            node, is_wish = next((each for each in stack[-1][2] if each[0] not in done), (stack[-1][0], None))
            obstacle = node if node in begun else waits_for.get(node)
            if is_wish is None:
                begun.remove(stack.pop()[0])
                done.update(dict.fromkeys(node.results))
            elif obstacle is None or obstacle not in begun:
                begun.add(node)
                stack.append((node, is_wish, earlier(node)))
            else:
                while not is_wish:  # the latest wish is given up
                    node, is_wish, _ = stack.pop()
                    begun.remove(node)
                    waits_for[node] = obstacle
    return list(done)
