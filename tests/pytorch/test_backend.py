"""What `torch.compile(backend="ggjit")` does with weights, sizes, options and what it cannot run."""

import gc
import subprocess
import sys
import weakref

import pytest

import ggjit as gg

pytestmark = pytest.mark.full
QUICK = {"devices": ["reference"]}


def perceptron(torch):
    layers = torch.nn.LayerNorm(64), torch.nn.Linear(64, 32), torch.nn.GELU(), torch.nn.Linear(32, 4)
    return torch.nn.Sequential(*layers).eval()


def agree(torch, ours, theirs, *arguments):
    torch.testing.assert_close(ours(*arguments), theirs(*arguments))


def test_importing_ggjit_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, ggjit; assert 'torch' not in sys.modules"], check=True)


def test_layers_fuse_round_packed_weights_and_the_plan_can_be_drawn(torch, compiled, plans, tmp_path):
    model = perceptron(torch)
    agree(torch, compiled(model, threads=1), model, torch.randn(2, 5, 64))
    [plan] = plans
    assert [step.kernel for step in plan.steps] == ["packed_float"] * 2 and "layer_norm" in plan.explain()
    assert plan.steps[-1].nodes[-1].scope == ("3",)
    gg.draw(plan, tmp_path / "plan.svg")


def test_a_weight_that_changes_is_noticed_and_one_that_keeps_changing_becomes_an_input(torch, compiled, plans):
    model, x = perceptron(torch), torch.randn(3, 64)
    ours = compiled(model)
    changes = [
        lambda: None,
        lambda: model[1].weight.mul_(2),
        lambda: model.load_state_dict(perceptron(torch).state_dict()),
        lambda: setattr(model[3].weight, "data", torch.randn(4, 32)),
        lambda: setattr(model[3], "weight", torch.nn.Parameter(torch.randn(4, 32))),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            agree(torch, ours, model, x)
        assert len(plans) == count
    for _ in range(10):
        model[3].bias.add_(1)
        agree(torch, ours, model, x)
    assert len(plans) <= len(changes) + 3


def test_a_fused_optimiser_and_a_batch_norm_are_noticed_though_they_count_no_version(torch, compiled):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6)).eval(), torch.randn(8, 4)
    ours = compiled(model, **QUICK)
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    for change in (lambda: None, torch.optim.AdamW(model.parameters(), 0.1, fused=True).step, lambda: model.train()(x)):
        change()
        for _ in range(2):
            agree(torch, ours, model.eval(), x)


def test_weights_that_count_no_versions_are_read_in_each_call(torch, compiled):
    with torch.inference_mode():
        model, x = perceptron(torch), torch.randn(3, 64)
        ours = compiled(model, **QUICK)
        for _ in range(2):
            agree(torch, ours, model, x)
            model[1].weight.mul_(2)


def test_modules_that_share_a_graph_keep_their_own_weights_and_free_them(torch):
    made, x = [], torch.randn(3, 64)
    options = {"on_plan": lambda plan: made.append(weakref.ref(plan)), **QUICK}
    call = torch.compile(lambda model, x: model(x), backend="ggjit", options=options)
    models = [perceptron(torch) for _ in range(3)]
    for number in (0, 1, 2, 0, 1, 2):
        torch.testing.assert_close(call(models[number], x), models[number](x))
    del models[2]
    gc.collect()
    assert [plan() is not None for plan in made] == [True, True, False]


def test_one_plan_serves_many_sizes_and_a_size_past_its_bound_makes_another(torch, compiled, plans):
    model = perceptron(torch)
    ours = compiled(model, dynamic=True, **QUICK)
    for shape, count in [((3, 20), 1), ((2, 31), 1), ((9, 2), 1), ((3, 100), 2), ((16, 5), 2), ((2, 127), 2)]:
        agree(torch, ours, model, torch.randn(*shape, 64))
        assert len(plans) == count


def test_sizes_that_only_pytorch_can_reason_about_still_work(torch, compiled):
    def function(x, n, scale):
        pairs = x.view(-1, 2) * scale / x.shape[0] ** 0.5
        return pairs.sum(0) + n, torch.arange(n) + x[0], x.shape[0] * 3, x[: n - 1] * 2

    ours = compiled(function, dynamic=True, **QUICK)
    for length, n, scale in [(8, 3, 0.5), (10, 5, 0.25), (40, 19, -1.0), (8, 4, 0.5)]:
        agree(torch, ours, function, torch.randn(length), n, scale)


def test_an_op_that_we_lack_runs_in_pytorch_with_one_warning_that_names_it(torch, compiled, plans):
    model, x = perceptron(torch), torch.randn(3, 64)

    def function(x):
        return model(model[0](x).lgamma() + 1).abs().lgamma() * 2

    with pytest.warns(gg.GgjitWarning, match="aten.lgamma") as warnings:
        ours = compiled(function, **QUICK)
        for _ in range(2):
            agree(torch, ours, function, x)
    assert sum(each.category is gg.GgjitWarning for each in warnings) == 1 and len(plans) == 3


def test_random_draws_and_sizes_that_depend_on_data_follow_pytorch(torch, compiled):
    def function(x):
        first, second = torch.rand(6), torch.rand(6)
        return (x[x > 0] * 2).cumsum(0), (second * 2).digamma() + first

    ours = compiled(function, **QUICK)
    with pytest.warns(gg.GgjitWarning):
        for x in (torch.randn(9), torch.ones(9), -torch.ones(9), torch.eye(9)[0]):
            torch.testing.assert_close(*((torch.manual_seed(1), each(x))[1] for each in (ours, function)))


def test_a_call_that_needs_gradients_runs_in_pytorch_with_a_warning(torch, compiled, plans):
    model, x = perceptron(torch), torch.randn(3, 64)
    with torch.enable_grad(), pytest.warns(gg.GgjitWarning, match="needs gradients"):
        got, want = (torch.autograd.grad(each(x).sum(), model[1].weight) for each in (compiled(model), model))
    torch.testing.assert_close(got, want)
    assert not plans


def test_writes_views_and_strides_are_those_of_eager_pytorch(torch, compiled):
    def function(x, cache):
        cache[1:3] += x.sum()
        y = x.T * 2
        return y, y[1:, ::2], x[0], (x + 1).as_strided((2, 2), (1, 2)) + 0

    x, caches = torch.randn(4, 6), [torch.zeros(5), torch.zeros(5)]
    with pytest.warns(gg.GgjitWarning, match="as_strided"):
        got, want = compiled(function, **QUICK)(x, caches[0]), function(x, caches[1])
    torch.testing.assert_close((*got[:3], caches[0]), (*want[:3], caches[1]), check_stride=True)
    torch.testing.assert_close(got[3], want[3])
    assert got[1].data_ptr() == got[0][1].data_ptr() and got[2].data_ptr() == x.data_ptr()


def test_a_buffer_that_the_model_writes_is_no_constant(torch, compiled, plans):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x) * 2

    ours = compiled(Counter(), **QUICK)
    assert [ours(torch.ones(3))[0].item() for _ in range(4)] == [2, 4, 6, 8] and len(plans) == 1


def test_quantize_applies_to_the_matrices_of_products(torch, compiled, plans):
    model, x = perceptron(torch), torch.randn(2, 3, 64)
    got = compiled(model, quantize="q4_0", precision="exact", **QUICK)(x)
    for layer in (model[1], model[3]):
        layer.weight.copy_(torch.from_numpy(gg.quantize(layer.weight.numpy(), "q4_0").numpy()))
    torch.testing.assert_close(got, model(x))


def test_bfloat16_and_a_bad_index(torch, compiled):
    table = torch.nn.Embedding(5, 8, dtype=torch.bfloat16)
    ours = compiled(lambda ids: table(ids) * 3)
    torch.testing.assert_close(ours(torch.tensor([4, 0])), table(torch.tensor([4, 0])) * 3)
    with pytest.raises(IndexError):
        ours(torch.tensor([5, 0]))


@pytest.mark.parametrize(
    ("options", "words"),
    [({"thread": 2}, "no option 'thread'"), ({"quantize": "q9"}, "q9"), ({"devices": ["abacus"]}, "abacus")],
)
def test_a_bad_option_is_a_clear_error(torch, compiled, options, words):
    with pytest.raises(Exception, match=words):
        compiled(lambda x: x + 1, **options)(torch.ones(2))
