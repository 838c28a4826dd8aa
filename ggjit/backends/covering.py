"""Covers a split's nodes with steps, for a backend whose registered kernels generate launches."""

from __future__ import annotations

from ggjit.backends.device import Device
from ggjit.backends.split import Step
from ggjit.kernels.selection import Selection
from ggjit.loops.listing import Listing


def cover(selection: Selection, device: Device) -> list[Step]:
    """Generates a step for each chosen kernel. A step's `work` is its list of launches."""
    chosen = [(choice, choice.kernel.generate(choice.match, selection)) for choice in selection]
    steps = []
    seen: set[object] = set()
    for (kernel, match, reason), wanted in reversed(chosen):
        launches = [launch for launch in wanted if launch not in seen]  # shared work is done by its first user
        seen.update(launches)
        written = dict.fromkeys(x.base for launch in launches for x in launch.writes)
        read = dict.fromkeys(x for launch in launches for x in launch.reads if x.base not in written)
        prologue = [node for launch in launches for node in launch.covers]
        in_loop = (match.group.nodes, match.group.stored) if match.group else ((), ())
        listing, overwrites = Listing(kernel.name, prologue, match.sources, *in_loop), launches[-1].overwrites
        nodes = (*prologue, *match.nodes[:-1], *match.root.results)
        step = Step(nodes, device, kernel.name, reason, (*read,), (*written,), overwrites, launches, loops=(listing,))
        step.written_together = (*launches[-1].writes,) if overwrites and len(launches[-1].writes) > 1 else ()
        steps.append(step)
    return steps
