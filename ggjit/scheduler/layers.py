"""Divides a graph's nodes into consecutive shares, one for each device, at the boundaries of its layers."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from ggjit.backends.device import Device
from ggjit.buffers import weights
from ggjit.buffers.bindings import aligned
from ggjit.buffers.buffer import BufferType
from ggjit.caching import cached_property
from ggjit.graph.dims import Sizes
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.choices import Choices
from ggjit.scheduler.rewriting import operands_of

Shares = dict[Device, range]
"""Positions among the computed nodes."""

_NEIGHBOURHOOD = 16  # nodes on each side of a narrow place: about half a transformer layer
_TOLERANCE = 1.5  # how much worse than a cut between any two nodes a cut between layers may be


class Layers:
    """The computed nodes in order, with the memory and time that any consecutive range of them needs."""

    def __init__(self, choices: Choices, sizes: Sizes, in_flight: int) -> None:
        self._choices, self._sizes, self._in_flight = choices, sizes, in_flight
        self._nodes = nodes = list(choices)
        self._lasting: list[list[Tensor]] = []  # the weights and states that each node needs
        spans: dict[Tensor, list[int]] = {}
        for position, node in enumerate(nodes):
            used = [x.state if isinstance(x, Write) else x for x in (*operands_of(node), *node.results)]
            self._lasting.append([x for x in used if isinstance(x, Constant | State)])
            for tensor in used:
                spans.setdefault(tensor, [position, position])[1] = position
        live_bytes, crossing, straddling = ([0] * (len(nodes) + 2) for _ in range(3))
        for tensor, (first, last) in spans.items():
            if not isinstance(tensor, Constant):
                counts = straddling if isinstance(tensor, State) else crossing
                counts[first + 1] += 1
                counts[last + 1] -= 1
            if not isinstance(tensor, Constant | State):
                live_bytes[first] += aligned(tensor.max_bytes, 64)
                live_bytes[last + 1] -= aligned(tensor.max_bytes, 64)
        self._live_bytes, self._crossing, self._straddling = (
            list(itertools.accumulate(changes)) for changes in (live_bytes, crossing, straddling)
        )
        self._seconds: dict[Device, list[float]] = {}
        self._new_bytes = cache(_new_bytes)

    @cached_property
    def _cuts(self) -> list[list[int]]:
        """Lists of the positions before which to cut, from the best boundaries to just any."""
        nodes, crossing = self._nodes, self._crossing
        clean = [p for p in range(1, len(nodes)) if not self._straddling[p]]
        depths = range(1, 1 + max(len(node.scope) for node in nodes))
        by_scope = [[p for p in clean if nodes[p - 1].scope[:d] != nodes[p].scope[:d]] for d in depths]
        narrow = [
            p
            for p in clean
            if not nodes[p].definition.elementwise  # it would fuse with what comes before
            and crossing[p] == min(crossing[max(1, p - _NEIGHBOURHOOD) : min(len(nodes), p + _NEIGHBOURHOOD)])
        ]
        return [[0, *cuts, len(nodes)] for cuts in (*by_scope, narrow, clean, range(1, len(nodes)))]

    def _time_before(self, device: Device) -> list[float]:
        """For each position, the device's estimate for the nodes before it that it may take."""
        if device not in self._seconds:
            each = (
                device.estimate(node, self._sizes) if device in choice.devices else 0
                for node, choice in self._choices.items()
            )
            self._seconds[device] = [0, *itertools.accumulate(each)]
        return self._seconds[device]

    def _time(self, shares: Shares) -> Iterator[float]:
        for device, share in shares.items():
            yield self._time_before(device)[share.stop] - self._time_before(device)[share.start]

    def _reach(self, device: Device, start: int, budget: float, stop: int) -> int:
        """How far towards `stop` a share from `start` fits in a budget of bytes."""
        held: set[Tensor] = set()
        buffer_type, lasting, peak = device.buffer_type, 0, 0
        for position in range(start, stop):
            if device in self._choices[self._nodes[position]].devices:
                for tensor in self._lasting[position]:
                    if tensor not in held:
                        held.add(tensor)
                        lasting += self._new_bytes(tensor, buffer_type)
                peak = max(peak, self._live_bytes[position])
                if lasting + peak * self._in_flight > budget:
                    return position
        return stop

    def _fill(self, budgets: Mapping[Device, float], cuts: Sequence[int], start: int, seconds: float) -> Shares:
        """Each device in turn takes all the layers that it can hold, and compute in the time."""
        shares: Shares = {}
        for device, budget in budgets.items():
            before = self._time_before(device)
            stop = self._reach(device, start, budget, bisect.bisect_right(before, before[start] + seconds) - 1)
            stop = max(start, cuts[bisect.bisect_right(cuts, stop) - 1])
            shares[device], start = range(start, stop), stop
        return shares

    def fitted(self, budgets: Mapping[Device, float]) -> Shares:
        """The most work that fits, for devices in the order given. The rest is left to other devices."""

        def work(shares: Shares) -> float:
            return sum(time * device.speed for device, time in zip(shares, self._time(shares), strict=True))

        def fullest(cuts: Sequence[int]) -> Shares:
            # A model starts with a large table that takes little time to read, which is often better left out.
            whole, headless = (self._fill(budgets, cuts, start, math.inf) for start in cuts[:2])
            return headless if work(headless) > 1.02 * work(whole) else whole

        options = [fullest(cuts) for cuts in self._cuts]
        complete = [shares for shares in options if sum(map(len, shares.values())) == len(self._nodes)]
        return next(shares for shares in complete + options if work(shares) * _TOLERANCE >= work(options[-1]))

    def balanced(self, budgets: Mapping[Device, float]) -> Shares:
        """Shares of about equal time, within the budgets; or, if those cannot hold it all, as much as fits."""
        options = [shares for cuts in self._cuts if (shares := self._level(budgets, cuts))]
        if not options:
            return self.fitted(budgets)
        best = max(self._time(options[-1]))
        return next(shares for shares in options if max(self._time(shares)) <= best * _TOLERANCE)

    def _level(self, budgets: Mapping[Device, float], cuts: Sequence[int]) -> Shares | None:
        """Bisects for the least time that the busiest device can have."""

        def covering(seconds: float) -> Shares | None:
            shares = self._fill(budgets, cuts, 0, seconds)
            return shares if sum(map(len, shares.values())) == len(self._nodes) else None

        if not (best := covering(math.inf)):
            return None
        low, high = 0.0, max(self._time(best))
        for _ in range(12):
            middle = (low + high) / 2
            if shares := covering(middle):
                best, high = shares, middle
            else:
                low = middle
        return best


def _new_bytes(tensor: Tensor, buffer_type: BufferType) -> int:
    """What a device's free memory would fall by: nothing, if an earlier plan has put the tensor there."""
    if isinstance(tensor, Constant):
        is_there = weights.is_held(weights.key(tensor, buffer_type))
    else:
        is_there = isinstance(tensor, State) and tensor.storage is not None and not buffer_type.is_host
    return 0 if is_there else aligned(buffer_type.alloc_size(tensor), buffer_type.alignment)
