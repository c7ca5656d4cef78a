"""A tiny MiniMax Music 3, in audio.cpp's layout or in minimaxmusic.cpp's."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from music import vocabulary
from music.files import write_gguf
from music.parameters import Array, Parameters, random_array
from music.vocoders import add_vocoder, folded

Config = dict[str, Any]

AUDIO_END, FIRST_CODE, SEMANTIC_CODES = 151670, 151675, 16384
SPECIAL = vocabulary.QWEN_SPECIAL | {
    "<|audio_cfg|>": 151654,
    "<|audio_start|>": 151669,
    "<|audio_end|>": AUDIO_END,
    "<|caption_start|>": 151671,
    "<|caption_end|>": 151672,
    "<|lyrics_start|>": 151673,
    "<|lyrics_end|>": 151674,
}
RATES = {
    "input_sampling_rate": 24000,
    "input_hop_length": 960,
    "output_sampling_rate": 44100,
    "output_hop_length": 512,
}
# By diffusers' names for the parts and their settings.
TINY: dict[str, Config] = {
    "language_model": {
        "vocab_size": FIRST_CODE + SEMANTIC_CODES + 5,
        "hidden_size": 32,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 10240,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_theta": 1000000, "rope_type": "default"},
        "tie_word_embeddings": False,
    },
    "rvq_depth_decoder": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "audio_vocab_size": 70,
        "num_codebooks": 8,
        "max_position_embeddings": 16,
    },
    "condition_encoder": {"condition_hidden_dim": 32, "num_condition_layers": 8, "out_dim": 48}
    | RATES,
    "transformer": {
        "in_channels": 8,
        "condition_dim": 48,
        "num_layers": 2,
        "num_attention_heads": 2,
        "attention_head_dim": 32,
        "ff_inner_dim": 96,
        "rotary_dim": 16,
        "fourier_embedding_dim": 12,
    },
    "vocoder": {
        "latent_channels": 8,
        "decoder_input_dim": 10,
        "decoder_hidden_dim": 32,
        "upsampling_ratios": [8, 8, 4, 2],
        "sampling_rate": 44100,
    },
}
ARCHITECTURES = dict(zip(TINY, ["lm", "depth", "cond", "dit", "vae"], strict=True))
DEFAULT_TYPES = {"language_model": "Q4_0", "rvq_depth_decoder": "Q8_0", "transformer": "Q4_0"}


def add_language_model(p: Parameters, config: Config) -> None:
    rows, width = config["vocab_size"], config["hidden_size"]
    p.add("model.embed_tokens.weight", rows, width)
    p.qwen3_layers("model.", config["num_hidden_layers"], config)
    p.linear("lm_head", rows, width)


def add_depth_decoder(p: Parameters, config: Config) -> None:
    width, inner = config["hidden_size"], config["intermediate_size"]
    codes, books = config["audio_vocab_size"], config["num_codebooks"] - 1
    p.add("audio_embeddings.weight", books * codes, width)
    p.linear("projection", width, width)
    p.add("pos_embedding.weight", config["max_position_embeddings"], width, spread=0.5)
    for layer in (f"layers.{index}" for index in range(config["num_layers"])):
        p.norm(f"{layer}.input_layernorm", width)
        for name in "q", "k", "v", "out":
            p.linear(f"{layer}.attn.to_{name}", width, width)
        p.norm(f"{layer}.post_attention_layernorm", width)
        p.swiglu(layer, width, inner)
    p.norm("norm", width)
    for book in range(books):
        p.linear(f"audio_heads.{book}", codes, width)


def add_condition_encoder(p: Parameters, config: Config) -> None:
    p.add("layer_weight_logits", config["num_condition_layers"])
    p.add("layer_scale", 1, mean=2, spread=0.2)
    p.linear("proj", config["out_dim"], config["condition_hidden_dim"], 3, bias=True)


def add_transformer(p: Parameters, config: Config) -> None:
    width = config["num_attention_heads"] * config["attention_head_dim"]
    channels, features = config["in_channels"], config["fourier_embedding_dim"]
    inputs, inner = 2 * channels + config["condition_dim"], config["ff_inner_dim"]
    p.add("time_proj.weight", features // 2, 1)
    p.linear("time_embed.linear_1", width, features, bias=True)
    p.linear("time_embed.linear_2", width, width, bias=True)
    p.linear("preprocess_conv", inputs, inputs, 1)
    p.linear("proj_in", width, inputs)
    for block in (f"transformer_blocks.{index}" for index in range(config["num_layers"])):
        p.norm(f"{block}.norm1", width, bias=True)
        # Sharp attention, so that a wrong position or time token shows.
        for name, gain in ("q", 2), ("k", 2), ("v", 1), ("out.0", 1):
            p.linear(f"{block}.attn.to_{name}", width, width, gain=gain)
        p.norm(f"{block}.norm2", width, bias=True)
        p.linear(f"{block}.ff_in", 2 * inner, width, bias=True)
        p.linear(f"{block}.ff_out", width, inner, bias=True)
    p.linear("proj_out", channels, width, gain=0.5)
    p.linear("postprocess_conv", channels, channels, 1, gain=0.5)


BUILDERS: dict[str, Callable[[Parameters, Config], None]] = {
    "language_model": add_language_model,
    "rvq_depth_decoder": add_depth_decoder,
    "condition_encoder": add_condition_encoder,
    "transformer": add_transformer,
    "vocoder": add_vocoder,
}


def parameters(part: str) -> Parameters:
    p = Parameters(part)
    BUILDERS[part](p, TINY[part])
    if part == "language_model":
        # The end is then never among the likeliest, so a song has the length that was asked for.
        p["lm_head.weight"][AUDIO_END] /= 16
    return p


def audio_cpp_type(part: str, kind: str, name: str, shape: tuple[int, ...]) -> str:
    """What audio.cpp's converter makes of a tensor."""
    if kind in ("F32", "BF16"):
        return kind
    if "embed" in name:
        return "F16"
    if len(shape) == 2 and shape[1] % 32 == 0:
        return kind
    return "F32" if part == "transformer" else "BF16"


def audio_cpp_name(part: str, kind: str) -> str:
    return f"{part}_{kind.lower()}.gguf" if part in DEFAULT_TYPES else f"{part}.gguf"


def tokenizer_json() -> Config:
    return vocabulary.tokenizer_json(SPECIAL)


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def write_audio_cpp_part(folder: Path, part: str, kind: str, tensors: Mapping[str, Array]) -> None:
    write_json(folder / "config" / f"{part}.json", TINY[part])
    write_gguf(
        folder / audio_cpp_name(part, kind),
        "audiocpp",
        {"audiocpp.tensor_name_format": "native", "audiocpp.tensor_names": list(tensors)},
        tensors,
        lambda name, values: audio_cpp_type(part, kind, name, values.shape),
    )


def write_audio_cpp(folder: Path, kinds: Mapping[str, str]) -> None:
    """A part that `kinds` does not name is F32."""
    write_json(folder / "tokenizer" / "tokenizer.json", tokenizer_json())
    for part in TINY:
        write_audio_cpp_part(folder, part, kinds.get(part, "F32"), parameters(part))


def write_minimaxmusic_cpp(folder: Path, kinds: Mapping[str, str]) -> None:
    """The same, for the types F32 and BF16."""
    for part, config in TINY.items():
        architecture, kind = f"mm3-{ARCHITECTURES[part]}", kinds.get(part, "F32")
        tensors: Mapping[str, Array] = parameters(part)
        keys = {f"{architecture}.{name}": value for name, value in config.items()}
        if part == "language_model":
            keys = {"mm3.config_json": json.dumps(config)} | vocabulary.gguf_keys()
            added = tokenizer_json()["added_tokens"]
            keys["tokenizer.ggml.tokens"] = keys["tokenizer.ggml.tokens"] + [
                token["content"] for token in added
            ]
        if part == "vocoder":
            tensors = {
                name: values.ravel() if name.endswith(".alpha") else values
                for name, values in folded(parameters(part)).items()
            } | {"encoder.conv_in.bias": random_array("unused", 4)}
        write_gguf(folder / f"MiniMax-Music3-{part}-{kind}.gguf", architecture, keys, tensors, kind)


def write(folder: Path) -> None:
    write_audio_cpp(folder, DEFAULT_TYPES)
