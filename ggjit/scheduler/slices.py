"""Gives each slice of a constant a constant of its own, so that a device is sent only what it reads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from ggjit.buffers.host import HOST
from ggjit.buffers.parts import cut_out, part_layout
from ggjit.graph.building import with_inputs
from ggjit.graph.dims import upper
from ggjit.graph.graph import computed, ordered
from ggjit.graph.leaves import Constant
from ggjit.graph.rewrites import rewrite
from ggjit.graph.scopes import Pin
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.devices import DeviceSet


def with_slices_cut_out(roots: list[Tensor], devices: DeviceSet) -> list[Tensor]:
    """Slices stay views if the nodes under one pin read all of the constant too, or read more than it in slices."""
    if set(devices.owners) == {HOST}:  # every device reads constants in place
        return roots
    reads: dict[tuple[Tensor, Pin], dict[Tensor, None]] = defaultdict(dict)
    for node in computed(ordered(roots)):
        for x in node.inputs:
            if isinstance(x.base, Constant):
                reads[x.base, node.pin][x] = None
    worth = {(x, pin) for (whole, pin), views in reads.items() if _save_memory([*views], whole) for x in views}
    parts: dict[Tensor, Tensor] = {}

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if old.is_view or not (slices := {x for x in old.inputs if (x, old.pin) in worth}):
            return node
        parts.update({x: cut_out(x) for x in slices if x not in parts})
        return with_inputs(node, [parts[x] if x in slices else x for x in node.inputs], node.after)

    return rewrite(roots, rule) if worth else roots


def _save_memory(views: Sequence[Tensor], whole: Tensor) -> bool:
    found = [view.is_view and part_layout(view) for view in views]
    layouts = {each[0] for each in found if each}
    count = sum(math.prod(map(upper, layout.shape)) for layout in layouts)
    return all(found) and whole.dtype.nbytes(count) <= whole.max_bytes
