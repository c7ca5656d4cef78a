"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import base64
import json
import os
import select
import shutil
import subprocess
import time

import pytest

DEADLINE = 300
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # it cannot start one as root, or in most containers
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
KEY_CODES = {"Enter": 13, "Escape": 27, "Tab": 9, "ArrowRight": 39, " ": 32, "[": 219, "]": 221}


class Browser:
    """One tab. `events` collects what the browser reports."""

    def __init__(self, profile):
        program = shutil.which("chromium")
        if not program:
            pytest.skip("chromium is not installed")
        # It reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program]
        self.process = subprocess.Popen(
            [*command, *FLAGS, f"--user-data-dir={profile}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.unread, self.calls, self.events, self.session = b"", 0, [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def close(self):
        self.process.communicate(b'{"id": 0, "method": "Browser.close"}\0', timeout=DEADLINE)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], DEADLINE)[0], "chromium hangs"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "chromium has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.calls += 1
        command = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def reported(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, script):
        answer = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait(self, script):
        end = time.monotonic() + DEADLINE
        while not (value := self.evaluate(script)):
            assert time.monotonic() < end, (script, self.evaluate("document.body.innerText"))
            time.sleep(0.03)
        return value

    def open(self, url):
        loads = len(self.reported("Page.loadEventFired"))
        self.call("Page.navigate", url=url)
        while len(self.reported("Page.loadEventFired")) == loads:
            self.events.append(self.receive())

    def each(self, selector, attribute="textContent"):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map((node) => node.{attribute})")

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, key, shift=False):
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key], "modifiers": 8 * shift}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def activate(self, selector):
        """As a keyboard does."""
        self.each(selector, "focus()")
        self.press("Enter")

    def resize(self, width, height, scheme="light"):
        phone = width < 500
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": phone}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)
        colors = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[colors])

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
