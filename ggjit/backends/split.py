"""A split is a run of nodes on one device, and a step is what one kernel computes of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ggjit.backends.device import Device
from ggjit.graph.dims import Dim, dims_in
from ggjit.graph.graph import computed
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import GENERATING_BACKENDS, best_kernel
from ggjit.loops.listing import Listing


@dataclass(frozen=True)
class Candidate:
    """A device that a step did not go to."""

    device: str
    estimate: float | None
    """In seconds, if the device supports the step."""
    reason: str


@dataclass(frozen=True, eq=False)
class Copy:
    """A tensor's move from one device's memory to another's. Inputs, outputs and constants are on "host"."""

    tensor: Tensor
    source: str
    target: str
    bytes: int
    estimate: float = 0.0
    """In seconds."""


@dataclass(eq=False)
class Step:
    nodes: tuple[Tensor, ...]
    """What it computes, in order. Only the results of the last node are sure to reach memory."""
    device: Device
    kernel: str
    reason: str
    inputs: tuple[Tensor, ...] = field(repr=False)
    outputs: tuple[Tensor, ...] = field(repr=False)
    """The tensors that it reads and writes in memory, with any that the backend added."""
    overwrites: tuple[Tensor, ...] = field(repr=False, default=())
    """Inputs whose memory the last node may take, if nothing needs them later."""
    work: Any = field(repr=False, default=None)
    """The backend's own."""
    estimate: float = 0.0
    """In seconds."""
    candidates: tuple[Candidate, ...] = field(repr=False, default=())
    loops: tuple[Listing, ...] = field(repr=False, default=())
    """What it computes, if its code is generated."""
    written_together: tuple[Tensor, ...] = field(repr=False, default=())
    """Results that are written element by element in one loop, so that any of them may take one of `overwrites`."""

    def code(self, language: str = "ir") -> str:
        """The step's generated code, as "loops", "ir" or "assembly"."""
        if language == "loops" and self.loops:
            return "\n".join(map(str, self.loops))
        return self.device.generated_code_for_step(self, language)


def _kernel(node: Tensor, device: Device) -> str:
    """The name of the kernel that a user's backend finds for a node, or else that of the device."""
    backend = device.name.partition(":")[0]
    kernel = None if backend in GENERATING_BACKENDS else best_kernel(node, backend, device)
    return kernel.name if kernel else device.name


class Split:
    """Consecutive nodes on one device. It starts with a step for each node, which `graph_optimize` may replace."""

    def __init__(
        self, device: Device, nodes: Sequence[Tensor], outputs: Iterable[Tensor], viewed: Iterable[Tensor] = ()
    ) -> None:
        self.device = device
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)
        """The nodes that something outside the split needs."""
        self.viewed = frozenset(viewed)
        """The outputs that only the split's own nodes need, which read them through views."""
        self.alloc_deps: list[tuple[Tensor, Tensor]] = []
        """The pairs of tensors that were given to `add_alloc_dep`."""
        self.copies: tuple[Copy, ...] = ()
        """What is brought to its device for it, and then the results that are sent from it to the host."""
        self.steps = [Step(x.results, device, _kernel(x, device), "", x.inputs, x.results) for x in computed(nodes)]

    @property
    def dims(self) -> list[Dim]:
        tensors = (tensor for step in self.steps for tensor in (*step.inputs, *step.nodes))
        return dims_in((tensor.layout, *tensor.attrs.values()) for tensor in tensors)

    def add_alloc_dep(self, tensor: Tensor, until: Tensor) -> None:
        """Keeps a tensor's memory from other uses until the step that computes `until` has run.

        It is for `graph_optimize`, where a backend runs steps side by side or reads ahead.
        """
        self.alloc_deps.append((tensor, until))

    def __repr__(self) -> str:
        return f"<Split of {len(self.steps)} steps on {self.device.name}>"
