"""The benchmark for a real GPU runs to its end on the double. Its times mean nothing there."""

import functools

import pytest

from benchmarks import method, nvidia
from tests.cuda.double import cublas

SMALL = nvidia.Sizes(width=512, matrices=2, tokens=32, heads=1, cached=256, repeats=1, pairs=1)


@pytest.mark.full
def test_each_kernel_gets_a_row_and_one_that_is_not_measured_fails_the_run(gpu, double, monkeypatch, capsys):
    monkeypatch.setattr(method, "PAUSE", 0)
    monkeypatch.setattr(nvidia, "timed", functools.partial(method.timed, seconds=0))
    bench = nvidia.Bench(gpu, SMALL)
    assert not nvidia.report(iter([bench.matmul("q4_0"), bench.attention("attention", 1, 1, None)]))
    assert capsys.readouterr().out.count("was not found | not measured") == 2

    cublas.provide(double, 12)
    assert nvidia.report(bench.results("cpu"))
    assert capsys.readouterr().out.count("× (") == 6
