"""Sets the sizes that depend on data, between the stages of a call, and makes the outputs that have those sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ggjit.buffers.host import BorrowedBuffer
from ggjit.buffers.results import new_arrays
from ggjit.graph.dims import Sizes, data_dims_in, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.op import Guard
from ggjit.graph.tensor import Tensor
from ggjit.runtime.signature import InputSignature, check_guards
from ggjit.scheduler.stages import StagedDim, StagedGraph


@dataclass
class _Boundary:
    """What is done before one stage. Each position is that of an array of the call."""

    counts: list[tuple[int, StagedDim]] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    outputs: list[tuple[int, Tensor]] = field(default_factory=list)


class CountReader:
    def __init__(self, graph: StagedGraph, signature: InputSignature) -> None:
        self._boundaries = boundaries = [_Boundary() for _ in range(graph.stage_count)]
        for position, each in enumerate(graph.data_dims, len(signature.names) + len(graph.results)):
            boundaries[each.stage].counts.append((position, each))
        stages = {each.original.name: each.stage for each in graph.data_dims}
        for guard in signature.late_guards:
            boundaries[max(stages[dim.name] for dim in data_dims_in([guard.margin]))].guards.append(guard)
        for position, (own, result) in enumerate(zip(graph.original.results, graph.results, strict=True)):
            if data_dims_in(own.shape):
                boundaries[graph.stages[result.base]].outputs.append((len(signature.names) + position, result))

    def sizes(self, given: Sizes, arrays: list[Array], borrowers: Sequence[BorrowedBuffer]) -> Iterator[Sizes]:
        """Yields the sizes of each stage. All earlier stages must be finished when the next is asked for."""
        sizes, by_users_names = given, dict(given)
        for boundary in self._boundaries:
            sizes = dict(sizes)
            for position, (original, dim, _) in boundary.counts:
                if not 0 <= (value := arrays[position].item()) <= dim.max:
                    raise original.count.refusal(value)
                sizes[dim.name] = by_users_names[original.name] = value
            check_guards(boundary.guards, by_users_names)
            for position, result in boundary.outputs:
                [arrays[position]] = new_arrays([(resolve(result.shape, sizes), result.dtype.dtype)])
                borrowers[position].borrow(arrays[position])
            yield sizes
