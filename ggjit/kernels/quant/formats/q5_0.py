"""Q5_0, 32 weights in 22 bytes:  | scale 2 | high bits 4 | low bits 16 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q5_0", bits=5, zero=16)
def decode(block: Block) -> Decoded:
    codes = block.fields(6, 16, bits=4, run=16) | block.fields(2, 4, bits=1, run=1) << 4
    return Decoded(codes, block.half(0))
