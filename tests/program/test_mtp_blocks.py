"""The logits that MTP blocks draft, against blocks put together from transformers' layers."""

import copy
import functools
import re

import numpy as np
import pytest

from fake_hub import REPO
from family_checks import EXACT_CACHE, random_ids
from harness import keel, refusal
from model_files import relative_error, run_logits
from test_adjusted_models import adapter_for
from tiny_families import FAMILIES, FULL, SLIDING, adjust, family, published
from tiny_models import randomize, save_tokenizer, tiny_config

DEPTH = 3
IDS = random_ids(63)  # so the draft crosses into a new page


def drafted(path, folder, **settings):
    run_logits(path, IDS, folder, **EXACT_CACHE, context=128, batch=33, draft=DEPTH, **settings)
    return np.fromfile(folder / "logits", np.float32).reshape(DEPTH, -1)


class WithMtpLayer:
    """A model whose last layer is taken for its MTP layer."""

    def __init__(self, name):
        torch = pytest.importorskip("torch")
        self.whole = family(name, num_hidden_layers=4)
        width, vocabulary = self.whole.config.hidden_size, self.whole.config.vocab_size
        generator = torch.Generator().manual_seed(1)
        shapes = {"eh_proj": (width, 2 * width), "shared_head.head": (vocabulary, width)}
        shapes |= {"embed_tokens": (vocabulary, width)}
        self.own = {k: torch.randn(v, generator=generator) / v[1] ** 0.5 for k, v in shapes.items()}
        for norm in "enorm", "hnorm", "shared_head.norm":
            self.own[norm] = 1 + 0.2 * torch.randn(width, generator=generator)

    def part(self, layers, gain=None):
        part = copy.deepcopy(self.whole.model)
        part.layers = part.layers[layers]
        if gain is not None:
            part.norm.weight.data = gain
        return part

    def wanted(self, own):
        torch = pytest.importorskip("torch")
        block = self.part(slice(3, 4), own.get("shared_head.norm"))
        table = own.get("embed_tokens", block.embed_tokens.weight)
        head = own.get("shared_head.head", self.whole.lm_head.weight)

        def normed(x, name):
            return torch.rms_norm(x, x.shape[1:], own[name], self.whole.config.rms_norm_eps)

        with torch.no_grad():
            hidden = self.part(slice(3))(torch.tensor([IDS[:-1]]), use_cache=False)[0][0]
            hidden, ids, rows = torch.cat([0 * hidden[:1], hidden]), list(IDS), []
            for _ in range(DEPTH):
                both = torch.cat([normed(table[ids], "enorm"), normed(hidden, "hnorm")], 1)
                last = block(inputs_embeds=both[None] @ own["eh_proj"].T, use_cache=False)[0][0, -1]
                rows.append(head @ last)
                hidden, ids = torch.cat([hidden, last[None]]), [*ids, int(rows[-1].argmax())]
        return torch.stack(rows).numpy()

    def file(self, own):
        file = published(self.whole)
        file.keys["nextn_predict_layers"] = 1
        for name, data in own.items():
            file.tensors[f"blk.3.nextn.{name.replace('.', '_')}.weight"] = data.numpy()
        return file


with_mtp_layer = functools.cache(WithMtpLayer)


@pytest.mark.parametrize("name", ["glm4-flash", "glm4moe"])
def test_an_mtp_layer_converts_and_drafts(name, tmp_path):
    from safetensors.torch import load_file, save_file

    model = with_mtp_layer(name)
    model.whole.save_pretrained(tmp_path)
    config = copy.deepcopy(model.whole.config)
    config.num_hidden_layers = 3
    if name == "glm4-flash":
        config.mlp_layer_types = config.mlp_layer_types[:3]
    config.save_pretrained(tmp_path)
    stored = load_file(tmp_path / "model.safetensors")
    stored |= {f"model.layers.3.{part}.weight": data for part, data in model.own.items()}
    save_file({k: v.clone() for k, v in stored.items()}, tmp_path / "model.safetensors")
    save_tokenizer("llama-bpe", tmp_path)
    keel("convert", tmp_path, tmp_path / "model.gguf", "F32")
    got = drafted(tmp_path / "model.gguf", tmp_path)
    assert relative_error(got, model.wanted(model.own), axis=1) < 1e-4


def write_apart(file, folder):
    """The model and its MTP layer, as two files."""
    tensors = file.tensors
    file.tensors = {name: data for name, data in tensors.items() if "blk.3." not in name}
    file.write(folder / "model.gguf")
    file.tensors = {k: v for k, v in tensors.items() if "blk.3." in k or "blk." not in k}
    return folder / "model.gguf", file.write(folder / "mtp.gguf")


def test_an_mtp_layer_may_be_a_second_file_and_use_the_models_own_ends(tmp_path):
    model = with_mtp_layer("glm4-flash")
    own = {name: model.own[name] for name in ("eh_proj", "enorm", "hnorm")}
    path, block = write_apart(model.file(own), tmp_path)
    assert relative_error(drafted(path, tmp_path, mtp=block), model.wanted(own), axis=1) < 1e-4
    assert "no MTP block" in run_logits(path, IDS, tmp_path, status=1, draft=1).stderr
    assert "is an MTP block" in refusal("run", "-m", block, "-p", "a")[0]


def test_hf_fetches_a_models_mtp_file(tmp_path, empty_hub):
    model = with_mtp_layer("glm4-flash")
    path, block = write_apart(model.file(model.own), tmp_path)
    empty_hub.files |= {"m-Q8_0.gguf": path.read_bytes(), "mtp-m-Q8_0.gguf": block.read_bytes()}
    run = "run", "-hf", REPO, "-dev", "cpu", "--raw", "-p", "a b", "-n", 12, "--temp", 0
    plain = keel(*run, "--spec-type", "none")
    assert set(empty_hub.downloaded()) == {"m-Q8_0.gguf"}
    drafting = keel(*run, "--spec-type", "draft-mtp", "--spec-draft-n-min", 1)
    assert drafting.stdout == plain.stdout
    assert re.search(r"drafts: \d+ of [1-9]", drafting.stderr)


@functools.cache
def gemma_with_assistant():
    transformers = pytest.importorskip("transformers")
    model = family("gemma4-small")
    changes = {"num_hidden_layers": 3, "layer_types": [SLIDING, SLIDING, FULL], "hidden_size": 34}
    changes |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    changes |= {"use_double_wide_mlp": False, "final_logit_softcapping": None}
    config = transformers.AutoConfig.for_model(
        "gemma4_assistant",
        text_config=tiny_config(FAMILIES["gemma4-small"], **changes),
        backbone_hidden_size=model.config.hidden_size,
    )
    assistant = randomize(transformers.AutoModelForCausalLM.from_config(config), seed=1)
    adjust(assistant)
    layers = transformers.AutoModelForCausalLM.from_config(config.text_config)
    layers.model, layers.lm_head = assistant.model, assistant.lm_head
    file = published(layers)
    file.architecture = "gemma4-assistant"
    file.keys |= {"nextn_predict_layers": 3, "embedding_length_out": model.config.hidden_size}
    for name in "pre_projection", "post_projection":
        file.tensors[f"nextn.{name}.weight"] = assistant.state_dict()[f"{name}.weight"].numpy()
    return model, assistant, file


def test_gemmas_assistant_matches_transformers(tmp_path):
    torch = pytest.importorskip("torch")
    model, assistant, file = gemma_with_assistant()
    with torch.no_grad():
        run = model.model(torch.tensor([IDS[:-1]]), return_shared_kv_states=True, use_cache=False)
        # The window counts the place of the token that drafts, which has no key.
        seen = model.config.sliding_window - 1
        caches = dict(run.shared_kv_states)
        caches[SLIDING] = tuple(part[:, :, -seen:] for part in caches[SLIDING])
        hidden, token, rows = run.last_hidden_state[:, -1:], torch.tensor([IDS[-1:]]), []
        for _ in range(DEPTH):
            step = assistant(
                inputs_embeds=torch.cat([model.model.embed_tokens(token), hidden], -1),
                position_ids=torch.tensor([[len(IDS) - 1]]),
                shared_kv_states=caches,
            )
            hidden, token = step.last_hidden_state, step.logits.argmax(-1)
            rows.append(step.logits[0, 0].numpy())
    path = published(model).write(tmp_path / "model.gguf")
    got = drafted(path, tmp_path, mtp=file.write(tmp_path / "mtp.gguf"))
    assert relative_error(got, np.stack(rows), axis=1) < 1e-4


def test_an_assistant_drafts_for_a_model_with_an_adapter(tmp_path):
    model, _, file = gemma_with_assistant()
    made, _ = adapter_for(published(model), 0)
    made.tensors = {name: data for name, data in made.tensors.items() if "attn_q" in name}
    flags = ["-m", published(model).write(tmp_path / "model.gguf"), "--raw", "-p", "a", "-n", 9]
    flags += ["--temp", 0, "--lora", made.write(tmp_path / "adapter.gguf")]
    block = file.write(tmp_path / "mtp.gguf")
    assert keel("run", *flags, "-md", block).stdout == keel("run", *flags).stdout


def test_a_block_for_another_model_is_refused(tmp_path):
    _, _, file = gemma_with_assistant()
    block = file.write(tmp_path / "mtp.gguf")
    for name in "gemma4-unified", "mistral3":
        path = published(family(name)).write(tmp_path / "model.gguf")
        cause, _ = refusal("run", "-m", path, "-md", block, "-p", "a", status=2)
        assert "for another model" in cause
