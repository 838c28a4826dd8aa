"""Q4_0, 32 weights in 18 bytes:  | scale 2 | codes 16 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q4_0", bits=4, zero=8)
def decode(block: Block) -> Decoded:
    return Decoded(block.fields(2, 16, bits=4, run=16), block.half(0))
