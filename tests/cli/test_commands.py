"""The smaller commands print what they promise."""

import re
from types import SimpleNamespace

import pytest

import ggjit as gg


def test_version_is_the_packages(ggjit):
    assert ggjit("--version") == (0, f"ggjit {gg.__version__}\n", "")


def test_help_lists_every_command_with_a_whole_sentence(ggjit):
    listed = dict(re.findall(r"^  (\w+) +(.*)", ggjit("--help").out.partition("Commands:")[2], re.M))
    assert list(listed) == ["demo", "run", "chat", "bench", "devices", "explain", "draw", "check"]
    assert [summary for summary in listed.values() if summary.endswith("...")] == []
    assert ggjit("run", "-h") == ggjit("run", "--help")


def test_devices_has_a_row_for_each(ggjit):
    status, out, _ = ggjit("devices")
    assert status == 0
    assert [row.split()[0] for row in out.splitlines()] == ["name", *(device.name for device in gg.devices())]


def test_device_names_and_problems_stay_text(ggjit, monkeypatch):
    device = SimpleNamespace(name="[red]a[/b]", type="gpu", memory=3 << 29, description="\x1b[2J:smile:\\")
    monkeypatch.setattr(gg, "devices", lambda: [device])
    monkeypatch.setattr("ggjit.cli.devices.problems", lambda: {"plug": "no\x07\ndriver"})
    _, out, err = ggjit("devices")
    assert out.splitlines()[1].split() == ["[red]a[/b]", "gpu", "1.5", "GiB", "\\x1b[2J:smile:\\"]
    assert err == "plug did not load: no\\x07\\ndriver\n"


@pytest.mark.full
def test_bench_reports_prompt_and_decode_speed(ggjit, model_path):
    status, out, _ = ggjit("bench", model_path, "--prompt-tokens", 600, "--decode-tokens", 4, "--repeats", 2)
    assert status == 0
    assert re.findall(r"^(\w+) +(\d+) +[\d,.]+ +[\d,.]+ to [\d,.]+", out, re.M) == [("prompt", "600"), ("decode", "4")]
