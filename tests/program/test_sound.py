"""Recordings, in every common form, against the tones that were written to them."""

import subprocess
import sys

import numpy as np
import pytest

from harness import BUILD, tool
from music.parameters import relative_rms
from sound_files import MP3, OPUS, RF64, by_sndfile, by_sox, chunk, float_wav, id3

COVER_ART = id3(b"APIC" + b"\xff\xfb\x90\x00" * 20000)


def tones(rate=48000, channels=2, seconds=1):
    """A pitch for each channel. They swell and fade, so that no resampler rings at the ends."""
    time = np.arange(round(rate * seconds))[:, None] / rate
    pitches = 220 + 110 * np.arange(channels)
    return 0.7 * np.sin(2 * np.pi * pitches * time) * np.sin(np.pi * time / seconds) ** 2


@pytest.fixture
def read(tmp_path):
    def samples_and_bits(data, seconds=5, status=0):
        path, output = tmp_path / "Café 海 (1).wav", tmp_path / "samples"
        path.write_bytes(data)
        done = tool("read_sound", path, 48000, seconds, output, status=status)
        if status:
            assert done.stderr.startswith(f"{path}: ")
            return done.stderr
        assert done.stderr == ""
        return np.fromfile(output, np.float32).reshape(-1, 2), int(done.stdout)

    return samples_and_bits


@pytest.mark.parametrize(
    "rate, options, limit, bits",
    [
        (48000, "-t wav -e signed -b 16", 1e-4, 16),
        (48000, "-t wav -e signed -b 24", 1e-6, 24),
        (48000, "-t wav -e signed -b 32", 1e-6, 32),
        (48000, "-t wav -e float -b 64", 1e-6, 32),
        (48000, "-t wav -e signed -b 16 -B", 1e-4, 16),
        (44100, "-t wav -e signed -b 16", 1e-4, 16),
        (11025, "-t wav -e unsigned -b 8", 0.02, 16),
        (8000, "-t wav -e mu-law -b 8", 0.02, 16),
        (44100, "-t aiff -b 16", 1e-4, 16),
        (44100, "-t flac -b 16", 1e-4, 16),
        (192000, "-t flac -b 24", 1e-5, 24),
        (44100, "-t ogg", 0.05, 32),
    ],
)
@pytest.mark.parametrize("piped", [False, True])
def test_a_file_of_soxs_is_read_at_48_khz(tmp_path, read, rate, options, limit, bits, piped):
    data = by_sox(tones(rate), rate, *options.split(), "-" if piped else tmp_path / "made")
    samples, found_bits = read(data or (tmp_path / "made").read_bytes())
    assert relative_rms(samples, tones()) < limit and found_bits == bits


@pytest.mark.parametrize("rate, kind", [(48000, MP3), (44100, MP3), (48000, OPUS), (96000, RF64)])
def test_mp3_opus_and_rf64_are_read_without_their_padding(tmp_path, read, rate, kind):
    assert relative_rms(read(by_sndfile(tmp_path / "a", tones(rate), rate, kind))[0], tones()) < 0.1


def test_tags_and_chunks_change_nothing(tmp_path, read):
    mp3 = by_sndfile(tmp_path / "a", tones(), 48000, MP3)
    flac = by_sox(tones(), 48000, "-t", "flac", "-")
    by_sox(tones(), 48000, tmp_path / "whole.flac")
    odd = chunk(b"JUNK", b"x" * 27) + chunk(b"LIST", b"INFO" + chunk(b"INAM", b"odd"))
    for plain, tagged in [
        (mp3, COVER_ART + bytes(999) + id3(bytes(9)) + mp3 + b"TAG".ljust(128)),
        (mp3, mp3 + b"APETAGEX" + bytes(5000)),
        (flac, COVER_ART + flac),
        (flac, (tmp_path / "whole.flac").read_bytes() + b"TAG".ljust(128)),
        (float_wav(tones()), float_wav(tones(), before=odd, after=chunk(b"id3 ", COVER_ART))),
    ]:
        assert np.array_equal(read(tagged)[0], read(plain)[0])


def test_an_mp3_is_read_to_its_end_whatever_its_header_says(tmp_path, read):
    """The loud start has large frames, from which the file's length would be guessed."""
    noise = np.random.default_rng(1).uniform(-0.5, 0.5, (24000, 2))
    mp3 = by_sndfile(tmp_path / "a", np.concatenate([noise, tones(seconds=1.5) / 99]), 48000, MP3)
    headless = mp3[mp3.index(mp3[:2], mp3.index(b"Xing")) :]
    for data, seconds in [(headless, 2), (mp3 + mp3, 4), (mp3[:-50], 2)]:
        assert abs(len(read(data)[0]) / 48000 - seconds) < 0.15


def test_an_mp3_may_start_with_padding_or_inside_a_frame(tmp_path, read):
    """As a saved radio stream does. Frames that a video's pictures break up are no MP3."""
    for rate in 44100, 22050, 8000:
        mp3 = by_sndfile(tmp_path / "a", tones(rate, seconds=3), rate, MP3)
        assert np.array_equal(read(bytes(9000) + mp3)[0], read(mp3)[0])
        for start in b"", COVER_ART:
            assert abs(len(read(start + mp3[99:])[0]) / 48000 - 3) < 0.25
        video = b"\0\0\0\x20ftypisom" + mp3[:2000] + b"picture" * 300 + mp3[2000:]
        assert "not WAV" in read(video, status=1)


def test_integers_at_48_khz_come_through_exactly(read):
    numbers = np.int16([[-32768, 32767], [1, -1], [12345, 0]])
    data = by_sox(numbers / 32768, 48000, "-t", "wav", "-e", "signed", "-b", "16", "-")
    assert np.array_equal(read(data)[0] * 32768, numbers)


def test_any_count_of_channels_becomes_stereo(read):
    assert relative_rms(read(float_wav(tones(channels=1)))[0], tones()[:, [0, 0]]) < 1e-6
    six, half = tones(channels=6), 0.5**0.5
    wanted = (six[:, :2] + half * six[:, [2]] + half * six[:, 4:]) / (1 + 2 * half)
    assert relative_rms(read(float_wav(six))[0], wanted) < 1e-6
    vorbis = by_sox(six[:, [0, 2, 1, 4, 5, 3]], 48000, "-t", "ogg", "-C", "8", "-")
    assert relative_rms(read(vorbis)[0], wanted) < 0.05
    many = tones(channels=32)
    assert relative_rms(read(float_wav(many))[0], many.reshape(-1, 16, 2).mean(axis=1)) < 1e-6


def test_what_is_no_recording_is_refused_with_the_reason(tmp_path, read):
    flac = by_sox(tones(), 48000, "-t", "flac", "-")
    mp3s = [by_sndfile(tmp_path / "a", tones(rate), rate, MP3) for rate in (48000, 32000)]
    for data, reason in [
        (b"", "not WAV"),
        (b"\0\0\0\x20ftypM4A " + bytes(99), "ffmpeg"),
        (b"\xff\xf1\x50\x80" * 99, "not WAV"),
        (COVER_ART, "not WAV"),
        (b"RIFF" + bytes(99), "damaged"),
        (flac[:9000] + bytes(99) + flac[9099:], "damaged"),
        (b"".join(mp3s), "change partway"),
        (b"".join(by_sox(tones(), 48000, "-t", "ogg", "-") for _ in "12"), "joined"),
        (b"".join(by_sndfile(tmp_path / "a", tones(), 48000, OPUS) for _ in "12"), "joined"),
        (float_wav(np.zeros((0, 2))), "no sound"),
        (float_wav(np.zeros((0, 2))) + flac, "ffmpeg"),  # its recorder never wrote the length
        (float_wav(np.float32([[0, np.nan]])), "NaN"),
        (float_wav(np.zeros((9, 33))), "33 channels"),
        (float_wav(np.zeros((9, 2)), 768001), "768001 Hz"),
        (float_wav(np.zeros((9, 2)), 99), "99 Hz"),
        (float_wav(np.zeros((501, 2)), 100), "longer than the 5 s"),
    ]:
        assert reason in read(data, status=1)
    assert len(read(float_wav(np.zeros((500, 2)), 100))[0]) == 5 * 48000


def test_memory_does_not_grow_with_the_length(tmp_path):
    """A small parent starts the tool, since a child's peak counts its parent's memory."""
    peak = "import os, sys; print(os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)[2][2])"

    def kilobytes(seconds):
        (tmp_path / "a").write_bytes(float_wav(np.zeros((44100 * seconds, 2)), 44100))
        command = BUILD / "tests" / "read_sound", tmp_path / "a", "48000", "600", "/dev/null"
        bits, used = subprocess.check_output([sys.executable, "-Sc", peak, *command]).split()
        assert bits == b"16"
        return int(used)

    assert kilobytes(120) < kilobytes(5) + 10_000
