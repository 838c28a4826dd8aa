"""Real vocabularies give the ids of llama.cpp's tokenizer cases, and real chat templates transformers' text."""

import pytest

from benchmarks.llama_source import llama_cpp_source
from ggjit.errors import FormatError
from ggjit.models import load_tokenizer
from ggjit.models.chat import ChatTemplate

pytestmark = pytest.mark.full

SEPARATOR = "\n__ggml_vocab_test__\n"
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Is 1 < 2, naïvely?"},
    {"role": "assistant", "content": "<think>\nSurely.\n</think>\n\nYes."},
    {"role": "user", "content": "Why?"},
]


def vocabulary(name):
    return llama_cpp_source() / "models" / f"ggml-vocab-{name}.gguf"


@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "qwen2", "qwen35", "llama-spm", "phi-3", "gemma-4"])
def test_every_case_gives_exactly_its_ids_and_decodes_to_its_text(name):
    path, tokenizer = vocabulary(name), load_tokenizer(vocabulary(name))
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        ids = list(map(int, line.split()))
        assert tokenizer.encode(text, add_special=False) == ids
        assert tokenizer.decode(ids) == "".join(tokenizer.stream(ids, after=[])) == text


@pytest.mark.parametrize("name", ["bert-bge", "falcon", "deepseek-coder", "aquila"])
def test_a_vocabulary_of_another_kind_is_refused(name):
    with pytest.raises(FormatError, match=r"tokenizer\.ggml\.(model|pre) is"):
        load_tokenizer(vocabulary(name))


@pytest.mark.parametrize(
    "name",
    [
        "meta-llama-Llama-3.2-3B-Instruct",
        "mistralai-Mistral-Nemo-Instruct-2407",
        "Qwen-Qwen2.5-7B-Instruct",
        "Qwen-Qwen3-0.6B",
        "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
        "microsoft-Phi-3.5-mini-instruct",
        "HuggingFaceTB-SmolLM3-3B",
    ],
)
def test_a_published_template_renders_as_in_transformers(name):
    from transformers.utils.chat_template_utils import render_jinja_template

    source = (llama_cpp_source() / "models" / "templates" / f"{name}.jinja").read_text(encoding="utf-8")
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    (want,), _ = render_jinja_template([CONVERSATION], chat_template=source, add_generation_prompt=True, **tokens)
    assert ChatTemplate(name, source, tokens).render(CONVERSATION) == want
