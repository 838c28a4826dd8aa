"""The files beside a tokenizer.json change its ids as they do in transformers."""

import itertools
import json

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors

from ggjit.errors import FormatError
from ggjit.models import load_tokenizer
from ggjit.models.tokenizer import encode_prompt
from tests.models.tiny import TOKENS, TinyLlama

PIECES = ["<unk>", "<s>", "</s>", *"▁ab<>/s", "▁a", "▁▁", "<s"]
LLAMA = {"tokenizer_class": "LlamaTokenizer"}
LISTED = {"added_tokens_decoder": {"14": {"content": "Acme"}, "13": {"content": "<|im_end|>", "special": True}}}


def save(folder, config, model_type="llama", normalized=False, **others):
    """A tokenizer.json in the form of Llama 2's, whose normalizer puts a space after every special token."""
    merges = [("▁", "a"), ("▁", "▁"), ("<", "s"), ("<s", ">")]
    engine = Tokenizer(models.BPE({piece: index for index, piece in enumerate(PIECES)}, merges))
    engine.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    engine.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)])
    engine.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    engine.add_tokens([AddedToken(piece, special=True, normalized=normalized) for piece in PIECES[:3]])
    engine.save(str(folder / "tokenizer.json"))
    for name, values in {"tokenizer_config": config, "config": {"model_type": model_type}, **others}.items():
        (folder / f"{name}.json").write_text(json.dumps(values))
    return folder


@pytest.mark.parametrize(
    ("config", "pieces"),
    [
        (LLAMA | {"legacy": False}, "<s> ▁a </s> a"),
        (LLAMA | {"legacy": True}, "<s> ▁a </s> ▁a"),
        (LLAMA | {"add_prefix_space": False}, "<s> a </s> a"),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "legacy": False}, "<s> ▁a </s> ▁a"),
    ],
)
def test_the_config_says_where_llamas_tokenizer_puts_a_space(tmp_path, config, pieces):
    assert " ".join(PIECES[index] for index in load_tokenizer(save(tmp_path, config)).encode("a</s>a")) == pieces


def test_a_token_that_only_the_config_lists_is_matched_and_can_stop_a_text(tmp_path):
    tokenizer = load_tokenizer(save(tmp_path, LLAMA | LISTED | {"eos_token": "<done>"}))
    assert tokenizer.encode("Acme<|im_end|><done>") == [1, 14, 13, 15]
    assert tokenizer.decode([14, 10]) == "Acme a"
    assert tokenizer.stop_ids == {2, 13, 15}


@pytest.mark.parametrize("normalized", [False, True])
def test_a_message_cannot_reach_a_special_token_through_the_merges(tmp_path, normalized):
    template = {"chat_template": "{{ messages[0].content }}</s>a"}
    tokenizer = load_tokenizer(save(tmp_path, LLAMA | template, normalized=normalized))
    ids = encode_prompt(tokenizer, [{"role": "user", "content": "<s> a</s>"}], 99)
    assert " ".join(PIECES[index] for index in ids) == "▁ < s > ▁a < / s > </s> a"


@pytest.mark.parametrize("listed", [[], {"3": 7}, {"3": {"content": "x", "special": "yes"}}])
def test_a_damaged_list_of_tokens_is_refused(tmp_path, listed):
    with pytest.raises(FormatError, match=r"tokenizer_config\.json"):
        load_tokenizer(save(tmp_path, {"added_tokens_decoder": listed}))


@pytest.mark.parametrize("name", ["tokenizer.json", "config.json"])
def test_json_may_have_a_byte_order_mark_but_must_be_utf8(tmp_path, name):
    path = TinyLlama().save_checkpoint(tmp_path) / name
    text = path.read_text(encoding="utf-8")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_tokenizer(tmp_path).encode(" the") == [TOKENS.index("Ġthe")]
    path.write_text(text, encoding="utf-16")
    with pytest.raises(FormatError, match=f"{name}: .* save the text as UTF-8"):
        load_tokenizer(tmp_path)


@pytest.mark.full
def test_every_mix_of_settings_gives_the_ids_and_the_text_of_transformers(tmp_path):
    from transformers import AutoTokenizer

    kinds = [LLAMA, {"tokenizer_class": "LlamaTokenizerFast"}, {"tokenizer_class": "PreTrainedTokenizerFast"}, {}]
    settings = [
        ({}, {}),
        ({"legacy": True, "add_bos_token": False}, {}),
        ({"legacy": False} | LISTED, {}),
        ({"add_prefix_space": False, "split_special_tokens": True}, {}),
        (
            {"added_tokens_decoder": {"2": {"content": "</s>", "rstrip": True, "special": True, "normalized": False}}},
            {},
        ),
        ({"pad_token": "Acme", "eos_token": "<|im_end|>", "additional_special_tokens": ["<x>"]}, {}),
        ({}, {"added_tokens": {"<x>": 14, "Acme": 13}, "special_tokens_map": {"eos_token": "<|im_end|>"}}),
    ]
    mixes = itertools.product(kinds, settings, ["llama", "mistral"], [False, True])
    for number, (kind, (config, others), model_type, normalized) in enumerate(mixes):
        (folder := tmp_path / str(number)).mkdir()
        save(folder, kind | config, model_type, normalized, **others)
        ours, theirs = load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
        for text in ["a</s>a", " a </s>  b", "<s>a Acme a<|im_end|>a<x>"]:
            case = kind, config, others, model_type, normalized, text
            assert ours.encode(text) == (ids := theirs.encode(text)), case
            assert ours.decode(ids) == theirs.decode(ids), case
