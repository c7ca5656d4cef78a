"""Tiny random models that see, their projectors in the published layout, and pictures."""

import base64
import copy
import io
import json
import re
import unittest.mock

import gguf
import numpy as np
import pytest

from harness import KEEL, keel, tool
from hybrid_models import QWEN
from tiny_models import AWKWARD_SIZES, COMMON, GEMMA3, rope, save_tokenizer

PLACEHOLDER = "<picture>"
MARKS = ["<fake_token_around_image>", "<global-img>", "<|vision_start|>", "<|vision_end|>"]
MARKS += ["<start_of_image>", "<end_of_image>", "<|image>", "<image|>", PLACEHOLDER]

TEXT = COMMON | AWKWARD_SIZES | {"rope_parameters": rope()}
TOWER = {"hidden_size": 36, "intermediate_size": 50, "patch_size": 4}
SIGLIP = TOWER | {"num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 24}
QWEN_TOWER = TOWER | {"depth": 3, "num_heads": 3, "out_hidden_size": 78}
QWEN_TOWER |= {"num_position_embeddings": 25}
GEMMA4_TOWER = TOWER | {"num_hidden_layers": 2, "num_attention_heads": 3, "num_key_value_heads": 3}
GEMMA4_TOWER |= {"head_dim": 12, "position_embedding_size": 90}
GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 75,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 0,
    "rope_parameters": None,
    "pad_token_id": 0,
}
QWEN3VL = {"num_hidden_layers": 3, "rope_parameters": rope(mrope_section=[4, 3, 3])}

# name: (projector, transformers' model type, the text's settings, the tower's, the others)
SEEING = {
    "idefics3": ("idefics3", "idefics3", {"model_type": "llama"}, SIGLIP, {"scale_factor": 2}),
    "gemma3": (
        "gemma3",
        "gemma3",
        GEMMA3 | {"query_pre_attn_scalar": 20},
        SIGLIP | {"vision_use_head": False},
        {"mm_tokens_per_image": 9},
    ),
    "qwen35": ("qwen3vl_merger", "qwen3_5", QWEN, QWEN_TOWER, {}),
    "qwen3vl": (
        "qwen3vl_merger",
        "qwen3_vl",
        QWEN3VL,
        QWEN_TOWER | {"deepstack_visual_indexes": [0, 2]},
        {},
    ),
    "gemma4": (
        "gemma4v",
        "gemma4",
        GEMMA4 | {"use_bidirectional_attention": "vision"},
        GEMMA4_TOWER | {"standardize": True},
        {},
    ),
    "gemma4-small": (
        "gemma4v",
        "gemma4",
        GEMMA4 | {"hidden_size_per_layer_input": 6, "vocab_size_per_layer_input": 421},
        GEMMA4_TOWER | {"use_clipped_linears": True},
        {},
    ),
    "gemma4-unified": (
        "gemma4uv",
        "gemma4_unified",
        GEMMA4,
        {"patch_size": 4, "mm_embed_dim": 36, "output_proj_dims": 36, "mm_posemb_size": 90},
        {},
    ),
}
# The fewest and the most tokens of a picture, where the projector leaves that open.
LEAST, MOST = 6, 70


def photo(width, height, seed=0):
    """Smooth, with noise, so that every filter and every turn gives other pixels."""
    image = pytest.importorskip("PIL.Image")
    chance = np.random.default_rng(seed)
    coarse = image.fromarray(chance.integers(0, 256, (3, 4, 3), np.uint8)).resize((width, height))
    noise = chance.integers(-30, 30, (height, width, 3))
    return image.fromarray(np.clip(np.asarray(coarse) + noise, 0, 255).astype(np.uint8))


def rows_resized_first():
    """Pillow 13 sometimes takes the columns first, and so rounds otherwise than earlier ones."""
    image = pytest.importorskip("PIL.Image").Image
    resize = image.resize

    def in_two_passes(picture, size, resample=None, **options):
        between = resize(picture, (size[0], picture.height), resample, **options)
        return resize(between, size, resample, **options)

    return unittest.mock.patch.object(image, "resize", in_two_passes)


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def picture_part(file):
    url = "data:image/png;base64," + base64.b64encode(file).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def user_says(*parts):
    """A conversation of one message, from strings and pictures."""
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else picture_part(saved(part))
        for part in parts
    ]
    return [{"role": "user", "content": content}]


def randomize(model):
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(0)
    centred = {"gemma3": r"language_model|soft_emb", "qwen3_5": r"language_model(?!.*linear_attn)"}
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if name.endswith(("_min", "_max")):
            tensor.copy_((1.5 + 0.1 * noise) * (1 if name.endswith("_max") else -1))
        elif name.endswith("A_log"):
            tensor.copy_(torch.linspace(-5, 0.5, len(tensor)))
        elif re.search(r"norm\w*\.weight|scalar?$|scale$", name):
            is_centred = re.search(centred.get(model.config.model_type, "^$"), name)
            tensor.copy_(0.2 * noise + (not is_centred))
        elif tensor.ndim == 1:
            tensor.copy_(0.3 * noise)
        else:
            inputs = tensor[0].numel() if tensor.ndim > 3 else tensor.shape[-1]
            tensor.copy_(noise / inputs**0.5)
    return model.eval()


# The published layout

NAMES = {
    r"(embeddings.patch_embedding|patch_embed.proj|patch_embedder.input_proj)": "v.patch_embd",
    r"(embeddings.position_embedding|pos_embed)": "v.position_embd",
    r"patch_embedder.position_embedding_table": "v.position_embd.weight",
    r"(post_layernorm|merger.norm)": "v.post_ln",
    r"(std_bias|std_scale)": r"v.\1",
    r"connector.modality_projection.proj": "mm.model.fc",
    r"multi_modal_projector.mm_input_projection_weight": "mm.input_projection.weight",
    r"multi_modal_projector.mm_soft_emb_norm": "mm.soft_emb_norm",
    r"embed_vision.(multimodal_embedder.)?embedding_projection": "mm.input_projection",
    r"embed_vision.patch_dense": "v.patch_embd",
    r"embed_vision.patch_ln(\d)": r"v.patch_norm.\1",
    r"embed_vision.pos_norm": "v.patch_norm.3",
    r"embed_vision.pos_embedding": "v.position_embd.weight",
    r"merger.linear_fc1": "mm.0",
    r"merger.linear_fc2": "mm.2",
    r"deepstack_merger_list.(\d+).(?:linear_)?(\w+)": r"v.deepstack.\1.\2",
}
LAYER_NAMES = {
    "layer_norm1|norm1|input_layernorm": "ln1",
    "layer_norm2|norm2|pre_feedforward_layernorm": "ln2",
    "post_attention_layernorm": "attn_post_norm",
    "post_feedforward_layernorm": "ffn_post_norm",
    "self_attn.([qkv])_proj": r"attn_\1",
    "self_attn.([qk])_norm": r"attn_\1_norm",
    "attn.qkv": "attn_qkv",
    "self_attn.(?:out|o)_proj|attn.proj": "attn_out",
    "mlp.(?:linear_)?fc1": "ffn_up",
    "mlp.(?:linear_)?fc2": "ffn_down",
    "mlp.(gate|up|down)_proj": r"ffn_\1",
}
NAMES |= {
    rf"(?:encoder.layers|blocks).(?P<layer>\d+).(?:{old})": r"v.blk.\g<layer>."
    + new.replace(r"\1", r"\2")
    for old, new in LAYER_NAMES.items()
}


def gguf_name(name):
    """None for a tensor of the language model."""
    name = re.sub(r"^model\.((vision_model|vision_tower|visual)\.)*", "", name)
    stem, suffix = re.fullmatch(r"(.*?)(?:\.linear)?(\.weight|\.bias|\.\w+_m..|)", name).groups()
    for pattern, template in NAMES.items():
        if match := re.fullmatch(pattern, stem):
            return match.expand(template) + suffix
    assert stem.startswith(("language_model", "text_model", "lm_head")), name
    return None


def projector_tensors(model):
    tensors = {gguf_name(name): data.numpy() for name, data in model.state_dict().items()}
    del tensors[None]
    tower, kernel = model.config.vision_config, tensors["v.patch_embd.weight"]
    if kernel.ndim == 5:
        tensors["v.patch_embd.weight"], tensors["v.patch_embd.weight.1"] = np.moveaxis(kernel, 2, 0)
    if model.config.model_type == "gemma4_unified":
        by_colour = np.arange(kernel.shape[1]).reshape(-1, 3).T.ravel()
        for name in "v.patch_embd.weight", "v.patch_norm.1.weight", "v.patch_norm.1.bias":
            tensors[name] = tensors[name][..., by_colour]
        tensors["v.position_embd.weight"] = tensors["v.position_embd.weight"].swapaxes(0, 1)
    elif kernel.ndim == 2:
        side = tower.patch_size
        tensors["v.patch_embd.weight"] = kernel.reshape(-1, side, side, 3).transpose(0, 3, 1, 2)
    if "mm.soft_emb_norm.weight" in tensors:
        tensors["mm.soft_emb_norm.weight"] = tensors["mm.soft_emb_norm.weight"] + 1

    def by_layer(match):
        return f"deepstack.{tower.deepstack_visual_indexes[int(match[1])]}"

    return {
        re.sub(r"deepstack\.(\d+)", by_layer, name): np.ascontiguousarray(data)
        for name, data in tensors.items()
    }


def projector_keys(model, longest_side):
    tower = model.config.vision_config
    if model.config.model_type == "gemma4_unified":
        keys = dict.fromkeys(["block_count", "feed_forward_length", "attention.head_count"], 0)
        return keys | {"embedding_length": tower.mm_embed_dim, "patch_size": tower.patch_size}
    keys = {
        "block_count": getattr(tower, "depth", None) or tower.num_hidden_layers,
        "embedding_length": tower.hidden_size,
        "feed_forward_length": tower.intermediate_size,
        "attention.head_count": getattr(tower, "num_heads", None) or tower.num_attention_heads,
        "attention.layer_norm_epsilon": 1e-6,
        "patch_size": tower.patch_size,
        "image_size": getattr(tower, "image_size", 224),
        "projection_dim": model.config.text_config.hidden_size,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    if model.config.model_type == "idefics3":
        keys["projector.scale_factor"] = model.config.scale_factor
        keys["preproc_image_size"] = longest_side
    if model.config.model_type == "gemma3":
        keys["projector.scale_factor"] = 2
    if model.config.model_type == "gemma4":
        keys |= {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    return keys


def add_keys(out, keys):
    adders = {int: out.add_uint32, float: out.add_float32, str: out.add_string}
    adders |= {bool: out.add_bool, list: out.add_array}
    for key, value in keys.items():
        adders[type(value)](key, value)


def finish(out, tensors):
    for name, data in tensors.items():
        out.add_tensor(name, data)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def write_projector(path, kind, keys, tensors):
    out = gguf.GGUFWriter(path, "clip")
    add_keys(out, {"general.type": "mmproj", "clip.has_vision_encoder": True})
    add_keys(out, {"clip.projector_type": kind, "clip.use_gelu": True})
    add_keys(out, {f"clip.vision.{key}": value for key, value in keys.items()})
    finish(out, tensors)
    return path


class Seeing:
    """One of SEEING: its transformers model, its files, and what each says of a conversation."""

    def __init__(self, name, folder):
        pytest.importorskip("torch")
        transformers = pytest.importorskip("transformers")
        transformers.logging.disable_progress_bar()
        self.kind, model_type, text, tower, others = copy.deepcopy(SEEING[name])
        self.folder, checkpoint = folder, folder / "checkpoint"
        checkpoint.mkdir()
        save_tokenizer("qwen2", checkpoint)
        path = str(checkpoint / "tokenizer.json")
        self.tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(path)
        self.tokenizer.add_special_tokens(MARKS)
        self.tokenizer.save(path)
        self.placeholder = self.tokenizer.token_to_id(PLACEHOLDER)
        others["image_token_index" if name == "gemma3" else "image_token_id"] = self.placeholder
        config = transformers.AutoConfig.for_model(
            model_type, text_config=copy.deepcopy(TEXT) | text, vision_config=tower, **others
        )
        self.model = randomize(transformers.AutoModelForImageTextToText.from_config(config))
        self.model.save_pretrained(checkpoint)
        (checkpoint / "preprocessor_config.json").write_text('{"size": {"longest_edge": 60}}')
        self.path = folder / "model.gguf"
        keel("convert", checkpoint, self.path, "F32")
        self.keys, self.tensors = projector_keys(self.model, 60), projector_tensors(self.model)
        self.projector = write_projector(folder / "mmproj.gguf", self.kind, self.keys, self.tensors)

    def process(self, pictures):
        """The model's arguments, and each picture's text, by transformers' image processor."""
        import transformers

        options = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        if self.kind == "idefics3":
            sizes = {"size": {"longest_edge": 60}, "max_image_size": {"longest_edge": 24}}
            processor = transformers.Idefics3ImageProcessorPil(**options, **sizes)
            given = processor([pictures], return_tensors="pt", return_row_col_info=False)
            grids = processor([pictures], return_row_col_info=True)
            return given, list(map(tiled_text, grids["rows"][0], grids["cols"][0]))
        if self.kind == "gemma3":
            size = {"height": 24, "width": 24}
            given = transformers.Gemma3ImageProcessorPil(**options, size=size)(pictures)
            text = f"\n\n<start_of_image>{PLACEHOLDER * 9}<end_of_image>\n\n"
            given.pop("num_crops")
            return given.convert_to_tensors("pt"), [text] * len(pictures)
        if self.kind.startswith("gemma4"):
            # The unified processor needs torchvision, and equals this one with large patches.
            sizes = {"patch_size": 12, "pooling_kernel_size": 1}
            sizes = sizes if self.kind == "gemma4uv" else {"patch_size": 4}
            processor = transformers.Gemma4ImageProcessorPil(**sizes, max_soft_tokens=MOST)
            given = processor(pictures, return_tensors="pt")
            counts = given.pop("num_soft_tokens_per_image")
            return given, [f"<|image>{PLACEHOLDER * int(count)}<image|>" for count in counts]
        size = {"shortest_edge": LEAST * 64, "longest_edge": MOST * 64}
        processor = transformers.Qwen2VLImageProcessorPil(**options, patch_size=4, size=size)
        given = processor(pictures, return_tensors="pt")
        counts = given["image_grid_thw"].prod(-1) // 4
        return given, [f"<|vision_start|>{PLACEHOLDER * int(n)}<|vision_end|>" for n in counts]

    def reference(self, *parts):
        """The prompt's ids for user_says(*parts), and the logits that follow."""
        import torch

        with rows_resized_first():
            given, texts = self.process([part for part in parts if not isinstance(part, str)])
        content = "".join(part if isinstance(part, str) else texts.pop(0) for part in parts)
        prompt = f"<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant\n"
        ids = torch.tensor([self.tokenizer.encode(prompt).ids])
        if self.kind != "idefics3":
            name = "token_type_ids" if self.kind == "gemma3" else "mm_token_type_ids"
            given[name] = (ids == self.placeholder).long()
        if self.kind == "gemma4uv":
            # Its forward() lets a picture see ahead in full layers too, against its own comments.
            given["attention_mask"] = self.model.create_masks_for_generate(
                self.model.config,
                self.model.get_input_embeddings()(ids),
                None,
                None,
                torch.arange(ids.shape[1])[None],
                mm_token_type_ids=given["mm_token_type_ids"],
            )
        with torch.no_grad():
            return ids[0].tolist(), self.model(input_ids=ids, **given).logits[0, -1].numpy()

    def see(self, conversations, env=None, model=None, **settings):
        """What tests/tools/see prints for each conversation, with its logits."""
        (self.folder / "conversations").write_text(json.dumps(conversations))
        settings = {"least": LEAST, "most": MOST, "helper": KEEL} | settings
        if not model:
            settings = {"projector": self.projector} | settings
        files = model or self.path, self.folder / "conversations", self.folder / "logits"
        done = tool("see", *files, *(f"{key}={value}" for key, value in settings.items()), env=env)
        assert "cannot run" not in done.stderr
        rows = np.fromfile(files[2], np.float32).reshape(len(conversations), -1)
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        for answer, row in zip(answers, rows, strict=True):
            answer["logits"] = row
            answer["ids"] = [self.placeholder if each < 0 else each for each in answer["ids"]]
        return answers


def tiled_text(rows, columns):
    tile, around = PLACEHOLDER * 9, "<fake_token_around_image>"
    lines = [
        "".join(f"{around}<row_{row + 1}_col_{column + 1}>{tile}" for column in range(columns))
        for row in range(rows)
    ]
    return "\n".join([*lines, "", ""] if lines else []) + f"{around}<global-img>{tile}{around}"
