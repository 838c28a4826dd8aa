"""What is made of the adapters that other machines report. These need no driver."""

import pytest

import ggjit as gg
from ggjit.backends import webgpu
from ggjit.backends.webgpu.adapters import Adapter, ranked
from ggjit.backends.webgpu.connection import Connection
from ggjit.backends.webgpu.device import WebGpuDevice

LIMITS = {
    "max-buffer-size": 1 << 52,
    "max-compute-invocations-per-workgroup": 1024,
    "max-compute-workgroup-storage-size": 32768,
    "max-storage-buffer-binding-size": 2**31 - 1,
    "max-storage-buffers-per-shader-stage": 31,
}


def adapter(title, api, kind, vendor, limits=LIMITS, model=0):
    info = {
        "device": title,
        "backend_type": api,
        "adapter_type": kind,
        "vendor_id": vendor,
        "device_id": model or len(title),
    }
    features = {"shader-f16", "subgroup", "mappable-primary-buffers"}
    return Adapter({"info": info, "limits": limits, "features": features})


def device_for(adapter):
    return WebGpuDevice(Connection("webgpu:0", adapter), adapter.features, adapter.budget)


APPLE = adapter("Apple M2", "Metal", "IntegratedGPU", 0)
CARD = adapter("GeForce", "Vulkan", "DiscreteGPU", 0x10DE)
INTEL = adapter("Iris", "Vulkan", "IntegratedGPU", 0x8086)
SOFTWARE = adapter("llvmpipe", "Vulkan", "CPU", 0x10005)
WARP = adapter("Microsoft Basic Render Driver", "D3D12", "IntegratedGPU", 0x1414, model=0x8C)


def test_each_gpu_is_listed_once_and_the_best_is_first():
    duplicate = adapter("GeForce", "Vulkan", "DiscreteGPU", 0x10DE)
    others = [adapter("GeForce", api, "DiscreteGPU", 0x10DE) for api in ("D3D12", "OpenGL")]
    weak = adapter("Old", "Vulkan", "DiscreteGPU", 1, LIMITS | {"max-compute-invocations-per-workgroup": 128})
    assert ranked([WARP, SOFTWARE, *others, INTEL, CARD, weak, duplicate]) == [CARD, duplicate, INTEL, SOFTWARE, WARP]


@pytest.mark.parametrize(
    ("adapter", "family", "subgroup", "int8_dot", "memory"),
    [
        (APPLE, "apple", 32, False, "mappable"),
        (CARD, "nvidia", 32, True, "local"),
        (INTEL, "intel", 8, True, "mappable"),
        (SOFTWARE, "software", 4, True, "mappable"),
        (WARP, "software", 4, True, "mappable"),
    ],
)
def test_an_adapter_decides_the_kernels_and_the_memory(adapter, family, subgroup, int8_dot, memory):
    device = device_for(adapter)
    target = device.kernel_target
    assert (target.family, target.subgroup, target.int8_dot) == (family, subgroup, int8_dot)
    assert (device.buffer_type.kind, device.automatic) == (memory, False)
    assert device.buffer_type.max_size < 2**32 and adapter.title in device.description


@pytest.mark.parametrize(("text", "size"), [("2GiB", 2 << 30), ("1.5 mb", 1_500_000), ("64k", 64_000), ("4096", 4096)])
def test_the_same_options_give_one_device_with_a_budget_of_its_own(text, size):
    card = device_for(CARD)
    small = card.configured_with_options({"memory": text})
    assert small is card.configured_with_options({"memory": text})
    assert (small.name, small.memory, small.free_memory, card.memory) == ("webgpu:0", size, size, 4 << 30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "lots"}, "not a size such as"),
        ({"memory": "-1GiB"}, "not a size such as"),
        ({"memory": ""}, "not a size such as"),
        ({"memry": "1GiB"}, "no option 'memry'; it has memory and features"),
        ({"features": "f16+mappable"}, r"no feature 'mappable'; give 'none', or some of f16\+subgroups\+int8_dot"),
    ],
)
def test_a_bad_option_is_a_clear_error(options, message):
    with pytest.raises(gg.ArgumentError, match=message):
        device_for(CARD).configured_with_options(options)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: gg.input("x", (3,), "float64") + 1, "no float64"),
        (lambda: gg.input("x", (3,), "int64") // 2, "no floor_divide of int64"),
        (lambda: gg.argsort(gg.input("x", (3,))), "no webgpu kernel is registered for argsort"),
        (lambda: gg.fwht(gg.input("x", (1 << 14,))), "a row of at most 8192"),
        (lambda: gg.input("x", (1 << 31,), "bool") & True, "too large for 32-bit indices"),
    ],
)
def test_a_refusal_has_its_reason(build, reason):
    verdict = device_for(CARD).supports_op(build())
    assert not verdict and reason in verdict.reason


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("import os; os.abort()", "ended with status"), ("raise OSError('no libvulkan')", "OSError: no libvulkan")],
)
def test_a_driver_that_ends_the_search_for_adapters_is_only_a_reason(run_python, tmp_path, fault, reason):
    (tmp_path / "wgpu.py").write_text(fault)
    script = f"""
    import sys, wgpu
    sys.path.insert(0, {str(tmp_path)!r})
    print(gg.devices()[0].name)
    try:
        gg.device("cpuu")
    except gg.DeviceError as error:
        print(error)
    """
    first, message = run_python(script).splitlines()
    assert first == "cpu" and "webgpu did not load" in message and reason in message


def test_listing_and_using_adapters_is_safe_beside_pygraphviz(run_python):
    """With Mesa's Vulkan drivers and no display, the second libxcb in its wheel made their search crash."""
    script = """
    import pygraphviz
    names = ["cpu", *(device.name for device in gg.devices() if device.name.startswith("webgpu"))]
    print({gg.compile(gg.input("x", ()) + 1, devices=[name])(x=1).item() for name in names})
    """
    assert run_python(script) == "{2.0}\n"


def test_without_wgpu_the_error_names_the_install_command(monkeypatch):
    monkeypatch.setattr(webgpu.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(gg.DeviceError, match='it needs wgpu: pip install "wgpu'):
        gg.device("webgpu:0")
