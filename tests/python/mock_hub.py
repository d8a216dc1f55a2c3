"""The parts of the Hugging Face Hub that clients download through, on loopback."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "owner/repo"
SHORT_NAME = "repo"
PAGE = 4
HANG_UP = None, {}, b""


@dataclass
class Request:
    path: str
    headers: dict


def is_lfs(path):
    return path.endswith("weight.bin")


def digest(path, data):
    return (hashlib.sha256(data) if is_lfs(path) else hashlib.sha1(b"blob %d\0" % len(data) + data)).hexdigest()


class Server:
    def __init__(self, answer, context=None):
        requests = self.requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append(Request(unquote(self.path), dict(self.headers)))
                status, headers, body = answer(self)
                if status is None:
                    return
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            def do_HEAD(self):
                self.do_GET()

            def do_CONNECT(self):
                self.do_GET()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *arguments: None  # Clients hang up on purpose.
        if context:
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class MockHub:
    """One repository. Like the real Hub, it redirects large files to another server, and an ownerless name."""

    def __init__(self, context=None):
        self.commits, self.revisions = {}, {}
        self.token = None
        self.edit_listing = lambda entries: entries
        self.edit_download = lambda status, headers, body: (status, headers, body)
        self.edit_answer = lambda status, headers, body: (status, headers, body)
        self.honours_ranges = True
        self.lists_commits = True
        self.api = Server(lambda request: self.edit_answer(*self._answer(request)), context)
        self.storage = Server(self._send_blob)

    def close(self):
        self.api.close()
        self.storage.close()

    def commit(self, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions |= {revision: commit, commit: commit}
        return commit

    def downloads(self):
        """The files asked for since the last call."""
        paths = [request.path.split("/", 5)[5] for request in self.api.requests if "/resolve/" in request.path]
        self.api.requests.clear()
        return sorted(paths)

    def _answer(self, request):
        url = urlsplit(request.path)
        for start in ("/api/models/", "/"):
            if url.path.startswith(f"{start}{SHORT_NAME}/"):
                return 307, {"Location": start + REPOSITORY + request.path.removeprefix(start + SHORT_NAME)}, b""
        prefix = next((p for p in (f"/api/models/{REPOSITORY}/", f"/{REPOSITORY}/") if url.path.startswith(p)), None)
        if not prefix or (self.token and request.headers["Authorization"] != f"Bearer {self.token}"):
            return 401, {"X-Error-Message": "Invalid username or password."}, b""
        verb, revision, *rest = map(unquote, url.path.removeprefix(prefix).split("/"))
        if revision not in self.revisions:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit = self.revisions[revision]
        files = self.commits[commit]
        if verb == "revision":
            info = {"id": REPOSITORY, "sha": commit, "siblings": [{"rfilename": path} for path in files]}
            return 200, {}, json.dumps(info).encode()
        if verb == "tree":
            return self._list(files, url) if self.lists_commits or revision != commit else (404, {}, b"")
        path = "/".join(rest)
        if path not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        etag = digest(path, files[path])
        if not is_lfs(path):
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}, files[path]
        linked = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag}"', "X-Linked-Size": len(files[path])}
        return 302, linked | {"Location": f"{self.storage.url}/{etag}"}, b""

    def _list(self, files, url):
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40, "size": 0}]
        for path, data in files.items():
            blob = {"oid": digest(path, data), "size": len(data)}
            pointer = {"lfs": blob | {"pointerSize": 130}, "oid": "1" * 40}
            entries.append({"type": "file", "path": path} | blob | (pointer if is_lfs(path) else {}))
        entries = self.edit_listing(entries)
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        link = f'<{self.api.url}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        return 200, {"Link": link} if start + PAGE < len(entries) else {}, json.dumps(entries[start:][:PAGE]).encode()

    def _send_blob(self, request):
        blobs = {digest(*file): file[1] for files in self.commits.values() for file in files.items()}
        data = blobs[request.path[1:]]
        if not (self.honours_ranges and request.headers["Range"]):
            return self.edit_download(200, {}, data)
        start = int(request.headers["Range"].removeprefix("bytes=").split("-")[0])
        return self.edit_download(206, {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:])
