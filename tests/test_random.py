"""The generator against its published test vectors, and the distributions against their laws."""

from statistics import NormalDist

import numpy as np
import pytest

import ggjit as gg
from ggjit import random
from ggjit.graph.ops.random import random_bits, threefry

SEED, COUNT = gg.input("seed", (), "int64"), 100_000


def drawn(tensor, seed=2**40 + 7):
    return gg.compile(tensor, strict=True)(seed=seed)


@pytest.mark.parametrize(
    ("key", "counter", "want"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_the_generator_gives_the_known_answers_of_threefry(key, counter, want):
    key, counter = (np.array(words, np.uint32)[:, None] for words in (key, counter))
    assert tuple(np.ravel(threefry(key, counter, lambda word, by: word << by | word >> 32 - by))) == want


def test_a_draw_depends_only_on_its_seed_and_its_position():
    draws = [random_bits(SEED, (n := gg.Dim("n", max=9000), 7), dtype) for dtype in ("int64", "float32", "float64")]
    graph = gg.Graph(draws, inputs=[gg.input("rows", (n,))])
    want = gg.compile(graph, devices=["reference"])(seed=-3, rows=np.zeros(9000))
    for threads, rows in [(1, 5), (2, 9000)]:
        for got, whole in zip(gg.compile(graph, threads=threads)(seed=-3, rows=np.zeros(rows)), want, strict=True):
            np.testing.assert_array_equal(got, whole[:rows], strict=True)
    assert np.array_equal(random.uniform(2**64 - 3, 7), want[1][0])


def test_positions_past_32_bits_are_counted_whole():
    got = drawn(random_bits(SEED, (2**33,), "int64")[2**32 + 5 :][:2] ^ SEED, seed=0)
    words = threefry(np.zeros((2, 1), "u4"), np.array([[1, 1], [5, 6]], "u4"), lambda x, by: x << by | x >> 32 - by)
    assert np.array_equal(got, words[0].astype(np.int64) << 32 | words[1])


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: random.uniform(SEED, COUNT, low=-3e38, high=3e38), lambda x: x / 6e38 + 0.5),
        (lambda: random.normal(SEED, COUNT, mean=3, std=2), NormalDist(3, 2).cdf),
        (lambda: random.normal(SEED, COUNT, dtype="float64"), NormalDist().cdf),
        (lambda: random.integers(SEED, COUNT, low=-(2**62), high=2**63), lambda x: (x / 2**62 + 1) / 3),
    ],
)
def test_values_follow_their_law_and_neighbours_are_unrelated(draw, law):
    values = drawn(draw()).astype(float)
    shares = np.array([*map(law, np.sort(values).tolist())])
    assert abs(shares - np.arange(COUNT) / COUNT).max() < 1.95 / COUNT**0.5  # Kolmogorov and Smirnov's, at 0.1%
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 3.3 / COUNT**0.5


def test_choices_have_their_frequencies():
    chances = np.array([0.1, 0, 0.6, 0.3], np.float32)
    logits = gg.broadcast_to(gg.log(chances), (COUNT, 4))
    dice, picks, coins = drawn(
        [
            random.integers(SEED, COUNT, low=-128, high=127, dtype="int8"),
            random.categorical(SEED, logits),
            random.bernoulli(SEED, (COUNT, 4), p=chances),
        ]
    )
    counts = np.bincount(dice.astype(int) + 128)
    assert dice.dtype == np.int8 and len(counts) == 255
    assert ((counts - counts.mean()) ** 2).sum() < 330 * counts.mean()  # χ², at 0.1%
    for shares in (np.bincount(picks) / COUNT, coins.mean(0)):
        assert shares[1] == 0 and np.allclose(shares, chances, atol=0.006)


def test_a_wide_range_of_integers_is_scaled_exactly():
    span, seed = 2**64 - 12345, 9
    bits = random_bits(seed, 50, "int64").numpy().view(np.uint64).tolist()
    got = random.integers(seed, 50, high=span, dtype="uint64").numpy().tolist()
    assert {value - (word * span >> 64) for value, word in zip(got, bits, strict=True)} == {0, 1}


def test_a_narrow_float_never_reaches_the_upper_end():
    values = random.uniform(1, 8000, low=1, high=2, dtype="float16").numpy()
    assert 1 <= values.min() < 1.01 and values.max() == np.nextafter(np.float16(2), np.float16(0))


def test_split_seeds_are_unrelated_to_each_other_and_to_their_source():
    draws = [draw(seed, 2000) for seed in (5, 6, *random.split(5)) for draw in (random.uniform, random.normal)]
    correlations = np.corrcoef([*map(np.asarray, draws), *(abs(np.asarray(x)) for x in draws[1::2])])
    assert abs(correlations - np.eye(12)).max() < 0.1


def test_a_permutation_moves_whole_entries():
    x = np.arange(60).reshape(3, 20)
    got = random.permutation(4, x, axis=1).numpy()
    assert np.array_equal(got, x[:, random.permutation(4, 20).numpy()])
    assert np.array_equal(np.sort(got), x) and not np.array_equal(got, x)


def test_a_draw_fuses_into_its_reader_and_a_state_can_seed_each_call():
    calls = gg.state((), "int64")
    plan = gg.compile(gg.mean(random.uniform(calls, 1 << 20) ** 2), gg.assign(calls, calls + 1))
    first, second = plan(), plan()
    assert plan.memory["host"] < 1 << 16 and first != second and np.allclose([first, second], 1 / 3, atol=0.002)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.uniform(None, 3), "seed must be an integer"),
        (lambda: random.normal(0.5, 3), "seed must be an integer"),
        (lambda: random.normal((3, 4)), r"one integer, not a tensor of shape \(2,\)"),
        (lambda: random.uniform(2**64, 3), "fit|cannot"),
        (lambda: random.uniform(0, 3, dtype="int32"), "real float"),
        (lambda: random.normal(0, 3, std=[1, 2]), "cannot be broadcast"),
        (lambda: random.integers(0, 3, low=2, high=2), "above low"),
        (lambda: random.integers(0, 3, high=257, dtype="uint8"), "do not fit in uint8"),
        (lambda: random.bernoulli(0, 3, p=1.5), "from 0 to 1"),
    ],
)
def test_a_wrong_argument_is_a_clear_error(call, message):
    with pytest.raises(gg.Error, match=message):
        call()
