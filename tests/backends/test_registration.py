"""Backends from user code and from installed plug-ins."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import ggjit as gg
from ggjit.backends.reference import ReferenceDevice

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def named(name):
    return type("Mine", (ReferenceDevice,), {"name": name})()


def test_a_backend_is_asked_once_and_its_handle_removes_it():
    with gg.register_backend("mine", lambda: [named("mine:0")]) as backend:
        assert backend.devices() == [gg.device("mine:0")] and not backend.reason
        with pytest.raises(gg.ArgumentError, match="already a backend named 'mine'"):
            gg.register_backend("mine", list)
    assert "mine:0" not in [device.name for device in gg.devices()]


def test_a_device_that_is_not_automatic_is_listed_but_used_only_when_named():
    shy = named("shy:0")
    shy.automatic, shy.type, shy.speed = False, "quantum", 5
    y = gg.tanh(gg.input("x", (1 << 16,)))
    with gg.register_backend("shy", lambda: [shy]):
        assert shy in gg.devices()
        assert gg.compile(y).steps[0].device.name == "cpu"
        assert gg.compile(y, devices=["shy:0", "cpu"]).steps[0].device is shy
        with pytest.raises(gg.DeviceError, match=r"shy:0 \(only when named\)"):
            gg.device(type="quantum")


def test_options_after_the_name_of_a_device_that_has_none_are_an_error():
    with pytest.raises(gg.ArgumentError, match="cpu takes no options, but got memory"):
        gg.device("cpu,memory=1GiB")


def no_driver():
    raise gg.DeviceError("no driver")


@pytest.mark.parametrize(
    ("list_devices", "reason"),
    [
        (no_driver, "DeviceError: no driver"),
        (lambda: None, "not iterable"),
        (lambda: ["npu:0"], "not a Device"),
        (lambda: [type("Bare", (gg.Device,), {"supports_op": None, "init_backend": None})()], "has no name"),
        (lambda: [named("cpu")], "already named 'cpu'"),
    ],
)
def test_a_backend_that_fails_has_no_devices_and_a_recorded_reason(list_devices, reason):
    before = gg.devices()
    with gg.register_backend("npu", list_devices):
        assert gg.devices() == before
        with pytest.raises(gg.DeviceError, match=f"npu did not load .*{reason}"):
            gg.device("npu:0")


BROKEN = {
    "halfway": (
        "import ggjit as gg\nGGJIT_INTERFACE = 1\ndef register():\n"
        "    gg.register_kernel('tanh', lambda x, out: None)\n    raise OSError('no licence')"
    ),
    "future": "GGJIT_INTERFACE = 2\ndef register(): print('started')",
    "quitter": "raise SystemExit('needs a GPU')",
    "unfinished": "import no_such_library",
}


def wheel(folder, name, entry_points, modules):
    files = {f"{module}.py": source for module, source in modules.items()}
    lines = "".join(f"{entry} = {module}\n" for entry, module in entry_points.items())
    info = f"{name}-1.0.dist-info"
    files[f"{info}/entry_points.txt"] = f"[ggjit.plugins]\n{lines}"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = ""
    with zipfile.ZipFile(path := folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
    return path


def install(target, *requirements):
    """Returns an environment in which they are installed."""
    options = "--no-deps", "--no-compile", "--disable-pip-version-check", "--target", target
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *requirements], check=True)
    return {"PYTHONPATH": f"{target}{os.pathsep}{os.environ['PYTHONPATH']}"}


@pytest.fixture(scope="module")
def with_plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    modules = {"ggjit_toy": (EXAMPLE / "ggjit_toy.py").read_text()}
    good = wheel(folder, "ggjit_toy", project["entry-points"]["ggjit.plugins"], modules)
    return install(folder / "site", "--no-index", good, wheel(folder, "broken", {n: n for n in BROKEN}, BROKEN))


def command(environment, *arguments):
    arguments = [sys.executable, "-m", "ggjit", *arguments]
    return subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def test_devices_lists_a_plugins_device_and_says_once_why_each_broken_one_failed(with_plugins):
    done = command(with_plugins, "devices")
    assert done.returncode == 0 and "toy:0" in done.stdout and "started" not in done.stdout
    assert [line for line in done.stderr.splitlines() if line.startswith("plug-in")] == [
        "plug-in future did not load: its GGJIT_INTERFACE is 2, and this ggjit has interface 1",
        "plug-in halfway did not load: OSError: no licence",
        "plug-in quitter did not load: SystemExit: needs a GPU",
        "plug-in unfinished did not load: ModuleNotFoundError: No module named 'no_such_library'",
    ]


def test_a_plugin_computes_beside_broken_ones_which_leave_nothing_registered(with_plugins, run_python):
    script = """
    import warnings
    with warnings.catch_warnings(record=True) as caught:
        print(len(gg.devices()) > 2, len(caught))
    x = gg.input("x", (2,))
    print([kernel.device.name for kernel in gg.find_kernels(gg.tanh(x))])
    print(gg.compile(x * x + x, devices=["toy:0"])(x=[2, 3]))
    print(gg.device("toy:0").supports_op(gg.exp(x)).reason, bool(gg.testing.check_device("toy:0", ops=["add"])))
    """
    assert run_python(script, **with_plugins).splitlines() == [
        "True 4",
        "['cpu', 'toy:0']",
        "[ 6. 12.]",
        "no kernel is registered for exp True",
    ]


@pytest.mark.full
def test_the_example_plugin_builds_installs_and_passes_the_check(tmp_path):
    done = command(install(tmp_path, EXAMPLE), "check", "--device", "toy:0")
    assert done.returncode == 0 and done.stdout.startswith("toy:0: ok"), done.stdout + done.stderr
