"""Compares a jitted function with the plain one: its results, their types, and what it leaves in its arguments."""

import copy
import warnings

import numpy as np

import ggjit as gg


def assert_same(got, want, note=""):
    are_numbers = isinstance(got, np.generic) and isinstance(want, np.generic)  # Windows has two types for int32
    assert got.dtype == want.dtype if are_numbers else type(got) is type(want), note
    if isinstance(want, dict):
        assert list(got) == list(want), note
        got, want = list(got.values()), list(want.values())
    if isinstance(want, tuple | list):
        for each in zip(got, want, strict=True):
            assert_same(*each, note)
    elif isinstance(want, np.ndarray | np.generic) and want.dtype.kind in "fc":
        tolerance = {2: 2e-3, 4: 2e-5, 8: 1e-11}[want.real.dtype.itemsize]
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=note, strict=True)
    else:
        np.testing.assert_array_equal(got, want, err_msg=note, strict=True)


def assert_acts_like_numpy(function, *args, jitted=None, note="", **options):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        want = function(*theirs)
    assert_same((jitted or gg.jit(function, **options))(*ours), want, note)
    assert_same(ours, theirs, note)
