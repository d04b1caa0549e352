"""A stand-in for the Hugging Face Hub on loopback. Every repository's name leads to the same commits."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

import huggingface_hub.hf_api  # noqa: F401  Its shared client keeps the address that it is made with.
from huggingface_hub import constants


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.refs, self.requests, self.downloads, self.fault = {}, {}, [], [], None

    def commit(self, changes):
        """Moves `main` on. A file whose content is None is deleted."""
        files = self.commits.get(self.refs.get("main"), {}) | changes
        self.refs["main"] = _hash(b"%d" % len(self.commits))
        self.commits[self.refs["main"]] = {name: data for name, data in files.items() if data is not None}

    def fail(self, fault, patch):
        """`fault` is an HTTP status, `stopped`, `silent` or `HF_HUB_OFFLINE`."""
        if fault == "HF_HUB_OFFLINE":
            patch.setattr(constants, "HF_HUB_OFFLINE", True)
        elif fault == "stopped":
            self.shutdown()
            self.server_close()
        else:
            self.fault = fault
            if fault == "silent":
                patch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urllib.parse.urlsplit(self.path).path
        hub.requests.append(path)
        if hub.fault == "silent":
            self.rfile.read()  # Until the client gives up.
            return None
        if hub.fault:
            return self._answer(hub.fault)
        match = re.search(r"/(?:resolve|revision|tree)/([^/]+)/?(.*)", path)
        if match is None:
            return self._answer(404)
        revision, name = match.groups()
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if "/revision/" in path:
            return self._answer(200, body=json.dumps({"id": "team/model", "sha": commit}).encode())
        if path.startswith("/api/"):
            tree = [{"type": "file", "path": n, "size": len(d), "oid": _hash(d)} for n, d in files.items()]
            return self._answer(200, body=json.dumps(tree).encode())
        if name not in files:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            hub.downloads.append(name)
        return self._answer(200, {"X-Repo-Commit": commit, "ETag": _hash(files[name])}, files[name])

    do_HEAD = do_GET

    def _answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(patch, cache):
    """Runs a Hub, and points `huggingface_hub` at it and at an empty cache."""
    with Hub() as hub:
        url = f"http://127.0.0.1:{hub.server_port}"
        patch.setattr(constants, "ENDPOINT", url)
        patch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_ASSETS_CACHE", str(cache.with_name("assets")))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def _hash(data):
    return hashlib.sha1(data).hexdigest()
