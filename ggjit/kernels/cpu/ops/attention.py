"""Registers flash attention, and chooses for each unit between its tiled and its streamed form."""

from __future__ import annotations

from collections.abc import Iterator

from ggjit.graph.dims import Size, exact_quotient, lower, minimum, product, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.graph.ops.attention import optional_inputs
from ggjit.kernels.cpu.attention.matrices import TiledInMatrices
from ggjit.kernels.cpu.attention.streamed import SHARE_EXTRAS, SHORTEST_SHARE, Shares, Streamed, merge
from ggjit.kernels.cpu.attention.tiled import Tiled
from ggjit.kernels.cpu.attention.unit import AttentionUnit, Options
from ggjit.kernels.cpu.attention.vectors import TiledInVectors
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.jit.values import BIT, Value
from ggjit.kernels.parts import no_float64
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

_LARGEST_GROUP = 8  # each head of a group has its own registers in the streamed form
_FEWEST_TILED = 4  # tokens; with fewer, most lanes of a tile would idle
_LARGEST_DIM = 1024  # the tiled form's scratch grows with it
_LARGEST_IN_MATRICES = 256
_ENOUGH_UNITS = 24  # for the threads to finish together

Results = tuple[View, ...]
"""The output, and then the memory for shares if the keys may be divided."""
Operands = tuple[View, View, View, View | None, View | None]
"""Queries, keys, values, positions and mask."""


def _group(heads: Size, key_heads: Size) -> tuple[int, int]:
    """How many query heads share their keys, and how many of those a unit takes."""
    sharing = upper(exact_quotient(heads, key_heads) or 1)
    return sharing, max(size for size in range(1, _LARGEST_GROUP + 1) if sharing % size == 0)


def _is_streamed(tokens: Size) -> Size:
    """1 or 0."""
    return 1 - minimum(tokens // _FEWEST_TILED, 1)


def _units(
    k: KernelBuilder, results: Results, operands: Operands, options: Options, block: int, shares: Size, keys_each: Size
) -> Iterator[tuple[AttentionUnit, Value, View | None]]:
    """The loop over units of up to `block` queries. It gives each one's share too, and the memory for its shares."""
    (out, *divided), (q, keys, values, positions, mask) = results, operands
    *batch, heads, tokens, value_dim = out.shape
    key_count, dim = keys.shape[-2:]
    q, keys, values = (x.broadcast_to((*batch, *x.shape[-3:])) for x in (q, keys, values))
    positions = positions and positions.broadcast_to(out.shape[:-1])
    mask = mask and mask.broadcast_to((*out.shape[:-1], key_count))
    sharing, group = _group(heads, keys.shape[-3])
    block, traffic = block // group, keys_each * (dim + value_dim)
    flops, read = 2 * group * minimum(tokens, block) * traffic, keys.dtype.block_bytes * traffic
    sizes = *batch, heads // group, ceil_div(tokens, block), shares

    for *index, part, piece, share in k.parallel(*sizes, flops=flops, bytes=read):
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
        yield unit, share, divided[0].at(*index).narrowed(head, group) if divided else None


def attend(k: KernelBuilder, results: Results, operands: Operands, options: Options, tiled: type[Tiled]) -> None:
    tokens, key_count = results[0].shape[-2], operands[1].shape[-2]
    most = 1 + sum(_is_streamed(tokens) * (memory.shape[-2] - 1) for memory in results[1:])
    for unit, share, memory in _units(k, results, operands, options, tiled.QUERIES, most, key_count // most):
        # The tiled form weights hidden values by zero, which spreads a NaN among them: then it is done again.
        undone = k.variable(BIT, 1)
        if upper(tokens) >= _FEWEST_TILED:
            with k.when(unit.tokens >= _FEWEST_TILED):
                undone.value = tiled(unit).run()
        with k.when(undone.value):
            for token in k.range(unit.first, unit.first + unit.tokens):
                streamed, shares = Streamed(unit), Shares.of(unit, token, k.size(most))
                with k.when(share < shares.used):
                    streamed.attend(token, shares, share)
                    with k.when(shares.used == 1):
                        streamed.store(unit.out.permuted((1, 0, 2)).at(token))
                    if memory is not None:
                        with k.when(shares.used > 1):
                            streamed.store(memory.permuted((1, 2, 0, 3)).at(token, share), is_share=True)


def merge_shares(k: KernelBuilder, results: Results, operands: Operands, options: Options) -> None:
    tokens, most = results[0].shape[-2], upper(results[1].shape[-2])
    queries = _LARGEST_GROUP * _FEWEST_TILED  # so that a unit has all the tokens
    for unit, _, memory in _units(k, results, operands, options, queries, _is_streamed(tokens), keys_each=1):
        assert memory is not None
        for token in k.range(unit.tokens):
            count = Shares.of(unit, token, most).used
            with k.when(count > 1):
                for head in k.range(unit.group):
                    merge(unit.out.at(head, token), memory.at(head, token), count)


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
    operands, tiled = (*node.inputs[:3], *optional_inputs(node)), _tiled_form(match)
    (*batch, heads, tokens, size), keys = node.shape, node.inputs[1]
    units = upper(product(batch) * heads) // _group(heads, keys.shape[-3])[1]
    count = min(-(-_ENOUGH_UNITS // max(1, units)), upper(keys.shape[-2]) // SHORTEST_SHARE)
    if count < 2 or lower(tokens) >= _FEWEST_TILED:
        return [Launch(attend, (node,), operands, options, tiled)]
    shares = temporary((*batch, heads, min(upper(tokens), _FEWEST_TILED - 1), count, size + SHARE_EXTRAS), FLOAT32)
    results = node, shares
    return [Launch(attend, results, operands, options, tiled), Launch(merge_shares, results, operands, options)]
