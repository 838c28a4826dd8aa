"""Paths and hub repositories lead to the model that the user means, or to an error that says why not."""

import os
from pathlib import Path

import pytest
from huggingface_hub import constants

import ggjit as gg
from ggjit.errors import ArgumentError, NotFoundError
from tests.formats.fake_hub import SILENCE
from tests.formats.writers import assert_holds, sample_tensors, write_gguf, write_safetensors, write_sharded_safetensors
from tests.platforms import needs_links

TENSORS = sample_tensors()


@pytest.mark.parametrize("write", [write_gguf, write_safetensors])
@pytest.mark.parametrize("name", ["my modèle [1].gguf", "MODEL.GGUF", "model", "model.safetensors"])
def test_the_content_decides_the_format_whatever_the_name(tmp_path, write, name):
    assert_holds(gg.load_weights(str(write(tmp_path / name, TENSORS))), TENSORS)


def test_a_tilde_means_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path))
    write_gguf(tmp_path / "model.gguf", TENSORS)
    assert_holds(gg.load_weights("~/model.gguf"), TENSORS)


@needs_links
def test_a_symlink_opens(tmp_path):
    write_gguf(tmp_path / "blob", TENSORS)
    (tmp_path / "link.gguf").symlink_to("blob")
    assert_holds(gg.load_weights(tmp_path / "link.gguf"), TENSORS)


def test_a_folder_opens_if_it_has_exactly_one_model(tmp_path):
    (tmp_path / "README.md").write_text("A model.")
    with pytest.raises(NotFoundError, match="no GGUF or safetensors file here"):
        gg.load_weights(tmp_path)
    write_gguf(tmp_path / "A.GGUF", TENSORS)
    assert_holds(gg.load_weights(tmp_path), TENSORS)
    write_gguf(tmp_path / "b.gguf", TENSORS)
    with pytest.raises(ArgumentError, match=r"2 models here \(A.GGUF, b.gguf\)"):
        gg.load_weights(tmp_path)


@needs_links
def test_a_link_loop_and_a_pipe_are_refused_without_waiting(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    for name in ("loop", "pipe"):
        with pytest.raises(NotFoundError, match="a broken link, a pipe or a device"):
            gg.load_weights(tmp_path / name)


@pytest.mark.parametrize("name", ["", None, 3])
def test_what_is_not_a_name_is_refused(name):
    with pytest.raises(ArgumentError, match="a path or a hub repository"):
        gg.load_weights(name)


@pytest.mark.parametrize(
    "name", ["modle.gguf", "models/x.GGUF", "./models/x", "a/b/c", "~/x", "a b/c", Path("models/x")]
)
def test_a_mistyped_path_never_reaches_the_hub(hub, name):
    with pytest.raises(NotFoundError, match=r"there is no such file or folder$"):
        gg.load_weights(name)
    assert not hub.listed


def test_a_repository_without_its_owner_gets_a_hint(hub):
    with pytest.raises(NotFoundError, match="no such file or folder; a hub repository is named as owner/name"):
        gg.load_weights("SmolLM2-135M")
    assert not hub.listed


def test_a_folder_wins_over_a_repository_of_the_same_name(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("owner/name").mkdir(parents=True)
    write_gguf(Path("owner/name/model.gguf"), TENSORS)
    assert_holds(gg.load_weights("owner/name"), TENSORS)
    assert not hub.listed


def test_only_the_needed_files_are_downloaded(hub):
    shards = write_sharded_safetensors(hub.folder, TENSORS, 2)
    (hub.folder / "original").mkdir()
    for name in ("consolidated.safetensors", "pytorch_model.bin", "config.json", "original/model.gguf"):
        (hub.folder / name).touch()
    assert_holds(gg.load_weights("owner/name"), TENSORS)
    assert hub.downloaded == {"model.safetensors.index.json", *(shard.name for shard in shards)}


def test_a_repository_with_one_sharded_gguf_opens(hub):
    write_gguf(hub.folder / "model.gguf", TENSORS, split_max_tensors=4)
    assert_holds(gg.load_weights("owner/name"), TENSORS)


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ((404, {"X-Error-Code": "RepoNotFound"}), "the hub has no such repository"),
        ((401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "the hub refuses access"),
        ((503, {}), "the hub answered with HTTP status 503"),
        (SILENCE, r"the request to the hub failed \(timed out\)"),
    ],
)
def test_a_hub_failure_says_that_there_is_no_such_path_either(hub, monkeypatch, failure, reason):
    hub.failure = failure
    if failure == SILENCE:
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    with pytest.raises(NotFoundError, match=f"^owner/name: there is no such file or folder, and {reason}"):
        gg.load_weights("owner/name")


def test_offline_mode_asks_nothing(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(NotFoundError, match="HF_HUB_OFFLINE forbids"):
        gg.load_weights("owner/name")
    assert not hub.listed


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), "the hub repository is gated"),
        ((403, {}), "the hub answered with HTTP status 403"),
    ],
)
def test_a_failed_download_names_the_file_and_the_cause(hub, failure, reason):
    (hub.folder / "model.gguf").touch()
    hub.download_failure = failure
    with pytest.raises(NotFoundError, match=rf"cannot download model\.gguf: {reason}"):
        gg.load_weights("owner/name")


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_hub(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(write_gguf(hub.folder / "model.gguf", TENSORS)))
    with pytest.raises(NotFoundError, match=r"cannot download model\.gguf: \[(Errno|WinError) \d+\]"):
        gg.load_weights("owner/name")


QUANTISED = ["m-Q4_K_M", "m.q6_k", "m-Q6_K_L", "m-f16", "m-BF16", "mmproj-m-f16", "m-Q2_K", "big-Q2_K"]


@pytest.fixture
def quantised(hub):
    for stem in QUANTISED:
        write_gguf(hub.folder / f"{stem}.gguf", TENSORS)
    (hub.folder / "Q8_0").mkdir()
    write_gguf(hub.folder / "Q8_0" / "m.gguf", TENSORS, split_max_tensors=4)
    return hub


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("Q4_K_M", {"m-Q4_K_M.gguf"}),
        ("Q6_K", {"m.q6_k.gguf"}),
        ("F16", {"m-f16.gguf"}),
        ("big-Q2_K.gguf", {"big-Q2_K.gguf"}),
        ("q8_0", {"Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"}),
    ],
)
def test_a_tag_picks_one_gguf_and_downloads_no_other(quantised, tag, files):
    assert_holds(gg.load_weights(f"owner/name:{tag}"), TENSORS)
    assert (quantised.listed, quantised.downloaded) == (["owner/name"], files)


@pytest.mark.parametrize(
    ("tag", "error", "message"),
    [
        (":Q4_K", NotFoundError, r"no GGUF file is named Q4_K; it has .*m-Q4_K_M\.gguf"),
        (":Q2_K", ArgumentError, r"Q2_K fits 2 files \(big-Q2_K\.gguf, m-Q2_K\.gguf\)"),
        ("", ArgumentError, "pick one, as in owner/name:Q4_K_M"),
    ],
)
def test_a_tag_that_does_not_pick_one_file_lists_the_choices(quantised, tag, error, message):
    with pytest.raises(error, match=message):
        gg.load_weights(f"owner/name{tag}")
    assert not quantised.downloaded


@pytest.mark.parametrize("failure", [(503, {}), SILENCE, None], ids=["down", "silent", "offline"])
def test_an_earlier_download_opens_without_the_hub(hub, monkeypatch, failure):
    write_safetensors(hub.folder / "model.safetensors", TENSORS)
    for tag in ("Q4_0", "Q8_0"):
        write_gguf(hub.folder / f"m-{tag}.gguf", {"odd": TENSORS["odd"]})
    gg.load_weights("owner/name"), gg.load_weights("owner/name:Q4_0")
    hub.failure = failure
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", not failure)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    assert_holds(gg.load_weights("owner/name"), TENSORS)
    assert list(gg.load_weights("owner/name:Q4_0")) == ["odd"]
    with pytest.raises(NotFoundError, match="the hub does not answer, and the earlier download has m-Q4_0"):
        gg.load_weights("owner/name:Q8_0")


def test_offline_a_file_from_an_earlier_commit_opens(quantised):
    gg.load_weights("owner/name:Q4_K_M")
    quantised.commit = "b" * 40
    gg.load_weights("owner/name:F16")
    quantised.failure = (503, {})
    for tag in ("Q4_K_M", "F16"):
        assert_holds(gg.load_weights(f"owner/name:{tag}"), TENSORS)


def test_offline_all_shards_come_from_the_newest_commit_that_has_them_all(hub):
    write_sharded_safetensors(hub.folder, TENSORS, 2)
    gg.load_weights("owner/name")
    hub.commit = "b" * 40
    shards = write_sharded_safetensors(hub.folder, {name: values + 1 for name, values in TENSORS.items()}, 2)
    shards[1].unlink()
    with pytest.raises(NotFoundError, match="is missing"):
        gg.load_weights("owner/name")
    hub.failure = (503, {})
    assert_holds(gg.load_weights("owner/name"), TENSORS)


@pytest.mark.parametrize("revision", [None, "v1.0", "refs/pr/3", "a" * 40])
def test_a_revision_is_resolved_once_and_every_shard_is_asked_for_by_its_commit(hub, revision):
    write_sharded_safetensors(hub.folder, TENSORS, 2)
    gg.load_weights("owner/name", revision=revision)
    assert (hub.revisions[0], set(hub.revisions[1:])) == (revision or "main", {hub.commit})
    hub.failure = (503, {})
    assert_holds(gg.load_weights("owner/name", revision=revision), TENSORS)


def test_offline_one_revision_never_stands_in_for_another(hub):
    write_gguf(hub.folder / "model.gguf", TENSORS)
    gg.load_weights("owner/name", revision="draft")
    hub.failure = (503, {})
    for revision in (None, "v2", "b" * 40):
        with pytest.raises(NotFoundError, match="HTTP status 503"):
            gg.load_weights("owner/name", revision=revision)


def test_a_revision_that_cannot_be_meant_is_refused(hub, tmp_path):
    hub.failure = (404, {"X-Error-Code": "RevisionNotFound"})
    with pytest.raises(NotFoundError, match="has no branch, tag or commit 'v9'"):
        gg.load_weights("owner/name", revision="v9")
    for revision in (3, "", "../other"):
        with pytest.raises(ArgumentError, match="must name a branch, a tag or a commit"):
            gg.load_weights("owner/name", revision=revision)
    with pytest.raises(ArgumentError, match="only a hub repository has a revision"):
        gg.load_weights(tmp_path, revision="main")


@pytest.mark.parametrize("on_hub", [False, True])
@pytest.mark.parametrize("sharded", [False, True])
def test_the_files_that_macos_leaves_beside_a_model_are_passed_over(hub, on_hub, sharded):
    files = (
        write_sharded_safetensors(hub.folder, TENSORS, 2) if sharded else [write_gguf(hub.folder / "m.gguf", TENSORS)]
    )
    for path in list(hub.folder.iterdir()):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    for name in ["owner/name"] if on_hub else [hub.folder, files[0]]:
        assert_holds(gg.load_weights(name), TENSORS)
