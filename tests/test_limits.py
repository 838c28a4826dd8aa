"""What passes a limit, or the machine's memory, is a clear error; and extreme options keep their meaning."""

import copy
import math
import pickle
import struct

import numpy as np
import pytest

import ggjit as gg
from ggjit.models import load
from ggjit.models.sampling import Sampler
from tests.formats.test_damaged_files import header, string, tensor
from tests.models.tiny import LLAMA3, TinyLlama

TIB = 2**40
SPREAD = np.broadcast_to(np.float32(0), (TIB,))
X = gg.input("x", (4,))
ONES = np.ones(4, np.float32)


@pytest.mark.parametrize(
    "use",
    [
        lambda: gg.state(TIB).numpy(),
        lambda: gg.state(TIB).set(0),
        lambda: gg.constant(SPREAD),
        lambda: gg.constant(SPREAD.view(np.int32), "float32"),
        lambda: gg.quantize(SPREAD, "q8_0"),
        lambda: gg.from_blocks(SPREAD, "float32", TIB),
        lambda: gg.compile(X + 1)(x=SPREAD),
        lambda: gg.rope(gg.input("x", (1, TIB))),
    ],
)
def test_an_array_larger_than_memory_is_refused_with_its_bytes(use):
    with pytest.raises(gg.OutOfMemoryError, match="4,398,046,511,104 bytes"):
        use()


@pytest.mark.full
def test_memory_that_runs_out_later_is_a_clear_error_and_the_plan_still_works(run_python, tmp_path):
    script = f"""
import resource, pytest
n = gg.Dim("n", max=2**14)
x = gg.input("x", (n,))
square = gg.broadcast_to(x, (n, n))
plans = [gg.compile(y, devices=["reference"]) for y in (square, gg.sum(square))]
with open({str(tmp_path / "large.gguf")!r}, "wb") as file:
    file.write({header()!r})
    file.truncate(2**30)
room = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**28
resource.setrlimit(resource.RLIMIT_AS, (room, room))
for plan in plans:
    pytest.raises(gg.OutOfMemoryError, plan, x=np.ones(2**14))
    print(plan(x=[1, 2]).sum())
pytest.raises(gg.OutOfMemoryError, gg.constant, range(2**30))
pytest.raises(gg.OutOfMemoryError, gg.load_weights, file.name)
"""
    assert run_python(script) == "6.0\n6.0\n"


def test_a_constant_is_not_folded_through_a_vast_broadcast():
    assert gg.compile(gg.sum(gg.broadcast_to(1.0, (TIB,))), devices=["reference"]).steps[0].nodes[0].op == "sum"


def test_a_tensor_has_up_to_64_axes():
    values = ONES.reshape((1,) * 63 + (4,))
    assert gg.compile(gg.sum(gg.input("x", values.shape), 0, keepdims=True))(x=values).shape == values.shape
    with pytest.raises(gg.ShapeError, match="65 axes; the limit is 64"):
        gg.expand_dims(values)


@pytest.mark.parametrize("shape", [(2**60,), (10**400,), (0, 2**31, 2**31), (gg.Dim("n", max=2**58), 4)])
def test_a_shape_that_no_memory_could_hold_is_refused_where_it_is_built(shape):
    with pytest.raises(gg.OutOfMemoryError, match=r"broadcast_to: .* 2\*\*60"):
        gg.broadcast_to(1.0, shape)


def test_an_empty_tensor_of_such_a_shape_in_a_file_is_an_error_when_used(tmp_path):
    (tmp_path / "model").write_bytes(header(tensors=1) + tensor([0, 2**63]) + bytes(32))
    weights = gg.load_weights(tmp_path / "model")
    with pytest.raises(gg.FormatError, match="'w' cannot be used"):
        weights["w"]


def test_a_name_of_megabytes_is_cut_short_in_an_error(tmp_path):
    (tmp_path / "model").write_bytes(header(tensors=1) + string(b"x" * 2**20) + struct.pack("<I", 99))
    with pytest.raises(gg.FormatError, match=r"model: tensor 'x{,900} \[...\] x{,900}' has 99 axes"):
        gg.load_weights(tmp_path / "model")


@pytest.mark.parametrize(
    "change", [{"factor": 5e-324}, {"factor": 10**400}, {"original_max_position_embeddings": 2**63}]
)
def test_a_setting_that_would_overflow_is_named(tmp_path, change):
    with pytest.raises(gg.FormatError, match=f"{next(iter(change))} is .* not a positive"):
        load(TinyLlama().save(tmp_path, "safetensors", rope_scaling=LLAMA3 | change))


def test_stored_rope_frequencies_of_zero_are_refused(tmp_path):
    model = TinyLlama()
    model.weights["rope_freqs.weight"] = np.zeros(8, np.float32)
    with pytest.raises(gg.FormatError, match=r"'rope_freqs\.weight' is damaged"):
        load(model.save_gguf(tmp_path))


def test_an_infinite_scale_decodes_without_a_warning(recwarn):
    assert np.isnan(gg.from_blocks(struct.pack("<e32x", math.inf), "q8_0", 32).numpy()).all()
    assert not recwarn


@pytest.mark.full
@pytest.mark.parametrize("vast", [2**32 + 1, 2**64 + 1, 10**400], ids=["32 bits", "64 bits", "no float"])
def test_a_vast_step_start_or_window_does_not_wrap_round(vast):
    x = gg.input("x", (1, 4, 1))
    values = np.arange(4, dtype=np.float32).reshape(x.shape)
    picks = [x[0, ::vast, 0], x[0, vast:, 0], x[0, ::-vast, 0], gg.arange(5, 9, vast)]
    plan = gg.compile([gg.concat(picks), gg.attention(x * 0, x, x, causal=True, window=vast)])
    picked, means = plan(x=values)
    assert picked.tolist() == [0, 3, 5]
    np.testing.assert_allclose(means.ravel(), [0, 0.5, 1, 1.5])


def test_sizes_with_vast_numbers_in_them_have_right_bounds():
    n = gg.Dim("n", max=9)
    assert gg.compile(gg.input("x", (n,))[n // 2 : 3 : 10**30])(x=[4, 5, 6]).tolist() == [5]
    assert (n * 2**61 + 1) // (2**61 + 1) + n // 2 <= 13 and (n + 10**30 - 1) // 10**30 + n // 2 <= 5


@pytest.mark.parametrize(
    "use",
    [
        lambda: gg.interpolate(X[None, None, None], scale_factor=10**400),
        lambda: gg.rms_norm(X, eps=10**400),
        lambda: gg.rope(X[None], base=10**400),
        lambda: gg.attention(X[None], X[None], X[None], scale=10**400),
        lambda: gg.arange(0.5, 10**400),
        lambda: gg.arange(0, 1e300, 1e-300),
    ],
)
def test_a_number_that_no_float_holds_is_refused(use):
    with pytest.raises(gg.ArgumentError):
        use()


def test_a_vast_temperature_draws_evenly_from_the_possible_tokens(recwarn):
    sampler = Sampler(temperature=1e300, seed=0)
    assert {sampler.pick(np.array([9, -np.inf, -9], np.float32)) for _ in range(20)} == {0, 2}
    assert not recwarn


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_a_plan_says_why_it_cannot_be_sent_to_another_process(duplicate):
    with pytest.raises(gg.ArgumentError, match="cannot be pickled or copied; compile again, or fork"):
        duplicate(gg.compile(X + 1))
