"""Checks that hold for every GPU backend. Each one's tests run them on their own devices."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing.oracle import error


def check_that_nothing_is_written_after_a_bad_index(*route):
    """A row is taken on the first device, doubled on each of the others, and written into a state on the last."""
    cache, at = gg.state((2, 1)), gg.input("at", (1,), "int32")
    with gg.on(route[0]):
        row = gg.take(gg.input("table", (3, 1)), at + 1, axis=0) + 1
    for device in route[1:]:
        with gg.on(device):
            row = row * 2
    with gg.on(route[-1]):
        plan = gg.compile(row, updates=[gg.set_rows(cache, [0], row)], devices=list(dict.fromkeys(route)))
    inputs = {"at": [2], "table": np.ones((3, 1))}
    for call in (lambda: plan(**inputs), lambda: plan.submit(inputs).result(), lambda: plan.profile(inputs)):
        with pytest.raises(gg.BoundsError, match="take: index 3"):
            call()
        assert not cache.numpy().any()
    assert plan(**inputs | {"at": [1]}) == cache.numpy()[0] == 2 ** len(route)


def check_attention_over_many_alike_keys(device, count, kernel):
    """Equal terms all round the same way, and small ones vanish beside a key that dominates."""
    q, (k, v) = gg.input("q", (1, gg.Dim("tokens", max=9), 8)), (gg.input(x, (1, count, 8), "float16") for x in "kv")
    plan = gg.compile(gg.attention(q, k, v, scale=1), devices=[device], precision="exact")
    assert [step.kernel for step in plan.steps] == [kernel]
    values = np.tile(np.random.default_rng(0).uniform(0.1, 1, 8).astype(np.float16), (1, count, 1))
    for place, lead in [(0, 0.7), (0, 17.5), (count - 300, 12)]:
        keys = np.zeros_like(values)
        keys[0, place, 0] = lead
        for tokens in (1, 9):
            got = plan(q=np.ones((1, tokens, 8)), k=keys, v=values)
            assert error(got, values[:, :tokens].astype(np.float32)) < 1e-10
