"""All that ranks say to each other, and its bytes. Decoding checks every field, and builds only these types.

    │ "ggjit 1\\n" │ a list of items, in MessagePack │    then each large payload that they name, as it is

The first line is the same in every version but for its number, so any two versions can tell that they differ.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np

from ggjit.buffers.host import allocate
from ggjit.errors import DeviceError, OutOfMemoryError
from ggjit.graph.dtypes import Array

VERSION = 3
"""Goes up with any change to this module."""

_INLINE_BYTES = 1 << 16

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]
Counts: TypeAlias = tuple[Count, ...]


class Payload:
    """Bytes. A few lie within the message; more follow it, and are not copied on the way."""

    def __init__(self, size: int, array: Array | None) -> None:
        self.size, self.memory = size, array
        """The memory is None if the receiver could not get it."""

    @classmethod
    def of(cls, array: Array) -> Payload:
        return cls(array.size, np.ascontiguousarray(array))

    @property
    def array(self) -> Array:
        if self.memory is None:
            raise OutOfMemoryError(f"cannot allocate {self.size:,} bytes of host memory to receive a tensor")
        return self.memory


class WireRecord(msgspec.Struct, tag=True, tag_field="record", array_like=True, forbid_unknown_fields=True):
    """The base of all that messages hold. A record is sent as its class's name and then its fields."""


# Tasks. Each is given what the jobs that it uses have made; its docstring names those, and then its answer.


class Describe(WireRecord):
    """→ DeviceDescription"""


class Ping(WireRecord):
    data: Payload


class LoadGraph(WireRecord):
    """Makes a graph. A tensor is known by its number there."""

    nodes: str
    """The records of `graph/records.py`, in JSON."""
    values: list[Payload]
    """Those of the constants, if they were asked for."""


class Supports(WireRecord):
    """graph → Verdict on its last node"""


class Measure(WireRecord):
    """graph → the bytes that its last node takes in a buffer"""


class Open(WireRecord):
    """Makes a backend."""

    params: str
    """In JSON."""


class Optimize(WireRecord):
    """graph, backend → Optimized. The graph gains the steps and the added tensors."""

    outputs: Counts


class ShowCode(WireRecord):
    """graph → a step's code"""

    step: Count
    language: str


class Prepare(WireRecord):
    """graph, backend, buffers. Makes a plan for some steps, or for the nodes of a graph that has none."""

    steps: Counts | None
    slots: list[tuple[Count, Count, Count]]
    """A tensor, the position of its buffer, and its offset."""


class Compute(WireRecord):
    """plan → Timings, if it is timed"""

    sizes: dict[str, Count]
    timed: bool = False


class Allocate(WireRecord):
    """Makes a buffer."""

    memory: Count
    """0 for the device's own buffer type; a `Packing` names any other."""
    size: Count


class ClearBuffer(WireRecord):
    """buffer"""

    value: Annotated[int, msgspec.Meta(ge=0, le=255)]


class WriteBuffer(WireRecord):
    """buffer, and the graph if it stores a tensor"""

    offset: Count
    data: Payload
    tensor: Count | None = None


class ReadBuffer(WireRecord):
    """buffer, and the graph if it fetches a tensor's values → Bytes"""

    offset: Count
    size: Count
    tensor: Count | None = None


class StoreBytes(WireRecord):
    """buffer, Bytes"""

    offset: Count


class CopyBuffer(WireRecord):
    """buffer, source buffer"""

    offset: Count
    source_offset: Count
    size: Count


BufferTask: TypeAlias = ClearBuffer | WriteBuffer | ReadBuffer | StoreBytes | CopyBuffer
RemoteTask: TypeAlias = (
    Describe
    | Ping
    | LoadGraph
    | Supports
    | Measure
    | Open
    | Optimize
    | ShowCode
    | Prepare
    | Compute
    | Allocate
    | BufferTask
)


# Answers.


class DeviceDescription(WireRecord):
    release: str
    """Of ggjit."""
    machine: str
    name: str
    type: str
    description: str
    memory: Count
    free_memory: Count
    is_host: bool
    threads: Annotated[int, msgspec.Meta(gt=0)]
    speed: Annotated[float, msgspec.Meta(gt=0)]
    alignment: Annotated[int, msgspec.Meta(gt=0)]
    max_size: Count


class Verdict(WireRecord):
    refusal: str | None


class ValuesWanted(WireRecord):
    """The answer of a task that had to look into a constant: load the graph with its values, and ask again."""


class Packing(WireRecord):
    """How an added constant is held."""

    source: Count | None
    """The constant whose bytes it is made from, unless the rank has them."""
    strides: tuple[int, ...]
    offset: int
    """Where its elements lie in those bytes."""
    memory: Count
    memory_name: str
    size: Count


class Added(WireRecord):
    form: str
    """Its shape and dtype, in JSON."""
    packing: Packing | None


class Step(WireRecord):
    nodes: Annotated[Counts, msgspec.Meta(min_length=1)]
    kernel: str
    reason: str
    inputs: Counts
    outputs: Counts
    overwrites: Counts


class Optimized(WireRecord):
    added: list[Added]
    steps: list[Step]
    kept_until: list[tuple[Count, Count]]


class Timings(WireRecord):
    spans: list[tuple[str, int, int, Count | None, Count]]
    """As `Span`s, with times from the start, and steps by their position."""
    nanoseconds: Count


class Bytes(WireRecord):
    data: Payload


class Failure(WireRecord):
    kind: str
    """The name of one of our errors."""
    message: str


AnswerValue: TypeAlias = (
    Count | str | DeviceDescription | Verdict | ValuesWanted | Optimized | Timings | Bytes | Failure | None
)


# Items.


class RunTask(WireRecord):
    """Does a task once some earlier jobs of this rank are over. If one of them failed, so does this one."""

    job: Count
    task: RemoteTask
    uses: Counts
    after: Counts


class Tell(WireRecord):
    """Sends a rank an `Answer` when a job is over."""

    job: Count
    rank: Count
    ticket: Count
    with_value: bool


class Hear(WireRecord):
    """A job that is over when the `Answer` with its number comes."""

    job: Count


class Forget(WireRecord):
    """Rank 0 will not name the job again, so what it made can go."""

    job: Count


class Answer(WireRecord):
    ticket: Count
    value: AnswerValue


class Fault(WireRecord):
    """The sender cannot go on."""

    reason: str


Item: TypeAlias = RunTask | Tell | Hear | Forget | Answer | Fault


def encode(items: Sequence[Item]) -> tuple[bytes, list[Array]]:
    """A message, and the payloads that must follow it."""
    following = []

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, Payload):
            raise DeviceError(f"a {type(value).__name__} cannot be sent to another rank")
        if value.size <= _INLINE_BYTES:
            return value.array.data
        following.append(value.array)
        return value.size

    return b"ggjit %d\n" % VERSION + msgspec.msgpack.encode(items, enc_hook=plain), following


def decode(message: bytes) -> tuple[list[Item], list[Payload]]:
    """The items, and the payloads among them that have yet to be filled. An error goes on from "the sender"."""
    following = []

    def payload(_: type, value: object) -> Payload:
        if isinstance(value, bytes):
            return Payload.of(np.frombuffer(value, np.uint8))
        if type(value) is not int or value <= _INLINE_BYTES:
            raise ValueError("Expected bytes, or the size of a large payload")
        try:
            following.append(Payload.of(allocate(value)))
        except OutOfMemoryError:
            following.append(Payload(value, None))
        return following[-1]

    if not (first_line := re.match(rb"ggjit (\d{1,9})\n", message)):
        raise DeviceError("sent a message that is not ggjit's")
    if (version := int(first_line[1])) != VERSION:
        raise DeviceError(
            f"speaks version {version} of ggjit's messages, not version {VERSION}; install one release on all machines"
        )
    try:
        items = msgspec.msgpack.decode(message[first_line.end() :], type=list[Item], dec_hook=payload)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DeviceError(f"sent a malformed message: {error}") from None
    return items, following
