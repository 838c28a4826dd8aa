"""How user code adds a weight format."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ggjit.discovery import Registration
from ggjit.errors import ArgumentError, as_count, require_type
from ggjit.graph import arrays
from ggjit.graph.dtypes import Array, CustomFormat, add_format, gguf_format
from ggjit.graph.origins import blaming
from ggjit.kernels.quant.blocks import FORMATS, PART, Block, Decoded, WeightFormat
from ggjit.kernels.quant.provenance import Provenance, TracedLanes, traced

Codec = Callable[[Array], Array]

_BLOCKS_AT_ONCE = 2048  # so that NumPy's temporaries stay in the cache


def register_format(
    name: str,
    /,
    *,
    block_size: int,
    block_bytes: int,
    layout: Callable[[Block], Sequence[Any]] | None = None,
    zero: int = 0,
    table: Sequence[int] = (),
    decode: Codec | None = None,
    encode: Codec | None = None,
) -> Registration:
    """Adds a block format, which constants can then have as their dtype.

    `layout(block)` says where a block has its codes and its float16 scale. A weight is worth scale · (code − zero), or
    with a `table` scale · (table[code] − zero). With that, the built-in kernels of every device read the format.
    `decode` says the same in NumPy, for any format: it turns rows of `block_bytes` bytes into rows of `block_size`
    floats. `encode` goes the other way, for `quantize`.
    """
    if not (isinstance(name, str) and name.isidentifier() and name.islower()):
        raise ArgumentError(f"register_format: the name must be one word in lower case, not {name!r}")
    for what, count in (("block_size", block_size), ("block_bytes", block_bytes)):
        as_count("register_format", what, count, least=1)
    for what, function in (("layout", layout), ("decode", decode), ("encode", encode)):
        require_type("register_format", what, function, Callable | None, "a function")
    require_type("register_format", "table", table, tuple | list, "a list of 16 bytes")
    zero, levels = (
        as_count("register_format", "zero", zero),
        tuple(as_count("register_format", "table", x) for x in table),
    )
    if (known := gguf_format(name)) and (known.block_size, known.block_bytes) != (block_size, block_bytes):
        raise ArgumentError(
            f"register_format: GGUF's {name} has {known.block_size} weights in {known.block_bytes} bytes"
        )
    if not (layout or decode):
        raise ArgumentError(f"register_format: {name} needs a layout, a decode function or both")

    def described(block: Block) -> Decoded:
        assert layout
        return Decoded(*layout(block))

    with blaming(f"register_format: {name}"):
        fields = traced(described) if layout else None
    if fields and (fault := next(_faults(fields, block_size, block_bytes, zero, levels), None)):
        raise ArgumentError(f"register_format: the layout of {name} cannot be used: {fault}")
    by_layout = partial(_decoded, fields, zero, levels) if fields else None
    digest = hashlib.sha256(repr((block_size, block_bytes, fields, zero, levels)).encode()).hexdigest()[:16]
    dtype = CustomFormat(name, "quantized", block_bytes, block_size, digest, decode or by_layout, encode)
    if decode and by_layout:
        _require_agreement(dtype, by_layout)
    registration = add_format(dtype)
    if fields:  # it stays, for the constants that are made meanwhile
        subs = fields.sub_scales
        group = block_size // len(subs.lanes) if subs else PART
        traits = _bits(fields.codes), zero, fields.minimum is not None, group, levels, subs is None
        FORMATS[dtype] = WeightFormat(dtype, described, *traits)
    return registration


def _bits(codes: TracedLanes) -> int:
    used = (position + 1 for lane in codes.lanes for position, place in enumerate(lane) if place is not None)
    return max(1, codes.flip.bit_length(), *used)


def _faults(fields: Provenance, size: int, block_bytes: int, zero: int, table: Sequence[int]) -> Iterator[str]:
    """What the built-in kernels could not read."""

    def holds(field: object, counts: Sequence[int], width: int) -> bool:
        return isinstance(field, TracedLanes) and len(field.lanes) in counts and len(field.lanes[0]) == width

    codes, scale, minimum, sub_scales, sub_minima = fields
    if size not in (32, 64, 128, 256):
        yield "a block has 32, 64, 128 or 256 weights"
    if not holds(codes, [size], 8) or codes.bias:
        yield f"it must give {size} unsigned codes first, a byte each; `zero` says what is subtracted from them"
    if not all(holds(half, [1], 16) for half in (scale, minimum or scale)):
        yield "the scale and the minimum must each come from `half`"
    if sub_scales and (size == PART or not holds(sub_scales, [size // 32, size // 16], 8)):
        yield "sub-scales are a byte for each 16 or 32 weights, in a block of 64 or more"
    if not holds(sub_minima, [len(sub_scales.lanes)], 8) if minimum and sub_scales else sub_minima:
        yield "sub-minima go with a minimum and sub-scales, and there are as many"
    places = (place for field in fields if field for lane in field.lanes for place in lane if place is not None)
    if not all(0 <= place < 8 * block_bytes for place in places):
        yield f"it reads outside the block's {block_bytes} bytes"
    if table and (len(table) != 16 or max(table) > 255 or _bits(codes) != 4):
        yield "a table has a byte for each code of 4 bits"
    if (zero != 128 or minimum) if table or _bits(codes) == 8 else zero > 127 or (zero and minimum):
        yield "with a table or codes of 8 bits, zero is 128 and there is no minimum; with a minimum, zero is 0"


def _numbers(field: TracedLanes, blocks: Array) -> Array:
    """A field of each block, unsigned."""
    width = len(field.lanes[0])
    numbers = np.zeros((len(blocks), len(field.lanes)), f"uint{width}")
    for position, bits in enumerate(zip(*field.lanes, strict=True)):
        if (present := np.array([place is not None for place in bits], np.uint8)).any():
            byte, shift = np.divmod([place or 0 for place in bits], 8)
            numbers |= (blocks.take(byte, 1) >> shift.astype(np.uint8) & present).astype(numbers.dtype) << position
    numbers ^= field.flip
    numbers += field.bias % (1 << width)
    return numbers


def _decoded(fields: Provenance, zero: int, table: Sequence[int], blocks: Array) -> Array:
    size = len(fields.codes.lanes)
    values, levels = np.empty((len(blocks), size), np.float32), np.array(table or range(256), np.float32) - zero

    def factors(half: TracedLanes, subs: TracedLanes | None, part: Array) -> Array:
        factor = _numbers(half, part).view(np.float16).astype(np.float32)
        return (factor * _numbers(subs, part).view(np.int8)).repeat(size // len(subs.lanes), 1) if subs else factor

    for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
        part, out = (each[start : start + _BLOCKS_AT_ONCE] for each in (blocks, values))
        np.multiply(levels.take(_numbers(fields.codes, part)), factors(fields.scale, fields.sub_scales, part), out=out)
        if fields.minimum:
            out += factors(fields.minimum, fields.sub_minima, part)
    return values


def _require_agreement(dtype: CustomFormat, by_layout: Codec) -> None:
    """On what the encoder makes, if there is one: `decode` need not give other bytes a meaning."""
    random = np.random.default_rng(0)
    if dtype.encode:
        raw = arrays.encode(random.standard_normal((16, dtype.block_size), np.float32), dtype)
    else:
        raw = random.integers(0, 256, 16 * dtype.block_bytes, np.uint8)
    with np.errstate(all="ignore"):
        got, want = by_layout(raw.reshape(16, -1)).ravel(), arrays.decode(raw, dtype)
        if not np.allclose(got, want, rtol=1e-3, equal_nan=True):
            raise ArgumentError(
                f"register_format: the layout and the decode function of {dtype} give different weights"
            )
