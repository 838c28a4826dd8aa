"""Divides a graph into stages, so that each size that depends on data is known before the nodes that have it.

The count behind such a size is one more result of the plan. Between two stages, the runtime reads the counts and
sets the Dims. So any device can compute a count, and backends see only ordinary Dims.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ggjit.caching import cached_property
from ggjit.graph.building import alias_of, with_inputs
from ggjit.graph.dims import DataDim, Dim, Sizes, data_dims_in, dims_in, evaluate, renamed
from ggjit.graph.graph import Graph, computed, ordered
from ggjit.graph.node import Node
from ggjit.graph.ops.views import copy
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.rewriting import RewrittenGraph, operands_of


class StagedDim(NamedTuple):
    original: DataDim
    dim: Dim
    """What stands for it in the plan. Sizes that are never needed together share one, and so their steps share code."""
    stage: int
    """The first stage that knows its value."""


@dataclass(frozen=True, eq=False)
class StagedGraph(RewrittenGraph):
    """The graph that is placed. Its nodes are in the order of their stages."""

    data_dims: Sequence[StagedDim] = ()
    counts: Sequence[Tensor] = ()
    """The scalar that gives each of `data_dims`."""
    stages: Mapping[Tensor, int] = field(default_factory=dict)
    """The stage of each node, if there are several."""

    @property
    def handed_over(self) -> list[Tensor]:
        """The tensors that end in arrays of the call: the outputs, and then the counts."""
        return [*self.results, *self.counts]

    @property
    def roots(self) -> list[Tensor]:
        return [*self.counts, *super().roots]

    @cached_property
    def input_dims(self) -> list[Dim]:
        return [dim for dim in self.original.dims if not isinstance(dim, DataDim)]

    @property
    def stage_count(self) -> int:
        return 1 + max((each.stage for each in self.data_dims), default=0)

    @property
    def bounds(self) -> Sizes:
        return self.with_counts({dim.name: dim.max for dim in self.input_dims})

    def with_counts(self, sizes: Sizes) -> Sizes:
        """The inputs' sizes, and the most that each data-dependent size can then be. Estimates assume these."""
        known, assumed = dict(sizes), dict(sizes)
        for original, dim, _ in self.data_dims:
            known[original.name] = most = min(evaluate(original.count.most, known), dim.max)
            assumed[dim.name] = max(most, assumed.get(dim.name, 0))
        return assumed

    def by_stage(self, runs: list[list[Tensor]]) -> list[list[Tensor]]:
        """Cuts runs of nodes where their stages change, and puts the pieces in the order of their stages."""
        if not self.data_dims:
            return runs
        stage = self.stages.__getitem__
        pieces = [list(piece) for run in runs for _, piece in itertools.groupby(sorted(run, key=stage), stage)]
        return sorted(pieces, key=lambda piece: stage(piece[0]))


def in_stages(graph: Graph, rewrite: Callable[[Graph], RewrittenGraph]) -> StagedGraph:
    """Has a graph rewritten together with its counts, and then orders it by stage."""
    if not (dims := data_dims_in(graph.dims)):
        return StagedGraph(**vars(rewrite(graph)))
    # Plain Dims come first. A rewrite's new node would otherwise wait for the user's count, and not for its copy.
    plain = {dim.name: Dim(dim.name, max=dim.max) for dim in dims}
    roots = [*_counts_in(graph, dims), *graph.results, *graph.updates]
    new, end = _with_dims(graph.nodes, plain), len(dims) + len(graph.results)
    wanted = [_sized_like_its_base(new[root], plain) for root in roots[:end]]
    rewritten = rewrite(Graph(wanted, updates=[new[root] for root in roots[end:]]))
    counts, outputs = rewritten.results[: len(dims)], rewritten.results[len(dims) :]
    nodes, count_of = list(rewritten.nodes), dict(zip(plain, counts, strict=True))
    used = {node: _names_in([node.node.types, *node.attrs.values()], plain) for node in nodes}

    stages: dict[Tensor, int] = {}
    for node in ordered(rewritten.roots):  # the counts lead, so each comes before all that need it
        known = (stages[count_of[name]] + 1 for name in used[node])
        stages[node] = max([0, *known, *(stages[x] for x in node.inputs + node.after)])
    _put_off(nodes, rewritten.roots, stages)
    nodes.sort(key=stages.__getitem__)

    firsts = {name: stages[count] + 1 for name, count in count_of.items()}
    shared = _shared_dims(dims, firsts, _last_uses(nodes, used, stages), {dim.name for dim in graph.dims})
    new = _with_dims(nodes, shared)
    return StagedGraph(
        graph,
        nodes := [new[node] for node in nodes],
        [new[result] for result in outputs],
        {state: new[last] for state, last in rewritten.last_versions.items()},
        {node: operands_of(node) for node in computed(nodes)},
        [StagedDim(dim, shared[dim.name], firsts[dim.name]) for dim in dims],
        [new[count] for count in counts],
        {new[node]: stage for node, stage in stages.items()},
    )


def _counts_in(graph: Graph, dims: Sequence[DataDim]) -> list[Tensor]:
    """The count of each Dim. A graph that was copied from another has copies of them."""
    nodes = {node.original: node for node in graph.nodes} | {node: node for node in graph.nodes}
    return [nodes[dim.count.tensor] for dim in dims]


def _names_in(values: Iterable[object], names: Container[str]) -> set[str]:
    return {dim.name for dim in dims_in(values) if dim.name in names}


def _sized_like_its_base(result: Tensor, names: Container[str]) -> Tensor:
    """An output's array is made before its base is computed, so its shape must be known by then."""
    return result if _names_in(result.shape, names) <= _names_in(result.base.shape, names) else copy(result)


def _put_off(nodes: Sequence[Tensor], roots: Sequence[Tensor], stages: dict[Tensor, int]) -> None:
    """Moves each node of the first stage to that of its first reader, into which it may then fuse."""
    due = {root.first: stages[root] for root in roots}
    for node in reversed(nodes):
        if not stages[node] and not node.is_leaf:
            stages[node] = due[node.first]
        for x in node.inputs + node.after:
            due[x.first] = min(stages[node], due.get(x.first, stages[node]))


def _last_uses(
    nodes: Sequence[Tensor], used: Mapping[Tensor, set[str]], stages: Mapping[Tensor, int]
) -> dict[str, int]:
    """By name, the last stage that needs a Dim, whether for a node's results or to find its operands."""
    reached: dict[Tensor, set[str]] = {}
    last = {}
    for node in nodes:
        reached[node] = used[node] | reached[node.inputs[0]] if node.is_view else used[node]
        last.update(dict.fromkeys(used[node].union(*(reached[x] for x in node.inputs)), stages[node]))
    return last


def _shared_dims(
    dims: Sequence[DataDim], firsts: Mapping[str, int], lasts: Mapping[str, int], taken: set[str]
) -> dict[str, Dim]:
    """Names the Dims by their places in this graph, so that its code is the same in every compile."""
    names: Iterator[str] = (name for number in itertools.count(1) if (name := f"count{number}") not in taken)
    busy_until: dict[int, dict[str, int]] = defaultdict(dict)  # by bound and name
    plain = {}
    for dim in sorted(dims, key=lambda dim: firsts[dim.name]):
        alike, first = busy_until[dim.max], firsts[dim.name]
        name = next((name for name, last in alike.items() if last < first), None) or next(names)
        alike[name], plain[dim.name] = lasts.get(dim.name, first), Dim(name, max=dim.max)
    return plain


def _with_dims(nodes: Sequence[Tensor], dims: Mapping[str, Dim]) -> dict[Tensor, Tensor]:
    """A copy of each node with some Dims replaced by name. No copy has a successor."""
    new: dict[Tensor, Tensor] = {}
    for old in (node for node in nodes if not node.number):
        inputs, after = (tuple(new[x] for x in each) for each in (old.inputs, old.after))
        if _names_in([old.node.types, *old.attrs.values()], dims):
            attrs = {name: renamed(value, dims) for name, value in old.attrs.items()}
            originals = tuple(result.original for result in old.results)
            node = Node(old.op, inputs, renamed(old.node.types, dims), attrs, old.scope, old.pin, after, originals)
            first = Tensor(node, 0, alias_of(node))
        else:
            first = old if old.is_leaf and old.successor is None else with_inputs(old, inputs, after)
        new.update(zip(old.results, first.results, strict=True))
    return new
