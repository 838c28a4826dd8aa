"""Registers the matrix products, which take a prologue and an epilogue."""

from __future__ import annotations

from dataclasses import replace

from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dims import Shape, dims_in, key, product, same, upper
from ggjit.graph.dtypes import BFLOAT16, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, INT8, INT32
from ggjit.graph.leaves import Constant
from ggjit.graph.rewrites import constant_values
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu import matrices
from ggjit.kernels.cpu.dots import WordDot
from ggjit.kernels.cpu.kernel import ceil_div
from ggjit.kernels.cpu.launch import Launch, Target
from ggjit.kernels.cpu.ops.loops import decodable
from ggjit.kernels.cpu.products.activations import encode_rows, records_shape, rounding_routines
from ggjit.kernels.cpu.products.arithmetic import Arithmetic, BfloatArithmetic, FloatArithmetic, IntegerArithmetic
from ggjit.kernels.cpu.products.blocking import Product
from ggjit.kernels.cpu.products.code_panels import CodePanels
from ggjit.kernels.cpu.products.exact_bytes import (
    NARROW_ZERO,
    WIDE_ZERO,
    ByteArithmetic,
    BytePanels,
    PairedByteArithmetic,
)
from ggjit.kernels.cpu.products.few_rows import multiply_few_rows
from ggjit.kernels.cpu.products.gemm import multiply, unit_routines
from ggjit.kernels.cpu.products.method import Method
from ggjit.kernels.cpu.products.panels import FloatPanels, PairPanels, Panels, streams
from ggjit.kernels.cpu.products.transposed import encode_columns, is_transposed, packing
from ggjit.kernels.in_place import overwritable
from ggjit.kernels.parts import PRODUCTS, avoids, is_byte_product, is_thin
from ggjit.kernels.quant.blocks import PART
from ggjit.kernels.quant.formats import format_of
from ggjit.kernels.registry import YES, Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary
from ggjit.loops.ends import epilogue_of

_PAIRED_ROWS = 3  # with two steps of weights at once, no more fit in 16 registers
_MOST_TILE_ROWS = 8  # which a product with few columns takes, to keep enough sums in flight
_FEW_ROWS, _FEW_ROWS_IF_UNCACHED, _UNCACHED_BYTES = 16, 40, 1 << 24  # on Zen 3, packing wins beyond these
_SHORTEST_RUN = 32
_PAIRED_ROWS = 3  # of a tile that also keeps 16-bit sums in registers
_LONGEST_IN_TILES = 1 << 16  # terms, which are all summed in float32


def _weights(node: Tensor) -> Tensor:
    """A product's second operand, as (..., out, in)."""
    return node.inputs[1] if node.op == "linear" else node.inputs[1].mT


def _has_constant_weights(node: Tensor) -> bool:
    weights = node.inputs[1]
    is_matrix = weights.ndim == 2 and (weights.dtype.is_quantized or upper(node.shape[-1]) > 1)
    return isinstance(weights.base, Constant) and is_matrix and not dims_in(weights.layout)


def _form_a_gate(first: Tensor, second: Tensor) -> bool:
    (x, w), (other_x, other_w) = first.inputs, second.inputs
    return x is other_x and w.dtype is other_w.dtype and _has_constant_weights(first) and _has_constant_weights(second)


def panels_for(node: Tensor, target: Target, constant: bool) -> Panels:
    isa, dtype = target.isa, node.inputs[1].dtype
    if weights := format_of(dtype):
        return CodePanels(isa, streams(isa.int_tile.vectors), weights)
    if dtype is INT8:
        values = constant_values(node.inputs[1])
        is_narrow = values is not None and -NARROW_ZERO <= values.min(initial=0) <= values.max(initial=0) <= NARROW_ZERO
        return BytePanels(isa, streams(isa.int_tile.vectors), NARROW_ZERO if is_narrow else WIDE_ZERO)
    if constant and dtype.block_bytes == 2:
        return (PairPanels if dtype is BFLOAT16 else FloatPanels)(isa, streams(isa.float_tile.vectors), dtype)
    wide = FLOAT64 if dtype is FLOAT64 else FLOAT32
    needed = max(1, upper(ceil_div(node.shape[-1], isa.lanes)))
    return FloatPanels(isa, min(isa.float_tile.vectors * 4 // wide.block_bytes, 1 << (needed - 1).bit_length()), wide)


def _vector_arithmetic(panels: Panels, target: Target) -> Arithmetic:
    isa = target.isa
    if isinstance(panels, FloatPanels) and panels.dtype in (FLOAT32, FLOAT64):
        is_narrow = panels.strips * panels.dtype.block_bytes < 4 * isa.float_tile.vectors
        rows = _MOST_TILE_ROWS if is_narrow else isa.float_tile.rows
        return FloatArithmetic(rows, panels.strips, panels.depth, dtype=panels.dtype)
    if not isinstance(panels, CodePanels):
        rounds = panels.holds_pairs and isa.has_bfloat_dot and not target.exact
        return (BfloatArithmetic if rounds else FloatArithmetic)(*isa.float_tile, panels.depth)
    if target.exact:
        return FloatArithmetic(isa.float_tile.rows, isa.int_tile.vectors, panels.depth)
    weights = panels.format
    dot = isa.dot(8 if weights.table else weights.bits)
    return IntegerArithmetic(*isa.int_tile, PART, dot, weights.group, None if weights.has_minimum else weights.zero)


def _byte_arithmetic(node: Tensor, panels: BytePanels, target: Target) -> ByteArithmetic:
    isa, weights = target.isa, constant_values(_weights(node))
    dot = isa.dot(8) if isa.dot(8).takes_lowest else WordDot()
    pairs = isa.coarser_dot(dot) if panels.zero == NARROW_ZERO else None
    if pairs and weights is not None and PairedByteArithmetic.suits(weights):
        return PairedByteArithmetic(_PAIRED_ROWS, isa.int_tile.vectors, PART, pairs, panels.zero, dtype=INT32)
    return ByteArithmetic(*isa.int_tile, PART, pairs or dot, panels.zero, dtype=INT32)


def method_for(node: Tensor, panels: Panels, target: Target) -> Method:
    """A matrix unit takes narrow weights, unless the result is a float16, which is finer than its operands would be."""
    if isinstance(panels, BytePanels):
        return Method(_byte_arithmetic(node, panels, target))
    vectors, has_tiles = _vector_arithmetic(panels, target), target.isa.matrix_unit and not target.exact
    is_narrow = not isinstance(panels, FloatPanels) or (panels.dtype.block_bytes == 2 and node.dtype is not FLOAT16)
    if has_tiles and is_narrow and upper(node.inputs[0].shape[-1]) <= _LONGEST_IN_TILES:
        return Method(vectors, BfloatArithmetic(matrices.BLOCK, 2, matrices.DEPTH), in_matrix_unit=True)
    if isinstance(vectors, IntegerArithmetic) and (dot := target.isa.coarser_dot(vectors.dot)):
        return Method(vectors, replace(vectors, dot=dot))
    return Method(vectors)


def _encoding(node: Tensor, method: Method, batch: Shape, target: Target, selection: Selection) -> Launch:
    """The launch that makes a product's activations. Products of one input share it."""
    x = node.inputs[0]

    def shares_it(user: Tensor) -> bool:
        kernel = selection.winner(user)
        packed = kernel is not None and kernel.generate is packed_product
        return packed and user.inputs[0] is x and method_for(user, panels_for(user, target, True), target) == method

    def make() -> Launch:
        sizes = product(x.shape[len(batch) : -1]), x.shape[-1]
        out = temporary(records_shape(method, batch, *sizes))
        routines = selection.share((method, key(sizes)), lambda: rounding_routines(method, *sizes))
        if (taken := selection.prologue(x, shares_it, lambda prologue, group: True)) is None:
            return Launch(encode_rows, out, method, x.shape, None, [x], routines)
        prologue, group = taken
        return Launch(encode_rows, out, method, x.shape, prologue, group.tensors[1:], routines, covers=group.nodes)

    return selection.share((id(x), len(batch), method), make)


def _job(match: Match, panels: Panels, batch: Shape) -> Product:
    node = match.sources[0]
    sizes = product(node.shape[len(batch) : -1]), node.inputs[0].shape[-1], node.shape[-1]
    return Product(method_for(node, panels, match.target), panels, batch, *sizes, node.dtype)


def _multiplication(match: Match, selection: Selection, job: Product, rows: Tensor, weights: list[Tensor]) -> Launch:
    epilogue, leaves = epilogue_of(match.sources, match.group)
    arguments = job, selection.share(key(job), lambda: unit_routines(job)), rows, weights, epilogue, leaves
    return Launch(multiply, match.root, *arguments, overwrites=overwritable(match.root, leaves))


def _is_packable(match: Match) -> Support | bool:
    node = match.sources[0]
    if not _has_constant_weights(node):
        return no("the second operand is not a constant matrix")
    if not match.target.packs:
        return no("the graph was not optimised, so its weights are not packed")
    return YES


def _packs_floats(match: Match) -> Support | bool:
    return _is_packable(match) and _is_float(match) and decodable(match.sources[0].inputs[1])


def _multiplies_bytes(match: Match) -> Support | bool:
    return _is_packable(match) if is_byte_product(match.sources[0]) else no("its operands are not int8")


def _is_float(match: Match) -> Support:
    return (
        avoids({COMPLEX64, COMPLEX128}, match) if match.sources[0].dtype.kind == "float" else no("it multiplies floats")
    )


def _may_round(match: Match) -> Support | bool:
    if not match.sources[0].inputs[1].dtype.is_quantized:
        return no("the weights are not quantised")
    return no('precision="exact" forbids rounding the activations') if match.target.exact else _packs_floats(match)


@register_kernel(
    *PRODUCTS,
    name="packed_bytes",
    backend="cpu",
    priority=100,
    supports=_multiplies_bytes,
    prologue=True,
    epilogue=True,
)
@register_kernel(
    *PRODUCTS,
    name="packed_int8",
    backend="cpu",
    priority=100,
    supports=_may_round,
    prologue=True,
    epilogue=True,
    pairs=_form_a_gate,
)
@register_kernel(
    *PRODUCTS,
    name="packed_float",
    backend="cpu",
    priority=90,
    supports=_packs_floats,
    prologue=True,
    epilogue=True,
    pairs=_form_a_gate,
)
def packed_product(match: Match, selection: Selection) -> list[Launch]:
    """By constant weights, which are packed once."""
    products = match.sources
    job = _job(match, panels_for(products[0], match.target, constant=True), ())
    encoding = _encoding(products[0], job.method, (), match.target, selection)
    weights: list[Tensor] = [PackedWeights(_weights(node), job.panels) for node in products]
    return [encoding, _multiplication(match, selection, job, encoding.tensors[0], weights)]


def _has_few_rows(match: Match) -> Support | bool:
    node = match.sources[0]
    x, weights = node.inputs[0], _weights(node)
    most = _FEW_ROWS_IF_UNCACHED if weights.max_bytes >= _UNCACHED_BYTES else _FEW_ROWS
    if weights.ndim > 2 or is_thin(node) or upper(product(x.shape[:-1])) > most:
        return no(f"it takes 2 to {most} rows and one matrix")
    if node.dtype not in (FLOAT32, FLOAT64) or weights.dtype is not node.dtype or x.dtype is not node.dtype:
        return no("it takes float32 or float64 on both sides")
    is_dense = any(
        same(stride, 1) and upper(size) >= _SHORTEST_RUN for size, stride in zip(*weights.layout[:2], strict=True)
    )
    return is_dense or no("the matrix has no long, dense axis")


@register_kernel(*PRODUCTS, name="few_rows", backend="cpu", priority=30, supports=_has_few_rows, epilogue=True)
def few_rows_product(match: Match, selection: Selection) -> list[Launch]:
    """By an operand that changes, and is not worth packing."""
    node = match.sources[0]
    epilogue, leaves = epilogue_of(match.sources, match.group)
    return [Launch(multiply_few_rows, match.root, node.inputs[0], _weights(node), epilogue, leaves)]


def _is_tileable(match: Match) -> Support | bool:
    node = match.sources[0]
    if is_thin(node) and not node.inputs[1].dtype.is_quantized:
        return no("a single row or column does not repay packing")
    return _is_float(match) and decodable(node.inputs[1])


@register_kernel(
    *PRODUCTS,
    name="tiled",
    backend="cpu",
    priority=20,
    supports=_is_tileable,
    epilogue=True,
    pairs=_form_a_gate,
)
def tiled_product(match: Match, selection: Selection) -> list[Launch]:
    """By an operand that changes, and so is packed in each call."""
    products = match.sources
    node = products[0]
    x, is_batched = node.inputs[0], node.inputs[1].ndim > 2
    job = _job(match, panels_for(node, match.target, constant=False), node.shape[:-2] if is_batched else ())
    packings = [packing(job.panels, _weights(each)) for each in products]
    weights = [each.tensors[0] for each in packings]
    if is_transposed(x) and node.inputs[1].dtype is FLOAT32:
        records = temporary(records_shape(job.method, x.shape[:-2] if is_batched else (), job.rows, job.inner))
        encoding = Launch(encode_columns, records, job.arithmetic, x)
        return [encoding, *packings, _multiplication(match, selection, job, records, weights)]
    if job.reads_rows_once:
        last = _multiplication(match, selection, job._replace(encodes=True), x, weights)
        last.overwrites = tuple(each for each in last.overwrites if each.home is not x.home)
        return [*packings, last]
    encoding = _encoding(node, job.method, x.shape[:-2] if is_batched else (), match.target, selection)
    return [encoding, *packings, _multiplication(match, selection, job, encoding.tensors[0], weights)]
