"""Several sequences give what each gives alone, and a cache that forgets is computed again when it must be."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.models import batch, load
from tests.models.numpy_llama import relative_error
from tests.models.tiny import TinyLlama

TOKENS = np.random.default_rng(0).integers(3, 271, (3, 40)).tolist()
PROMPTS = ["the river", [5, 6, 7], "hi"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return TinyLlama().save_gguf(tmp_path_factory.mktemp("model"))


def check_sequences(alone, several, bound=1e-5):
    """`alone` has a cache that is large enough to forget nothing."""
    wanted = [(alone.reset(), alone.logits(tokens, all=True))[1] for tokens in TOKENS]
    starts = [21, 2, 9]
    for number, start in enumerate(starts):
        got = several.logits(TOKENS[number][:start], all=True, sequence=number)
        assert relative_error(got, wanted[number][:start]) < bound
    for count in (3, 3, 2, 1, 3):
        for number, row in enumerate(several.step([TOKENS[number][starts[number]] for number in range(count)])):
            assert relative_error(row, wanted[number][starts[number]]) < bound
            starts[number] += 1
    assert relative_error(several.logits(TOKENS[1][starts[1] :], sequence=1), wanted[1][-1]) < bound
    for kept in (38, 5):  # a short way back, and a long one
        several._histories[1].tokens[kept:] = []
        assert relative_error(several.logits([TOKENS[1][kept]], sequence=1), wanted[1][kept]) < bound
    several.reset(2)
    assert relative_error(several.logits(TOKENS[0][:3], sequence=2), wanted[0][2]) < bound


@pytest.mark.parametrize(("device", "sequences"), [("cpu", 3), ("reference", 3), ("reference", 1)])
def test_a_sliding_layer_keeps_its_window_and_one_piece(tmp_path, monkeypatch, device, sequences):
    folder = TinyLlama(model_type="mistral", sliding_window=5).save_checkpoint(tmp_path)
    whole = load(folder, context=48, devices=["reference"])
    monkeypatch.setattr(batch, "MAX_TOKENS", 4)
    ring = load(folder, context=48, devices=[device], sequences=sequences)
    assert {node.shape[1] for node in ring.plan.graph.nodes if node.op == "state"} == {sequences * (5 + 4)}
    if sequences > 1:
        check_sequences(whole, ring)
    else:
        assert relative_error(ring.logits(TOKENS[0], all=True), whole.logits(TOKENS[0], all=True)) < 1e-5


def test_sequences_with_whole_caches(path):
    check_sequences(*(load(path, context=48, devices=["reference"], sequences=count) for count in (1, 3)))


def test_prompts_that_are_generated_together_give_their_own_texts(path):
    model, options = load(path, devices=["reference"], sequences=4), {"max_tokens": 7, "seed": 3}
    options["stop"] = "".join(model.generate(PROMPTS[1], **options))[2:4]  # so that the middle one ends first
    assert model.generate_together(PROMPTS, **options) == ["".join(model.generate(x, **options)) for x in PROMPTS]


def test_a_sequence_that_the_model_lacks_is_refused(path):
    model = load(path, context=2, devices=["reference"], sequences=2)
    for call in (lambda: model.step([1] * 3), lambda: model.logits([1], sequence=2), lambda: model.step([])):
        with pytest.raises(gg.ArgumentError, match="1 to 2 sequences"):
            call()
    model.logits([1, 2], sequence=1)
    with pytest.raises(gg.BoundsError, match="is full"):
        model.step([1, 1])
    assert model.position == 0
