"""Looks an op up in the ONNX standard: which version a model means, and the function that defines it, if one does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from ggjit.errors import FormatError
from ggjit.formats.onnx.reading import type_of
from ggjit.graph.tensor import Tensor

OLDEST, NEWEST = 7, 29
"""The opsets that the converters were written for. In any other, an op that is the same as in these is accepted."""


def opset_of(imports: Iterable[onnx.OperatorSetIdProto], default: int = 0) -> int:
    return next((entry.version for entry in imports if is_standard(entry.domain)), default)


def is_standard(domain: str) -> bool:
    return domain in ("", "ai.onnx")


def qualified(node: onnx.NodeProto) -> str:
    return str(node.op_type) if is_standard(node.domain) else f"{node.domain}.{node.op_type}"


def schema_of(name: str, opset: int) -> OpSchema | None:
    """None for an op that onnx does not know, such as one of ONNX Runtime's own."""
    domain, _, op = name.rpartition(".")
    if not onnx.defs.has(op, domain):
        return None
    if domain:
        return onnx.defs.get_schema(op, domain)
    if op == "LayerNormalization":  # ONNX Runtime writes it into models of any opset
        opset = max(opset, 17)

    def version(within: int) -> int | None:
        return onnx.defs.get_schema(op, within).since_version if onnx.defs.has(op, within) else None

    if version(opset) is None:
        raise FormatError(f"opset {opset} has no such op")
    if version(opset) != version(min(max(opset, OLDEST), NEWEST)):
        raise FormatError(f"its form in opset {opset} is not supported; export with opset {OLDEST} to {NEWEST}")
    return onnx.defs.get_schema(op, opset)


def attribute_type(schema: OpSchema, name: str) -> int | None:
    attribute: Any = schema.attributes.get(name)
    return None if attribute is None else int(attribute.type)


def has_body(name: str) -> bool:
    domain, _, op = name.rpartition(".")
    standard: Any = onnx.defs.has(op, domain) and onnx.defs.get_schema(op, domain)
    return bool(standard and standard.all_function_opset_versions)


def body_of(schema: OpSchema, opset: int, node: onnx.NodeProto, inputs: Sequence[Tensor | None]) -> onnx.FunctionProto:
    """The standard's own spelling of a node in simpler ops."""
    standard: Any = schema  # its stubs lack these members
    versions = standard.all_function_opset_versions
    if not versions:
        raise FormatError(f"its form in opset {opset} is not supported; export with a later one")
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in standard.function_opset_versions:
        text = standard.get_function_with_opset_version(version)
    else:
        types = [b"" if x is None else type_of(x).SerializeToString() for x in inputs]
        text = standard.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
    if not body.node:
        raise FormatError("the op is not supported with these inputs")
    body.attribute_proto.extend(each.default_value for each in schema.attributes.values() if each.default_value.name)
    return body
