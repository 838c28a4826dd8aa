"""`ggjit run` streams text to stdout and everything else to stderr."""

import re
import sys
from unittest.mock import Mock

import pytest

from ggjit.models import load
from ggjit.models.model import Model
from tests.models.smollm2 import REPOSITORY, save_as_gguf
from tests.models.tiny import TinyLlama


def test_stdout_has_the_text_and_stderr_the_speed(ggjit, model_path):
    status, out, err = ggjit("run", model_path, "--raw", "-p", "the river", "--max-tokens", 12, "--temperature", 0)
    assert status == 0
    assert out == "".join(load(model_path).generate("the river", max_tokens=12, temperature=0)) + "\n"
    assert re.fullmatch(r"loaded in .* s\nprompt: \d+ tokens .* tokens/s\ndecode: \d+ tokens .* tokens/s\n", err)


def test_every_option_reaches_the_model(ggjit, model_path, monkeypatch):
    loader, generate = Mock(return_value=load(model_path)), Mock(return_value=iter([]))
    monkeypatch.setattr("ggjit.cli.options.load", loader)
    monkeypatch.setattr(Model, "generate", generate)
    loading = "--context 32 --threads 1 --quantize q8_0 --device cpu --device reference"
    sampling = "--raw --stop a --stop b --prompt hi --max-tokens 3"
    sampling += " --temperature 0.5 --top-k 7 --top-p 0.6 --min-p 0.2 --seed 9"
    assert ggjit("run", model_path, *loading.split(), *sampling.split()).status == 0
    loader.assert_called_once_with(
        str(model_path),
        context=32,
        threads=1,
        quantize="q8_0",
        devices=["cpu", "reference"],
        balance=False,
        revision=None,
    )
    generate.assert_called_once_with(
        "hi", max_tokens=3, stop=["a", "b"], temperature=0.5, top_k=7, top_p=0.6, min_p=0.2, seed=9
    )


def test_a_terminal_sees_the_prompt_and_no_escapes_from_the_model(ggjit, model_path, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(Model, "generate", Mock(return_value=iter(["\x1b[2J", "\tok\n"])))
    assert ggjit("run", model_path, "--raw", "--prompt", "hi").out == "hi\\x1b[2J\tok\n\n"


def test_a_model_with_a_template_is_asked_and_one_without_continues(ggjit, model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(Model, "generate", generate := Mock(return_value=iter([])))
    for path in (model_path, TinyLlama().save_checkpoint(tmp_path)):
        assert ggjit("run", path, "--prompt", "hi", "--device", "reference").status == 0
    assert [call.args[0] for call in generate.call_args_list] == [[{"role": "user", "content": "hi"}], "hi"]


def test_a_full_context_is_an_error_after_the_text_that_fitted(ggjit, model_path):
    options = ["--raw", "--context", 16, "--temperature", 0, "--device", "reference"]
    status, out, err = ggjit("run", model_path, "--prompt", "the river", *options)
    assert status == 1
    assert out.strip()
    assert err.splitlines()[-1].startswith("error: the context of 16 tokens is full")


@pytest.mark.full
def test_a_hub_model_is_quantised_and_run(ggjit):
    question = "What is the capital of France?"
    status, out, err = ggjit("run", REPOSITORY, "--quantize", "q8_0", "--prompt", question, "--temperature", 0)
    assert status == 0
    assert "Paris" in out
    assert "tokens/s" in err


@pytest.mark.full
@pytest.mark.long
def test_a_gguf_file_gives_transformers_greedy_text(ggjit, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    prompt = tokenizer("Rivers flow", return_tensors="pt")
    oracle = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    ids = oracle.generate(**prompt, max_new_tokens=24, do_sample=False)[0]
    want = tokenizer.decode(ids, skip_special_tokens=True)
    options = ["--raw", "--max-tokens", 24, "--temperature", 0, "--context", 2048, "--threads", 2]
    status, out, _ = ggjit("run", save_as_gguf(tmp_path), "--prompt", "Rivers flow", *options)
    assert (status, f"Rivers flow{out}") == (0, f"{want}\n")
