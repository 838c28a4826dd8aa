"""MXFP4, 32 weights in 17 bytes:  | exponent 1 | codes 16 |. Its odd size keeps it off GPUs."""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format

_MAGNITUDES = (0, 1, 2, 3, 4, 6, 8, 12)
TABLE = tuple(128 + sign * magnitude for sign in (1, -1) for magnitude in _MAGNITUDES)


@weight_format("mxfp4", bits=4, zero=128, table=TABLE)
def decode(block: Block) -> Decoded:
    """The scale is 2^(exponent − 128), as a float16. `has_usual_scales` keeps out a tensor that this would spoil."""
    exponent = block.word(0) & 0xFF
    subnormal = exponent.like(0x200) >> (113 - exponent).at_least(0).at_most(15)
    return Decoded(
        block.fields(1, 16, bits=4, run=16), (exponent > 113).select((exponent.at_most(144) - 113) << 10, subnormal)
    )
