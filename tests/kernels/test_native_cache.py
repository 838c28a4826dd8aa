"""Code that numba wrote is cached, and is never stale."""

import sys
import types

import numba
import numpy as np
import pytest

import ggjit as gg
from ggjit.kernels.jit.snapshot import Snapshot

SOURCE = """
import math, numba, numpy as np
TABLE, PAIR = np.arange(3.0), (1, "a")

def plain(x, by=2):
    return x * by + settings.OFFSET

@numba.njit
def jitted(x):
    return x * FACTOR if x < 9 else jitted(-x)

FACTOR = 3

def make(captured):
    def kernel(x, out):
        out[0] = plain(x[0]) + jitted(x[0]) + TABLE[1] + PAIR[0] + captured + math.floor(0.5)
    return kernel
"""


@pytest.fixture
def module():
    module = types.ModuleType("users_code")
    module.settings = types.ModuleType("settings")
    module.settings.OFFSET = 0
    exec(SOURCE, vars(module))
    return module


def computed(function):
    return gg.compile(gg.custom_op(lambda x: x, function)(gg.input("x", (1,))))(x=[1]).item()


CHANGES = {
    "array": lambda module: module.TABLE.fill(7),
    "tuple": lambda module: setattr(module, "PAIR", (1.0, "a")),
    "member of a module": lambda module: setattr(module.settings, "OFFSET", 1),
    "callee": lambda module: setattr(module, "plain", lambda x: x),
    "callee's default": lambda module: setattr(module.plain, "__defaults__", (4,)),
    "callee's global": lambda module: setattr(module, "FACTOR", 4),
    "callee's options": lambda module: setattr(module, "jitted", numba.njit(fastmath=True)(module.jitted.py_func)),
    "library": lambda module: setattr(module, "math", np),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_key_changes_with_all_that_the_function_reaches(module, change):
    before, again = Snapshot(module.make(0), {}), Snapshot(module.make(0), {})
    CHANGES[change](module)
    assert before.is_complete
    assert before.digest == again.digest != Snapshot(module.make(0), {}).digest


def test_a_changed_closure_or_a_callee_compiled_under_old_globals_gives_no_stale_code(module):
    assert module.jitted(np.float32(1)) == 3
    assert computed(module.make(0)) == 2 + 3 + 1 + 1
    module.FACTOR = 30
    assert computed(module.make(100)) == 2 + 30 + 1 + 1 + 100


def test_code_that_points_into_this_process_stays_out_of_the_cache(tmp_path, monkeypatch):
    large = np.full(200_000, 5.0)

    def look_up(x, out):
        out[0] = large[int(x[0])]

    gg.compile(gg.input("x", (1,)) + 1)  # the pool's own code
    monkeypatch.setenv("GGJIT_CACHE_DIR", str(tmp_path))
    assert computed(look_up) == 5
    assert list(tmp_path.iterdir()) == []


def test_an_overloaded_callee_is_compiled_as_numba_knows_it():
    def stub(x):
        raise NotImplementedError

    numba.extending.overload(stub)(lambda x: lambda x: x + 41)

    def call_stub(x, out):
        out[0] = stub(x[0])

    assert not Snapshot(call_stub, {}).is_complete
    assert computed(call_stub) == 42


@pytest.mark.full
def test_integer_powers_link_and_numbas_debugging_switch_leaves_kernels_compiled(run_python, tmp_path):
    script = """
    import numba

    def power(x, n, out):
        out[0] = x[0] ** np.float32(n[0]) + np.float64(x[0]) ** np.float64(n[0])

    x = gg.input("x", (2,))
    print(gg.compile(gg.top_k(x, 2, largest=False)[1], devices=["cpu"])(x=[2, 1]), numba.config.DISABLE_JIT)
    numba.config.DISABLE_JIT = 0
    powers = gg.custom_op(lambda x, n: x, numba.njit(fastmath=True)(power), rows=(0, 0))
    print(gg.compile(powers(x, gg.input("n", (), "int32")))(x=[2, 1], n=3))
    """
    assert run_python(script, NUMBA_DISABLE_JIT="1", GGJIT_CACHE_DIR=str(tmp_path)) == "[1 0] 1\n[16.  2.]\n"


SCRIPT = """
import os, sys
SHIFT = float(os.environ["SHIFT"])

@gg.custom_op(lambda x: x)
def shifted(x, out):
    {}

print(gg.compile(shifted(gg.input("x", (2,))))(x=[2, 1]).tolist(), "numba" in sys.modules)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("body", "needs_runtime"),
    [("for i in (0, 1): out[i] = x[1 - i] + SHIFT", False), ("out[:] = np.sort(x) + SHIFT", True)],
)
def test_another_process_loads_the_code_and_notices_a_change(run_python, tmp_path, body, needs_runtime):
    def run(shift):
        return run_python(SCRIPT.format(body), SHIFT=shift, GGJIT_CACHE_DIR=str(tmp_path))

    assert run("0") == "[1.0, 2.0] True\n"
    assert len(list(tmp_path.glob("*.o"))) == 3  # the loop, the function and the kernel that calls it
    entries = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert run("0") == f"[1.0, 2.0] {needs_runtime}\n"
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == entries
    assert run("1") == "[2.0, 3.0] True\n"


@pytest.mark.full
@pytest.mark.skipif(sys.platform == "win32", reason="has no fork")
def test_a_plan_outlives_its_op_and_a_forked_child_compiles_its_own(run_python):
    script = """
    import gc, os
    def plan_for(value):
        def fill(x, out):
            out[:] = np.ones(len(x))[0] * value
        return gg.compile(gg.custom_op(lambda x: x, fill, rows=True)(gg.input("x", (500, 500))), threads=2)
    plan, x = plan_for(1), np.zeros((500, 500))
    gc.collect()
    assert plan(x=x).min() == 1
    if not (child := os.fork()):
        os._exit(int(plan(x=x).min() + plan_for(os.getpid())(x=x).min() - os.getpid()))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(script) == "1\n"
