"""What GPU kernels are chosen and generated for: a device's features and limits."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ggjit.kernels.gpu.tuning import TUNINGS, Tuning

MAX_THREADS = 256
"""In a workgroup. Every WebGPU and CUDA device allows so many."""


@dataclass(frozen=True)
class Target:
    """The defaults are what WebGPU promises of every adapter."""

    family: str = "generic"
    """A row of the tuning table."""
    subgroup: int = 1
    """How many neighbouring threads are sure to share a subgroup; 1 if kernels may not use subgroups."""
    f16: bool = False
    int8_dot: bool = False
    shared_bytes: int = 16 << 10
    binding_bytes: int = 128 << 20
    """The most that one binding can hold. A larger tensor takes several."""
    bindings: int = 8
    """The most storage bindings of one kernel."""
    capability: int = 0
    """CUDA's compute capability, as 75 for sm_75."""
    exact: bool = False
    """Whether activations must never be rounded."""
    device: Any = field(default=None, compare=False, repr=False)
    """What a user's hardware check is given."""

    @property
    def tuning(self) -> Tuning:
        return TUNINGS[self.family]

    @property
    def piece_bytes(self) -> int:
        """The size of each binding of a tensor that takes several."""
        return 1 << self.binding_bytes.bit_length() - 1

    def bindings_for(self, size: int) -> int:
        return 1 if size <= self.binding_bytes else -(-size // self.piece_bytes)
