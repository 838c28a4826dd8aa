"""State: a tensor that keeps its value from one call to the next."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ggjit.graph.arrays import allocating, convert, decode, raw_bytes
from ggjit.graph.building import alias_of, new_node
from ggjit.graph.dims import Shape, upper
from ggjit.graph.dtypes import Array, DType, DTypeLike, dtype_or_default
from ggjit.graph.leaves import static_shape
from ggjit.graph.node import TensorType
from ggjit.graph.op import op, per_element
from ggjit.graph.shapes import ShapeLike, require_broadcasts
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock


class Storage(Protocol):
    """The part of a buffer that a state needs."""

    def set(self, data: Array, offset: int = 0) -> None: ...
    def get(self, offset: int = 0, size: int | None = None) -> Array: ...
    def clear(self) -> None: ...


@dataclass
class WriteRecord:
    """Outlives a write that the user built and dropped, so that a graph can warn of it."""

    op: str
    accounted_for: bool = False


@dataclass
class Effects:
    """What a function does to states while it is traced."""

    writes: list[Write] = field(default_factory=list)
    has_direct_access: bool = False
    """Whether it called `set`, `numpy` or `reset`, which act at once and leave no node in the graph."""


current_effects: ContextVar[Effects | None] = ContextVar("effects", default=None)


def _note_direct_access() -> None:
    if effects := current_effects.get():
        effects.has_direct_access = True


class State(Tensor):
    """The first plan that uses a state gives it storage. Until then it holds only what `set` was given."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        super().__init__(new_node("state", (), [TensorType(shape, dtype)], {}))
        self.lock = Lock()
        self.storage: Storage | None = None
        self.writes: list[WriteRecord] = []
        self._pending: Array | None = None
        self._sizes = tuple(map(upper, shape))

    def attach(self, storage: Storage) -> None:
        """Moves the state into zeroed storage."""
        with self.lock:
            if self._pending is not None:
                storage.set(self._pending)
            self.storage, self._pending = storage, None

    def set(self, value: Any) -> None:
        _note_direct_access()
        array = convert(f"{self}.set", value, self.dtype)
        require_broadcasts(f"{self}.set", "a value", array.shape, self.shape)
        with allocating(f"{self}.set", self.max_bytes):
            data = raw_bytes(np.broadcast_to(array, self._sizes).copy())
        with self.lock:
            if self.storage is None:
                self._pending = data
            else:
                self.storage.set(data)

    def numpy(self) -> Array:
        _note_direct_access()
        with self.lock, allocating(f"{self}.numpy", self.max_bytes):
            if self.storage is not None:
                data = self.storage.get(0, self.max_bytes)
            else:
                data = np.zeros(self.max_bytes, np.uint8) if self._pending is None else self._pending.copy()
        return decode(data, self.dtype).reshape(self._sizes)

    def reset(self) -> None:
        _note_direct_access()
        with self.lock:
            self._pending = None
            if self.storage is not None:
                self.storage.clear()


class Write(Tensor):
    """The next version of a state."""

    def __init__(self, op: str, version: State | Write, *operands: Tensor, **attrs: Any) -> None:
        node = new_node(op, (version, *operands), version.node.types, attrs)
        super().__init__(node, 0, alias_of(node))
        self.state: State = version if isinstance(version, State) else version.state
        self.record = WriteRecord(op)
        self.state.writes.append(self.record)
        if effects := current_effects.get():
            effects.writes.append(self)


@op(flops=per_element(0))
def state(shape: ShapeLike, dtype: DTypeLike | None = "float32") -> State:
    """A tensor that starts at zero and keeps what `set_rows` and `assign` write to it."""
    return State(static_shape("state", shape), dtype_or_default("state", dtype))
