"""Rounds activations to 16 bits for tensor cores. A power of two for each row keeps it within float16's range."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from ggjit.graph.dims import same, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda.instructions import WARP
from ggjit.kernels.cuda.staging import HALVES
from ggjit.kernels.gpu.ir import F32, U32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.products.outliers import WorkgroupRow, limit_for_float16, outlier_lists, set_aside
from ggjit.kernels.gpu.products.product import Product
from ggjit.kernels.gpu.tiles import load_padded
from ggjit.kernels.gpu.tuning import power_of_two
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

_EXPONENT, _ONE = 0x7F800000, 0x3F800000
_HEADROOM = 14 << 23  # the largest value goes to between 2¹⁴ and 2¹⁵


def largest_exponent(values: Iterable[Value]) -> Value:
    return reduce(Value.at_least, (value.bitcast(U32) & _EXPONENT for value in values))


def scale_and_inverse(exponent: Value) -> tuple[Value, Value]:
    """What to multiply a row by after it has been multiplied by the inverse and rounded."""
    bits = exponent.at_least(_HEADROOM + (1 << 23)) - _HEADROOM
    return bits.bitcast(F32), (2 * _ONE - bits).bitcast(F32)


def narrow_rows(k: KernelBuilder, out: Sequence[View], x: View) -> None:
    (row,), (narrow, scales, lists) = k.group, out
    whole = WorkgroupRow(k, x.shape[-1], lambda start, count: load_padded(x.row(row), start, count, count))
    rest = set_aside(whole, limit_for_float16(whole), lists.at(row))
    scale, inverse = scale_and_inverse(rest.largest() & _EXPONENT)
    for start, values in rest.runs(HALVES):
        narrow.at(row).store(start, [value * inverse for value in values])
    with k.when(k.thread == 0):
        scales[row] = scale


def narrowed(job: Product, selection: Selection) -> tuple[list[Launch], Tensor, list[Tensor]]:
    """Converts many rows of activations to the weights' dtype. Returns the launch, them, and their scales and outliers.

    Activations that have that dtype already need only themselves.
    """
    x, dtype, when = job.x, job.weights[0].dtype, job.when_many
    if x.dtype is dtype:
        return [], x, []

    def make() -> Launch:
        slices = ceil_div(job.depth, HALVES)
        out = (
            temporary((job.rows, slices * HALVES), dtype),
            temporary((job.rows,), FLOAT32),
            outlier_lists(job.rows, job.depth),
        )
        threads = min(max(power_of_two(upper(slices)), WARP), job.target.tuning.threads)
        return Launch(narrow_rows, out, x, grid=[job.rows], threads=threads, when=when)

    launch = selection.share((narrow_rows, id(x), dtype.name, str(when)), make)
    narrow, *remainders = launch.writes
    return [launch], narrow if same(narrow.shape[1], job.depth) else narrow[:, : job.depth], remainders
