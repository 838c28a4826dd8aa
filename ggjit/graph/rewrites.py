"""Device-neutral rewrites. Each builds new nodes: the user's graph is never changed."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ggjit import settings
from ggjit.graph.arrays import decode, raw_bytes
from ggjit.graph.building import build_like, standing_for, with_inputs
from ggjit.graph.convolutions import BatchNorms, without_pad
from ggjit.graph.dims import dims_in, key, product, same, upper
from ggjit.graph.evaluation import evaluate_results, strided
from ggjit.graph.graph import computed, ordered
from ggjit.graph.leaves import Constant, NoValues, Placeholder, Source
from ggjit.graph.op import OPS
from ggjit.graph.ops.arithmetic import minimum
from ggjit.graph.ops.complexes import from_parts, imag, real
from ggjit.graph.ops.control import ScanMerger
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.identities import IDENTITIES
from ggjit.graph.ops.indexing import concat, take
from ggjit.graph.ops.normalization import rms_norm
from ggjit.graph.ops.views import copy, reshape
from ggjit.graph.patterns import ChainPattern, Uses
from ggjit.graph.scopes import on
from ggjit.graph.state import Write
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import CONVOLUTIONS

_SMALL_BYTES = 1 << 16  # a constant this small may grow by folding
_UNCACHED_BYTES, _BLOCK = 1 << 21, 2048
_LARGE_SIDE = 384
_MERGED_BYTES = 64  # constants this small, mostly numbers, are merged with their equals


Replacement: TypeAlias = Tensor | Sequence[Tensor]
"""What takes a node's place: a tensor for each of its results, or the first result of another such node."""
RewriteRule: TypeAlias = Callable[[Tensor, Tensor], Replacement]


def rewrite(roots: Sequence[Tensor], rule: RewriteRule, given: Sequence[Tensor] = ()) -> list[Tensor]:
    """Rebuilds a graph from its leaves, or from `given`, up. Whatever no root needs is left behind.

    `rule(old, node)` is called once for each node, with its first result as it was and on its new inputs.
    """
    return _rewrite_nodes(ordered(roots, given), roots, rule, given)


def _rewrite_nodes(
    nodes: Sequence[Tensor], roots: Sequence[Tensor], rule: RewriteRule, given: Sequence[Tensor] = ()
) -> list[Tensor]:
    """Does the work of `rewrite`, for a caller that has put the nodes in order already."""
    new = {tensor: tensor for tensor in given}

    def rebuild() -> None:
        for old in nodes:
            if old.number:
                continue
            node = old
            for dependency in old.inputs + old.after:
                if new[dependency] is not dependency:
                    node = with_inputs(old, [new[x] for x in old.inputs], [new[x] for x in old.after])
                    break
            build_like(old)
            replacement = rule(old, node)
            if not isinstance(replacement, Tensor):
                new.update(zip(old.results, replacement, strict=True))
            elif old.result_count > 1:
                new.update(zip(old.results, replacement.results, strict=True))
            else:
                new[old] = replacement

    contextvars.copy_context().run(rebuild)
    return [new[root] for root in roots]


def simplify(roots: Sequence[Tensor], is_claimed: Callable[[Tensor], bool] = lambda node: False) -> list[Tensor]:
    """Folds constants, merges common subexpressions, and uses cheaper ops where there are some.

    A node that is pinned or claimed keeps its op, and is merged only with an equal one that has its pin.
    """

    def may_change(node: Tensor) -> bool:
        return node.pin is None and not is_claimed(node)

    nodes = ordered(roots)
    uses = Uses(nodes, kept=roots, may_fuse=may_change)
    batch_norms, scans = BatchNorms(uses, constant_values), ScanMerger(nodes, roots)
    seen: dict[object, Tensor] = {}

    def merged(node: Tensor) -> Tensor:
        pin = None if node.is_view or node.op == "input" else node.pin
        return seen.setdefault((_identity(node), pin), node)

    def rule(old: Tensor, node: Tensor) -> Replacement:
        if node.op == "scan":
            return scans.merged(old, node)
        if node.op in IDENTITIES:
            if node.inputs[0].layout.is_dense:  # views of a result count on its being dense
                return node.inputs[0]
            node = copy(node.inputs[0])
        if may_change(node):
            node = batch_norms.fold(old, _cheaper(old, node, uses))
            if _is_worth_folding(node):
                return [*map(merged, _folded(node))]
        return merged(node)

    return _rewrite_nodes(nodes, roots, rule)


def _identity(node: Tensor) -> object:
    if isinstance(node, Constant):
        is_small = node.max_bytes <= _MERGED_BYTES and not isinstance(node.source, NoValues)
        content = node.source.memory.tobytes() if is_small else node.source
        return node.dtype.name, node.shape, content
    if node.op == "state" or isinstance(node, Write):
        return id(node)
    attrs = repr(key(tuple(node.attrs.items()))) if node.attrs else ""  # as text, in which -0.0 and 0.0 differ
    return id(node.definition), tuple(map(id, node.inputs)), node.dtype.name, attrs


def constant_values(tensor: Tensor) -> np.ndarray | None:
    """The values of a constant, or of a view of one that involves no Dim."""
    if not isinstance(tensor.base, Constant) or isinstance(tensor.base.source, NoValues) or dims_in(tensor.layout):
        return None
    return strided(decode(tensor.base.source.memory, tensor.dtype), tensor.layout, {})


def _is_worth_folding(node: Tensor) -> bool:
    for operand in node.inputs:
        if not isinstance(operand.base, Constant):
            return False
    if node.is_leaf or node.is_view or node.definition.has_bodies or not settings.fold():
        return False
    tensors = (*node.results, *node.inputs)
    if dims_in((*node.attrs.values(), *(x.layout for x in tensors))):
        return False
    # Dequantising or broadcasting a large constant would trade memory for little.
    return max(x.max_bytes for x in tensors) <= max(_SMALL_BYTES, sum(x.base.max_bytes for x in node.inputs))


def _folded(node: Tensor) -> Iterator[Tensor]:
    """A constant for each result of a node whose inputs are constants."""
    inputs = [values for x in node.inputs if (values := constant_values(x)) is not None]
    if len(inputs) < len(node.inputs):
        yield from (standing_for(Placeholder(result.shape, result.dtype), result) for result in node.results)
        return
    for result, values in zip(node.results, evaluate_results(node, inputs, {}), strict=True):
        folded = Constant(Source(raw_bytes(values.copy())), result.shape, result.dtype)
        folded.name = result.name
        yield folded


def _is_long(x: Tensor) -> bool:
    return x.layout.is_dense and not dims_in(x.layout) and x.max_bytes >= _UNCACHED_BYTES


def _searched_by_blocks(node: Tensor) -> Tensor:
    """An `argmax` or `argmin` that reads its operand once: it finds the best block, and then the place in that."""
    x, search, extreme = reshape(node.inputs[0], -1), OPS[node.op].build, OPS[node.op.removeprefix("arg")].build
    count = upper(x.shape[0])
    blocks = reshape(x[: count - count % _BLOCK], (-1, _BLOCK))
    bests = concat([extreme(blocks, 1), extreme(x[-_BLOCK:], keepdims=True)])
    start = minimum(search(bests) * _BLOCK, count - _BLOCK)
    place: Tensor = reshape(start, [1] * node.ndim) + search(take(x, start + arange(_BLOCK)))
    return standing_for(place, node)


def _is_large_gram_matrix(node: Tensor) -> bool:
    x, other = node.inputs
    if x.ndim != 2 or other.ndim != 2 or x.base is not other.base or dims_in(x.layout) or x.dtype is not node.dtype:
        return False
    is_transpose = key(x.layout) == key((other if node.op == "linear" else other.mT).layout)
    return is_transpose and min(map(upper, x.shape)) >= _LARGE_SIDE and not isinstance(x.base, Constant)


def _by_symmetry(node: Tensor) -> Tensor:
    """`x @ x.T` with three quarters of the arithmetic: its lower left block is the transpose of its upper right one."""
    x = node.inputs[0]
    half = upper(x.shape[0]) // 32 * 16
    top = x[:half] @ x.mT
    return standing_for(concat([top, concat([top[:, half:].mT, x[half:] @ x[half:].mT], 1)]), node)


def _cheaper(old: Tensor, node: Tensor, uses: Uses) -> Tensor:
    if node.op in CONVOLUTIONS and node.inputs[0].op == "pad" and uses.is_private_to(old.inputs[0], {old}):
        return without_pad(node)
    if node.op == "pow" and not node.inputs[1].ndim and constant_values(node.inputs[1]) == 2:
        return node.inputs[0] * node.inputs[0]
    if node.op in ("argmax", "argmin") and same(product(node.shape), 1) and _is_long(node.inputs[0]):
        return _searched_by_blocks(node)
    if node.op in ("matmul", "linear") and _is_large_gram_matrix(node):
        return _by_symmetry(node)
    if old.op == "multiply" and (match := ChainPattern(("rms_norm", "multiply")).match(old, uses)):
        norm, weight = node.inputs if old.inputs[0] is match[0] else reversed(node.inputs)
        bare = norm.op == "rms_norm" and len(norm.inputs) == 1
        if bare and norm.dtype == "float32" and same(weight.shape, norm.shape[-1:]):  # a narrow one is rounded
            return rms_norm(norm.inputs[0], weight, norm.attrs["eps"])
    return node


def _complex_product(op: str, a: Tensor, b: Tensor) -> Tensor:
    (p, q), (r, s), product = (real(a), imag(a)), (real(b), imag(b)), OPS[op].build
    return from_parts(product(p, r) - product(q, s), product(p, s) + product(q, r))


def decomposition(node: Tensor) -> Callable[..., Tensor | Sequence[Tensor]] | None:
    """What builds a node's results from other ops, given its inputs and attributes."""
    if node.op in ("matmul", "linear") and node.dtype.kind == "complex":
        return partial(_complex_product, node.op)
    return node.definition.decompose


def decompose(roots: Sequence[Tensor], is_supported: Callable[[Tensor], bool]) -> list[Tensor]:
    """Replaces each unsupported node by its op's decomposition, if all of that is supported."""

    def rule(old: Tensor, node: Tensor) -> Replacement:
        build = decomposition(node)
        if build is None or is_supported(node):
            return node
        built = build(*node.inputs, **node.attrs)
        pairs = zip([built] if isinstance(built, Tensor) else built, node.results, strict=True)
        results = [new.astype(own.dtype) for new, own in pairs]
        results = [copy(x) if x.is_view else x for x in results]  # views of a result count on its being dense
        results = rewrite(results, rule, node.inputs)
        parts = computed(ordered(results, node.inputs))
        if not all(map(is_supported, parts)):
            return node
        is_new = set(parts).__contains__  # an input that is passed through keeps its labels
        return [standing_for(x, own) if is_new(x.first) else x for x, own in zip(results, node.results, strict=True)]

    return rewrite(roots, rule)


def protect_old_versions(roots: Sequence[Tensor]) -> list[Tensor]:
    """Makes each read of a state's version see that version, although the next write happens in place.

    A reader that comes first is put before the write for good. A later one reads a copy made before it.
    """
    nodes = ordered(roots)
    position = {node: index for index, node in enumerate(nodes)}
    write_of = {node.inputs[0]: node for node in nodes if node.definition.in_place}
    before: dict[Tensor, list[Tensor]] = {write: [] for write in write_of.values()}
    late = {
        operand.base
        for node in nodes
        for operand in node.inputs[isinstance(node, Write) :]
        if not node.is_view and operand.base in write_of and position[node] >= position[write_of[operand.base]]
    }
    snapshots: dict[Tensor, Tensor] = {}

    def rule(old: Tensor, node: Tensor) -> Tensor:
        inputs = list(node.inputs)
        for index, operand in enumerate(old.inputs):
            if isinstance(old, Write) and index == 0:
                continue
            inputs[index] = snapshots.get(operand, inputs[index])
        if any(a is not b for a, b in zip(inputs, node.inputs, strict=True)) or before.get(old):
            node = with_inputs(node, inputs, [*node.after, *before.get(old, ())])
        for operand in old.inputs[isinstance(old, Write) :]:
            if not old.is_view and operand.base in write_of and operand.base not in late:
                before[write_of[operand.base]].append(node)
        if old in late:
            with on(None):
                snapshots[old] = copy(node)
            before[write_of[old]].append(snapshots[old])
        return node

    return _rewrite_nodes(nodes, roots, rule) if write_of else list(roots)
