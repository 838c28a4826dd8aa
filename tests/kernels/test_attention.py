import numpy as np
import pytest

import ggjit as gg
from tests.kernels.isas import WIDTHS, device_for

DEVICES = [*map(device_for, WIDTHS), gg.device("reference")]
pytestmark = pytest.mark.parametrize("device", DEVICES, ids=[*WIDTHS, "reference"])
TOKENS = gg.Dim("tokens", max=70)
KEYS, DIM = 300, 16


def one_query(q, k, v, visible):
    """Attention as the paper has it, over the visible keys alone."""
    if not visible.any():
        return np.zeros(v.shape[-1])
    scores = k[visible].astype(float) @ q / DIM**0.5
    weights = np.exp(scores - scores.max())
    return weights @ v[visible] / weights.sum()


def check(plan, q, k, v, visible, **more):
    want = [[one_query(q[h, t], k[h // 2], v[h // 2], visible[t]) for t in range(q.shape[1])] for h in range(4)]
    np.testing.assert_allclose(plan(q=q, k=k, v=v, **more), want, rtol=1e-4, atol=1e-5)


def compiled(device, **options):
    q, k, v = gg.input("q", (4, TOKENS, DIM)), *(gg.input(name, (2, KEYS, DIM)) for name in "kv")
    return gg.compile(gg.attention(q, k, v, **options), devices=[device])


def operands(tokens):
    random = np.random.default_rng(tokens)
    return random.standard_normal((4, tokens, DIM), "f"), *random.standard_normal((2, 2, KEYS, DIM), "f")


def test_nan_in_cache_rows_past_a_position_has_no_effect_and_in_live_rows_comes_out(device):
    plan = compiled(device, positions=gg.input("positions", (TOKENS,), "int32"))
    for tokens in (1, 3, 70):
        q, k, v = operands(tokens)
        positions = np.arange(tokens) + 220
        k[:, 222:], v[:, 221:] = np.nan, np.nan
        check(plan, q, k, v, np.arange(KEYS) <= positions[:, None], positions=positions)


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_masked_keys_have_no_effect_and_fully_masked_rows_and_tiles_give_zeros(device, dtype):
    plan = compiled(device, mask=gg.input("mask", (TOKENS, KEYS), dtype))
    for tokens in (2, 70):
        q, k, v = operands(tokens)
        visible = np.random.default_rng(0).random((tokens, KEYS)) < 0.5
        visible[0], visible[:, :270] = False, False
        mask = visible if dtype == "bool" else np.where(visible, 0, -np.inf)
        check(plan, q, k, v, visible, mask=mask)
        k[:, :270], v[:, :270] = np.nan, np.inf
        check(plan, q, k, v, visible, mask=mask)


def test_causal_aligns_the_last_query_with_the_last_key_and_a_window_counts_back(device):
    plan = compiled(device, causal=True, window=50)
    for tokens in (1, 70):
        distance = (np.arange(tokens) + KEYS - tokens)[:, None] - np.arange(KEYS)
        check(plan, *operands(tokens), (distance >= 0) & (distance < 50))


def test_huge_logits_stay_finite(device):
    plan = compiled(device)
    for tokens in (1, 70):
        q, k, v = operands(tokens)
        q, k = np.round(q) * 4096, np.round(k)  # whole numbers, so that the scores are exact
        check(plan, q, k, v, np.ones((tokens, KEYS), bool))


@pytest.mark.parametrize("first_score", [0.7, 12, 17.5])
def test_a_long_sum_of_like_terms_keeps_the_float32_bound(device, first_score):
    count, values = 131_072, np.linspace(0.1, 1, 8, dtype="f")
    q, k, v = gg.input("q", (1, TOKENS, 8)), *(gg.input(name, (1, count, 8)) for name in "kv")
    plan = gg.compile(gg.attention(q, k, v, scale=1.0), devices=[device])
    k, v = np.zeros((1, count, 8), "f"), np.tile(values, (1, count, 1))
    k[0, 0, 0], v[0, 0] = first_score, 2 * values
    share = np.exp(float(k[0, 0, 0])) / (np.exp(float(k[0, 0, 0])) + count - 1)
    for tokens in (1, 5):
        got = plan(q=np.ones((1, tokens, 8)), k=k, v=v)
        np.testing.assert_allclose(got, np.broadcast_to(values * (1 + share), got.shape), rtol=1e-5)


def test_a_peak_in_any_block_of_keys_rescales_the_others(device):
    count, random = 10_000, np.random.default_rng(0)
    q, k, v = gg.input("q", (4, 9, DIM)), *(gg.input(name, (2, count, DIM)) for name in "kv")
    plan = gg.compile(gg.attention(q, k, v, causal=True, window=7000), devices=[device])
    q, k, v = 2 * random.standard_normal((4, 9, DIM), "f"), *random.standard_normal((2, 2, count, DIM), "f")
    distance = (np.arange(9) + count - 9)[:, None] - np.arange(count)
    check(plan, q, k, v, (distance >= 0) & (distance < 7000))


def test_keys_that_are_divided_among_threads_give_the_same_result_at_every_depth(device):
    count, random = 3000, np.random.default_rng(1)
    q, k, v = gg.input("q", (4, TOKENS, DIM)), *(gg.input(name, (2, count, DIM)) for name in "kv")
    positions, mask = gg.input("positions", (TOKENS,), "int32"), gg.input("mask", (count,), "bool")
    y = gg.attention(q, k, v, positions=positions, mask=mask)
    plan, alone = (gg.compile(y, devices=[device], threads=threads) for threads in (3, 1))
    k, v = random.standard_normal((2, 2, count, DIM), "f")
    allowed = random.random(count) < 0.9
    allowed[:300], allowed[1000:1900] = False, False  # whole shares
    k[:, ~allowed], v[:, ~allowed] = np.nan, np.nan
    for depths in ([0], [255, 256, 299], [300], [511, 512], [2999, 5, 1500], [2996, 2997, 2998, 2999]):
        q, more = 3 * random.standard_normal((4, len(depths), DIM), "f"), {"positions": depths, "mask": allowed}
        check(plan, q, k, v, allowed & (np.arange(count) <= np.c_[depths]), **more)
        np.testing.assert_array_equal(plan(q=q, k=k, v=v, **more), alone(q=q, k=k, v=v, **more))
    k[0, 2500] = np.nan
    got = plan(q=q[:, :1], k=k, v=v, positions=[2999], mask=allowed | (np.arange(count) == 2500))
    assert np.isnan(got[:2]).all() and np.isfinite(got[2:]).all()
