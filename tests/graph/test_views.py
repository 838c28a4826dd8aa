"""Chains of views, against the same chains on NumPy arrays."""

import numpy as np
import pytest

import ggjit as gg

T = gg.Dim("T", max=7)


def random_view(random, rank):
    """A function of a namespace and an array."""

    def end():
        return None if random.random() < 0.4 else int(random.integers(-8, 9))

    kind = random.integers(5)
    if kind == 0:
        order = tuple(random.permutation(rank).tolist())
        return lambda xp, x: xp.permute_dims(x, order)
    if kind == 1:
        return lambda xp, x: x.reshape((-1,)) if rank < 3 else x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))
    if kind == 2:
        return lambda xp, x: xp.broadcast_to(x[..., None], (2, *x.shape, 3))
    index = tuple(slice(end(), end(), int(random.choice([1, 1, 2, -1, -3]))) for _ in range(random.integers(rank + 1)))
    return lambda xp, x: x[(..., *index) if kind == 3 else index]


def check_chain(seed, device):
    random = np.random.default_rng(seed)
    tensor, views = gg.input("x", (3, T, 5), "int32"), []
    for _ in range(3):
        views.append(random_view(random, tensor.ndim))
        tensor = views[-1](gg, tensor)
    plan = gg.compile(tensor, devices=[device])
    for tokens in range(8):
        want = x = np.arange(15 * tokens, dtype=np.int32).reshape(3, tokens, 5)
        for view in views:
            want = view(np, want)
        np.testing.assert_array_equal(plan(x=x), want, strict=True)


@pytest.mark.parametrize("seed", range(150))
def test_views_with_a_dim_match_numpy_at_every_size(seed):
    check_chain(seed, "reference")


@pytest.mark.parametrize("seed", range(25))
def test_generated_kernels_read_such_views(seed):
    check_chain(seed, "cpu")


def test_sizes_index_and_serve_as_numbers():
    table = np.arange(40, dtype=np.float32).reshape(10, 4)
    x = gg.input("x", (T, 4))
    plan = gg.compile((x + gg.constant(table)[:T], x[1:] - x[:-1], gg.sum(x, 0) / T, gg.arange(T) * T))
    values = table[5:8] ** 2
    for got, want in zip(
        plan(x=values), (values + table[:3], np.diff(values, axis=0), values.mean(0), [0, 3, 6]), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_a_reshape_copies_only_when_strides_cannot_express_it():
    x = gg.input("x", (T, 6, 4))
    assert x[:, ::2].reshape(T, 3, 2, 2).base is x
    assert x.mT.reshape(T, 24).base.op == "copy"


def test_views_of_quantised_constants_give_the_dequantised_values():
    w = gg.quantize(np.random.default_rng(0).standard_normal((6, 64)), "q4_0")
    values = w.numpy()
    for view in (lambda x: x.T, lambda x: x[1:4, 5:40], lambda x: x.reshape(-1, 16), lambda x: x.T.reshape(-1)):
        np.testing.assert_array_equal(view(w).numpy(), view(values))


def test_a_size_with_a_fraction_is_a_scalar_tensor():
    plan = gg.compile(gg.Graph([T / 8, 1 / T, T * 0.25, T**-0.5, np.ones(1, "f") - T], inputs=[gg.input("x", (T,))]))
    assert [result.item() for result in plan(x=np.ones(4))] == [0.5, 0.25, 1, 0.5, -3]


def test_slices_of_equal_length_have_equal_shapes():
    x, z = gg.input("x", (T,)), gg.input("z", (2 * T,))
    assert (x[2:] - 2 * x[1:-1] + x[:-2] + x[1:][1:]).shape == x[2:].shape
    assert (z[::2] + z[1::2]).shape == gg.concat([x[:1], x[1:]]).shape == (T,)


def test_sizes_stay_short_however_often_they_are_sliced():
    x, y = gg.input("x", (gg.Dim("U", max=10**7),)), gg.input("y", (T * gg.Dim("B", max=1000),))
    z = x
    for _ in range(30):
        x, y, z = x[1:-1], y[1:-1], gg.concat([z, z[:1]])[1:]
    assert [str(tensor.shape[0]) for tensor in (x, y, z)] == ["max(U - 60, 0)", "max(B * T - 60, 0)", "U"]
