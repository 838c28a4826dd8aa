"""Q6_K, 256 weights in 210 bytes:  | low bits 128 | high bits 64 | sub-scales 16 | scale 2 |"""

from ggjit.kernels.quant.blocks import Block, Decoded, weight_format


@weight_format("q6_k", bits=6, zero=32, group=16)
def decode(block: Block) -> Decoded:
    codes = block.fields(0, 128, bits=4, run=64) | block.fields(128, 64, bits=2, run=32) << 4
    return Decoded(codes, block.half(208), sub_scales=block.bytes(192, 16))
