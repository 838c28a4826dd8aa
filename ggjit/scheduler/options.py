"""The options of one compile, checked."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ggjit.backends.device import Device
from ggjit.errors import ArgumentError, as_flag
from ggjit.graph.dims import is_integer
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.devices import Devices
from ggjit.scheduler.policies import Policy, check_policy

Callback = Callable[[Tensor, Callable[[], Array]], object]
Balance = bool | Literal["tensor"]


def as_balance(caller: str, value: object) -> Balance:
    if isinstance(value, str) and value == "tensor":
        return "tensor"
    try:
        return as_flag(caller, "balance", value)
    except ArgumentError:
        raise ArgumentError(f"{caller}: balance must be True, False or 'tensor', not {reprlib.repr(value)}") from None


@dataclass(frozen=True)
class CompileOptions:
    devices: Devices = None
    threads: int | None = None
    precision: str = "default"
    strict: bool = False
    balance: Balance = False
    callback: Callback | None = None
    policy: Policy = "default"

    donated: Mapping[int, str] = field(default_factory=dict)
    """By the number of an output, an input of its shape and dtype whose array the plan may overwrite and return as it.

    No other input may share that array's memory. A call that fails may leave anything in it.
    """

    driver: Callable[[Sequence[Device]], Device] | None = None
    """Makes the device that drives, from the host, the control flow that the given devices cannot run themselves."""
    # For tests, which compare plans with these on and off:
    fuse: bool = True
    reuse_memory: bool = True
    after_step: Callable[[Any, int], None] | None = None
    """Called with the plan and the number of each step, once that step is done."""

    def __post_init__(self) -> None:
        as_flag("compile", "strict", self.strict)
        object.__setattr__(self, "balance", as_balance("compile", self.balance))
        check_policy(self.policy)
        if self.balance is True and callable(self.policy):
            raise ArgumentError("balance=True chooses the devices itself, so it cannot go with a policy of your own")
        if self.threads is not None and not (is_integer(self.threads) and self.threads >= 1):
            raise ArgumentError(f"threads must be an integer, 1 or more, not {self.threads!r}")
        if not isinstance(self.precision, str) or self.precision not in ("default", "exact"):
            raise ArgumentError(f"precision must be 'default' or 'exact', not {self.precision!r}")
        if not (self.callback is None or callable(self.callback)):
            raise ArgumentError(f"callback must be a function of a node and a reader, not {self.callback!r}")

    @property
    def backend_params(self) -> dict[str, Any]:
        return {"threads": self.threads, "precision": self.precision, "fuse": self.fuse}
