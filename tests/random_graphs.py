"""Seeded random graphs with views, shared nodes, a Dim and state.

Each step is taken twice: on tensors, and on float64 arrays by NumPy's own functions, which is the oracle.
"""

import numpy as np

import ggjit as gg

ROWS = gg.Dim("rows", min=2, max=13)
WIDTH, CACHE_ROWS = 32, 16


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def set_rows(state, indices, values):
    state = state.copy()
    state[indices] = values
    return state


class NumPy:
    """The ops that NumPy lacks, by their textbook formulas."""

    softmax, set_rows = staticmethod(softmax), staticmethod(set_rows)
    silu = staticmethod(lambda x: x / (1 + np.exp(-x)))
    rms_norm = staticmethod(lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6))
    linear = staticmethod(lambda x, w: x @ w.numpy().astype(float).T)
    assign = staticmethod(lambda state, value: np.broadcast_to(value, state.shape))

    def __getattr__(self, name):
        return getattr(np, name)


class RandomGraph:
    def __init__(self, seed, steps=14):
        self.seed, self.steps = seed, steps
        random = np.random.default_rng(seed)
        self.weights = [gg.constant(random.standard_normal((WIDTH, WIDTH)) / 6, of) for of in ("float32", "q8_0")]
        self.states = [gg.state((CACHE_ROWS, WIDTH)), gg.state((WIDTH,))]
        self.expected_states = [np.zeros(state.shape) for state in self.states]
        inputs = [gg.input(name, (ROWS, WIDTH)) for name in "xy"] + [gg.input("at", (ROWS,), "int32")]
        outputs, versions = self._build(gg, *inputs, *self.states)
        updates = [version for version, state in zip(versions, self.states, strict=True) if version is not state]
        self.graph = gg.Graph(outputs, inputs=inputs, updates=updates)

    def inputs(self, rows, call=0):
        random = np.random.default_rng([self.seed, rows, call])
        x, y = random.standard_normal((2, rows, WIDTH), np.float32)
        return {"x": x, "y": y, "at": random.permutation(CACHE_ROWS)[:rows]}

    def expect(self, x, y, at):
        """The outputs of one call. It moves `expected_states` on."""
        outputs, self.expected_states = self._build(
            NumPy(), x.astype(float), y.astype(float), at, *self.expected_states
        )
        return outputs

    def check(self, plan, sizes=(13, 2, 7)):
        for call, rows in enumerate(sizes):
            inputs = self.inputs(rows, call)
            got, want = plan(**inputs), self.expect(**inputs)
            got, want = [*got, *(state.numpy() for state in self.states)], [*want, *self.expected_states]
            for ours, theirs in zip(got, want, strict=True):
                assert ours.shape == theirs.shape
                np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-4)

    def _build(self, xp, x, y, at, cache, summary):
        random = np.random.default_rng([self.seed, 1])
        values, caches, summaries = [x, y], [cache], [summary]

        def pick(pool):
            return pool[max(random.integers(len(pool), size=2))]  # recent ones more often, so that chains form

        def weight():
            return self.weights[random.integers(2)]

        moves = [
            lambda a, b: a + b,
            lambda a, b: xp.tanh(a * b - 0.5),
            lambda a, b: xp.maximum(a, b) - xp.abs(b),
            lambda a, b: xp.where(x > y, a, b),
            lambda a, b: xp.tanh(a) + a[::-1],
            lambda a, b: a[:, ::-1],
            lambda a, b: a.T.reshape(-1).reshape(WIDTH, -1).T,
            lambda a, b: xp.concat([a[1:], b[:1]]),
            lambda a, b: a - xp.mean(a * b, 0),
            lambda a, b: a + xp.max(b, -1, keepdims=True) + a[0],
            lambda a, b: xp.softmax(a, int(random.integers(2))),
            lambda a, b: xp.linear(xp.rms_norm(a + 1), weight()),
            lambda a, b: b + xp.linear(a, weight()),
            lambda a, b: xp.tanh(xp.silu(xp.linear(a, weight())) * xp.linear(a, weight())),
            lambda a, b: xp.softmax(a @ b.T / WIDTH, -1) @ b,
            lambda a, b: a + xp.take(pick(caches), at, 0),
            lambda a, b: a * xp.tanh(pick(summaries)) + pick(caches)[: x.shape[0]],
            lambda a, b: caches.append(xp.set_rows(caches[-1], at, a)),
            lambda a, b: caches.append(xp.set_rows(caches[-1], at, pick(caches)[::-1][: x.shape[0]])),
            lambda a, b: caches.append(xp.assign(caches[-1], pick(caches)[::-1] * 0.5)),
            lambda a, b: summaries.append(xp.assign(summaries[-1], xp.mean(a, 0) + pick(summaries))),
        ]
        for _ in range(self.steps):
            value = moves[random.integers(len(moves))](pick(values), pick(values))
            if value is not None:
                values.append(value)
        outputs = [values[-1], pick(values), pick(values)[1:], pick(caches)]
        return outputs, [caches[-1], summaries[-1]]
