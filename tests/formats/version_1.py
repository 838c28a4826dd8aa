"""The program that made `version_1.ggjit`, which has every op of that version. Neither may change."""

import numpy as np

import ggjit as gg

UNARY = """copy stop_gradient negative abs sign floor ceil round trunc square reciprocal sqrt rsqrt exp expm1 log log1p
    log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh atanh erf sigmoid relu silu gelu isnan isinf isfinite
    signbit fwht softmax log_softmax rms_norm layer_norm sum mean prod max min argmax argmin any all sort argsort
    rope"""
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum atan2 copysign hypot logaddexp
    nextafter equal not_equal less less_equal greater greater_equal matmul linear"""
BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
LINALG = "diagonal det slogdet inv eigh eigvalsh eig eigvals svdvals svd qr"

ARRAYS = {"x": np.sin(np.arange(16.0) ** 2).reshape(4, 4) * 0.4 + 0.5, "ids": np.array([3, 0, 3])}


def with_a_write(x):
    y = x * x
    y[::2, 1] = x[0, :2]
    return gg.sum(y * x)


def outputs():
    T = gg.Dim("T", min=1, max=6)
    x, ids = gg.input("x", (4, 4)), gg.input("ids", (T,), "int32")
    y, rows, image, filters = x.T, x[ids], x.reshape(1, 1, 4, 4), x[:2].reshape(2, 1, 2, 2)
    a, b = x > 0.5, y > 0.4
    cache, calls = gg.state((4, 4), "float16").named("cache"), gg.state((), "int32").named("calls")
    calls.set(41)
    weight = gg.quantize(np.cos(np.arange(64.0)).reshape(2, 32), "q8_0").named("weight")
    with gg.scope("layer.0"), gg.on("reference"):
        found = {"quantised": gg.linear(gg.tile(rows, (1, 8)), weight).named("product")}
    found |= {name: getattr(gg, name)(x) for name in UNARY.split()}
    found |= {name: getattr(gg, name)(x, y) for name in BINARY.split()}
    found |= {name: getattr(gg, name)(ids, 2) for name in BITWISE.split()}
    found |= {name: getattr(gg.linalg, name)(x) for name in LINALG.split()}
    found |= {name: getattr(gg.fft, name)(x, n=6, axis=0, norm="ortho") for name in ("fft", "ifft", "rfft", "irfft")}
    found |= {
        "others": (gg.acosh(x + 1), ~ids, gg.where(x > y, x, -np.inf), gg.clip(x, 0.3, y)),
        "logic": (gg.logical_and(a, b), gg.logical_or(a, b), gg.logical_xor(a, b), gg.logical_not(a)),
        "complex": (gg.conj(x * (1 + 2j)), x.astype("bfloat16").astype("float64")),
        "matrices": (gg.linalg.solve(x, y), gg.linalg.cholesky(x @ y + gg.eye(4), upper=True)),
        "sizes": (ids[T // 2 :], ids[2:], gg.arange(T) / T, gg.full((T, 2), 7), gg.broadcast_to(ids, (2, T))),
        "data sizes": (x[x > 0.5], gg.repeat(ids, ids), gg.unique_values(ids)),
        "order": (
            *gg.top_k(x, 2),
            gg.searchsorted(gg.sort(x[0]), x),
        ),
        "running": (gg.cumsum(x, 0), gg.cumulative_prod(x, axis=1)),
        "writes": (gg.scatter_add(x, ids, rows), gg.concat([x, rows]), gg.set_rows(cache, ids, rows)),
        "state": gg.assign(calls, calls + 1),
        "attention": (gg.attention(x, y, x, causal=True, window=2), gg.attention(rows, x, y, positions=ids)),
        "filters": (gg.conv2d(image, filters, padding=1), gg.conv1d(x[None], x[:2, :, None]), gg.im2col(image, 2)),
        "images": (gg.max_pool2d(image, 2), gg.avg_pool2d(image, 3, 1), gg.interpolate(image, (3, 5), mode="bilinear")),
        "pad": gg.pad(x, ((1, 0), (0, 2)), "reflect"),
        "random": gg.random.uniform(1, (3,)),
        "gradient": gg.grad(with_a_write)(x),
        "cond": gg.cond(x[0, 0] > 0, gg.exp, lambda _: y, x),
        "while_loop": gg.while_loop(lambda x: x.max() < T * 9, lambda x: x * 2, x),
        "scan": gg.scan(lambda h, row: (h @ x + row, h[0]), x[0], rows, reverse=True),
    }
    return {
        f"{name} {number}": tensor
        for name, some in found.items()
        for number, tensor in enumerate(some if isinstance(some, tuple) else [some])
    }
