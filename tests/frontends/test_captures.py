"""What a jitted function reaches besides its arguments counts as an argument. The oracle is the plain function."""

import dataclasses
import functools
import operator
import os
import random
import sys
import types

import numpy as np
import pytest

import ggjit as gg

X = np.arange(1, 4, dtype=np.float32)
SCALE = 2
GET_K = operator.attrgetter("inner.k")


@pytest.fixture
def jit(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 2)
    return functools.partial(gg.jit, devices=["reference"])


def scaled(x):
    return x * SCALE


def set_scale(value):
    return lambda: globals().update(SCALE=value)


class Base:
    bias = 1

    def shift(self, x):
        return x + self.bias


class Model(Base):
    def __init__(self):
        self.k, self.weights, self.inner = 2, np.ones(3, np.float32), types.SimpleNamespace(k=1)

    @property
    def gain(self):
        return self.inner.k

    def __call__(self, x):
        return self.shift(x * self.k * self.weights) * self.gain


class Slotted:
    __slots__ = ("k",)


def closure():
    k = 2

    def change():
        nonlocal k
        k = 3

    return (lambda x: x * k), change


def class_attribute():
    class Child(Model):
        pass

    return Child(), lambda: setattr(Child, "bias", 7)


def module_attribute():
    settings = types.ModuleType("settings")
    settings.k = 2
    return (lambda x: x * settings.k), lambda: setattr(settings, "k", 3)


def slot():
    (holder := Slotted()).k = 2
    return (lambda x: x * holder.k), lambda: setattr(holder, "k", 3)


def default():
    def function(x, k=[2]):  # noqa: B006
        return x * k[0]

    return function, lambda: function.__defaults__[0].insert(0, 3)


def of(value, function, change):
    return lambda: (lambda held: (lambda x: function(x, held), lambda: change(held)))(value())


def call(x, model):
    return model(x)


CHANGES = {
    "closure": closure,
    "global": lambda: (scaled, set_scale(3)),
    "global of a called function": lambda: (lambda x: scaled(x) + 1, set_scale(3)),
    "global in a comprehension": lambda: (lambda x: sum([x * SCALE for _ in "ab"]), set_scale(3)),
    "global by its name": lambda: (lambda x: x * globals()["SCALE"], set_scale(3)),
    "global of a partial": lambda: (functools.partial(scaled), set_scale(3)),
    "sign of zero": of(lambda: [0.0], lambda x, k: x * float(np.copysign(1, k[0])), lambda k: k.insert(0, -k.pop())),
    "attribute": of(Model, call, lambda model: setattr(model, "k", 3)),
    "attribute behind a property": of(Model, call, lambda model: setattr(model.inner, "k", 3)),
    "attribute that hides the class's": of(Model, call, lambda model: setattr(model, "bias", 3)),
    "attribute by a computed name": of(Model, lambda x, m: x * getattr(m, "K".lower()), lambda m: setattr(m, "k", 3)),
    "attribute by a getter": of(Model, lambda x, m: x * GET_K(m), lambda m: setattr(m.inner, "k", 3)),
    "array of an object": of(Model, call, lambda model: model.weights.fill(3)),
    "class attribute": class_attribute,
    "module attribute": module_attribute,
    "slot": slot,
    "default": default,
    "item of a dict": of(lambda: {"a": {"k": 2}}, lambda x, d: x * d["a"]["k"], lambda d: d["a"].update(k=3)),
    "list of layers": of(lambda: [abs], lambda x, fs: sum(f(x) for f in fs), lambda fs: fs.append(abs)),
    "one element of an array": of(lambda: np.ones(9999), lambda x, w: x * float(w.sum()), lambda w: w.put(5000, 9)),
    "base of a strided view": of(lambda: np.ones(6, "f")[::2], lambda x, w: x * w, lambda w: w.base.fill(3)),
    "mask": of(lambda: np.ma.array(X, mask=False), lambda x, w: x * w.filled(0), lambda w: w.mask.fill(True)),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_to_what_a_function_reaches_gives_the_new_result(jit, case):
    function, change = CHANGES[case]()
    jitted = jit(function)
    assert jitted(X).tolist() == jitted(X).tolist() == (before := function(X).tolist())
    change()
    assert jitted(X).tolist() == function(X).tolist() != before


@pytest.mark.parametrize("read", [lambda: os.environ["GAIN"], lambda: os.getenv("GAIN")])
def test_a_change_to_the_environment_gives_the_new_result(jit, monkeypatch, read):
    jitted = jit(lambda x: x * int(read()))
    for gain in (2, 3):
        monkeypatch.setenv("GAIN", str(gain))
        assert jitted(X)[0] == gain


def test_a_jitted_method_follows_self_and_a_jitted_callee_its_globals(jit):
    inner = jit(scaled)

    class Layer:
        @jit
        def forward(self, x):
            return inner(x) * self.k

    a, b = Layer(), Layer()
    a.k, b.k = 1, 10
    assert (a.forward(X)[0], b.forward(X)[0]) == (2, 20)
    a.k = 3
    assert a.forward(X)[0] == 6
    set_scale(5)()
    assert a.forward(X)[0] == 15


def test_what_the_function_does_not_read_or_only_logs_to_costs_no_trace(jit):
    model, log, counts, total = Model(), [], {"traces": 0}, 0
    model.steps = 0

    @jit
    def function(x):
        nonlocal total
        log.append(x.shape)
        counts["traces"] += 1
        total += 1
        return model(x)

    for k in (2.5, 3.5, 2.5, 3.5):
        model.k, model.steps = float(str(k)), model.steps + 1
        assert function(X)[0] == function(X[None])[0, 0] == k + 1
    assert len(log) == counts["traces"] == total == 4


def test_a_constant_is_a_snapshot(jit):
    weights = np.ones(3, np.float32)
    frozen = gg.constant(weights)
    function = jit(lambda x: x * frozen)
    function(X)
    weights[:] = 5
    assert function(X).tolist() == X.tolist()


def test_a_function_that_changes_what_it_reads_does_so_on_every_call(jit):
    @dataclasses.dataclass
    class Schedule:
        step: int = 0
        flag: bool = False

    schedule, numbers = Schedule(), iter(range(9))

    def stepping(x):
        schedule.step += 1
        return x * schedule.step

    def flipping(x):
        schedule.flag = not schedule.flag
        return x * schedule.flag

    cases = {stepping: [1, 2, 3, 4], flipping: [1, 0, 1, 0], (lambda x: x * next(numbers)): [0, 1, 2, 3]}
    for function, want in cases.items():
        jitted = jit(function)
        assert [jitted(X)[0] for _ in want] == want


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.rand(3),
        lambda x: x + random.random(),
        lambda x, draw=np.random.normal: x + draw(),
        lambda x, draw=random.gauss: x + draw(),
    ],
)
def test_a_draw_from_a_global_generator_is_refused(jit, function):
    with pytest.raises(gg.GraphError, match=r"global random generator.*as an argument"):
        jit(function)(X)


def test_other_generators_give_what_they_give_the_plain_function(jit):
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    noisy = jit(lambda x: x + ours.random(3, np.float32))
    for _ in range(3):
        assert noisy(X).tolist() == (X + theirs.random(3, np.float32)).tolist()
    unseeded = jit(lambda x: x + np.random.default_rng().random(3))
    assert unseeded(X).tolist() != unseeded(X).tolist()
