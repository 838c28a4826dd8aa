"""A Hugging Face hub on this machine, so that tests run the real client and need no network."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

SILENCE = "silence"


class FakeHub(ThreadingHTTPServer):
    """Serves one folder as every repository, and records what was asked of it.

    A failure is a status with its headers, or `SILENCE`.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.failure = self.download_failure = None
        self.commit = "a" * 40  # what every revision means
        self.revisions = []  # of each request
        self.listed = []
        self.downloaded = set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(self.path).partition("?")[0]
        is_file = re.fullmatch("/.+?/resolve/(?P<revision>.+?)/(?P<name>.+)", path)
        asked = is_file or re.fullmatch("/api/models/(?P<name>.+?)/revision/(?P<revision>.+)", path)
        name = asked["name"]
        hub.revisions.append(asked["revision"])
        if is_file:
            hub.downloaded.add(name)
            body = (hub.folder / name).read_bytes()
        else:
            hub.listed.append(name)
            names = (path.relative_to(hub.folder).as_posix() for path in hub.folder.rglob("*") if path.is_file())
            siblings = [{"rfilename": each} for each in names]
            body = json.dumps({"id": name, "sha": hub.commit, "siblings": siblings}).encode()
        failure = hub.download_failure if is_file else hub.failure
        if failure == SILENCE:
            self.rfile.read()  # until the client hangs up
            return
        status, headers = failure or (200, {"X-Repo-Commit": hub.commit, "ETag": hashlib.sha1(body).hexdigest()})
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    with FakeHub(tmp_path_factory.mktemp("repository")) as fake:
        endpoint = f"http://127.0.0.1:{fake.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path_factory.mktemp("cache")),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DISABLE_SYMLINKS": os.name == "nt",  # as for a user with no privileges
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=fake.serve_forever, args=[0.01], daemon=True).start()
        yield fake
        fake.shutdown()
