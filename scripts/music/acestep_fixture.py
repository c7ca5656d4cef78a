"""A tiny ACE-Step 1.5, in the layout of acestep.cpp's four files."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from music import vocabulary
from music.files import write_gguf
from music.parameters import Array, Parameters

Config = dict[str, Any]

NEWLINE, CODE_BASE, CODES, CHANNELS = 198, 151669, 64000, 64
QWEN3: Config = {"head_dim": 32, "rms_norm_eps": 1e-6, "rope_theta": 1000000}
TEXT: Config = QWEN3 | {
    "vocab_size": CODE_BASE,
    "hidden_size": 32,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": True,
}
LANGUAGE: Config = TEXT | {"vocab_size": 217204}
TURBO: Config = QWEN3 | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "sliding_window": 9,
    "in_channels": 3 * CHANNELS,
    "audio_acoustic_hidden_dim": CHANNELS,
    "timbre_hidden_dim": CHANNELS,
    "text_hidden_dim": TEXT["hidden_size"],
    "patch_size": 2,
    "pool_window_size": 5,
    "fsq_dim": 64,
    "fsq_input_levels": [8, 8, 8, 5, 5, 5],
    "num_lyric_encoder_hidden_layers": 3,
    "num_timbre_encoder_hidden_layers": 2,
    "num_attention_pooler_hidden_layers": 2,
    "is_turbo": True,
}
# As in the XL models, the encoders have sizes of their own.
GUIDED_XL: Config = TURBO | {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "encoder_hidden_size": 64,
    "encoder_intermediate_size": 128,
    "encoder_num_attention_heads": 2,
    "encoder_num_key_value_heads": 2,
    "is_turbo": False,
}
VAE: Config = {
    "downsampling_ratios": [2, 4, 4, 6, 10],
    "channel_multiples": [1, 1, 2, 2, 4],
    "decoder_channels": 4,
    "decoder_input_channels": CHANNELS,
    "audio_channels": 2,
    "sampling_rate": 48000,
}
# Still 25 frames a second, at a fraction of the work.
COARSE_VAE: Config = VAE | {
    "downsampling_ratios": [2, 4],
    "channel_multiples": [1, 2],
    "sampling_rate": 200,
}

ARCHITECTURE_KEYS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "vocab_size": "vocab_size",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
}
ONLY_IN_JSON = ["layer_types", "pool_window_size"]


def text_parameters(config: Config = TEXT) -> Parameters:
    p = Parameters("text")
    p.add("embed_tokens.weight", config["vocab_size"], config["hidden_size"])
    p.qwen3_layers("", config["num_hidden_layers"], config)
    return p


def language_parameters(line_bias: float = 0.4375, end_bias: float = 0.3125) -> Parameters:
    """With lower biases, lines and lyrics are longer."""
    p = Parameters("language")
    width, layers = LANGUAGE["hidden_size"], LANGUAGE["num_hidden_layers"]
    # With larger embeddings, a tied head would only repeat the last token.
    p.add("model.embed_tokens.weight", LANGUAGE["vocab_size"], width, spread=0.05)
    p.qwen3_layers("model.", layers, LANGUAGE)
    p.add("model.norm.weight", width, mean=10, spread=2)
    # The last layer adds squares to column 0, which so acts as a bias on the logits: lines and
    # lyrics end within a few dozen tokens.
    mlp = p.under(f"model.layers.{layers - 1}.mlp.")
    mlp["up_proj.weight"][:32] = mlp["gate_proj.weight"][:32]
    mlp["down_proj.weight"][0, :32] = 0.125
    table = p["model.embed_tokens.weight"]
    table[NEWLINE, 0], table[vocabulary.QWEN_SPECIAL["<|endoftext|>"], 0] = line_bias, end_bias
    # acestep.cpp may write these among the codes, which the authors and keel forbid.
    table[CODE_BASE + CODES :] = table[vocabulary.QWEN_SPECIAL["<|im_end|>"]] = 0
    return p


def encoder_config(config: Config) -> Config:
    return config | {
        name.removeprefix("encoder_"): config[name] for name in config if name[:8] == "encoder_"
    }


def add_encoders(p: Parameters, config: Config) -> None:
    width, text_width = config["hidden_size"], config["text_hidden_dim"]
    p.linear("encoder.text_projector", width, text_width)
    for name, inputs, layers in [
        ("encoder.lyric_encoder", text_width, "num_lyric_encoder_hidden_layers"),
        ("encoder.timbre_encoder", CHANNELS, "num_timbre_encoder_hidden_layers"),
        ("detokenizer", width, "num_attention_pooler_hidden_layers"),
        ("tokenizer.attention_pooler", width, "num_attention_pooler_hidden_layers"),
    ]:
        p.linear(f"{name}.embed_tokens", width, inputs, bias=True)
        p.qwen3_layers(f"{name}.", config[layers], config)
    p.add("encoder.timbre_encoder.special_token", 1, 1, width)
    p.add("detokenizer.special_tokens", 1, config["pool_window_size"], width)
    p.linear("detokenizer.proj_out", CHANNELS, width, bias=True)
    p.add("tokenizer.attention_pooler.special_token", 1, 1, width)
    p.linear("tokenizer.audio_acoustic_proj", width, CHANNELS, bias=True)
    digits = len(config["fsq_input_levels"])
    p.linear("tokenizer.quantizer.project_in", digits, width, bias=True)
    p.linear("tokenizer.quantizer.project_out", width, digits, bias=True)
    p.add("null_condition_emb", 1, 1, width)
    p.add("silence_latent", 15000, CHANNELS)


def add_decoder(p: Parameters, config: Config) -> None:
    width, patch = config["hidden_size"], config["patch_size"]
    heads = config["num_attention_heads"], config["num_key_value_heads"], config["head_dim"]
    for name in ["decoder.time_embed", "decoder.time_embed_r"]:
        p.linear(f"{name}.linear_1", width, 256, bias=True)
        p.linear(f"{name}.linear_2", width, width, bias=True)
        p.linear(f"{name}.time_proj", 6 * width, width, bias=True)
    p.linear("decoder.proj_in.1", width, config["in_channels"], patch, bias=True)
    p.linear("decoder.condition_embedder", width, encoder_config(config)["hidden_size"], bias=True)
    for layer in range(config["num_hidden_layers"]):
        name = f"decoder.layers.{layer}"
        for part in ["self_attn", "cross_attn"]:
            p.norm(f"{name}.{part}_norm", width)
            p.attention(f"{name}.{part}", width, *heads)
        p.norm(f"{name}.mlp_norm", width)
        p.swiglu(f"{name}.mlp", width, config["intermediate_size"])
        p.add(f"{name}.scale_shift_table", 1, 6, width, spread=0.3)
    p.norm("decoder.norm_out", width)
    p.add("decoder.scale_shift_table", 1, 2, width, spread=0.3)
    p.add("decoder.proj_out.1.weight", width, CHANNELS, patch, spread=width**-0.5)
    p.add("decoder.proj_out.1.bias", CHANNELS, spread=0.2)


def dit_parameters(config: Config) -> Parameters:
    p = Parameters("dit")
    add_encoders(p, encoder_config(config))
    add_decoder(p, config)
    return p


def vae_parameters(config: Config) -> Parameters:
    """The decoder's, and then the encoder's, which mirrors its widths."""
    p = Parameters("vae")

    def convolution(name: str, *shape: int, outputs: int, gain: float = 0.5) -> None:
        p.add(f"{name}.weight_v", *shape)
        p.add(f"{name}.weight_g", shape[0], 1, 1, mean=gain, spread=gain / 5)
        if outputs:
            p.add(f"{name}.bias", outputs, spread=0.1)

    def snake(name: str, width: int) -> None:
        p.add(f"{name}.alpha", 1, width, 1, spread=0.3)
        p.add(f"{name}.beta", 1, width, 1, spread=0.3)

    def residual_units(block: str, width: int) -> None:
        for unit in (f"{block}.res_unit{number}" for number in (1, 2, 3)):
            for step, kernel in [(1, 7), (2, 1)]:
                snake(f"{unit}.snake{step}", width)
                convolution(f"{unit}.conv{step}", width, width, kernel, outputs=width)

    widths = [config["decoder_channels"] * m for m in [*config["channel_multiples"][::-1], 1]]
    convolution("decoder.conv1", widths[0], CHANNELS, 7, outputs=widths[0])
    for index, stride in enumerate(config["downsampling_ratios"][::-1]):
        block, (inputs, width) = f"decoder.block.{index}", widths[index : index + 2]
        snake(f"{block}.snake1", inputs)
        gain = (stride * width / inputs) ** 0.5 / 2
        convolution(f"{block}.conv_t1", inputs, width, 2 * stride, outputs=width, gain=gain)
        residual_units(block, width)
    snake("decoder.snake1", widths[-1])
    convolution("decoder.conv2", config["audio_channels"], widths[-1], 7, outputs=0)

    widths.reverse()
    convolution("encoder.conv1", widths[0], config["audio_channels"], 7, outputs=widths[0], gain=2)
    for index, stride in enumerate(config["downsampling_ratios"]):
        block, (inputs, width) = f"encoder.block.{index}", widths[index : index + 2]
        residual_units(block, inputs)
        snake(f"{block}.snake1", inputs)
        convolution(f"{block}.conv1", width, inputs, 2 * stride, outputs=width, gain=0.6)
    snake("encoder.snake1", widths[-1])
    convolution("encoder.conv2", 2 * CHANNELS, widths[-1], 3, outputs=2 * CHANNELS, gain=1)
    return p


def stored_type(architecture: str, kind: str, name: str, values: Array) -> str:
    """Which tensors the published files quantize."""
    if kind == "F32" or name == "silence_latent":
        return "F32"
    kept = "scale_shift_table" in name or name == "null_condition_emb"
    kept |= architecture == "acestep-text-enc" and "embed_tokens" in name
    return "BF16" if kept or np.ndim(values) < 2 or values.shape[-1] % 32 else kind


def write_part(path: Path, part: str, config: Config, tensors: Parameters, kind: str) -> None:
    architecture = f"acestep-{part}"
    keys: Config = {}
    for name, value in config.items():
        if name in ARCHITECTURE_KEYS:
            stored = float(value) if name == "rope_theta" else value
            keys[f"{architecture}.{ARCHITECTURE_KEYS[name]}"] = stored
        elif part in ("lm", "dit") and name not in ONLY_IN_JSON and value:
            keys[f"acestep.{name}"] = value
    keys["acestep.config_json"] = json.dumps(config, separators=(",", ":"))
    if part in ("lm", "text-enc"):
        keys |= vocabulary.gguf_keys()
    write_gguf(path, architecture, keys, tensors, lambda *t: stored_type(architecture, kind, *t))


def write_language(folder: Path, kind: str = "BF16") -> None:
    path = folder / f"acestep-5Hz-lm-tiny-{kind}.gguf"
    write_part(path, "lm", LANGUAGE, language_parameters(), kind)


def write_text(folder: Path, kind: str = "BF16") -> None:
    path = folder / f"Qwen3-Embedding-tiny-{kind}.gguf"
    write_part(path, "text-enc", TEXT, text_parameters(), kind)


def write_dit(folder: Path, config: Config = TURBO, kind: str = "BF16") -> None:
    path = folder / f"acestep-v15-tiny-{'turbo' if config['is_turbo'] else 'sft'}-{kind}.gguf"
    write_part(path, "dit", config, dit_parameters(config), kind)


def write_vae(folder: Path, config: Config = VAE, kind: str = "BF16") -> None:
    write_part(folder / f"vae-{kind}.gguf", "vae", config, vae_parameters(config), kind)


def write(folder: Path) -> None:
    for write_one in write_language, write_text, write_dit, write_vae:
        write_one(folder)
