"""Registers the matrix products, with the norm before them and the elementwise chain after them fused in."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dims import Shape, dims_in, product, upper
from ggjit.graph.dtypes import FLOAT32, FLOAT64
from ggjit.graph.leaves import Constant
from ggjit.graph.patterns import Region, Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu import expressions
from ggjit.kernels.cpu.expressions import Expression, is_fusable, no_float64, overwritable
from ggjit.kernels.cpu.launch import Launch, Target
from ggjit.kernels.cpu.ops.movement import decodable
from ggjit.kernels.cpu.ops.normalization import NORMS, Norm
from ggjit.kernels.cpu.ops.reductions import is_thin
from ggjit.kernels.cpu.products.activations import encode_rows, records_shape
from ggjit.kernels.cpu.products.arithmetic import Arithmetic, FloatArithmetic, IntegerArithmetic
from ggjit.kernels.cpu.products.blocking import Product
from ggjit.kernels.cpu.products.code_panels import CodePanels
from ggjit.kernels.cpu.products.gemm import multiply
from ggjit.kernels.cpu.products.panels import FloatPanels, Panels, streams
from ggjit.kernels.cpu.products.units import unit_routine
from ggjit.kernels.quant.blocks import PART
from ggjit.kernels.quant.formats import format_of
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

PRODUCTS = ("matmul", "linear")


def _weights(node: Tensor) -> Tensor:
    """A product's second operand, as (..., out, in)."""
    return node.inputs[1] if node.op == "linear" else node.inputs[1].mT


def _has_constant_weights(node: Tensor) -> bool:
    weights = node.inputs[1]
    is_matrix = weights.ndim == 2 and (weights.dtype.is_quantized or upper(node.shape[-1]) > 1)
    return isinstance(weights.base, Constant) and is_matrix and not dims_in(weights.layout)


@dataclass(frozen=True)
class WithEpilogue:
    """A product alone; or an elementwise chain with the product, or the two of one input, that feed it."""

    accepts: Callable[[Tensor], bool]
    roots: Collection[str] = (*PRODUCTS, *expressions.OPS)

    def _is_product(self, node: Tensor) -> bool:
        return node.op in PRODUCTS and node.dtype is not FLOAT64 and self.accepts(node)

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        if root.op in PRODUCTS:
            return (root,)
        if not is_fusable(root):
            return None
        region = Region((), lambda n: is_fusable(n) or self._is_product(n), expressions.LONGEST, self._is_product)
        nodes = region.match(root, uses)
        products = [node for node in nodes if node.op in PRODUCTS]
        if not products:
            return None
        (x, w), others = products[0].inputs, products[1:]
        twins = [p for p in others if p.inputs[0] is x and p.inputs[1].dtype is w.dtype and _has_constant_weights(p)]
        fused = {products[0], *twins[: _has_constant_weights(products[0])]}
        return tuple(node for node in nodes if node.op not in PRODUCTS or node in fused)


def _products(match: Match) -> list[Tensor]:
    return [node for node in match.nodes if node.op in PRODUCTS]


def _panels(node: Tensor, target: Target, constant: bool) -> Panels:
    isa, dtype = target.isa, node.inputs[1].dtype
    if weights := format_of(dtype):
        return CodePanels(isa, streams(isa.int_tile.vectors), weights)
    if constant and dtype is not FLOAT32:
        return FloatPanels(isa, streams(isa.float_tile.vectors), dtype)
    return FloatPanels(isa, isa.float_tile.vectors, FLOAT32)


def _arithmetic(node: Tensor, target: Target) -> Arithmetic:
    isa, weights = target.isa, format_of(node.inputs[1].dtype)
    if weights is None or target.exact:
        strips = (isa.int_tile if weights else isa.float_tile).vectors
        return FloatArithmetic(isa.float_tile.rows, strips, _panels(node, target, True).depth)
    dot = isa.dot(8 if weights.table else weights.bits)
    return IntegerArithmetic(*isa.int_tile, PART, dot, weights.group, None if weights.has_minimum else weights.zero)


def _encoding(node: Tensor, batch: Shape, target: Target, selection: Selection) -> Launch:
    """The launch that makes a product's activations. Products of one input share it."""
    x, arithmetic = node.inputs[0], _arithmetic(node, target)

    def shares_it(user: Tensor) -> bool:
        kernel = selection.winner(user)
        packed = kernel is not None and kernel.generate is packed_product
        return packed and user.inputs[0] is x and _arithmetic(user, target) == arithmetic

    def make() -> Launch:
        out = temporary(records_shape(arithmetic, batch, product(x.shape[len(batch) : -1]), x.shape[-1]))
        sharers = {user for user in selection.uses.users[x] if shares_it(user)}
        if x.op in NORMS and x.dtype is FLOAT32 and selection.uses.is_private_to(x, sharers):
            selection.take([x])
            return Launch(encode_rows, out, arithmetic, x.inputs[0], Norm.of(x), x.inputs[1:], covers=[x])
        return Launch(encode_rows, out, arithmetic, x, None, ())

    return selection.share((id(x), len(batch), arithmetic), make)


def _multiplication(match: Match, panels: Panels, batch: Shape, activations: Tensor, weights: list[Tensor]) -> Launch:
    root, products = match.root, _products(match)
    node = products[0]
    epilogue, leaves = Expression.of([n for n in match.nodes if n.op not in PRODUCTS], given=products)
    sizes = product(node.shape[len(batch) : -1]), node.inputs[0].shape[-1], node.shape[-1]
    job = Product(_arithmetic(node, match.target), panels, batch, *sizes, node.dtype)
    arguments = job, unit_routine(job), activations, weights, epilogue, leaves
    return Launch(multiply, root, *arguments, overwrites=overwritable(root, leaves))


def _is_packable(match: Match) -> Support | bool:
    node = _products(match)[0]
    if not _has_constant_weights(node):
        return no("the second operand is not a constant matrix")
    if not match.target.packs:
        return no("the graph was not optimised, so its weights are not packed")
    return _is_float(match) and decodable(node.inputs[1])


def _is_float(match: Match) -> Support:
    return no_float64(match) if _products(match)[0].dtype.kind == "float" else no("it multiplies floats")


def _may_round(match: Match) -> Support | bool:
    if not _products(match)[0].inputs[1].dtype.is_quantized:
        return no("the weights are not quantised")
    return no('precision="exact" forbids rounding the activations') if match.target.exact else _is_packable(match)


@register_kernel(
    WithEpilogue(lambda node: _has_constant_weights(node) and node.inputs[1].dtype.is_quantized),
    name="packed_int8",
    backend="cpu",
    priority=100,
    supports=_may_round,
    attrs=expressions.ATTRS,
)
@register_kernel(
    WithEpilogue(_has_constant_weights),
    name="packed_float",
    backend="cpu",
    priority=90,
    supports=_is_packable,
    attrs=expressions.ATTRS,
)
def packed_product(match: Match, selection: Selection) -> list[Launch]:
    """By constant weights, which are packed once."""
    products = _products(match)
    panels = _panels(products[0], match.target, constant=True)
    encoding = _encoding(products[0], (), match.target, selection)
    weights: list[Tensor] = [PackedWeights(_weights(node), panels) for node in products]
    return [encoding, _multiplication(match, panels, (), encoding.tensors[0], weights)]


def _is_tileable(match: Match) -> Support | bool:
    node = _products(match)[0]
    if is_thin(node) and not node.inputs[1].dtype.is_quantized:
        return no("a single row or column does not repay packing")
    return _is_float(match) and decodable(node.inputs[1])


@register_kernel(
    WithEpilogue(lambda node: not is_thin(node)),
    name="tiled",
    backend="cpu",
    priority=20,
    supports=_is_tileable,
    attrs=expressions.ATTRS,
)
def tiled_product(match: Match, selection: Selection) -> list[Launch]:
    """By an operand that changes, and so is packed in each call."""
    products = _products(match)
    node = products[0]
    panels = _panels(node, match.target, constant=False)
    batched = node.inputs[1].ndim > 2
    encoding = _encoding(node, node.inputs[0].shape[:-2] if batched else (), match.target, selection)
    packings = [panels.packing(_weights(each)) for each in products]
    batch, weights = node.shape[:-2] if batched else (), [packing.tensors[0] for packing in packings]
    return [encoding, *packings, _multiplication(match, panels, batch, encoding.tensors[0], weights)]
