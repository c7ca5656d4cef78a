"""SmolVLM with its real weights."""

import io

import pytest

from harness import keel
from stand_ins import IS_FULL
from vision_models import rows_resized_first, saved

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What does the sign say?"


@pytest.fixture(scope="module")
def folder():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(REPOSITORY, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot download {REPOSITORY}: {error}")


def sideways_photo(path):
    """A sign, stored as a phone that is held upright stores it. It is wide, so it has few tiles."""
    image, draw, font = (pytest.importorskip(f"PIL.Image{each}") for each in ("", "Draw", "Font"))
    sign = image.new("RGB", (800, 190), (235, 225, 190))
    draw.Draw(sign).text((40, 50), "HARBOUR CLOSED", (20, 30, 110), font.load_default(80))
    exif = image.Exif()
    exif[0x112] = 6
    path.write_bytes(saved(sign.rotate(90, expand=True), "JPEG", exif=exif, quality=92))
    return path


def answer(*flags):
    return keel("run", "-p", QUESTION, "--temp", 0, "-n", 24, "--device", "cpu", *flags).stdout


def converted(folder, kind, tmp_path):
    keel("convert", folder, tmp_path / "model.gguf", kind)
    keel("convert", "--mmproj", folder, tmp_path / "mmproj.gguf", kind)
    return "-m", tmp_path / "model.gguf", "--mmproj", tmp_path / "mmproj.gguf"


def test_it_reads_a_photo_that_was_saved_sideways(folder, tmp_path):
    photo = sideways_photo(tmp_path / "sign.jpg")
    said = answer(*converted(folder, "Q8_0", tmp_path), "--image", photo)
    assert "harbour closed" in said.lower()


if IS_FULL:

    def test_it_writes_what_transformers_does(folder, tmp_path):
        torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
        image, ops = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageOps")
        photo = sideways_photo(tmp_path / "sign.jpg")
        processor = transformers.AutoProcessor.from_pretrained(folder, backend="pil")
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype="float32")
        parts = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        prompt = processor.apply_chat_template(
            [{"role": "user", "content": parts}], add_generation_prompt=True
        )
        upright = ops.exif_transpose(image.open(io.BytesIO(photo.read_bytes())))
        with rows_resized_first(), torch.no_grad():
            given = processor(text=prompt, images=[upright], return_tensors="pt")
            ids = model.generate(**given, do_sample=False, max_new_tokens=24)[0]
        wanted = processor.decode(ids[given["input_ids"].shape[1] :], skip_special_tokens=True)
        assert (
            answer(*converted(folder, "F32", tmp_path), "--image", photo).strip() == wanted.strip()
        )
