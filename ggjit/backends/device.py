"""A device: what it is, which memory it uses, which nodes it can compute, and at what cost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ggjit.backends import costs
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.buffers.host import HOST, HostBuffer
from ggjit.errors import ArgumentError, DeviceError
from ggjit.graph.dims import Sizes, evaluate, product, upper
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import Support

if TYPE_CHECKING:
    from ggjit.backends.backend import Backend
    from ggjit.backends.split import Split, Step

_LARGE_BATCH = 32


@dataclass(frozen=True)
class Capabilities:
    asynchronous: bool
    host_buffer: bool
    buffer_from_host: bool


class IsSimulated:
    """Marks a device whose `speed` is a multiple of the nominal CPU's, and not of this machine's."""


class Device(ABC):
    name: str
    type: str
    """"cpu", "gpu", or "accelerator" for one that helps with a few ops."""
    description: str = ""
    memory: int
    """In bytes."""
    priority: int = 0
    """Of placements with equal estimates, the one on the higher priorities wins."""
    automatic: bool = True
    """Whether a plan may use it without naming it."""

    speed: float = 1
    """Roughly, as a multiple of the CPU's."""
    latency: float = 0
    """The seconds that it takes to start a split or a copy."""
    bandwidth: float = 16e9
    """Bytes a second between the host's memory and its own, if it has its own."""
    asynchronous: bool = False
    """Whether its backends return before their work is done, and record events."""

    buffer_type: BufferType = HOST
    """Where it keeps the tensors that it computes."""
    host_buffer_type: BufferType | None = None
    """Host memory that it copies to and from faster, such as pinned pages."""

    @property
    def capabilities(self) -> Capabilities:
        wraps = self.buffer_type.is_host or self.__class__.buffer_from_host is not Device.buffer_from_host
        return Capabilities(self.asynchronous, self.host_buffer_type is not None, wraps)

    @property
    def free_memory(self) -> int:
        """The bytes that a new plan may take."""
        return self.memory

    @abstractmethod
    def supports_op(self, node: Tensor) -> Support | bool:
        """Whether a backend of this device can compute the node. Leaves and views need no computing."""

    def supports_buffer_type(self, buffer_type: BufferType) -> bool:
        """Whether it can compute on tensors in such memory."""
        return buffer_type == self.buffer_type or (buffer_type.is_host and self.buffer_type.is_host)

    def buffer_from_host(self, array: Array) -> Buffer | None:
        """A buffer that it can compute on, over a dense array and with no copy; or None if it cannot do that."""
        return HostBuffer(self.buffer_type, array) if self.buffer_type.is_host else None

    def estimate(self, node: Tensor, sizes: Sizes) -> float:
        """The seconds that a supported node takes, at some live sizes."""
        model = costs.plans_model.get()
        if model is None:  # the call is not the scheduler's
            model = self.model_of_this_machine({}) if isinstance(self, costs.ModelsThisMachine) else costs.NOMINAL
        return model.seconds(node.results, node.results, sizes) / self.speed

    def estimate_copy(self, size: int) -> float:
        """The seconds that `size` bytes take between the host's memory and its own."""
        return 0 if self.buffer_type.is_host else self.latency + size / self.bandwidth

    def offload_op(self, node: Tensor, sizes: Sizes) -> bool:
        """Whether to consider uploading a node's weights in each call, when the device does not keep them."""
        weights = sum(upper(product(x.base.shape)) for x in node.inputs if isinstance(x.base, Constant))
        return bool(evaluate(node.flops, sizes) >= 2 * _LARGE_BATCH * weights)

    def generated_code_for_step(self, step: Step, language: str) -> str:
        """The code that it generates for a step."""
        raise DeviceError(f"{self.name} generates no code for {step.kernel}")

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:  # noqa: B027
        """Chooses a split's steps as `graph_optimize` would, for a dry run. By default, each node stays a step."""

    @abstractmethod
    def init_backend(self, **params: Any) -> Backend:
        """A new stream of work. Plans pass `threads` and `precision`; a device ignores what it has no use for."""

    def configured_with_options(self, options: Mapping[str, str]) -> Device:
        """The same hardware, as the options after its name ask for."""
        raise ArgumentError(f"{self.name} takes no options, but got {', '.join(options)}")

    def __repr__(self) -> str:
        return f"<Device {self.name}>"
