"""Q3_K, 256 weights in 110 bytes:  | high bits 32 | low bits 64 | sub-scales: low 8, high 4 | scale 2 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q3_k", bits=3, zero=4, group=16)
def decode(block: Block) -> Decoded:
    codes = block.fields(32, 64, bits=2, run=32) | block.fields(0, 32, bits=1, run=32) << 2
    sub_scales = block.fields(96, 8, bits=4, run=8) | block.fields(104, 4, bits=2, run=4) << 4
    return Decoded(codes, block.half(108), sub_scales=sub_scales - 32)
