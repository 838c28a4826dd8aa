"""IQ4_XS, 256 weights in 136 bytes:  | scale 2 | sub-scales: high 2, low 4 | codes as in IQ4_NL 128 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format
from ggjit.kernels.quant.formats.iq4_nl import TABLE


@weight_format("iq4_xs", bits=4, zero=128, table=TABLE)
def decode(block: Block) -> Decoded:
    sub_scales = block.fields(4, 4, bits=4, run=1) | block.fields(2, 2, bits=2, run=1) << 4
    return Decoded(block.fields(8, 128, bits=4, run=16), block.half(0), sub_scales=sub_scales - 32)
