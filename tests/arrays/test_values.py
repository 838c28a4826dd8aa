"""A tensor that depends on no input is computed when its values are asked for."""

import gc
import operator
import pickle
import weakref

import numpy as np
import pytest

import ggjit as gg
from ggjit.runtime import on_demand

LARGE = 20_000  # float32 elements that are too many to fold without a plan


@pytest.fixture
def compiled(monkeypatch):
    """The ops of each graph that is compiled on demand."""
    graphs, build_plan = [], on_demand.build_plan

    def record(graph, options):
        graphs.append([node.op for node in graph.nodes if not (node.is_leaf or node.is_view)])
        return build_plan(graph, options)

    monkeypatch.setattr(on_demand, "build_plan", record)
    return graphs


def test_python_numpy_and_dlpack_get_the_values():
    x = gg.arange(4) * 2
    assert (bool(x[1]), int(x[2]), float(x[3] / 4), complex(x[1] * 1j), operator.index(x[1])) == (True, 4, 1.5, 2j, 2)
    assert x.tolist() == np.asarray(x).tolist() == np.from_dlpack(x).tolist() == list(map(int, x)) == [0, 2, 4, 6]
    assert gg.from_dlpack(np.arange(3, dtype=np.uint8)).dtype is gg.uint8
    assert (str(x), f"{x[3] / 4:.2f}", repr(x)) == ("[0 2 4 6]", "1.50", "<multiply (4,) int64: [0 2 4 6]>")
    assert 4 in x.reshape(2, 2) and 5 not in x
    assert pickle.loads(pickle.dumps(x[::-1])).tolist() == [6, 4, 2, 0]


def test_an_array_that_was_handed_out_is_the_users_to_change():
    for x in (gg.ones(2) + 1, gg.ones(LARGE) + 1):
        x.numpy()[:] = np.from_dlpack(x)[:] = 7
        assert (x.numpy() == 2).all()


@pytest.mark.parametrize("x", [gg.input("x", ()), gg.state(()) + 1, gg.sum(gg.arange(gg.Dim("n", max=3)))], ids=repr)
def test_a_tensor_that_is_not_known_refuses_but_still_prints(x):
    assert not x.is_known and str(x) == repr(x)
    for ask in (bool, int, float, complex, gg.Tensor.tolist):
        with pytest.raises(gg.GraphError, match="has no value while the graph is built"):
            ask(x)


def test_only_one_element_is_a_number():
    for ask, x, error in [
        (bool, gg.ones(2), ValueError),
        (float, gg.asarray(1j), TypeError),
        (len, gg.ones(()), TypeError),
    ]:
        with pytest.raises(error) as caught:
            ask(x)
        assert isinstance(caught.value, gg.Error)


def test_a_repr_compiles_nothing_and_raises_nothing(compiled):
    assert repr(gg.sum(gg.ones(10**12))) == "<sum () float32>"
    assert repr(gg.take(gg.ones(2), [2])) == "<take (1,) float32>"
    assert not compiled


def test_one_element_of_a_huge_tensor_is_computed_alone():
    huge = gg.arange(10**12) + 1
    assert [int(huge[-1]), int(huge[5])] == [10**12, 6]


def test_small_tensors_need_no_plan_unless_folding_is_off(compiled, monkeypatch):
    assert gg.exp(gg.zeros(3)).tolist() == [1, 1, 1] and not compiled
    monkeypatch.setenv("GGJIT_FOLD", "0")
    y = gg.exp(gg.constant([0.0]))
    assert [node.op for step in gg.compile(y).steps for node in step.nodes] == ["exp"]
    assert float(y[0]) == 1 and y.tolist() == [1] and compiled == [["exp"]]


def test_a_write_leaves_the_kept_values_of_earlier_results_alone():
    x = gg.arange(float(LARGE))
    before = gg.copy(x)
    assert x.numpy()[1] == 1
    x[1:] += 1
    assert (x.numpy()[1], before.numpy()[1]) == (2, 1)


def test_a_loop_that_tests_each_step_does_not_start_again_each_time(compiled):
    x, steps = gg.ones(LARGE), 0
    while gg.max(x) > 1e-3:
        x, steps = x / 2, steps + 1
    assert steps == 10 and max(map(len, compiled)) <= 4


def test_kept_values_go_with_their_tensor_or_when_newer_ones_need_the_room(monkeypatch):
    x = gg.ones(3) + 1
    x.numpy()
    kept = weakref.ref(x.kept)
    del x
    gc.collect()
    assert kept() is None
    monkeypatch.setattr(on_demand, "_KEPT_BYTES", 1 << 16)
    chain = [gg.zeros(2)]
    for step in range(1, 100):
        chain.append(chain[-1] + 1)
        assert chain[-1].tolist() == [step, step]
    assert sum(x.kept is not None for x in chain) <= 16 and chain[5].tolist() == [5, 5]
