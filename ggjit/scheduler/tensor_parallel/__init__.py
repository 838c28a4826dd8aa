"""Tensor parallelism: rewrites a graph so that several devices each compute a piece of its large nodes.

1. `cuts` goes forward, and finds the axis along which each node can be computed in pieces with no communication.
2. `division` goes backward. A node whose readers want pieces computes just those; the others choose the pieces.
3. `assembly` builds the new graph, whose nodes are pinned. From there on, it is scheduled like any other.

`links` holds all that they know of ops, and `shares` decides how much each device gets.
"""

from __future__ import annotations

from ggjit.graph.graph import ordered
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.devices import DeviceSet
from ggjit.scheduler.tensor_parallel.assembly import assemble
from ggjit.scheduler.tensor_parallel.cuts import Cuts
from ggjit.scheduler.tensor_parallel.division import divide
from ggjit.scheduler.tensor_parallel.shares import Shares


def split_tensors(roots: list[Tensor], outputs: int, devices: DeviceSet) -> list[Tensor]:
    """The first `outputs` roots are results. The others are last writes, and a divided state has one for each part."""
    if len(devices.peers) < 2:
        return roots
    nodes = ordered(roots)
    divisions = divide(nodes, roots[:outputs], Cuts(nodes, len(devices.peers)), Shares(devices.peers, nodes))
    return assemble(divisions, roots[:outputs], roots[outputs:], devices)
