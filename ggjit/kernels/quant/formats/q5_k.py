"""Q5_K, 256 weights in 176 bytes:  | scales as in Q4_K 16 | high bits 32 | low bits 128 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format
from ggjit.kernels.quant.formats.q4_k import with_scales


@weight_format("q5_k", bits=5, has_minimum=True)
def decode(block: Block) -> Decoded:
    return with_scales(block, block.fields(48, 128, bits=4, run=32) | block.fields(16, 32, bits=1, run=32) << 4)
