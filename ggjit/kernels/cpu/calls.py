"""Kernels that call a function of arrays, compiled by numba, for the whole node or for each row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ggjit.errors import DeviceError, Error, ShapeError
from ggjit.graph.dims import Shape, Size, is_size, product, upper
from ggjit.graph.functions import ArrayFunction, Calls
from ggjit.graph.layout import Layout
from ggjit.graph.ops.views import broadcast_to
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch, Piece
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.jit import llvm, native
from ggjit.kernels.jit.native import ArrayType, NativeFunction, Text
from ggjit.kernels.jit.values import F64, I8, I32, I64, POINTER, Value
from ggjit.kernels.registry import YES, Match, Support, no
from ggjit.kernels.selection import Selection


def operands_of(match: Match) -> list[Tensor]:
    """What a chain reads from outside itself. An elementwise one's operands are given the result's shape."""
    first, *rest = match.nodes
    operands = [*first.inputs, *(operand for node in rest for operand in node.inputs[1:])]
    if all(node.definition.elementwise for node in match.nodes):
        return [broadcast_to(operand, match.root.shape) for operand in operands]
    return operands


def _calls(function: ArrayFunction, match: Match) -> Calls:
    outputs = [result.shape for result in match.root.results]
    return function.calls(match.root.op, [operand.shape for operand in operands_of(match)], outputs)


def _attributes(function: ArrayFunction, match: Match) -> dict[str, Any]:
    return {**function.defaults, **{name: value for node in match.nodes for name, value in node.attrs.items()}}


def attribute_values(function: ArrayFunction, match: Match) -> list[Any]:
    """Those of the function's keyword-only parameters, in order."""
    return [_attributes(function, match)[name] for name in function.attributes]


def can_call(function: ArrayFunction, match: Match) -> Support:
    if refusal := next(filter(None, map(function.refusal, (*operands_of(match), *match.root.results))), None):
        return no(refusal)
    for name in function.attributes:
        if name not in _attributes(function, match):
            return no(f"it takes {name}, which is not an attribute of {match.root.op}")
        if len({repr(node.attrs[name]) for node in match.nodes if name in node.attrs}) > 1:
            return no(f"the nodes differ in {name}")
    try:
        _calls(function, match)
    except ShapeError as error:
        return no(str(error))
    return YES


def caller(
    function: ArrayFunction | None = None, options: Mapping[str, Any] = native.CHECKED
) -> Callable[[Match, Selection], list[Launch]]:
    """The generator for a kernel that calls `function`, or else the function that defines the node's op."""

    def generate(match: Match, selection: Selection) -> list[Launch]:
        called = function or match.root.definition.function
        assert called is not None
        code, operands = selection.share(called, lambda: NativeFunction(called, options)), operands_of(match)
        calls, values = _calls(called, match), attribute_values(called, match)
        flops = max(map(product, calls.parts), key=upper) * called.flops
        return [FunctionCall(code, match.root.op, match.root, operands, calls, values, flops)]

    return generate


def _seen(layout: Layout, batch: Shape, part: Shape) -> Layout:
    """The layout with the axes of the batch, then those that one call sees."""
    if not part:
        layout = Layout((*layout.shape, 1), (*layout.strides, 1))
    return layout.broadcast_to((*batch, *(part or (1,))))


def _type(value: Any) -> Any:
    if isinstance(value, tuple):
        return [*map(_type, value)]
    if isinstance(value, str):
        return Text(value)
    return None if value is None else int if is_size(value) else bool if isinstance(value, bool) else float


class FunctionCall(Launch):
    """Calls `code` on the parts of some operands and of the results of `node`, with `values` for its attributes.

    With `pieces`, each part gets that many calls, which threads share, and the first attribute is the call's number.
    `flops` are those of one call.
    """

    def __init__(
        self,
        code: NativeFunction,
        op: str,
        node: Tensor,
        operands: Sequence[Tensor],
        calls: Calls,
        values: Sequence[Any],
        flops: Size,
        pieces: Size | None = None,
    ) -> None:
        super().__init__(call_function, node.results, operands, calls, values, flops, pieces)
        self._code, self._op = code, op
        self._types: list[Any] = []
        for number, tensor in enumerate((*operands, *node.results)):
            shape, strides, _ = _seen(tensor.layout, calls.batch, calls.parts[number])
            part = Layout(shape[len(calls.batch) :], strides[len(calls.batch) :])
            self._types.append(ArrayType(tensor.dtype.name, len(part.shape), part.is_dense, number < len(operands)))
        self._types += map(_type, values if pieces is None else (0, *values))

    def key(self, isa: Isa) -> str:
        return f"{super().key(isa)} {self._code.key(self._types)}"

    def load(self, isa: Isa) -> llvm.Library:
        return self._code.load_caller(self._op, self._types, isa.machine, self.key(isa), lambda: self.source(isa))

    def pieces(self, isa: Isa) -> Iterator[Piece]:
        """The function's body comes first, and then the kernel that calls it."""
        code, key = self._code, self.key(isa)
        source = partial(code.source, self._op, self._types)
        yield Piece(code.function.name, isa, f"{key} body", source, code.machine(isa.machine))
        yield from super().pieces(isa)

    def error(self, op: str, *words: int) -> Error:
        status, exception, _ = words
        if status < 0:
            return DeviceError(f"{op}: the function {self._code.function.name} failed with status {status}")
        return self._code.function.failure(op, *native.raised(exception))


def call_function(
    k: KernelBuilder,
    results: Sequence[View],
    inputs: Sequence[View],
    calls: Calls,
    attributes: tuple[Any, ...],
    flops: Size,
    pieces: Size | None,
) -> None:
    parts = zip((*inputs, *results), calls.parts, strict=True)
    views = [x.laid_out(_seen(x.layout, calls.batch, part)) for x, part in parts]
    returned, exception = k.stack_cell(I64), k.stack_cell(I64)
    for *index, piece in k.parallel(*calls.batch, 1 if pieces is None else pieces, flops=flops):
        arrays = [word for view in views for word in _array_words(k, view.at(*index))]
        numbers = [*([] if pieces is None else [piece]), *_attribute_words(k, attributes)]
        status = k.call(native.ENTRY, I32, returned, exception, *arrays, *numbers)
        with k.when((status != 0) & (status != native.RETURNED_NONE), likely=False):
            k.parameters[4].store(status.to(I64))
            k.parameters[4].offset(1, I64).store(exception.load(I64))
            k.ret(1)


def _null(k: KernelBuilder) -> Value:
    return Value(k, POINTER(None))


def _array_words(k: KernelBuilder, view: View) -> list[Value]:
    """numba's array: no owner, no Python object, count, item size, data, shape and strides in bytes."""
    item, layout = view.dtype.block_bytes, view.layout
    strides = Layout.dense(view.shape).strides if layout.is_dense else view.strides
    count, *geometry = (k.index(k.size(x)) for x in (product(view.shape), *view.shape, *(s * item for s in strides)))
    return [_null(k), _null(k), count, k.index(item), view.pointer, *geometry]


def _attribute_words(k: KernelBuilder, value: Any) -> Iterator[Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from _attribute_words(k, item)
    elif value is None or isinstance(value, str):
        yield _null(k)
    elif is_size(value):
        yield k.index(k.size(value))
    else:
        yield k.constant(I8 if isinstance(value, bool) else F64, value)
