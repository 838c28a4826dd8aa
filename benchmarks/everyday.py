"""Everyday NumPy programs under `gg.jit`, against NumPy itself and, if it is installed, `jax.jit`.

python -m benchmarks.everyday [NAME ...]
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ggjit as gg
from benchmarks import everyday_programs
from benchmarks.method import compare, print_headings, print_row
from benchmarks.plain_numpy import difference, outcome, side, summary

_MOST_OVER_JAX = 4  # a ratio above this counts as this, so that one of JAX's weak spots cannot carry the mean


def under_jax(name: str, arguments: tuple[Any, ...]) -> tuple[Callable[..., Any], list[Any]]:
    """The program from a second copy of its module, with JAX for NumPy; and its arguments, already on JAX's device."""
    import jax

    jax.config.update("jax_enable_x64", True)
    module = importlib.util.module_from_spec(everyday_programs.__spec__)
    everyday_programs.__spec__.loader.exec_module(module)
    module.np = jax.numpy
    jitted = jax.jit(module.JAX_PORTS.get(name) or module.PROGRAMS[name].function)
    return lambda *args: jax.block_until_ready(jitted(*args)), jax.device_put(list(arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="some of the programs; all by default")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each side of a pair")
    options = parser.parse_args()
    has_jax = importlib.util.find_spec("jax") is not None
    over_numpy, over_jax = {}, {}
    print_headings("Program", "First call, s", "ggjit, ms", "Against NumPy", "Against JAX")
    for name in options.names or everyday_programs.PROGRAMS:
        function, make_arguments = everyday_programs.PROGRAMS[name]
        arguments, jitted = make_arguments(np.random.default_rng(0)), gg.jit(function)
        want, start = outcome(function, arguments), time.perf_counter()
        got, first_call = outcome(jitted, arguments), time.perf_counter() - start
        if fault := difference(got, want):
            raise SystemExit(f"{name}: ggjit gives {fault}")
        ours = side(jitted, arguments, options.seconds)
        numpy = compare(ours, side(function, arguments, options.seconds), options.pairs, warm_up=False)
        over_numpy[name], jax = numpy.ratio, "not installed"
        if has_jax:
            peer = under_jax(name, arguments)
            if fault := difference(outcome(*peer), want, compares_dtypes=False):
                jax = f"JAX gives {fault}; "
            comparison = compare(ours, side(*peer, options.seconds), options.pairs, warm_up=False)
            over_jax[name], jax = comparison.ratio, f"{jax if fault else ''}{comparison}"
        print_row(name, f"{first_call:.2f}", f"{numpy.ours * 1e3:.2f}", numpy, jax)
    print(f"\nAgainst NumPy: {summary(over_numpy)}.")
    if over_jax:
        print(f"Against JAX, counting no ratio above {_MOST_OVER_JAX}: {summary(over_jax, _MOST_OVER_JAX)}.")


if __name__ == "__main__":
    main()
