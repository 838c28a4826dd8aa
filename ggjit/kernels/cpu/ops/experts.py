"""Registers the product of a mixture of experts, whose weights are packed once."""

from __future__ import annotations

from functools import reduce

from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dims import dims_in, key, maximum, upper
from ggjit.graph.dtypes import FLOAT64, INT32, INT64
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.ops.loops import decodable
from ggjit.kernels.cpu.ops.matmul import method_for, panels_for
from ggjit.kernels.cpu.products.activations import rounding_routines
from ggjit.kernels.cpu.products.experts import Mixture, encode_sorted, multiply_blocks, sort_rows
from ggjit.kernels.cpu.products.gemm import unit_routines
from ggjit.kernels.cpu.products.method import Method
from ggjit.kernels.cpu.products.records import RecordLayout
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary
from ggjit.loops.ends import epilogue_of

_LARGEST = 1 << 16  # so that a row, or a count for each expert, fits in scratch


def _is_packable(match: Match) -> Support | bool:
    node = match.sources[0]
    _, weights, experts = node.inputs
    if not (isinstance(weights.base, Constant) and match.target.packs) or dims_in(weights.layout):
        return no("the weights are not packed constants")
    if node.dtype is FLOAT64 or experts.dtype not in (INT32, INT64):
        return no("it takes no float64, and only int32 or int64 indices")
    if not all(0 < upper(size) <= _LARGEST for size in weights.shape[::2]):
        return no(f"it takes 1 to {_LARGEST:,} experts and inputs")
    return decodable(weights)


def _form_a_gate(first: Tensor, second: Tensor) -> bool:
    (x, w, experts), (other_x, other_w, other_experts) = first.inputs, second.inputs
    are_alike = w.dtype is other_w.dtype and key(w.shape) == key(other_w.shape)
    return x is other_x and experts is other_experts and are_alike


@register_kernel(
    "expert_linear",
    name="packed_experts",
    backend="cpu",
    priority=100,
    supports=_is_packable,
    epilogue=True,
    pairs=_form_a_gate,
)
def packed_experts(match: Match, selection: Selection) -> list[Launch]:
    """A matrix unit is not used, as an expert often has only a row or two."""
    node = match.sources[0]
    x, stacked, experts = node.inputs
    panels = panels_for(node, match.target, constant=True)
    method = method_for(node, panels, match.target)
    method = Method(method.few) if method.in_matrix_unit else method
    count, columns, inner = map(upper, stacked.shape)
    job = Mixture(method, panels, node.shape[:-1], count, inner, columns)

    blocks, slot_of, row_in = (temporary(shape, INT64) for shape in ((job.blocks, 3), (job.rows,), (job.slots,)))
    records = temporary((reduce(maximum, (RecordLayout(x, job.slots, inner).size for x in method.needed(job.rows))),))
    weights = [PackedWeights(each.inputs[1], panels) for each in match.sources]
    routines, ending = unit_routines(job.of_one), epilogue_of(match.sources, match.group)
    return [
        Launch(sort_rows, (blocks, slot_of, row_in), job, experts),
        Launch(encode_sorted, records, job, rounding_routines(method, job.rows, inner), x, slot_of),
        Launch(multiply_blocks, match.root, job, routines, (records, blocks, row_in), weights, *ending),
    ]
