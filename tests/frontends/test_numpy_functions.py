"""NumPy's ufuncs, functions and methods under `jit`. The oracle is NumPy."""

import itertools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import ggjit as gg
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.protocols import HANDLERS
from tests.frontends.against_numpy import assert_acts_like_numpy

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.normal(size=(4, 6)),
    "y": RNG.normal(size=(4, 6)).astype("f"),
    "t": RNG.normal(size=(2, 3, 4)),
    "v": RNG.normal(size=6),
    "w": RNG.normal(size=100).astype("f"),
    "s": RNG.normal(size=(4, 4)) + 3 * np.eye(4),
    "z": RNG.normal(size=(4, 6)) + 1j * RNG.normal(size=(4, 6)),
    "n": np.array([[1, np.nan, -np.inf], [np.nan, np.nan, 4], [0, np.nan, np.inf]]),
    "h": RNG.normal(size=(3, 5)).astype("e"),
    "i": RNG.integers(-9, 9, (4, 6), np.int32),
    "k": np.array([3, 0, 3, 1, 2, 3]),
    "u": RNG.integers(0, 256, (4, 6), np.uint8),
    "b": RNG.random((4, 6)) < 0.5,
}
PROGRAMS = [" ".join(each.split()) for each in Path(__file__).with_name("numpy_programs.txt").read_text().split("\n\n")]
"""Each paragraph is the results of one function of `ARRAYS`, or its statements."""


def function_of(source):
    """A function of the arrays that the source names. It returns the source's value, unless that is statements."""
    names = sorted(ARRAYS.keys() & set(re.findall(r"(?<![\w.\"])\w\b", source)))
    body = source if ";" in source else f"return ({source})"
    exec(f"def function({', '.join(names)}): {body}", scope := {"np": np})
    return scope["function"], [ARRAYS[name] for name in names]


@pytest.mark.parametrize("device", ["reference", pytest.param(None, marks=pytest.mark.full)])
@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_functions_give_numpys_values_dtypes_and_writes(number, device):
    function, arrays = function_of(PROGRAMS[number])
    assert_acts_like_numpy(function, *arrays, note=PROGRAMS[number], devices=device and [device])


def test_every_function_is_tested_and_is_in_c_order_only_where_numpys_result_is(monkeypatch):
    called, claims = set(), []
    for key, handler in HANDLERS.items():
        monkeypatch.setitem(HANDLERS, key, lambda *a, key=key, f=handler, **k: called.add(key) or f(*a, **k))

    def noting_claims(function):
        def noted(*arrays):
            claims[:] = [
                type(x) is TracedArray and x.storage.is_ordered and not x.steps for x in function(*arrays) or ()
            ]

        return noted

    for source in PROGRAMS:
        function, arrays = function_of(source)
        gg.jit(noting_claims(function), devices=["reference"]).plan(*arrays)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            results = function(*map(np.copy, arrays)) or ()
        assert [n for n, x in enumerate(results) if claims[n] and not np.asarray(x).flags.c_contiguous] == [], source
    assert HANDLERS.keys() - called == {"rebind"}


UNTRACED = {"bitwise_count", "frexp", "gcd", "isnat", "lcm", "spacing"}
UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
SAMPLES = {
    "f8": [0.0, -0.0, 0.5, -1.5, 2.5, 27, np.inf, -np.inf, np.nan],
    "f4": [0.25, -3, 0, 7.5, np.nan],
    "i1": [0, 1, -1, 5, -128, 127],
    "u8": [1, 2, 7, 2**63 + 5],
    "?": [True, False],
    "c16": [1 + 2j, -0.5j, -3],
}


@pytest.mark.parametrize("name", sorted(UFUNCS.keys() - UNTRACED))
def test_each_ufunc_follows_numpy_for_each_pair_of_dtypes(name):
    """Complex numbers have no order in ggjit."""
    ufunc, calls = UFUNCS[name], []
    for dtypes in itertools.product(SAMPLES, repeat=ufunc.nin):
        operands = np.ix_(*(np.array(SAMPLES[dtype]) for dtype in dtypes))
        operands = [x.astype(dtype) for x, dtype in zip(operands, dtypes, strict=True)]
        try:
            with np.errstate(all="ignore"):
                ufunc(*operands)
        except (TypeError, ValueError):
            continue
        if "c16" not in dtypes or (set(dtypes) <= {"c16", "i1"} and not re.match("f?m[ai]|less|greater", name)):
            calls.append(operands)
    assert_acts_like_numpy(lambda calls: [ufunc(*operands) for operands in calls], calls, devices=["reference"])
