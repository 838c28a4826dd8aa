import numpy as np
import pytest

import ggjit as gg

X = gg.input("x", (gg.Dim("rows", max=9), 64))


def listing(outputs):
    [step] = gg.compile(outputs, devices=["cpu"]).steps
    return step.code("loops")


def test_a_listing_runs_as_python_and_gives_the_steps_values():
    weights = gg.exp(X - gg.max(X, -1, keepdims=True))
    text = listing((weights / gg.sum(weights, -1, keepdims=True)).named("y"))
    x = np.random.default_rng(0).standard_normal((3, 64))
    names = {**vars(np), "x": x, "y": np.zeros_like(x), "rows": 3, "row1": np.zeros(64)}
    exec(text, names)
    np.testing.assert_allclose(names["y"], np.exp(x) / np.exp(x).sum(-1, keepdims=True), rtol=1e-6)
    assert text.count("for ") == 4 and text.count("exp(") == 1


def test_a_tuned_kernel_shows_its_prologue_and_its_epilogue():
    text = listing(gg.relu(gg.linear(gg.rms_norm(X), gg.constant(np.ones((32, 64)), "q8_0")) + 1))
    assert text.index("prologue") < text.index("sqrt") < text.index("= linear(") < text.index("epilogue")
    assert "maximum(" in text.split("epilogue")[1]


@pytest.mark.parametrize("name", ["a\nimport os", "for", "i", "t1", "\x1b[2J", "é"])
def test_a_name_stays_text(name):
    text = listing(gg.exp(gg.input(name, (3, 5))).T * 2)
    compile(text, "listing", "exec")
    assert all(line.isprintable() and not line.startswith("import") for line in text.splitlines())


def test_a_step_with_no_generated_code_says_so():
    [step] = gg.compile(X + 1, devices=["reference"]).steps
    with pytest.raises(gg.Error, match="reference"):
        step.code("loops")
