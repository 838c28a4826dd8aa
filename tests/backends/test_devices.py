import os
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import ggjit as gg
from ggjit import cgroups
from ggjit.backends.cpu import machine
from ggjit.testing import SimulatedDevice


def test_devices_are_found_by_index_name_and_type():
    names = [device.name for device in gg.devices()]
    assert names.index("cpu") < names.index("reference") == len(names) - 1
    assert gg.device(names.index("cpu")) is gg.device("cpu") is gg.device(type="cpu")
    assert gg.device(-1).name == "reference"


@pytest.mark.parametrize("arguments", [{"name_or_index": "tpu"}, {"name_or_index": 99}, {"type": "quantum"}])
def test_a_missing_device_is_an_error_that_lists_the_others(arguments):
    with pytest.raises(gg.DeviceError, match=r"the devices are .*cpu"):
        gg.device(**arguments)


def test_a_node_that_cpu_lacks_runs_on_reference_with_one_warning_that_says_why():
    x = gg.input("x", (1, 1, 4), "float64")
    attended = gg.attention(x, x, x)  # one key, so the result is its value
    y = gg.exp(attended.astype("float32"))
    assert "float64" in gg.device("cpu").supports_op(attended).reason
    with pytest.warns(gg.GgjitWarning, match="float64") as caught:
        plan = gg.compile((attended, y))
    assert len(caught) == 1
    assert plan(x=[[[1 + 2**-40, 0, 0, 0]]])[0].tolist() == [[[1 + 2**-40, 0, 0, 0]]]
    assert plan.steps[0].device.name == "reference"
    for options in ({"strict": True}, {"devices": ["cpu"]}):
        with pytest.raises(gg.DeviceError, match="float64"):
            gg.compile(y, **options)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, np.inf),
        ({"sys/fs/cgroup/cpu.max": "max 100000\n"}, np.inf),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "150000 100000\n"}, 1.5),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, np.inf),
    ],
)
def test_the_cgroup_quota_is_read_in_both_versions(tmp_path, files, quota):
    write(tmp_path, files)
    assert cgroups.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("own", "files", "limit"),
    [
        ("0::/", {"memory.max": "max\n"}, sys.maxsize),
        ("0::/job/step", {"job/memory.max": "4096\n", "job/step/memory.max": "8192\n"}, 4096),
        ("5:cpu,cpuacct:/\n4:memory:/job:1\n0::/", {"memory/job:1/memory.limit_in_bytes": "4096\n"}, 4096),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": "4096\n"}, 4096),
    ],
)
def test_the_memory_limit_is_the_least_of_the_own_cgroup_and_those_above(tmp_path, own, files, limit):
    write(tmp_path, {"proc/self/cgroup": own + "\n"})
    write(tmp_path / "sys/fs/cgroup", files)
    assert cgroups.memory_limit(tmp_path) == limit


def test_hardware_threads_of_one_core_count_once_and_only_if_allowed(tmp_path, monkeypatch):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    write(tmp_path, {siblings.format(cpu): f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 4, 5, 6}, raising=False)
    assert machine.physical_cores(tmp_path) == 3


@pytest.mark.parametrize(("allowed", "cores"), [(range(16), 8), (range(3), 3), (None, 8)])
def test_off_linux_hardware_threads_are_not_counted_as_cores(monkeypatch, allowed, cores):
    process = SimpleNamespace(cpu_affinity=lambda: list(allowed)) if allowed else SimpleNamespace()  # macOS has none
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 16 if logical else 8)
    monkeypatch.setattr(psutil, "Process", lambda: process)
    assert machine.physical_cores() == cores


def test_with_no_control_group_the_memory_is_the_machines(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.setattr(cgroups, "memory_limit", lambda: sys.maxsize)
    assert 1 << 28 < cgroups.total_memory() < 1 << 46


def test_the_thread_count_comes_from_the_call_then_the_setting(monkeypatch):
    monkeypatch.setenv("GGJIT_THREADS", "5")
    assert (machine.thread_count(3), machine.thread_count(None)) == (3, 5)
    monkeypatch.setenv("GGJIT_THREADS", "many")
    for threads in (None, 0, 1.5):
        with pytest.raises(gg.ArgumentError, match="integer"):
            gg.compile(gg.input("x", (3,)) + 1, threads=threads)


def test_backends_of_one_kind_share_a_guid():
    first, second, other = (gg.device(name).init_backend() for name in ("cpu", "cpu", "reference"))
    assert first.guid == second.guid != other.guid
    assert SimulatedDevice("a").init_backend().guid == SimulatedDevice("b").init_backend().guid != other.guid
    assert [str(each.guid)[:8] for each in (first, other)] == ["ba950eaf", "0811219f"]  # as released
    assert (first.name, other.name) == ("cpu", "reference")
