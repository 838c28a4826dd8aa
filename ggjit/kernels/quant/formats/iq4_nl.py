"""IQ4_NL, 32 weights in 18 bytes:  | scale 2 | codes 16 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format

LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
TABLE = tuple(level + 128 for level in LEVELS)


@weight_format("iq4_nl", bits=4, zero=128, table=TABLE)
def decode(block: Block) -> Decoded:
    return Decoded(block.fields(2, 16, bits=4, run=16), block.half(0))
