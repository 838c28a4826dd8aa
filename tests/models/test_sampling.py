"""Sampling draws from the distribution that sorting the whole vocabulary would give."""

import numpy as np
import pytest

from ggjit.errors import ArgumentError
from ggjit.models.sampling import Sampler

OFF = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
LOGITS = np.random.default_rng(0).standard_normal(1000).astype(np.float32)
LOGITS[[0, 255, 256, 300, 511, 700, 768, 999]] = [7.0, 8.5, 6.0, 9.0, 7.5, 6.5, 5.5, 8.0]
LOGITS[1:200] = -np.inf


def distribution(logits, temperature, top_k, top_p, min_p):
    order = np.argsort(-logits)[: top_k or None]
    shares = np.exp(logits[order].astype(np.float64) / temperature)
    shares /= shares.sum()
    before = np.cumsum(shares) - shares
    shares[1:] *= ((before < top_p) & (shares >= min_p * shares[0]))[1:]
    return np.bincount(order, shares / shares.sum(), len(logits))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.4},
        {"temperature": 2.0},
        {"top_k": 3},
        {"top_k": 5000},
        {"top_p": 0.7},
        {"top_p": 0.0},
        {"top_p": 0.9, "temperature": 2.0},
        {"min_p": 0.2},
        {"min_p": 1.0},
        {"temperature": 1.5, "top_k": 6, "top_p": 0.8, "min_p": 0.1},
    ],
    ids=str,
)
def test_draws_follow_the_filtered_distribution(options):
    draws, sampler = 3000, Sampler(**OFF | options, seed=0)
    counts = np.bincount([sampler.pick(LOGITS) for _ in range(draws)], minlength=len(LOGITS))
    expected = draws * distribution(LOGITS, **OFF | options)
    assert not counts[expected == 0].any()
    assert np.all(np.abs(counts - expected) < 4 * np.sqrt(expected) + 3)
    assert np.abs(np.cumsum(counts - expected)).max() < 2 * np.sqrt(draws)


@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 1e-50}, {"top_k": 1}], ids=str)
def test_the_limits_of_the_options_pick_the_likeliest_token(options):
    assert Sampler(**OFF | options).pick(LOGITS) == 300


def test_extreme_logits_are_sampled_and_left_unchanged():
    logits = np.array([-1e4, 1e4, 0, 1e4], np.float32)
    assert {Sampler(seed=seed).pick(logits) for seed in range(20)} == {1, 3}
    assert logits.tolist() == [-1e4, 1e4, 0, 1e4]


def test_a_nan_logit_is_an_error_not_a_token():
    with pytest.raises(ArgumentError, match="the logit of token 1 is nan"):
        Sampler(temperature=0).pick(np.array([5, np.nan], np.float32))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", float("nan")),
        ("top_k", -1),
        ("top_k", 2.5),
        ("top_p", 1.5),
        ("min_p", "0.1"),
        ("seed", -1),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ArgumentError, match=f"{name} is {value!r}; it must be"):
        Sampler(**{name: value})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("top_k", [0, 2])
def test_logits_at_the_ends_of_float32_draw_no_warning(top_k):
    assert Sampler(top_k=top_k).pick(np.array([-3e38, 3e38, 0], np.float32)) == 1
