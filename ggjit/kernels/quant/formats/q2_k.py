"""Q2_K, 256 weights in 84 bytes:  | sub-scales and sub-minima 16 | codes 64 | scale 2 | −minimum 2 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q2_k", bits=2, has_minimum=True, group=16)
def decode(block: Block) -> Decoded:
    codes, subs = block.fields(16, 64, bits=2, run=32), block.fields(0, 16, bits=4, run=16)
    return Decoded(codes, block.half(80), block.half(82, negated=True), *subs.halves())
