"""The command on saved graphs."""

import pytest

import ggjit as gg


@pytest.mark.parametrize("name", ["loop.ggjit", "loop.safetensors"])
def test_explain_and_draw_open_a_saved_graph(ggjit, tmp_path, name):
    xs = gg.input("xs", (gg.Dim("T", max=5), 3))
    gg.save(gg.scan(lambda total, x: (total + gg.exp(x), None), gg.zeros(3), xs)[0], tmp_path / name)
    explained = ggjit("explain", tmp_path / name, "--device", "reference")
    assert explained.status == 0 and "scan" in explained.out
    assert ggjit("draw", tmp_path / name, "--device", "reference", "-o", tmp_path / "loop.dot").status == 0
    assert "scan 1: body" in (tmp_path / "loop.dot").read_text()


def test_dim_chooses_the_sizes_of_the_call(ggjit, tmp_path):
    gg.save(gg.exp(gg.input("x", (gg.Dim("T", max=5),))), path := tmp_path / "exp.ggjit")
    for option in ("--profile", "--dry-run"):
        assert "T = 2" in ggjit("explain", path, "--device", "reference", "--dim", "T=2", option).out
    assert "outside its bounds" in ggjit("explain", path, "--device", "reference", "--dim", "T=6").err


def test_a_damaged_file_gets_one_line(ggjit, tmp_path):
    gg.save(gg.constant([1.0, 2.0]), path := tmp_path / "cut.ggjit")
    path.write_bytes(path.read_bytes()[:-1])
    status, _, err = ggjit("explain", path)
    assert status == 1 and "cut off" in err and "Traceback" not in err
