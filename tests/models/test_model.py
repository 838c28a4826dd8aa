"""A model keeps track of its cache, generates text, and stays usable after a failure."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from ggjit.errors import ArgumentError, BoundsError
from ggjit.models import load
from tests.models.numpy_llama import relative_error
from tests.models.tiny import TOKENS, TinyLlama, reference_tokenizer

TINY = TinyLlama()
PROMPT = "the river"
PROMPT_IDS = reference_tokenizer().encode(PROMPT).ids


def greedy_ids(count):
    ids = list(PROMPT_IDS)
    for _ in range(count):
        ids.append(int(TINY.logits(ids)[-1].argmax()))
    return ids[len(PROMPT_IDS) :]


def greedy_text(count):
    return reference_tokenizer().decode(greedy_ids(count), skip_special_tokens=False)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return load(TINY.save_gguf(tmp_path_factory.mktemp("model")))


@pytest.fixture
def model(loaded):
    loaded.reset()
    return loaded


def assert_continues(model, held):
    assert model.position == len(held)
    assert relative_error(model.logits([9]), TINY.logits([*held, 9])[-1]) < 1e-5


def test_reset_forgets_the_earlier_tokens(model):
    model.logits(np.arange(50, 90))
    model.reset()
    assert_continues(model, [])


@pytest.mark.parametrize(
    ("tokens", "error", "message"),
    [
        ([], ArgumentError, "there are no tokens"),
        ("text", ArgumentError, "must be a list of integers, not 'text'"),
        ([1.0], ArgumentError, "must be a list of integers"),
        (np.ones((2, 2), int), ArgumentError, "must be a list of integers"),
        ([3, len(TOKENS)], BoundsError, "token 271 is outside the vocabulary of 271"),
        ([-1], BoundsError, "token -1 is outside"),
        ([3] * 599, BoundsError, "context of 600 tokens is full: it holds 2 and cannot take 599 more"),
    ],
)
def test_bad_tokens_are_refused_and_the_cache_is_kept(model, tokens, error, message):
    model.logits([7, 8])
    with pytest.raises(error, match=message):
        model.logits(tokens)
    assert_continues(model, [7, 8])


def test_an_interrupted_prompt_adds_nothing(model, monkeypatch):
    model.logits([7, 8])
    plan = model.plan

    def interrupt_the_last_piece(**inputs):
        logits = plan(**inputs)
        if len(logits):
            raise KeyboardInterrupt
        return logits

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "plan", interrupt_the_last_piece)
        model.logits([100] * 520)
    assert_continues(model, [7, 8])


def test_greedy_text_is_the_oracles_whatever_the_cache_held(model):
    model.logits([7, 8])
    assert "".join(model.generate(PROMPT, max_tokens=12, temperature=0)) == greedy_text(12)


def test_each_generated_token_after_the_first_costs_one_call_on_one_token(model, monkeypatch):
    monkeypatch.setattr(model, "plan", Mock(wraps=model.plan))
    list(model.generate(PROMPT, max_tokens=4, temperature=0))
    assert [len(call.kwargs["tokens"]) for call in model.plan.call_args_list] == [len(PROMPT_IDS), 1, 1, 1]


def test_a_seed_repeats_the_text_and_another_changes_it(model):
    first, again, other = ("".join(model.generate(PROMPT, max_tokens=12, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_generation_survives_other_uses_of_the_model(model):
    text = ""
    for piece in model.generate(PROMPT, max_tokens=12, temperature=0):
        text += piece
        model.logits([7, 8])
    assert text == greedy_text(12)


def test_threads_can_generate_on_one_model(model):
    with ThreadPoolExecutor(3) as pool:
        texts = pool.map("".join, [model.generate(PROMPT, max_tokens=12, temperature=0) for _ in range(3)])
    assert set(texts) == {greedy_text(12)}


def test_generation_stops_before_an_end_token(tmp_path, form):
    ids = greedy_ids(4)
    assert ids[3] not in ids[:3]
    path = TINY.save(tmp_path, form, **{"eos_token_id": [2, ids[3]], "tokenizer.ggml.eos_token_id": ids[3]})
    assert "".join(load(path).generate(PROMPT, temperature=0)) == greedy_text(3)


def test_a_full_context_ends_generation_with_a_clear_error(tmp_path):
    model = load(TINY.save_gguf(tmp_path), context=len(PROMPT_IDS) + 3, devices=["reference"])
    with pytest.raises(BoundsError, match="context of 10 tokens is full"):
        list(model.generate(PROMPT, temperature=0))
    with pytest.raises(BoundsError, match="context of 10 tokens is full: the prompt has 14"):
        model.generate(PROMPT * 2)
    assert "".join(model.generate(PROMPT, max_tokens=4, temperature=0)) == greedy_text(4)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "the prompt is empty"),
        (PROMPT, {"max_tokens": -1}, "max_tokens is -1"),
        (PROMPT, {"top_p": 2}, "top_p is 2"),
    ],
)
def test_generate_refuses_bad_arguments_at_the_call(model, prompt, options, message):
    with pytest.raises(ArgumentError, match=message):
        model.generate(prompt, **options)
