"""`balance="tensor"` gives the results of the unsplit graph, and each device holds only its share."""

import json

import numpy as np
import pytest

import ggjit as gg
import ggjit.models
from ggjit.testing import SimulatedDevice, check_schedule
from ggjit.testing.oracle import error
from tests.formats.writers import write_safetensors
from tests.models.tiny import TinyLlama

T = gg.Dim("T", min=1, max=8)
TOKENS = [1, 40, 77, 5, 200, 13, 99]


def simulated(*speeds, **options):
    return [SimulatedDevice(name, speed=speed, **options) for name, speed in zip("abc", speeds, strict=False)]


def normal(seed, *shape):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)


def weight_bytes(plan, device):
    """The bytes of the constants that a device's steps read."""
    read = {x.base for step in plan.steps if step.device is device for x in step.inputs}
    return sum({x.source: x.max_bytes for x in read if x.op == "constant"}.values())


def shares(plan, devices, total):
    return [weight_bytes(plan, device) / total for device in devices]


def split(outputs, devices, **options):
    plan = gg.compile(outputs, devices=devices, balance="tensor", precision="exact", **options)
    check_schedule(plan)
    return plan


class Mlp:
    def __init__(self, width=128, hidden=512, dtype="float32", layers=2):
        pairs = [(normal(n, hidden, width), normal(n, width, hidden)) for n in range(layers)]
        self.weights = [[gg.constant(w, dtype) for w in pair] for pair in pairs]
        self.bytes = sum(w.max_bytes for pair in self.weights for w in pair)
        self.biases = normal(0, hidden), normal(1, width)
        self.output = y = gg.input("x", (T, width))
        for up, down in self.weights:
            self.output = y = y + gg.linear(gg.tanh(gg.linear(y, up, self.biases[0])), down, self.biases[1])

    def check(self, plan):
        for rows in (8, 1, 3):
            x = y = normal(rows, rows, int(self.output.shape[1])) * 8
            for up, down in self.weights:
                y = y + np.tanh(y @ up.numpy().T + self.biases[0]) @ down.numpy().T + self.biases[1]
            assert error(plan(x=x), y.astype(np.float32)) < 1e-10


@pytest.mark.parametrize("dtype", ["float32", "float16", "q8_0", "q4_0"])
def test_each_of_two_devices_holds_half_of_an_mlp(dtype):
    mlp, devices = Mlp(dtype=dtype), simulated(4, 4)
    plan = split(mlp.output, devices)
    mlp.check(plan)
    assert shares(plan, devices, mlp.bytes) == pytest.approx([0.5, 0.5], abs=0.03)
    assert all(device.peak_memory <= plan.memory[device.name] < mlp.bytes / 2 + 40_000 for device in devices)


def test_only_partial_sums_cross_between_the_devices():
    plan = split(Mlp().output, simulated(4, 4))
    crossing = [copy for each in plan.splits for copy in each.copies if {copy.source, copy.target} == {"a", "b"}]
    assert 3 <= len(crossing) <= 4 and {copy.bytes for copy in crossing} == {8 * 128 * 4}


@pytest.mark.parametrize(
    ("speeds", "sizes"),
    [
        ((6, 2), {}),
        ((4, 4), {"width": 97, "hidden": 333}),
        ((4, 4, 4), {"width": 101, "hidden": 499}),
        ((5, 3, 2), {"hidden": 1056, "dtype": "q4_0"}),
    ],
)
def test_shares_follow_the_speeds_whether_or_not_the_sizes_divide(speeds, sizes):
    mlp, devices = Mlp(**sizes), simulated(*speeds)
    plan = split(mlp.output, devices)
    mlp.check(plan)
    assert shares(plan, devices, mlp.bytes) == pytest.approx(np.divide(speeds, sum(speeds)), abs=0.04)


def test_a_device_with_little_memory_gets_a_smaller_share():
    mlp = Mlp()
    devices = [SimulatedDevice("small", memory=mlp.bytes // 4), SimulatedDevice("large")]
    plan = split(mlp.output, devices)
    mlp.check(plan)
    assert 0.15 < shares(plan, devices, mlp.bytes)[0] < 0.25


def test_a_weight_that_fits_on_no_device_fits_on_two():
    w, x = normal(0, 1024, 128), normal(1, 8, 128)
    y, devices = gg.linear(gg.input("x", (8, 128)), w), simulated(4, 4, memory=w.nbytes * 3 // 4)
    with pytest.raises(gg.OutOfMemoryError):
        gg.compile(y, devices=devices)
    assert error(split(y, devices)(x=x), x @ w.T) < 1e-10


def test_a_piece_that_its_device_refuses_goes_to_another():
    mlp, devices = Mlp(), [SimulatedDevice("a"), SimulatedDevice("b", ops=["linear"])]
    plan = split(mlp.output, devices)
    mlp.check(plan)
    assert shares(plan, devices, mlp.bytes) == pytest.approx([0.5, 0.5], abs=0.03)


def test_the_cpu_takes_a_share_too():
    mlp, devices = Mlp(dtype="q8_0", layers=1), [SimulatedDevice("a", speed=1), gg.device("cpu")]
    plan = split(mlp.output, devices)
    mlp.check(plan)
    assert shares(plan, devices, mlp.bytes) == pytest.approx([0.5, 0.5], abs=0.03)


def test_a_second_plan_shares_the_parts_of_the_weights():
    mlp, devices = Mlp(), simulated(4, 4)
    first = split(mlp.output, devices)
    free = devices[0].free_memory
    second = split(mlp.output * 2, devices)
    assert free - devices[0].free_memory < mlp.bytes / 10
    x = normal(0, 2, 128)
    assert error(second(x=x), 2 * first(x=x)) < 1e-12


def test_a_pinned_product_and_a_small_one_stay_whole():
    x, devices = gg.input("x", (4, 128)), simulated(4, 4)
    with gg.on("b"):
        y = gg.linear(x, normal(0, 512, 128))
    plan = split(gg.linear(y[:, :16], normal(1, 8, 16)), devices)
    assert [node.shape for step in plan.steps for node in step.nodes] == [(4, 512), (4, 8)]
    assert plan.steps[0].device.name == "b"


def test_a_lookup_in_a_split_table_takes_negative_indices_and_refuses_those_outside():
    table, devices = normal(0, 301, 64), simulated(4, 4)
    plan = split(gg.take(gg.constant(table), gg.input("ids", (T,), "int32"), axis=0), devices)
    ids = np.array([0, 149, 150, 151, 300, -1, -301], np.int32)
    np.testing.assert_array_equal(plan(ids=ids), table[ids])
    assert shares(plan, devices, table.nbytes) == pytest.approx([0.5, 0.5], abs=0.03)
    with pytest.raises(gg.BoundsError, match="301"):
        plan(ids=np.array([301], np.int32))


def test_a_jitted_function_is_split():
    up, down, x = normal(0, 512, 128), normal(1, 128, 512), normal(2, 4, 128)
    constants, devices = (gg.constant(up), gg.constant(down)), simulated(4, 4)
    function = gg.jit(
        lambda x: gg.tanh(x @ constants[0].T) @ constants[1].T, devices=devices, balance="tensor", precision="exact"
    )
    assert error(function(x), np.tanh(x @ up.T) @ down.T) < 1e-10
    assert shares(function.plan(x), devices, up.nbytes + down.nbytes) == [0.5, 0.5]


@pytest.mark.parametrize("balance", ["banana", "Tensor", 2, None, np.array(["tensor"])])
def test_any_other_balance_is_an_error(balance):
    y = gg.input("x", (2,)) + 1
    calls = [(gg.compile, y), (gg.schedule, y), (gg.jit, abs), (ggjit.models.load, "missing.gguf")]
    for function, argument in calls:
        with pytest.raises(gg.ArgumentError, match="balance must be True, False or 'tensor', not"):
            function(argument, balance=balance)


class Attention:
    """Eight query heads over a cache of fewer key heads."""

    def __init__(self, key_heads=4):
        x, positions = gg.input("x", (T, 256)), gg.input("positions", (T,), "int32")

        def heads(seed, count):
            return gg.permute_dims(gg.linear(x, normal(seed, count * 64, 256)).reshape((T, count, 64)), (1, 0, 2))

        self.keys, self.values = (gg.state((key_heads, 16, 64)) for _ in range(2))
        keys = gg.set_rows(self.keys, positions, gg.rope(heads(1, key_heads), positions))
        values = gg.set_rows(self.values, positions, heads(2, key_heads))
        attended = gg.attention(gg.rope(heads(0, 8), positions), keys, values, positions=positions)
        self.output = gg.linear(gg.permute_dims(attended, (1, 0, 2)).reshape((T, 512)), normal(3, 256, 512))


def tokens_at(start, stop):
    return {"x": normal(start, stop - start, 256) * 16, "positions": np.arange(start, stop, dtype=np.int32)}


class Twins:
    """One attention to split, and another that runs whole on `reference`."""

    def __init__(self, key_heads=4):
        self.ours, self.theirs = Attention(key_heads), Attention(key_heads)
        self.reference = gg.compile(self.theirs.output, devices="reference")

    def check(self, plan, start, stop):
        assert error(plan(**tokens_at(start, stop)), self.reference(**tokens_at(start, stop))) < 1e-10
        assert error(self.ours.keys.numpy(), self.theirs.keys.numpy()) < 1e-10
        assert error(self.ours.values.numpy(), self.theirs.values.numpy()) < 1e-10


def key_heads_by_device(plan):
    nodes = [(step.device.name, node) for step in plan.steps for node in step.nodes if node.op == "attention"]
    return [node.inputs[1].shape[0] for _, node in sorted(nodes, key=lambda pair: pair[0])]


@pytest.mark.parametrize(
    ("speeds", "key_heads", "expected"),
    [((4, 4), 4, [2, 2]), ((6, 2), 4, [3, 1]), ((4, 2, 2), 4, [2, 1, 1]), ((4, 4, 4), 2, [1, 1]), ((4, 4), 1, [1])],
)
def test_attention_is_split_by_key_heads_and_the_cache_never_crosses(speeds, key_heads, expected):
    twins = Twins(key_heads)
    plan = split(twins.ours.output, simulated(*speeds))
    assert key_heads_by_device(plan) == expected
    assert not [copy for each in plan.splits for copy in each.copies if copy.tensor.home.op == "state"]
    for start, stop in [(0, 5), (5, 6), (6, 14)]:
        twins.check(plan, start, stop)


def test_a_split_cache_can_be_set_and_reset():
    twins = Twins()
    for each in (twins.ours, twins.theirs):
        each.keys.set(normal(0, 4, 16, 64))
    plan = split(twins.ours.output, simulated(6, 2))
    for each in (twins.ours, twins.theirs):
        each.values.set(normal(1, 4, 16, 64))
    twins.check(plan, 7, 9)
    for each in (twins.ours, twins.theirs):
        each.values.reset()
    assert not twins.ours.values.numpy().any()
    twins.check(plan, 9, 10)


@pytest.mark.parametrize("second", ["alike", "one of them", "reference", "others"])
def test_a_second_plan_goes_on_from_a_split_cache(second):
    twins, devices = Twins(), simulated(4, 4)
    first = split(twins.ours.output, devices)
    twins.check(first, 0, 4)
    chosen = {"alike": devices, "one of them": devices[1:], "reference": ["reference"], "others": simulated(6, 2)}
    plan = split(twins.ours.output, chosen[second])
    twins.check(plan, 4, 7)
    twins.check(first, 7, 8)
    if second == "alike":
        assert not [copy for each in plan.splits for copy in each.copies if copy.tensor.home.op == "state"]


def test_a_cache_that_an_unsplit_plan_holds_stays_whole():
    twins, devices = Twins(), simulated(4, 4)
    twins.check(gg.compile(twins.ours.output, devices=devices[0]), 0, 4)
    plan = split(twins.ours.output, devices)
    assert key_heads_by_device(plan) == [4]
    twins.check(plan, 4, 6)


def test_weights_in_a_state_that_is_assigned_stay_whole():
    w, x, state = normal(0, 256, 128), normal(1, 4, 128), gg.state((256, 128))
    state.set(w)
    y = gg.linear(gg.linear(gg.input("x", x.shape), state), down := normal(2, 128, 256))
    plan = split(y, simulated(4, 4), updates=gg.assign(state, state * 2))
    for scale in (1, 2):
        assert error(plan(x=x), scale * x @ w.T @ down.T) < 1e-10
    np.testing.assert_array_equal(state.numpy(), 4 * w)


def test_submitted_calls_fill_a_split_cache_in_order():
    twins = Twins()
    plan = split(twins.ours.output, simulated(4, 4))
    futures = [plan.submit(tokens_at(start, start + 3)) for start in range(0, 12, 3)]
    for start, future in zip(range(0, 12, 3), futures, strict=True):
        assert error(future.result(), twins.reference(**tokens_at(start, start + 3))) < 1e-10


def test_a_dry_run_splits_placeholders_and_leaves_states_alone():
    up, down = gg.placeholder((65536, 8192), "q4_k"), gg.placeholder((8192, 65536), "q4_k")
    y, devices = gg.linear(gg.silu(gg.linear(gg.input("x", (64, 8192)), up)), down), simulated(4, 4)
    schedule = gg.schedule(y, devices=devices, balance="tensor")
    check_schedule(schedule)
    assert shares(schedule, devices, up.max_bytes + down.max_bytes) == [0.5, 0.5]
    assert schedule.makespan < 0.55 * gg.schedule(y, devices=devices[:1]).makespan
    part = next(x.base for x in schedule.steps[0].inputs if x.base.op == "constant")
    with pytest.raises(gg.GraphError, match="a placeholder has no values"):
        part.numpy()

    attention = Attention()
    assert key_heads_by_device(gg.schedule(attention.output, devices=devices, balance="tensor")) == [2, 2]
    assert attention.keys.storage is None and devices[0].peak_memory == 0


def save_llama(folder, form, **changes):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 2}
    return TinyLlama(**sizes, **changes).save(folder, form)


def save_gpt2(folder):
    layer = {"attn.c_attn": (128, 384), "attn.c_proj": (128, 128), "mlp.c_fc": (128, 512), "mlp.c_proj": (512, 128)}
    shapes = {f"h.0.{name}": shape for name, shape in (layer | {"ln_1": (128,), "ln_2": (128,)}).items()}
    weights = {"wte.weight": normal(0, 271, 128), "wpe.weight": normal(0, 32, 128)}
    for seed, (name, shape) in enumerate((shapes | {"ln_f": (128,)}).items()):
        weights[f"{name}.weight"] = normal(seed, *shape) + (len(shape) == 1)
        weights[f"{name}.bias"] = normal(seed + 100, shape[-1])
    write_safetensors(folder / "model.safetensors", weights)
    config = {"model_type": "gpt2", "n_embd": 128, "n_layer": 1, "n_head": 4, "n_positions": 32}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("save", "quantize"),
    [
        (lambda folder: save_llama(folder, "gguf"), None),
        (lambda folder: save_llama(folder, "safetensors", tie_word_embeddings=True), "q4_0"),
        (save_gpt2, None),
        (save_gpt2, "q8_0"),
    ],
    ids=["llama", "tied llama q4_0", "gpt2", "gpt2 q8_0"],
)
def test_a_split_model_gives_the_same_logits_with_half_the_weights_on_each_device(save, quantize, tmp_path):
    path, devices, one = save(tmp_path), simulated(4, 4), SimulatedDevice("one")
    whole = ggjit.models.load(path, context=32, quantize=quantize, devices=[one])
    model = ggjit.models.load(path, context=32, quantize=quantize, devices=devices, balance="tensor")
    check_schedule(model.plan)
    for tokens in (TOKENS[:5], TOKENS[5:6], TOKENS[6:]):
        assert error(model.logits(tokens, all=True), whole.logits(tokens, all=True)) < 1e-6
    assert shares(model.plan, devices, weight_bytes(whole.plan, one)) == pytest.approx([0.5, 0.5], abs=0.07)
    assert len(key_heads_by_device(model.plan)) == 2 * len(key_heads_by_device(whole.plan))


@pytest.mark.parametrize("dtype", ["float32", "q8_0"])
@pytest.mark.parametrize("index", [np.s_[64:128], np.s_[:, 64:128], np.s_[::8], np.s_[200:100:-2, 32:96], np.s_[7:8]])
def test_a_slice_of_a_constant_uploads_only_that_slice(index, dtype):
    w, device = gg.constant(normal(0, 512, 512), dtype), SimulatedDevice("gpu")
    part = w.numpy()[index]
    x = normal(1, 2, part.shape[1])
    plan = gg.compile(gg.linear(gg.input("x", x.shape), w[index]), devices=[device])
    assert error(plan(x=x), x @ part.T) < 1e-10
    assert weight_bytes(plan, device) == w.dtype.nbytes(part.size)
    assert device.peak_memory < w.dtype.nbytes(part.size) + 10_000


def test_slices_that_overlap_share_one_copy_of_the_whole():
    w, x, device = gg.constant(normal(0, 64, 64)), normal(1, 63, 64), SimulatedDevice("gpu")
    plan = gg.compile(gg.input("x", x.shape) * w[1:] + w[:-1], devices=[device])
    assert error(plan(x=x), x * w.numpy()[1:] + w.numpy()[:-1]) < 1e-12
    assert weight_bytes(plan, device) == w.max_bytes


def test_a_slice_that_is_read_in_place_still_notices_a_change_to_its_file(tmp_path):
    write_safetensors(path := tmp_path / "w.safetensors", {"w": (w := normal(0, 512, 128))})
    with gg.on("reference"):
        y = gg.linear(gg.input("x", (2, 128)), gg.load_weights(path)["w"][100:200])
    plan, x = gg.compile(y, devices=["reference", SimulatedDevice("gpu")]), normal(1, 2, 128)
    assert error(plan(x=x), x @ w[100:200].T) < 1e-10
    with path.open("ab") as file:
        file.write(b" ")
    with pytest.raises(gg.FormatError, match="has changed"):
        plan(x=x)
