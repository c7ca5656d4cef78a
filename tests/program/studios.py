"""Starts `keel serve --music`, and follows its jobs."""

import email
import functools
import io
import json
import wave
from pathlib import Path

import numpy as np

import acestep_files
from music import acestep_fixture, minimax_fixture
from serving import Server, wait_until

# The lowest rate that browsers play, with few channels at that rate, so that a song is quick.
RATE = 8000
SONG = {"caption": "slow cello", "lyrics": "[Instrumental]", "duration": 10, "inference_steps": 1}


@functools.cache
def acestep_folder():
    store = Path(acestep_files.STORE.name)
    folder = acestep_files.models(store, "language", "text", "turbo", kind="BF16")
    shape = {"downsampling_ratios": [2, 10, 16], "channel_multiples": [1, 1, 2]}
    vae = acestep_fixture.COARSE_VAE | shape | {"sampling_rate": RATE}
    acestep_fixture.write_vae(folder, vae, "BF16")
    return folder


@functools.cache
def minimax_folder():
    folder = Path(acestep_files.STORE.name) / "minimax"
    folder.mkdir()
    minimax_fixture.write_minimaxmusic_cpp(folder, {})
    return folder


def wav_of(samples, rate=RATE):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((2, 2, rate, 0, "NONE", ""))
        writer.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def samples_in(wav):
    with wave.open(io.BytesIO(wav)) as reader:
        return np.frombuffer(reader.readframes(reader.getnframes()), "<i2").reshape(-1, 2)


def tone(seconds, rate=RATE):
    """It swells and fades, so that its waveform has a shape."""
    time = np.arange(int(seconds * rate))[:, None] / rate
    return wav_of(20000 * np.sin(time * [1400, 2100]) * np.sin(time) ** 2, rate)


def form(*parts, **named):
    """A body and its headers."""
    body = b""
    for name, value in (*parts, *named.items()):
        head = f'--edge\r\nContent-Disposition: form-data; name="{name}"; filename="my song.wav"'
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        body += head.encode() + b"\r\n\r\n" + data + b"\r\n"
    return body + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


def parts_of(response):
    """Each one's type and bytes, by Python's reader of MIME."""
    head = f"Content-Type: {response.getheader('Content-Type')}\r\n\r\n".encode()
    message = email.message_from_bytes(head + response.data)
    assert not message.defects
    parts = message.get_payload() if message.is_multipart() else [message]
    return [(part.get_content_type(), part.get_payload(decode=True)) for part in parts]


class Studio(Server):
    def __init__(self, takes, *flags, models=None, **more):
        super().__init__("--music", models or acestep_folder(), "--takes", takes, *flags, **more)

    def start(self, path, body, headers=None):
        data = json.dumps(body).encode() if isinstance(body, list) else body
        return self.ask(path, data, headers)["id"]

    def state(self, job, headers=None):
        return self.ask(f"/job?id={job}", None, headers)

    def finish(self, job, headers=None):
        wait_until(lambda: self.state(job, headers)["status"] != "running")
        return self.state(job, headers)

    def run(self, path, body, headers=None):
        """The parts of the job's result."""
        job = self.start(path, body, headers)
        state = self.finish(job, headers)
        assert state["status"] == "done", state
        return parts_of(self.fetch(f"/job?id={job}&result=1", None, headers))

    def error(self, *request, status=400, **more):
        return self.ask(*request, status=status, **more)["error"]

    def takes(self, headers=None):
        return sorted(self.ask("/takes", None, headers)["takes"], key=lambda take: take["id"])

    def audio(self, take, headers=None):
        response = self.fetch(f"/takes/{take}/audio", None, headers)
        assert response.status == 200
        return response.data
