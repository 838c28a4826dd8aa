"""Writes and runs a random program that builds a graph, a line at a time.

Each step is one of an op's own cases with other sizes, dtypes, layouts and options, on earlier results where they
fit. So a new op is fuzzed as soon as it has a case.
"""

import inspect
import math

import numpy as np

import ggjit as gg
from ggjit.graph.cases import Case, Data, N, floats
from ggjit.graph.dims import key, upper
from ggjit.graph.op import OPS

DIMS = {"T": gg.Dim("T", max=19), "B": gg.Dim("B", min=1, max=3)}
SIZES = [0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 32, 33, 64, "T", "T", "T", "B", "T + 1", "2 * B"]
DTYPES = ["float32"] * 3 + ["float16", "bfloat16", "float64", "int32", "int64", "bool"]
INTEGERS = [-3, -2, -1, -1, 0, 0, 1, 1, 1, 2, 2, 3, 5, 20]
EXTREMES = [2**31 - 1, 2**31, 2**32 + 1, 2**62, 2**63, -(2**31), -(2**63), 10**30, 10**400]
REALS = ["0.0", "-0.0", "0.5", "-1.5", "3.0", "1e-3", "1e4", "nan", "inf", "-inf"]
STRANGERS = ["None", "True", "'text'", "()", "(1, 2)", "[[]]", "2.5", "1e300", "1e-300", "T", "T - 5", "(1,) * 70"]
MOST_ELEMENTS = 20_000  # in a leaf

CASES = {name: op.cases for name, op in OPS.items() if op.cases and (name in gg.__all__ or name == "slice")} | {
    "stack": [Case([floats(N, 3), floats(N, 3)], axis=1)],
    "squeeze": [Case(floats(3, 1, N), 1)],
    "expand_dims": [Case(floats(3, N), -1)],
    "adaptive_avg_pool2d": [Case(floats(2, 3, 7, N), (2, 3)), Case(floats(3, 7, 5), 1)],
    "adaptive_max_pool2d": [Case(floats(2, 3, 7, 5), 2)],
}
_FAMILIES = [[name for name in CASES if name not in OPS or not OPS[name].elementwise], list(CASES)]


class Spelled(str):
    """Source text, which stays as it is inside a tuple's repr."""

    __repr__ = str.__str__


def data(seed, shape, dtype, low=-3, high=3, special=()):
    generator = np.random.default_rng(seed)
    if dtype in ("bool", "int32", "int64"):
        return np.asarray(generator.integers(math.floor(low), max(math.ceil(high), low + 1), shape)).astype(dtype)
    values = np.asarray(generator.uniform(low, high, shape), np.float32)
    if values.size and special:
        values.reshape(-1)[generator.integers(values.size, size=len(special))] = special
    return values


class Program:
    def __init__(self, trial):
        self.trial, self.random = trial, trial.random
        self.names = {"gg": gg, "np": np, "data": data, "nan": math.nan, "inf": math.inf, **DIMS}
        self.results = []  # names
        self.leaves = {}  # the `Data` of each input and state, by name
        self._mistakes = self.random.choice([0, 0.02, 0.1, 0.3])

    def step(self):
        """Tries to add an op, which may refuse with a clear error."""
        name = self.random.choice(self.random.choice(_FAMILIES))
        case = self.random.choice(CASES[name])
        self._sizes, self._dtypes, self._first = {}, {}, True
        self._any_rank = self._chance(0.7 if name in OPS and OPS[name].elementwise else 0.2)
        try:
            result = self._define(self._call(name, case))
        except gg.Error as error:
            self.trial.note(f"# {type(error).__name__}: {error}"[:200])
            return
        value = self.names[result]
        self.results += (
            [self._define(f"{result}[{index}]") for index in range(len(value))] if type(value) is tuple else [result]
        )

    def _call(self, name, case):
        if name == "slice":
            operand = self._varied(case.args[0])
            return f"{operand}[{self._index(self.names[operand].ndim)}]"
        arguments, options = [self._varied(each) for each in case.args], dict(case.kwargs)
        for parameter in list(inspect.signature(getattr(gg, name)).parameters.values())[len(arguments) :]:
            if parameter.name not in options and parameter.default is not None and self._chance(0.3):
                options[parameter.name] = parameter.default
        if name in ("reshape", "permute_dims", "broadcast_to") and self._chance(0.7):
            return self._view(arguments[0], name)
        keywords = [f"{option}={self._varied(value)!r}" for option, value in options.items()]
        return f"gg.{name}({', '.join([*map(repr, arguments), *keywords])})"

    def _define(self, source):
        name = Spelled(f"v{len(self.names)}")
        self.trial.note(f"{name} = {source}")
        self.names[name] = None
        self.names[name] = eval(source, self.names)
        return name

    def _chance(self, probability):
        return self.random.random() < probability

    def _varied(self, value):
        choice = self.random.choice
        if self._chance(self._mistakes) and not (isinstance(value, Data) and self._first):
            return Spelled(choice([*map(str, EXTREMES), *STRANGERS, *self.results[-3:]]))
        match value:
            case Data():
                return self._operand(value)
            case np.ndarray():
                return Spelled(f"np.array({value.tolist()}, {value.dtype.name!r})")
            case tuple() | list():
                return type(value)(map(self._varied, value))
            case bool():
                return self._chance(0.5)
            case int() | float() if self._chance(0.3):
                return choice(INTEGERS) if isinstance(value, int) else Spelled(choice(REALS))
            case str() if value in DTYPES:
                return choice(DTYPES)
            case _ if isinstance(value, type(N + 1)):
                return self._size(value)
        return value

    def _size(self, size):
        """Sizes that are equal in the case stay equal."""
        keeps = isinstance(size, int) and self._chance(0.9 if size <= 1 else 0.4 if size < 70 else 0.1)
        if key(size) not in self._sizes or self._chance(self._mistakes):
            self._sizes[key(size)] = Spelled(size if keeps else self.random.choice(SIZES))
        return self._sizes[key(size)]

    def _operand(self, model):
        is_first, self._first = self._first, False
        is_index = model.dtype.startswith("int") and not is_first
        fitting = [
            name
            for name in self.results
            if (self.names[name].ndim == len(model.shape) or (self._any_rank and is_first))
            and (self.names[name].dtype.kind == "float") == ("float" in model.dtype)
            and (model.leaf != "state" or self.names[name].op in ("set_rows", "assign"))
        ]
        if fitting and self._chance(0.85 if is_first else 0.1):
            name = fitting[max(self.random.randrange(len(fitting)) for _ in range(2))]
            for old, new in zip(model.shape[::-1], self.names[name].shape[::-1], strict=False):
                self._sizes.setdefault(key(old), self._spelled(name, new))
            return name
        shape = [*map(self._size, model.shape)]
        if self._any_rank and is_first:
            shape = [*(Spelled(self.random.choice([1, 2, 3, "B"])) for _ in range(self.random.randrange(4))), *shape]
        dtype = model.dtype
        if "q" in dtype:
            dtype = self.random.choice(["q8_0", "q4_0", "q5_1"])
            shape[-1] = shape[-1] if shape[-1] in ("32", "64") else Spelled(self.random.choice([32, 64, 96]))
        elif not is_index and model.dtype != "bool":
            dtype = self._dtypes.setdefault(dtype, self.random.choice(DTYPES) if self._chance(0.2) else dtype)
        low, high = (max(model.low, -1), self.random.choice([1, 2, 3, 5])) if is_index else (model.low, model.high)
        leaf = model.leaf if model.leaf == "state" or "q" in dtype or self._chance(0.8) else "constant"
        return self._leaf(shape, Data((), dtype, max(low, -100), min(high, 101), leaf, model.special))

    def _spelled(self, name, size):
        axis = [key(each) for each in self.names[name].shape].index(key(size))
        return Spelled(size if isinstance(size, int) else f"{name}.shape[{axis}]")

    def _leaf(self, shape, kind):
        """Often a view, which has the shape that was asked for."""
        sizes = [eval(size, self.names) for size in shape]
        if math.prod(max(upper(size), 1) for size in sizes) > MOST_ELEMENTS:
            raise gg.ShapeError("the fuzzer makes no leaf so large")
        stored, view = list(shape), ""
        if shape and kind.leaf != "state" and "q" not in kind.dtype and self._chance(0.4):
            axis = self.random.randrange(len(shape))
            start = ":, " * axis
            stored[axis], view = self.random.choice(
                [
                    (shape[axis], f"{{}}[{start}::-1]"),
                    (Spelled(f"{shape[axis]} + 3"), f"{{}}[{start}2:-1]"),
                    (Spelled(f"2 * ({shape[axis]})"), f"{{}}[{start}::2]"),
                    (1, f"gg.broadcast_to({{}}, {tuple(shape)})"),
                    (shape[axis], "{}.T"),
                ]
            )
            stored = stored[::-1] if view == "{}.T" else stored
        name, is_static = f"v{len(self.names)}", all(isinstance(size, int) for size in sizes)
        if kind.leaf == "constant" and is_static:
            plain = "float32" if "q" in kind.dtype else kind.dtype
            special = () if "q" in kind.dtype else kind.special
            values = f"data({len(self.names)}, {tuple(stored)}, {plain!r}, {kind.low}, {kind.high}, {special})"
            leaf = self._define(f"gg.constant({values}, {kind.dtype!r})")
        elif kind.leaf == "state":
            leaf = self._define(f"gg.state({tuple(map(upper, sizes))}, {kind.dtype!r})")
        else:
            leaf = self._define(f"gg.input({name!r}, {tuple(stored)}, {kind.dtype!r})")
        self.leaves[name] = kind
        return self._define(view.format(leaf)) if view else leaf

    def _view(self, name, op):
        axes = list(range(self.names[name].ndim))
        sizes = [Spelled(f"{name}.shape[{axis}]") for axis in axes]
        if op == "permute_dims":
            return f"gg.permute_dims({name}, {self.random.sample(axes, len(axes))})"
        if op == "broadcast_to":
            return f"gg.broadcast_to({name}, {(Spelled(self.random.choice(SIZES)), *sizes)})"
        kept = self.random.sample([*sizes, 1, 2], self.random.randint(0, len(sizes)))
        kept.insert(self.random.randint(0, len(kept)), -1)
        return f"gg.reshape({name}, {tuple(kept)})"

    def _index(self, rank):
        def end():
            return self.random.choice(["", "", "", "", *map(str, INTEGERS), "T", "B", "T // 2"])

        def item():
            step = self.random.choice(EXTREMES if self._chance(self._mistakes) else ["", "", "", -1, 2, -3, 7])
            return self.random.choice([f"{end()}:{end()}:{step}"] * 5 + [":", "None", "...", end() or "0"])

        return ", ".join(item() for _ in range(self.random.randint(1, rank + 1)))
