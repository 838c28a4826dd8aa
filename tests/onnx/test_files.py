"""Models on disk, with their weights inside or beside them."""

import numpy as np
import onnx
import pytest

import ggjit as gg
from tests.onnx.writing import model
from tests.platforms import needs_links

WEIGHTS = np.array([1, 2, 3], np.float32)


def save(path, location="weights", **entries):
    proto = model("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    weight = proto.graph.initializer.add(name="w", data_type=1, dims=[3], data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def weights_of(path):
    return gg.compile(gg.load_onnx(path), devices=["reference"])(x=np.zeros(3))["y"].tolist()


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_external_data_is_read_where_it_lies(tmp_path, offset):
    path = save(tmp_path / "é ß" / "model", "data/weights", offset=offset, length=12)
    (path.parent / "data").mkdir()
    (path.parent / "data/weights").write_bytes(bytes(offset) + WEIGHTS.tobytes())
    assert weights_of(path) == weights_of(str(path)) == [1, 2, 3]


@needs_links
def test_the_links_of_the_hubs_cache_are_followed(tmp_path):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/c"
    save(blobs / "1")
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs/ab").mkdir(parents=True)
    WEIGHTS.tofile(tmp_path / "blobs/ab/3")
    (blobs / "2").symlink_to("../../blobs/ab/3")
    (snapshot / "model.onnx").symlink_to("../../blobs/1")
    (snapshot / "weights").symlink_to("../../blobs/2")
    assert weights_of(snapshot / "model.onnx") == [1, 2, 3]


THROUGH_LINKS = [pytest.param(location, marks=needs_links) for location in ("link", "up/other")]


@pytest.mark.parametrize("location", ["../other", "{}/other", "..\\other", *THROUGH_LINKS])
def test_external_data_may_not_lie_outside_the_folder(tmp_path, location):
    path = save(tmp_path / "model" / "model.onnx", location.format(tmp_path))
    WEIGHTS.tofile(tmp_path / "other")
    if location in ("link", "up/other"):
        (path.parent / "link").symlink_to(tmp_path / "other")
        (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(gg.FormatError, match="outside the model's folder"):
        gg.load_onnx(path)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "absent"}, "is missing"),
        ({"location": ""}, "is missing"),
        ({"location": "x" * 5000}, "is missing"),
        ({"offset": 4}, "cut off"),
        ({"offset": -4}, "outside a file"),
        ({"offset": "four"}, "malformed"),
        ({"length": 8}, "has 8 bytes"),
    ],
)
def test_external_data_that_does_not_fit_is_refused(tmp_path, entries, words):
    WEIGHTS.tofile(tmp_path / "weights")
    with pytest.raises(gg.FormatError, match=words):
        gg.load_onnx(save(tmp_path / "model.onnx", **entries))


def test_a_proto_has_no_folder_to_read_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WEIGHTS.tofile("weights")
    with pytest.raises(gg.FormatError, match="give the model's path"):
        gg.load_onnx(onnx.load(save(tmp_path / "model.onnx"), load_external_data=False))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not an ONNX model"),
        (b"GGUF\3\0\0\0", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "HTML page"),
        (model("g (float[3] x) => (float[3] y) { y = Neg(x) }").SerializeToString()[:30], "cut off"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, data, words):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(gg.FormatError, match=words):
        gg.load_onnx(tmp_path / "model.onnx")


def test_what_is_no_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent.onnx"):
        with pytest.raises(gg.NotFoundError, match="no such file"):
            gg.load_onnx(path)
    with pytest.raises(gg.ArgumentError, match="path or a ModelProto"):
        gg.load_onnx(3)


def test_nodes_may_come_in_any_order():
    proto = model("""g (float[2] x) => (float[2] y) {
        y = If(yes) <then_branch = t () => (float[2] r) { r = Neg(s)  s = Add(a, b) },
                     else_branch = e () => (float[2] u) { u = Abs(x) }>
        yes = Constant<value = bool {1}>()  b = Mul(a, a)  a = Relu(x) }""")
    assert gg.compile(gg.load_onnx(proto), devices=["reference"])(x=[-1, 3])["y"].tolist() == [0, -12]
