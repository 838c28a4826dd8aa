"""Products whose operands are strided along the inner axis, as those of a gradient are."""

import numpy as np
import pytest

import ggjit as gg

ROWS, INNER = gg.Dim("rows", max=70), gg.Dim("inner", max=70)


@pytest.mark.parametrize(
    ("first", "second"), [((2, 3, 37, 45), (37, 83)), ((2, 1, 48, 32), (3, 48, 64)), ((2, INNER, ROWS), (INNER, ROWS))]
)
def test_they_agree_with_numpy(first, second):
    a, b = gg.input("a", first), gg.input("b", second)
    plan, random = gg.compile(a.mT @ b, devices=["cpu"]), np.random.default_rng(0)
    assert "encode_columns" in [launch.generator.__name__ for launch in plan.steps[-1].work]
    for sizes in ({"rows": 70, "inner": 33}, {"rows": 5, "inner": 64}, {"rows": 17, "inner": 0}):
        x, y = (random.normal(size=[sizes.get(getattr(n, "name", ""), n) for n in shape]) for shape in (first, second))
        np.testing.assert_allclose(plan(a=x, b=y), x.mT @ y, atol=1e-4)
