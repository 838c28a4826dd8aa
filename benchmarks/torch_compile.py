"""Compares `torch.compile` on ggjit with eager PyTorch and with Inductor, in float32. It needs the `oracles` extra.

    python -m benchmarks.torch_compile [--only bert ...] [--check]

Both compilers start from empty caches, and Inductor needs a C++ compiler. With `--check`, it compares ggjit's results
with eager PyTorch's at two sizes, and times nothing.
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial

import torch

from benchmarks import torch_models
from benchmarks.method import compare_all, print_headings, print_row, timed


def error(ours: torch.nn.Module, model: torch.nn.Module, inputs: dict[str, object]) -> float:
    got, want = (each(**inputs).last_hidden_state.double() for each in (ours, model))
    return float((got - want).square().sum() / want.square().sum())


def check(name: str) -> None:
    model, plans = torch_models.trained(name), []
    ours = torch.compile(model, backend="ggjit", fullgraph=True, options={"on_plan": plans.append, "strict": True})
    errors = [error(ours, model, torch_models.inputs(name, larger)) for larger in (False, True)]
    devices = {step.device.name for plan in plans for step in plan.steps}
    print_row(name, *(f"{each:.0e}" for each in errors), len(plans), ", ".join(sorted(devices)))


def report(name: str, threads: int, pairs: int) -> tuple[float, float]:
    model, inputs = torch_models.trained(name), torch_models.inputs(name)
    ours, inductor = torch.compile(model, backend="ggjit", options={"threads": threads}), torch.compile(model)
    compiles = []
    for each in (ours, inductor):
        start = time.perf_counter()
        each(**inputs)
        compiles.append(time.perf_counter() - start)
    assert error(ours, model, inputs) < 1e-8, "the results differ"
    mine, *peers = (timed(partial(each, **inputs)) for each in (ours, model, inductor))
    eager, compiled = compare_all(mine, peers, pairs, warm_up=False)
    print_row(name, f"{eager.ours * 1e3:.0f} ms", eager, compiled, *(f"{each:.0f} s" for each in compiles))
    return eager.ratio, compiled.ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=torch_models.REPOSITORIES, default=torch_models.REPOSITORIES)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=5)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    if options.check:
        print_headings("Model", "Error", "At a larger size", "Plans", "Devices")
        for name in options.only:
            check(name)
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GGJIT_CACHE_DIR=f"{folder}/ggjit", TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor")
        print_headings("Model", "ggjit", "Against eager", "Against Inductor", "Our first call", "Inductor's")
        ratios = [report(name, options.threads, options.pairs) for name in options.only]
    print_row("Geometric mean", "", *(f"{statistics.geometric_mean(each):.2f}×" for each in zip(*ratios, strict=True)))


if __name__ == "__main__":
    main()
