"""Describes a plan as plain data, for `explain`'s JSON and for pictures."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from ggjit.backends.split import Copy, Split, Step
from ggjit.graph.tensor import Tensor
from ggjit.reports.memory import Place, places_of
from ggjit.scheduler.memory import piece_size
from ggjit.scheduler.timeline import Interval
from ggjit.scheduler.variant import Variant

Record = dict[str, Any]


def describe(variant: Variant, memory: Mapping[str, int]) -> Record:
    firsts = itertools.accumulate((len(split.steps) for split in variant.splits), initial=0)
    return {
        "sizes": dict(variant.sizes),
        "steps": describe_steps(variant),
        "splits": [_describe_split(split, first) for split, first in zip(variant.splits, firsts, strict=False)],
        "memory": dict(memory),
        "places": [_describe_place(place) for place in places_of(variant, memory)],
        "makespan": variant.makespan,
        "timeline": describe_timeline(variant, variant.timeline),
    }


def describe_steps(variant: Variant) -> list[Record]:
    splits = enumerate(variant.splits)
    return [{**_describe_step(variant, step), "split": number} for number, split in splits for step in split.steps]


def describe_timeline(variant: Variant, timeline: Iterable[Interval]) -> list[Record]:
    numbers: dict[object, int] = {step: number for number, step in enumerate(variant.steps)}
    numbers |= {copy: number for number, copy in enumerate(copy for split in variant.splits for copy in split.copies)}
    return [
        {"lane": x.lane, "start": x.start, "end": x.end, "critical": x.critical}
        | {"step" if x.step else "copy": numbers[x.step or x.copy]}
        for x in timeline
    ]


def _describe_place(place: Place) -> Record:
    tenants = [{**tenant._asdict(), "tensor": describe_node(tenant.tensor)} for tenant in place.tenants]
    return {**place._asdict(), "tenants": tenants}


def describe_node(node: Tensor) -> Record:
    shape = tuple(size if isinstance(size, int) else str(size) for size in node.shape)
    record = {"op": node.op, "name": node.name, "scope": node.scope, "shape": shape, "dtype": node.dtype.name}
    return record if node.result_count == 1 else {**record, "result": node.number}


def _describe_step(variant: Variant, step: Step) -> Record:
    return {
        "nodes": [describe_node(node) for node in step.nodes],
        "device": step.device.name,
        "kernel": step.kernel,
        "reason": step.reason,
        "estimate": step.estimate,
        "candidates": [asdict(candidate) for candidate in step.candidates],
        **_location(variant, step),
    }


def _location(variant: Variant, step: Step) -> Record:
    """Where a step's last result lies."""
    result = step.nodes[-1]
    cell = variant.cell(result, step)
    offset = (
        variant.memory_plan.offset(cell) % piece_size(cell.buffer_type) if cell in variant.memory_plan.block_of else 0
    )
    if result.home.op == "state":
        role = "state"
    elif any(result.home in arena.block_of for arena in variant.memory_plan.arenas.values()):
        role = "arena"
    else:
        role = "output"
    return {"buffer": f"{cell.buffer_type.name} {role}", "offset": offset, "bytes": result.max_bytes}


def _describe_split(split: Split, first: int) -> Record:
    steps = list(range(first, first + len(split.steps)))
    return {"device": split.device.name, "steps": steps, "copies": [_describe_copy(c) for c in split.copies]}


def _describe_copy(copy: Copy) -> Record:
    route = {"source": copy.source, "target": copy.target}
    return {"tensor": describe_node(copy.tensor), **route, "bytes": copy.bytes, "estimate": copy.estimate}
