"""Decides how much of a tensor each device gets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

from ggjit.backends.device import Device
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.tensor_parallel.cuts import Cut
from ggjit.scheduler.tensor_parallel.links import Piece

_LASTING_MEMORY = 0.85  # of a device's memory, for weights and states; the rest is for activations
_VECTOR = 32  # entries: a piece of a long axis is whole vectors and tiles
_LONG_AXIS = 32  # vectors for each device


class Shares:
    """Shares follow the devices' speeds, as far as their memory allows.

    All of a device's memory counts, whether it is free or not, so that a second plan for the same weights divides
    them alike and shares the copies.
    """

    def __init__(self, devices: Sequence[Device], nodes: Sequence[Tensor]) -> None:
        self.devices = devices
        self._fractions = _fractions(devices, sum(x.max_bytes for x in nodes if isinstance(x, Constant | State)))
        self._owed = [Fraction(0)] * len(devices)  # the bytes that each has had less than its share
        self._known: dict[tuple[Tensor, int, int], list[int]] = {}

    def pieces(self, tensor: Tensor, cut: Cut) -> list[Piece]:
        """Pieces that cover a tensor, in order. A device whose share rounds to nothing has none."""
        size, grain = int(tensor.shape[cut.axis]), cut.grain
        if size // (coarser := math.lcm(grain, _VECTOR)) >= _LONG_AXIS * len(self.devices):
            grain = coarser
        if (key := (cut.origin, size, grain)) not in self._known:
            counts = self._apportioned(-(-size // grain), cut.origin.max_bytes)
            self._known[key] = [min(size, grain * end) for end in itertools.accumulate(counts, initial=0)]
        ranges = zip(self.devices, itertools.pairwise(self._known[key]), strict=True)
        return [Piece(device, cut.axis, start, stop) for device, (start, stop) in ranges if start < stop]

    def _apportioned(self, grains: int, size: int) -> list[int]:
        """Rounds each share down, and gives the grains that are left to the devices that are owed the most bytes."""
        ideal = [fraction * grains for fraction in self._fractions]
        counts = list(map(math.floor, ideal))
        self._owed = [owed + each % 1 * size / grains for owed, each in zip(self._owed, ideal, strict=True)]
        short = sorted((n for n, each in enumerate(ideal) if each % 1), key=lambda n: -self._owed[n])
        for number in short[: grains - sum(counts)]:
            counts[number] += 1
            self._owed[number] -= Fraction(size, grains)
        return counts


def _fractions(devices: Sequence[Device], size: int) -> list[Fraction]:
    """Each device's part of `size` bytes. Those with the least memory for their speed are served first."""
    fractions, left = {}, Fraction(1)
    waiting = sorted(devices, key=lambda device: device.memory / device.speed)
    for number, device in enumerate(waiting):
        by_speed = left * Fraction(device.speed) / sum(Fraction(each.speed) for each in waiting[number:])
        fractions[device] = min(by_speed, Fraction(1 + int(device.memory * _LASTING_MEMORY), max(size, 1)))
        left -= fractions[device]
    return [fractions[device] / (1 - left) for device in devices]
