"""llama.cpp, behind the two methods of our own model that the benchmarks use."""

from pathlib import Path

import llama_cpp
import numpy as np


class Peer:
    version = f"llama-cpp-python {llama_cpp.__version__}"

    def __init__(self, path: Path, context: int, threads: int, all_logits: bool = False) -> None:
        self._llama = llama_cpp.Llama(
            str(path),
            n_ctx=context,
            n_batch=512,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,
            logits_all=all_logits,
            verbose=False,
        )

    def reset(self) -> None:
        self._llama.reset()

    def encode(self, text: str) -> list[int]:
        return self._llama.tokenize(text.encode())

    def logits(self, tokens: list[int], all: bool = False) -> np.ndarray:
        self._llama.eval(tokens)
        if all:
            return self._llama.scores[: len(tokens)].copy()
        last = llama_cpp.llama_get_logits_ith(self._llama.ctx, -1)
        return np.ctypeslib.as_array(last, (self._llama.n_vocab(),)).copy()
