"""A list of messages goes through the file's template, in a sandbox, and reuses the cache."""

import json
from unittest.mock import Mock

import pytest

from ggjit.errors import ArgumentError, BoundsError, FormatError, NotFoundError
from ggjit.models import load, load_tokenizer
from ggjit.models.chat import ChatTemplate
from tests.models.smollm2 import REPOSITORY
from tests.models.tiny import TEMPLATE, TinyLlama

HELLO = [{"role": "user", "content": "hi"}]
RENDERED = "<|start|>u:hi<|stop|>a:"
GREEDY = {"max_tokens": 4, "temperature": 0}
TOKEN_NAMES = {"bos_token": {"content": "<|start|>"}, "eos_token": "<|stop|>", "add_bos_token": True}


def render(source):
    return ChatTemplate("model.gguf", source, {}).render(HELLO)


@pytest.fixture
def model(tmp_path, monkeypatch):
    model = load(TinyLlama().save_gguf(tmp_path, {"tokenizer.ggml.add_bos_token": True}), devices=["reference"])
    monkeypatch.setattr(model, "plan", Mock(wraps=model.plan))
    return model


def computed(model):
    """The text of the tokens in each call of the plan since the last look."""
    calls = [model.tokenizer.decode(call.kwargs["tokens"]) for call in model.plan.call_args_list]
    model.plan.reset_mock()
    return calls


def test_the_prompt_is_the_templates_text_with_one_start_token(model):
    list(model.generate(HELLO, **GREEDY))
    assert computed(model)[0] == RENDERED


@pytest.mark.parametrize(
    ("question", "new"),
    [("hi", "<|stop|>u:so?<|stop|>a:"), ("ho", "o<|stop|>a:ok<|stop|>u:so?<|stop|>a:")],
    ids=["appended", "edited"],
)
def test_a_turn_computes_only_what_the_cache_lacks_and_answers_as_an_empty_cache_would(model, question, new):
    model.logits(model.tokenizer.encode(f"{RENDERED}ok, and more", add_special=False))
    computed(model)
    turns = [("user", question), ("assistant", "ok"), ("user", "so?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    reply = "".join(model.generate(messages, **GREEDY))
    assert computed(model)[0] == new
    model.reset()
    assert "".join(model.generate(messages, **GREEDY)) == reply


def test_asking_again_computes_only_the_last_token_of_the_prompt(model):
    first = "".join(model.generate(HELLO, **GREEDY))
    computed(model)
    assert "".join(model.generate(HELLO, **GREEDY)) == first
    assert computed(model)[0] == ":"


def test_a_conversation_that_outgrows_the_context_says_so(model):
    with pytest.raises(BoundsError, match=r"context of 600 tokens is full: the conversation has 606; .*--context"):
        model.generate([{"role": "user", "content": "x" * 600}])


@pytest.mark.parametrize("prompt", [[], ["hi"], [{"role": "user"}], [{"role": "user", "content": 1}], b"hi", 3])
def test_what_is_neither_text_nor_messages_is_refused(model, prompt):
    with pytest.raises(ArgumentError, match="a prompt is a str, or a list of messages"):
        model.generate(prompt)


@pytest.mark.parametrize(
    ("config", "file"),
    [
        (TEMPLATE, None),
        ([{"name": "tool_use", "template": "other"}, {"name": "default", "template": TEMPLATE}], None),
        ("older", TEMPLATE),
    ],
    ids=["string", "list", "file"],
)
def test_each_place_where_a_checkpoint_keeps_its_template_is_read(tmp_path, config, file):
    TinyLlama().save_checkpoint(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(TOKEN_NAMES | {"chat_template": config}))
    if file:
        (tmp_path / "chat_template.jinja").write_text(file, newline="\r\n")
    assert load_tokenizer(tmp_path)._chat_template.render(HELLO) == RENDERED


def test_a_model_without_a_template_says_so(tmp_path, form):
    path = TinyLlama().save(tmp_path, form, **{"tokenizer.chat_template": None})
    with pytest.raises(NotFoundError, match="no chat template"):
        load(path, devices=["reference"]).generate(HELLO)


def test_templates_have_transformers_helpers():
    assert render("{{ {'a': '<é>'} | tojson }}") == '{"a": "<é>"}'
    assert render("{% for x in 'ab' %}{% generation %}{{ x }}{% endgeneration %}{% break %}{% endfor %}") == "a"
    assert render("{{ tools is none and documents is none }}") == "True"
    assert render("{{ strftime_now('%Y') }}").isdigit()
    with pytest.raises(ArgumentError, match="refuses this conversation: roles must alternate"):
        render("{{ raise_exception('roles must alternate') }}")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% for %}", "TemplateSyntaxError"),
        ("{{ 1 // 0 }}", "ZeroDivisionError"),
        ("{{ messages.__class__.__name__.upper() }}", "SecurityError"),
        ("{{ messages.clear() }}", "SecurityError"),
        ("{% include 'other.jinja' %}", "TypeError"),
        ("{{ range(10**9) | list }}", "OverflowError"),
    ],
)
def test_a_template_that_is_broken_or_leaves_the_sandbox_is_a_clear_error(source, cause):
    with pytest.raises(FormatError, match=rf"^model\.gguf: the chat template failed: {cause}"):
        render(source)


@pytest.mark.full
def test_a_real_model_holds_the_conversation_that_it_holds_in_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    oracle = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    model, messages = load(REPOSITORY, context=2048), []
    for question in ("What is the capital of France?", "And of Italy?"):
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = oracle.generate(**prompt, max_new_tokens=12, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        reply = "".join(model.generate(messages, max_tokens=12, temperature=0))
        assert reply == tokenizer.decode(ids, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply})
