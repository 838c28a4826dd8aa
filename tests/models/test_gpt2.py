"""GPT-2 gives the logits of a float64 NumPy GPT-2, from either file format."""

import json

import gguf
import numpy as np
import pytest

from ggjit.errors import ArgumentError, FormatError
from ggjit.models import load
from tests.formats.writers import write_gguf, write_safetensors
from tests.models.numpy_llama import relative_error

PROMPT = [5, 200, 17, 17, 93, 4, 270]
CONFIG = {"model_type": "gpt2", "n_embd": 64, "n_layer": 1, "n_head": 4, "n_positions": 64, "n_inner": 96}
METADATA = {
    "gpt2.embedding_length": 64,
    "gpt2.block_count": 1,
    "gpt2.attention.head_count": 4,
    "gpt2.context_length": 64,
    "gpt2.feed_forward_length": 96,
}
MATRICES = {"attn.c_attn": (64, 192), "attn.c_proj": (64, 64), "mlp.c_fc": (64, 96), "mlp.c_proj": (96, 64)}


def random_weights():
    random = np.random.default_rng(0)
    shapes = {f"h.0.{name}": shape for name, shape in MATRICES.items()}
    shapes |= dict.fromkeys(["h.0.ln_1", "h.0.ln_2", "ln_f"], (64,))
    sizes = {"wte.weight": (271, 64), "wpe.weight": (64, 64)}
    for name, shape in shapes.items():
        sizes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {name: random.standard_normal(size, np.float32) / 8 ** (len(size) - 1) for name, size in sizes.items()}


WEIGHTS = random_weights()


def numpy_logits(tokens):
    def linear(name, x):
        return x @ WEIGHTS[f"{name}.weight"] + WEIGHTS[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * WEIGHTS[f"{name}.weight"] + WEIGHTS[f"{name}.bias"]

    h = WEIGHTS["wte.weight"][tokens].astype(np.float64) + WEIGHTS["wpe.weight"][: len(tokens)]
    q, k, v = linear("h.0.attn.c_attn", norm("h.0.ln_1", h)).reshape(-1, 3, 4, 16).transpose(1, 2, 0, 3)
    shares = np.tril(np.exp(q @ k.mT / 4))
    h += linear("h.0.attn.c_proj", (shares @ v / shares.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(-1, 64))
    x = linear("h.0.mlp.c_fc", norm("h.0.ln_2", h))
    h += linear("h.0.mlp.c_proj", x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
    return norm("ln_f", h) @ WEIGHTS["wte.weight"].T


def save_checkpoint(folder, weights=WEIGHTS, **changes):
    write_safetensors(folder / "model.safetensors", weights)
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    return folder


def save_gguf(folder):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, 1)
    tensors = {
        names.get_name(name, (".weight", ".bias")): np.ascontiguousarray(array.T if "c_" in name else array)
        for name, array in WEIGHTS.items()
    }
    return write_gguf(folder / "gpt2.gguf", tensors, METADATA, architecture="gpt2")


def logits(path, **options):
    return load(path, devices=["reference"], **options).logits(PROMPT, all=True)


@pytest.mark.parametrize("save", [save_checkpoint, save_gguf])
def test_logits_match_for_a_prompt_and_then_token_by_token(tmp_path, save):
    model = load(save(tmp_path), devices=["reference"])
    got = np.vstack([model.logits(PROMPT[:4], all=True), *(model.logits([token]) for token in PROMPT[4:])])
    assert relative_error(got, numpy_logits(PROMPT)) < 1e-5


def test_a_prefix_on_the_names_and_a_stored_mask_change_nothing(tmp_path):
    weights = WEIGHTS | {"h.0.attn.bias": np.ones((1, 1, 64, 64), np.float32)}
    save_checkpoint(tmp_path, {f"transformer.{name}": array for name, array in weights.items()})
    assert relative_error(logits(tmp_path), numpy_logits(PROMPT)) < 1e-5


def test_a_checkpoints_transposed_matrices_are_quantised_along_their_inputs(tmp_path):
    got = logits(save_checkpoint(tmp_path), quantize="q4_0")
    np.testing.assert_array_equal(got, logits(save_gguf(tmp_path), quantize="q4_0"))
    assert 1e-4 < relative_error(got, numpy_logits(PROMPT)) < 0.1


def test_a_context_past_the_learned_positions_is_refused(tmp_path):
    with pytest.raises(ArgumentError, match="context is 65, but this model has learned only 64 positions"):
        load(save_gguf(tmp_path), context=65)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation_function": "relu"}, "'relu', which is not a known activation"),
        ({"scale_attn_weights": False}, "scale_attn_weights is False; only True is supported"),
        ({"scale_attn_by_inverse_layer_idx": True}, "is True; only False is supported"),
        ({"n_head": 5}, "5 heads cannot share 64 features evenly"),
    ],
)
def test_a_variant_that_would_come_out_wrong_is_refused(tmp_path, changes, message):
    with pytest.raises(FormatError, match=message):
        load(save_checkpoint(tmp_path, **changes))
