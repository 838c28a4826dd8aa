"""What `torch.compile(..., options=)` may hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ggjit.errors import ArgumentError
from ggjit.graph.dtypes import DType, as_dtype
from ggjit.runtime.plan import Plan

_FOR_COMPILE = "devices", "threads", "precision", "strict", "balance", "policy"


@dataclass(frozen=True)
class Options:
    quantize: DType | None = None
    on_plan: Callable[[Plan], object] | None = None
    for_compile: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        known = *_FOR_COMPILE, "quantize", "on_plan"
        if unknown := [name for name in given if name not in known]:
            raise ArgumentError(f"torch.compile: ggjit has no option {unknown[0]!r}; it has {', '.join(known)}")
        quantize, on_plan = given.get("quantize"), given.get("on_plan")
        if on_plan is not None and not callable(on_plan):
            raise ArgumentError(f"torch.compile: on_plan must be a function of a plan, not {on_plan!r}")
        dtype = None if quantize is None else as_dtype(quantize)
        if dtype is not None and not dtype.is_quantized and dtype.kind != "float":
            raise ArgumentError(f"torch.compile: quantize must be a block format or a float dtype, not {quantize!r}")
        return cls(dtype, on_plan, {name: given[name] for name in _FOR_COMPILE if name in given})
