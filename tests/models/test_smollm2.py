"""A real model, SmolLM2-135M, agrees with transformers."""

import numpy as np
import pytest

from ggjit.models import load, load_tokenizer
from tests.models.numpy_llama import relative_error
from tests.models.smollm2 import PASSAGE, REPOSITORY, TEXTS, save_as_gguf

pytestmark = pytest.mark.full


def mean_kl(want, got):
    p, q = (x - np.logaddexp.reduce(x.astype(np.float64), axis=-1, keepdims=True) for x in (want, got))
    return np.mean(np.sum(np.exp(p) * (p - q), axis=-1))


@pytest.fixture(scope="module")
def gguf_path(tmp_path_factory):
    return save_as_gguf(tmp_path_factory.mktemp("smollm2"))


@pytest.fixture(scope="module", params=["hub", "gguf"])
def source(request):
    return REPOSITORY if request.param == "hub" else request.getfixturevalue("gguf_path")


@pytest.fixture(scope="module")
def oracle():
    """The passage's token ids, and transformers' float32 logits for them."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(REPOSITORY).encode(PASSAGE)
    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    with torch.no_grad():
        return ids, model(torch.tensor([ids])).logits[0].numpy()


def test_logits_match_transformers_whole_and_token_by_token(source, oracle):
    ids, want = oracle
    model = load(source, context=2048)
    whole = model.logits(ids, all=True)
    model.reset()
    one_by_one = np.stack([model.logits([token]) for token in ids])
    for got in (whole, one_by_one):
        assert relative_error(got, want) < 1e-4
        assert mean_kl(want, got) < 2e-4


@pytest.mark.parametrize(("dtype", "bound"), [("q8_0", 0.01), ("q4_0", 0.4)])
def test_quantised_weights_stay_close(oracle, dtype, bound):
    ids, want = oracle
    got = load(REPOSITORY, context=2048, quantize=dtype).logits(ids, all=True)
    assert 0 < mean_kl(want, got) < bound


def test_token_ids_match_transformers(source):
    from transformers import PreTrainedTokenizerFast

    ours, theirs = load_tokenizer(source), PreTrainedTokenizerFast.from_pretrained(REPOSITORY)
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text)
        assert ours.decode(ours.encode(text)) == text
