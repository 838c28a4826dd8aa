"""Convolution, pooling, padding and resizing: their definitions, decompositions and refusals."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph import rewrites
from ggjit.testing import conformance
from ggjit.testing.oracle import error, expected

OPS = ("conv1d", "conv2d", "im2col", "max_pool2d", "avg_pool2d", "pad", "interpolate", "fwht")
RANDOM = np.random.default_rng(0)
X, W, B = RANDOM.standard_normal((2, 6, 9, 11)), RANDOM.standard_normal((4, 3, 3, 2)), RANDOM.standard_normal(4)
SPOILT = np.where(X[0, 1, 4, 5] == X, np.nan, X)
SMOOTH = [{"mode": mode, "align_corners": flag} for mode in ("bilinear", "bicubic") for flag in (False, True)]

LIKE_PYTORCH = [
    ("conv2d", [X, W, B], {"groups": 2, "stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}),
    ("conv2d", [X[0, :3], W], {"padding": "same", "dilation": (2, 1)}),
    ("conv2d", [X[:, :2], W[:, :1]], {"padding": "valid", "groups": 2, "stride": 3}),
    ("conv1d", [X[:, :, 0], W[..., 0], B], {"groups": 2, "stride": 2, "padding": 2, "dilation": 3}),
    ("conv3d", [X.reshape(2, 2, 3, 9, 11), W[:, None], B], {"groups": 2, "stride": (1, 2, 3), "padding": (2, 0, 1)}),
    *(
        ("conv_transpose2d", [SPOILT[:, :4], W, X[0, :, 0, 0]], {"groups": 2, **options})
        for options in [
            {"padding": (1, 0), "dilation": (1, 2)},
            {"stride": 2, "padding": 1, "output_padding": 1},
            {"stride": (3, 5), "output_padding": (2, 0)},
            {"stride": (2, 3), "dilation": (3, 1), "padding": (0, 4)},
        ]
    ),
    ("conv_transpose1d", [X[0, :2, 0], X[:, :, 0]], {"stride": 4, "padding": 2}),
    ("im2col", [X], {"kernel_size": (2, 3), "stride": 2, "padding": (1, 2), "dilation": (3, 1)}),
    *(
        (op, [X], {"kernel_size": size, "stride": stride, "padding": padding, "ceil_mode": ceil, **more})
        for op, more in [
            ("max_pool2d", {"dilation": 2}),
            ("avg_pool2d", {}),
            ("avg_pool2d", {"count_include_pad": False}),
        ]
        for size, stride, padding in [(2, None, 1), ((3, 4), (4, 3), 1), (3, 5, 0)]
        for ceil in (False, True)
    ),
    *((f"adaptive_{op}_pool2d", [X], {"output_size": size}) for op in ("avg", "max") for size in (1, (3, 4), (4, 13))),
    ("pad", [X], {"pad": (1, -2, 3, 0, 0, 1), "value": 2.5}),
    *(("pad", [X], {"pad": (1, 2, 3, 0), "mode": mode}) for mode in ("reflect", "replicate", "circular")),
    *(
        ("interpolate", [X], {**amount, **mode})
        for amount in ({"size": (1, 25)}, {"size": 7}, {"scale_factor": 2}, {"scale_factor": (0.75, 1.7)})
        for mode in ({}, {"mode": "nearest-exact"}, *SMOOTH)
    ),
]


def on_reference(build, *arrays, **options):
    return gg.compile(build(*(gg.constant(a, a.dtype) for a in arrays), **options), devices=["reference"])()


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("op", "arrays", "options"), LIKE_PYTORCH, ids=[f"{op} {kw}" for op, _, kw in LIKE_PYTORCH])
def test_definition_matches_pytorch(op, arrays, options):
    import torch

    theirs = getattr(torch.nn.functional, "unfold" if op == "im2col" else op)
    want = theirs(*map(torch.tensor, arrays), **options).numpy()
    got = on_reference(getattr(gg, op), *arrays, **options)
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("size", [1, 2, 64])
def test_fwht_multiplies_by_sylvesters_matrix(size):
    x = RANDOM.standard_normal((3, size))
    matrix = np.array([[(-1) ** (i & j).bit_count() for j in range(size)] for i in range(size)])
    np.testing.assert_allclose(on_reference(gg.fwht, x), x @ matrix / size**0.5)


@pytest.mark.parametrize("trial", [t for t in conformance.trials() if t.op in OPS and not t.strided], ids=str)
def test_decomposition_matches_the_definition(trial):
    subject = conformance._TrialGraph(trial)
    parts = gg.Graph(rewrites.decompose(subject.graph.results, lambda node: node.op not in OPS))
    assert not any(node.op in OPS for node in parts.nodes)
    for sizes in ({"n": 1}, {"n": 6}):
        leaves = subject.leaves(sizes)
        [got], [want] = expected(parts, leaves, sizes), expected(subject.graph, leaves, sizes)
        assert error(got, want) <= subject.bound


@pytest.mark.parametrize(
    ("build", "kind", "words"),
    [
        (lambda: gg.conv2d(X, W), gg.ShapeError, "input channels 6 and 3 differ"),
        (lambda: gg.conv2d(X, W, groups=3), gg.ArgumentError, "divisor of the 4 filters"),
        (lambda: gg.conv2d(X, W[0]), gg.ShapeError, "the weight must be"),
        (lambda: gg.conv2d(X[0, 0], W), gg.ShapeError, "batch, channels, height, width"),
        (lambda: gg.conv2d(X, W, B[:2], groups=2), gg.ShapeError, "the bias must have shape"),
        (lambda: gg.conv2d(X, W, groups=2, stride=0), gg.ArgumentError, "stride=0"),
        (lambda: gg.conv2d(X, W, groups=2, stride=2, padding="same"), gg.ArgumentError, "a stride of 1"),
        (lambda: gg.conv2d(X, W, groups=2, padding=(1, 2, 3, 4)), gg.ArgumentError, "before, after"),
        (lambda: gg.conv2d(X, W, groups=2, padding="full"), gg.ArgumentError, "padding='full'"),
        (lambda: gg.max_pool2d(X, 10), gg.ShapeError, "less than the window's 10"),
        (lambda: gg.avg_pool2d(X, 2.0), gg.ArgumentError, "kernel_size=2.0"),
        (lambda: gg.adaptive_avg_pool2d(X, 5000), gg.ArgumentError, "at most 4,096"),
        (lambda: gg.max_pool2d(X, 2, stride=2**63), gg.ArgumentError, "from 1 to 1,048,576"),
        (lambda: gg.pad(X, (1, 2, 3)), gg.ArgumentError, "two sizes for each"),
        (lambda: gg.pad(X, (1, 1), "mirror"), gg.ArgumentError, "'mirror'"),
        (lambda: gg.pad(X, (-6, -6)), gg.ShapeError, "crops more"),
        (lambda: gg.pad(X[..., :0], (1, 1), "edge"), gg.ShapeError, "nothing to repeat"),
        (lambda: gg.interpolate(X), gg.ArgumentError, "either size or scale_factor"),
        (lambda: gg.interpolate(X, 3, mode="lanczos"), gg.ArgumentError, "'lanczos'"),
        (lambda: gg.conv_transpose2d(X, W), gg.ShapeError, "input channels 6 and 4 differ"),
        (lambda: gg.conv_transpose2d(X[:, :4], W, padding=6), gg.ShapeError, "leaves nothing"),
        (lambda: gg.conv_transpose2d(X[:, :4], W, output_padding=-1), gg.ArgumentError, "output_padding=-1"),
        (lambda: gg.interpolate(X, scale_factor=0), gg.ArgumentError, "positive"),
        (lambda: gg.fwht(X), gg.ShapeError, "power of two"),
    ],
)
def test_bad_arguments_are_refused_where_the_op_is_built(build, kind, words):
    with pytest.raises(kind, match=words):
        build()


@pytest.mark.parametrize(
    "build",
    [
        lambda x: gg.conv_transpose2d(x, X[0].reshape(6, 11, 3, 3), stride=(1, 2), padding=1),
        lambda x: gg.conv3d(x.reshape(2, 2, 3, -1, 11), W[:, None], padding=1, groups=2),
        lambda x: gg.interpolate(x, (x.shape[2] + 3, 7), mode="bicubic"),
    ],
    ids=["conv_transpose2d", "conv3d", "bicubic"],
)
def test_composed_ops_run_on_the_cpu_at_changing_sizes(build):
    y = build(gg.input("x", (2, 6, gg.Dim("h", min=1, max=9), 11)))
    plan, oracle = (gg.compile(y, devices=[device]) for device in ("cpu", "reference"))
    for x in (X, X[:, :, :1]):
        assert error(plan(x=x), oracle(x=x)) <= 1e-10


def test_an_image_smaller_than_the_window_is_refused_at_the_call():
    plan = gg.compile(gg.max_pool2d(gg.input("x", (1, 1, gg.Dim("h", max=9), 3)), 3), devices=["reference"])
    with pytest.raises(gg.ShapeError, match="less than the window's 3"):
        plan(x=np.ones((1, 1, 2, 3)))
    assert plan(x=np.ones((1, 1, 3, 3))).shape == (1, 1, 1, 1)
