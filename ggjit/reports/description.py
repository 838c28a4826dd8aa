"""Describes a plan as plain data, for `explain`'s JSON and for pictures."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ggjit.backends.split import Copy, Split, Step
from ggjit.graph.tensor import Tensor

if TYPE_CHECKING:
    from ggjit.runtime.plan import Plan
    from ggjit.scheduler.variant import Variant

Record = dict[str, Any]


def describe(plan: Plan | Variant) -> Record:
    steps: list[Record] = []
    splits: list[Record] = []
    for number, split in enumerate(plan.splits):
        splits.append(_describe_split(split, first=len(steps)))
        steps.extend({**_describe_step(plan, step), "split": number} for step in split.steps)
    return {"sizes": dict(plan._sizes), "steps": steps, "splits": splits, "memory": plan.memory}


def describe_node(node: Tensor) -> Record:
    shape = tuple(size if isinstance(size, int) else str(size) for size in node.shape)
    return {"op": node.op, "name": node.name, "scope": node.scope, "shape": shape, "dtype": node.dtype.name}


def _describe_step(plan: Plan | Variant, step: Step) -> Record:
    return {
        "nodes": [describe_node(node) for node in step.nodes],
        "device": step.device.name,
        "kernel": step.kernel,
        "reason": step.reason,
        "estimate": step.estimate,
        "candidates": [asdict(candidate) for candidate in step.candidates],
        **_location(plan, step),
    }


def _location(plan: Plan | Variant, step: Step) -> Record:
    """Where a step's result lies."""
    result = step.nodes[-1]
    slot = plan._slot(result, step)
    if result._home.op == "state":
        role = "state"
    elif any(result._home in arena.block_of for arena in plan._memory.arenas.values()):
        role = "arena"
    else:
        role = "output"
    return {"buffer": f"{slot.buffer.type.name} {role}", "offset": slot.offset, "bytes": result.max_bytes}


def _describe_split(split: Split, first: int) -> Record:
    steps = list(range(first, first + len(split.steps)))
    return {"device": split.device.name, "steps": steps, "copies": [_describe_copy(c) for c in split.copies]}


def _describe_copy(copy: Copy) -> Record:
    route = {"source": copy.source, "target": copy.target}
    return {"tensor": describe_node(copy.tensor), **route, "bytes": copy.bytes, "estimate": copy.estimate}
