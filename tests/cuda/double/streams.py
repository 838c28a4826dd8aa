"""Streams that do their work as late as they may, and notice work that nothing puts in order."""

from collections import Counter, deque
from typing import NamedTuple


class DriverError(Exception):
    """Ends a call with a status, which is named as in cuda.h after CUDA_ERROR_."""

    def __init__(self, status, reason):
        super().__init__(reason)
        self.status = status


def require(condition, status, reason):
    if not condition:
        raise DriverError(status, reason)


class Stream:
    def __init__(self, gpu):
        self.gpu = gpu
        self.queue = deque()
        self.clock = Counter()
        """For each stream, how many of its items come before this one's next."""


class Item(NamedTuple):
    stream: Stream
    clock: Counter
    name: str
    action: object
    """Does the work, and gives `(start, end, writes)` for the memory that it touched."""

    def precedes(self, other):
        return self.clock[self.stream] <= other.clock[self.stream]


class Timeline:
    def __init__(self):
        self._host = Counter()  # what the host has waited for
        self._pending = 0
        self._done = []
        self._destroyed = []

    def enqueue(self, stream, name, action):
        stream.clock = (stream.clock | self._host) + Counter([stream])
        stream.queue.append(Item(stream, stream.clock, name, action))
        self._pending += 1

    @property
    def is_idle(self):
        return not self._pending

    def wait(self, clock):
        """Does all the work that comes before a point, and no other. A failure does not stop the rest."""
        self._host = self._host | clock
        due = []
        for stream, count in clock.items():
            while stream.queue and stream.queue[0].clock[stream] <= count:
                due.append(stream.queue.popleft())
        errors = []
        for item in sorted(due, key=lambda item: item.clock.total()):
            self._pending -= 1
            try:
                self._run(item)
            except DriverError as error:
                errors.append(error)
        if self.is_idle:
            self._done.clear()
            while self._destroyed:
                self._host.pop(self._destroyed.pop(), None)
        if errors:
            raise errors[0]

    def forget(self, stream):
        """Once nothing can be compared with its work any more."""
        self._destroyed.append(stream)

    def _run(self, item):
        touched = item.action() or []
        rivals = [(earlier, theirs) for earlier, theirs in self._done if not earlier.precedes(item)]
        self._done.append((item, touched))
        for earlier, theirs in rivals:
            clash = any(a < d and c < b and (ours or other) for a, b, ours in touched for c, d, other in theirs)
            require(not clash, "LAUNCH_FAILED", f"nothing orders {earlier.name} and {item.name}, which share memory")
