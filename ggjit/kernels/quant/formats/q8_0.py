"""Q8_0, 32 weights in 34 bytes:  | scale 2 | signed codes 32 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q8_0", bits=8, zero=128)
def decode(block: Block) -> Decoded:
    return Decoded(block.bytes(2, 32) ^ -128, block.half(0))
