"""An event: a point in one backend's work, which the host and other backends can wait for."""

from __future__ import annotations


class Event:
    """This base class marks work that has already finished. An asynchronous backend records its own kind."""

    def synchronize(self) -> None:
        """Waits for the work that came before the event, and raises if that failed. Any thread may call it."""
