"""Q4_K, 256 weights in 144 bytes:  | scale 2 | −minimum 2 | sub-scales and sub-minima 12 | codes 128 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, Numbers, weight_format


@weight_format("q4_k", bits=4, has_minimum=True)
def decode(block: Block) -> Decoded:
    return with_scales(block, block.fields(16, 128, bits=4, run=32))


def with_scales(block: Block, codes: Numbers) -> Decoded:
    """The sub-scales and sub-minima have six bits each.

    The first four of each kind have a byte of their own. The last four keep their low bits in the last four bytes,
    and their top bits in the spare bits of the first.
    """
    last_nibbles = block.fields(12, 4, bits=4, run=4).halves()
    firsts = block.bytes(4, 8).halves()
    subs = [(first & 63).concat(low | first >> 6 << 4) for first, low in zip(firsts, last_nibbles, strict=True)]
    return Decoded(codes, block.half(0), block.half(2, negated=True), *subs)
