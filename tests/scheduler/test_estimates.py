"""What estimates respond to. `benchmarks.estimates` compares them with the clock."""

import json

import pytest

import ggjit as gg
from ggjit.backends.cpu import rates

X = gg.input("x", (1024, 1024))


@pytest.fixture(autouse=True)
def no_calibration(monkeypatch, tmp_path):
    monkeypatch.setattr(rates, "_path", lambda isa: tmp_path / "rates.json")
    monkeypatch.setattr(rates, "_measured", {})


def seconds(output, **options):
    return gg.schedule(output, devices=["cpu"], **{"threads": 1} | options).makespan


def test_they_follow_fusion_dtype_and_threads():
    assert seconds(-abs(-abs(X)) + 1) < 2 * seconds(X + 1)
    other, wide = gg.input("y", X.shape), [gg.input(name, X.shape, "float64") for name in "xy"]
    assert seconds(wide[0] @ wide[1]) == pytest.approx(2 * seconds(X @ other), rel=0.1)
    assert seconds(X @ other, threads=4) == pytest.approx(seconds(X @ other) / 4, rel=0.1)
    assert seconds(gg.linear(X, gg.placeholder(X.shape, "q4_0"))) < seconds(gg.linear(X, gg.placeholder(X.shape)))
    row = gg.argsort(gg.input("x", (100_000,)))
    assert seconds(row, threads=4) == seconds(row) > 100 * seconds(gg.input("x", (100_000,)) + 1)


@pytest.mark.parametrize("text", ["", "[", "[1]", '{"loops": 1}', None])
def test_a_damaged_calibration_counts_as_none(tmp_path, text):
    before, defaults = seconds(X + 1), rates.default_rates(gg.device("cpu").isa)
    (tmp_path / "rates.json").write_text(json.dumps(defaults._replace(memory=0)._asdict()) if text is None else text)
    assert seconds(X + 1) == before


@pytest.mark.full
def test_a_calibration_is_stored_and_prices_later_plans(tmp_path):
    measured = gg.calibrate()
    assert json.loads((tmp_path / "rates.json").read_text()) == measured
    product = gg.linear(X, gg.placeholder(X.shape))
    before = seconds(product)
    rates._measured.clear()
    (tmp_path / "rates.json").write_text(json.dumps({name: rate / 2 for name, rate in measured.items()}))
    assert seconds(product) == pytest.approx(2 * before, rel=0.01)
