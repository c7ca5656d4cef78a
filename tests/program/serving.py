"""Starts `keel serve` on loopback, and talks to it."""

import http.client
import json
import re
import socket
import subprocess
import tempfile
import time

import openai

from harness import KEEL

PATIENCE = 600
HELLO = [{"role": "user", "content": "hello"}]
ENDLESS = {"prompt": "a", "ignore_eos": True}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def events_in(data):
    """Each event is decoded alone, so half a character is an error."""
    lines = [re.sub(rb"^(event: .*\n)?data: ", b"", line) for line in data.split(b"\n\n") if line]
    return [json.loads(line.decode()) for line in lines if line != b"[DONE]"]


class Endpoint:
    def __init__(self, port):
        self.port = port

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, from which nothing has been read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def fetch(self, *request, **more):
        connection = self.send(*request, **more)
        try:
            response = connection.getresponse()
            response.data = response.read()
            return response
        finally:
            connection.close()

    def ask(self, *request, status=200, **more):
        response = self.fetch(*request, **more)
        assert response.status == status, response.data
        return json.loads(response.data)

    def complete(self, **body):
        return self.ask("/completion", body)

    def events(self, path, **body):
        response = self.fetch(path, body | {"stream": True})
        assert response.getheader("Content-Type") == "text/event-stream", response.data
        return events_in(response.data)

    def refusal(self, *request, status=400, **more):
        """The message of an error in OpenAI's form."""
        error = self.ask(*request, status=status, **more)["error"]
        assert error["code"] == status
        assert error["type"].endswith("_error")
        return error["message"]

    def metrics(self, model=""):
        text = self.fetch(f"/metrics?model={model}").data.decode()
        rows = re.findall(r"^\w+:(\w+) (\S+)$", text, re.MULTILINE)
        return {name: float(value) for name, value in rows}

    def wait_for(self, **wanted):
        """Waits until these metrics have these values."""
        wait_until(lambda: wanted.items() <= self.metrics().items())

    def wait_until_idle(self):
        self.wait_for(requests_processing=0, requests_deferred=0)
        assert self.metrics()["kv_pages_held"] == 0

    def client(self, key="none", strict=True):
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=strict,
        )


class Server(Endpoint):
    """As a context manager, it checks that the server ends well on SIGTERM."""

    program = (KEEL,)

    def __init__(self, *flags, usual=("--port", 0, "-t", 1, "--device", "cpu"), env=None):
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [*self.program, "serve", *map(str, (*usual, *flags))]
        self.process = subprocess.Popen(command, stderr=self.log_file, env=env)
        wait_until(lambda: "ready on" in self.log() or self.process.poll() is not None)
        found = re.search(r"ready on http://127\.0\.0\.1:(\d+)", self.log())
        assert found, self.log()
        super().__init__(int(found[1]))

    def log(self):
        with open(self.log_file.name, errors="replace") as file:
            return file.read()

    def terminate(self):
        self.process.terminate()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.terminate()
                assert self.process.wait(PATIENCE) == 0, self.log()[-3000:]
        finally:
            self.process.kill()
            self.process.wait()
            self.log_file.close()
