"""NPBench's NumPy kernels, unchanged, under `gg.jit` and against NumPy. It needs a checkout of spcl/npbench.

python -m benchmarks.npbench CHECKOUT [NAME ...] [--preset S]
"""

from __future__ import annotations

import argparse
import json
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row
from benchmarks.plain_numpy import difference, outcome, side, summary


def load(checkout: Path, name: str, preset: str) -> tuple[Callable[..., Any], list[Any]]:
    """A kernel and its arguments, as the suite's own description makes them."""
    info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
    stem = checkout / "npbench" / "benchmarks" / info["relative_path"] / info["module_name"]
    values = dict(info["parameters"][preset])
    if init := info.get("init"):
        made = runpy.run_path(f"{stem}.py")[init["func_name"]](*(values[each] for each in init["input_args"]))
        values |= zip(init["output_args"], made if len(init["output_args"]) > 1 else [made], strict=True)
    return runpy.run_path(f"{stem}_numpy.py")[info["func_name"]], [values[each] for each in info["input_args"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="some of the kernels; all by default")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each side of a pair")
    options = parser.parse_args()
    ratios, wrong = {}, []
    print_headings("Kernel", "First call, s", "ggjit, ms", "Against NumPy")
    for name in options.names or sorted(path.stem for path in options.checkout.glob("bench_info/*.json")):
        kernel, arguments = load(options.checkout, name, options.preset)
        if not any(isinstance(each, np.ndarray) for each in arguments):
            print_row(name, "", "", "Not counted: it takes no array, so NumPy computes all of it during the trace")
            continue
        jitted, start = gg.jit(kernel), time.perf_counter()
        try:
            got, first_call = outcome(jitted, arguments), time.perf_counter() - start
        except gg.Error as error:
            print_row(name, f"{time.perf_counter() - start:.2f}", "", f"Refused: {str(error).partition(';')[0]}")
            continue
        if fault := difference(got, outcome(kernel, arguments)):
            wrong.append(name)
            print_row(name, f"{first_call:.2f}", "", f"Wrong: {fault}")
            continue
        sides = (side(each, arguments, options.seconds) for each in (jitted, kernel))
        comparison = compare(*sides, options.pairs, warm_up=False)
        ratios[name] = comparison.ratio
        print_row(name, f"{first_call:.2f}", f"{comparison.ours * 1e3:.2f}", comparison)
    if ratios:
        print(f"\nAgainst NumPy: {summary(ratios)}.")
    if wrong:
        raise SystemExit(f"wrong results: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
