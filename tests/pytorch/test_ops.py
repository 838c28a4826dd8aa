"""Each converter against eager PyTorch. A warning is an error here, so none of these runs in PyTorch."""
# ruff: noqa: E501

import pytest

pytestmark = pytest.mark.full

FLOATS = """
x + 2 * y; torch.add(x, y, alpha=3); torch.sub(x, 1, alpha=2); 1 - x; x / y; 3 / y; x % y; x.fmod(y); x.floor_divide(y)
x.div(y, rounding_mode="trunc"); x**2; x**3; x.abs() ** 0.5; x.abs() ** -0.5; 2**x; x.exp2(); x.sign(); (x * nan).sign()
x.clamp(-0.5, 0.5); x.clamp(min=y); x.where(x > 0, 0); x.masked_fill(y < 0, -inf); x.round(); x.erf(); x.atan2(y)
x.logical_xor(y > 0); (x * 9).to(torch.int8); x.double() * 0.1; x.half() * 1e-6 * 70000; x.bfloat16() + y; x.isfinite()
F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x); F.mish(x); F.elu(x); F.hardswish(x); F.leaky_relu(x); F.glu(x, 1)
x.sum(); x.sum((0, 2), keepdim=True); x.mean(-1); x.prod(1); x.amax(()); x.max(1); x.min(); x.argmin(2); x.logsumexp(1)
x.var(1); x.std(); torch.var_mean(x, 0, correction=0); (x > 0).all(1); (x > 0).sum(); x.cumsum(1); x.cumprod(0); x.norm(dim=1)
x.softmax(1); x.log_softmax(-1); x.sort(1, descending=True); x.topk(2); torch.searchsorted(x[0, 0].sort()[0], y)
x.view(-1, 5) + 0; x.mT.reshape(3, -1) + 0; x[:, 1::2, -3:] + 0; x[-1] + 0; x.chunk(2, 1)[1] + 0; x[:1].squeeze() + 0
x[:, :1].expand(2, -1, 4, -1) + 0; x.flip(0, 2); x.roll(2, 1); x.repeat(2, 1, 1, 2); x.tril(1); x.diagonal(1, 2, 1) + 0
x.unfold(2, 2, 3) + 0; torch.cat([x, y.double(), x.new_zeros(0)], -1); torch.stack([x, y], 2); x.repeat_interleave(2, 1)
F.pad(x, (1, -1, 0, 2), value=3); F.pad(x, (2, 1), "reflect"); F.pad(x, (2, 1), "replicate"); F.pad(x, (2, 1), "circular")
torch.arange(5) * x; torch.arange(0, 1, 0.2) + x; torch.linspace(0, 1, 5) + x; torch.full_like(x, 3); torch.tensor([2.0]) * x
x[i]; x[:, i, i]; x[i, :, i]; x.index_select(2, i); F.embedding(i, x[0]); x.gather(1, i.view(2, 2, 1)); F.one_hot(i, 3)
x.index_put((i,), y[0], accumulate=True); x.index_add(1, i, y); x.scatter(2, i.view(2, 2, 1), 7); x.scatter_add(0, i.view(4, 1, 1), y.repeat(2, 1, 1))
x.scatter_reduce(1, i.view(1, 4, 1), y, "amax", include_self=False); x.slice_scatter(y[:, :2], 1, 1, 4, 2); x.select_scatter(y[0], 0, -1)
x @ y.mT; x @ y[0].T; x[0] @ y[0, 0]; F.linear(x, y[0], y[1, :, 0]); torch.addmm(x[0, :, :4], x[0], y[0].T, beta=2, alpha=3)
torch.einsum("bij,bkj->ik", x, y); torch.baddbmm(x[:, :, :4], x, y.mT); F.layer_norm(x, (4, 5), y[0], y[1]); F.rms_norm(x, (5,))
F.group_norm(x, 2, y[0, :, 0]); F.instance_norm(x); F.batch_norm(x, y[0, :, 0], y[1, :, 0].abs(), y[2, :, 0], y[2, :, 1])
attend(x[None], y[None], y[None], is_causal=True); attend(x[None], y[None, :, :2], y[None, :, 2:], is_causal=True); attend(x, y, y)
attend(x[None], y[None], x[None], x[0, :, :4] > 0, scale=2.0); attend(x[None], y[None, :1], x[None, :1], enable_gqa=True)
F.conv1d(x, y[:2, :2, :3], y[0, 0, :2], 2, 1, groups=2); F.conv2d(x, y[:, None, :2], padding="valid", groups=3, dilation=(2, 1))
F.conv_transpose1d(x, y[0, :, None, :3], None, 2, 1, 1, groups=2); F.conv_transpose2d(x, y[:, None], stride=2); F.conv3d(x[None], y[None, None, :2, :2])
F.max_pool2d(x, 2, ceil_mode=True); F.max_pool1d(x, 3, 1, 1); F.avg_pool2d(x, 3, 2, 1, count_include_pad=False); F.adaptive_avg_pool2d(x, (3, 2))
F.interpolate(x[None], scale_factor=2); F.interpolate(x[None], (5, 7), mode="bilinear"); F.interpolate(x[None], (5, 7), mode="bicubic")
"""
INTEGERS = (
    "n // m; n % m; n.fmod(m); n.div(m, rounding_mode='trunc'); n / m; n * 0.5; n > 0.5; n & m; ~n; n**2; n.sum()"
)


def expressions(text):
    return [each for line in text.strip().splitlines() for each in line.split("; ")]


def test_every_op_gives_eager_pytorchs_values_and_dtypes(torch, compiled):
    functional, texts = torch.nn.functional, expressions(FLOATS) + expressions(INTEGERS)
    names = {"torch": torch, "F": functional, "attend": functional.scaled_dot_product_attention}
    function = eval(f"lambda x, y, i, n, m: [{', '.join(texts)}]", names | {"nan": float("nan"), "inf": float("inf")})
    integers = torch.arange(-7, 8, dtype=torch.int32), torch.tensor([3, -3, 2] * 5, dtype=torch.int16)
    arguments = *torch.randn(2, 3, 4, 5).clone().unbind(), torch.tensor([2, 0, 1, 1]), *integers
    results = compiled(function, devices=["reference"])(*arguments), function(*arguments)
    for text, got, want in zip(texts, *results, strict=True):
        torch.testing.assert_close(got, want, equal_nan=True, msg=lambda message, text=text: f"{text}: {message}")
