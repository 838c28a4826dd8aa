"""Registers flash attention, and chooses for each unit between its tiled and its streamed form."""

from __future__ import annotations

from ggjit.graph.dims import exact_quotient, minimum, upper
from ggjit.graph.ops.attention import optional_inputs
from ggjit.kernels.cpu.attention.matrices import TiledInMatrices
from ggjit.kernels.cpu.attention.streamed import Streamed
from ggjit.kernels.cpu.attention.tiled import Tiled
from ggjit.kernels.cpu.attention.unit import AttentionUnit, Options
from ggjit.kernels.cpu.attention.vectors import TiledInVectors
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.jit.values import BIT
from ggjit.kernels.parts import no_float64
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection

_LARGEST_GROUP = 8  # each head of a group has its own registers in the streamed form
_FEWEST_TILED = 4  # tokens; with fewer, most lanes of a tile would idle
_LARGEST_DIM = 1024  # the tiled form's scratch grows with it
_LARGEST_IN_MATRICES = 256


def attend(
    k: KernelBuilder,
    out: View,
    q: View,
    keys: View,
    values: View,
    positions: View | None,
    mask: View | None,
    options: Options,
    tiled: type[Tiled],
) -> None:
    *batch, heads, tokens, value_dim = out.shape
    key_count, dim = keys.shape[-2:]
    q, keys, values = (x.broadcast_to((*batch, *x.shape[-3:])) for x in (q, keys, values))
    positions = positions and positions.broadcast_to(out.shape[:-1])
    mask = mask and mask.broadcast_to((*out.shape[:-1], key_count))
    sharing = upper(exact_quotient(heads, keys.shape[-3]) or 1)
    group = max(size for size in range(1, _LARGEST_GROUP + 1) if sharing % size == 0)
    block = tiled.QUERIES // group
    traffic = key_count * (dim + value_dim)
    flops, read = 2 * group * minimum(tokens, block) * traffic, keys.dtype.block_bytes * traffic

    for *index, part, piece in k.parallel(*batch, heads // group, ceil_div(tokens, block), flops=flops, bytes=read):
        head = part * group
        shared, _ = divmod(head, sharing)
        unit = AttentionUnit(
            k,
            options,
            out.at(*index).narrowed(head, group),
            q.at(*index).narrowed(head, group),
            keys.at(*index, shared),
            values.at(*index, shared),
            positions and positions.at(*index, head),
            mask and mask.at(*index).narrowed(head, group),
            *k.span(piece, block, tokens),
        )
        # The tiled form weights hidden values by zero, which spreads a NaN among them: then it is done again.
        undone = k.variable(BIT, 1)
        if upper(tokens) >= _FEWEST_TILED:
            with k.when(unit.tokens >= _FEWEST_TILED):
                undone.value = tiled(unit).run()
        with k.when(undone.value):
            for token in k.range(unit.first, unit.first + unit.tokens):
                Streamed(unit).run(token)


def _tiled_form(match: Match) -> type[Tiled]:
    keys_and_values = match.root.inputs[1:3]
    fit = all(each.dtype.block_bytes == 2 and upper(each.shape[-1]) <= _LARGEST_IN_MATRICES for each in keys_and_values)
    return TiledInMatrices if fit and match.target.isa.matrix_unit and not match.target.exact else TiledInVectors


def _fits(match: Match) -> Support:
    _, keys, values, *_ = match.root.inputs
    if max(upper(keys.shape[-1]), upper(values.shape[-1])) > _LARGEST_DIM:
        return no(f"its heads have at most {_LARGEST_DIM} dimensions")
    return no("it counts keys in 32 bits") if upper(keys.shape[-2]) >= 2**31 else no_float64(match)


@register_kernel(
    "attention",
    name="flash",
    backend="cpu",
    supports=_fits,
    attrs=["causal", "window", "positioned", "masked", "spelled_in", "fill"],
)
def attention(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    options = Options(*(node.attrs[name] for name in Options._fields))
    return [Launch(attend, node, *node.inputs[:3], *optional_inputs(node), options, _tiled_form(match))]
