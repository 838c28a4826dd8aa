"""Seeded placement problems that are small enough to search exhaustively, with a cost worked out afresh."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np

import ggjit as gg
from ggjit.backends.opener import BackendOpener
from ggjit.scheduler.options import CompileOptions
from ggjit.scheduler.scheduling import schedule
from ggjit.testing import SimulatedDevice

WIDTH = 256
OPS = ("linear", "linear", "linear", "add", "multiply", "tanh", "softmax")


class Outcome(NamedTuple):
    seconds: float
    copies: int
    splits: int


class SmallProblem:
    """The CPU, and one to three devices with random support, speed, link and latency."""

    def __init__(self, seed):
        chance = random.Random(seed)
        others = chance.choice([1, 2, 2, 3])
        self.devices = [gg.device("cpu")] + [
            SimulatedDevice(
                f"sim{number}",
                ops={op for op in sorted(set(OPS)) if chance.random() < 0.8},
                speed=chance.uniform(1.5, 9),
                bandwidth=10 ** chance.uniform(9.7, 11),
                latency=chance.choice([0, 10 ** chance.uniform(-6, -4.3)]),
            )
            for number in range(others)
        ]
        for device in self.devices[1:]:
            device.priority = round(10 * device.speed)  # as a user would order them
        rows = chance.choice([4, 32, 128, 512])
        values = [gg.input(name, (rows, WIDTH)) for name in "xy"]
        made = set()
        while len(values) < 2 + {1: 11, 2: 8, 3: 7}[others]:
            op, a, b = chance.choice(OPS), *(max(chance.choices(range(len(values)), k=2)) for _ in "ab")
            if op == "linear":
                values.append(gg.linear(values[a], np.zeros((WIDTH, WIDTH), np.float32)))
            elif (key := (op, a, b) if op in ("add", "multiply") else (op, a)) not in made:  # or it is merged
                made.add(key)
                values.append(getattr(gg, op)(*(values[index] for index in key[1:])))
        self.nodes = values[2:]
        read = {x for node in self.nodes for x in node.inputs}
        self.outputs = [node for node in self.nodes if node not in read]
        self._seconds = {(n, d): d.estimate(n, {}) for n in self.nodes for d in self.devices}

    def scheduled(self):
        """What the scheduler makes of it, by its own account."""
        [variant] = schedule(gg.Graph(self.outputs), CompileOptions(devices=self.devices), BackendOpener({})).variants
        copies = sum(len(split.copies) for split in variant.splits)
        placement = {node.original: split.device for split in variant.splits for node in split.nodes}
        return placement, Outcome(variant.estimate_at({}), copies, len(variant.splits))

    def by_priority(self):
        ranked = sorted(self.devices, key=lambda device: -device.priority)
        return self.outcome({node: next(d for d in ranked if d.supports_op(node)) for node in self.nodes})

    def optimum(self):
        choices = [[device for device in self.devices if device.supports_op(node)] for node in self.nodes]
        best = Outcome(math.inf, 0, 0)
        for devices in itertools.product(*choices):
            placement = dict(zip(self.nodes, devices, strict=True))
            if self.without_launches(placement)[0] < best.seconds:
                best = min(best, self.outcome(placement))
        return best

    def outcome(self, placement):
        (seconds, copies), (launches, splits) = self.without_launches(placement), self._launches(placement)
        return Outcome(seconds + launches, copies, splits)

    def without_launches(self, placement):
        """The seconds of computing and copying, and the number of copies. Weights are uploaded beforehand."""
        host = self.devices[0]
        needs = {(x, placement[node]) for node in self.nodes for x in node.inputs if x.op != "constant"}
        needs |= {(output, host) for output in self.outputs}
        moves = [(x, placement.get(x, host), to) for x, to in needs if placement.get(x, host) is not to]
        seconds = sum(map(self._seconds.get, placement.items()))
        for x, *ends in moves:
            seconds += sum(end.latency + x.max_bytes / end.bandwidth for end in ends if end is not host)
        return seconds, len(moves)

    def _launches(self, placement, done=frozenset()):
        """The least latency and then the fewest splits, over every order of the devices' turns."""
        options = []
        for device in set(placement.values()):
            after = set(done)
            for node in self.nodes:
                if placement[node] is device and all(x.is_leaf or x in after for x in node.inputs):
                    after.add(node)
            if len(after) > len(done):
                seconds, splits = self._launches(placement, frozenset(after))
                options.append((seconds + device.latency, splits + 1))
        return min(options, default=(0, 0))
