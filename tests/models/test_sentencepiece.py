"""A SentencePiece vocabulary in a GGUF file merges by score, and spells the rest as bytes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggjit.errors import FormatError
from ggjit.models import load_tokenizer
from ggjit.models.merging import merge
from tests.formats.writers import write_gguf

SPECIAL = ["<unk>", "<s>", "</s>", "<|end|>", "<|end|>>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PIECES = ["bc", "ab", "▁a", "aa", "▁", "a", "b", "c"]  # the best first


def make(folder, bytes_too=True, name="tiny", **changes):
    tokens = [*SPECIAL, *PIECES, *(BYTES if bytes_too else [])]
    vocabulary = {
        "model": "llama",
        "tokens": tokens,
        "scores": [-float(index) for index in range(len(tokens))],
        "token_type": [3 if token in SPECIAL else 6 if token in BYTES else 1 for token in tokens],
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in (vocabulary | changes).items()}
    return load_tokenizer(write_gguf(folder / "vocabulary.gguf", {}, metadata | {"general.name": name}))


def spelled(tokenizer, text):
    return " ".join([*SPECIAL, *PIECES, *BYTES][index] for index in tokenizer.encode(text))


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return make(tmp_path_factory.mktemp("vocabulary"))


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("", "<s>"),
        ("abc", "<s> ▁a bc"),
        ("caaa", "<s> ▁ c aa a"),
        (" é", "<s> ▁ ▁ <0xC3> <0xA9>"),
        ("a<|end|> a<|end|>>", "<s> ▁a <|end|> ▁ ▁a <|end|>>"),
    ],
)
def test_the_best_score_merges_first_and_each_stretch_of_text_starts_with_a_space(tokenizer, text, pieces):
    assert spelled(tokenizer, text) == pieces


@given(st.text("abc \né🦙", max_size=10))
def test_ids_decode_and_stream_to_their_text(tokenizer, text):
    ids = tokenizer.encode(text, add_special=False)
    assert tokenizer.decode(ids) == "".join(tokenizer.stream(ids, after=[])) == text


@pytest.mark.parametrize("kind", [3, 4], ids=["control", "user-defined"])
def test_the_space_after_a_special_token_is_kept(tmp_path, kind):
    vocabulary = {"tokens": ["<unk>", "<s>", "</s>", "Acme", "▁is"], "token_type": [2, 3, 3, kind, 1]}
    tokenizer = make(tmp_path, **vocabulary)
    assert tokenizer.decode([3, 4]) == "Acme is"
    assert tokenizer.decode([4, 3, 4, 4]) == "isAcme is is"
    assert list(tokenizer.stream([3, 4], after=[4])) == ["Acme", " is"]


def test_scores_may_be_integers(tmp_path):
    assert spelled(make(tmp_path, scores=list(range(0, -269, -1))), "abc") == "<s> ▁a bc"


def test_a_file_can_turn_the_leading_space_off(tmp_path):
    assert spelled(make(tmp_path, add_space_prefix=False), "ab") == "<s> ab"


def test_phi3s_special_tokens_swallow_the_white_space_after_them(tmp_path):
    assert spelled(make(tmp_path, name="Phi-3 mini"), "<|end|>\n a<s> a") == "<s> <|end|> ▁a <s> ▁ ▁a"


def test_without_byte_tokens_a_strange_character_is_unknown(tmp_path):
    assert spelled(make(tmp_path, bytes_too=False), "aé") == "<s> ▁a <unk>"


def test_scores_must_match_the_tokens(tmp_path):
    with pytest.raises(FormatError, match="there are 1 scores for 269 tokens"):
        make(tmp_path, scores=[0.0])


@given(st.text("ab", max_size=12), st.dictionaries(st.text("ab", min_size=2, max_size=4), st.integers(0, 3)))
def test_merging_with_a_queue_equals_searching_afresh_at_each_step(text, ranks):
    pieces = list(text)
    while found := [
        (ranks[pair], at) for at in range(len(pieces) - 1) if (pair := "".join(pieces[at : at + 2])) in ranks
    ]:
        _, at = min(found)
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    assert merge(text, lambda left, right: ranks.get(left + right)) == pieces
