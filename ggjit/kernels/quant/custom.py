"""How user code adds a weight format."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ggjit.discovery import Registration
from ggjit.errors import ArgumentError, as_count, require_type
from ggjit.graph import arrays
from ggjit.graph.dtypes import Array, CustomFormat, DType, add_format, gguf_format

Codec = Callable[[Array], Array]


def register_format(
    name: str,
    /,
    *,
    block_size: int,
    block_bytes: int,
    layout: Callable[[Any], Sequence[Any]] | None = None,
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
    from ggjit.kernels.quant.layouts import BlockLayout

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

    described = BlockLayout(DType(name, "quantized", block_bytes, block_size), layout, zero, levels) if layout else None
    digest = hashlib.sha256(repr((block_size, block_bytes, described)).encode()).hexdigest()[:16]
    by_layout = described.decode if described else None
    dtype = CustomFormat(name, "quantized", block_bytes, block_size, digest, decode or by_layout, encode)
    if decode and by_layout:
        _require_agreement(dtype, by_layout)
    registration = add_format(dtype)
    if described:
        described.give_to_kernels(dtype)
    return registration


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
