"""Policies, which give each node a device and put the nodes in order."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any, TypeAlias

from ggjit.errors import ArgumentError
from ggjit.scheduler.policies.default import default
from ggjit.scheduler.policies.exhaustive import exhaustive
from ggjit.scheduler.policies.heft import heft
from ggjit.scheduler.splitting import Arrangement, arrange, fewest_cuts, timed
from ggjit.scheduler.task_graph import TaskGraph

Policy: TypeAlias = str | Callable[[Any], Any]


def _by_priority(graph: TaskGraph) -> Arrangement:
    """ggml's rule: each node goes to the first device that supports it, and the graph keeps its order."""
    places = [min(seconds) for seconds in graph.seconds]
    return timed(graph, places, fewest_cuts(graph, places, range(len(places))))


POLICIES: dict[str, Callable[[TaskGraph], Arrangement]] = {
    "default": default,
    "priority": _by_priority,
    "heft": lambda graph: arrange(graph, *heft(graph)),
    "exhaustive": exhaustive,
}


def check_policy(policy: object) -> None:
    if not (callable(policy) or (isinstance(policy, str) and policy in POLICIES)):
        names = ", ".join(map(repr, POLICIES))
        raise ArgumentError(f"policy must be one of {names} or a function of a problem, not {reprlib.repr(policy)}")


def name_of(policy: Policy) -> str:
    return policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)
