"""Applies an epilogue to the sums of a product or a convolution, and stores the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu import int64
from ggjit.kernels.gpu.loops.scope import ThreadScope
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.in_place import overwritable
from ggjit.kernels.registry import Match
from ggjit.loops.ends import Epilogue, epilogue_of


def epilogue_for(match: Match) -> tuple[Epilogue, list[Tensor], list[Tensor]]:
    """The epilogue, the tensors that it reads, and those whose memory the result may take."""
    epilogue, leaves = epilogue_of(match.sources, match.group)
    return epilogue, leaves, overwritable(match.root, leaves, [x for node in match.sources for x in node.inputs])


def finish(
    epilogue: Epilogue, out: View, leaves: Sequence[View], element: Callable[[View], View], sums: Sequence[Value]
) -> None:
    """Stores one result. `element` finds it in a view of the output's shape."""
    target, *others = (replace(element(x.broadcast_to(out.shape)), shape=(1,), strides=(1,)) for x in (out, *leaves))
    given = [*sums, *(int64.load(other, 0, 1)[0] for other in others)]
    int64.store(target, 0, [ThreadScope(out.k, {}).call(epilogue.value, given)])
