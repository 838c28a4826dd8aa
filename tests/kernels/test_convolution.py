"""The convolution kernels: which is chosen, what is fused and folded, and the layout between layers."""

from itertools import cycle

import numpy as np
import pytest

import ggjit as gg
from ggjit.buffers.packed import PackedWeights, pack
from ggjit.testing.oracle import error
from tests.kernels.isas import WIDTHS, device_for

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def filters(*shape):
    return normal(*shape) / np.float32(np.sqrt(max(1, np.prod(shape[1:]))))


def checked(outputs, inputs, devices=("cpu",), **options):
    """The plan, once its results are those of the definitions, node by node and with no rewrite."""
    plan = gg.compile(outputs, devices=list(devices), **options)
    plain = gg.compile(outputs, devices=["reference"], callback=lambda node, read: None)
    for got, want in zip(plan(**inputs), plain(**inputs), strict=True):
        assert error(got, want) <= 1e-10
    return plan


def kernels(plan):
    return [step.kernel for step in plan.steps]


@pytest.mark.parametrize(
    ("kernel", "weights", "options"),
    [
        ("winograd", (32, 32, 3, 3), {"padding": 1}),
        ("direct", (32, 32, 3, 3), {"dilation": 2}),
        ("direct", (64, 1, 3, 3), {"groups": 32}),
        ("pointwise", (32, 32, 1, 1), {"stride": 2}),
        ("depthwise", (32, 1, 5, 5), {"groups": 32}),
    ],
)
def test_each_kind_of_layer_has_its_kernel_above_the_general_one(kernel, weights, options):
    y = gg.conv2d(gg.input("x", (1, 32, 14, 14)), filters(*weights), **options)
    names = [each.name for each in gg.find_kernels(y, "cpu")]
    assert (names[0], names[-1]) == (kernel, "im2col_gemm")


def test_exact_precision_keeps_integers_exact():
    x, w = RANDOM.integers(-9, 9, (1, 32, 12, 12)), RANDOM.integers(-9, 9, (32, 32, 3, 3)).astype(np.float32)
    y = gg.conv2d(gg.input("x", x.shape), w)
    got, want = (gg.compile(y, devices=[name], precision="exact")(x=x) for name in ("cpu", "reference"))
    np.testing.assert_array_equal(got, want)


def batch_norm(y):
    mean, variance, gamma, beta = (normal(y.shape[1], *[1] * (y.ndim - 2)) for _ in range(4))
    return (y - mean) / gg.sqrt(gg.constant(variance**2, "float32") + 0.5) * gamma + beta


def test_a_residual_block_is_a_step_for_each_convolution():
    x = gg.input("x", (gg.Dim("batch", max=3), 24, 13, 10))
    y = gg.relu(batch_norm(gg.conv2d(x, filters(40, 24, 1, 1), normal(40))))
    z = gg.clip(batch_norm(gg.conv2d(gg.pad(y, (1, 1, 0, 2)), filters(40, 1, 3, 3), groups=40)), 0, 6)
    z = gg.silu(batch_norm(gg.conv2d(z, filters(40, 40, 3, 3), padding=1)) + y)
    plan = checked([gg.conv2d(z, filters(9, 40, 2, 2))], {"x": normal(2, 24, 13, 10)})
    assert [(step.kernel, *(node.op for node in step.nodes)) for step in plan.steps] == [
        ("pointwise", "conv2d", "add", "relu"),
        ("depthwise", "conv2d", "add", "clip"),
        ("winograd", "conv2d", "add", "add", "silu"),
        ("direct", "conv2d"),
    ]
    launches = [launch.generator.__name__ for step in plan.steps for launch in step.work]
    assert {"pad_rows", "rearrange"}.isdisjoint(launches[1:-1]), "an image was copied between two layers"


@pytest.mark.parametrize(
    "follow",
    [
        lambda y: [y * 2, y + 1],
        lambda y: [3 - y],
        lambda y: [y * normal(4)],
        lambda y: [(y + 1) * normal(2, 1, 1, 1)],
        lambda y: [(y + 1) / np.float32([1, 0, 2, np.inf]).reshape(4, 1, 1)],
        lambda y: [(z := y + normal(4, 1, 1)) * 2, z],
        lambda y: [(y + 1) * y],
    ],
)
def test_only_private_finite_arithmetic_by_channel_is_folded(follow):
    y = gg.conv2d(gg.input("x", (1, 2, 4, 4)), filters(4, 2, 1, 1))
    checked(follow(y), {"x": normal(1, 2, 4, 4)}, devices=["reference"])


@pytest.mark.full
def test_ops_between_layers_read_and_write_the_backends_layout():
    x, state = gg.input("x", (2, 3, 8, 8)), gg.state((2, 8, 8, 8))
    a, b = (gg.conv2d(x, filters(8, 3, 1, 1)) for _ in range(2))
    joined = gg.concat([gg.interpolate(gg.max_pool2d(a, 2), scale_factor=2), gg.tanh(b) * a, x], 1)
    c = gg.conv2d(gg.pad(joined, (1, 1, 1, 1), "reflect"), filters(8, 19, 3, 3))
    gated = c * gg.sigmoid(gg.mean(c, (2, 3), keepdims=True))
    outputs = [gg.softmax(gated, 1), gg.cumsum(b, 2), a.mT + 1, gg.assign(state, gated), gated @ normal(8, 8) + c]
    checked(outputs, {"x": normal(2, 3, 8, 8)})


def test_an_instance_norm_keeps_the_channels_last():
    y = gg.conv2d(gg.input("x", (2, 3, 9, 7)), filters(20, 3, 1, 1))
    y = gg.relu(gg.layer_norm(y.reshape(2, 20, 63)).reshape(y.shape) * normal(20, 1, 1))
    plan = checked([gg.conv2d(y, filters(4, 20, 1, 1))], {"x": normal(2, 3, 9, 7)})
    assert "rearrange" not in [launch.generator.__name__ for step in plan.steps for launch in step.work]


def test_views_of_an_image_follow_its_layout():
    x = gg.input("x", (2, 3, 4, 5))
    a, b = (gg.conv2d(x, filters(20, 3, 1, 1)) for _ in range(2))
    mixed = gg.permute_dims(gg.linear(gg.layer_norm(gg.permute_dims(a, (0, 2, 3, 1))), normal(20, 20)), (0, 3, 1, 2))
    halves = gg.conv2d(gg.relu(a[:, 10:, ::-1]) + (mixed + a)[:, :10], filters(4, 10, 1, 1))
    plan = checked([halves, a.reshape(2, 20, 20).mT + 1, b.reshape(2, 400) * 2], {"x": normal(2, 3, 4, 5)})
    launches = [launch.generator.__name__ for step in plan.steps for launch in step.work]
    assert launches.count("rearrange") == 1, "only the image that is flattened needs its planes"


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.full)])
def test_an_epilogue_reads_and_writes_planes_of_any_dtype(dtype):
    shape = 2, 11, gg.Dim("length", max=300)
    x, mask = gg.input("x", shape, dtype), gg.input("mask", shape, "bool")
    y = gg.where(mask, gg.conv1d(x, np.ones((11, 11, 1), dtype)), x) > 0.5
    inputs = {"x": RANDOM.integers(-3, 4, (2, 11, 277)), "mask": normal(2, 11, 277) > 0}
    assert kernels(checked([y], inputs)) == ["pointwise"]


def test_an_output_does_not_take_the_place_of_an_image_that_is_still_read():
    x = gg.input("x", (1, 32, 8, 8))
    y = gg.conv2d(x, filters(32, 32, 1, 1))
    for size, groups in [(1, 1), (3, 32), (3, 1)]:
        y = gg.conv2d(y, filters(32, 32 // groups, size, size), padding="same", groups=groups) + y
    dense = gg.softmax(x)
    checked([gg.conv2d(y, filters(32, 32, 1, 1)) + dense, gg.mean(y + gg.softmax(y), 2)], {"x": normal(1, 32, 8, 8)})


@pytest.mark.full
def test_a_users_kernel_between_layers_gets_dense_images():
    def doubled(x, out):
        for index in np.ndindex(x.shape):
            out[index] = 2 * x[index]

    x, first, second = normal(1, 3, 4, 5), filters(6, 3, 1, 1), filters(2, 6, 1, 1)
    with gg.register_kernel("relu", doubled):
        plan = gg.compile(gg.conv2d(gg.relu(gg.conv2d(gg.input("x", x.shape), first)), second), devices=["cpu"])
    assert error(plan(x=x), 2 * np.einsum("ab,bc,nchw->nahw", second[..., 0, 0], first[..., 0, 0], x)) <= 1e-10


@pytest.mark.parametrize(
    ("size", "stride"), [(7, 1), *(pytest.param(*each, marks=pytest.mark.full) for each in [(18, 1), (45, 1), (27, 2)])]
)
def test_winograd_keeps_nan_and_infinity_to_their_windows(size, stride):
    x = normal(1, 131, size, size)
    x[0, 3, 0, 0], x[0, 5, 4, 5] = np.nan, np.inf
    y = gg.conv2d(gg.input("x", x.shape), filters(132, 131, 3, 3), stride=stride, padding=1)
    assert kernels(checked([y], {"x": x})) == ["winograd"]


@pytest.mark.parametrize(
    ("taps", "dilation", "isa"),
    [
        (7, 3, WIDTHS[0]),
        *(pytest.param(*each, marks=pytest.mark.full) for each in zip((2, 3, 5, 11), (1, 5, 2, 1), cycle(WIDTHS))),
    ],
)
def test_winograd_on_a_sequence_of_any_length_keeps_nan_to_its_windows(taps, dilation, isa):
    x = gg.input("x", (2, 67, gg.Dim("length", min=60, max=700)))
    y = gg.relu(gg.conv1d(x, filters(91, 67, taps), normal(91), padding=[(5, 2)], dilation=dilation))
    for length in (60, 613):
        values = normal(2, 67, length)
        values[0, 3, 0], values[1, 5, 40] = np.nan, np.inf
        assert kernels(checked([y], {"x": values}, [device_for(isa)])) == ["winograd_1d"]


@pytest.mark.full
@pytest.mark.parametrize(("channels", "size", "stride"), [(2048, 16, 1), (20_001, 3, 3)])
def test_long_sums_of_positive_terms_keep_the_bound(channels, size, stride):
    x, w = abs(normal(1, channels, size, size)), normal(32, channels, 3, 3)
    w[::2] = abs(w[::2])
    y = gg.conv2d(gg.input("x", x.shape), w, stride=stride)
    checked([y[:, ::2], y[:, 1::2]], {"x": x})


@pytest.mark.full
@pytest.mark.parametrize(("channels", "taps"), [(4099, 1), (700, 2), (3, 40), (512, 3), (2048, 3)])
def test_long_sums_of_equal_terms_keep_the_bound(channels, taps):
    x = np.full((1, channels, taps + 15, taps + 15), 0.7)
    w = np.broadcast_to(normal(48, 1, 1, 1), (48, channels, taps, taps))
    checked([gg.conv2d(gg.input("x", x.shape), w)], {"x": x})


@pytest.mark.full
def test_a_patch_that_winograd_computes_again_keeps_the_bound():
    x = np.full((1, 2048, 18, 18), 0.7)
    x[0, 0, ::4, ::4] = np.nan
    y = gg.conv2d(gg.input("x", x.shape), np.broadcast_to(normal(48, 1, 1, 1), (48, 2048, 3, 3)))
    assert kernels(checked([y], {"x": x})) == ["winograd"]


@pytest.mark.parametrize(("batch", "channels", "count"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_axes(batch, channels, count):
    x = normal(batch, channels, 4, 4)
    y = gg.conv2d(gg.input("x", x.shape), filters(count, channels, 3, 3), np.ones(count))
    np.testing.assert_array_equal(gg.compile(y, devices=["cpu"])(x=x), np.ones((batch, count, 2, 2)))


def random_layer(random):
    """Arguments for `conv2d`, in turn those that suit each kernel."""
    kind = random.choice(["winograd", "depthwise", "pointwise", "any"])
    taps, stride, dilation = (tuple(map(int, random.integers(1, most, 2))) for most in (5, 4, 3))
    groups, (channels, count) = int(random.integers(1, 4)), random.integers(1, 70, 2)
    padding = tuple(map(int, random.integers(0, 3, 2)))
    if kind == "winograd":
        taps, stride, dilation, groups, channels, count = (3, 3), 2 - stride[0] % 2, 1, 1, channels + 90, count + 90
    elif kind == "depthwise":
        groups, channels, count = int(channels), 1, 1
    elif kind == "pointwise":
        taps, padding = (1, 1), 0
    x = random.standard_normal((random.integers(1, 3), groups * channels, *random.integers(7, 30, 2)))
    weights = random.standard_normal((groups * count, channels, *taps))
    return np.float32(x), np.float32(weights), np.float32(weights[:, 0, 0, 0]), stride, padding, dilation, groups


@pytest.mark.full
@pytest.mark.parametrize("isa", sorted({*WIDTHS, "avx2", "avx512", "neon"}))
def test_random_layers_match_pytorch(isa):
    import torch

    random = np.random.default_rng(list(isa.encode()))
    for number in range(6):
        x, weights, bias, *options = random_layer(random)
        sizes = [gg.Dim(f"d{axis}", max=size + 3) for axis, size in enumerate(x.shape)]
        shape = (sizes[0], x.shape[1], *sizes[2:]) if number % 2 else x.shape
        given = {"x": x, "w": weights} if number == 4 else {"x": x}
        y = gg.conv2d(gg.input("x", shape), gg.input("w", weights.shape) if "w" in given else weights, bias, *options)
        want = torch.nn.functional.conv2d(*(torch.tensor(each).double() for each in (x, weights, bias)), *options)
        assert error(gg.compile(y, devices=[device_for(isa)])(**given), want.float().numpy()) <= 1e-10


@pytest.mark.parametrize(
    ("shape", "groups"),
    [((32, 32, 3, 3), 1), ((32, 32, 1, 1), 1), ((32, 1, 3, 3), 32)],
    ids=["3x3", "1x1", "depthwise"],
)
def test_no_subnormal_weight_is_packed_and_the_results_stay_right(shape, groups):
    dead, x = filters(*shape), gg.input("x", (1, 32, 14, 14))
    dead[3::5] *= np.float32(1e-40)
    dead[:, 7::9] *= np.float32(1e-39)
    for weights, size in ((dead, 1), (filters(*shape) * np.float32(1e-40), 1e36)):
        plan = checked([gg.conv2d(x, weights, groups=groups)], {"x": normal(*x.shape) * np.float32(size)})
        [(_, slot)] = pack([each for each in plan.steps[0].inputs if isinstance(each, PackedWeights)]).items()
        packed = abs(slot.buffer.get().view(np.float32))
        assert packed.any() and packed[packed > 0].min() >= np.finfo(np.float32).tiny
    exact = gg.compile(gg.conv2d(x, dead, groups=groups), devices=["cpu"], precision="exact")
    assert exact(x=np.full(x.shape, 1e30))[0, 3].all()
