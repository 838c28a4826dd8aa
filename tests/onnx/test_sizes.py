"""Symbolic sizes become Dims, and shape arithmetic becomes expressions in them."""

import numpy as np
import pytest

import ggjit as gg
from tests.onnx.writing import check, model, normal, ops_of

PAIR = model("g (float[batch, n] x, float[rows, n] y) => (float[?, ?] z) { z = Add(x, y) }")


def test_shape_arithmetic_leaves_no_step_behind():
    proto = model("""g (float[B, T, 6] x) => (float[?, ?, ?] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}> {
        shape = Shape(x)  b = Gather(shape, zero)  t = Slice(shape, one, two)  width = Shape<start = -1>(x)
        rows = Mul(b, t)  half = Div(width, two)  wanted = Concat<axis = 0>(rows, half, rest)
        is_rest = Equal(wanted, rest)  sizes = Where(is_rest, two, wanted)
        y = Reshape(x, sizes) }""")
    graph = check(proto, {"x": normal(2, 5, 6)}, {"x": normal(1, 1, 6)}, dims={"B": 4, "T": 9})
    assert ops_of(graph) == []
    assert str(graph.outputs["y"].shape) == "(B * T, 3, 2)"


@pytest.mark.parametrize(
    "nodes",
    [
        "n = Size(x)  count = Cast<to = 1>(n)  y = Div(x, count)",
        "last = Sub(t, one)  y = Slice(x, last, end, two)",
        "y = Slice(x, back, start, two, back)",
        "half = Div(t, two)  y = Slice(x, zero, half, two)",
        "length = Squeeze(t)  from = Constant<value_int = 0>()  by = Constant<value_int = 2>()  "
        "picks = Range(from, length, by)  y = Gather<axis = 2>(x, picks)",
        "real = Cast<to = 1>(t)  k = Constant<value_float = 2.0>()  more = Mul(real, k)  whole = Floor(more)  "
        'n = Cast<to = 7>(whole)  sizes = Concat<axis = 0>(one, two, n)  y = Resize<mode = "linear">(x, , , sizes)',
        "rest = Mod(t, two)  pads = Concat<axis = 0>(zero, rest)  y = Pad(x, pads, , two)",
        "repeats = Concat<axis = 0>(t, one, two)  y = Tile(x, repeats)",
        "w = Constant<value = float[1, 2, 3] {1, 2, 3, 4, 5, 6}>()  "
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2]>(x, w)',
        "axis = Squeeze(two)  y = CumSum<exclusive = 1, reverse = 1>(x, axis)",
        "y = Trilu(x)",
    ],
)
def test_one_plan_serves_every_size(nodes):
    proto = model(f"""g (float[1, 2, T] x) => (float[?, ?, ?] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}, int64[1] back = {{-1}}, int64[1] end = {{{2**63 - 1}}},
        int64[1] start = {{{1 - 2**63}}}> {{ t = Shape<start = 2>(x)  {nodes} }}""")
    check(proto, *({"x": normal(1, 2, size)} for size in (1, 2, 7, 8)), dims={"T": 8})


@pytest.mark.parametrize("opset", [11, 18])
def test_pixels_move_to_and_from_channels_in_opsets_that_do_not_spell_that_out(opset):
    proto = model(
        """g (float[1, 8, H, 3] x) => (float[?] y, float[?] z) {
        y = DepthToSpace<blocksize = 2>(x)  shuffled = DepthToSpace<blocksize = 2, mode = "CRD">(x)
        z = SpaceToDepth<blocksize = 2>(shuffled) }""",
        opset,
    )
    check(proto, {"x": normal(1, 8, 1, 3)}, {"x": normal(1, 8, 4, 3)}, dims={"H": 4})


def test_resizing_leaves_an_axis_alone_that_happens_to_have_the_wanted_size():
    text = """g (float[T] x) => (float[4] y) <float[0] none = {}, int64[1] size = {4}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, none, size) }"""
    plan = gg.compile(gg.load_onnx(model(text, opset=11), {"T": 8}), devices=["reference"])
    assert plan(x=[0, 4, 8, 12])["y"].tolist() == [0, 4, 8, 12]
    assert plan(x=[0, 4])["y"].tolist() == [1, 3, 4, 4]


def test_every_missing_bound_is_named():
    with pytest.raises(gg.ArgumentError, match=r"'batch'.*'rows'") as caught:
        gg.load_onnx(PAIR, {"n": 3})
    assert "'n'" not in str(caught.value)


def test_a_dim_ties_two_names_together():
    with pytest.raises(gg.FormatError, match=r"batch and rows differ.*can be made so in dims"):
        gg.load_onnx(PAIR, {"batch": 4, "rows": 4, "n": 3})
    batch = gg.Dim("batch", max=4)
    feeds = ({"x": normal(size, 3), "y": normal(size, 3)} for size in (0, 4))
    check(PAIR, *feeds, dims={"batch": batch, "rows": batch, "n": 3})


def test_a_bound_of_one_broadcasts():
    check(PAIR, {"x": normal(3, 2), "y": normal(1, 2)}, dims={"batch": 4, "rows": 1, "n": 3})


def test_sizes_may_be_formulas_or_have_no_name():
    proto = model("""g (float[past, ?] old, float["2*past + 1", 1] new) => (int64[2] y) {
        y = Shape(new) }""")
    feed = {"old": normal(2, 3), "new": normal(5, 1)}
    assert str(check(proto, feed, dims={"past": 4, "old[1]": 3}).inputs["new"].shape) == "(2 * past + 1, 1)"


@pytest.mark.parametrize("name", ["None", "batch-size", "max-seq-len", "batch size", "-1", "lambda", "n / 2", "Größe"])
def test_any_text_can_name_an_axis(name):
    proto = model(f'g (float["{name}", 2] x, float["{name}", 2] z) => (float[?, 2] y) {{ y = Add(x, z) }}')
    with pytest.raises(gg.ArgumentError, match=f"dims={{'{name}': 8}}"):
        gg.load_onnx(proto)
    plan = gg.compile(gg.load_onnx(proto, {name: 4}))
    assert plan(x=np.ones((3, 2)), z=np.ones((3, 2)))["y"].tolist() == [[2, 2]] * 3


def test_a_hyphen_between_known_names_subtracts():
    proto = model('g (float[a] x, float["a-1"] z) => (int64[1] y) { y = Shape(z) }')
    check(proto, {"x": normal(3), "z": normal(2)}, dims={"a": 4})


@pytest.mark.parametrize("name", ["None", "-1"])
@pytest.mark.parametrize(("node", "other"), [("Add(x, z)", (2, 3)), ("Concat<axis = 0>(x, x)", (4, 1))])
def test_axes_with_a_placeholder_for_a_name_may_differ(name, node, other):
    axes = f'["{name}", "{name}"]'
    proto = model(f"g (float{axes} x, float{axes} z) => (float[?, ?] y) {{ y = {node} }}")
    check(proto, {"x": normal(2, 3), "z": normal(*other)}, dims={name: 4})


def test_an_axis_named_none_can_have_a_bound_of_its_own():
    proto = model('g (float["None", "None"] x) => (float[?, ?] y) { y = Neg(x) }')
    check(proto, {"x": normal(2, 9)}, dims={"None": 2, "x[1]": 9})


def through_floats(nodes, to=1):
    return model(f"""g (float[T] x) => (float[?] y) <int64[1] zero = {{0}}> {{
        t = Shape(x)  real = Cast<to = {to}>(t)  {nodes}  n = Cast<to = 7>(f)  y = Slice(x, zero, n) }}""")


def number(name, value):
    return f"given_{name} = Constant<value_float = {value}>()  {name} = CastLike(given_{name}, real)"


@pytest.mark.parametrize("to", [1, 10, 11])
@pytest.mark.parametrize(
    "nodes",
    [
        f"{number('c', 2.0)}  f = Div(real, c)",
        f"{number('c', 0.5)}  h = Mul(real, c)  f = Floor(h)",
        f"{number('c', 2.0)}  h = Div(real, c)  f = Ceil(h)",
        f"{number('c', 2.0)}  h = Div(real, c)  f = Round(h)",
        f"{number('c', 3.0)}  f = Div(real, c)",
        f"{number('c', 0.75)}  f = Mul(c, real)",
        f"{number('c', -2.0)}  h = Div(real, c)  i = Cast<to = 7>(h)  w = CastLike(i, real)  f = Add(real, w)",
        f"{number('c', 0.5)}  h = Mul(real, c)  f = Add(h, c)",
        f"{number('c', 2.0)}  h = Div(real, c)  w = Floor(h)  f = Div(w, c)",
    ],
)
def test_a_size_may_pass_through_floats(nodes, to):
    check(through_floats(nodes, to), *({"x": normal(size)} for size in (*range(1, 9), 99, 100)), dims={"T": 100})


def test_a_size_is_refused_if_its_floats_round_it_wrongly_within_the_bounds():
    proto = through_floats(f"{number('c', 2.0)}  f = Div(real, c)", to=10)
    with pytest.raises(gg.FormatError, match="rounding errors"):
        gg.load_onnx(proto, {"T": 5000})


@pytest.mark.parametrize("dims", [{"n": 0}, {"n": 2.5}, {"n": "8"}, {"n": True}, [8]])
def test_a_bad_bound_is_refused(dims):
    with pytest.raises(gg.ArgumentError, match="bound"):
        gg.load_onnx(PAIR, dims)


def test_a_bound_that_nothing_needs_draws_a_warning():
    with pytest.warns(gg.GgjitWarning, match="'batch'"):
        gg.load_onnx(model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), {"batch": 8})


def test_a_size_past_its_bound_is_an_error_of_the_call():
    plan = gg.compile(gg.load_onnx(PAIR, {"batch": 1, "rows": 1, "n": 3}), devices=["reference"])
    with pytest.raises(gg.ShapeError, match="n"):
        plan(x=np.ones((1, 4)), y=np.ones((1, 4)))
