"""Reads MXFP4 weights as transformers stores them: a tensor of codes, and another of exponents."""

import numpy as np

import ggjit as gg
from ggjit.buffers.parts import DeferredSource
from ggjit.graph.dtypes import MXFP4, Array
from ggjit.graph.leaves import Constant, Source, from_source, has_usual_scales


class _Blocks(DeferredSource):
    """In GGUF's order, where a byte holds codes i and i + 16 rather than two neighbours."""

    def __init__(self, codes: Source, exponents: Source) -> None:
        self._codes, self._exponents = codes, exponents

    def make(self) -> Array:
        codes = self._codes.memory.reshape(-1, 16)
        first, second, blocks = codes[:, :8], codes[:, 8:], np.empty((len(codes), MXFP4.block_bytes), np.uint8)
        blocks[:, 0] = self._exponents.memory
        blocks[:, 1::2], blocks[:, 2::2] = first & 15 | second << 4, first >> 4 | second & 0xF0
        self._codes.release()
        return blocks.reshape(-1)


def joined(codes: Constant, exponents: Constant) -> gg.Tensor:
    """The codes are shaped (..., blocks, 16), and the exponents (..., blocks)."""
    source, shape = _Blocks(codes.source, exponents.source), (*exponents.shape[:-1], 32 * exponents.shape[-1])
    return (
        Constant(source, shape, MXFP4)
        if has_usual_scales(exponents.source.memory)
        else from_source(source, MXFP4, shape)
    )
