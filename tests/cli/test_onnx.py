"""`explain`, `draw` and `bench` take ONNX files."""

import re

import pytest

from tests.onnx.writing import model

OPTIONS = "--dim", "n=3", "--device", "reference"


@pytest.fixture
def path(tmp_path):
    proto = model("""g (int64[n] ids, float[n] x) => (float[n] y) <float[2] table = {1, 2}> {
        ["/embed/Gather"] rows = Gather(table, ids)  y = Mul(rows, x) }""")
    (tmp_path / "model.ONNX").write_bytes(proto.SerializeToString())
    return tmp_path / "model.ONNX"


def test_explain_shows_the_modules_and_their_times(ggjit, path):
    status, out, _ = ggjit("explain", path, "--profile", *OPTIONS)
    assert status == 0
    assert re.search(r"embed:.*take 'rows'.*^multiply +1 ", out, re.S | re.M)


def test_draw_writes_the_plan(ggjit, path):
    assert ggjit("draw", path, "-o", path.with_suffix(".dot"), *OPTIONS).status == 0
    assert "multiply" in path.with_suffix(".dot").read_text(encoding="utf-8")


def test_bench_times_a_call_at_the_sizes_given(ggjit, path):
    status, out, _ = ggjit("bench", path, "--repeats", 1, *OPTIONS)
    assert status == 0
    assert re.search(r"ids \(3,\), x \(3,\) +[\d.]+ ", out)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["explain"], "--dim"),
        (["explain", "--dim", "n"], "a name and a size"),
        (["explain", "--dim", "n=0"], "positive"),
        (["explain", "--tokens", 2], "--tokens is for language models"),
        (["bench", "--prompt-tokens", 2], "--prompt-tokens is for language models"),
    ],
)
def test_a_bad_option_is_one_error_line(ggjit, path, arguments, words):
    status, out, err = ggjit(*arguments, path)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert words in err
