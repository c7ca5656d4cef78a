"""Tiny random transformers checkpoints, one for each architecture and variant.

    model = save_checkpoint("gemma3", folder)
    keel("convert", folder, path, "F32")
    ids = token_ids(folder, sample_text(300))
    wanted = reference_logits(model, ids)

In place of a name in MODELS, a test may give a tuple like those in it.
A test that calls these is skipped where torch or transformers is absent.
"""

import copy
import json
import random
import re

import pytest

# No block type or vector width divides the first; every block type divides the second.
AWKWARD_SIZES = {
    "hidden_size": 78,
    "intermediate_size": 110,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 20,
}
BLOCK_SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
# The vocabulary is a little larger than the tokenizer's, as in published models.
COMMON = {
    "vocab_size": 421,
    "num_hidden_layers": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
TRAINED_TOKENS = 400
OMIT = object()  # as a setting's value, leaves the setting out


def rope(kind="default", theta=5000.0, **settings):
    return {"rope_type": kind, "rope_theta": theta, **settings}


LLAMA3_ROPE = rope(
    "llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=64,
)
YARN_ROPE = rope("yarn", factor=4.0, original_max_position_embeddings=256)
GEMMA3 = {
    "num_hidden_layers": 7,
    "sliding_window": 11,
    "rope_parameters": {
        "full_attention": rope("linear", 50000.0, factor=8.0),
        "sliding_attention": rope(theta=10000.0),
    },
}
LFM2 = {
    "num_hidden_layers": 4,
    "layer_types": ["conv", "conv", "full_attention", "conv"],
    "block_multiple_of": 14,
    "block_ffn_dim_multiplier": 1.3,
    "norm_eps": 1e-4,
}
QWEN3_MOE = {"num_experts": 7, "num_experts_per_tok": 3, "norm_topk_prob": True}

# name: (transformers' model type, tokenizer, settings)
MODELS = {
    "llama": ("llama", "smollm", {"tie_word_embeddings": True}),
    "llama-bias": ("llama", "gpt-2", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", "llama-bpe", {"rope_parameters": LLAMA3_ROPE}),
    "linear": ("llama", "deepseek-coder", {"rope_parameters": rope("linear", factor=4.0)}),
    "yarn": ("qwen2", "qwen2", {"rope_parameters": YARN_ROPE}),
    "mistral": ("mistral", "spm", {"sliding_window": None}),
    "mixtral": ("mixtral", "spm", {"num_local_experts": 5, "num_experts_per_tok": 2}),
    "qwen2": ("qwen2", "qwen2", {}),
    "qwen3": ("qwen3", "qwen2", {"tie_word_embeddings": True}),
    "qwen3moe": ("qwen3_moe", "qwen2", QWEN3_MOE),
    "gemma3": ("gemma3_text", "spm-no-prefix", GEMMA3),
    "lfm2": ("lfm2", "llama-bpe", LFM2),
}

SPECIAL_TOKENS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

WORDS = (
    "the a keel hull mast sail rope deck wind tide harbour anchor runs holds turns under over "
    "north South steady slowly it's we'll THEY'RE 7 42 1905 31415 3.5 naïve café 海 風向き "
    "camelCase (aft) x=y+1 a/b end. so, why? --"
)
GAPS = [" "] * 12 + ["\n", "\n\n", "  ", "\t"]


def sample_text(words, seed=0):
    """Text for the tiny tokenizers, at about two tokens a word."""
    chance, choices = random.Random(seed), WORDS.split()
    return "".join(chance.choice(choices) + chance.choice(GAPS) for _ in range(words)).strip()


def pre_tokenizer_steps(name):
    """The definitions that the published tokenizer.json files have."""
    tokenizers = pytest.importorskip("tokenizers")
    pre = tokenizers.pre_tokenizers

    def split(*patterns):
        return [pre.Split(tokenizers.Regex(pattern), "isolated") for pattern in patterns]

    words, as_bytes = (pre.ByteLevel(add_prefix_space=False, use_regex=on) for on in (True, False))
    digit = pre.Digits(individual_digits=True)
    lead, rest = r"[^\r\n\p{L}\p{N}]?", r"| ?[^\s\p{L}\p{N}]+[\r\n%s]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    letters = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|" + lead + r"\p{L}+"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    cased = f"{lead}{upper}*{lower}+|{lead}{upper}+{lower}*"
    coder = split(
        "[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
    )
    return {
        "default": [pre.Punctuation("contiguous"), words, pre.Digits(), *split("[0-9]" * 3)],
        "gpt-2": [words],
        "smollm": [digit, words],
        "qwen2": [*split(letters + r"|\p{N}" + rest % ""), as_bytes],
        "llama-bpe": [*split(letters + r"|\p{N}{1,3}" + rest % ""), as_bytes],
        "tekken": [*split(cased + r"|\p{N}" + rest % "/"), as_bytes],
        "deepseek-coder": [*coder, digit, as_bytes],
    }[name]


def train(tokenizer, **options):
    trainer = pytest.importorskip("tokenizers").trainers.BpeTrainer(
        vocab_size=TRAINED_TOKENS, show_progress=False, **options
    )
    tokenizer.train_from_iterator([sample_text(2000, seed=1)], trainer)


def byte_level_tokenizer(name):
    tokenizers = pytest.importorskip("tokenizers")
    pre = tokenizers.pre_tokenizers
    model = tokenizers.models.BPE(ignore_merges=name in ("llama-bpe", "tekken"))
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre.Sequence(pre_tokenizer_steps(name))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    train(tokenizer, special_tokens=SPECIAL_TOKENS, initial_alphabet=pre.ByteLevel.alphabet())
    return tokenizer


def byte_fallback_tokenizer(prefix):
    tokenizers = pytest.importorskip("tokenizers")
    normalizers = tokenizers.normalizers
    draft = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    draft.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    train(draft, special_tokens=SPECIAL_TOKENS + [f"<0x{byte:02X}>" for byte in range(256)])
    tokenizer = tokenizers.Tokenizer(draft.model)
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    steps = [normalizers.Prepend("▁")] if prefix else []
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", "▁")])
    return tokenizer


def save_tokenizer(name, folder):
    """`name` is "spm", "spm-no-prefix" or a pre-tokenizer's."""
    tokenizers = pytest.importorskip("tokenizers")
    is_spm = name.startswith("spm")
    tokenizer = byte_fallback_tokenizer(name == "spm") if is_spm else byte_level_tokenizer(name)
    tokenizer.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    if is_spm or name in ("llama-bpe", "tekken"):
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 1)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": "<unk>",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def token_ids(folder, text):
    """The ids of `text`, with BOS where the tokenizer adds it."""
    tokenizer = pytest.importorskip("tokenizers").Tokenizer
    return tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def recipe(name):
    return MODELS[name] if isinstance(name, str) else name


def tiny_config(name, blocks=False, **changes):
    transformers = pytest.importorskip("transformers")
    model_type, _, own = recipe(name)
    settings = {**COMMON, **(BLOCK_SIZES if blocks else AWKWARD_SIZES), "rope_parameters": rope()}
    if model_type in ("qwen2", "lfm2"):
        # Their heads always divide the hidden size, and rotation needs an even head.
        del settings["head_dim"]
        settings["hidden_size"] = 256 if blocks else 84
    if model_type == "qwen3_moe":
        settings["moe_intermediate_size"] = 256 if blocks else 46
    if model_type == "gemma3_text":
        settings["query_pre_attn_scalar"] = settings["head_dim"]
    settings = {
        key: value for key, value in (settings | own | changes).items() if value is not OMIT
    }
    return transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))


def randomize(model, seed=0):
    """Every parameter matters, attention is uneven, and logits have a spread of about 2."""
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(seed)
    # Some families store a norm's gain less 1, and so start it at 0.
    stored = {name: value for name, value in model.named_buffers() if name in model.state_dict()}
    for name, value in (dict(model.named_parameters()) | stored).items():
        noise = torch.randn(value.shape, generator=generator)
        if re.search(r"norm(_\w+)?\.weight$|scale$|scalar$", name):
            value.data = value.data.mean().round() + 0.2 * noise
        elif name.endswith("bias"):
            value.data = 0.3 * noise
        elif value.dim() == 1:
            value.data = noise
        else:
            gain = 2.0 if re.search("embed_tokens|embeddings|lm_head", name) else 1.0
            value.data = gain * noise / value.shape[-1] ** 0.5
    return model.eval()


def save_checkpoint(name, folder, *, blocks=False, seed=0, adjust=None, **changes):
    """Save one of MODELS in F32, and return the transformers model.

    `blocks` picks sizes that every block type divides. `changes` go into the config.
    `adjust(model)` may change the random weights.
    """
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    transformers.logging.disable_progress_bar()
    config = tiny_config(name, blocks, **changes)
    # The default kernel for experts refuses awkward sizes.
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    randomize(model, seed)
    if adjust:
        adjust(model)
    model.save_pretrained(folder)
    save_tokenizer(recipe(name)[1], folder)
    return model


def reference_logits(model, ids):
    """A numpy array with a row for each position."""
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()
