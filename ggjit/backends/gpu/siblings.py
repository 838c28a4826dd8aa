"""Puts steps that read the same activations, such as the products for Q, K and V, into one dispatch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ggjit.backends.split import Step
from ggjit.graph.dims import key
from ggjit.graph.leaves import Constant
from ggjit.kernels.gpu.launch import Launch, side_by_side
from ggjit.kernels.gpu.target import Target

_MOST = 4  # more would make a shader slow to compile, and keep many results alive at once


def _own(step: Step) -> list[Launch]:
    """The launches that may have siblings. They are the step's last."""
    return [launch for launch in step.work if launch.merge_key is not None]


def _family(step: Step) -> Hashable:
    own = _own(step)
    if not own or own != step.work[-len(own) :] or any(x.after or x.definition.writes_state for x in step.nodes):
        return None
    return step.kernel, *((launch.merge_key, launch.threads, key(launch.when), launch.reads[0]) for launch in own)


def _may_join(step: Step, siblings: Sequence[Step], target: Target) -> bool:
    """Whether it could run as early as the first sibling, within the device's bindings."""
    if len(siblings) == _MOST or _own(step) != step.work:
        return False
    for *others, launch in zip(*map(_own, (*siblings, step)), strict=True):
        windows = {window.tensor: window.size for each in (*others, launch) for window in each.windows}
        is_ready = all(isinstance(x.base, Constant) or x in set(others[0].reads) for x in launch.reads)
        if not is_ready or sum(map(target.bindings_for, windows.values())) > target.bindings:
            return False
    return True


def _merged(siblings: Sequence[Step]) -> Step:
    first, *others = siblings
    if not others:
        return first
    work = [*first.work[: -len(_own(first))], *map(side_by_side, zip(*map(_own, siblings), strict=True))]
    written = dict.fromkeys(x for step in siblings for x in step.outputs)
    read = dict.fromkeys(x for step in siblings for x in step.inputs if x.base not in written)
    nodes = tuple(node for step in siblings for node in step.nodes)
    loops = tuple(listing for step in siblings for listing in step.loops)
    return Step(nodes, first.device, first.kernel, first.reason, (*read,), (*written,), (), work, loops=loops)


def merge_siblings(steps: Sequence[Step], target: Target) -> list[Step]:
    """Decoding a token is many short dispatches, and the smaller products would leave most of a GPU idle."""
    groups: list[list[Step]] = []
    latest: dict[Hashable, list[Step]] = {}
    for step in steps:
        family = _family(step)
        if family is not None and family in latest and _may_join(step, latest[family], target):
            latest[family].append(step)
        else:
            latest[family] = [step]
            groups.append(latest[family])
    return [_merged(siblings) for siblings in groups]
