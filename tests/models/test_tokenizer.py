"""Tokenizers split as their models expect, and give back whole characters."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from ggjit.errors import ArgumentError, BoundsError, FormatError
from ggjit.models import load_tokenizer
from tests.formats.writers import write_gguf
from tests.models.tiny import TOKENS, VOCABULARY, TinyLlama, reference_tokenizer

FRAGMENTS = ["the", " the", "er", "1234", "  ", "\r\n", "\n\n", "é", "'S", "<|stop|>", "🦙", "\ufeff", "½"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.integers(0, 0xD7FF).map(chr), max_size=8).map("".join)
REFERENCE = reference_tokenizer()


def from_gguf(folder, **changes):
    metadata = VOCABULARY | {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    present = {key: value for key, value in metadata.items() if value is not None}
    return load_tokenizer(write_gguf(folder / "vocabulary.gguf", {}, present))


def spelled(ids):
    return " ".join(TOKENS[token] for token in ids)


@pytest.fixture(scope="module", params=["gguf", "safetensors"])
def tokenizer(request, tmp_path_factory):
    return load_tokenizer(TinyLlama().save(tmp_path_factory.mktemp("model"), request.param))


@given(TEXTS)
def test_ids_are_the_references_and_decode_to_the_same_text(tokenizer, text):
    ids = tokenizer.encode(text)
    assert ids == REFERENCE.encode(text).ids
    assert tokenizer.decode(ids) == text


@pytest.mark.parametrize(
    ("pre", "pieces"),
    [
        ("gpt-2", "I ' S Ġ 123 4 Ġ 34 Ġ f l o w Ċ Ċ a"),
        ("smollm", "I ' S Ġ 1 2 3 4 Ġ 3 4 Ġ f l o w Ċ Ċ a"),
        ("llama-bpe", "<|start|> I 'S Ġ 123 4 Ġ 34 Ġflow ĊĊ a"),
        ("llama3", "<|start|> I 'S Ġ 123 4 Ġ 34 Ġflow ĊĊ a"),
        ("tekken", "<|start|> I 'S Ġ 1 2 3 4 Ġ 3 4 Ġflow ĊĊ a"),
        ("qwen2", "I 'S Ġ 1 2 3 4 Ġ 3 4 Ġ f l o w ĊĊ a"),
    ],
)
def test_each_pre_tokenizer_splits_in_its_own_way(tmp_path, pre, pieces):
    assert spelled(from_gguf(tmp_path, pre=pre).encode("I'S 1234 34 flow\n\na")) == pieces


def test_start_and_end_tokens_are_added_only_on_request(tmp_path):
    tokenizer = from_gguf(tmp_path, add_bos_token=True, add_eos_token=True)
    assert spelled(tokenizer.encode("a")) == "<|start|> a <|stop|>"
    assert spelled(tokenizer.encode("a", add_special=False)) == "a"


def test_declared_and_well_known_end_tokens_stop_a_text(tokenizer):
    assert spelled(sorted(tokenizer.stop_ids)) == "<|endoftext|> <|stop|>"


@pytest.mark.parametrize("kind", [1, 3, 4], ids=["normal", "control", "user-defined"])
@pytest.mark.parametrize("name", ["<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<EOT>", "<｜end▁of▁sentence｜>"])
def test_an_end_of_turn_is_matched_and_stops_a_text_whatever_its_type(tmp_path, name, kind):
    types = [*VOCABULARY["tokenizer.ggml.token_type"], kind]
    tokenizer = from_gguf(tmp_path, tokens=[*TOKENS, name], token_type=types)
    assert tokenizer.encode(f"a{name}") == [TOKENS.index("a"), len(TOKENS)]
    assert len(TOKENS) in tokenizer.stop_ids


def test_a_character_split_across_tokens_streams_whole(tokenizer):
    ids = tokenizer.encode("a🦙語é")
    assert len(ids) == 9
    assert list(tokenizer.stream(ids, after=tokenizer.encode("語"))) == ["a", "🦙", "語", "é"]


@given(st.lists(st.integers(0, len(TOKENS) - 1), max_size=12))
def test_any_tokens_stream_to_the_text_that_they_decode_to(tokenizer, ids):
    assert "".join(tokenizer.stream(ids, after=[])) == tokenizer.decode(ids)


def test_whole_characters_stream_from_among_long_runs_of_broken_bytes(tokenizer):
    whole = tokenizer.encode("🦙")
    for run in range(10, 40):
        ids = whole[-1:] * run + whole + whole[:1] * run
        assert "".join(tokenizer.stream(ids, after=[])) == "\ufffd" * run + "🦙" + "\ufffd" * run


def test_streaming_keeps_the_spaces_that_a_decoder_strips_from_the_start(tmp_path):
    engine = Tokenizer(models.BPE({"▁Rivers": 0, "▁flow": 1}, []))
    engine.decoder = decoders.Metaspace()
    engine.save(str(tmp_path / "tokenizer.json"))
    assert list(load_tokenizer(tmp_path).stream([1, 1], after=[0])) == [" flow", " flow"]


def test_a_tokenizer_file_loads_alone_and_neither_truncates_nor_pads(tmp_path):
    engine = reference_tokenizer()
    engine.enable_truncation(2)
    engine.enable_padding(length=9)
    engine.save(str(tmp_path / "mine.json"))
    assert spelled(load_tokenizer(tmp_path / "mine.json").encode("abc")) == "a b c"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre": "novel"}, r"'novel', which is not a known pre-tokenizer \(gpt-2, "),
        ({"pre": None}, r"tokenizer\.ggml\.pre is missing"),
        ({"model": "bert"}, "'bert', which is not a known kind of tokenizer"),
        ({"tokens": [1, 2]}, "not a list of str"),
        ({"merges": None}, r"tokenizer\.ggml\.merges is missing"),
        ({"eos_token_id": 271}, "is 271, which is not an integer below 271"),
    ],
)
def test_an_unknown_or_damaged_vocabulary_is_refused(tmp_path, changes, message):
    with pytest.raises(FormatError, match=message):
        from_gguf(tmp_path, **changes)


def test_a_merge_that_leads_out_of_the_vocabulary_is_refused_where_it_applies(tmp_path):
    with pytest.raises(FormatError, match="the merges make 'xy', which is not in the vocabulary"):
        from_gguf(tmp_path, merges=["x y"]).encode("xyz")


def test_a_tokenizer_file_with_an_unknown_pre_tokenizer_is_refused(tmp_path):
    (tmp_path / "tokenizer.json").write_text(REFERENCE.to_str().replace('"Digits"', '"Novel"'), "utf-8")
    with pytest.raises(FormatError, match="not a tokenizer that ggjit can use"):
        load_tokenizer(tmp_path)


def test_a_tokenizer_file_may_have_gaps_in_its_ids_but_needs_the_unknown_token_that_it_names(tmp_path):
    Tokenizer(models.BPE({"a": 0, "c": 7}, [], unk_token="<unk>")).save(str(tmp_path / "tokenizer.json"))
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.decode([7]) == "c"
    with pytest.raises(FormatError, match=r"cannot encode this text: .*<unk>"):
        tokenizer.encode("b")


def test_bad_text_and_ids_are_refused(tokenizer):
    with pytest.raises(ArgumentError, match="must be a str, not bytes"):
        tokenizer.encode(b"text")
    with pytest.raises(ArgumentError, match=r"not valid Unicode.*at index 1"):
        tokenizer.encode("a\udcff")
    with pytest.raises(BoundsError, match="token 271 is outside the vocabulary"):
        tokenizer.decode([271])
