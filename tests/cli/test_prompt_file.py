"""`--prompt-file` gives the same text however it was saved, or says why it cannot."""

import io
import sys
from unittest.mock import Mock

import pytest

TEXT = "Rivers flow\n\n  naïve 語 🦙"


@pytest.fixture
def generate(monkeypatch):
    model = Mock(position=0, **{"tokenizer.has_chat_template": False, "generate.return_value": iter([])})
    monkeypatch.setattr("ggjit.cli.options.load", Mock(return_value=model))
    return model.generate


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("\ufeff", "\r")])
def test_marks_and_line_ends_give_the_same_text(ggjit, tmp_path, generate, mark, newline):
    (tmp_path / "prompt").write_bytes(f"{mark}{TEXT}\n".replace("\n", newline).encode())
    assert ggjit("run", "model", "--prompt-file", tmp_path / "prompt").status == 0
    assert generate.call_args.args == (TEXT,)


@pytest.mark.parametrize(("ending", "kept"), [("", ""), ("\n\n", "\n")])
def test_stdin_is_read_and_only_one_final_newline_is_dropped(ggjit, monkeypatch, generate, ending, kept):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((TEXT + ending).encode("utf-8-sig"))))
    assert ggjit("run", "model", "--prompt-file", "-").status == 0
    assert generate.call_args.args == (TEXT + kept,)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("one\ncafé".encode("cp1252"), "line 2 has the byte 0xe9, which is not valid UTF-8 there"),
        ("one".encode("utf-16"), "save the text as UTF-8"),
        ("one".encode("utf-16-be"), "save the text as UTF-8"),
        ("one".encode("utf-32"), "save the text as UTF-8"),
        (b"GGUF\3\0\0\0", "it is not plain text"),
        (None, "cannot be read: No such file"),
    ],
)
def test_a_file_that_is_not_text_is_refused_before_the_model_loads(ggjit, tmp_path, data, message):
    if data:
        (tmp_path / "prompt").write_bytes(data)
    status, _, err = ggjit("run", "missing.gguf", "--prompt-file", tmp_path / "prompt")
    assert (status, err.count("\n")) == (1, 1)
    assert message in err


@pytest.mark.parametrize("options", [[], ["--prompt", "hi", "--prompt-file", "prompt"]])
def test_exactly_one_prompt_is_needed(ggjit, options):
    outcome = ggjit("run", "model", *options)
    assert outcome == (1, "", "error: give the prompt with either --prompt or --prompt-file\n")
