"""What backends and plans record of a call while it is profiled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ggjit.backends.split import Copy, Split, Step
from ggjit.caching import cached_property
from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array


class Span(NamedTuple):
    """A time in which one thread worked, by the clock of `time.perf_counter_ns`."""

    name: str
    start: int
    end: int
    step: Step | None = None
    """None if the backend can time only its whole split."""
    thread: int = 0


Log: TypeAlias = list[Span | Iterator[Span]]
"""What a backend timed. An iterator is read only after the call, which keeps its work out of the times."""


@dataclass
class Trace:
    variant: Any
    """The variant that ran."""
    sizes: Sizes
    arrays: Mapping[str, Array]
    logs: Mapping[Split, Log]
    copies: Sequence[tuple[Copy, int, int]] = ()
    """Each copy between devices, with its start and end."""
    memory: dict[str, int] | None = None
    """That of the whole plan."""

    def __post_init__(self) -> None:
        """Of the inputs, only indices say how much work was done. The caller may go on to change them."""
        self.arrays = {name: array.copy() for name, array in self.arrays.items() if array.dtype.kind == "i"}

    @cached_property
    def shown(self) -> Any:
        """The variant, with its estimates and its copies' bytes at the sizes of the call."""
        return self.variant.at({**self.variant.sizes, **self.sizes})

    @cached_property
    def spans(self) -> dict[Split, list[Span]]:
        return {
            split: [span for entry in self.logs[split] for span in ([entry] if isinstance(entry, Span) else entry)]
            for split in self.variant.splits
        }

    @property
    def extent(self) -> tuple[int, int]:
        """The first start and the last end."""
        times = [time for spans in self.spans.values() for span in spans for time in (span.start, span.end)]
        times += [time for _, *interval in self.copies for time in interval]
        return min(times, default=0), max(times, default=0)
