"""`einsum`, `tensordot` and `vecdot` give NumPy's results, in a cheap order."""

import numpy as np
import pytest

import ggjit as gg
from ggjit import einsum, tensordot, vecdot
from tests.linalg.running import IN_NUMPY, assert_close, draw, run


def random_einsum(random):
    """Has repeated letters, ellipses of several ranks, axes that broadcast, empty ones, and implicit results."""
    sizes = dict(zip("abcdeF", random.choice([0, 1, 2, 3, 4], 6, p=[0.03, 0.1, 0.3, 0.3, 0.27]), strict=True))
    parts, shapes = [], []
    for _ in range(random.integers(1, 8)):
        letters = list(random.choice(list(sizes), random.integers(0, 4)))
        stretched = random.choice(list(sizes)) if random.random() < 0.3 else None
        shape = [1 if letter == stretched else sizes[letter] for letter in letters]
        if random.random() < 0.3:
            place = random.integers(len(letters) + 1)
            letters[place:place], shape[place:place] = ["..."], [(2, 3), (1, 3), (3,), ()][random.integers(4)]
        parts.append("".join(letters))
        shapes.append(shape)
    used = [letter for letter in sizes if letter in "".join(parts)]
    result = random.permutation([*random.permutation(used)[: random.integers(4)], "..."])
    return ",".join(parts) + ("->" + "".join(result)) * (random.random() < 0.8), shapes


@pytest.mark.parametrize("dtype", ["float64", "complex128", "int8", "bool"])
def test_random_einsums_match_numpy(dtype):
    random = np.random.default_rng(len(dtype))
    for _ in range(50):
        subscripts, shapes = random_einsum(random)
        arrays = [draw(shape, dtype, seed) for seed, shape in enumerate(shapes)]
        got = run(lambda *xs: einsum(subscripts, *xs), *arrays, devices=["reference"])  # noqa: B023
        assert_close(got, np.einsum(subscripts, *arrays))


@pytest.mark.parametrize(
    ("subscripts", "dtype"), [("bij,bkj->bki", "int32"), ("iij,ij->j", "float32"), ("ij,jk,k", "float64")]
)
def test_einsum_runs_on_the_cpu(subscripts, dtype):
    arrays = [draw((19,) * len(part), dtype, n) for n, part in enumerate(subscripts.split("->")[0].split(","))]
    got = run(lambda first, *rest: einsum(subscripts, -first, *rest), *arrays, devices=["cpu"])
    assert_close(got, -np.einsum(subscripts, *arrays))


def flops(y):
    return sum(node.flops for node in gg.Graph(y).nodes if node.op == "matmul")


@pytest.mark.parametrize("count", [2, 4, 12])
def test_a_chain_that_ends_in_a_vector_is_multiplied_from_that_end(count):
    letters, matrix = "abcdefghijklmn", gg.input("m", (100, 100))
    subscripts = ",".join([*(letters[n : n + 2] for n in range(count)), letters[count]])
    assert flops(einsum(subscripts, *[matrix] * count, gg.input("v", (100,)))) == count * 2 * 100**2


def test_a_large_intermediate_is_made_if_it_saves_flops():
    c, tensor = gg.input("c", (20, 10)), gg.input("t", (10,) * 4)
    y = einsum("pi,qj,ijkl,rk,sl->pqrs", c, c, tensor, c, c)
    assert flops(y) == 2 * 10**5 * (2 + 4 + 8 + 16)


def test_a_product_whose_result_is_transposed_needs_no_copy():
    y = einsum("ij,jk->ki", gg.input("a", (3, 4)), gg.input("b", (4, 5)))
    assert y.op == "matmul"


def test_einsum_takes_dims():
    n, m = gg.Dim("n", max=9), gg.Dim("m", max=9)
    y = einsum("nim,nmm,ij->nj", gg.input("a", (n, 3, m)), gg.input("b", (n, m, m)), np.ones((3, 2)))
    plan = gg.compile(y, devices=IN_NUMPY)
    for rows, inner in [(9, 9), (1, 4), (0, 2), (3, 0), (2, 1)]:
        a, b = draw((rows, 3, inner), "float32"), draw((rows, inner, inner), "float32")
        assert_close(plan(a=a, b=b), np.einsum("nim,nmm,ij->nj", a, b, np.ones((3, 2), "float32")))


@pytest.mark.parametrize("axes", [0, 1, 2, ((0, -1), (2, 1)), (1, 0), ([], [])], ids=str)
def test_tensordot_matches_numpy(axes):
    a, b = draw((2, 3, 3), "complex128"), draw((3, 3, 2, 1))
    assert_close(run(lambda a, b: tensordot(a, b, axes=axes), a, b, devices=IN_NUMPY), np.tensordot(a, b, axes))


@pytest.mark.parametrize(
    ("a", "b", "axis"), [((5,), (5,), -1), ((4, 1, 5), (3, 5), -1), ((2, 5, 3), (5, 1), -2), ((5, 2, 3), (5, 3), 0)]
)
def test_vecdot_conjugates_its_first_operand_and_broadcasts(a, b, axis):
    a, b = draw(a, "complex128"), draw(b, "complex128", 1)
    assert_close(run(lambda a, b: vecdot(a, b, axis=axis), a, b, devices=IN_NUMPY), np.vecdot(a, b, axis=axis))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint64"])
def test_integer_products_wrap_round_on_the_cpu(dtype):
    a, b = (draw(shape, dtype) * np.array(25, dtype) for shape in [(2, 5, 3), (3, 37)])
    assert_close(run(gg.matmul, a, b, devices=["cpu"]), a @ b)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: einsum("ij,jk", x, x), gg.ShapeError, "along 'j', the sizes 3 and 2 differ"),
        (lambda x: einsum("ii", x), gg.ShapeError, "along 'i'"),
        (lambda x: einsum("ii", x[:1]), gg.ShapeError, "along 'i'"),
        (lambda x: einsum("ijk", x), gg.ShapeError, r"'ijk' does not fit shape \(2, 3\)"),
        (lambda x: einsum("...ijk", x), gg.ShapeError, "does not fit"),
        (lambda x: einsum("...i->i", x), gg.ShapeError, "needs a '...'"),
        (lambda x: einsum("ij,j", x), gg.ArgumentError, "describes 2 operands, but there are 1"),
        (lambda x: einsum("ij->k", x), gg.ArgumentError, "must be an operand's"),
        (lambda x: einsum("ij->ii", x), gg.ArgumentError, "come once"),
        (lambda x: einsum("i1", x), gg.ArgumentError, "must be letters"),
        (lambda x: einsum("ij->i->j", x), gg.ArgumentError, "must be letters"),
        (lambda x: tensordot(x, x, axes=1), gg.ShapeError, "sizes 3 and 2 differ"),
        (lambda x: tensordot(x, x, axes=3), gg.ShapeError, "a count that both have"),
        (lambda x: vecdot(x, x[:, :1]), gg.ShapeError, "lengths 3 and 1 differ"),
    ],
)
def test_bad_arguments_are_refused_where_the_op_is_built(build, error, message):
    with pytest.raises(error, match=message):
        build(gg.input("x", (2, 3)))
