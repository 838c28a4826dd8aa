"""Times sorts, searches, FFTs, factorisations and `einsum` against NumPy, in turns, and compares the outputs.

python -m benchmarks.libraries [a part of a name ...]
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row, timed

Work = tuple[str, Callable[..., Any], list[np.ndarray]]
"""A name, a function of a namespace and some arrays, and the arrays."""


def works() -> Iterator[Work]:
    random = np.random.default_rng(0)

    def floats(*shape: int, dtype: str = "float32") -> np.ndarray:
        return random.standard_normal(shape).astype(dtype)

    def invertible(*shape: int) -> np.ndarray:
        return floats(*shape, dtype="float64") + 3 * np.eye(shape[-1]) * shape[-1] ** 0.5

    for name in ("sort", "argsort"):
        for shape, dtype in [
            ((10**6,), "float32"),
            ((10**6,), "float64"),
            ((1000, 1000), "float32"),
            ((10**5, 9), "float32"),
        ]:
            yield (
                f"{name} {shape} {dtype}",
                lambda xp, x, name=name: getattr(xp, name)(x),
                [floats(*shape, dtype=dtype)],
            )
    search = [np.sort(floats(10**4)), floats(2 * 10**5)]
    yield "searchsorted 200,000 in 10,000", lambda xp, table, x: xp.searchsorted(table, x), search
    yield "rfft (1000, 1024) float32", lambda xp, x: xp.fft.rfft(x), [floats(1000, 1024)]
    yield "fftn (512, 512) complex128", lambda xp, x: xp.fft.fftn(x), [floats(512, 512, dtype="complex128")]
    yield "fft (262144,) complex128", lambda xp, x: xp.fft.fft(x), [floats(1 << 18, dtype="complex128")]
    yield "inv (20000, 3, 3) float64", lambda xp, x: xp.linalg.inv(x), [invertible(20_000, 3, 3)]
    yield "solve (800, 800) float64", lambda xp, a: xp.linalg.solve(a, a[0]), [invertible(800, 800)]
    yield "solve (8, 8) float64", lambda xp, a: xp.linalg.solve(a, a[0]), [invertible(8, 8)]

    def chain(xp: Any, *matrices: Any) -> Any:
        return xp.einsum("ij,jk,kl->il", *matrices, **({"optimize": True} if xp is np else {}))

    yield "einsum ij,jk,kl float32", chain, [floats(1000, 1000), floats(1000, 1000), floats(1000, 32)]


def measure(name: str, function: Callable[..., Any], arrays: list[np.ndarray]) -> None:
    inputs = {f"x{number}": array for number, array in enumerate(arrays)}
    plan = gg.compile(function(gg, *(gg.input(label, x.shape, x.dtype) for label, x in inputs.items())), threads=2)
    got, want = plan(**inputs), function(np, *arrays)
    if name.startswith("argsort"):  # NumPy's default does not keep the order of ties
        got, want = (np.take_along_axis(arrays[0], order, -1) for order in (got, want))
    assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want), name
    result = compare(timed(lambda: plan(**inputs), 0.05), timed(lambda: function(np, *arrays), 0.05), 5, False)
    devices = ", ".join(dict.fromkeys(step.device.name for step in plan.steps))
    print_row(name, devices, f"{1e3 * result.ours:.3g}", f"{1e3 * result.peer:.3g}", result)


if __name__ == "__main__":
    print_headings("Work", "Device", "ggjit, ms", "NumPy, ms", "Speed")
    for work in works():
        if any(part in work[0] for part in sys.argv[1:] or [""]):
            measure(*work)
