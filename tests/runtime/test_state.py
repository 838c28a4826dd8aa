from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ggjit as gg

pytestmark = pytest.mark.parametrize("devices", [["cpu"], ["reference"]], ids=["cpu", "reference"])
AT = gg.input("at", (1,), "int32")


def test_state_starts_at_zero_persists_and_can_be_set_and_reset(devices):
    total = gg.state((2,))
    assert total.numpy().tolist() == [0, 0]
    total.set([10, 20])
    plan = gg.compile(gg.assign(total, total + gg.input("x", (2,))), devices=devices)
    assert [plan(x=[1, 2]).tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    total.set(5)
    assert plan(x=[1, 2]).tolist() == total.numpy().tolist() == [6, 7]
    total.reset()
    assert plan(x=[1, 2]).tolist() == [1, 2]


def test_old_versions_keep_their_values_before_and_after_the_write(devices):
    rows = gg.state((3, 1))
    rows.set([[1], [2], [3]])
    written = gg.set_rows(rows, AT, rows[2:] * 10)
    old, new, difference = gg.compile((rows, written, written - rows), devices=devices)(at=[0])
    assert (old.ravel().tolist(), new.ravel().tolist()) == ([1, 2, 3], [30, 2, 3])
    assert difference.ravel().tolist() == [29, 0, 0]


def test_two_states_can_swap(devices):
    a, b = gg.state(()), gg.state(())
    a.set(1)
    assert gg.compile((), updates=[gg.assign(a, b), gg.assign(b, a)], devices=devices)() == ()
    assert (a.numpy(), b.numpy()) == (0, 1)


def test_two_writes_from_one_version_are_an_error(devices):
    state = gg.state((2,))
    with pytest.raises(gg.GraphError, match="both write from one version"):
        gg.compile(gg.assign(state, 1) + gg.assign(state, 1), devices=devices)


def test_a_write_that_nothing_reaches_draws_a_warning_and_does_not_happen(devices):
    state = gg.state((2,))
    gg.assign(state, 1)
    with pytest.warns(gg.GgjitWarning, match="assign on .* will not happen") as caught:
        gg.compile(state + 1, devices=devices)()
    assert caught[0].filename == __file__
    assert not state.numpy().any()


def test_a_bad_input_index_leaves_every_state_untouched(devices):
    first, second = gg.state((8, 1)), gg.state((2, 1))
    plan = gg.compile((), updates=[gg.set_rows(state, AT, 1) for state in (first, second)], devices=devices)
    for bad in (5, -1):
        with pytest.raises(IndexError):
            plan(at=[bad])
    assert not first.numpy().any() and not second.numpy().any()


def test_assign_takes_effect_only_if_the_call_succeeds(devices):
    count = gg.state((1,), "int32")
    plan = gg.compile(gg.take([5.0, 6.0], gg.assign(count, count + AT)), devices=devices)
    assert plan(at=[1]) == 6
    with pytest.raises(IndexError):
        plan(at=[1])
    assert count.numpy() == 1


def test_plans_that_share_a_state_take_turns(devices):
    count = gg.state((50_000,), "int32")
    plans = [gg.compile((), updates=gg.assign(count, count + step), devices=devices) for step in (1, 1000)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda plan: plan(), plans * 100))
    np.testing.assert_array_equal(count.numpy(), 100_100)
