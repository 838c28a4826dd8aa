"""Computes a tensor when its values are asked for, and keeps recent values so that no work is done many times.

Small nodes are folded by their NumPy definitions, as a compile would fold them. Anything else goes through a plan.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator, Sequence

from ggjit import settings
from ggjit.errors import Error, GraphError
from ggjit.graph.arrays import allocating, decode, raw_bytes
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import evaluate_results, strided
from ggjit.graph.graph import Graph, computed, ordered
from ggjit.graph.leaves import Constant, Source
from ggjit.graph.scopes import on
from ggjit.graph.tensor import Tensor
from ggjit.graph.versions import latest, rebuilt
from ggjit.kernels.registry import is_claimed
from ggjit.locks import Lock
from ggjit.runtime.compiler import build_plan
from ggjit.scheduler.options import CompileOptions

_SMALL_BYTES = 1 << 16
_KEPT_BYTES = 1 << 28  # in all; one value may take half
_LEAST_BYTES = 1 << 12  # what a value counts as, which bounds their number

Memories = dict[Tensor, Array]
"""The bytes of some tensors that are not views."""


class OnDemand:
    """A kept value goes when its tensor does, or when newer ones need the room."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._kept: deque[tuple[weakref.ref[Tensor], int]] = deque()
        self._kept_bytes = 0

    def compute(self, tensor: Tensor) -> Array:
        tensor = latest(tensor)
        if not tensor.is_known:
            if needed := [node.attrs["name"] for node in ordered([tensor]) if node.op == "input"]:
                raise GraphError(f"{tensor} depends on the inputs {needed}; compile it, and give them to the plan")
            return _run([tensor])[0]
        nodes, memories = _missing(tensor)
        if _are_small(nodes):
            self._fold(nodes, memories)
        elif (values := self._compile(tensor, nodes, memories)) is not None:
            return values
        values = _read(tensor, memories)
        with allocating(f"<{tensor.label}>.numpy", values.nbytes):
            return values.copy()

    def preview(self, tensor: Tensor) -> Array | None:
        nodes, memories = _missing(tensor := latest(tensor))
        if not _are_small(nodes):
            return None
        try:
            self._fold(nodes, memories)
            return _read(tensor, memories)
        except Error:  # such as an index that is out of range
            return None

    def _fold(self, nodes: Sequence[Tensor], memories: Memories) -> None:
        for node in computed(nodes):
            results = evaluate_results(node, [_read(x, memories) for x in node.inputs], {})
            for result, values in zip(node.results, results, strict=True):
                memories[result] = self._keep(result, values)

    def _compile(self, tensor: Tensor, nodes: Sequence[Tensor], memories: Memories) -> Array | None:
        """Adds the tensor's base to `memories`, or returns the tensor's values if they are not worth keeping."""
        target = tensor.base if tensor.base.max_bytes <= _SMALL_BYTES and not tensor.base.is_leaf else tensor
        wanted = [*dict.fromkeys([target, *_computed_again(nodes, memories)])]
        with on(None):
            known = {x: _constant_like(x, memory) for x, memory in memories.items()}
        results = dict(zip(wanted, _run(rebuilt(wanted, nodes, known)), strict=True))
        for node in nodes:
            node.was_computed = True
        for result, values in results.items():
            if _can_be_kept(result):
                memories[result] = self._keep(result, values)
        return None if _can_be_kept(target) else results[target]

    def _keep(self, tensor: Tensor, values: Array) -> Array:
        tensor.kept = memory = raw_bytes(values)
        with self._lock:
            self._kept.append((weakref.ref(tensor), size := max(memory.size, _LEAST_BYTES)))
            self._kept_bytes += size
            while self._kept_bytes > _KEPT_BYTES and self._kept:
                reference, size = self._kept.popleft()
                self._kept_bytes -= size
                if (oldest := reference()) is not None:
                    oldest.kept = None
        return memory


def _missing(tensor: Tensor) -> tuple[list[Tensor], Memories]:
    """The nodes that a known tensor needs, in order, down to those whose values are at hand."""
    memories: Memories = {}

    def is_at_hand(node: Tensor) -> bool:
        memory = node.source.memory if isinstance(node, Constant) else node.kept
        if memory is not None:
            memories[node] = memory
        return memory is not None

    return ordered([tensor], is_at_hand), memories


def _are_small(nodes: Sequence[Tensor]) -> bool:
    """Whether the nodes are all cheap to fold, and nothing asks for them to run on a device."""
    if any(x.dtype.is_quantized for node in nodes for x in node.inputs):
        return False
    return all(
        node.pin is None
        and not (node.definition.function or node.definition.has_bodies)
        and all(x.max_bytes <= _SMALL_BYTES for x in (*node.results, *node.inputs))
        and not is_claimed(node)
        and settings.fold()
        for node in computed(nodes)
    )


def _computed_again(nodes: Sequence[Tensor], memories: Memories) -> Iterator[Tensor]:
    """The tensors that an earlier plan computed and dropped, and that new nodes read, such as a loop's variables."""
    for node in nodes:
        if not node.was_computed:
            bases = (x.base for x in node.inputs)
            yield from (x for x in bases if x.was_computed and x not in memories and _can_be_kept(x))


def _can_be_kept(tensor: Tensor) -> bool:
    return not tensor.is_view and tensor.max_bytes <= _KEPT_BYTES // 2


def _constant_like(tensor: Tensor, memory: Array) -> Tensor:
    if isinstance(tensor, Constant):
        return rebuilt([tensor], [tensor], {})[0]
    return Constant(Source(memory), tensor.shape, tensor.dtype)


def _read(tensor: Tensor, memories: Memories) -> Array:
    return strided(decode(memories[tensor.base], tensor.dtype), tensor.layout, {})


def _run(tensors: Sequence[Tensor]) -> tuple[Array, ...]:
    results: tuple[Array, ...] = build_plan(Graph(tensors), CompileOptions())()
    return results
