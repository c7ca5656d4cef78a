"""Decoding and resizing pictures, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest

from harness import tool
from vision_models import photo, rows_resized_first, saved

Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")


def decoded(file, folder, *resize):
    (folder / "in").write_bytes(file)
    tool("picture", folder / "in", folder / "out.ppm", *resize)
    return np.asarray(Image.open(folder / "out.ppm")).astype(int)


def refusal(file, folder):
    (folder / "in").write_bytes(file)
    return tool("picture", folder / "in", folder / "out.ppm", status=1).stderr


def as_shown(file):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    white = Image.new("RGBA", picture.size, "white")
    return np.asarray(Image.alpha_composite(white, picture).convert("RGB")).astype(int)


def with_alpha(picture):
    picture = picture.copy()
    picture.putalpha(photo(*picture.size, 1).getchannel(0))
    return picture


SAMPLE = photo(37, 22)
FILES = {
    "jpeg": lambda: saved(SAMPLE, "JPEG"),
    "progressive": lambda: saved(SAMPLE, "JPEG", progressive=True),
    "grey jpeg": lambda: saved(SAMPLE.convert("L"), "JPEG"),
    "cmyk": lambda: saved(Image.merge("CMYK", with_alpha(SAMPLE).split()), "JPEG"),
    "jpeg with bytes after it": lambda: saved(SAMPLE, "JPEG") + b"a phone's video",
    "png": lambda: saved(SAMPLE),
    "alpha": lambda: saved(with_alpha(SAMPLE)),
    "grey alpha": lambda: saved(with_alpha(SAMPLE).convert("LA")),
    "one bit": lambda: saved(SAMPLE.convert("1")),
    "palette": lambda: saved(SAMPLE.quantize(16), transparency=3),
    "webp": lambda: saved(SAMPLE, "WEBP"),
    "lossless alpha": lambda: saved(with_alpha(SAMPLE), "WEBP", lossless=True),
    "animation": lambda: saved(SAMPLE, "WEBP", save_all=True, append_images=[photo(37, 22, 1)]),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_what_a_viewer_shows(name, tmp_path):
    file = FILES[name]()
    assert np.abs(decoded(file, tmp_path) - as_shown(file)).max() <= 1


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    grey = np.asarray(SAMPLE.convert("L"))
    got = decoded(saved(Image.fromarray(grey.astype(np.uint16) * 257)), tmp_path)
    assert (got == grey[..., None]).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_each_exif_orientation_is_applied(kind, tmp_path):
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x112] = orientation
        file = saved(SAMPLE, kind, exif=exif)
        assert np.abs(decoded(file, tmp_path) - as_shown(file)).max() <= 1, orientation


def test_resizing_gives_pillows_bytes(tmp_path):
    filters = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS
    picture = photo(131, 70)
    for size in (131, 70), (24, 24), (300, 71), (1, 200), (130, 1):
        for number, kind in enumerate(filters):
            got = decoded(saved(picture), tmp_path, *size, number)
            with rows_resized_first():
                wanted = picture.resize(size, kind)
            assert (got == np.asarray(wanted)).all(), (size, kind)


@pytest.mark.parametrize("name", ["jpeg", "progressive", "png", "webp"])
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    file = FILES[name]()
    for size in 16, len(file) * 9 // 10:
        assert "cannot be read" in refusal(file[:size], tmp_path)


def test_other_formats_are_refused_by_name(tmp_path):
    for file in b"", saved(SAMPLE, "GIF"):
        assert "not a JPEG, PNG or WebP" in refusal(file, tmp_path)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    png = bytearray(saved(SAMPLE))
    png[16:24] = struct.pack(">II", 9000, 8000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = saved(SAMPLE, "JPEG").replace(struct.pack(">HH", 22, 37), struct.pack(">HH", 8000, 9000))
    for file in png, jpeg:
        assert "9000 by 8000 pixels, over the limit" in refusal(file, tmp_path)


def test_endless_scans_are_refused(tmp_path):
    file = FILES["progressive"]()
    start = file.index(b"\xff\xda")
    scan = file[start : file.index(b"\xff\xc4", start)]
    assert "more than 100 scans" in refusal(file.replace(scan, scan * 101), tmp_path)
