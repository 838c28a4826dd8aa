"""The ops' conformance cases as functions of float64 tensors, with a few more for the ops that have none."""

import zlib
from dataclasses import replace

import numpy as np

import ggjit as gg
from ggjit.graph.cases import Case, Data, N, floats, ints
from ggjit.graph.dims import resolve, upper
from ggjit.graph.dtypes import as_dtype
from ggjit.graph.op import OPS
from ggjit.graph.ops.attention import spelled_attention
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import expected

SIZES = {N.name: 5}
MOST_ELEMENTS = 30_000
DOMAINS = dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "pow"), (0.1, 3))
DOMAINS |= dict.fromkeys(("asin", "acos", "atanh", "log1p", "tan"), (-0.9, 0.9))
DOMAINS |= {"acosh": (1.1, 3), "cumulative_prod": (0.5, 1.5)}
MADE_BY_THE_COMPILER = ("inset", "window", "temporary")


def both(*shape):
    return [floats(*shape), floats(*shape, dtype="complex128")]


def adjoint(x):
    return gg.conj(x).mT


def positive_definite(x):
    return x @ adjoint(x) + gg.eye(x.shape[-1], dtype=x.dtype) + x * 0.01  # whose triangles differ


def with_fixed_phases(values, vectors):
    return values, vectors * gg.conj(vectors[..., :1, :])


def svd(x):
    u, s, vh = gg.linalg.svd(x, full_matrices=False)
    return s, (u * gg.sqrt(s)[..., None, :]) @ vh, abs(u), abs(vh)


COMPLEX = floats(3, 4, dtype="complex128")
HOLOMORPHIC = "sqrt exp log sin cos tan tanh asin acos atan sinh cosh asinh acosh atanh expm1 log1p log2 reciprocal"
MORE = {
    **{
        f"complex {name}": (getattr(gg, name), [Case(COMPLEX)])
        for name in (*HOLOMORPHIC.split(), "abs", "sign", "prod")
    },
    "complex pow": (gg.pow, [Case(COMPLEX, COMPLEX)]),
    "complex matmul": (gg.matmul, [Case(COMPLEX, floats(4, 2, dtype="complex128"))]),
    **{
        name: (getattr(gg.linalg, name), [Case(x) for x in both(2, 3, 3)])
        for name in ("det", "slogdet", "inv", "eigvalsh", "eigvals")
    },
    "solve": (gg.linalg.solve, [Case(a, b) for a, b in zip(both(3, 3), both(2, 3, 2), strict=True)]),
    "cholesky": (
        lambda x, upper: gg.linalg.cholesky(positive_definite(x), upper=upper),
        [Case(x, upper) for x in both(2, 3, 3) for upper in (False, True)],
    ),
    "qr": (gg.linalg.qr, [Case(x) for shape in ((2, 3, 3), (5, 3), (3, 5)) for x in both(*shape)]),
    "eigh": (lambda x: with_fixed_phases(*gg.linalg.eigh(x)), [Case(x) for x in both(2, 4, 4)]),
    "eig": (lambda x: with_fixed_phases(*gg.linalg.eig(x)), [Case(x) for x in both(3, 3)]),
    "svd": (svd, [Case(x) for shape in ((2, 3, 3), (5, 3), (3, 5)) for x in both(*shape)]),
    "svdvals": (gg.linalg.svdvals, [Case(x) for x in both(2, 5, 3)]),
    **{
        name: (
            getattr(gg.fft, name),
            [
                Case(x, n=n, axis=0, norm=norm)
                for n, norm in ((6, "ortho"), (7, "forward"), (13, "backward"), (None, "backward"))
            ],
        )
        for name, x in {
            "fft": COMPLEX,
            "ifft": floats(N + 1, 2),
            "rfft": floats(7, 2),
            "irfft": floats(5, 2, dtype="complex128"),
        }.items()
    },
    "put": (
        OPS["put"].build,
        [
            Case(floats(3, 4), ints(2, 5, low=-4, high=4), floats(3, 2, 5), 1, mode)
            for mode in ("set", "max", "min", "multiply")
        ],
    ),
    "spelled attention": (
        lambda q, k, v, mask: spelled_attention(q, k, v, mask > 0, 0.3, -1.0),
        [Case(floats(2, 3, 4), floats(2, 5, 4), floats(2, 5, 4), ints(3, 5, low=0, high=2))],
    ),
    "strided conv2d": (gg.conv2d, [Case(floats(2, 3, N + 4, 8), floats(4, 3, 3, 2), stride=(2, 3), padding=(4, 0))]),
    "layer_norm with weights": (gg.layer_norm, [Case(floats(2, 3, 7), floats(7), floats(7))]),
    "take_along_axis": (gg.take_along_axis, [Case(floats(3, 5), ints(3, 7, low=0, high=5))]),
    "einsum": (lambda a, b: gg.einsum("iij,jk->ki", a, b), [Case(floats(3, 3, 4), floats(4, 2))]),
    "std": (gg.std, [Case(floats(N + 2, 5), 0)]),
}


class Call:
    """One case. `function(*inputs)` builds its results, and `arrays` has values for the inputs."""

    def __init__(self, name, build, case):
        self.name, self._build, self._case = name, build, case

    def __str__(self):
        return f"{self.name}({self._case})"

    def prepare(self):
        self.random = np.random.default_rng(zlib.crc32(str(self).encode()))
        self.inputs, self.data = [], []
        args, kwargs = self._operand(list(self._case.args)), {k: self._operand(x) for k, x in self._case.kwargs.items()}

        def function(*given):
            def filled(x):
                return [*map(filled, x)] if isinstance(x, list) else given[x.number] if isinstance(x, Hole) else x

            built = self._build(*filled(args), **{name: filled(x) for name, x in kwargs.items()})
            return list(built) if isinstance(built, tuple) else [built]

        self.function, self.arrays = function, [*map(self.draw, self.data)]
        return self

    def _operand(self, data):
        if isinstance(data, list):
            return [*map(self._operand, data)]
        if not isinstance(data, Data):
            return "float64" if self.name == "astype" and as_dtype(data).kind == "float" else data
        kind = as_dtype(data.dtype).kind
        if kind == "quantized":
            return random_weights(data.shape, as_dtype(data.dtype), self.random)
        if kind in ("float", "complex"):
            low, high = DOMAINS.get(self.name, (-2, 2))
            data = replace(data, dtype="float64" if kind == "float" else "complex128", low=low, high=high)
        if data.leaf == "state":
            return gg.state(data.shape, data.dtype)
        self.inputs.append(gg.input(f"x{len(self.inputs)}", data.shape, data.dtype))
        self.data.append(data)
        return Hole(len(self.inputs) - 1)

    def draw(self, data):
        shape, kind = resolve(data.shape, SIZES), as_dtype(data.dtype).kind
        if kind in ("int", "bool"):
            return np.asarray(self.random.integers(int(data.low), int(data.high), shape)).astype(data.dtype)
        real, imag = (np.asarray(self.random.uniform(data.low, data.high, shape)) for _ in range(2))
        return np.asarray(real + 1j * imag) if kind == "complex" else real


class Hole:
    def __init__(self, number):
        self.number = number


def is_small(case):
    return all(np.prod([upper(n) for n in x.shape]) <= MOST_ELEMENTS for x in case.args if isinstance(x, Data))


def calls():
    """The large cases are for kernels' loops, and show nothing more of a rule."""
    every = [(name, op.build, op.cases) for name, op in OPS.items() if name not in MADE_BY_THE_COMPILER]
    every += [(name, *rest) for name, rest in MORE.items()]
    return [Call(name, build, case) for name, build, cases in every for case in cases if is_small(case)]


def values(tensors, inputs, arrays, sizes=SIZES):
    """By the ops' NumPy definitions. States hold what they hold."""
    graph = gg.Graph(list(tensors))
    states = {node: node.numpy() for node in graph.nodes if node.op == "state"}
    return expected(graph, dict(zip(inputs, arrays, strict=True)) | states, sizes)
