"""Runs the ops' own cases on a device, through its buffers and its backend, with guard bytes round each tensor."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ggjit.backends.device import Device
from ggjit.backends.split import Split
from ggjit.buffers import packed
from ggjit.buffers.bindings import Bindings, Slot, aligned, live_bytes
from ggjit.errors import ArgumentError
from ggjit.graph.arrays import SINGLE
from ggjit.graph.cases import Case, Data, N
from ggjit.graph.dims import Sizes, resolve
from ggjit.graph.dtypes import Array, as_dtype
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import Constant, constant, input
from ggjit.graph.op import OPS
from ggjit.graph.operands import plain
from ggjit.graph.ops.views import copy
from ggjit.graph.state import state
from ggjit.graph.tensor import Tensor
from ggjit.kernels.parts import WITH_WEIGHTS
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error, expected

_LIVE_SIZES = (N.max, 0, 1, 2, 7, 23)
_GUARD_BYTES, _GUARD = 256, 0xFF  # as a float, NaN: a stray read shows too
ROUNDED = 1e-4
"""The bound on the error where activations are rounded."""
_EXACT_OPS = frozenset({"copy", "take", "concat", "set_rows", "assign", "astype", "full", "where", "top_k", "update"})


class NonconformanceError(AssertionError):
    pass


@dataclass(frozen=True)
class Trial:
    """One case of one op, on dense operands or on transposed, reversed and spaced-out ones."""

    op: str
    case: Case
    strided: bool = False
    precision: str = "default"

    def __str__(self) -> str:
        notes = " strided" * self.strided + f" {self.precision}" * (self.precision != "default")
        return f"{self.op}({self.case}){notes}"


def trials(ops: Collection[str] | None = None) -> Iterator[Trial]:
    """Yields the trials of the given ops, or of every op."""
    known = [name for name, definition in OPS.items() if definition.cases]
    wanted = known if ops is None else [ops] if isinstance(ops, str) else ops
    if unknown := sorted(map(str, {*wanted} - {*known})):
        raise ArgumentError(f"there are no cases for {', '.join(unknown)}; there are for {', '.join(sorted(known))}")
    for name in filter(wanted.__contains__, known):
        for case in OPS[name].cases:
            yield Trial(name, case)
            yield Trial(name, case, strided=True)
            if name in WITH_WEIGHTS and any(_is_quantized(argument) for argument in case.args):
                yield Trial(name, case, precision="exact")


def _is_quantized(argument: Any) -> bool:
    return isinstance(argument, Data) and as_dtype(argument.dtype).is_quantized


def draw(data: Data, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    dtype = as_dtype(data.dtype)
    if dtype.kind in ("int", "bool"):
        values = np.asarray(random.integers(int(data.low), int(data.high), shape))
    else:
        values = np.asarray(random.uniform(data.low, data.high, shape))
    if dtype.kind == "complex":
        values = np.asarray(values + 1j * random.uniform(data.low, data.high, shape))
    flat = values.reshape(-1)
    count = min(flat.size, len(data.special))
    flat[random.choice(flat.size, count, replace=False)] = data.special[:count]
    with np.errstate(over="ignore"):
        return values.astype(dtype.dtype)


class _TrialGraph:
    """The graph of one trial."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._random = np.random.default_rng(zlib.crc32(str(trial).encode()))
        self._data: dict[Tensor, Data] = {}
        kwargs = {name: self._operand(value) for name, value in trial.case.kwargs.items()}
        built = OPS[trial.op].build(*map(self._operand, trial.case.args), **kwargs)
        results = map(plain, built if isinstance(built, tuple) else [built])
        self.graph = Graph([copy(result) if result.is_view or result.is_leaf else result for result in results])
        self.computed = [node for node in self.graph.nodes if not (node.is_leaf or node.is_view)]

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._operand(item) for item in argument]
        if not isinstance(argument, Data):
            return argument
        disguised = self._trial.strided and argument.leaf != "state" and bool(argument.shape)
        if _is_quantized(argument):  # blocks cannot be transposed, but their rows can be spaced out
            rows, *rest = resolve(argument.shape, {})
            shape = (2 * rows if disguised else rows, *rest)
            tensor = random_weights(shape, as_dtype(argument.dtype), self._random)
            return tensor[::-2] if disguised else tensor
        shape = (*argument.shape[:0:-1], 2 * argument.shape[0]) if disguised else argument.shape
        if argument.leaf == "constant":
            tensor = constant(draw(argument, resolve(shape, {}), self._random), argument.dtype)
        else:
            is_state = argument.leaf == "state"
            tensor = state(shape, argument.dtype) if is_state else input(f"x{len(self._data)}", shape, argument.dtype)
            self._data[tensor] = argument
        return tensor.T[::-2] if disguised else tensor

    def leaves(self, sizes: Sizes) -> dict[Tensor, Array]:
        return {leaf: draw(data, resolve(leaf.shape, sizes), self._random) for leaf, data in self._data.items()}

    @property
    def bound(self) -> float:
        return error_bound(self.computed, self.graph.results[0], self._data, self._trial.precision)


def error_bound(nodes: Sequence[Tensor], result: Tensor, leaves: Iterable[Tensor], precision: str) -> float:
    if all(node.op in _EXACT_OPS for node in nodes):
        return 0
    if result.dtype in SINGLE and all(x.dtype in SINGLE for x in leaves if x.dtype.kind != "int"):
        return 1e-26
    if result.dtype.block_bytes == 2:
        return 1e-6  # a narrow result may round the other way here and there
    weights = (node.inputs[1].dtype for node in nodes if node.op in WITH_WEIGHTS)
    are_narrow = any(dtype.is_quantized or dtype.block_bytes == 2 for dtype in weights)
    return ROUNDED if are_narrow and precision == "default" else 1e-10


class GuardedMemory:
    """Memory for a split, in which each tensor has a buffer of its own."""

    def __init__(self, split: Split) -> None:
        self._type = split.device.buffer_type
        self._margin = aligned(_GUARD_BYTES, self._type.alignment)
        homes = dict.fromkeys(x.home for step in split.steps for x in (*step.inputs, *step.outputs))
        self._slots = {
            tensor: Slot(self._type.alloc_buffer(self._type.alloc_size(tensor) + 2 * self._margin), self._margin)
            for tensor in homes
            if not isinstance(tensor, packed.PackedWeights)
        }
        self.bindings = Bindings(self._slots | packed.pack([t for t in homes if isinstance(t, packed.PackedWeights)]))

    def fill(self, leaves: dict[Tensor, Array], sizes: Sizes) -> None:
        for tensor, slot in self._slots.items():
            slot.buffer.clear(_GUARD)
            if isinstance(tensor, Constant):
                slot.buffer.set_tensor(tensor, tensor.source.memory, slot.offset)
            elif tensor in leaves:
                self.bindings.set(tensor, leaves[tensor], sizes)

    def check(self, leaves: dict[Tensor, Array], sizes: Sizes) -> None:
        for tensor, slot in self._slots.items():
            guards = slot.buffer.get(0, slot.offset), slot.buffer.get(slot.offset + live_bytes(tensor, sizes))
            if any((guard != _GUARD).any() for guard in guards):
                raise NonconformanceError(f"bytes outside {tensor} were written, at sizes {sizes}")
            if tensor.op == "input" and error(self.bindings.get(tensor, sizes), leaves[tensor]):
                raise NonconformanceError(f"{tensor} was changed, at sizes {sizes}")


def computed_nodes(trial: Trial) -> list[Tensor]:
    return _TrialGraph(trial).computed


def refusal(trial: Trial, device: Device) -> str:
    """Why the device does not support the trial."""
    verdicts = ((node, device.supports_op(node)) for node in computed_nodes(trial))
    return "; ".join(f"{node.op}: {getattr(no, 'reason', 'refused')}" for node, no in verdicts if not no)


def run(trial: Trial, device: Device, threads: int | None = None) -> list[str] | None:
    """The kernels that passed the trial, or None if the device does not support it. Raises if it fails."""
    subject = _TrialGraph(trial)
    graph, nodes = subject.graph, subject.computed
    if not all(map(device.supports_op, nodes)):
        return None
    split = Split(device, nodes, [*graph.results, *(node.base for node in graph.nodes if node.is_view)])
    with device.init_backend(precision=trial.precision, threads=threads) as backend:
        backend.graph_optimize(split)
        memory = GuardedMemory(split)
        graph_plan = backend.graph_plan_create(split, memory.bindings)
        for sizes in [{N.name: size} for size in _LIVE_SIZES] if graph.dims else [{}]:
            leaves = subject.leaves(sizes)
            memory.fill(leaves, sizes)
            backend.graph_plan_update(graph_plan, sizes)
            backend.graph_plan_compute(graph_plan)
            backend.synchronize()
            memory.check(leaves, sizes)
            for result, want in zip(graph.results, expected(graph, leaves, sizes), strict=True):
                if not (measured := error(memory.bindings.get(result, sizes), want)) <= subject.bound:
                    raise NonconformanceError(f"the error is {measured:.3g}, above {subject.bound}, at sizes {sizes}")
        backend.graph_plan_free(graph_plan)
    return [step.kernel for step in split.steps]
