"""Q5_1, 32 weights in 24 bytes:  | scale 2 | minimum 2 | high bits 4 | low bits 16 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q5_1", bits=5, has_minimum=True)
def decode(block: Block) -> Decoded:
    codes = block.fields(8, 16, bits=4, run=16) | block.fields(4, 4, bits=1, run=1) << 4
    return Decoded(codes, block.half(0), block.half(2))
