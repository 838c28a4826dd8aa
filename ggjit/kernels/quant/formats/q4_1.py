"""Q4_1, 32 weights in 20 bytes:  | scale 2 | minimum 2 | codes 16 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q4_1", bits=4, has_minimum=True)
def decode(block: Block) -> Decoded:
    return Decoded(block.fields(4, 16, bits=4, run=16), block.half(0), block.half(2))
