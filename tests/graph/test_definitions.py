"""The ops' NumPy definitions are the oracle for every kernel. Here PyTorch is the oracle for them."""

import numpy as np
import pytest

import ggjit as gg

pytestmark = pytest.mark.full
RANDOM = np.random.default_rng(0)
X, Q, K, V = (RANDOM.standard_normal((2, heads, 5, 8)) for heads in (4, 4, 2, 2))
ROW, MATRIX, MASK = RANDOM.standard_normal(8), RANDOM.standard_normal((8, 8)), RANDOM.random((5, 5)) < 0.8
POSITIONS = RANDOM.integers(0, 100, (2, 5))


def attention(F, q, k, v, **options):
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


def rotated_by_complex_numbers(torch, x):
    angles = torch.tensor(POSITIONS[:, None, :, None] * 500.0 ** (-np.arange(4) / 4))
    pairs = torch.view_as_complex(x.reshape(2, 4, 5, 4, 2).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


HALVES = [0, 4, 1, 5, 2, 6, 3, 7]
CASES = {
    **{
        name: ([X], getattr(gg, name), lambda t, F, x, name=name: getattr(F, name)(x))
        for name in ("gelu", "silu", "relu", "sigmoid")
    },
    "erf": ([X], gg.erf, lambda t, F, x: t.erf(x)),
    "rsqrt": ([X**2], gg.rsqrt, lambda t, F, x: t.rsqrt(x)),
    "gelu tanh": ([X], lambda x: gg.gelu(x, "tanh"), lambda t, F, x: F.gelu(x, approximate="tanh")),
    "clip": ([X], lambda x: gg.clip(x, -0.5, 1), lambda t, F, x: x.clamp(-0.5, 1)),
    "softmax": ([X], lambda x: gg.softmax(x, 1), lambda t, F, x: F.softmax(x, 1)),
    "mean": ([X], lambda x: gg.mean(x, (0, 2)), lambda t, F, x: x.mean((0, 2))),
    "argmax": ([X], lambda x: gg.argmax(x, 1, keepdims=True), lambda t, F, x: x.argmax(1, True)),
    "argmin flat": ([X], gg.argmin, lambda t, F, x: x.argmin()),
    "rms_norm": ([X, ROW], lambda x, w: gg.rms_norm(x, w, 0.1), lambda t, F, x, w: F.rms_norm(x, (8,), w, 0.1)),
    "layer_norm": ([X, ROW, -ROW], gg.layer_norm, lambda t, F, x, w, b: F.layer_norm(x, (8,), w, b)),
    "log_softmax": ([X * 1000], lambda x: gg.log_softmax(x, 1), lambda t, F, x: F.log_softmax(x, 1)),
    "linear": ([X, MATRIX, ROW], gg.linear, lambda t, F, *args: F.linear(*args)),
    "attention": ([Q, K, V], gg.attention, lambda t, F, *qkv: attention(F, *qkv)),
    "causal": (
        [Q, K, V],
        lambda *qkv: gg.attention(*qkv, causal=True, scale=0.7),
        lambda t, F, *qkv: attention(F, *qkv, is_causal=True, scale=0.7),
    ),
    **{
        f"{mask.dtype} mask": (
            [Q, K, V, mask],
            lambda q, k, v, m: gg.attention(q, k, v, mask=m),
            lambda t, F, q, k, v, m: attention(F, q, k, v, attn_mask=m),
        )
        for mask in (MASK, MATRIX[:5, :5])
    },
    "rope interleaved": (
        [X],
        lambda x: gg.rope(x, POSITIONS, base=500, interleaved=True),
        lambda t, F, x: rotated_by_complex_numbers(t, x),
    ),
    "rope halves": (
        [X],
        lambda x: gg.take(gg.rope(x, POSITIONS, base=500), HALVES, -1),
        lambda t, F, x: rotated_by_complex_numbers(t, x[..., HALVES]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_definition_matches_pytorch(name):
    import torch

    arrays, ours, theirs = CASES[name]
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    plan = gg.compile(ours(*(gg.input(n, a.shape, a.dtype) for n, a in inputs.items())), devices=["reference"])
    want = theirs(torch, torch.nn.functional, *map(torch.tensor, arrays)).numpy()
    np.testing.assert_allclose(plan(**inputs), want, rtol=1e-9, atol=1e-12, strict=True)
