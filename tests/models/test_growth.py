"""Ten times the tensors, vocabulary or text cost about ten times the work, counted in calls, and the memory."""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pytest

import ggjit as gg
from ggjit.models import load, load_tokenizer
from tests.formats.writers import write_gguf, write_safetensors
from tests.models.tiny import MERGES, TOKENS, VOCABULARY, TinyLlama


def tensors(write):
    def prepare(folder, scale):
        path = write(folder / "model", {f"blk.{index}": np.ones(8, np.float32) for index in range(10 * scale)})
        return lambda: dict(gg.load_weights(path))

    return prepare


def layers(folder, scale):
    path = TinyLlama(num_hidden_layers=scale).save_gguf(folder)
    return lambda: load(path, context=32, devices=["reference"]).logits([1])


def vocabulary(folder, scale):
    words = [f"word{index}" for index in range(1000 * scale)]
    larger = {
        "tokenizer.ggml.tokens": TOKENS + words,
        "tokenizer.ggml.token_type": VOCABULARY["tokenizer.ggml.token_type"] + [1, 1, 1, 4] * (len(words) // 4),
        "tokenizer.ggml.merges": MERGES + [f"w {word[1:]}" for word in words],
    }
    path = write_gguf(folder / "model", {}, VOCABULARY | larger)
    return lambda: load_tokenizer(path).encode("the flow")


def text(folder, scale):
    tokenizer = load_tokenizer(write_gguf(folder / "model", {}, VOCABULARY))
    return lambda: tokenizer.decode(tokenizer.encode("he" * 200 * scale + " <|stop|>the" * 40 * scale))


def broken_bytes(folder, scale):
    tokenizer = load_tokenizer(write_gguf(folder / "model", {}, VOCABULARY))
    ids = tokenizer.encode("😀")[1:] * 20 * scale
    return lambda: "".join(tokenizer.stream(ids, after=[]))


@pytest.mark.parametrize(
    "prepare",
    [
        pytest.param(tensors(write_gguf), id="gguf tensors"),
        pytest.param(tensors(write_safetensors), id="safetensors"),
        pytest.param(layers, marks=pytest.mark.full),
        vocabulary,
        text,
        broken_bytes,
    ],
)
def test_ten_times_the_size_takes_at_most_fifteen_times_the_work_and_memory(tmp_path_factory, prepare):
    def cost(scale):
        job = prepare(tmp_path_factory.mktemp("model"), scale)
        tracemalloc.start()
        try:
            with cProfile.Profile() as profile:
                job()
            return np.array([pstats.Stats(profile).total_calls, tracemalloc.get_traced_memory()[1]])
        finally:
            tracemalloc.stop()

    prepare(tmp_path_factory.mktemp("model"), 1)()  # imports
    assert (cost(10) <= 15 * cost(1)).all()
