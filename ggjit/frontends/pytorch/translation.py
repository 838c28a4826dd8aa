"""Turns the nodes of a graph of ATen ops into ggjit's tensors and sizes."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ggjit.errors import ShapeError
from ggjit.frontends.pytorch.arrays import DTYPES
from ggjit.frontends.pytorch.ops import converter_for
from ggjit.frontends.pytorch.ops.shapes import scalar
from ggjit.graph import dims
from ggjit.graph.dims import Expr, same
from ggjit.graph.dtypes import FLOAT32, DType
from ggjit.graph.leaves import Constant, quantize
from ggjit.graph.ops.views import reshape
from ggjit.graph.scopes import scope
from ggjit.graph.tensor import Tensor

aten = torch.ops.aten
_RESHAPES = aten.view.default, aten._unsafe_view.default  # noqa: SLF001  # the op's name
_PRODUCTS = {aten.mm.default: 1, aten.addmm.default: 1, aten.bmm.default: 2}
"""How many of the last axes a reshape of each product must keep, to be a product itself."""
_ABOUT_MEMORY = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_ON_SIZES: dict[Any, Callable[..., Any]] = {
    **{op: op for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)},
    torch.sym_max: dims.maximum,
    torch.sym_min: dims.minimum,
    torch.sym_sum: lambda *terms: sum(tree_leaves(terms)),
}


def is_arithmetic(node: Node) -> bool:
    """Whether it computes a number from sizes."""
    is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    is_python = not isinstance(node.target, torch._ops.OperatorBase) and node.target is not operator.getitem  # noqa: SLF001  # it has no public name
    return node.op == "call_function" and is_number and (is_python or converter_for(node.target) is not None)


class Translation:
    """`values` starts with those of the graph's inputs. `quantised` keeps weights from one translation to the next."""

    def __init__(
        self, values: dict[Node, Any], weight_dtype: DType | None = None, quantised: dict[Node, Tensor] | None = None
    ) -> None:
        self.values, self._weight_dtype, self._quantised = values, weight_dtype, {} if quantised is None else quantised

    def add(self, node: Node) -> Any:
        with contextlib.ExitStack() as scopes:
            for name in _modules_of(node):
                scopes.enter_context(scope(name))
            self.values[node] = value = self._translated(node)
        return value

    def _translated(self, node: Node) -> Any:
        arguments = [*map_arg(node.args, self.values.__getitem__)]
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        if converter_for(node.target) is None:
            return _computed(node.target, arguments)
        if node.target in _RESHAPES and (product := self._batched_product(node, arguments[1])) is not None:
            return product
        return self.alone(node)

    def alone(self, node: Node) -> Any:
        """An ATen op's results, with no regard for its neighbours."""
        return self._converted(node, [*map_arg(node.args, self.values.__getitem__)])

    def _converted(self, node: Node, arguments: list[Any]) -> Any:
        converter, wanted = converter_for(node.target), node.meta["val"]
        assert converter is not None
        named = {name: value for name, value in node.kwargs.items() if name not in _ABOUT_MEMORY}
        named = dict(map_arg(named, self.values.__getitem__))
        if converter.takes_dtype:
            named["dtype"] = DTYPES[wanted.dtype]
        if operands := arguments[converter.operands]:
            dtype = _working_dtype(node.args[converter.operands], wanted)
            arguments[converter.operands] = [None if x is None else _operand(x, dtype) for x in operands]
        if _PRODUCTS.get(node.target) == 1:
            arguments[-1] = self._weights(node.args[-1])
        return _cast(converter.build(*arguments, **named), wanted)

    def _weights(self, node: Node) -> Tensor:
        """A product's second operand, quantised if that was asked for and it is a matrix of weights."""
        value: Tensor = self.values[node]
        dtype = self._weight_dtype
        if dtype is None or value.ndim != 2 or not isinstance(value.base, Constant) or dims.dims_in(value.layout):
            return value
        if value.dtype.kind != "float" or value.shape[0] % dtype.block_size:
            return value
        if node not in self._quantised:
            self._quantised[node] = quantize(value.mT.numpy(), dtype)
        return self._quantised[node].mT

    def _batched_product(self, reshaping: Node, sizes: list[Any]) -> Tensor | None:
        """PyTorch flattens a product's batch axes and restores them after, which would prevent fusion."""
        node = reshaping.args[0]
        if (kept := _PRODUCTS.get(node.target)) is None or node.op != "call_function" or len(node.users) > 1:
            return None
        shape, flat = reshape(self.values[node], sizes).shape, self.values[node].shape
        if len(shape) < kept or not same(shape[-kept:], flat[-kept:]):
            return None
        arguments = [self.values[each] for each in node.args]
        if any(bias.ndim > 1 for bias in arguments[:-2]):
            return None
        arguments[-2] = self._unflattened(node.args[-2], shape[:-kept], kept)
        if kept == 2:
            arguments[-1] = self._unflattened(node.args[-1], shape[:-kept], kept)
        product: Tensor = self._converted(node, arguments)
        return product

    def _unflattened(self, node: Node, batch: dims.Shape, kept: int) -> Tensor:
        source = node.args[0] if node.target in _RESHAPES else node
        return reshape(self.values[source], (*batch, *self.values[node].shape[-kept:]))


def _modules_of(node: Node) -> list[str]:
    """The names of the modules that a node lies in, each without its parent's: "encoder", "layer.3", "attention"."""
    names, parent = [], ""
    for path, _ in node.meta.get("nn_module_stack", {}).values():
        if parent and path.startswith(parent) and path != parent:
            names.append(path.removeprefix(parent).lstrip("."))
        elif not parent and "." in path:
            names.append(path.partition(".")[2])
        parent = path
    return names


def _computed(function: Any, arguments: list[Any]) -> Any:
    leaves = tree_leaves(arguments)
    if not any(isinstance(each, Expr) for each in leaves):
        return function(*arguments)
    if function not in _ON_SIZES or not all(map(dims.is_size, leaves)):
        raise ShapeError(f"{function.__name__} takes no size that changes")
    return _ON_SIZES[function](*arguments)


def _working_dtype(operands: tuple[Any, ...], result: torch.Tensor) -> DType:
    """The dtype that PyTorch promotes some operands to."""
    dtype = result.dtype
    if dtype is torch.bool:
        values = [_example(each.meta["val"]) if isinstance(each, Node) else each for each in operands]
        dtype = torch.result_type(values[0], values[-1])
    return DTYPES[dtype]


def _example(value: Any) -> Any:
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(value), value)


def _operand(value: Any, dtype: DType) -> Tensor:
    """PyTorch computes on narrow floats in float32, and keeps the precision of a number beside them."""
    if dtype.kind == "float" and dtype.block_bytes == 2:
        return (value.astype(dtype) if isinstance(value, Tensor) else scalar(value, FLOAT32)).astype(FLOAT32)
    return scalar(value, dtype)


def _cast(result: Any, wanted: Any) -> Any:
    if isinstance(result, tuple | list):
        return [_cast(each, like) for each, like in zip(result, wanted, strict=True)]
    return result.astype(DTYPES[wanted.dtype], copy=False) if isinstance(result, Tensor) else result
