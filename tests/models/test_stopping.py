"""`generate` takes token ids, and ends at a user's strings and ids."""

import itertools

import numpy as np
import pytest

import ggjit as gg
from ggjit.models import load
from ggjit.models.stopping import up_to
from tests.models.tiny import TinyLlama

GREEDY = {"max_tokens": 8, "temperature": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load(TinyLlama().save_gguf(tmp_path_factory.mktemp("model")), devices=["reference"])


def test_a_stop_string_is_found_however_the_text_is_cut():
    random = np.random.default_rng(0)
    for _ in range(300):
        text, stop = ("".join(random.choice(list("ab"), size)) for size in (12, random.integers(1, 5)))
        cuts = [0, *sorted(random.integers(0, 13, 4)), 12]
        pieces = (text[start:end] for start, end in itertools.pairwise(cuts))
        assert "".join(up_to([stop, "c"], pieces)) == text.partition(stop)[0]


def test_ids_give_what_their_text_does_and_stop_at_an_id_or_a_string(model):
    ids = model.tokenizer.encode("the river")
    whole = "".join(model.generate("the river", **GREEDY))
    assert "".join(model.generate(ids, **GREEDY)) == "".join(model.generate(np.array(ids), **GREEDY)) == whole
    assert "".join(model.generate(ids, stop=whole[2:4], **GREEDY)) == whole.partition(whole[2:4])[0]
    model.reset()
    assert list(model.generate(ids, stop=["never", model.logits(ids).argmax()], **GREEDY)) == []


@pytest.mark.parametrize("stop", ["", [1.5], [True], b"a", 10**6])
def test_a_wrong_stop_is_refused_at_once(model, stop):
    with pytest.raises(gg.Error, match="stop"):
        model.generate("hi", stop=stop)
