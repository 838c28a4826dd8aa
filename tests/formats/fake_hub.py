"""Stands in for the two calls that reach the Hugging Face hub, so that no test of it needs a network."""

import huggingface_hub
import pytest


class FakeHub:
    """Serves one folder as every repository, and records what was asked of it."""

    def __init__(self, folder):
        self.folder = folder
        self.failure = None
        self.listed = []
        self.downloaded = set()

    def list_repo_files(self, repo):
        self.listed.append(repo)
        if self.failure:
            raise self.failure
        return [str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file()]

    def hf_hub_download(self, repo, name):
        self.downloaded.add(name)
        return str(self.folder / name)


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    fake = FakeHub(tmp_path_factory.mktemp("repository"))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", fake.list_repo_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fake.hf_hub_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("cache")))
    return fake
