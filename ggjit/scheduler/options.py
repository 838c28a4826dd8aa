"""What a compile is asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ggjit.errors import ArgumentError
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.fleet import Devices

if TYPE_CHECKING:
    from ggjit.scheduler.plan import Plan

Callback = Callable[[Tensor, Callable[[], Array]], object]


@dataclass(frozen=True)
class Options:
    devices: Devices = None
    threads: int | None = None
    precision: str = "default"
    strict: bool = False
    balance: bool = False
    callback: Callback | None = None

    # For tests, which compare plans with these on and off:
    fuse: bool = True
    reuse_memory: bool = True
    after_step: Callable[[Plan, int], None] | None = None

    def __post_init__(self) -> None:
        if self.precision not in ("default", "exact"):
            raise ArgumentError(f"precision must be 'default' or 'exact', not {self.precision!r}")
        if not (self.callback is None or callable(self.callback)):
            raise ArgumentError(f"callback must be a function of a node and a reader, not {self.callback!r}")

    @property
    def backend_params(self) -> dict[str, Any]:
        return {"threads": self.threads, "precision": self.precision, "fuse": self.fuse}
