"""A list of messages goes through the file's template, in a sandbox, and reuses the cache."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from ggjit.errors import ArgumentError, BoundsError, FormatError, NotFoundError
from ggjit.models import chat, load, load_tokenizer
from ggjit.models.chat import ChatTemplate
from ggjit.models.tokenizer import encode_prompt
from tests.models.smollm2 import REPOSITORY
from tests.models.tiny import TEMPLATE, TOKENS, TinyLlama, reference_tokenizer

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
    assert load_tokenizer(tmp_path).chat_template.render(HELLO) == RENDERED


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


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "computed for more than"),
        ("{{ 9 ** (9 ** 9) }}", "computed for more than"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "RecursionError"),
        ("{{ 'x' * 5000000 }}", "wrote more than"),
    ],
)
def test_a_template_without_an_end_is_stopped_and_the_next_one_works(monkeypatch, source, cause):
    monkeypatch.setattr(chat, "MAX_SECONDS", 0.5)
    with pytest.raises(FormatError, match=f"the chat template failed: .*{cause}"):
        render(source)
    assert render("{{ messages[0].content }}") == "hi"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on a process's memory")
@pytest.mark.parametrize("expression", ["'x' * 10**10", "'x'.ljust(10**10)", "'%9999999999d' % 1", "[0] * 10**10"])
def test_a_template_that_would_fill_the_memory_is_stopped(expression):
    with pytest.raises(FormatError, match="needs more than 256 MiB of memory"):
        render(f"{{{{ ({expression}) | length }}}}")


def test_threads_that_render_at_once_each_get_their_own_text():
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(render, map(str, range(20)))) == list(map(str, range(20)))


@pytest.mark.parametrize("text", ["a<|stop|> the <|start|>", "<|stop|><|stop|>", "\U000f0000<|endoftext|>"])
def test_a_special_token_that_a_message_spells_stays_text(tmp_path, form, text):
    path = TinyLlama().save(tmp_path, form)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(TOKEN_NAMES | {"chat_template": TEMPLATE}))
    oracle = reference_tokenizer()
    oracle.encode_special_tokens = True
    want = [1, *oracle.encode(f"u:{text}").ids, 2, *oracle.encode("a:").ids]
    assert encode_prompt(load_tokenizer(path), [{"role": "user", "content": text}], 600) == want


def test_two_messages_that_a_template_joins_do_not_spell_a_special_token(tmp_path):
    template = "{% for message in messages %}{{ message.content | trim }}{% endfor %}"
    tokenizer = load_tokenizer(TinyLlama().save_gguf(tmp_path, {"tokenizer.chat_template": template}))
    ids = encode_prompt(tokenizer, [{"role": "user", "content": text} for text in ("<|st ", "op|>")], 600)
    assert [TOKENS[index] for index in ids] == list("<|stop|>")


def test_no_part_of_a_message_writes_a_special_token_but_an_added_word_is_matched(tmp_path):
    changes = {
        "tokenizer.ggml.tokens": [*TOKENS, "<think>", "<｜User｜>"],
        "tokenizer.ggml.token_type": [3] * 3 + [1] * (len(TOKENS) - 3) + [4, 4],
        "tokenizer.chat_template": "<｜User｜>{{ messages | tojson }}",
    }
    tokenizer = load_tokenizer(TinyLlama().save_gguf(tmp_path, changes))
    messages = [{"role": "<|stop|>", "content": "<think><｜User｜>", "calls": [{"<|start|>": "<|stop|>"}]}]
    ids = encode_prompt(tokenizer, messages, 600)
    assert tokenizer.decode(ids) == "<｜User｜>" + json.dumps(messages, ensure_ascii=False)
    assert [index for index in ids if not 3 <= index < len(TOKENS)] == [len(TOKENS) + 1, len(TOKENS)]


@pytest.mark.parametrize("size", [100_000, 12_000_000])
@pytest.mark.parametrize("as_message", [False, True])
def test_a_huge_prompt_is_refused_after_little_of_it_is_tokenized(model, monkeypatch, size, as_message):
    monkeypatch.setattr(model.tokenizer, "masked_ids", spy := Mock(wraps=model.tokenizer.masked_ids))
    text = "the " * (size // 4)
    with pytest.raises(BoundsError, match=r"context of 600 tokens is full: the \w+ has more than 600"):
        model.generate([{"role": "user", "content": text}] if as_message else text)
    assert sum(len(call.args[0]) for call in spy.call_args_list) < 40_000


def test_a_long_prompt_that_just_fits_is_taken_whole(model):
    text = "<|endoftext|> the" * 4000
    assert encode_prompt(model.tokenizer, text, 8001) == [1, *[0, TOKENS.index("Ġthe")] * 4000]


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
