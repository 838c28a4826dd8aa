"""`ggjit demo`: builds, places, computes, checks and draws a small graph."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import numpy as np

import ggjit as gg
from ggjit.cli.terminal import note
from ggjit.reports.profiling import Profile
from ggjit.testing.oracle import error
from ggjit.viz import graphviz

_BOUND = 1e-4


def demo() -> None:
    """Build, place, compute, check and draw a small graph. Downloads nothing."""
    random = np.random.default_rng(0)
    gate, up, down = (
        gg.quantize(random.standard_normal(shape) / shape[1] ** 0.5, "q4_0").named(name)
        for name, shape in {"gate": (1024, 256), "up": (1024, 256), "down": (256, 1024)}.items()
    )
    x = gg.input("x", (gg.Dim("tokens", max=512), 256))
    h = gg.rms_norm(x)
    y = x + gg.linear(gg.silu(gg.linear(h, gate)) * gg.linear(h, up), down)

    print(f"A transformer's feed-forward block with 4-bit weights, on {gg.device('cpu').description}:\n")
    plan, reference = gg.compile(y), gg.compile(y, devices=["reference"])
    print(plan.explain(), end="\n\n")
    for tokens in (1, 16, 512):
        values = random.standard_normal((tokens, 256), np.float32)
        measured = error(plan(x=values), reference(x=values))
        print(f"tokens = {tokens:3}: {_best_seconds(plan, values) * 1e3:7.3f} ms, error {measured:.1e} against NumPy")
        if not measured <= _BOUND:
            raise gg.DeviceError(f"the error {measured:.1e} is above the bound of {_BOUND:.0e}")
    print(f"\nOne plan served every size, within the error bound of {_BOUND:.0e}.")
    _draw(plan.profile({"x": values}))


def _draw(profile: Profile) -> None:
    names = ("plan.svg", "plan.html") if graphviz.is_installed() else ("plan.dot",)
    try:
        folder = Path(tempfile.mkdtemp(prefix="ggjit-demo-"))
    except OSError as refusal:
        note(f"warning: there is no folder to draw the plan in: {refusal}")
        return
    for name in names:
        gg.draw(profile, folder / name)
    print(f"The plan is drawn in {' and '.join(str(folder / name) for name in names)}")
    if not graphviz.is_installed():
        print(f"For a picture and an interactive page: {graphviz.INSTALL}")


def _best_seconds(plan: gg.Plan, values: np.ndarray) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        plan(x=values)
        times.append(time.perf_counter() - start)
    return min(times)
