"""`ggjit chat` takes a turn from each line, and writes only the replies to stdout."""

import copy
import io
import sys
from unittest.mock import Mock

import pytest

from ggjit.models import load
from ggjit.models.model import Model
from tests.models.tiny import TinyLlama

GREEDY = ["--temperature", 0, "--device", "reference"]


def conversation(*turns):
    return [{"role": role, "content": content} for role, content in turns]


@pytest.fixture
def pipe(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.fixture
def asked(monkeypatch):
    """The conversations that reach a model which says "Yes", and is then interrupted if told to wait."""
    conversations = []

    def generate(model, messages, **options):
        conversations.append(copy.deepcopy(messages))
        yield "Yes"
        if messages[-1]["content"] == "wait":
            raise KeyboardInterrupt

    monkeypatch.setattr(Model, "generate", generate)
    return conversations


def test_the_replies_are_the_models(ggjit, model_path, pipe):
    model, messages = load(model_path, devices=["reference"]), []
    for line in ("hi", "the river"):
        messages += conversation(("user", line))
        messages += conversation(("assistant", "".join(model.generate(messages, max_tokens=3, temperature=0))))
    pipe(b"hi\nthe river\n")
    outcome = ggjit("chat", model_path, "--max-tokens", 3, *GREEDY)
    assert outcome[:2] == (0, f"{messages[1]['content']}\n{messages[3]['content']}\n")


def test_each_turn_sees_the_system_message_and_the_turns_before(ggjit, model_path, pipe, asked):
    pipe("\ufeffcafé\r\n\r\nso?".encode())
    assert ggjit("chat", model_path, "--system", "Be brief.", *GREEDY)[:2] == (0, "Yes\nYes\n")
    assert asked[1:] == [conversation(("system", "Be brief."), ("user", "café"), ("assistant", "Yes"), ("user", "so?"))]


def test_on_a_terminal_ctrl_c_ends_only_the_reply_and_ctrl_d_the_chat(ggjit, model_path, monkeypatch, asked):
    monkeypatch.setattr(sys, "stdin", Mock(isatty=lambda: True))
    monkeypatch.setattr("builtins.input", Mock(side_effect=["wait", "so?", EOFError]))
    assert ggjit("chat", model_path, *GREEDY)[:2] == (0, "Yes\nYes\n")
    assert asked[1] == conversation(("user", "wait"), ("assistant", "Yes"), ("user", "so?"))


def test_clear_keeps_only_the_system_message_and_exit_ends_the_chat(ggjit, model_path, pipe, asked):
    pipe(b"a\n/clear\nb\n /exit\nc\n")
    assert ggjit("chat", model_path, "--system", "s", *GREEDY)[:2] == (0, "Yes\nYes\n")
    assert asked[1] == conversation(("system", "s"), ("user", "b"))


def test_old_turns_make_room_for_new_ones(ggjit, model_path, pipe, asked):
    pipe("".join(f"{number}\n" for number in range(12)).encode())
    status, out, err = ggjit("chat", model_path, "--system", "s", "--context", 128, *GREEDY)
    assert (status, out) == (0, "Yes\n" * 12) and "forgets the oldest" in err
    contents = [message["content"] for message in asked[-1]]
    assert contents[0] == "s" and contents[-3:] == ["10", "Yes", "11"] and "0" not in contents


def test_a_reply_that_fills_the_context_does_not_end_the_chat(ggjit, model_path, pipe):
    pipe(b"hi\n" * 3)
    status, _, err = ggjit("chat", model_path, "--context", 48, *GREEDY)
    assert status == 0 and err.count("filled the context") == 3


def test_in_a_pipeline_ctrl_c_ends_the_chat(ggjit, model_path, pipe, asked):
    pipe(b"wait\nso?\n")
    assert ggjit("chat", model_path, *GREEDY)[:2] == (130, "Yes\n")


@pytest.mark.parametrize(
    ("data", "message"), [(b"hi " * 20, "the context of 16 tokens is full"), (b"caf\xe9\n", "not valid Unicode")]
)
def test_a_message_that_is_too_long_or_a_bad_byte_is_a_clear_error(ggjit, model_path, pipe, data, message):
    pipe(data)
    status, _, err = ggjit("chat", model_path, "--context", 16, *GREEDY)
    assert status == 1
    assert message in err.splitlines()[-1]


def test_a_model_without_a_template_is_refused_before_the_first_turn(ggjit, tmp_path, pipe):
    pipe(b"")
    status, _, err = ggjit("chat", TinyLlama().save_checkpoint(tmp_path), *GREEDY)
    assert status == 1
    assert err.splitlines()[-1].startswith("error: this model has no chat template")
