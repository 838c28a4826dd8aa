"""Seeded random programs of the ops that become loops. Each is built twice: on tensors, and on arrays by NumPy."""

import numpy as np

import ggjit as gg
from tests.random_graphs import NumPy

ROWS = gg.Dim("rows", min=1, max=12)


class Oracle(NumPy):
    relu = staticmethod(lambda x: np.maximum(x, 0))
    layer_norm = staticmethod(lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5))
    astype = staticmethod(lambda x, dtype: x.astype(float if dtype == "float32" else dtype))
    pad = staticmethod(lambda x, widths, mode: np.pad(x, widths, mode))


class Program:
    """Its inputs are x and y, of one shape, and some indices. Its first axis is a Dim for odd seeds."""

    def __init__(self, seed, steps=7):
        self.seed, self.steps = seed, steps
        random = np.random.default_rng(seed)
        self.rest = [(24,), (37,), (4, 18), (3, 2, 5), (70,), (6,)][random.integers(6)]
        shape = (ROWS if seed % 2 else 6, *self.rest)
        inputs = [gg.input("x", shape), gg.input("y", shape), gg.input("at", (5,), "int32")]
        self.graph = gg.Graph(self._build(gg, *inputs), inputs=inputs)

    def cases(self):
        """Inputs, with the sizes of the Dims and the outputs that they must give."""
        for rows in (12, 1, 5) if self.seed % 2 else (6,):
            random = np.random.default_rng([self.seed, rows])
            (x, y), at = random.standard_normal((2, rows, *self.rest), np.float32), random.integers(-1, 1, 5, np.int32)
            yield (
                {"x": x, "y": y, "at": at},
                {"rows": rows},
                self._build(Oracle(), x.astype(float), y.astype(float), at),
            )

    def check(self, compute):
        for inputs, sizes, outputs in self.cases():
            for got, want in zip(compute(inputs, sizes), outputs, strict=True):
                assert got.shape == want.shape
                np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)

    def _build(self, xp, x, y, at):
        random = np.random.default_rng([self.seed, 1])

        def axis(a):
            return int(random.integers(a.ndim))

        def along(a, part):
            return a[(*[slice(None)] * axis(a), part)]

        def like(a):
            """Another value that broadcasts against `a`, made from it."""
            choices = [
                lambda: xp.tanh(a),
                lambda: along(a, slice(None, None, -1)),
                lambda: along(a, slice(0, 1)),
                lambda: xp.mean(a, axis(a), keepdims=True),
                lambda: xp.max(a, axis(a), keepdims=True),
                lambda: xp.sum(xp.sin(a)) / 100,
            ]
            return choices[random.integers(len(choices))]()

        def softmax(a, axis):
            weights = xp.exp(a - xp.max(a, axis, keepdims=True))
            return weights / xp.sum(weights, axis, keepdims=True)

        def padded(a):
            widths = [tuple(int(side) for side in random.integers(0, 3, 2)) for _ in range(a.ndim)]
            return xp.pad(a, widths, ["constant", "edge", "wrap"][random.integers(3)])

        moves = [
            lambda a: a * 0.5 + like(a),
            lambda a: xp.tanh(a * like(a)),
            lambda a: xp.maximum(a, like(a)) - 0.25,
            lambda a: xp.exp(-abs(a)) * like(a),
            lambda a: xp.permute_dims(a, [int(each) for each in random.permutation(a.ndim)]),
            lambda a: along(a, slice(None, None, int(random.choice([-1, 2, -3])))),
            lambda a: a.reshape(-1),
            lambda a: a.reshape((a.shape[0], -1)),
            lambda a: xp.stack([a, xp.relu(a)], axis(a)).reshape((2, *a.shape)),
            lambda a: xp.concat([a + 1, xp.tanh(a), a][: random.integers(2, 4)], axis(a)),
            padded,
            lambda a: xp.take(a, at, axis(a)),
            lambda a: softmax(a, axis(a)),
            lambda a: xp.softmax(a, axis(a)),
            lambda a: xp.rms_norm(a + 2),
            lambda a: xp.layer_norm(xp.concat([a, a * 0 + 3], -1)),
            lambda a: xp.mean(a * a, axis(a), keepdims=a.ndim < 3),
            lambda a: xp.cumsum(xp.tanh(a), axis(a)) * 0.25,
            lambda a: a + xp.astype(xp.argmax(x, -1).reshape(-1)[0], "float32"),
        ]
        values = [x, x * y]
        for _ in range(self.steps):
            a = values[max(random.integers(len(values), size=3))]
            move = moves[random.integers(len(moves))]
            values.append(move(a if a.ndim < 5 else a.reshape((a.shape[0], -1))))
        return [values[-1], *(values[n] for n in random.integers(1, len(values), random.integers(3)))]
