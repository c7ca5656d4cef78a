"""A Hugging Face Hub on loopback, with faults to order."""

import hashlib
import json
import shutil
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

from harness import run

REPO = "owner/model"


@dataclass
class Reply:
    code: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)  # a value of None leaves the header out
    cut: int | None = None  # send only this many bytes of the body
    stall: bool = False  # then keep the line open


@dataclass
class Request:
    path: str
    headers: dict


def entry(path, data):
    """A file as the tree API lists it. Weights are in Git LFS."""
    listed = {"type": "file", "path": path, "size": len(data)}
    listed["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    if path.endswith((".gguf", ".safetensors")):
        listed["oid"] = hashlib.sha1(b"the pointer").hexdigest()
        listed["lfs"] = {"oid": sha256(data), "size": len(data), "pointerSize": 134}
    return listed


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def as_json(value, **headers):
    return Reply(200, json.dumps(value).encode(), {"Content-Type": "application/json", **headers})


def self_signed(folder):
    """A server's TLS settings for 127.0.0.1, and the path of its certificate."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=keel"
    options += " -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *options.split(), "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        reply = self.server.answer(Request(self.path, dict(self.headers)))
        headers = {"Content-Length": len(reply.body), **reply.headers}
        self.send_response(reply.code)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut])
        if reply.stall:
            self.server.closing.wait()
        self.close_connection = reply.cut is not None or headers["Content-Length"] is None

    def do_HEAD(self):
        self.do_GET()

    def handle(self):
        with suppress(OSError):  # clients hang up on purpose
            super().handle()

    def log_message(self, *_):
        pass


class FakeHub(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files = {}
        self.branch = "main"
        self.requests = []
        self.faults = []
        self.page_size = 1000
        self.next_page_url = self.url
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    @property
    def commit(self):
        return hashlib.sha1(
            repr(sorted((name, hash(data)) for name, data in self.files.items())).encode()
        ).hexdigest()

    def fault(self, words, change, times=1):
        """Give the next replies to paths with `words` in them other fields, or replace them."""
        self.faults += [(words, change)] * times

    def asked(self, words):
        return [request for request in self.requests if words in request.path]

    def downloaded(self):
        return [unquote(request.path.split("/", 5)[5]) for request in self.asked("/resolve/")]

    def answer(self, request):
        self.requests.append(request)
        reply = self.sound_reply(request)
        for fault in self.faults:
            words, change = fault
            if words in request.path:
                self.faults.remove(fault)
                return change if isinstance(change, Reply) else Reply(**vars(reply) | change)
        return reply

    def sound_reply(self, request):
        address = urlsplit(request.path)
        path, api = unquote(address.path), f"/api/models/{REPO}"
        for revision in (self.branch, self.commit):
            if address.path == f"{api}/revision/{quote(revision, safe='')}":
                return as_json({"id": REPO, "sha": self.commit})
            if path == f"{api}/tree/{revision}":
                return self.tree_page(path, parse_qs(address.query))
            if (name := path.removeprefix(f"/{REPO}/resolve/{revision}/")) in self.files:
                return self.file_reply(name, request.headers.get("Range"))
        return Reply(404)

    def tree_page(self, path, query):
        folders = sorted({name.split("/")[0] for name in self.files if "/" in name})
        entries = [{"type": "directory", "path": name, "oid": "0" * 40} for name in folders]
        entries += [
            entry(name, data)
            for name, data in self.files.items()
            if "/" not in name or "recursive" in query
        ]
        start = int(query.get("cursor", [0])[0])
        end = start + self.page_size
        link = f'<{self.next_page_url}{path}?recursive=true&cursor={end}>; rel="next"'
        return as_json(entries[start:end], Link=link if end < len(entries) else None)

    def file_reply(self, name, wanted_range):
        data = self.files[name]
        listed = entry(name, data)
        headers = {"ETag": f'"{listed.get("lfs", listed)["oid"]}"', "X-Repo-Commit": self.commit}
        if not wanted_range:
            return Reply(200, data, headers)
        first, last = wanted_range.removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last or len(data)) + 1, len(data))
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        return Reply(206, data[start:end], headers)
