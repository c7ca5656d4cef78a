"""Writes sound files in the forms in which people have them."""

import ctypes
import struct
import subprocess

import numpy as np

from songs import installed

# libsndfile's numbers, for what sox does not write.
MP3, OPUS, RF64 = 0x230082, 0x200064, 0x220002


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def float_wav(samples, rate=48000, before=b"", after=b""):
    """`samples` is [frames][channels]; other chunks may stand around them."""
    channels = samples.shape[1]
    form = struct.pack("<HHIIHH", 3, channels, rate, rate * channels * 4, channels * 4, 32)
    data = chunk(b"data", samples.astype("<f4").tobytes())
    return chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", form) + before + data + after)


def by_sox(samples, rate, *options):
    """What sox writes to a pipe, where it cannot go back to put the length in the header."""
    raw = "-t", "f32", "-r", str(rate), "-c", str(samples.shape[1]), "-"
    command = [installed("sox"), "-D", *raw, *options]
    stream = samples.astype("<f4").tobytes()
    return subprocess.run(command, input=stream, capture_output=True, check=True).stdout


def by_sndfile(path, samples, rate, kind):
    library = ctypes.CDLL("libsndfile.so.1")
    library.sf_open.restype = ctypes.c_void_p
    info = ctypes.create_string_buffer(struct.pack("q5i4x", 0, rate, samples.shape[1], kind, 0, 0))
    file = ctypes.c_void_p(library.sf_open(bytes(path), 0x20, info))
    assert file
    library.sf_writef_float(file, samples.astype(np.float32).tobytes(), ctypes.c_long(len(samples)))
    library.sf_close(file)
    return path.read_bytes()


def id3(body):
    return b"ID3\3\0\0" + bytes(len(body) >> shift & 0x7F for shift in (21, 14, 7, 0)) + body
