"""Ternary weights, 256 in 66 bytes:  | float16 scale 2 | two-bit codes 64 |. A weight is scale * (code - 1)."""

import numpy as np

import ggjit as gg
from ggjit.vector import F32, I8, I16, Lanes

GGJIT_INTERFACE = 1


def layout(block):
    return block.fields(2, 64, bits=2, run=32), block.half(0)


def encode(weights):
    scale = np.abs(weights).mean(1, keepdims=True).astype("<f2")
    codes = np.uint8(weights >= -scale / 2) + (weights > scale / 2)
    packed = sum(codes.reshape(-1, 2, 4, 32)[:, :, field] << 2 * field for field in range(4))
    return np.hstack([scale.view(np.uint8), packed.reshape(-1, 64)])


def ternary_portable(k, x, w, out):
    for column, row in k.parallel(w.shape[0], x.rows):
        total = k.accumulator(F32, 32)
        for lanes, weights in w.at(column).vectors(32):
            total.add(weights * x.row(row)[lanes], lanes)
        out.row(row)[column] = total.total()


def ternary_avx2(k, x, w, out):
    columns, blocks = w.shape[0], w.shape[1] // 256
    rounded, steps = k.temporary("int8", x.rows, blocks, 256), k.temporary("float32", x.rows, blocks)
    offsets = k.temporary("int16", x.rows, blocks, 16)
    for row, b in k.parallel(x.rows, blocks, flops=4096):
        values = x.row(row)[Lanes(256 * b, 256)]
        steps[row, b] = step = abs(values).max().at_least(1e-30) / 127
        rounded[row, b, Lanes(0, 256)] = small = k.apply("round", values / step).to(I8)
        offsets[row, b, Lanes(0, 16)] = -sum(small[i : i + 16].to(I16) for i in range(0, 256, 16))
    for first, row in k.parallel((columns + 1) // 2, x.rows):
        streams = [(column, k.accumulator(F32)) for column in (first, first + columns // 2)]
        for b in k.range(blocks):
            for column, total in streams:
                block, sums = w.block(column, b), offsets[row, b, Lanes(0, 16)]
                block.prefetch(2048)
                for i in range(8):
                    codes = (block[Lanes(2 + i // 4 * 32, 32)] >> i % 4 * 2) & 3
                    sums += k.isa.byte_pairs(codes, rounded[row, b, Lanes(32 * i, 32)])
                scale = block.cast("float16")[0] * steps[row, b]
                total.value = k.isa.word_pairs(sums, sums.like(1)).to(F32).fma(scale, total.value)
        for column, total in streams:
            out.row(row)[column] = total.total()


def register():
    gg.register_format("ternary", block_size=256, block_bytes=66, layout=layout, zero=1, encode=encode)
    options = {"supports": lambda node: node.inputs[1].dtype == "ternary"}
    gg.register_kernel(gg.linear, ternary_portable, isa="all", priority=200, **options)
    gg.register_kernel(gg.linear, ternary_avx2, isa="avx2", priority=300, rounds=True, **options)
