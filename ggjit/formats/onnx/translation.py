"""Walks a model's nodes and builds the graph. It goes on past what it must refuse, so as to list it all."""

from __future__ import annotations

import copy
import itertools
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto

from ggjit.errors import ArgumentError, Error, FormatError, warn
from ggjit.formats.onnx import ops  # noqa: F401  # registers the converters
from ggjit.formats.onnx.converters import Converter, NodeContext, Quantized, TensorSequence, converter_of
from ggjit.formats.onnx.definitions import attribute_type, body_of, has_body, opset_of, qualified, schema_of
from ggjit.formats.onnx.known import Knowledge
from ggjit.formats.onnx.order import check_names, in_order, require_distinct
from ggjit.formats.onnx.reading import OnnxModel, element_type
from ggjit.formats.onnx.sizes import SymbolicSizes
from ggjit.graph import leaves
from ggjit.graph.dims import Size
from ggjit.graph.dtypes import DType
from ggjit.graph.graph import Graph
from ggjit.graph.recognition import recognise
from ggjit.graph.scopes import scope
from ggjit.graph.tensor import Tensor

_DEEPEST = 32  # functions and branches within one another
_MOST_NODES = 1_000_000  # with functions expanded, which a small file could make endless
_MOST_LISTED = 50
_FROM_BAD_NODES = (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_UNDECIDED = re.compile(r"cannot (be )?decide|can be (negative|zero)|must be positive at|change[s]? (from|with)|max\(")
_ONE_MACHINE = "com.microsoft.nchwc"


Translated: TypeAlias = Tensor | TensorSequence | Exception | None
"""What a name stands for. An exception is raised if it is read, and None is an optional input that was left out."""


class _Consequence(Exception):
    """Something cannot be built, for a reason that is listed already."""

    def __init__(self, source: str | None = None) -> None:
        self.source = source
        """What it would depend on that only a call has, if anything."""


@dataclass(frozen=True)
class _Frame:
    """What the nodes of one graph, branch or function can see."""

    opset: int
    values: ChainMap[str, Translated]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    callers: tuple[str, ...] = ()

    def find(self, name: str) -> Translated:
        return self.values.get(name, FormatError(f"no node makes {name!r}")) if name else None

    def read(self, name: str) -> Any:
        if isinstance(value := self.find(name), Exception):
            raise value.with_traceback(None)
        return value


class _Translator:
    def __init__(self, model: OnnxModel, sizes: SymbolicSizes) -> None:
        self._model, self._knowledge, self._count = model, Knowledge(sizes), 0
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self._dequantized: dict[Tensor, Quantized] = {}
        self.faults: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        """For each kind of thing and what is wrong with it, the names of those that have that fault."""

    @contextmanager
    def noting(self, kind: str, name: str) -> Iterator[None]:
        """Lists a fault in the block, and carries on after it."""
        try:
            yield
        except _Consequence:
            pass
        except _FROM_BAD_NODES as error:
            self.faults[kind, str(error) if isinstance(error, Error) else f"it is malformed ({error})"][name] = None

    def run(self, graph: GraphProto, frame: _Frame) -> None:
        check_names(graph, outer=frame.values.parents)
        for weight in graph.initializer:
            frame.values[weight.name] = _Consequence()
            with self.noting("initializer", weight.name):
                frame.values[weight.name] = self._model.constant(weight)
        for sparse in graph.sparse_initializer:
            frame.values[sparse.values.name] = _Consequence()
            self.faults["initializer", "sparse tensors are not supported"][sparse.values.name] = None
        self._run_nodes(graph.node, frame)

    def _run_nodes(self, nodes: Sequence[NodeProto], frame: _Frame) -> None:
        for node in in_order(nodes):
            self._count += 1
            if self._count > _MOST_NODES or len(frame.callers) > _DEEPEST:
                raise FormatError(f"it passes the limit of {_MOST_NODES:,} nodes, or of {_DEEPEST} nested calls")
            kind, name = _labels(node, frame)
            results: Sequence[Translated] | None = None
            with self.noting(kind, name), ExitStack() as scopes:
                for module in _modules(node):
                    scopes.enter_context(scope(module))
                results = [self._knowledge.folded(x) if isinstance(x, Tensor) else x for x in self._build(node, frame)]
            if results is None:
                results = self._refused(node, frame)
            for position, output in enumerate(node.output):
                absent = FormatError(f"it needs output {position + 1} of {kind}, which is not supported")
                frame.values[output] = result = results[position] if position < len(results) else absent
                if isinstance(result, Tensor) and result.name is None and not frame.callers:
                    result.named(output)

    def _source(self, value: Translated) -> str | None:
        return self._knowledge.source(value) if isinstance(value, Tensor) else getattr(value, "source", None)

    def _refused(self, node: NodeProto, frame: _Frame) -> list[Translated]:
        """Lists the faults in the subgraphs of a node that was not built, and gives stand-ins for its outputs."""
        for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            with self.noting(*_labels(node, frame)):
                self._subgraph(graph, node, frame, *[_Consequence()] * len(graph.input))
        sources = () if node.op_type in ("Shape", "Size") else map(self._source, map(frame.find, node.input))
        return [_Consequence(next(filter(None, sources), None))] * len(node.output)

    def _build(self, node: NodeProto, frame: _Frame) -> Sequence[Translated]:
        attributes, op = _attributes(node, frame), qualified(node)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, attributes, frame)
        if not (converter := converter_of(op, frame.opset)) and not has_body(op):
            raise FormatError("the op is not supported")
        schema, accepted = schema_of(op, frame.opset), {}
        for name, attribute in attributes.items():
            with self.noting(*_labels(node, frame)):
                if schema and attribute.type != attribute_type(schema, name):
                    raise FormatError(f"the attribute {name} is unknown in opset {frame.opset}, or of the wrong type")
                accepted[name] = converter and converter.attribute(name, self._decoded(attribute, node, frame))
        if (converter and not self._knows_enough(converter, node, frame)) or len(accepted) < len(attributes):
            raise _Consequence
        inputs = [frame.read(name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if schema and not schema.min_input <= len(inputs) <= schema.max_input:
            raise FormatError(f"it cannot take {len(inputs)} inputs")
        if converter:
            context = NodeContext(frame.opset, len(node.output), inputs, self._knowledge, self._dequantized)
            return converter.build(context, accepted)
        assert schema
        names = [name if tensor is not None else "" for name, tensor in zip(node.input, inputs, strict=False)]
        plain = NodeProto(op_type=node.op_type, input=names, output=node.output, attribute=attributes.values())
        return self._call(body_of(schema, frame.opset, plain, inputs), node, attributes, frame)

    def _knows_enough(self, converter: Converter, node: NodeProto, frame: _Frame) -> bool:
        """Lists each input that must be known but depends on data, even if the node has other faults."""
        names = {what: node.input[place] for place, what in converter.known_inputs.items() if place < len(node.input)}
        unknown = {what: source for what, name in names.items() if (source := self._source(frame.find(name)))}
        for what, source in unknown.items():
            with self.noting(*_labels(node, frame)):
                raise FormatError(f"its {what} must be known before a call, but it depends on {source}")
        return not unknown

    def _decoded(self, attribute: AttributeProto, node: NodeProto, frame: _Frame) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._model.constant(value)
        if isinstance(value, GraphProto):
            return partial(self._subgraph, value, node, frame)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value

    def _call(
        self, function: FunctionProto, node: NodeProto, attributes: dict[str, AttributeProto], frame: _Frame
    ) -> list[Translated]:
        require_distinct(function.input, function.node)
        values = dict.fromkeys(function.input) | dict(zip(function.input, map(frame.find, node.input), strict=False))
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        opset = opset_of(function.opset_import, frame.opset)
        inner = _Frame(opset, ChainMap(values), defaults | attributes, (*frame.callers, node.op_type))
        self._run_nodes(function.node, inner)
        return list(map(inner.find, function.output))

    def _subgraph(self, graph: GraphProto, node: NodeProto, frame: _Frame, *given: Translated) -> list[Any]:
        if len(given) != len(graph.input):
            raise FormatError(f"its subgraph takes {len(graph.input)} inputs, but is given {len(given)}")
        values = frame.values.new_child({value.name: x for value, x in zip(graph.input, given, strict=True)})
        inner = replace(frame, values=values, callers=(*frame.callers, node.op_type))
        self.run(graph, inner)
        return [inner.read(output.name) for output in graph.output]


def _labels(node: NodeProto, frame: _Frame) -> tuple[str, str]:
    """The node's kind and its name, for errors."""
    op = qualified(node)
    return f"{op} in {frame.callers[0]}" if frame.callers else op, node.name or next(iter(node.output), "")


def _attributes(node: NodeProto, frame: _Frame) -> dict[str, AttributeProto]:
    """A node's attributes, with each reference replaced by the attribute of the calling node."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in frame.attributes:
            found[attribute.name] = renamed = copy.copy(frame.attributes[attribute.ref_attr_name])
            renamed.name = attribute.name
    return found


def _modules(node: NodeProto) -> list[str]:
    """The PyTorch modules that a node came from, outermost first, as either of its exporters records them."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            paths = re.findall("'([^']*)'", entry.value)[:-1]
            return [inner.removeprefix(f"{outer}.") for outer, inner in itertools.pairwise(paths)]
    return node.name.split("/")[1:-1] if node.name.startswith("/") else []


def _declared_dtype(value: ValueInfoProto) -> DType:
    if not value.type.HasField("tensor_type"):
        raise FormatError("only dense tensors are supported, not sequences, maps or optional values")
    return element_type(value.type.tensor_type.elem_type)


def _input(value: ValueInfoProto, sizes: SymbolicSizes) -> Tensor:
    shape, dtype = sizes.shape_of(value), _declared_dtype(value)
    if not value.type.tensor_type.HasField("shape"):
        raise FormatError("its rank is not declared")
    if sizes.missing:
        raise _Consequence
    return leaves.input(value.name, shape, dtype)


def _output(value: ValueInfoProto, frame: _Frame) -> Tensor:
    is_typed = value.type.WhichOneof("value") not in (None, "tensor_type") or value.type.tensor_type.elem_type
    dtype = _declared_dtype(value) if is_typed else None
    tensor = frame.read(value.name)
    if not isinstance(tensor, Tensor) or dtype not in (None, tensor.dtype):
        raise FormatError(f"it is declared as {dtype}, but the nodes give {tensor}")
    return tensor


def translate(model: OnnxModel, dims: Mapping[str, Size]) -> Graph:
    graph, opset = model.proto.graph, opset_of(model.proto.opset_import)
    if not graph.output or not model.proto.opset_import:
        raise FormatError(f"{model.label}: there are no outputs or no opset: this is not an ONNX model, or is cut off")
    if not 0 <= opset <= (newest := onnx.defs.onnx_opset_version()):
        raise FormatError(f"{model.label}: it uses opset {opset}, but the installed onnx knows only up to {newest}")
    sizes = SymbolicSizes(dims, graph.input)
    try:
        return _translated(model, sizes)
    except FormatError:
        if not sizes.could_tie:
            raise
    return _translated(model, SymbolicSizes(dims, graph.input, tied=True))


def _translated(model: OnnxModel, sizes: SymbolicSizes) -> Graph:
    graph = model.proto.graph
    translator, frame = _Translator(model, sizes), _Frame(opset_of(model.proto.opset_import), ChainMap())
    weights = {weight.name for weight in graph.initializer}
    inputs, outputs = [], {}
    for value in graph.input:
        if value.name not in weights:
            frame.values[value.name] = _Consequence(f"the values of the input {value.name!r}")
            with translator.noting("input", value.name):
                frame.values[value.name] = tensor = _input(value, sizes)
                inputs.append(tensor)
    try:
        translator.run(graph, frame)
    except FormatError as error:
        raise FormatError(f"{model.label}: {error}") from None
    for value in graph.output:
        with translator.noting("output", value.name):
            outputs[value.name] = _output(value, frame)
    _report(model.label, translator.faults, sizes)
    return Graph(dict(zip(outputs, recognise(list(outputs.values())), strict=True)), inputs=inputs)


def _report(label: str, faults: Mapping[tuple[str, str], Mapping[str, None]], sizes: SymbolicSizes) -> None:
    reasons = [
        f"{kind} ({first!r}{f' and {len(others)} more' if others else ''}): {reason}"
        for (kind, reason), (first, *others) in faults.items()
    ]
    if len(reasons) > _MOST_LISTED:
        reasons[_MOST_LISTED:] = [f"and {len(reasons) - _MOST_LISTED} more"]
    named = [(name, why) for _, why in faults for name in sizes.changing if re.search(rf"\b{re.escape(name)}\b", why)]
    if named:
        reasons.append("a size that the model takes as fixed, or as equal to another, can be made so in dims")
    if name := next((name for name, why in named if _UNDECIDED.search(why)), None):
        reasons.append(f"a lower bound may settle it, as in dims={{{name!r}: gg.Dim({name!r}, min=2, max=...)}}")
    if any(kind.startswith(_ONE_MACHINE) for kind, _ in faults):
        reasons.append(
            "ONNX Runtime writes its nchwc ops for one kind of CPU, but not at the level ORT_ENABLE_EXTENDED"
        )
    if sizes.missing:
        example = dict.fromkeys(sizes.missing, 8)
        reasons.append(f"each symbolic size needs a bound, as in dims={example}, or on the command line --dim NAME=8")
    if faults:
        raise FormatError(f"{label}: ggjit cannot run this model: {'; '.join(reasons)}")
    if sizes.missing:
        raise ArgumentError(f"{label}: {reasons[0]}")
    if sizes.unused:
        warn(f"{label}: dims has {sizes.unused}, but no input has such a size")
