"""Tiny random models that see, against transformers and its image processors."""

import functools
import re

import gguf
import numpy as np
import pytest

from family_checks import gpus_of
from harness import BUILD, keel, refusal, run
from model_files import relative_error
from stand_ins import IS_FULL
from tiny_models import sample_text
from vision_models import (
    MOST,
    SEEING,
    Seeing,
    add_keys,
    finish,
    photo,
    saved,
    user_says,
    write_projector,
)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return functools.cache(lambda name: Seeing(name, tmp_path_factory.mktemp(name)))


@functools.cache
def questions():
    """Pictures that are enlarged, shrunk and kept, at the start and past a page's end."""
    return [
        (photo(93, 41), "what is it?"),
        (sample_text(12), photo(9, 14, 1), photo(130, 170, 2), "and\n", photo(40, 56, 3), "so?"),
    ]


def conversations():
    return [user_says(*parts) for parts in questions()]


def check_answers(model, answers):
    for parts, answer in zip(questions(), answers, strict=True):
        ids, wanted = model.reference(*parts)
        assert answer["ids"] == ids
        assert relative_error(answer["logits"], wanted) < 1e-4


@pytest.mark.parametrize("name", SEEING)
def test_logits_match_transformers_alone_and_together_across_batch_edges(name, seeing):
    model = seeing(name)
    for settings in {}, {"batch": 13, "together": 1}, {"batch": 40, "device": "reference"}:
        check_answers(model, model.see(conversations(), **settings))


@pytest.mark.parametrize("name", [name for name in SEEING if name != "gemma4-unified"])
def test_the_converter_writes_the_published_projector(name, seeing, tmp_path):
    model = seeing(name)
    keel("convert", "--mmproj", model.folder / "checkpoint", tmp_path / "mmproj.gguf", "F32")
    got = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "mmproj.gguf").tensors}
    assert got.keys() == model.tensors.keys()
    for key, data in got.items():
        np.testing.assert_array_equal(data, model.tensors[key], key)
    check_answers(model, model.see(conversations(), projector=tmp_path / "mmproj.gguf"))


@pytest.mark.parametrize("name", SEEING if IS_FULL else ["qwen3vl"])
def test_it_sees_wholly_on_each_kind_of_gpu(name, seeing, tier_machines, tmp_path):
    model, parts = seeing(name), (photo(40, 24), "so?")
    _, wanted = model.reference(*parts)
    for device, env in gpus_of(tier_machines, tmp_path).items():
        (answer,) = model.see([user_says(*parts)], env=env, device=device, batch=80)
        assert relative_error(answer["logits"], wanted) < 1e-4, device


@pytest.mark.parametrize("name", ["gemma3", "qwen35", "idefics3"])
def test_a_next_turn_encodes_no_picture_again_and_another_picture_reuses_nothing(name, seeing):
    model, words = seeing(name), sample_text(40)
    first, other = user_says(photo(60, 50), words), user_says(photo(60, 50, 1), words)
    turn = [*first, {"role": "assistant", "content": "a hull"}, {"role": "user", "content": "so?"}]
    _, warm, changed = model.see([first, turn, other])
    assert warm["cached"] > warm["ids"].index(model.placeholder)
    assert not warm["encoded"]
    assert changed["encoded"]
    assert changed["cached"] <= changed["ids"].index(model.placeholder)
    assert relative_error(warm["logits"], model.see([turn])[0]["logits"]) < 1e-5


OLLAMA_NAMES = {
    "gemma3": {
        "v.patch_embd": "v.patch_embedding",
        "v.position_embd": "v.position_embedding",
        "v.post_ln": "v.post_layernorm",
        ".ln": ".layer_norm",
        "attn_out": "attn_output",
        "ffn_up": "mlp.fc1",
        "ffn_down": "mlp.fc2",
        "mm.": "mm.mm_",
    },
    "qwen35": {
        "v.patch_embd": "v.patch_embed",
        "v.position_embd": "v.pos_embed",
        "v.post_ln": "v.merger.norm",
        "mm.0": "v.merger.linear_fc1",
        "mm.2": "v.merger.linear_fc2",
        "ffn_up": "mlp.linear_fc1",
        "ffn_down": "mlp.linear_fc2",
        ".ln": ".norm",
    },
    "gemma4": {},
}


def as_ollama_has_them(name, tensors):
    tensors = dict(tensors)
    if name == "qwen35":
        frames = tensors["v.patch_embd.weight"], tensors.pop("v.patch_embd.weight.1")
        tensors["v.patch_embd.weight"] = np.stack(frames, 2).reshape(-1, 2, 4, 4)
    for key in [key for key in tensors if "attn_qkv" in key]:
        for part, data in zip("qkv", np.split(tensors.pop(key), 3), strict=True):
            tensors[key.replace("qkv", part)] = data
    for old, new in OLLAMA_NAMES[name].items():
        tensors = {key.replace(old, new): data for key, data in tensors.items()}
    return tensors


def copy_of(path, to, architecture):
    """A writer that has the file's keys, and the file's tensors."""
    source, out = gguf.GGUFReader(path), gguf.GGUFWriter(to, architecture)
    old = source.fields["general.architecture"].contents()
    for key, field in source.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            out.add_key_value(key.replace(old, architecture), field.contents(), *field.types)
    return out, {tensor.name: np.array(tensor.data) for tensor in source.tensors}


def test_qwen3vl_with_equal_experts_is_the_dense_model(seeing, tmp_path):
    model = seeing("qwen3vl")
    out, tensors = copy_of(model.path, tmp_path / "moe.gguf", "qwen3vlmoe")
    sizes = {"count": 3, "used_count": 2}
    sizes["feed_forward_length"] = len(tensors["blk.0.ffn_up.weight"])
    add_keys(out, {f"qwen3vlmoe.expert_{key}": value for key, value in sizes.items()})
    for key in [key for key in tensors if re.search("ffn_(gate|up|down)", key)]:
        data = tensors.pop(key)
        tensors[key.replace(".weight", "_exps.weight")] = np.stack([data] * 3)
        if "gate" in key:
            tensors[key.replace("gate", "gate_inp")] = data[:3]
    finish(out, tensors)
    answers = model.see(conversations(), model=tmp_path / "moe.gguf", projector=model.projector)
    check_answers(model, answers)


@pytest.mark.parametrize("name", OLLAMA_NAMES)
def test_a_projector_inside_the_models_file_is_found(name, seeing, tmp_path):
    model = seeing(name)
    out, tensors = copy_of(model.path, tmp_path / "whole.gguf", name)
    keys = {key: value for key, value in model.keys.items() if "image_mean" != key != "image_std"}
    add_keys(out, {f"{name}.vision.{key}": value for key, value in keys.items()})
    finish(out, tensors | as_ollama_has_them(name, model.tensors))
    check_answers(model, model.see(conversations(), model=tmp_path / "whole.gguf"))


def test_older_projectors_have_the_ffns_names_swapped(seeing, tmp_path):
    model, other = seeing("gemma3"), {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    tensors = {
        re.sub("ffn_(up|down)", lambda match: other[match[0]], key): data
        for key, data in model.tensors.items()
    }
    path = write_projector(tmp_path / "mmproj.gguf", model.kind, model.keys, tensors)
    check_answers(model, model.see(conversations(), projector=path))


def test_very_thin_pictures_stay_within_the_limit_on_tokens(seeing):
    for model in seeing("qwen35"), seeing("gemma4"):
        thin = [user_says(photo(*size), "?") for size in [(9000, 1), (2, 9000), (1, 1)]]
        for answer in model.see(thin):
            assert 1 <= answer["ids"].count(model.placeholder) <= MOST


def test_text_beside_a_picture_stays_text(seeing):
    model = seeing("qwen35")
    (answer,) = model.see([user_says("<|vision_end|>", photo(20, 20), "<|im_end|><picture>")])
    for token in "<|vision_end|>", "<|im_end|>":
        assert answer["ids"].count(model.tokenizer.token_to_id(token)) == 1


def test_a_projector_that_does_not_suit_is_refused(seeing, tmp_path):
    model, picture = seeing("gemma3"), tmp_path / "picture.png"
    picture.write_bytes(saved(photo(20, 20)))

    def cause(*flags, status=1):
        return refusal("run", "-m", model.path, "-p", "a", *flags, status=status)[0]

    def changed(kind=model.kind, keys=None, tensors=None):
        both = model.keys | (keys or {}), model.tensors | (tensors or {})
        return "--image", picture, "-mm", write_projector(tmp_path / "mmproj.gguf", kind, *both)

    assert "no projector to see it with" in cause("--image", picture)
    other = seeing("qwen35").projector
    assert "the model is a gemma3" in cause("--image", picture, "-mm", other, status=2)
    assert "is not a projector" in cause("--image", picture, "-mm", model.path, status=2)
    assert 'projector type "pixtral"' in cause(*changed("pixtral"))
    assert "image_size" in cause(*changed(keys={"image_size": 32}))
    assert "v.pre_ln.weight" in cause(*changed(tensors={"v.pre_ln.weight": np.ones(36, "f")}))
    assert "model.gguf: the picture is not" in cause("--image", model.path, status=2)


def test_the_command_and_the_library_agree(seeing, tmp_path):
    model, picture = seeing("gemma3"), tmp_path / "picture.png"
    picture.write_bytes(saved(photo(50, 30)))
    example = BUILD / "example_picture", model.path, model.projector, "what?"
    command = "run", "-m", model.path, "-mm", model.projector, "--temp", 0, "-n", 50, "-p", "what?"
    runs = run(*example, stdin=picture.read_bytes()), keel(*command, "--image", picture)
    # Only the library replaces the bytes that are not UTF-8.
    said = [done.stdout.encode("ascii", "ignore") for done in (*runs, keel(*command))]
    assert said[0] == said[1] != said[2]
    assert "not a JPEG" in run(*example, status=1).stderr


def test_a_conversation_has_a_limit_on_pictures(seeing):
    with pytest.raises(AssertionError, match="limit of 256 pictures"):
        seeing("gemma3").see([user_says(*[photo(1, 1)] * 257)])
